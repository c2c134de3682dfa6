"""Finding the jobs that targets still need, handing them out in order, and noting their outcome."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from fbrt_bench.files import remove, write_atomically
from fbrt_bench.runner.jobs.base import Job, JobContext
from fbrt_bench.runner.plan import Target
from fbrt_bench.spec.failure import JobFailure
from fbrt_bench.store import job_status, manifest
from fbrt_bench.store.records import ManifestEntry


def missing_jobs(job: Job, context: JobContext | None) -> list[Job]:
    """Return a job and the missing jobs that it needs, in order. Without a context, return all."""
    if context and job.is_done(context):
        return []
    return [*(step for need in job.needs() for step in missing_jobs(need, context)), job]


def link(targets: Iterable[Target], context: JobContext) -> Iterator[tuple[Target, ManifestEntry]]:
    """Write the manifest entry of each target that is done."""
    done: dict[Job, bool] = {}
    for target in targets:
        if target.job not in done:
            done[target.job] = target.job.is_done(context)
        if done[target.job]:
            entry = ManifestEntry(**target.entry, **target.job.entry(context, target.row))
            manifest.record(context.store, target.request, entry)
            yield target, entry


class Scheduler:
    """The missing jobs of one command. Each is done once, however many targets share it."""

    def __init__(
        self, targets: Sequence[Target], context: JobContext, *, force: bool = False
    ) -> None:
        self.context, self.force = context, force
        self.waiting: dict[str, Job] = {}
        self.running: set[str] = set()
        self.failures: list[JobFailure] = []
        self.served: dict[str, list[Target]] = defaultdict(list)
        """The targets that wait for each job."""
        self.steps: dict[Job, list[Job]] = {}
        """The missing jobs of each target's job."""
        for target in sorted(targets, key=lambda target: target.job.ALONE):
            if (job := target.job) not in self.steps:
                # What a last job has to do shows only once the other jobs are over.
                undecided = job.ALONE and job.may_change_after(self.waiting)
                self.steps[job] = (
                    [job] if undecided else missing_jobs(job, None if force else context)
                )
            for step in self.steps[job]:
                self.waiting.setdefault(step.key, step)
                self.served[step.key].append(target)

    def resumes(self, job: Job) -> bool:
        """Whether a job would go on from a checkpoint."""
        return not self.force and self.context.trainings.checkpoint_path(job.key).exists()

    def begin(self) -> None:
        """Under `--force`, mark every job to be redone, so that resuming redoes the rest."""
        for key in self.waiting if self.force else ():
            remove(self.context.trainings.checkpoint_path(key))
            write_atomically(self.context.store.redo_path(key), b"")

    def take(self, fits: Callable[[Job], bool], *, first_device: bool) -> Job | None:
        """Return a job that can start now, and that `fits` in what is free of the device."""
        for key, job in self.waiting.items():
            if job.ALONE and (self.running or not first_device or key != next(iter(self.waiting))):
                return None
            due = (need.key in self.waiting or need.key in self.running for need in job.needs())
            ready = not any(due) and fits(job)
            if ready and not job_status.is_held(self.context.store.lock_path(key)):
                self.running.add(key)
                return self.waiting.pop(key)
        return None

    def requeue(self, job: Job) -> None:
        """Requeue a job whose lock another process holds, or that has to go on in another way."""
        self.running.remove(job.key)
        self.waiting = {job.key: job} | self.waiting

    def note(self, job: Job, **progress: object) -> None:
        """Tell `status` how far a job has come."""
        for path in {t.status_paths[0] for t in self.served[job.key] if t.job.PER_SEED}:
            job_status.update(path, lock=job.key, failure=None, log=None, **progress)

    def finish(self, job: Job) -> None:
        """Link a result at once, so that `table` shows a running suite."""
        self.running.remove(job.key)
        ended = [target for target in self.served[job.key] if target.job.key == job.key]
        for target, _ in link(ended, self.context):
            for path in target.status_paths:
                remove(path)

    def fail(self, job: Job, cause: str, log: str | None) -> None:
        """Mark a job and the jobs that need it as failed. A job that never started has no log."""
        self.running.remove(job.key)
        lost = {job.key}
        for key, other in list(self.waiting.items()):
            if any(need.key in lost for need in other.needs()):
                lost.add(self.waiting.pop(key).key)
        targets, store, kept = self.served[job.key], self.context.store, None
        reason = (cause.strip().splitlines() or ["no reason given"])[0].rstrip(".")
        if log is not None:
            with suppress(OSError):  # the failure may be that the disk is full
                kept = job_status.write_log(store, f"{job.label}: {cause}\n\n{log}")
                for path in {target.status_paths[0] for target in targets}:
                    job_status.update(path, failure=reason, log=kept)
        names, message = [t.row.variant.name for t in targets], f"{job.label} failed: {reason}."
        path_of_log = store.root / kept if kept else None
        self.failures += [
            JobFailure(names, targets[0].measure, message, log is not None, path_of_log)
        ]
