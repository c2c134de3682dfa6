"""Running jobs on this machine, with one or more workers on each device."""

import platform
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from fbrt_bench.data.cache import ImageCache
from fbrt_bench.errors import JobError
from fbrt_bench.inputs import Inputs, call_by_name
from fbrt_bench.progress import Display
from fbrt_bench.runner.advice import advise
from fbrt_bench.runner.executors.cores import Sharing, share_device
from fbrt_bench.runner.jobs.base import Job, Unreplayable
from fbrt_bench.runner.scheduler import Scheduler
from fbrt_bench.spec.execution import ExecutionOptions, Step
from fbrt_bench.workers import worker

_POLL_SECONDS = 0.1


def run_locally(scheduler: Scheduler, inputs: Inputs, options: ExecutionOptions) -> None:
    """Check all images, and then do the jobs. A job that fails leaves the others to go on."""
    jobs, display = list(scheduler.waiting.values()), inputs.display
    with display.shown():
        for split, imgsz in dict.fromkeys(images for job in jobs for images in job.images()):
            display.begin(f"preparing the images of {split.name}", len(split), logged=False)
            ImageCache(split, imgsz, display.advance, verify=True)
        display.end()
        for advice in advise(jobs) if scheduler.context.may_train else ():
            display.log(advice)
        gflops = {job.key: job.gflops_of_a_step(inputs) for job in jobs}
        display.expect(sum(job.progress()[1] * gflops[job.key] for job in jobs))
        inputs.close()
        sharing = share_device(scheduler, options, gflops)
        scheduler.begin()
        for key, threads in sharing.threads.items():
            scheduler.note(scheduler.waiting[key], threads=threads)
        eager: set[str] = set()
        slots = [
            _Slot(device, options, scheduler, display.lane(), eager)
            for device in options.devices * sharing.workers
        ]
        try:
            _work(slots, scheduler, gflops, sharing)
        finally:
            _close(slots)


def _work(
    slots: Sequence["_Slot"], scheduler: Scheduler, gflops: dict[str, float], sharing: Sharing
) -> None:
    cores = scheduler.context.device.threads

    def threads_of(job: Job) -> int | None:
        if not cores or job.ALONE:
            return cores
        return sharing.threads.get(job.key, max(1, cores // sharing.workers))

    def fits(job: Job) -> bool:
        jobs = [job, *(slot.call[0] for slot in slots if slot.call)]
        return not sharing.threads or sum(threads_of(job) or 0 for job in jobs) <= (cores or 0)

    while scheduler.waiting or scheduler.running:
        for slot in slots:
            if not slot.call and (job := scheduler.take(fits, first_device=slot is slots[0])):
                if job.ALONE and len(slots) > 1:
                    _close(slots)  # idle workers hold the device's memory
                slot.start(job, gflops[job.key], threads_of(job))
        if calls := [slot.call[1] for slot in slots if slot.call]:
            wait(calls, _POLL_SECONDS, FIRST_COMPLETED)
        else:
            slots[0].display.begin("waiting for another command's jobs", 1)
            time.sleep(_POLL_SECONDS)
        for slot in slots:
            slot.poll()


def _close(slots: Sequence["_Slot"]) -> None:
    workers = [slot.worker for slot in slots if slot.worker]
    for slot in slots:
        slot.worker = None
    worker.Worker.close_all(workers)


class _Slot:
    """Room for one job at a time on a device."""

    def __init__(
        self,
        device: str,
        options: ExecutionOptions,
        scheduler: Scheduler,
        display: Display,
        eager: set[str],
    ) -> None:
        """`eager` names the work whose graphs have failed. All slots share it."""
        self._eager = eager
        self._device, self._options, self._scheduler = device, options, scheduler
        self.display = display
        self.worker: worker.Worker | None = None
        self.call: tuple[Job, Future[Any], float] | None = None

    def start(self, job: Job, gflops: float, threads: int | None) -> None:
        """A job that runs users' code gets a fresh process, since that code can change anything."""
        if _runs_code(job):
            _close([self])
        self.worker = self.worker or worker.Worker()
        arguments = job, self._scheduler.context, self._device, threads, self._step(job)
        future = self.worker.submit(call_by_name, f"{__package__}.in_worker:do_job", *arguments)
        self.call = job, future, gflops

    def poll(self) -> None:
        """Pass on the job's progress, and its outcome once it has one."""
        if not (self.call and self.worker):
            return
        (job, future, gflops), ended = self.call, self.call[1].done()
        for update in self.worker.updates():
            if update.noted:
                self._scheduler.note(job, host=platform.node(), **update.noted)
            if update.began:
                self.display.begin(*job.progress()[:2], gflops)
            self.display.show(update)
        if not ended:
            return
        try:
            outcome = self.worker.result(future)
        except JobError as error:
            on_gpu = self._scheduler.context.device.kind == "cuda"  # where a recording may crash
            retried = on_gpu and job.tries_graphs(self._step(job))
            outcome = Unreplayable(str(error)) if retried else (str(error), "")
        self.call = None
        self.display.end()
        if outcome == "done":
            self._scheduler.finish(job)
        elif outcome == "locked":
            self._scheduler.requeue(job)
        elif isinstance(outcome, Unreplayable):
            if (work := _work_of(job)) not in self._eager:
                self.display.log(f"{work} goes on eagerly, which is slower: {outcome.cause}.")
            self._eager.add(work)
            self._scheduler.requeue(job)
        else:
            cause, log = outcome
            self._scheduler.fail(
                job, cause, log if log is None else "\n".join([*self.worker.output, log])
            )
            self.display.log(f"{job.label} failed; going on with the rest")
        if _runs_code(job) or outcome not in ("done", "locked"):
            _close([self])

    def _step(self, job: Job) -> Step:
        """`--eager` is about trainings, and leaves the way of timing as it is."""
        if _work_of(job) in self._eager:
            return "eager"
        return "replayed" if job.ALONE else self._options.step


def _work_of(job: Job) -> str:
    """What fails for one seed of a row would fail for the others."""
    return job.label if job.ALONE else f"The training of {job.row.variant.name}"


def _runs_code(job: Job) -> bool:
    return any(row.variant.settings.codes for row in job.rows)
