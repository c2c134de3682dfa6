"""Printing a table on a terminal. Columns that do not fit continue in a new block."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from fbrt_bench.report.table import ABSENT, Column, Row, Table

_NARROWEST_NAME = 14


class _Line(NamedTuple):
    cells: list[str]
    companion: bool
    heading: bool = False


def print_table(table: Table, console: Console) -> None:
    """Print the title, the table and its small print."""
    main = [column for column in table.columns if not column.companion]
    rows = [row for line in table.rows for row in _stack(table, line)]
    widths = [
        max(map(cell_len, [*column.heading.split(), *(row.cells[index] for row in rows)]))
        for index, column in enumerate(main)
    ]
    console.print(Text(table.title, style="bold"))
    for number, block in enumerate(_blocks(main, widths, console.width)):
        parts = [row._replace(cells=[row.cells[index] for index in block]) for row in rows]
        if number:
            console.print()
        empty = {"", ABSENT} if main[block[-1]].apart else {""}
        parts = [
            row
            for row in parts
            if set(row.cells[1:]) - empty or row.heading or not (number or row.companion)
        ]
        columns = [main[index] for index in block]
        console.print(_lay_out(columns, [widths[i] for i in block], parts, console), crop=False)
    if caption := " ".join(table.brief).strip() or table.caption:
        console.print(Text(f"\n{caption}", style="dim"))
    if notes := "\n".join(f"({mark}) {note}" for mark, note in table.footnotes.items()):
        console.print(Text(notes, style="dim"), soft_wrap=True)  # keeps paths in one piece


def _blocks(columns: list[Column], widths: list[int], room: int) -> Iterator[list[int]]:
    """The columns of each block, which starts with the names."""
    for apart in (False, True):
        block, used = [0], (names := min(widths[0], _NARROWEST_NAME))
        for index in (i for i, column in enumerate(columns) if i and column.apart == apart):
            if used + 1 + widths[index] > room and block[1:]:
                yield block
                block, used = [0], names
            block, used = [*block, index], used + 1 + widths[index]
        if block[1:] or not apart:
            yield block


def _lay_out(
    columns: list[Column], widths: list[int], rows: list[_Line], console: Console
) -> Segments:
    """Lay out a block, wrapping only names and headings. rich is too slow for 1,000 rows."""
    room = console.width
    gap = 2 if sum(widths) + 2 * len(columns) <= room else 1
    others = sum(widths[1:]) + gap * (len(columns) - 1)
    widths[0] = min(widths[0], max(_NARROWEST_NAME, room - others))
    spare = room - others - widths[0]
    for index, column in enumerate(columns):
        if 0 < (growth := cell_len(column.heading) - widths[index]) <= spare:
            widths[index], spare = widths[index] + growth, spare - growth

    def wrapped(text: str, width: int) -> list[str]:
        if cell_len(text) <= width:
            return [text]
        return [line.plain.rstrip() for line in Text(text).wrap(console, width, overflow="fold")]

    def lines(cells: list[list[str]], style: Style | None) -> Iterator[Segment]:
        for parts in zip_longest(*cells, fillvalue=""):
            padded = map(_pad, parts, widths, columns)
            yield from (Segment((" " * gap).join(padded), style), Segment.line())

    headings = [
        wrapped(column.heading, width) for column, width in zip(columns, widths, strict=True)
    ]
    height = max(map(len, headings))
    segments = [*lines([[""] * (height - len(h)) + h for h in headings], Style(bold=True))]
    segments += [Segment("─" * (room - spare)), Segment.line()]
    for row in rows:
        style = Style(dim=row.companion or None, bold=row.heading or None)
        segments += lines(list(map(wrapped, row.cells, widths)), style)
    return Segments(segments)


def _pad(text: str, width: int, column: Column) -> str:
    space = width - cell_len(text)
    before = {"left": 0, "center": space // 2, "right": space}[column.align]
    return " " * before + text + " " * (space - before)


def _stack(table: Table, line: Row) -> list[_Line]:
    """A row, then one dim row for each kind of companion column that it has figures in."""
    cells: list[str] = []
    companions: dict[str, dict[int, str]] = defaultdict(dict)
    for column, cell in zip(table.columns, line.cells, strict=True):
        if not column.companion:
            cells.append(cell)
        elif cell != ABSENT:
            companions[column.companion][len(cells) - 1] = cell
    cells[0] += f" ({line.mark})" if line.mark else ""
    under = [
        _Line([f" {label}", *(figures.get(index, "") for index in range(1, len(cells)))], True)
        for label, figures in companions.items()
    ]
    return [_Line(cells, False, 0 in line.bold), *under]
