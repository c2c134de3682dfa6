"""Running suites on a Slurm cluster: a job for each training, then one that counts and times.

Jobs communicate only through the results folder. So they outlive the command that submitted them,
and the same command can wait for them again.
"""

import getpass
import re
import shutil
import subprocess
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rich.console import Console

from fbrt_bench import stopping
from fbrt_bench.errors import BadInputError, JobError
from fbrt_bench.files import digest, write_atomically
from fbrt_bench.inputs import Inputs
from fbrt_bench.progress import Display
from fbrt_bench.runner.executors.local import run_locally
from fbrt_bench.runner.jobs.base import JobContext
from fbrt_bench.runner.plan import Target
from fbrt_bench.runner.scheduler import Scheduler, missing_jobs
from fbrt_bench.spec.execution import ExecutionOptions
from fbrt_bench.spec.libraries import SUBMITIT
from fbrt_bench.store.folder import Store
from fbrt_bench.store.records import Device

_POLL_SECONDS = 2, 60  # the first wait, and the longest
_GRACE_SECONDS = 60  # within which Slurm usually kills or requeues a job; otherwise it goes on
_ARRAY_SIZE = 1000  # Slurm's usual limit
_OURS = (
    "array",
    "dependency",
    "output",
    "error",
    "open-mode",
    "signal",
    "wait",
    "no-requeue",
    "chdir",
)


@dataclass(frozen=True)
class NodeTask:
    """Some targets, whose missing jobs a node does as the local executor would."""

    targets: Sequence[Target]
    context: JobContext
    options: ExecutionOptions

    def __call__(self) -> None:
        """submitit ignores SIGTERM, since the signal that requeues a job comes after that one."""
        while True:
            try:
                return self._work()
            except stopping.Stopped:  # the workers got SIGTERM too, and have saved
                time.sleep(_GRACE_SECONDS)

    def _work(self) -> None:
        with Inputs(self.context.store, Console(stderr=True)) as inputs:
            device = inputs.device(self.options.devices, afresh=True)
            if any(target.job.ALONE for target in self.targets):
                write_atomically(
                    _device_path(self.context.store, device.kind), device.model_dump_json().encode()
                )
            scheduler = Scheduler(self.targets, replace(self.context, device=device))
            run_locally(scheduler, inputs, self.options)
        if scheduler.failures:
            raise JobError(" ".join(failure.message for failure in scheduler.failures))

    def checkpoint(self) -> Any:
        """Return the task for submitit to requeue at the time limit. Its state is on disk."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def device_of_nodes(store: Store, options: ExecutionOptions) -> Device:
    """Return the device of the node that timed last, because a login node cannot see the nodes'."""
    sbatch_options(options)  # refuses a device that Slurm cannot give
    kind = "cpu" if options.device.lower() == "cpu" else "cuda"
    path = _device_path(store, kind)
    return (
        Device.model_validate_json(path.read_bytes())
        if path.exists()
        else Device(kind=kind, name="a node")
    )


def run_on_slurm(scheduler: Scheduler, inputs: Inputs, options: ExecutionOptions) -> JobContext:
    """Submit whatever is neither stored nor queued, wait, and return the context of the nodes."""
    context, sbatch = scheduler.context, sbatch_options(options)
    if "%" in str(folder := context.store.root.resolve() / "slurm"):
        raise BadInputError(
            f"--results {folder.parent}: Slurm treats % in a path as a pattern. Use another folder."
        )
    SUBMITIT.require()
    if not all(map(shutil.which, ("sbatch", "squeue"))):
        raise BadInputError("--executor slurm: there is no sbatch here. Run it on a login node.")
    inputs.close()
    scheduler.begin()
    queued, on_node = (
        _queued(),
        replace(options, device=context.device.kind, executor="local", slurm=()),
    )
    groups: dict[str, list[Target]] = defaultdict(list)  # those that share a training stay together
    for target in dict.fromkeys(
        target for served in scheduler.served.values() for target in served
    ):
        groups[missing_jobs(target.job, None)[0].key if target.job.PER_SEED else ""].append(target)
    last = groups.pop("", [])
    groups[last_key := digest(sorted({target.job.key for target in last}))] = last

    def submit(tasks: Sequence[Sequence[str]], after: Collection[str] = ()) -> set[str]:
        dependency = {"dependency": f"afterany:{':'.join(sorted(after))}"} if after else {}
        nodes = [
            NodeTask([t for key in keys for t in groups[key]], context, on_node) for keys in tasks
        ]
        names = _submit(nodes, folder, sbatch | dependency)
        for keys, name in zip(tasks, names, strict=True):
            for key in keys:
                write_atomically(folder / f"{key}.job", name.encode())
        return set(names)

    earlier = {key: {p.read_text() for p in folder.glob(f"{key}.job")} & queued for key in groups}
    last_queued, size = earlier.pop(last_key), options.together or 1
    due = [key for key, names in earlier.items() if not names]
    names = submit([due[n : n + size] for n in range(0, len(due), size)]).union(*earlier.values())
    if last:
        arrays = {name.partition("_")[0] for name in names}
        names |= (not due and last_queued) or submit([[last_key]], arrays)
    _wait(names, inputs.display)
    return replace(context, device=device_of_nodes(context.store, options))


def _device_path(store: Store, kind: str) -> Path:
    return store.root / "slurm" / f"{kind}.device"


def sbatch_options(execution: ExecutionOptions) -> dict[str, object]:
    """The user's options, over defaults for the resources that those do not mention."""
    given: dict[str, object] = {}
    for option in execution.slurm:
        key, equals, value = (part.strip() for part in option.removeprefix("--").partition("="))
        key = key.replace("_", "-")
        if (
            not re.fullmatch("[a-z][a-z-]+", key)
            or not value.isprintable()
            or (equals and not value)
        ):
            raise BadInputError(
                f"--slurm {option!r}: give an option of sbatch, such as partition=gpu."
            )
        if key in _OURS or key in given:
            raise BadInputError(f"--slurm {option}: {key} is set already. Leave it out.")
        given[key] = value or True
    if [device.lower() for device in execution.devices] not in (["auto"], ["cuda"], ["cpu"]):
        raise BadInputError(
            f"--device {execution.device}: Slurm chooses a job's GPU. Use auto or cpu."
        )
    defaults: dict[tuple[str, ...], dict[str, object]] = {
        ("time",): {"time": "1-00:00:00", "time-min": 60},
        ("cpus",): {"cpus-per-task": 4},
        ("mem",): {"mem": "16G"},
        ("gres", "gpus"): {} if execution.device.lower() == "cpu" else {"gres": "gpu:1"},
    }
    options: dict[str, object] = {"requeue": True, "job-name": "fbrt-bench"}
    for kinds, values in defaults.items():
        options |= (
            {} if any(key.startswith(kinds) and key != "time-min" for key in given) else values
        )
    return options | given


def _submit(jobs: Sequence[NodeTask], folder: Path, options: dict[str, object]) -> list[str]:
    import submitit

    executor = submitit.SlurmExecutor(folder, max_num_timeout=10_000)
    spelt = {key.replace("-", "_"): value for key, value in options.items()}
    # srun does not inherit the number of CPUs in every version of Slurm.
    cpus = [f"--cpus-per-task={options[key]}" for key in options.keys() & {"cpus-per-task"}]
    executor.update_parameters(
        wckey=None,
        stderr_to_stdout=True,
        array_parallelism=_ARRAY_SIZE,
        srun_args=cpus,
        additional_parameters=spelt,
    )
    arrays = (jobs[start : start + _ARRAY_SIZE] for start in range(0, len(jobs), _ARRAY_SIZE))
    try:
        return [job.job_id for array in arrays for job in executor.submit_array(array)]
    except submitit.core.utils.FailedJobError as error:
        raise JobError(
            f"Slurm refused the job: {' '.join(str(error).split())}. See --slurm."
        ) from error


def _queued() -> set[str]:
    """Return the user's waiting and running jobs. Unlike sacct, this needs no accounting."""
    every = ["--all", "--array"]  # without --all, jobs in hidden partitions are left out
    command = ["squeue", *every, "--noheader", "--format=%i", f"--user={getpass.getuser()}"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise JobError(f"squeue failed: {answer.stderr.strip()}")
    return set(answer.stdout.split())


def _wait(names: set[str], display: Display) -> None:
    arrays = " ".join(sorted({name.partition("_")[0] for name in names}))
    if names:
        display.log(
            f"Slurm has {len(names)} jobs. They go on without this command, and "
            f"`scancel {arrays}` ends them."
        )
    began = time.monotonic()
    while names:
        time.sleep(min(_POLL_SECONDS[0] + (time.monotonic() - began) / 50, _POLL_SECONDS[1]))
        try:
            left = names & _queued()
        except JobError as error:  # a busy controller
            display.log(str(error))
            continue
        if left != names:
            display.log(f"Slurm jobs left: {len(left)}")
        names &= left
