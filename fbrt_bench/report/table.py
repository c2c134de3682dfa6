"""The table that every command produces, before it is given a format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from fbrt_bench.report.formats import Format, render

TICK, CROSS, ABSENT, BAR = "✓", "✗", "–", "█"
REAL, UNJUDGED = "*", "†"
"""Marks after a difference: it is real, or it has no verdict."""


class Column(NamedTuple):
    """A column of a table."""

    heading: str
    align: Literal["left", "center", "right"] = "right"
    companion: str | None = None
    """Set if the column accompanies the main column before it, as "published" does.

    In a narrow table, such columns go on their own lines under each row.
    """

    apart: bool = False
    """Whether a terminal shows it in a block of its own, under the others."""

    @property
    def full_heading(self) -> str:
        """The heading where the column stands alone."""
        return f"{self.heading}, {self.companion}" if self.companion else self.heading


class Row(NamedTuple):
    """A row of a table, whose first cell is its name."""

    cells: list[str]
    mark: str = ""
    """Points to a footnote."""
    bold: Sequence[int] = ()
    """The cells that hold their column's best figure. A bold name heads a group of rows."""
    cite: str | None = None
    """BibTeX keys, which only LaTeX shows."""


class Displayed(ABC):
    """A result that shows itself as its tables, at a prompt and in a notebook."""

    @abstractmethod
    def tables(self) -> list["Table"]:
        """Return its tables."""

    def render(self, form: Format | str = "rich") -> str:
        """Return the tables as `--format` gives them."""
        return render(self.tables(), form)

    def __repr__(self) -> str:
        return render(self.tables(), Format.RICH, colour=False)

    def _repr_html_(self) -> str:
        from fbrt_bench.report.templates import fill

        return fill("notebook.html.jinja", tables=self.tables())


@dataclass(frozen=True, kw_only=True, repr=False)
class Table(Displayed):
    """A table for people, with the same content for programs. All of its text is plain."""

    title: str
    columns: list[Column]
    rows: list[Row]
    caption: str = ""
    """All that stands behind its figures."""
    brief: Sequence[str] = ()
    """What a terminal and LaTeX show in place of the caption: a summary, and then the notes that a
    reader cannot do without.
    """
    footnotes: dict[str, str] = field(default_factory=dict)
    label: str = ""
    """Its name in LaTeX. By default the title."""
    records: list[dict[str, Any]] = field(default_factory=list)
    """The rows for CSV: flat and unrounded."""
    payload: dict[str, Any] = field(default_factory=dict)
    """The complete content for JSON."""

    def tables(self) -> list["Table"]:
        return [self]

    @property
    def bold_note(self) -> str:
        """What the formats that have bold type add to the caption."""
        bold = any(index for line in self.rows for index in line.bold)
        return "The best figure of a column is bold." if bold else ""

    @property
    def typeset_caption(self) -> str:
        """The caption with that note."""
        return f"{self.caption} {self.bold_note}".strip()
