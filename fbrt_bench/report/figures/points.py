"""Choosing the points of Fig. 2, and finding their Pareto front."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fbrt_bench.data.known import KNOWN
from fbrt_bench.errors import BadInputError, suggest
from fbrt_bench.report.captions import speed_heading
from fbrt_bench.report.figures import basis
from fbrt_bench.report.results import Results, RowResult
from fbrt_bench.spec.metrics import ACCURACY, METRICS


class Scales(NamedTuple):
    """The metrics of a figure, which has a panel for each of `x`."""

    x: Sequence[str] = ("gflops", "fps")
    y: str = "ap"
    size: str = "gflops"
    pareto: bool = True

    def metrics(self) -> list[str]:
        """Each of them once."""
        for key in (keys := list(dict.fromkeys([self.y, self.size, *self.x]))):
            if key not in METRICS:
                raise BadInputError(f"There is no metric '{key}'. {suggest(key, METRICS)}")
        return keys

    def can_show(self, values: Iterable[str]) -> bool:
        """Whether a point with these metrics has a place on some panel."""
        return {self.y, self.size} <= set(values) and not set(self.x).isdisjoint(values)


class Point(NamedTuple):
    """One bubble."""

    name: str
    family: str
    measured: bool
    values: dict[str, float]
    """By metric; without those that are unknown, or from another device than the axis."""
    deviation: float | None = None
    """Of the vertical metric, over seeds."""


class Selection(NamedTuple):
    """The points of a figure, and the words that say what they are."""

    scales: Scales
    points: list[Point]
    labels: dict[str, str]
    """Each metric's axis label."""
    note: str


def select_points(suites: Sequence[Results], scales: Scales) -> Selection:
    """Return the measured points and any comparable published ones, or else the published alone."""
    keys = scales.metrics()
    rows = [(results, row) for results in suites for row in results.rows]
    measured = [(r, row) for r, row in rows if scales.can_show(_measured_values(row, keys, None))]
    published = [(r, row) for r, row in rows if scales.can_show(row.published)]
    if measured:
        return _with_measured(suites, scales, measured, published)
    needed = " and ".join(dict.fromkeys(METRICS[key].heading for key in (scales.y, scales.size)))
    if not published:
        raise basis.nothing_stored(suites, f"both {needed}, measured or published")
    labels = {key: f"Published {METRICS[key].title}" for key in keys}
    for key in keys:
        if key in ACCURACY:
            _published_protocol(published)
            basis.only("datasets", (str(r.suite.published_data) for r, _ in published))
            labels[key] += " (%)"
        elif METRICS[key].measure == "speed":
            timed = [r.suite.source.device for r, row in published if key in row.published] or [
                None
            ]
            labels[key] += f", {basis.only('devices', (d or 'device unknown' for d in timed))}"
    note = (
        f"No row has {needed} stored for these options, so every point is a published figure "
        f"({_sources(published)})."
    )
    if isinstance(data := published[0][0].suite.published_data, str) and set(keys) & set(ACCURACY):
        note += f" Accuracy is on {KNOWN[data].title if data in KNOWN else data}."
    points = [_published_point(row, keys) for _, row in published]
    return Selection(scales, _distinct(points), labels, note)


def pareto_front(points: Sequence[Point], x: str, y: str) -> list[Point]:
    """The points that no other equals on one axis and beats on the other, from the best x on."""

    def merit(point: Point) -> tuple[float, ...]:
        return tuple(point.values[k] * (1 if METRICS[k].higher_is_better else -1) for k in (x, y))

    front: list[Point] = []
    for point in sorted(points, key=merit, reverse=True):
        if not front or merit(point)[1] > merit(front[-1])[1] or merit(point) == merit(front[-1]):
            front.append(point)
    return front


_Rows = list[tuple[Results, RowResult]]


def _with_measured(
    suites: Sequence[Results], scales: Scales, measured: _Rows, published: _Rows
) -> Selection:
    keys, rows = scales.metrics(), [row for _, row in measured]
    labels = {key: METRICS[key].title for key in keys}
    notes, protocol = [], None
    speed = [key for key in keys if METRICS[key].measure == "speed"]
    scored = [row for row in rows if row.runs]
    if accuracy := [key for key in keys if key in ACCURACY and scored]:
        notes.append(basis.describe_accuracy(suites, scored, timed=bool(speed)))
        if published and not all(results.shows_published_accuracy for results in suites):
            notes.append("Published figures are left out, since this is not their data and recipe.")
            published = []
        own = (row.protocol for row in scored)
        protocol = _published_protocol(published) if published else basis.only("protocols", own)
        for key in accuracy:
            labels[key] += f" (%), {protocol} protocol"
    if any(METRICS[key].measure == "cost" for key in keys):
        notes.append(basis.describe_costs(rows))
    if speed:
        labels |= {key: speed_heading(labels[key], rows) for key in speed}
        notes.append(basis.describe_timings(rows))
    timed = [row for row in rows if row.speed]
    alike = timed and all(r.timed_as_published(row) for r, _ in published for row in timed)
    usable = [key for key in keys if alike or key not in speed]
    points = [_measured_point(row, scales, protocol) for row in rows]
    quoted = [_published_point(row, usable) for _, row in published]
    if published:
        notes.append(f"Published figures: {_sources(published)}.")
        if usable != keys:
            notes.append(
                "Their FPS is left out, since it was measured on another device or in another way."
            )
    if any(point.deviation for point in points):
        notes.append("Bars are one standard deviation over seeds.")
    notes.append(basis.left_out(suites, rows, "for lack of a measured figure"))
    points = _distinct([*points, *(point for point in quoted if scales.can_show(point.values))])
    return Selection(scales, points, labels, basis.sentences(*notes))


def _published_protocol(rows: _Rows) -> str:
    return basis.only("protocols", (p.protocol for _, row in rows if (p := row.variant.published)))


def _sources(rows: _Rows) -> str:
    return "; ".join(dict.fromkeys(r.suite.source.citation or r.suite.name for r, _ in rows))


def _measured_values(row: RowResult, keys: list[str], protocol: str | None) -> dict[str, float]:
    return {key: value for key in keys if (value := row.value(key, protocol)) is not None}


def _measured_point(row: RowResult, scales: Scales, protocol: str | None) -> Point:
    name, values = row.variant.name, _measured_values(row, scales.metrics(), protocol)
    if not scales.can_show(values):
        raise BadInputError(f"{name} has no such {protocol} AP. Plot it apart, with --only.")
    return Point(name, row.variant.family, True, values, row.deviation(scales.y, protocol))


def _published_point(row: RowResult, keys: list[str]) -> Point:
    values = {key: row.published[key] for key in keys if key in row.published}
    return Point(row.variant.name, row.variant.family, False, values)


def _distinct(points: list[Point]) -> list[Point]:
    """Keep the first point of each row, because every suite that has a row times it again."""
    first: dict[object, Point] = {}
    for point in points:
        untimed = [v for key, v in point.values.items() if METRICS[key].measure != "speed"]
        first.setdefault((point.name, point.measured, *untimed), point)
    return list(first.values())
