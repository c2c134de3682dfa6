"""Precision-recall curves, and what a protocol makes of them."""

from dataclasses import dataclass, field

import numpy as np

from fbrt_bench.data.split import Floats, Ints, Mask

Values = dict[str, float | None]
"""Figures in percent, by metric; None where there is nothing to find."""

RECALL_LEVELS = np.linspace(0, 1, 101)  # as pycocotools makes them, to the last bit


@dataclass(frozen=True)
class Score:
    """A protocol's figures, overall and for each class."""

    values: Values
    classes: dict[str, Values] = field(default_factory=dict)
    threshold: float | None = None
    """The least score that counts towards precision, recall and F1."""


def envelope(precision: Floats) -> Floats:
    """At each point of a curve, the best precision there or after it."""
    return np.maximum.accumulate(precision[::-1])[::-1]


def at_recall_levels(precision: Floats, objects: int) -> Floats:
    """Return the precision at each of the 101 recalls, or 0 where the recall is not reached."""
    hits_needed = np.searchsorted(np.arange(1, objects + 1) / objects, RECALL_LEVELS)
    return np.asarray(np.append(precision, 0)[hits_needed.clip(max=len(precision))])


class Ranking:
    """Detections pooled over images by falling score; ties keep their order."""

    def __init__(self, score: Floats) -> None:
        self.score = score
        self._order = np.argsort(-score, kind="stable")
        self.position = np.empty(len(score), np.int64)
        self.position[self._order] = np.arange(len(score))
        self.count_only(np.ones(len(score), bool))

    def count_only(self, counted: Mask) -> None:
        """Choose which detections are false positives if they match nothing."""
        self.counted, self._seen = counted, np.cumsum(counted[self._order])

    def precision_at_hits(self, matched: Ints, hit: Mask) -> Floats:
        """Return the precision envelope at each hit. Matches to ignored boxes are left out."""
        order = np.argsort(self.position[matched])
        matched, hit = matched[order], hit[order]
        correction = np.cumsum(hit.astype(np.int64) - self.counted[matched])
        seen = (self._seen[self.position[matched]] + correction)[hit]
        return envelope(np.arange(1, len(seen) + 1) / seen)


def by_threshold(ap: Floats | None) -> Values:
    """AP, AP50 and AP75 from the AP at each IoU threshold from 0.50 to 0.95."""
    if ap is None:
        return dict.fromkeys(("ap", "ap50", "ap75"))
    return {"ap": 100 * float(ap.mean()), "ap50": 100 * float(ap[0]), "ap75": 100 * float(ap[5])}
