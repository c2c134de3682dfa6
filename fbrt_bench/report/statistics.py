"""Whether the difference between two rows is real, given other seeds and other images."""

import bisect
import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from fbrt_bench.scoring.bootstrap import Resampled

CONFIDENCE = 0.95
_MOST_SEEDS = 10**6

Conclusion = Literal[
    "better", "worse", "not distinguishable", "needs more seeds", "needs more data", "not resampled"
]


class Sample(NamedTuple):
    """One training's figure on the split, and on its resamples if they are stored."""

    value: float
    resampled: Resampled | None


Samples = Mapping[int | None, Sample]
"""A row's samples, by seed."""


class Difference(NamedTuple):
    """A row's mean minus the baseline's, for a metric that is better when higher."""

    delta: float
    verdict: Conclusion
    interval: tuple[float, float] | None = None
    """Over both seeds and images, for all of a table's comparisons together."""
    own_interval: tuple[float, float] | None = None
    """The same, if this were the only comparison."""
    images_only: tuple[float, float] | None = None
    """Over images, for these very weights."""
    seeds_needed: int | Literal["no number"] | None = None
    """If it is not distinguishable: how many seeds would show it, if it and the spreads stayed."""


class _Error(NamedTuple):
    """The standard error from one source of chance."""

    size: float
    freedom: float
    seeds: int = 0
    """How many it is over, if more of them would shrink it."""


def compare(
    ours: Samples, theirs: Samples, comparisons: int = 1, *, paired: bool = True
) -> Difference:
    """Compare two rows' samples, which were resampled alike, as one of a table's comparisons.

    Our own trainings with one seed saw the same images in the same order, so they are `paired`.
    """
    series = [[sample.value for sample in side.values()] for side in (ours, theirs)]
    enough = min(map(len, series)) > 1
    if paired and ours.keys() == theirs.keys():
        series = [[ours[seed].value - theirs[seed].value for seed in ours]]
    errors = [
        _Error(deviation(s) / math.sqrt(len(s)), len(s) - 1, len(s)) for s in series if enough
    ]
    return _difference(ours, theirs, errors, comparisons)


def compare_pairs(
    groups: Sequence[Sequence[tuple[Samples, Samples]]], comparisons: int
) -> Difference | None:
    """Return the mean difference within pairs of rows, over the seeds that all rows have.

    Each group of pairs has trainings of its own, so the groups' spreads over seeds are pooled. With
    one seed the spread between the groups stands in, and also holds any interaction of changes.
    """
    pairs = [pair for group in groups for pair in group]
    seeds = [seed for seed in pairs[0][0] if all(seed in side for pair in pairs for side in pair)]
    if not seeds:
        return None
    sums = np.array(
        [
            [sum(a[seed].value - b[seed].value for a, b in group) for seed in seeds]
            for group in groups
        ]
    )
    errors = []
    if len(seeds) > 1:
        size = math.sqrt(sums.var(axis=1, ddof=1).sum() / len(seeds)) / len(pairs)
        errors = [_Error(size, len(groups) * (len(seeds) - 1), len(seeds))]
    elif len(groups) > 1:
        means = [total / len(group) for total, group in zip(sums[:, 0], groups, strict=True)]
        errors = [_Error(deviation(means) / math.sqrt(len(means)), len(means) - 1)]
    ours, theirs = (
        dict[int | None, Sample](enumerate(pair[side][seed] for pair in pairs for seed in seeds))
        for side in range(2)
    )
    return _difference(ours, theirs, errors, comparisons)


def _difference(
    ours: Samples, theirs: Samples, of_seeds: Sequence[_Error], comparisons: int
) -> Difference:
    mine, other = (fmean([s.value for s in side.values()]) for side in (ours, theirs))
    delta, images = mine - other, _image_error(ours, theirs)
    images_only = _interval(delta, [images]) if isinstance(images, _Error) else None
    if not of_seeds:
        return Difference(delta, "needs more seeds", images_only=images_only)
    if not isinstance(images, _Error):
        return Difference(delta, images)
    errors = [images, *of_seeds]
    low, high = _interval(delta, errors, comparisons)
    verdict = _conclusion(low, high)
    needed = _seeds_needed(delta, images, of_seeds, comparisons) if low <= 0 <= high else None
    return Difference(delta, verdict, (low, high), _interval(delta, errors), images_only, needed)


def compare_weights(ours: Samples, theirs: Samples, comparisons: int) -> Difference:
    """Compare these very weights over images alone, which says nothing about training again."""
    delta = _difference(ours, theirs, (), comparisons).delta
    if not isinstance(images := _image_error(ours, theirs), _Error):
        return Difference(delta, images)
    interval = _interval(delta, [images], comparisons)
    return Difference(delta, _conclusion(*interval), interval)


def _conclusion(low: float, high: float) -> Conclusion:
    return "better" if low > 0 else "worse" if high < 0 else "not distinguishable"


def _seeds_needed(
    delta: float, images: _Error, of_seeds: Sequence[_Error], comparisons: int
) -> int | Literal["no number"] | None:
    """No number of seeds shrinks the error over images."""

    def shows(seeds: int) -> bool:
        errors = [
            _Error(e.size * math.sqrt(e.seeds / seeds), e.freedom / (e.seeds - 1) * (seeds - 1))
            for e in of_seeds
        ]
        return _interval(abs(delta), [images, *errors], comparisons)[0] > 0

    if _interval(abs(delta), [images], comparisons)[0] <= 0:
        return "no number"
    if not all(error.seeds for error in of_seeds):
        return None
    return bisect.bisect_left(range(_MOST_SEEDS), True, lo=2, key=shows)


def deviation(values: Sequence[float]) -> float:
    """The sample standard deviation. `statistics.stdev` is slow, since it uses fractions."""
    mean = fmean(values)
    return math.sqrt(math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1))


def _image_error(ours: Samples, theirs: Samples) -> _Error | Conclusion:
    """Return the error from the choice of images: the spread of the paired resamples.

    Its degrees of freedom come from the groups that cause the difference. If a few large flights
    cause most of it, the number of all flights would overstate the certainty.
    """
    sides = [[s.resampled for s in side.values() if s.resampled] for side in (ours, theirs)]
    if sum(map(len, sides)) < len(ours) + len(theirs):
        return "not resampled"
    drawn, left_out = (
        np.mean([r[part] for r in sides[0]], axis=0) - np.mean([r[part] for r in sides[1]], axis=0)
        for part in range(2)
    )
    # A resample has no figure if it holds none of the objects that the metric is about.
    known = drawn[~np.isnan(drawn)]
    if len(known) < CONFIDENCE * len(drawn) or np.isnan(left_out).any():
        return "needs more data"
    shares = (left_out - left_out.mean()) ** 2
    effective = shares.sum() ** 2 / (shares**2).sum() if shares.any() else math.inf
    return _Error(float(known.std(ddof=1)), min(effective, len(shares) - 1))


def _interval(delta: float, errors: Sequence[_Error], comparisons: int = 1) -> tuple[float, float]:
    """Multiply each error by its own Student's t, and then combine them (Banerjee's interval).

    Welch's interval is narrower, but misses too often with few seeds. When the seeds agree by
    chance, it treats their small spread as certain.
    """
    from scipy.special import stdtrit

    quantile = 1 - (1 - CONFIDENCE) / comparisons / 2  # Bonferroni's, for any correlation of rows
    half = math.hypot(*(stdtrit(e.freedom, quantile) * e.size for e in errors))
    return delta - half, delta + half
