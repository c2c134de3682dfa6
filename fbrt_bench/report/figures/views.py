"""Figs. 4 and 5: what a baseline and a variant make of the same images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from fbrt_bench.data.split import Boxes, Floats, Pixels
from fbrt_bench.report.figures.canvas import SMALL_TYPE, Page, grid_of
from fbrt_bench.report.pictures import class_colour

BLUE, RED = "#1f8fff", "#ff2a1a"


class View(NamedTuple):
    """One model's output on one image."""

    boxes: Boxes
    heatmap: Floats | None = None
    """From 0 to 1, over the whole image at any resolution."""


class Scene(NamedTuple):
    """An image at its original size, with the baseline's view and the variant's."""

    stem: str
    pixels: Pixels
    views: tuple[View, View]


@dataclass(frozen=True, kw_only=True)
class Scenes:
    """Two models on some images."""

    names: tuple[str, str]
    classes: Sequence[str]
    scenes: Sequence[Scene]

    def height(self, page: Page, columns: int, rows: int) -> float:
        """The inches that panels of these images need."""
        shapes = [scene.pixels.shape[0] / scene.pixels.shape[1] for scene in self.scenes]
        return rows * (min(max(shapes), 1.5) * (page.width / columns - 0.1) + 0.22)


def corners(boxes: Boxes) -> list[Floats]:
    """Boxes as polygons."""
    return list(boxes.xyxy[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2))


def draw_fig4(comparison: Scenes, page: Page) -> Figure:
    """For each image: both models' detections, then both models' heatmaps."""
    scenes, names = comparison.scenes, comparison.names
    labels = np.unique(np.concatenate([v.boxes.label for scene in scenes for v in scene.views]))
    colours = {label: class_colour(label) for label in labels.tolist()}
    legend: list[Artist] = [
        Patch(facecolor=colour, edgecolor="#555555", label=comparison.classes[label])
        for label, colour in colours.items()
    ]
    across = 4 if page.columns > 1 else 2
    figure = page.frame(
        comparison.height(page, across, len(scenes) * 4 // across), legend, handlelength=1
    )
    panels = grid_of(figure, 4 * len(scenes), across)
    for number, scene in enumerate(scenes):
        row = panels[4 * number : 4 * number + 4]
        for name, view, left, right in zip(names, scene.views, row[:2], row[2:], strict=True):
            show_image(left, scene.pixels, f"{name}: {len(view.boxes)} boxes")
            outline(left, view.boxes, [colours[label] for label in view.boxes.label.tolist()], 0.4)
            assert view.heatmap is not None
            show_image(right, _overlaid(scene.pixels, view.heatmap), f"{name}: heatmap")
        row[0].set_ylabel(scene.stem, fontsize=5)
    return figure


def draw_fig5(comparison: Scenes, page: Page) -> Figure:
    """The baseline's boxes in broad blue, under the variant's in thin red."""
    scenes, strokes = comparison.scenes, ((BLUE, 1.1), (RED, 0.45))
    legend = [
        Line2D([], [], color=colour, linewidth=2 * width, label=name)
        for name, (colour, width) in zip(comparison.names, strokes, strict=True)
    ]
    tall = all(scene.pixels.shape[0] >= scene.pixels.shape[1] for scene in scenes)
    columns = page.across(len(scenes), 1.6 if tall else 3)
    rows = math.ceil(len(scenes) / columns)
    figure = page.frame(comparison.height(page, columns, rows), legend)
    for number, scene in enumerate(scenes, start=1):
        axes, (blue, red) = figure.add_subplot(rows, columns, number), scene.views
        show_image(
            axes, scene.pixels, f"{scene.stem}: {len(blue.boxes)} blue, {len(red.boxes)} red"
        )
        for view, (colour, width) in zip(scene.views, strokes, strict=True):
            outline(axes, view.boxes, [colour], width)
    return figure


def show_image(axes: Axes, pixels: Pixels, title: str) -> None:
    """Fill a panel with an image, in the coordinates of its pixels."""
    axes.imshow(pixels, extent=(0, pixels.shape[1], pixels.shape[0], 0))
    axes.set(xticks=[], yticks=[], frame_on=False)
    axes.set_title(title, fontsize=SMALL_TYPE)


def outline(axes: Axes, boxes: Boxes, colours: list[str], width: float) -> None:
    """Draw boxes."""
    shapes = PolyCollection(corners(boxes), facecolors="none", edgecolors=colours, linewidths=width)
    axes.add_collection(shapes, autolim=False)


def _overlaid(pixels: Pixels, heatmap: Floats) -> Pixels:
    """Heat in a scale that rises in lightness, over the image in dim grey."""
    import cv2

    size = heatmap.shape[::-1]
    grey = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA).mean(axis=2, keepdims=True)
    heat = matplotlib.colormaps["inferno"](heatmap)[..., :3] * 255
    opacity = 0.45 + 0.5 * heatmap[..., None]
    return np.asarray(grey * (1 - opacity) + heat * opacity, np.uint8)
