"""Where each variant's params, GFLOPs and time go."""

import math
import textwrap
from collections.abc import Sequence
from functools import partial

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from fbrt_bench.report.captions import describe_overrides, speed_heading
from fbrt_bench.report.figures import basis
from fbrt_bench.report.figures.canvas import SMALL_TYPE, Drawing, Page, grid_of, tidy
from fbrt_bench.report.results import Results, RowResult
from fbrt_bench.spec.metrics import METRICS, Metric

# The backbone darkens with depth, and the parts after it differ in lightness as well as hue.
_COLOURS = {
    "stem": "#cfe5f5",
    "stage 1": "#9ccbe8",
    "stage 2": "#62aad8",
    "stage 3": "#2b83bd",
    "stage 4": "#0b5c94",
    "SPPF": "#08345a",
    "backbone": "#2b83bd",
    "neck": "#E69F00",
    "head": "#009E73",
    "decode": "#f3c6e0",
    "nms": "#333333",
}
_OTHER = "#999999"

_Bars = dict[str, dict[str, float]]
"""By row and stage."""


def stage_breakdown(suites: Sequence[Results]) -> Drawing:
    """The figure of the rows whose cost is measured."""
    rows = basis.named_rows(suites, lambda row: row.cost and row.cost.stages, "its cost by stage")
    panels = {
        METRICS[key].title: (METRICS[key], {name: _cost(row, key) for name, row in rows.items()})
        for key in ("params", "gflops")
    }
    timed = {name: row for name, row in rows.items() if _milliseconds(row)}
    if timed:
        latency = METRICS["latency_ms"]
        label = speed_heading(latency.title, timed.values())
        panels[label] = latency, {name: _milliseconds(row) for name, row in rows.items()}
    advice = "For every row's time by stage, use `run --measure speed --runtime eager --force`."
    note = basis.sentences(
        basis.describe_costs(rows.values()),
        basis.describe_timings(timed.values()),
        describe_overrides(suites[0]),
        advice if any(row.speed and name not in timed for name, row in rows.items()) else "",
        basis.left_out(suites, rows.values(), "for lack of a cost by stage"),
    )
    return Drawing(Page(basis.joint_title(suites), note), partial(_draw, panels))


def _cost(row: RowResult, key: str) -> dict[str, float]:
    assert row.cost
    return {stage: values[key] for stage, values in row.cost.stages.items()}


def _milliseconds(row: RowResult) -> dict[str, float]:
    if not (row.speed and (timing := row.speed.timing).network_shares):
        return {}
    after = dict(timing.stage_shares)
    network = after.pop("network")
    shares = {stage: network * share for stage, share in timing.network_shares.items()} | after
    return {stage: timing.median_ms * share for stage, share in shares.items()}


def _draw(panels: dict[str, tuple[Metric, _Bars]], page: Page) -> Figure:
    names = list(next(iter(panels.values()))[1])
    stages = {stage: None for _, bars in panels.values() for bar in bars.values() for stage in bar}
    legend = [Patch(color=_COLOURS.get(s, _OTHER), label=s.replace("nms", "NMS")) for s in stages]
    across = page.across(len(panels), 2)
    height = math.ceil(len(panels) / across) * (0.5 + 0.24 * len(names))
    figure = page.frame(height, legend, handlelength=1.2)
    layout = grid_of(figure, len(panels), across, sharey=True)
    for axes, (label, (metric, bars)) in zip(layout, panels.items(), strict=True):
        tidy(axes)
        axes.set_xlabel(label)
        for place, bar in enumerate(bars.values()):
            start = 0.0
            for stage, value in bar.items():
                colour, width = _COLOURS.get(stage, _OTHER), value / metric.divisor
                axes.barh(place, width, 0.7, start, color=colour, edgecolor="white", linewidth=0.4)
                start += width
            if bar:
                axes.text(
                    start,
                    place,
                    f" {metric.format(sum(bar.values()))}",
                    va="center",
                    size=SMALL_TYPE,
                )
        axes.set_xlim(0, 1.2 * axes.get_xlim()[1])
    layout[0].set_yticks(range(len(names)), [textwrap.fill(name, 24) for name in names])
    layout[0].invert_yaxis()
    return figure
