"""Two rows' hits, misses and false alarms on the same images, side by side."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from numpy.lib.stride_tricks import sliding_window_view

from fbrt_bench.data.split import Boxes, Floats, Mask, Pixels
from fbrt_bench.report.figures.canvas import Page, grid_of
from fbrt_bench.report.figures.views import outline, show_image
from fbrt_bench.scoring.errors import Matching

# They differ in lightness as well as hue, and stand out from roads and trees.
HIT, MISS, ALARM = "#00C8FF", "#FFE100", "#FF2090"
_CELLS, _WINDOW = 24, 4  # the inset shows this many cells of a grid, each way
_INSET = 0.5  # of a panel's sides


class Outcome(NamedTuple):
    """What one row makes of one image."""

    hits: Boxes
    alarms: Boxes
    objects: Boxes
    found: Mask
    """For each object."""

    @classmethod
    def of(cls, matching: Matching, image: int) -> "Outcome":
        """Take one image of a matching."""
        boxes, objects = matching.found, matching.split.objects
        here, own = boxes.image == image, objects.image == image
        hits, alarms = boxes.take(here & matching.hit), boxes.take(here & ~matching.hit)
        return cls(hits, alarms, objects.take(own), matching.taken[own])


class MatchedScene(NamedTuple):
    """An image at its original size, with the outcome of each row by its name."""

    stem: str
    pixels: Pixels
    outcomes: dict[str, Outcome]


def most_different(first: Outcome, second: Outcome, size: Sequence[int]) -> Floats:
    """Return the xywh window in which most objects and false alarms are one row's alone."""

    def counts(boxes: Boxes) -> Floats:
        centres = (boxes.xywh[:, :2] + boxes.xywh[:, 2:] / 2).clip(0, size)
        return np.histogramdd(centres, _CELLS, [(0, side) for side in size])[0]

    cells = counts(first.objects.take(first.found != second.found))
    cells += abs(counts(first.alarms) - counts(second.alarms))
    cells += counts(first.objects) / 1000  # where they agree, show objects
    # The cells at a window's middle count more, so that it is centred on what it shows.
    taper = np.outer(*[1 + np.hanning(_WINDOW)] * 2)
    sums = (sliding_window_view(cells, taper.shape) * taper).sum(axis=(2, 3))
    corner = np.unravel_index(sums.argmax(), sums.shape)
    return np.asarray(np.array([*corner, _WINDOW, _WINDOW]) / _CELLS * np.tile(size, 2))


def draw_matches(scenes: Sequence[MatchedScene], page: Page) -> Figure:
    """For each image, a panel for each row. Both enlarge the same window."""
    kinds = {"hit": HIT, "object not found": MISS, "false alarm": ALARM}
    legend = [
        Patch(facecolor=colour, edgecolor="#555555", label=kind) for kind, colour in kinds.items()
    ]
    across = page.across(2, 3)
    shapes = [min(scene.pixels.shape[0] / scene.pixels.shape[1], 1.5) for scene in scenes]
    heights = np.repeat(shapes, 2 // across) * (page.width / across - 0.16)
    figure = page.frame(float((heights + 0.22).sum()), legend, handlelength=1)
    panels = iter(grid_of(figure, 2 * len(scenes), across, height_ratios=heights))
    for scene in scenes:
        first, second = scene.outcomes.values()
        window = most_different(first, second, scene.pixels.shape[1::-1])
        for number, (name, own) in enumerate(scene.outcomes.items()):
            counts = (
                f"{len(own.hits)} hits, {(~own.found).sum()} not found, {len(own.alarms)} false"
            )
            show_image(axes := next(panels), scene.pixels, f"{name}: {counts}")
            axes.set_ylabel("" if number % across else scene.stem, fontsize=5.5)
            _outline_all(axes, own, 0.35)
            _outline_all(_add_inset(axes, scene.pixels, window), own, 0.7)
    return figure


def _outline_all(axes: Axes, own: Outcome, width: float) -> None:
    for boxes, colour in (
        (own.hits, HIT),
        (own.alarms, ALARM),
        (own.objects.take(~own.found), MISS),
    ):
        outline(axes, boxes, [colour], width)


def _add_inset(axes: Axes, pixels: Pixels, window: Floats) -> Axes:
    """Mark a window, and enlarge it in the corner that is farthest from it."""
    (x, y, width, height), size = window.tolist(), pixels.shape[1::-1]
    axes.add_patch(Rectangle((x, y), width, height, fill=False, edgecolor="white", linewidth=1))
    left = 0 if x + width / 2 > size[0] / 2 else 1 - _INSET
    bottom = 1 - _INSET if y + height / 2 > size[1] / 2 else 0
    inset = axes.inset_axes((left, bottom, _INSET, _INSET))
    inset.imshow(pixels, extent=(0, size[0], size[1], 0), interpolation="bilinear")
    inset.set(xlim=(x, x + width), ylim=(y + height, y), xticks=[], yticks=[])
    inset.spines[:].set(color="white", linewidth=1.2)
    return inset
