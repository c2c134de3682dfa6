"""A protocol's metrics on resamples of a split, and its precision-recall curves.

The draws depend on the split alone. Any two detectors' resamples are therefore paired, although
each is computed and stored by itself.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np

from fbrt_bench.data.split import Floats, Ints, Mask
from fbrt_bench.scoring.curves import Ranking, at_recall_levels

RESAMPLES = 1000

# Only the spread of the resamples is used, and these two limits hardly change it.
_MOST_POINTS = 128  # of one curve
_MOST_GROUPS = 512  # more are joined at random

# `Draws.count_up_to` uses a sparse product only where that is quicker.
_FEW_GROUPS = 128  # up to this many groups, the dense product is used
_SPARSE_SHARE = 0.3  # also if there are more items than this share of the cells

Rule = Literal["levels", "area", "closed"]
"""How a curve becomes AP: sampled at 101 recalls, as its area, or extended to recall 1."""


class Matched(NamedTuple):
    """The detections that took a box at one IoU threshold."""

    detection: Ints
    hit: Mask
    """False if the matched box is ignored, so that the detection is neither a hit nor a miss."""


class RankedMatches(NamedTuple):
    """All that one class's precision-recall curves are made from."""

    ranking: Ranking
    images: Ints
    """The image of each detection."""
    objects: Ints
    """The image of each object to find."""
    matches: Sequence[Matched]
    """For each IoU threshold."""


class Outcomes(NamedTuple):
    """One class's hits and false alarms at a protocol's first IoU threshold, and its objects."""

    hit_scores: Floats
    hit_images: Ints
    alarm_scores: Floats
    alarm_images: Ints
    object_images: Ints

    @classmethod
    def of(cls, curves: RankedMatches) -> "Outcomes":
        """A detection that took a box which counts neither way is neither."""
        (matched, hit), scores = curves.matches[0], curves.ranking.score
        hits, alarms = matched[hit], curves.ranking.counted.copy()
        alarms[matched] = False
        images: Ints = curves.images.astype(np.int32)  # to save memory
        return cls(scores[hits], images[hits], scores[alarms], images[alarms], curves.objects)


class Resampled(NamedTuple):
    """A metric on other choices of a split's groups of images."""

    drawn: Floats
    """On each random resample."""
    left_out: Floats
    """Without each group in turn."""


class Draws:
    """How often each resample holds each group of images."""

    def __init__(self, group: Ints) -> None:
        # RandomState is the generator whose numbers NumPy promises never to change.
        self.group = np.random.RandomState(0).permutation(group.max() + 1)[group] % _MOST_GROUPS
        self.groups = int(self.group.max()) + 1

    @cached_property
    def counts(self) -> Floats:
        """Return how often each group is drawn, as (groups, resamples).

        The random resamples come first, and then the split without each group in turn. A random
        resample draws one group fewer than there are, which makes the variance unbiased.
        """
        shares = np.full(self.groups, 1 / self.groups)
        drawn = np.random.RandomState(1).multinomial(self.groups - 1, shares, RESAMPLES)
        return np.ascontiguousarray(np.hstack([drawn.T, 1 - np.eye(self.groups)]), np.float32)

    def count(self, images: Ints) -> Floats:
        """Given the image of each item, return how many items each resample holds."""
        return np.bincount(self.group[images], minlength=self.groups) @ self.counts

    def count_up_to(self, cells: Ints, parts: int) -> Floats:
        """Return how many items each resample holds up to the end of each part of a ranking.

        An item's cell is its part times `groups`, plus its group. The result is (parts, resamples).
        """
        if self.groups <= _FEW_GROUPS or len(cells) > _SPARSE_SHARE * parts * self.groups:
            tally = np.bincount(cells, minlength=parts * self.groups).reshape(parts, -1)
            return np.asarray(tally.cumsum(axis=0, dtype=np.float32) @ self.counts)
        from scipy.sparse import coo_array

        ones, places = np.ones(len(cells), np.float32), np.divmod(cells, self.groups)
        held: Floats = coo_array((ones, places), (parts, self.groups)).tocsr() @ self.counts
        for part in range(1, parts):  # much quicker than cumsum across rows
            held[part] += held[part - 1]
        return held


class Bootstrap:
    """Collects a protocol's matches, class by class. Without `draws`, it resamples nothing."""

    def __init__(self, draws: Draws | None = None) -> None:
        self.draws = draws
        self.precision: dict[int, Floats] = {}
        """By class: precision at 101 recalls, at the protocol's first IoU threshold."""
        self.outcomes: dict[int, Outcomes] = {}
        self._sums: dict[str, Floats] = {}
        self._classes: dict[int, Floats] = {}

    def values(self) -> dict[str, Resampled]:
        """Each metric in percent; NaN on a resample that has nothing to find."""
        return {key: _mean(sums) for key, sums in self._sums.items()}

    def of_class(self, label: int) -> Resampled:
        """Likewise, one class's AP."""
        return _mean(self._classes[label])

    def add(
        self,
        label: int,
        curves: RankedMatches,
        rule: Rule,
        *,
        size: str = "",
        weight: Floats | None = None,
    ) -> None:
        """Add one class. `size` is the suffix of its metrics' keys.

        A class that is in a resample weighs 1 there, unless `weight` says otherwise.
        """
        if not size:
            self.outcomes[label] = Outcomes.of(curves)
        if not self.draws:
            return
        present = self.draws.count(curves.objects)
        weight = (present > 0).astype(np.float64) if weight is None else weight
        ap, recall = _resample(self.draws, curves, present.clip(1), rule)
        self.add_metric(f"ap{size}", ap.mean(axis=0), weight)
        self.add_metric(f"ar{size}", recall.mean(axis=0), weight)
        if size:
            return
        self._classes[label] = np.array([ap.mean(axis=0) * weight, weight])
        for key, step in zip(("ap50", "ap75"), ap[::5], strict=False):
            self.add_metric(key, step, weight)
        envelope = curves.ranking.precision_at_hits(*curves.matches[0])
        self.precision[label] = at_recall_levels(envelope, len(curves.objects))

    def add_metric(self, key: str, values: Floats, weight: Floats) -> None:
        """Add one class's share of a metric on each resample."""
        self._sums[key] = self._sums.get(key, 0) + np.array([values * weight, weight], np.float64)


def _mean(sums: Floats) -> Resampled:
    with np.errstate(invalid="ignore"):
        return Resampled(*np.split(100 * sums[0] / sums[1], [RESAMPLES]))


def _resample(draws: Draws, curves: RankedMatches, objects: Floats, rule: Rule) -> Floats:
    """(AP or recall, thresholds, resamples).

    The ranking is cut after hits. What each group has before each cut, times the draws, is what
    each resample has there, so nothing is matched or sorted again.
    """
    ranking, images, _, matches = curves
    all_hits = ranking.position[np.concatenate([m.detection[m.hit] for m in matches])]
    cuts = np.flatnonzero(np.bincount(all_hits))
    if len(cuts) > _MOST_POINTS:
        cuts = cuts[np.linspace(0, len(cuts) - 1, _MOST_POINTS).round().astype(np.int64)]
    lengths = np.diff(cuts, prepend=-1, append=len(images) - 1)
    cell = np.repeat(np.arange(len(lengths)) * draws.groups, lengths)[ranking.position]
    cell += draws.group[images]
    resampled = partial(draws.count_up_to, parts=len(lengths))

    counted, objects = resampled(cell[ranking.counted]), objects.astype(np.float32)
    figures = np.empty((2, len(matches), len(objects)))
    for step, (matched, hit) in enumerate(matches):
        hits, seen = resampled(cell[matched[hit]]), counted
        if (odd := hit != ranking.counted[matched]).any():
            seen = seen + resampled(cell[matched[odd & hit]])
            seen -= resampled(cell[matched[odd & ~hit]])
        figures[0, step] = _integrate(hits, hits / seen.clip(1), objects, rule)
        figures[1, step] = hits[-1] / objects
    return figures


def _integrate(hits: Floats, precision: Floats, objects: Floats, rule: Rule) -> Floats:
    """AP from (points, resamples), of which the last point is the end of the ranking."""
    for point in range(len(precision) - 2, -1, -1):  # much quicker than accumulate across rows
        np.maximum(precision[point], precision[point + 1], out=precision[point])
    reached = (np.floor(100 * hits / objects) + 1) / 101 if rule == "levels" else hits / objects
    area = reached[0] * precision[0] + np.einsum(
        "pr,pr->r", np.diff(reached, axis=0), precision[1:]
    )
    return np.asarray(area + (rule == "closed") * precision[-1] * (1 - reached[-1]) / 2)
