"""What rows get wrong: the AP50 that each kind of error costs, and their confusion matrices."""

import math
import textwrap
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fbrt_bench.report.figures import basis
from fbrt_bench.report.figures.canvas import SMALL_TYPE, Drawing, Page, grid_of, tidy
from fbrt_bench.report.figures.colours import Style, styles_of
from fbrt_bench.report.results import Results, RowResult
from fbrt_bench.scoring.confusion import Confusion
from fbrt_bench.scoring.errors import KINDS

_MOST_MATRICES = 8
_MOST_NUMBERED, _MOST_NAMED = 15, 30  # classes, past which a matrix has no room for more


def _analysed(suites: Sequence[Results]) -> tuple[dict[str, RowResult], str]:
    rows = basis.named_rows(suites, lambda row: row.analyses, "its errors stored")
    return rows, basis.describe_accuracy(suites, rows.values())


def error_breakdown(suites: Sequence[Results]) -> Drawing:
    """A panel for each kind of error, with a bar for each row."""
    rows, about = _analysed(suites)
    seeds = {name: [own.errors for own in row.analyses] for name, row in rows.items()}
    note = basis.sentences(
        about,
        "A bar is how far AP50 under the coco protocol would rise without one kind of error, as in "
        "TIDE, so the bars do not add up.",
        "It is the mean over seeds, and a line is their range."
        * any(own[1:] for own in seeds.values()),
        basis.left_out(suites, rows.values(), "for lack of stored errors"),
    )
    page = Page(basis.joint_title(suites), note)
    return Drawing(page, partial(_draw_errors, seeds, styles_of(suites, rows)))


def _draw_errors(
    seeds: dict[str, list[dict[str, float]]], styles: dict[str, Style], page: Page
) -> Figure:
    across = page.across(len(KINDS), 1.5)
    figure = page.frame(0.3 + math.ceil(len(KINDS) / across) * (0.4 + 0.15 * len(seeds)))
    panels = grid_of(figure, len(KINDS), across, sharex=True, sharey=True)
    colours = [style["color"] for style in styles.values()]
    for axes, (kind, heading) in zip(panels, KINDS.items(), strict=True):
        tidy(axes)
        axes.set_title(
            textwrap.fill(
                heading.capitalize(), 21 if page.columns > 1 and len(heading) <= 21 else 15
            )
        )
        lost = [[errors[kind] for errors in own] for own in seeds.values()]
        axes.barh(range(len(lost)), [np.mean(own) for own in lost], 0.72, color=colours)
        for place, own in enumerate(lost):
            if own[1:]:
                axes.plot([min(own), max(own)], [place] * 2, color="black", linewidth=0.7)
            axes.text(max(own), place, f" {np.mean(own):.1f}", va="center", size=SMALL_TYPE)
    for axes in panels[-across:]:
        axes.set_xlabel("AP50 lost")
    panels[0].set_xlim(0, 1.3 * panels[0].get_xlim()[1])
    panels[0].set_yticks(range(len(seeds)), [textwrap.fill(name, 24) for name in seeds])
    panels[0].invert_yaxis()
    return figure


def confusion_matrices(suites: Sequence[Results]) -> Drawing:
    """A matrix for each row."""
    rows, about = _analysed(suites)
    shown = dict(list(rows.items())[:_MOST_MATRICES])
    matrices = {
        f"{name}, at {_thresholds(row)}": matrix
        for name, row in shown.items()
        if (matrix := row.confusion())
    }
    note = basis.sentences(
        about,
        "Each line shows how the objects of one class were detected, in percent. The last line "
        "shows the classes of "
        "the boxes on no object.",
        "Boxes count from the score with the best F1, and match at IoU 0.5.",
        "Seeds are summed." * any(row.runs[1:] for row in shown.values()),
        basis.left_out(suites, shown.values(), "for lack of stored errors or of space"),
    )
    return Drawing(Page(basis.joint_title(suites), note), partial(_draw_matrices, matrices))


def _thresholds(row: RowResult) -> str:
    found = sorted({f"{own.threshold:.2f}" for own in row.analyses if own.threshold is not None})
    return f"score {' to '.join(dict.fromkeys([found[0], found[-1]]))}" if found else "no score"


def _draw_matrices(matrices: dict[str, Confusion], page: Page) -> Figure:
    across = page.across(len(matrices), 3)
    figure = page.frame(math.ceil(len(matrices) / across) * min(page.width / across, 3.4))
    for axes, (title, confusion) in zip(
        grid_of(figure, len(matrices), across), matrices.items(), strict=True
    ):
        axes.set(title=textwrap.fill(title, 40), xlabel="Predicted class", ylabel="True class")
        _draw_matrix(axes, confusion)
    return figure


def _draw_matrix(axes: Axes, confusion: Confusion) -> None:
    counts, classes = confusion.matrix(), confusion.classes
    shares = 100 * counts / counts.sum(axis=1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, interpolation="nearest")
    if len(classes) <= _MOST_NAMED:
        size = SMALL_TYPE if len(classes) <= _MOST_NUMBERED else 5
        names = [
            textwrap.shorten(name, 24, placeholder="…") if " " in name else name for name in classes
        ]
        slanted: dict[str, Any] = {"rotation": 50, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(range(len(counts)), [*names, "missed"], size=size, **slanted)
        axes.set_yticks(range(len(counts)), [*names, "no object"], size=size)
    for true, found in (
        np.argwhere(shares >= 0.5).tolist() if len(classes) <= _MOST_NUMBERED else ()
    ):
        share = shares[true, found]
        colour = "white" if share > 55 else "black"
        axes.text(found, true, f"{share:.0f}", ha="center", va="center", size=6, color=colour)
