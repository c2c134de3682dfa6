"""On a real Slurm of one node, for `nox -s slurm`. It needs root, slurm-wlm and munge."""

import os
import pickle
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from processes import InlineWorker, finish, outcome, start, wait_for

from fbrt_bench import stopping
from fbrt_bench.runner.executors import slurm as executor
from fbrt_bench.runner.executors.slurm import sbatch_options
from fbrt_bench.runner.jobs.base import JobContext
from fbrt_bench.runner.jobs.train import TrainJob
from fbrt_bench.spec.execution import ExecutionOptions
from fbrt_bench.spec.libraries import SUBMITIT
from fbrt_bench.store.folder import Store
from fbrt_bench.store.records import Device

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge.socket,cred_expire=10
SlurmUser=root
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,bf_interval=2
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=32000
PartitionName=all Nodes=ALL Default=YES MaxTime=120
"""


def slurm(line):
    return subprocess.run(line.split(), capture_output=True, text=True).stdout.split()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def cluster(monkeypatch):
    if not os.environ.get("FBRT_BENCH_SLURM"):
        pytest.skip("run by `nox -s slurm`")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        (folder / "munge.key").write_bytes(os.urandom(64))
        (folder / "munge.key").chmod(0o600)
        host, ports = socket.gethostname().partition(".")[0], (free_port(), free_port())
        (folder / "slurm.conf").write_text(
            CONFIGURATION.format(host=host, ports=ports, folder=folder)
        )
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        monkeypatch.setenv("OMP_NUM_THREADS", "1")
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        munge = ["munged", "--foreground", f"--socket={folder}/munge.socket", *files]
        for command in (munge, ["slurmctld", "-D"], ["slurmd", "-D"]):
            stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
            wait_for((folder / "munge.socket").exists)
        wait_for(lambda: slurm("sinfo --noheader --format=%t") == ["idle"])
        yield
        slurm("scancel --partition=all")


@pytest.mark.usefixtures("cluster")
def test_a_suite_finishes_with_jobs_requeued_midway(project, rows):
    options = "tiny.yaml --set train.epochs=60"
    line = f"run {options} --device cpu --executor slurm --slurm cpus-per-task=1"
    first = start(line)
    wait_for(lambda: all(row["epoch"] > 2 for row in rows(f"status {options}").values()))
    jobs = slurm("squeue --noheader --array --states=running --format=%i")
    assert len({job.partition("_")[0] for job in jobs}) == 1 < len(jobs)
    slurm(f"scontrol requeue {jobs[0]}")  # as pre-emption does
    slurm(f"scancel --signal=USR2 {jobs[1]}")  # as the time limit does
    first.send_signal(signal.SIGINT)
    finish(first, 130)

    finish(start(line))
    logs = [path.read_text() for path in project.glob("results/slurm/*.out")]
    assert (len(logs), sum("resuming after epoch" in log for log in logs)) == (3, 2)
    assert sum(log.count("epoch 1/60") for log in logs) == 2
    assert all(
        row["params"] and row["speed"]["end_to_end"] for row in rows(f"table {options}").values()
    )
    assert "Slurm has" not in finish(start(line))[1]
    finish(start(f"run {options} --device cpu --measure accuracy --results unbroken"))
    assert outcome("results") == outcome("unbroken")
    assert (
        "Slurm refused the job" in finish(start(line, "--force", "--slurm", "partition=none"), 1)[1]
    )


def test_a_resource_that_the_user_names_has_no_default():
    usual = sbatch_options(ExecutionOptions(executor="slurm"))
    assert (usual["gres"], usual["mem"], usual["requeue"]) == ("gpu:1", "16G", True)
    given = ["gpus_per_node=a100:1", "--mem-per-cpu=4G", "time=2:00:00", "exclusive"]
    options = sbatch_options(ExecutionOptions(executor="slurm", slurm=given))
    assert not options.keys() & {"gres", "mem", "time-min"}
    assert (options["gpus-per-node"], options["exclusive"]) == ("a100:1", True)


def test_a_task_that_only_scores_needs_no_gpu(project, cli, rows, monkeypatch):
    if not SUBMITIT.installed:
        pytest.skip("needs submitit")
    line = "run tiny.yaml --only Full --measure accuracy --device cpu --set train.precision=amp"
    with monkeypatch.context() as patch:  # as if a GPU had trained it
        patch.setattr(TrainJob, "check", lambda *_: None)
        patch.setattr("fbrt_bench.workers.worker.Worker", InlineWorker)
        cli(line)
    shutil.rmtree("results/scores")

    def run_at_once(tasks, *_):
        return [pickle.loads(pickle.dumps(task))() or "1" for task in tasks]

    monkeypatch.setattr("shutil.which", lambda name: name)
    for name, stand_in in (("_queued", set), ("_submit", run_at_once), ("_wait", lambda *_: None)):
        monkeypatch.setattr(f"fbrt_bench.runner.executors.slurm.{name}", stand_in)
    assert rows(f"{line} --executor slurm")["Full"]["seeds"] == 1
    assert "needs CUDA" in cli(f"{line} --executor slurm --seeds 1", status=2).stderr


def test_jobs_in_hidden_partitions_count_as_queued(tmp_path, monkeypatch):
    (script := tmp_path / "squeue").write_text(
        '#!/bin/sh\necho 7\ncase "$*" in *--all*) echo 8;; esac'
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert executor._queued() == {"7", "8"}


def test_a_node_outlives_sigterm_so_that_submitit_can_requeue_it(monkeypatch, tmp_path):
    """Under PreemptMode=CANCEL, all of a job's processes get SIGTERM, and later SIGUSR2."""
    events = []

    def work(*_):
        signal.raise_signal(signal.SIGTERM)
        raise stopping.Stopped(signal.SIGTERM)  # as when a worker has saved and left

    def requeue(_):
        events.append("requeued")
        raise SystemExit

    monkeypatch.setattr(executor, "run_locally", work)
    monkeypatch.setattr(executor.Inputs, "device", lambda *_, **__: Device(kind="cpu", name="CPU"))
    monkeypatch.setattr(executor.time, "sleep", lambda _: signal.raise_signal(signal.SIGUSR2))
    store = Store(tmp_path)
    context = JobContext(store=store, trainings=store, device=None, source="")
    with (
        stopping.handling([signal.SIGTERM], lambda _: events.append("bypassed")),
        stopping.handling([signal.SIGUSR2], requeue),
        pytest.raises(SystemExit),
    ):
        executor.NodeTask([], context, ExecutionOptions())()
    assert events == ["bypassed", "requeued"]
