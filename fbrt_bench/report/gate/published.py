"""Which of a suite's published figures our measurements reproduce, and why others differ."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from fbrt_bench.errors import MissingError
from fbrt_bench.report.gate.verdict import Finding, Judgement, Verdict
from fbrt_bench.report.results import Results, RowResult
from fbrt_bench.spec.metrics import METRICS, Metric
from fbrt_bench.spec.schema import Published
from fbrt_bench.spec.suite import Variant

Cost = Mapping[str, float]
Counts = Callable[[Variant], Mapping[str, Cost]]
"""A row's cost under our convention, whose name is empty, and then under others."""

_ROUNDED_TWICE = 0.55  # as 165.146 is printed 165.15 and then 165.2
_REPRODUCED = Judgement("reproduced", True)


def compare_published(results: Results, counts: Counts, tolerances: Mapping[str, float]) -> Verdict:
    """Judge every published figure of the rows that are not merely cited."""
    findings = [
        finding
        for row in results.rows
        if not row.variant.cited
        for finding in _findings(row, results, counts, tolerances)
    ]
    cited = [row.variant.name for row in results.rows if row.variant.cited]
    notes = [f"Published figures: {c}." for c in [results.suite.source.citation] if c]
    if cited:
        notes.append(f"Only cited, so not checked: {', '.join(cited)}.")
    return Verdict(
        title=results.suite.title, findings=findings, against="published", note=" ".join(notes)
    )


def _findings(
    row: RowResult, results: Results, counts: Counts, tolerances: Mapping[str, float]
) -> Iterator[Finding]:
    published = row.variant.published
    for key, figure in row.published.items():
        assert published
        metric, printed = METRICS[key], published.text(key)
        if metric.measure not in results.measures or not row.variant.has(metric.measure):
            continue
        if metric.measure == "cost":
            value, judgement = _count(key, published, partial(counts, row.variant))
        else:
            value = results.like_published(row, key)
            judgement = _judge_measured(metric, value, row, tolerances[key])
        cause = next((text for of, text in (published.causes or {}).items() if of == key), None)
        if cause and judgement.state == "differs":
            judgement = Judgement("explained", True, cause)
        yield Finding(
            name=row.variant.name,
            metric=key,
            reference=figure,
            printed=printed,
            value=value,
            tolerance=tolerances.get(key),
            judgement=judgement,
        )


def _count(
    key: str, published: Published, count: Callable[[], Mapping[str, Cost]]
) -> tuple[float | None, Judgement]:
    try:
        return count()[""][key], _judge_cost(key, published, count())
    except MissingError as error:
        return None, Judgement("missing", False, str(error))


def _judge_cost(key: str, published: Published, counts: Mapping[str, Cost]) -> Judgement:
    """A count reproduces a figure if it rounds to it."""

    def excess(way: str, key: str) -> float:
        """Return the distance from the published figure, in units of that figure's last digit."""
        printed = published.text(key)
        difference = counts[way][key] / METRICS[key].divisor - float(printed)
        return difference * 10.0 ** len(printed.partition(".")[2])

    if abs(excess("", key)) <= 0.5:
        return _REPRODUCED
    for way, cost in counts.items():
        # Another network is no explanation if the published params rule it out.
        ours = cost["params"] == counts[""]["params"]
        possible = ours or not published.params or abs(excess(way, "params")) <= _ROUNDED_TWICE
        if cost[key] != counts[""][key] and possible and abs(excess(way, key)) <= _ROUNDED_TWICE:
            return Judgement("explained", True, f"It is what we count {way}.")
    if 0 < excess("", key) < 1:
        return Judgement("explained", True, "It is our count, rounded down.")
    return Judgement("differs", False, "No way of counting that we know gives this figure.")


def _judge_measured(
    metric: Metric, value: float | None, row: RowResult, tolerance: float
) -> Judgement:
    speed, figure = metric.measure == "speed", row.published[metric.key]
    if not (row.speed if speed else row.runs):
        return Judgement("missing", False, "It is not stored. Measure it with `run`.")
    if value is None:
        other = "device, or without NMS" if speed else "data, recipe or protocol"
        return Judgement("not comparable", speed, f"Ours was measured with other {other}.")
    if abs(value - figure) <= (figure * tolerance / 100 if speed else tolerance):
        return _REPRODUCED
    return Judgement("differs", False, f"By more than {tolerance:g}{'%' if speed else ' points'}.")
