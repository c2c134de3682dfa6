"""Fresh figures against a baseline's."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from fbrt_bench.report.gate.baseline import Baseline, Figures
from fbrt_bench.report.gate.tolerances import SAME_WEIGHTS
from fbrt_bench.report.gate.verdict import Finding, Judgement
from fbrt_bench.spec.failure import JobFailure
from fbrt_bench.spec.metrics import METRICS, Metric

_NOTHING = Figures(values={}, conditions={})


def compare(
    old: Baseline, new: Baseline, only: Sequence[str], failures: Sequence[JobFailure] = ()
) -> Iterator[Finding]:
    """Judge each figure that was asked for, of each row that either side has."""
    tolerances = {"fps": SAME_WEIGHTS["fps"], **old.tolerances}
    # A failure says more than a missing input, so it comes last and stays.
    undone = {
        (name, failure.measure): failure
        for failure in sorted(failures, key=lambda failure: failure.failed)
        for name in failure.rows
    }
    for name in new.rows | old.rows:
        if only and name not in only:
            continue
        before, after = old.rows.get(name, _NOTHING), new.rows.get(name, _NOTHING)
        for key in before.values | after.values:
            metric = METRICS.get(key)
            if metric and metric.measure in new.measures and (metric.gated or key in tolerances):
                failure = undone.get((name, metric.measure))
                yield Finding(
                    name=name,
                    metric=key,
                    reference=_finite(before, key),
                    value=_finite(after, key),
                    tolerance=None if metric.exact else tolerances.get(key, 0),
                    judgement=_undone(failure)
                    if failure
                    else _judge(metric, before, after, tolerances),
                )


def accept(finding: Finding) -> Finding:
    """Return a finding as `--update` shows it: old beside new, with its state, and passing."""
    return replace(finding, judgement=Judgement(finding.state, True))


def _undone(failure: JobFailure) -> Judgement:
    return Judgement("failed" if failure.failed else "missing", False, failure.message)


def _finite(figures: Figures, key: str) -> float | None:
    value = figures.values.get(key)
    return value if value is not None and math.isfinite(value) else None


def _judge(
    metric: Metric, before: Figures, after: Figures, tolerances: Mapping[str, float]
) -> Judgement:
    old, new = _finite(before, metric.key), _finite(after, metric.key)
    if new is None:
        return Judgement("missing", False, "It was not measured, or the row has left the suite.")
    if old is None:
        return Judgement("new", False, "The baseline lacks this figure. Add it with --update.")
    if metric.exact:
        if math.isclose(old, new, rel_tol=1e-12):
            return Judgement("ok", True)
        reason = f"Any change in {metric.measure} fails until it is accepted with --update."
        return Judgement("changed", False, reason)
    was, now = (figures.conditions.get(metric.measure, {}) for figures in (before, after))
    if differing := [key for key in was | now if was.get(key) != now.get(key)]:
        reason = f"The baseline differs in: {', '.join(differing)}."
        return Judgement("not comparable", metric.measure == "speed", reason)
    tolerance = tolerances.get(metric.key, 0)
    if metric.measure == "speed":
        return _judge_speed(new / old, before, after, tolerance)
    loss, way = (old - new, "fell") if metric.higher_is_better else (new - old, "rose")
    if loss <= tolerance:
        return Judgement("improved" if -loss > tolerance else "ok", True)
    return Judgement(
        "regressed", False, f"It {way} by more than {tolerance:g} {metric.unit or 'points'}."
    )


def _judge_speed(ratio: float, before: Figures, after: Figures, tolerance: float) -> Judgement:
    """Judge a timing. A change counts only if it is large and the rounds show it beyond noise."""
    least, is_noisy = 1 - tolerance / 100, before.noisy or after.noisy
    slower = ratio < least and _is_slower(after.rounds_ms, before.rounds_ms, least, is_noisy)
    faster = 1 / ratio < least and _is_slower(before.rounds_ms, after.rounds_ms, least, is_noisy)
    if is_noisy and not (slower or faster):
        return Judgement("not comparable", True, "One of the two timings was noisy.")
    if not (slower or faster):
        return Judgement("ok", True)
    if before.reference_ms and after.reference_ms:
        machine = before.reference_ms / after.reference_ms
        if (ratio / machine if slower else machine / ratio) >= least:
            reason = f"The machine itself ran at {machine:.0%} of its speed in the baseline."
            return Judgement("not comparable", True, reason)
    if faster:
        return Judgement("improved", True)
    reason = f"FPS fell by more than {tolerance:g}%, and by more than the rounds vary."
    return Judgement("regressed", False, reason)


def _is_slower(
    rounds_ms: Sequence[float], other_ms: Sequence[float], min_ratio: float, is_noisy: bool
) -> bool:
    """Return whether `rounds_ms` are slower than `other_ms` by more than their spread explains.

    That holds if their quartiles are apart by `min_ratio` twice over, since a busy machine can
    slow most rounds. Without noise, it is enough that no two rounds overlap.
    """
    if not is_noisy and min(rounds_ms) > max(other_ms):
        return True
    lower_quartile = statistics.quantiles(rounds_ms, method="inclusive")[0]
    return lower_quartile * min_ratio**2 > statistics.quantiles(other_ms, method="inclusive")[2]
