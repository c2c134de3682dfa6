"""What `data check` finds out about a split."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from fbrt_bench.data.cells import share_without_cell
from fbrt_bench.data.copies import find_copies
from fbrt_bench.data.images import ImageFiles, count_deep, files_of, known_sizes
from fbrt_bench.data.problems import REPEATED, Problem
from fbrt_bench.data.split import Dataset, Split
from fbrt_bench.errors import BadInputError
from fbrt_bench.machine import usable_cores

SIZE_EDGES = (0, 8, 16, 32, 64, 96)
STRIDES = (4, 8)


@dataclass(frozen=True, kw_only=True)
class Inspection:
    """A split's statistics and problems."""

    images: int
    labelled_images: int
    missing_images: int
    boxes: int
    ignored_regions: int
    most_boxes_in_an_image: int
    complete: bool | None
    official: tuple[int, int] | None
    """Labelled images and boxes of the complete split."""
    classes: dict[str, int]
    sizes: dict[str, int]
    """Boxes by the square root of their area, in original pixels."""
    upright: bool
    """Whether polygons or rotated boxes are read as upright boxes."""
    deep_images: int
    unassignable: dict[str, float] | None
    """By stride, the percentage of boxes that contain no cell's centre. It needs image sizes."""
    problems: list[Problem]


def inspect_split(dataset: Dataset, split: Split, imgsz: int, trained: Split | None) -> Inspection:
    """Count a split's boxes, decode all its images, and look for them in the training split."""
    objects = split.objects
    sides = np.sqrt(objects.areas)
    by_size = np.bincount(
        np.searchsorted(SIZE_EDGES, sides, "right") - 1, minlength=len(SIZE_EDGES)
    )
    ranges = [*map("{}-{}".format, SIZE_EDGES, SIZE_EDGES[1:]), f"{SIZE_EDGES[-1]}+"]
    by_class = np.bincount(objects.label, minlength=len(split.classes))
    of_images = list(_image_problems(split))
    missing = [problem for problem in of_images if problem.severity == "warning"]
    if len(missing) == len(split) > 0:
        cause = "all of the split's images are missing, so the split can only be scored."
        of_images = [missing[0]._replace(cause=cause)]
    problems = dict.fromkeys(
        [*split.problems, *of_images, *_odd_boxes(split), *_copies(split, trained)]
    )
    if not len(objects):
        cause = "it has no objects, so it can be neither trained on nor scored. Add its labels."
        problems[Problem(f"{dataset.location}, split '{split.name}'", cause)] = None
    return Inspection(
        images=len(split) + len(split.unlabelled),
        labelled_images=len(split),
        missing_images=len(missing),
        boxes=len(objects),
        ignored_regions=len(split.unscored),
        most_boxes_in_an_image=int(np.bincount(objects.image).max(initial=0)),
        complete=dataset.is_complete(split),
        official=dataset.official_counts.get(split.name),
        classes=dict(zip(split.classes, by_class.tolist(), strict=True)),
        sizes=dict(zip(ranges, by_size.tolist(), strict=True)),
        upright=split.upright,
        deep_images=count_deep(split),
        unassignable=_unassignable(split, imgsz),
        problems=sorted(problems, key=lambda problem: problem.severity),
    )


def _image_problems(split: Split) -> Iterator[Problem]:
    files = split.pictures
    if not isinstance(files, ImageFiles):
        return
    yield from files.problems()

    def decode(index: int) -> Problem | None:
        try:
            files.read(index)
        except BadInputError:
            return Problem(str(files.paths[index]), files.fault(index))
        return None

    with ThreadPoolExecutor(usable_cores()) as pool:
        yield from filter(None, pool.map(decode, np.flatnonzero(files.sizes.all(axis=1))))


def _copies(split: Split, trained: Split | None) -> Iterator[Problem]:
    ours, theirs = files_of(split), trained and files_of(trained)
    if not (trained and ours and theirs) or any(ours.problems()) or any(theirs.problems()):
        return
    if ours.digest == theirs.digest:
        cause = f"it has the same images as '{trained.name}', which inflates AP."
        yield Problem(f"split '{split.name}'", cause, "warning")
        return
    for image, copy in find_copies(split, trained).tolist():
        cause = f"the training image {theirs.paths[copy]} is a copy of it."
        yield Problem(str(ours.paths[image]), cause, "warning")


def _odd_boxes(split: Split) -> Iterator[Problem]:
    """Report boxes that are probably mistakes, but are scored as they stand."""
    objects, xyxy = split.objects, split.objects.xyxy
    sizes = split.pictures.sizes[objects.image]
    outside = sizes.all(axis=1) & ((xyxy[:, :2] >= sizes) | (xyxy[:, 2:] < 0)).any(axis=1)
    for cause, odd in (
        ("this box has no area, so nothing can match it.", ~objects.xywh[:, 2:].all(axis=1)),
        (REPEATED, split.repeated),
        ("this box lies outside its image.", outside),
    ):
        yield from (
            Problem(split.place(row), cause, "warning") for row in np.flatnonzero(odd).tolist()
        )


def _unassignable(split: Split, imgsz: int) -> dict[str, float] | None:
    objects, sizes = split.objects, known_sizes(split)
    if not len(objects) or not sizes.all():
        return None
    return {str(s): 100 * share_without_cell(objects, sizes, imgsz, s) for s in STRIDES}
