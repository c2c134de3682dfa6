"""The `coco` and `aitod` protocols: pycocotools' matching and 101-point AP, at any cap."""

from collections.abc import Mapping

import numpy as np

from fbrt_bench.data.split import Boxes, Floats, Mask, Split
from fbrt_bench.scoring.bootstrap import Bootstrap, Matched, RankedMatches
from fbrt_bench.scoring.curves import Ranking, Score, Values, at_recall_levels, by_threshold
from fbrt_bench.scoring.detections import Detections
from fbrt_bench.scoring.matching import find_edges, match_greedily

Sizes = Mapping[str, tuple[float, float]]
"""Ranges of area with their ends included, by the suffix of their keys. The first holds all."""

_HUGE = 1e10
COCO_SIZES: Sizes = {"": (0, _HUGE), "_s": (0, 32**2), "_m": (32**2, 96**2), "_l": (96**2, _HUGE)}
AITOD_SIZES: Sizes = {
    "": (0, _HUGE),
    "_vt": (0, 8**2),
    "_t": (8**2, 16**2),
    "_s": (16**2, 32**2),
    "_m": (32**2, _HUGE),
}
_THRESHOLDS = np.linspace(0.5, 0.95, 10)  # as pycocotools makes them, to the last bit


def score(
    split: Split,
    detections: Detections,
    bootstrap: Bootstrap | None = None,
    *,
    max_dets: int,
    evaluator: str = "builtin",
    sizes: Sizes = COCO_SIZES,
    subsets: Mapping[str, Mask] | None = None,
) -> Score:
    """AP and AR, overall and by size, with `max_dets` for each image and class.

    `subsets` are further choices of the objects, by their keys' suffix. On one, the other objects
    count neither way, and every false alarm counts.
    """
    truth, labels = split.with_crowds(), range(len(split.classes))
    chosen = {
        suffix: np.pad(mask, (0, len(split.crowds))) for suffix, mask in (subsets or {}).items()
    }
    sizes = {**sizes, **dict.fromkeys(chosen, sizes[""])}
    figures = np.array(
        [_evaluate(truth, detections, c, max_dets, sizes, chosen, bootstrap) for c in labels]
    )
    if evaluator == "pycocotools":
        from fbrt_bench.scoring import reference

        figures = reference.evaluate(split, detections, max_dets, list(sizes.values()))
    classes = {name: _summarize(figures[[c]], sizes) for c, name in enumerate(split.classes)}
    return Score(_summarize(figures, sizes), classes)


def _evaluate(
    truth: tuple[Boxes, Floats, Mask],
    detections: Detections,
    label: int,
    max_dets: int,
    sizes: Sizes,
    subsets: Mapping[str, Mask],
    bootstrap: Bootstrap | None,
) -> Floats:
    """One class's (sizes, AP or AR, IoU thresholds), with -1 for a size that no object has."""
    boxes, areas, crowds = truth
    own = boxes.label == label
    areas, crowds = areas[own], crowds[own]
    found = detections.where(detections.label == label).ranked(max_dets)
    edges = find_edges(found, boxes.take(own), _THRESHOLDS[0], crowds)
    ranking, found_areas = Ranking(found.score), found.areas

    figures = np.full((len(sizes), 2, len(_THRESHOLDS)), -1.0)
    for (size, (low, high)), (ap, ar) in zip(sizes.items(), figures, strict=True):
        wanted = (low <= areas) & (areas <= high) & ~crowds
        wanted &= subsets[size][own] if size in subsets else True
        if not (objects := wanted.sum()):
            continue
        ranking.count_only((low <= found_areas) & (found_areas <= high))
        choices, matched = edges.last_resort(~wanted), []
        for step, threshold in enumerate(_THRESHOLDS):
            matches = match_greedily(choices, threshold, crowds)
            matched.append(Matched(matches.detection, wanted[matches.box]))
            precision = ranking.precision_at_hits(*matched[-1])
            ap[step] = at_recall_levels(precision, objects).mean()
            ar[step] = len(precision) / objects
        if bootstrap:
            curves = RankedMatches(ranking, found.image, boxes.image[own][wanted], matched)
            bootstrap.add(label, curves, "levels", size=size)
    return figures


def _summarize(figures: Floats, sizes: Sizes) -> Values:
    """Means over the classes that have objects, from (classes, sizes, AP or AR, thresholds)."""
    by_size = [rows[rows[:, 0, 0] >= 0] for rows in figures.swapaxes(0, 1)]
    values = by_threshold(by_size[0][:, 0].mean(axis=0) if len(by_size[0]) else None)
    for kind, name in enumerate(("ap", "ar")):
        for suffix, rows in zip(sizes, by_size, strict=True):
            values[name + suffix] = 100 * float(rows[:, kind].mean()) if len(rows) else None
    return values
