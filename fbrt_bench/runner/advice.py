"""Warnings before a training that would learn little."""

from collections.abc import Iterable

from fbrt_bench.data.cells import share_without_cell
from fbrt_bench.data.sampling import batches_in_epoch, resolve_recipe
from fbrt_bench.runner.jobs.base import Job
from fbrt_bench.runner.jobs.train import TrainJob

_MOST_UNASSIGNED = 0.5  # VisDrone has about a fifth at 640 px


def advise(jobs: Iterable[Job]) -> list[str]:
    """Return each warning once, however many rows it applies to."""
    runs = [job.of for job in jobs if isinstance(job, TrainJob)]
    recipes = [
        (r.train_split, r.settings) for r in runs if r.train_split and not r.settings.model.detector
    ]
    grids = {
        (split, settings.train.imgsz, settings.model.strides[0]): None
        for split, settings in recipes
        if settings.train.assignment == "inside"
    }
    advice = [
        f"At {imgsz} px, {share:.0%} of the training boxes hold no cell's centre at stride "
        f"{stride}, and are taught as background. Raise train.imgsz, or set train.assignment "
        "to nearest."
        for split, imgsz, stride in grids
        if (share := share_without_cell(split.objects, split.pictures.sizes, imgsz, stride))
        > _MOST_UNASSIGNED
    ]
    for split, settings in recipes:
        train = settings.train
        batches = train.epochs * batches_in_epoch(resolve_recipe(train, split), split)
        if train.warmup_epochs and batches <= train.warmup_min_iterations:
            length = "1 batch" if batches == 1 else f"{batches} batches"
            advice.append(
                f"A training of {length} ends within its warm-up of "
                f"{train.warmup_min_iterations}. Raise train.epochs."
            )
    if any(r.settings.train.crop for r in runs) and any(
        r.settings.model.has_library_recipe for r in runs
    ):
        advice.append(
            "Rows of other libraries keep their own recipes, on whole images. In a few epochs they "
            "learn far less than the rows with crops, so their AP does not rank the models."
        )
    return list(dict.fromkeys(advice))
