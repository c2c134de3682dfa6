"""Checking against the labels that predictions were read with the right ids and box format.

The labels never choose how a file is read. They only reject a reading that another clearly beats.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from fbrt_bench.data.split import NO_CLASS, Boxes, Floats, Ints, Split
from fbrt_bench.errors import BadInputError
from fbrt_bench.scoring.detections import Detections
from fbrt_bench.scoring.matching import find_edges
from fbrt_bench.spec.settings import ClassIds

_IMAGES, _DETECTIONS_EACH = 200, 100
_CONVENTIONS: dict[str, Callable[[Floats], Floats]] = {
    "corners, [x1, y1, x2, y2]": lambda b: np.hstack([b[:, :2], b[:, 2:] - b[:, :2]]),
    "centres and sides, [cx, cy, width, height]": lambda b: np.hstack(
        [b[:, :2] - b[:, 2:] / 2, b[:, 2:]]
    ),
}
_WANTED = "Give them as [left, top, width, height], in the original image's pixels."


def check_boxes(found: Detections, split: Split, path: Path) -> None:
    """Stop if the boxes are not in pixels, or fit the labels clearly better in another form."""
    if len(found) and found.xywh.max() <= 1.01 < split.objects.xyxy.max(initial=0):
        raise BadInputError(f"{path}: its boxes look like shares of the image. {_WANTED}")
    sample, truth = _sample(found, split)
    own = len(_hits(sample, truth)[0])
    for form, to_xywh in _CONVENTIONS.items():
        other = replace(sample, xywh=to_xywh(sample.xywh))
        if (other.xywh[:, 2:] >= 0).all() and _beats(
            better := len(_hits(other, truth)[0]), own, truth
        ):
            raise BadInputError(
                f"{path}: its boxes look like {form}. Read in that way, they find {better:,} "
                "objects of a "
                f"sample, but as written only {own:,}. {_WANTED}"
            )


def check_numbering(
    found: Detections,
    split: Split,
    chosen: Mapping[int, int],
    others: Mapping[ClassIds, Mapping[int, int]],
    where: str,
) -> None:
    """Stop if the class ids, which are in `found.label`, clearly fit better otherwise."""
    sample, truth = _sample(found, split)
    detections, objects = _hits(sample, truth)
    ids, labels = sample.label[detections].tolist(), truth.label[objects].tolist()

    def agreeing(scheme: Mapping[int, int]) -> int:
        return sum(
            scheme.get(id_, NO_CLASS) == label for id_, label in zip(ids, labels, strict=True)
        )

    ways = {
        f"Pass --class-ids {name} (`class_ids:` in a suite's row).": s for name, s in others.items()
    }
    for shift, word in ((1, "high"), (-1, "low")):
        shifted = {id_ + shift: label for id_, label in chosen.items()}
        ways[f"Each id looks one too {word}. Correct them."] = shifted
    advice = max(ways, key=lambda way: agreeing(ways[way]))
    if _beats(better := agreeing(ways[advice]), own := agreeing(chosen), truth):
        raise BadInputError(
            f"{where}: the classes look shifted. Of {len(ids):,} objects that the boxes find in a "
            f"sample, {own:,} have the right class, and under another numbering {better:,}. "
            f"{advice}"
        )


def _beats(other: int, own: int, truth: Boxes) -> bool:
    """Return whether `other` finds clearly more objects than `own`, beyond what chance explains."""
    outright = own == 0 and other >= max(2, len(truth) / 2)
    return outright or (other >= 2 * own and other >= own + max(10, len(truth) / 50))


def _sample(found: Detections, split: Split) -> tuple[Detections, Boxes]:
    """The best detections and the objects of some images that have both."""
    has = [
        np.bincount(b.image[b.image >= 0], minlength=len(split)) > 0 for b in (found, split.objects)
    ]
    images = np.flatnonzero(has[0] & has[1])
    images = images[:: len(images) // _IMAGES + 1]
    sample = found.take(np.isin(found.image, images)).ranked(_DETECTIONS_EACH)
    return sample, split.objects.take(np.isin(split.objects.image, images))


def _hits(found: Detections, truth: Boxes) -> tuple[Ints, Ints]:
    """Return the objects that a box of any class finds, each with the most confident such box."""
    classless = (replace(boxes, label=np.zeros_like(boxes.label)) for boxes in (found, truth))
    edges = find_edges(next(classless), next(classless), 0.5)
    objects, first = np.unique(edges.box, return_index=True)
    return edges.detection[first], objects
