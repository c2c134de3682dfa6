"""One detector's AP taken apart: by kind of error, class, size and the labels' attributes."""

from typing import NamedTuple

import numpy as np

from fbrt_bench.data.split import Split
from fbrt_bench.scoring import coco
from fbrt_bench.scoring.bootstrap import Bootstrap, Draws, Resampled
from fbrt_bench.scoring.confusion import Confusion
from fbrt_bench.scoring.detections import Detections
from fbrt_bench.scoring.errors import KINDS, Errors, Matching
from fbrt_bench.scoring.operating_point import with_operating_point

OVERALL, BY_ERROR = "Overall", "AP50 lost to"
_SIZES = {"_vt": "very tiny", "_t": "tiny", "_s": "small", "_m": "medium", "_l": "large"}
_OVERALL = {"ap": "AP", "ap50": "AP50", "precision": "Precision", "recall": "Recall", "f1": "F1"}


class Diagnostics(NamedTuple):
    """What `run` stores of a detector's errors, and `score --errors` prints."""

    errors: dict[str, float]
    """The AP50 that is lost to each kind."""
    counts: dict[str, int]
    threshold: float | None
    """That of `coco`'s best F1; None if there is no hit."""
    confusion: Confusion
    """At that threshold."""


def diagnose(
    split: Split, detections: Detections, max_dets: int, threshold: float | None
) -> Diagnostics:
    """Take the errors of all detections, and the confusion of those that pass a threshold."""
    matching = Matching.of(split, detections, max_dets)
    errors, passing = Errors(matching), matching.above(np.inf if threshold is None else threshold)
    return Diagnostics(errors.ap50_lost(), errors.counts(), threshold, passing.confusion())


class Breakdown(NamedTuple):
    """The parts of one detector's AP, for a comparison with another's."""

    figures: dict[tuple[str, str], tuple[float, Resampled]]
    """By group and name, such as ("AP of class", "car")."""
    passing: Matching
    """Of the detections that pass `threshold`."""
    threshold: float | None


def break_down(
    split: Split, detections: Detections, max_dets: int, sizes: coco.Sizes, draws: Draws
) -> Breakdown:
    """Score under `coco`, with every part and its resamples."""
    subsets = {
        f" {attribute} {level}": (attribute, level, values == level)
        for attribute, values in split.attributes.items()
        for level in np.unique(values).tolist()
    }
    bootstrap, masks = Bootstrap(draws), {key: mask for key, (*_, mask) in subsets.items()}
    score = coco.score(split, detections, bootstrap, max_dets=max_dets, sizes=sizes, subsets=masks)
    score, drawn = with_operating_point(score, split, bootstrap), bootstrap.values()
    matching, fixed = Matching.of(split, detections, max_dets), Bootstrap(draws)
    lost, without = Errors(matching).ap50_lost(fixed), fixed.values()

    def rise(kind: str) -> Resampled:
        after = without.get(f"ap_{kind}", without["ap"])
        return Resampled(*(a - b for a, b in zip(after, without["ap"], strict=True)))

    keys = {(OVERALL, name): key for key, name in _OVERALL.items()}
    keys |= {("AP by size", _SIZES[suffix]): f"ap{suffix}" for suffix in sizes if suffix}
    keys |= {(f"AP by {a}", level): f"ap{suffix}" for suffix, (a, level, _) in subsets.items()}
    found = {
        name: (v, drawn[key]) for name, key in keys.items() if (v := score.values[key]) is not None
    }
    figures = {name: figure for name, figure in found.items() if name[0] == OVERALL}
    figures |= {(BY_ERROR, KINDS[kind]): (lost[kind], rise(kind)) for kind in KINDS}
    for label, name in enumerate(split.classes):
        if (ap := score.classes[name]["ap"]) is not None:
            figures["AP by class", name] = ap, bootstrap.of_class(label)
    threshold = np.inf if score.threshold is None else score.threshold
    return Breakdown(figures | found, matching.above(threshold), score.threshold)
