"""About how long the missing trainings will take, and how much disk."""

from datetime import date
from typing import NamedTuple

from fbrt_bench.data.cache import bytes_to_write
from fbrt_bench.inputs import Inputs
from fbrt_bench.runner.executors.cores import share_device
from fbrt_bench.runner.jobs.predict import PredictJob
from fbrt_bench.runner.jobs.train import TrainJob
from fbrt_bench.runner.scheduler import Scheduler
from fbrt_bench.spec.execution import ExecutionOptions
from fbrt_bench.spec.pace import seconds_for
from fbrt_bench.store import job_status

_BYTES_PER_DETECTION = 28
_COPIES_IN_A_CHECKPOINT = 5  # weights, average, gradient, and up to two of the optimiser's


class Estimate(NamedTuple):
    """The time and disk that the remaining work needs."""

    seconds: float | None
    """For trainings and their predictions. None if none of our networks can be timed here."""
    results_bytes: int
    cache_bytes: int


def estimate(scheduler: Scheduler, inputs: Inputs, options: ExecutionOptions) -> Estimate:
    """Time a few steps of the lightest training, on a GPU of the heaviest too, and scale them."""
    jobs, device = scheduler.waiting.values(), scheduler.context.device
    trainings = [job for job in jobs if isinstance(job, TrainJob)]
    sizes = (inputs.size(job.of.settings.model, job.row.classes, 64) for job in trainings)
    weights = sorted(4 * int(size["params"]) for size in sizes)
    devices = min(len(options.devices), len(trainings)) or 1
    gflops = {job.key: job.gflops_of_a_step(inputs) for job in trainings}
    at_once = devices * share_device(scheduler, options, gflops).workers
    checkpoints = _COPIES_IN_A_CHECKPOINT * sum(weights[-at_once:])
    detections = sum(job.progress()[1] * job.of.keep for job in jobs if isinstance(job, PredictJob))
    results = sum(weights) + checkpoints + _BYTES_PER_DETECTION * detections
    cache = sum(bytes_to_write(*images) for images in {i for job in jobs for i in job.images()})

    ours = [job for job in trainings if not job.of.settings.model.has_library_recipe]
    if options.executor != "local" or not ours:
        return Estimate(None if trainings else 0, results, cache)
    ours.sort(key=lambda job: gflops[job.key])
    paces = []
    for job in ours[:1] if device.kind == "cpu" else [ours[0], ours[-1]]:
        train, amp = job.of.recipe, job.of.precision == "amp"
        settings = job.of.settings.model_copy(update={"train": train.without_codes()})
        # Only our own layers are sure to replay, and a failure here would have no second try.
        replays = not (options.eager or settings.model.codes or settings.model.detector)
        step = "replayed" if replays else "eager"
        key = (
            train.side,
            train.batch_size,
            train.optimizer,
            job.of.precision,
            step,
            str(device),
            str(date.today()),
        )
        call = "measure.pace:seconds_per_image", settings, job.row.classes, options.devices[0], amp
        paces += [(gflops[job.key], inputs.ask("paces", key, *call, step, model=settings.model))]
    seconds = [
        seconds_for(gflops[job.key], paces) * _images_left(job, scheduler) for job in trainings
    ]
    return Estimate(max(sum(seconds) / devices, *seconds), results, cache)


def _images_left(job: TrainJob, scheduler: Scheduler) -> float:
    """Return the images that a training has yet to see, with its predictions counted as images."""
    settings, status = (
        job.of.settings,
        job_status.read(scheduler.served[job.key][0].status_paths[0]),
    )
    epochs = settings.train.epochs - (status.epoch if status and scheduler.resumes(job) else 0)
    (_, images, each), (_, predicted, each_predicted) = (
        job.progress(),
        PredictJob(job.row, job.of).progress(),
    )
    passes = 1 + (epochs // settings.eval.interval if settings.eval.interval else 0)
    return images * epochs / settings.train.epochs + passes * predicted * each_predicted / each
