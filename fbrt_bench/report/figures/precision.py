"""Precision-recall curves of all variants, over all classes and for each."""

import math
import textwrap
from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fbrt_bench.data.split import Floats
from fbrt_bench.report.figures import basis
from fbrt_bench.report.figures.canvas import SMALL_TYPE, Drawing, Page, tidy
from fbrt_bench.report.figures.colours import Style, styles_of
from fbrt_bench.report.results import Results, RowResult
from fbrt_bench.scoring.curves import RECALL_LEVELS
from fbrt_bench.spec.metrics import METRICS
from fbrt_bench.store.packing import unpack

_LARGE = 2  # the first panel takes two cells each way
_CELL = 0.95  # inches, at least
_MOST_CLASSES = 32


def pr_curves(suites: Sequence[Results]) -> Drawing:
    """The figure of the rows that are scored."""
    rows = basis.named_rows(suites, lambda r: r.runs and all(s.curves for s in r.runs), "curves")
    about = basis.describe_accuracy(suites, rows.values())
    protocol = basis.only("protocols", (row.protocol for row in rows.values()))
    curves = {name: _by_class(row) for name, row in rows.items()}
    classes = list(next(iter(curves.values())))
    overlap = 0.7 if protocol == "uavdt" else 0.5
    note = basis.sentences(
        about,
        f"The best precision at each recall or beyond, at IoU {overlap} "
        f"under the {protocol} protocol's matching.",
        "A line is the mean over seeds." * any(row.runs[1:] for row in rows.values()),
        f"The first {_MOST_CLASSES} classes have a panel." * (len(classes) > _MOST_CLASSES),
        basis.left_out(suites, rows.values(), "for lack of stored curves"),
    )
    key = "ap" if protocol == "uavdt" else "ap50"
    legend = {
        name: f"{name}, {METRICS[key].heading} {row.value(key) or 0:.1f}"
        for name, row in rows.items()
    }
    page = Page(basis.joint_title(suites), note)
    return Drawing(page, partial(_draw, curves, classes, legend, styles_of(suites, rows)))


def _by_class(row: RowResult) -> dict[str, Floats]:
    seeds = [run.curves.precision for run in row.runs if run.curves]
    return {name: np.mean([unpack(seed[name]) for seed in seeds], axis=0) for name in seeds[0]}


def _draw(
    curves: dict[str, dict[str, Floats]],
    classes: list[str],
    labels: dict[str, str],
    styles: dict[str, Style],
    page: Page,
) -> Figure:
    shown = classes[:_MOST_CLASSES] if classes[1:] else []
    columns = max(_LARGE, min(int(page.width / _CELL), _LARGE + math.ceil(len(shown) / _LARGE)))
    rows = math.ceil((len(shown) + _LARGE**2) / columns)
    legend = [Line2D([], [], label=labels[name], **style) for name, style in styles.items()]
    figure = page.frame(0.3 + rows * min(page.width / columns * 1.1, 1.5), legend, handlelength=3)
    grid = figure.add_gridspec(rows, columns)

    def panel(axes: Axes, names: list[str], width: float) -> None:
        tidy(axes)
        axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
        for row, by_class in curves.items():
            precision = np.mean([by_class[name] for name in names], axis=0)
            axes.plot(RECALL_LEVELS, precision, linewidth=width, **styles[row])

    heading = "Mean over classes" if shown else classes[0]
    large = figure.add_subplot(
        grid[:_LARGE, :_LARGE], xlabel="Recall", ylabel="Precision", title=heading
    )
    panel(large, classes, 1.2)
    cells = [cell for cell in np.ndindex(rows, columns) if max(cell) >= _LARGE]
    for name, cell in zip(shown, cells, strict=False):
        panel(small := figure.add_subplot(grid[cell]), [name], 0.8)
        small.set_title(textwrap.fill(name, 16), size=SMALL_TYPE)
        small.set_xticks([0, 0.5, 1], ["0", "", "1"])
        small.set_yticks([0, 0.5, 1], ["0", "", "1"])
    return figure
