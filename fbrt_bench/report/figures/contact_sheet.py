"""Some of a dataset's images with their boxes, to see at a glance that they belong together."""

import math
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from fbrt_bench.data.split import Floats, Split
from fbrt_bench.errors import BadInputError
from fbrt_bench.report.figures.views import corners

_COLUMNS, _TILES = 4, 12
_LEGEND_CLASSES = 20


def draw_contact_sheet(splits: Sequence[Split]) -> Figure:
    """Images spread evenly over each split, of those that have objects and a file."""
    tiles = [(s, image) for s in splits for image in s.spread(max(1, _TILES // len(splits)))]
    if not tiles:
        raise BadInputError("A contact sheet needs images, and this dataset has none. Add them.")
    rows = math.ceil(len(tiles) / _COLUMNS)
    figure = Figure(figsize=(16, 3 * rows + 0.6), dpi=130, layout="constrained")
    classes = splits[0].classes
    colours = matplotlib.colormaps["tab10" if len(classes) <= 10 else "tab20"]
    palette = colours(np.arange(len(classes)) % colours.N)
    for number, (split, image) in enumerate(tiles, start=1):
        _draw_tile(figure.add_subplot(rows, _COLUMNS, number), split, image, palette)
    keys = [Patch(color=tuple(c), label=name) for name, c in zip(classes, palette, strict=True)]
    keys = [*keys[:_LEGEND_CLASSES], Patch(facecolor="white", edgecolor="black", label="ignored")]
    figure.legend(handles=keys, loc="outside lower center", ncols=11, frameon=False)
    return figure


def _draw_tile(axes: Axes, split: Split, image: int, palette: Floats) -> None:
    width, height = split.pictures.sizes[image]
    axes.set_axis_off()
    axes.set_title(f"{split.name}: {split.stems[image]}", fontsize=9)
    try:
        axes.imshow(split.pictures.read(image), extent=(0, width, height, 0))
    except BadInputError:
        axes.text(0.5, 0.5, "unreadable", ha="center")
        return
    ignored = split.unscored.take(split.unscored.image == image)
    objects = split.objects.take(split.objects.image == image)
    for shapes in (
        PolyCollection(corners(ignored), facecolors="white", edgecolors="black", alpha=0.5),
        PolyCollection(corners(objects), facecolors="none", edgecolors=palette[objects.label]),
    ):
        axes.add_collection(shapes, autolim=False)
