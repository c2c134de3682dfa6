"""Estimating a training's time from the times of others, and formatting a duration."""

import statistics
from collections.abc import Sequence


def seconds_for(work: float, known: Sequence[tuple[float, float]]) -> float:
    """Estimate seconds from a line through (work, seconds) pairs. Its intercept is the overhead."""
    works, seconds = zip(*known, strict=True)
    if max(works) > 1.5 * min(works):
        slope, overhead = statistics.linear_regression(works, seconds)
        if overhead > 0:
            return overhead + slope * work if slope > 0 else statistics.fmean(seconds)
    return work * float(sum(seconds) / sum(works))


def describe_seconds(seconds: float) -> str:
    """Format a duration, with no more precision than an estimate has."""
    for unit, length, least in (("days", 86400, 2), ("h", 3600, 1.5), ("min", 60, 1.5)):
        if (amount := seconds / length) >= least:
            return f"{amount:.{int(amount < 10)}f} {unit}"
    return f"{seconds:.0f} s"
