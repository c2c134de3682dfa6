"""Doing one job, inside a worker."""

import sys
import traceback
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from functools import partial
from typing import Literal

import torch
from filelock import FileLock, Timeout

from fbrt_bench.errors import JobError, MissingError
from fbrt_bench.files import remove
from fbrt_bench.inference.devices import choose_device, describe_device, prepare_device, synchronize
from fbrt_bench.inference.graphs import NotReplayableError
from fbrt_bench.measure.timing_lock import TimingLock
from fbrt_bench.models.file_tracing import reject_untracked_reads
from fbrt_bench.progress import Update
from fbrt_bench.runner.jobs.base import Job, JobContext, Unreplayable
from fbrt_bench.spec.execution import Step
from fbrt_bench.store.code_version import (
    CodeVersion,
    get_data_version,
    get_import_name,
    read_package_sources,
)
from fbrt_bench.store.dependencies import digest_dependency
from fbrt_bench.store.provenance import provenance
from fbrt_bench.store.records import Provenance
from fbrt_bench.store.revisions import list_edited_stages
from fbrt_bench.workers.worker import report

_sources = read_package_sources()
"""The text that this process runs of each module."""
get_data_version()  # caches the version of the modules that were imported above


class WorkerContext:
    """The device that a job runs on, and the channel that reports its progress."""

    def __init__(self, device: str, threads: int | None, step: Step) -> None:
        torch.set_num_threads(threads or torch.get_num_threads())
        self.device, self.step, self.report = choose_device(device), step, report
        prepare_device(self.device)
        self.timing_lock = TimingLock(partial(synchronize, self.device))

    def advance(self, steps: int) -> None:
        """Report finished steps, and pause if another command wants to time."""
        self.report(Update(advanced=steps))
        self.timing_lock.make_way()

    def provenance(self) -> Provenance:
        """The provenance of work that ends now."""
        return provenance(describe_device(self.device))


def do_job(
    job: Job, context: JobContext, device: str, threads: int | None, step: Step
) -> Literal["done", "locked"] | Unreplayable | tuple[str, str | None]:
    """Run a job. If it fails, return the cause, and the traceback if the job had started."""
    try:
        worker, lock = WorkerContext(device, threads, step), context.store.lock_path(job.key)
        # What a user's code or a library prints is no result.
        with FileLock(lock, blocking=False), redirect_stdout(sys.stderr):
            if not job.is_done(context):
                with worker.timing_lock.shared(), _guard_dependencies(job):
                    _check_our_code(job, context)
                    report(Update(began=True, noted={"device": str(worker.device)}))
                    job.run(context, worker)
                    synchronize(worker.device)  # or its last kernel's error would be the next job's
                remove(context.store.redo_path(job.key))
    except Timeout:
        return "locked"
    except MissingError as error:
        return str(error), None
    except (Exception, SystemExit) as error:
        if isinstance(error, NotReplayableError) and job.tries_graphs(step):
            return Unreplayable(str(error))
        return str(error) or type(error).__name__, traceback.format_exc()
    return "done"


def _check_our_code(job: Job, context: JobContext) -> None:
    """Raise if this process would run other code than the job's keys were computed from."""
    for module, source in read_package_sources().items():
        if get_import_name(module) not in sys.modules or module not in _sources:
            _sources[module] = source
    version = CodeVersion(_sources)
    for row in job.rows or [job.row] if version.source_digest != context.source else ():
        expected = {stage: row.revisions[stage] for stage in list_edited_stages(row.revisions)}
        if version.get_revisions(row.variant) != expected:
            raise JobError(
                "fbrt-bench's own code was edited after this command began. Run it again"
            )


def _guard_dependencies(job: Job) -> AbstractContextManager[None]:
    """Raise if a tracked file has changed, and return a context that rejects untracked reads."""
    files = {path: digest for row in job.rows for path, digest in row.dependency_files.items()}
    for path, expected in files.items():
        if digest_dependency(path) != expected:
            raise JobError(f"{path} has changed since this command began. Run it again")
    codes = [code for row in job.rows for code in row.variant.settings.codes]
    return reject_untracked_reads(codes, files) if codes else nullcontext()
