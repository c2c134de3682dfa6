"""Tables in each output format. Users' text stays text in all of them."""

import csv
import io
import json
import re
from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fbrt_bench.report.table import Table


class Format(StrEnum):
    """The values of `--format`."""

    RICH = "rich"
    MARKDOWN = "markdown"
    LATEX = "latex"
    CSV = "csv"
    JSON = "json"


class Verdicts(StrEnum):
    """The values of `--verdict`."""

    COLUMN = "column"
    MARK = "mark"
    NONE = "none"


def render(tables: Sequence["Table"], form: Format | str, *, colour: bool = True) -> str:
    """Tables as text. Several make one CSV table, or a JSON list."""
    match Format(form):
        case Format.JSON:
            payloads = [table.payload for table in tables]
            whole = payloads[0] if len(payloads) == 1 else payloads
            return json.dumps(whole, indent=2, allow_nan=False) + "\n"
        case Format.CSV:
            return _to_csv([record for table in tables for record in table.records])
        case Format.MARKDOWN:
            return "\n".join(map(_to_markdown, tables))
        case Format.LATEX:
            from fbrt_bench.report.latex import to_latex

            return "\n".join(map(to_latex, tables))
        case Format.RICH:
            return "\n".join(_to_terminal(table, colour) for table in tables)


def _to_terminal(table: "Table", colour: bool) -> str:
    from rich.console import Console

    from fbrt_bench.report.terminal import print_table

    console = Console(color_system="auto" if colour else None, force_jupyter=False)
    with console.capture() as capture:
        print_table(table, console)
    return capture.get()


def _to_csv(records: list[dict[str, object]]) -> str:
    text = io.StringIO()
    keys = list(dict.fromkeys(key for record in records for key in record))
    writer = csv.DictWriter(text, keys, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in record.items()} for record in records)
    return text.getvalue()


def _inert(value: object) -> object:
    """Escape text that starts like a formula, so that a spreadsheet does not run it."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@")) else value


def _to_markdown(table: "Table") -> str:
    return f"**{escape_markdown(table.title)}**\n\n{markdown_body(table)}\n"


def markdown_body(table: "Table") -> str:
    """A table without its title."""
    rules = {"left": ":--", "center": ":-:", "right": "--:"}
    rows = [
        [escape_markdown(column.full_heading) for column in table.columns],
        [rules[column.align] for column in table.columns],
    ]
    for line in table.rows:
        cells = enumerate(escape_markdown(cell.strip()) for cell in line.cells)
        name, *others = (f"**{cell}**" if index in line.bold else cell for index, cell in cells)
        rows.append([name + (f" ({line.mark})" if line.mark else ""), *others])
    notes = [f"({mark}) {note}" for mark, note in table.footnotes.items()]
    paragraphs = [
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
        *map(_escape_paragraph, filter(None, [table.typeset_caption, *notes])),
    ]
    return "\n\n".join(paragraphs)


def escape_markdown(text: str) -> str:
    """Escape text so that Markdown shows it literally."""
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", text)


def _escape_paragraph(text: str) -> str:
    """Escape a paragraph, including any start that Markdown would take for a list."""
    return re.sub(r"^(\d*)([-+.)] )", r"\1\\\2", escape_markdown(text))
