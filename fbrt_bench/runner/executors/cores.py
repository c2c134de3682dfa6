"""Sharing a CPU between trainings whose steps are too small to keep several threads busy."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import psutil

from fbrt_bench.runner.jobs.train import TrainJob
from fbrt_bench.runner.scheduler import Scheduler
from fbrt_bench.spec.detector_names import YOLOV5
from fbrt_bench.spec.execution import MAX_TOGETHER, ExecutionOptions
from fbrt_bench.store import job_status

_SMALL_STEP = 2**19  # pixels; the paper's batch has three times as many
_CONTAINER_MEMORY = Path("/sys/fs/cgroup/memory.max")


class Sharing(NamedTuple):
    """How a device is divided."""

    workers: int
    threads: Mapping[str, int]
    """Those of each small training, by its key. Any other job has an equal share of a CPU."""


def share_device(
    scheduler: Scheduler, options: ExecutionOptions, gflops: Mapping[str, float]
) -> Sharing:
    """Follow `--together`, or else give small trainings a core each, as far as memory allows.

    `gflops` has the cost of one sample of each job.
    """
    jobs = [job for job in scheduler.waiting.values() if isinstance(job, TrainJob)]
    small, cores = list(filter(_is_small, jobs)), scheduler.context.device.threads
    if options.together or len(options.devices) > 1 or not (cores and small):
        return Sharing(options.together or 1, {})
    memory = max(_estimate_worker_memory(job, gflops[job.key]) for job in small)
    room = max(1, int(_free_memory() / memory))
    workers = min(cores, len(small), room, MAX_TOGETHER) if len(small) == len(jobs) else 1
    planned = zip(small, threads_in_turn(len(small), workers, cores), strict=True)
    threads = {job.key: min(_promised(job, scheduler) or share, cores) for job, share in planned}
    return Sharing(workers, threads)


def threads_in_turn(jobs: int, workers: int, cores: int) -> list[int]:
    """Each job's threads. Those of a last, smaller round divide all the cores between them."""
    last = jobs % workers
    return [cores // workers] * (jobs - last) + [cores // last for _ in range(last)]


def _promised(job: TrainJob, scheduler: Scheduler) -> int | None:
    """The threads that a stopped command gave a training. With others it would round otherwise."""
    status = job_status.read(scheduler.served[job.key][0].status_paths[0])
    return status.threads if status and status.lock == job.key and not scheduler.force else None


def _is_small(job: TrainJob) -> bool:
    """The memory of another library's trainer, or of a user's own detector, is not known."""
    train, model = job.of.recipe, job.of.settings.model
    known = model.has_our_loss or model.detector in YOLOV5
    return known and (bool(train.crop) or train.batch_size * train.side**2 <= _SMALL_STEP)


def _estimate_worker_memory(job: TrainJob, sample_gflops: float) -> float:
    """Return a generous estimate in bytes.

    Activations grow about as the square root of a small step's work, and linearly with more pixels.
    """
    train = job.of.recipe
    size_ratio = max(1, train.batch_size * train.side**2 / _SMALL_STEP)
    return 1e9 + 0.25e9 * math.sqrt(sample_gflops * train.batch_size * size_ratio)


def _free_memory() -> float:
    limit = _CONTAINER_MEMORY.read_text().strip() if _CONTAINER_MEMORY.exists() else ""
    return min(psutil.virtual_memory().available, int(limit) if limit.isdigit() else math.inf)
