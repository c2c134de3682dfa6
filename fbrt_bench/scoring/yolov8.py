"""The `yolov8` protocol: the rules of Ultralytics 8.0's validator, behind the paper's figures."""

from collections.abc import Callable

import numpy as np

from fbrt_bench.data.split import Boxes, Floats, Mask, Split
from fbrt_bench.scoring.bootstrap import Bootstrap, Matched, RankedMatches, Rule
from fbrt_bench.scoring.curves import RECALL_LEVELS, Ranking, Score, by_threshold, envelope
from fbrt_bench.scoring.detections import Detections
from fbrt_bench.scoring.matching import find_edges

MAX_DETS = 300
THRESHOLDS = np.arange(50, 100, 5) / 100


def score(split: Split, detections: Detections, bootstrap: Bootstrap | None = None) -> Score:
    """AP, as the mean over the classes that have objects."""
    return score_like_validator(split, detections, bootstrap, MAX_DETS, _match, "closed")


def score_like_validator(
    split: Split,
    detections: Detections,
    bootstrap: Bootstrap | None,
    max_dets: int,
    match: Callable[[Detections, Boxes], Mask],
    rule: Rule,
) -> Score:
    """Score each image's `max_dets` best detections, as all of Ultralytics' validators do.

    `match` returns the true positives as (thresholds, detections). `rule` says how a curve ends.
    """
    found = detections.where(detections.label >= 0).ranked(max_dets)
    truth = split.objects.take(~split.repeated)  # Ultralytics drops repeated rows as it reads them
    order = np.argsort(-found.score, kind="stable")
    hits, label = match(found, truth)[:, order], found.label[order]
    counts = np.bincount(truth.label, minlength=len(split.classes))
    ap = {
        c: _integrate(hits[:, label == c], counts[c], rule) for c in np.flatnonzero(counts).tolist()
    }
    if bootstrap:
        for c in ap:
            own, objects = order[label == c], truth.image[truth.label == c]
            rows = map(np.flatnonzero, hits[:, label == c])
            matches = [Matched(row, np.ones(len(row), bool)) for row in rows]
            curves = RankedMatches(Ranking(found.score[own]), found.image[own], objects, matches)
            bootstrap.add(c, curves, rule)
    return Score(
        by_threshold(np.mean(list(ap.values()), axis=0) if ap else None),
        {name: by_threshold(ap.get(c)) for c, name in enumerate(split.classes)},
    )


def _match(found: Detections, truth: Boxes) -> Mask:
    """Return (thresholds, detections): whether each is the first to claim its best box."""
    edges = find_edges(found, truth, THRESHOLDS[0])
    claims = edges.take(edges.are_first())
    hits = np.zeros((len(THRESHOLDS), len(found)), bool)
    for row, threshold in zip(hits, THRESHOLDS, strict=True):
        passing = claims.take(claims.overlap >= threshold)
        row[passing.detection[np.unique(passing.box, return_index=True)[1]]] = True
    return hits


def _integrate(hits: Mask, objects: int, rule: Rule) -> Floats:
    """One class's AP at each threshold, from its detections by falling score."""
    areas = np.zeros(len(THRESHOLDS))
    for index, row in enumerate(hits if hits.size else ()):
        true_positives = np.cumsum(row)
        # Precision reaches 0 at recall 1 if the curve is closed, and else at the last recall.
        end = 1 if rule == "closed" else true_positives[-1] / objects
        recall = np.concatenate([[0], true_positives / objects, [end, 1]])
        precision = np.concatenate([[1], true_positives / np.arange(1, len(row) + 1), [0, 0]])
        at_levels = np.interp(RECALL_LEVELS, recall, envelope(precision))
        areas[index] = np.trapezoid(at_levels, RECALL_LEVELS)
    return areas
