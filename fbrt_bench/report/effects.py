"""The effect of each change of an ablation, over all pairs of rows that differ in it alone."""

from typing import NamedTuple

from fbrt_bench.report.results import Results, RowResult
from fbrt_bench.report.statistics import Difference, Samples, compare_pairs
from fbrt_bench.spec.metrics import ACCURACY

Pair = tuple[RowResult, RowResult]
"""A row with a change, and the same without it."""


class Effect(NamedTuple):
    """What a change does to one metric."""

    delta: float
    difference: Difference | None = None
    """For accuracy: with its interval and verdict."""


def has_effects(results: Results) -> bool:
    """Whether they say more than the rows' differences from the baseline do."""
    ablation = results.suite.ablation
    return bool(ablation and ablation.design in ("full", "cumulative") and ablation.changes[1:])


def pairs_of(results: Results, change: str) -> list[Pair]:
    """Return a change's pairs; none if `--only` has left out a row of them."""
    assert results.suite.ablation
    rows = {row.variant.name: row for row in results.rows}
    names = results.suite.ablation.pairs(change)
    whole = all(name in rows for pair in names for name in pair)
    return [(rows[ours], rows[theirs]) for ours, theirs in names] if whole else []


def effect(results: Results, change: str, key: str) -> Effect | None:
    """Return a change's mean effect on a metric, if every row that it needs is measured."""
    pairs = pairs_of(results, change)
    values = [(ours.value(key), theirs.value(key)) for ours, theirs in pairs]
    deltas = [ours - theirs for ours, theirs in values if ours is not None and theirs is not None]
    if not pairs or len(deltas) < len(pairs):
        return None
    if key not in ACCURACY:
        return Effect(sum(deltas) / len(deltas))
    if len({(row.protocol, row.labels) for pair in pairs for row in pair}) > 1:
        return None
    draws = curves.draws if (curves := pairs[0][0].runs[0].curves) else None
    # Rows that differ only in how they are run share their trainings, and so their luck.
    groups: dict[object, list[tuple[Samples, Samples]]] = {}
    for ours, theirs in pairs:
        trainings = ours.runs[0].entry.key, theirs.runs[0].entry.key
        samples = ours.samples(key, draws), theirs.samples(key, draws)
        groups.setdefault(trainings, []).append(samples)
    assert results.suite.ablation
    found = compare_pairs(list(groups.values()), len(results.suite.ablation.changes))
    return found and Effect(found.delta, found)
