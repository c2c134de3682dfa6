"""Fig. 2: one metric against others, as bubbles, with the Pareto front."""

import math
import textwrap
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from fbrt_bench.report.figures import basis
from fbrt_bench.report.figures.canvas import Drawing, Page, grid_of, tidy
from fbrt_bench.report.figures.colours import row_styles
from fbrt_bench.report.figures.labels import Label, place_labels
from fbrt_bench.report.figures.points import Point, Scales, Selection, pareto_front, select_points
from fbrt_bench.report.results import Results
from fbrt_bench.spec.metrics import METRICS

_SMALLEST, _LARGEST = 1.5, 8.0  # a bubble's radius in points, at 0 and at the largest value
_LABEL_SIZE = 6.5
_MOST_LABELS = 50  # more could not be read, and placing them takes the square of their number
_FRONT: dict[str, Any] = {
    "color": "#d0d0d0",
    "linewidth": 2,
    "solid_joinstyle": "miter",
    "zorder": 1,
}


def tradeoff(suites: Sequence[Results], scales: Scales) -> Drawing:
    """The figure of the rows that have these metrics, measured or published."""
    selection = select_points(suites, scales)
    crowded = "Only the Pareto front is named." if len(selection.points) > _MOST_LABELS else ""
    colours = {name: style["color"] for name, style in row_styles(suites).items()}
    page = Page(basis.joint_title(suites), basis.sentences(selection.note, crowded))
    return Drawing(page, partial(draw_fig2, selection, colours))


def draw_fig2(selection: Selection, colours: Mapping[str, str], page: Page) -> Figure:
    """The panels, with a legend. Colours are by the rows' names."""
    points, scales = selection.points, selection.scales
    most = max(_shown(point, scales.size) for point in points) or 1

    def radius(size: float) -> float:
        return _SMALLEST + (_LARGEST - _SMALLEST) * size / most

    # Measured and published figures are not set against each other on the front.
    measured = any(point.measured for point in points)
    legend = _legend(points, scales.size, most, radius)
    if scales.pareto:
        kind = "measured" if measured else "published"
        legend.append(Line2D([], [], label=f"Pareto front, {kind}", **_FRONT))
    crowded, across = len(points) > _MOST_LABELS, page.across(len(scales.x), 3)
    height = (2.4 if len(points) <= 8 else 3.3) * math.ceil(len(scales.x) / across)
    figure = page.frame(height, legend, handletextpad=0.7, handlelength=1.6, handleheight=2)
    panels = grid_of(figure, len(scales.x), across, sharey=True)
    for axes in panels[::across]:
        axes.set_ylabel(selection.labels[scales.y])
    labels = []
    for axes, x in zip(panels, scales.x, strict=True):
        axes.set_xlabel(selection.labels[x])
        placed = [point for point in points if x in point.values]
        front = pareto_front([point for point in placed if point.measured == measured], x, scales.y)
        named = {id(point) for point in (front[-_MOST_LABELS:] if crowded else placed)}
        labels.append(_draw_panel(axes, placed, named, x, scales, colours, radius))
        if scales.pareto and front:
            _draw_front(axes, front, x, scales, radius)
        if not placed:
            axes.text(
                0.5, 0.5, f"No {METRICS[x].heading} to show", transform=axes.transAxes, ha="center"
            )
            axes.set_xticks([])
    for _ in range(2):  # the first layout changes the ticks, and so the room that they need
        figure.draw_without_rendering()
    figure.set_layout_engine("none")  # labels are placed in the final layout, and must not move it
    for axes, of_panel in zip(panels, labels, strict=True):
        if of_panel:
            place_labels(axes, of_panel, _LABEL_SIZE)
    return figure


def _shown(point: Point, key: str) -> float:
    return point.values[key] / METRICS[key].divisor


def _draw_panel(
    axes: Axes,
    placed: list[Point],
    named: set[int],
    x: str,
    scales: Scales,
    colours: Mapping[str, str],
    radius: Callable[[float], float],
) -> list[Label]:
    tidy(axes)
    axes.margins(x=0.14, y=0.1)
    axes.locator_params(nbins=5)
    placed = sorted(placed, key=lambda point: point.values[scales.size])

    def places(points: list[Point]) -> list[list[float]]:
        return [[_shown(point, key) for point in points] for key in (x, scales.y)]

    lines = defaultdict(list)
    for point in placed:
        lines[point.family, point.measured].append(point)
    for (_, measured), line in lines.items():
        if len(line) > 1:
            style = "-" if measured else "--"
            own = {colours[point.name] for point in line}
            colour = own.pop() if len(own) == 1 else "#777777"
            axes.plot(*places(line), style, color=colour, linewidth=0.8, zorder=2)
    for measured in {point.measured for point in placed}:
        alike = [point for point in placed if point.measured == measured]
        edges = [colours[point.name] for point in alike]
        faces = to_rgba_array(edges, 0.7) if measured else "none"
        areas = [(2 * radius(_shown(point, scales.size))) ** 2 for point in alike]
        xs, ys = places(alike)
        axes.scatter(xs, ys, areas, facecolors=faces, edgecolors=edges, linewidths=0.9, zorder=3)
    if spread := [point for point in placed if point.deviation]:
        (xs, ys), bars = places(spread), [point.deviation or 0 for point in spread]
        axes.errorbar(xs, ys, bars, fmt="none", ecolor="#333333", lw=0.6, capsize=2, zorder=4)
    axes.set_xlim(left=max(axes.get_xlim()[0], -0.04 * axes.get_xlim()[1]))
    axes.set_ylim(bottom=max(axes.get_ylim()[0], -0.06 * axes.get_ylim()[1]), auto=None)
    twins = {point.name for point in placed if point.measured}
    return [
        Label(
            textwrap.fill(p.name + (" (publ.)" if p.name in twins and not p.measured else ""), 24),
            (_shown(p, x), _shown(p, scales.y)),
            radius(_shown(p, scales.size)),
            colours[p.name],
        )
        for p in placed
        if id(p) in named
    ]


def _draw_front(
    axes: Axes, front: list[Point], x: str, scales: Scales, radius: Callable[[float], float]
) -> None:
    """Draw the Pareto front with a ring on each point. It has steps, as no model lies between."""
    xs, ys = ([_shown(point, key) for point in front] for key in (x, scales.y))
    axes.plot(np.repeat(xs, 2)[1:], np.repeat(ys, 2)[:-1], gid="front", **_FRONT)
    areas = [(2 * radius(_shown(point, scales.size)) + 3.5) ** 2 for point in front]
    axes.scatter(
        xs, ys, areas, "white", edgecolors=_FRONT["color"], linewidths=2.5, gid="front", zorder=1.5
    )


def _legend(
    points: list[Point], size: str, most: float, radius: Callable[[float], float]
) -> list[Line2D]:
    def key(label: str, radius: float, face: str, edge: str) -> Line2D:
        return Line2D([], [], marker="o", ms=2 * radius, mfc=face, mec=edge, ls="", label=label)

    kinds = {True: ("measured", "#777777"), False: ("published", "none")}
    present = [kinds[kind] for kind in kinds if any(point.measured == kind for point in points)]
    marks = [mark for mark in MaxNLocator(3).tick_values(0, most) if 0 < mark <= most]
    return [
        *(key(label, 3, face, "#333333") for label, face in present),
        *(key(f"{m:g} {METRICS[size].title}", radius(m), "#eeeeee", "#bbbbbb") for m in marks),
    ]
