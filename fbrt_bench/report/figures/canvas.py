"""What all figures share: their size and type, their title and note, and saving.

A figure is drawn at the size that it is printed at. Users' text stays text.
"""

import io
import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.legend import Legend
from matplotlib.text import Text

from fbrt_bench.errors import BadInputError
from fbrt_bench.outputs import DRAWN_BY_US, require_replaceable, write_output

# In inches, as in the templates of CVPR and AAAI.
_COLUMN, _GUTTER = 3.3, 0.3
_MARGIN, _DPI = 0.04, 300
_KIND = "a figure that fbrt-bench drew"
_METADATA = {"Creator": DRAWN_BY_US.decode()}
_SUFFIXES = (".png", ".pdf", ".svg")
TYPE, SMALL_TYPE = 8, 7
"""In points."""
# Fonts are embedded in a PDF, and become outlines in an SVG file.
_STYLE: Any = {
    "pdf.fonttype": 42,
    "svg.fonttype": "path",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": TYPE,
    "axes.titlesize": TYPE,
    "axes.titlepad": 3,
    "axes.linewidth": 0.6,
    "lines.linewidth": 1.1,
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize"), SMALL_TYPE),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 2.5),
}


@dataclass(frozen=True)
class Page:
    """The space that a figure gets, and the words around it."""

    title: str
    note: str
    columns: float = 2
    """Its width, in columns of a two-column paper."""
    bare: bool = False
    """Whether the title and the note are left to a caption."""

    @property
    def width(self) -> float:
        """In inches."""
        return self.columns * _COLUMN + max(self.columns - 1, 0) * _GUTTER

    def across(self, panels: int, least_width: float) -> int:
        """Return how many panels of this many inches stand side by side, in rows that are even."""
        fitting = max(1, int(self.width / least_width))
        return math.ceil(panels / math.ceil(panels / fitting))

    def frame(self, height: float, legend: Sequence[Artist] = (), **legend_style: Any) -> Figure:
        """Return a figure with `height` inches for panels, under its title and above the rest."""
        figure = Figure(figsize=(self.width, height), dpi=_DPI)
        FigureCanvasAgg(figure)
        inches, middle = figure.dpi_scale_trans, self.width / 2
        foot = _MARGIN
        if not self.bare:
            style: dict[str, Any] = {"size": SMALL_TYPE - 0.5, "color": "#444444", "va": "bottom"}
            note = figure.text(_MARGIN, foot, "", transform=inches, **style)
            foot += self._fill(note, self.note) + _MARGIN
        for columns in range(min(len(legend), 8), 0, -1):
            style = {"frameon": False, "borderaxespad": 0, "columnspacing": 1.2, **legend_style}
            style |= {"bbox_to_anchor": (middle, foot), "bbox_transform": inches}
            keys = figure.legend(handles=legend, loc="lower center", ncols=columns, **style)
            wide, tall = _inches(keys)
            if wide <= self.width or columns == 1:
                foot += tall
                break
            keys.remove()
        whole = foot + height + _MARGIN
        if not self.bare:
            style = {"weight": "bold", "ha": "center", "va": "bottom"}
            title = figure.text(middle, whole, "", transform=inches, **style)
            whole += self._fill(title, textwrap.shorten(self.title, 200)) + _MARGIN
        figure.set_figheight(whole)
        figure.set_layout_engine(ConstrainedLayoutEngine(rect=(0, foot / whole, 1, height / whole)))
        return figure

    def _fill(self, text: Text, words: str) -> float:
        """Break words into lines that fit, and return the inches of their height."""
        length = int(self.width * 72 / float(text.get_fontsize()) * 2)
        while True:
            text.set_text(textwrap.fill(words, length))
            wide, tall = _inches(text)
            if wide <= self.width - 2 * _MARGIN:
                return float(tall)
            length = min(length - 1, int(length * (self.width - 2 * _MARGIN) / wide))


def _inches(artist: Text | Legend) -> tuple[float, float]:
    box = artist.get_window_extent()
    return box.width / _DPI, box.height / _DPI


@dataclass(frozen=True)
class Drawing:
    """A figure that is ready to be drawn. A notebook shows it."""

    page: Page
    paint: Callable[[Page], Figure] = field(repr=False)

    @property
    def note(self) -> str:
        """The words that say what it shows."""
        return self.page.note

    def draw(self) -> Figure:
        """Return it as matplotlib's figure."""
        with matplotlib.rc_context(_STYLE):
            return self.paint(self.page)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return figure_bytes(self.draw, "png"), {"width": round(120 * self.page.width)}


def check_figure_name(path: Path) -> None:
    """Refuse a path whose suffix names no format, or that holds a file of another kind."""
    if path.suffix.lower() not in _SUFFIXES:
        raise BadInputError(f"{path}: end the figure's name in {', '.join(_SUFFIXES)}.")
    require_replaceable(path, _KIND)


def figure_bytes(draw: Callable[[], Figure], form: str) -> bytes:
    """Draw a figure as a file's contents."""
    content = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        draw().savefig(content, format=form, metadata=None if form == "jpeg" else _METADATA)
    return content.getvalue()


def save_figure(draw: Callable[[], Figure], path: Path) -> None:
    """Draw a figure and write it, in the format that the suffix names."""
    write_output(path, _KIND, figure_bytes(draw, path.suffix[1:].lower()))


def grid_of(figure: Figure, panels: int, across: int, **sharing: Any) -> list[Axes]:
    """Return panels in reading order, of which the last row may have fewer."""
    cells = figure.subplots(math.ceil(panels / across), across, squeeze=False, **sharing).ravel()
    for unused in cells[panels:]:
        unused.remove()
    return list(cells[:panels])


def tidy(axes: Axes) -> None:
    """A faint grid, and no box."""
    axes.grid(color="#e6e6e6", linewidth=0.5)
    axes.set_axisbelow(True)
    axes.tick_params(labelsize=SMALL_TYPE)  # also for ticks that a later drawing adds
    axes.spines[["top", "right"]].set_visible(False)
