"""A table or a figure as a LaTeX float. Tables use booktabs."""

import re
import textwrap
from itertools import pairwise

from pylatexenc.latexencode import unicode_to_latex

from fbrt_bench.report.table import BAR, CROSS, REAL, TICK, UNJUDGED, Column, Row, Table

# Brackets and stars would be read as options of the line break before them, and the rest change
# glyph in the default font encoding.
_OURS = {
    TICK: r"\ensuremath{\checkmark}",
    CROSS: r"\ensuremath{\times}",
    BAR: r"\rule{0.5em}{1.2ex}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
}
_MARKS = {REAL: r"\rlap{$^{*}$}", UNJUDGED: r"\rlap{$^{\dagger}$}"}
_WITHIN_PAGE = r"height=0.75\textheight,keepaspectratio"
_SHORT = {"measured": "meas.", "published": "publ."}
_SPECIAL = re.compile(f"([{re.escape(''.join(_OURS))}])")
_SUBSCRIPTED = re.compile(r"(?<![A-Za-z0-9])(A[PR])(50|75|1|10|100|500|vt|t|s|m|l)\b")

# In points. A two-column paper's column is 230 to 250 wide, and a table may shrink by a sixth.
_COLUMN_WIDTH, _PADDING = 280, 4
_CHARACTER_WIDTHS = {"[A-Z±Δ✓✗+%-]": 6.8, "[ .,:()\\[\\]il]": 2.8, ".": 4.6}  # of 9 pt type


def escape(text: str) -> str:
    """Escape text so that LaTeX prints it literally."""
    parts = _SPECIAL.split(text)
    escaped = "".join(
        _OURS.get(p) or unicode_to_latex(p, unknown_char_warning=False) for p in parts
    )
    return re.sub(r"-(?=-)", "-{}", escaped)


def to_latex(table: Table) -> str:
    """A floating table: one column wide if it fits, and shrunk to the page's width if it must."""
    summary, *notes = table.brief or ["", table.caption]
    general = " ".join(filter(None, [*notes, table.bold_note]))
    small_print = [_prose(general)] if general else []
    small_print += [
        rf"\textsuperscript{{{m}}}{_prose(note)}" for m, note in table.footnotes.items()
    ]
    kind = "table" if _width(table) <= _COLUMN_WIDTH else "table*"
    lines = [
        r"% Needs \usepackage{adjustbox,amssymb,booktabs}",
        *(f"% {line}" for line in textwrap.wrap(table.caption if table.brief else "", 98)),
        rf"\begin{{{kind}}}",
        rf"\centering\small\setlength{{\tabcolsep}}{{{_PADDING}pt}}",
        _caption(table.title, summary, f"tab:{_plain(table.label or table.title)}") + r"\smallskip",
        r"\begin{adjustbox}{max width=\linewidth}",
        rf"\begin{{tabular}}{{{''.join(column.align[0] for column in table.columns)}}}",
        r"\toprule",
        *_headings(table),
        r"\midrule",
        *map(_row, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{adjustbox}",
        *([r"\par\smallskip\footnotesize\raggedright"] if small_print else []),
        *(rf"{note}\par" for note in small_print),
        rf"\end{{{kind}}}",
    ]
    return "\n".join(lines) + "\n"


def figure_to_latex(file: str, title: str, note: str, columns: float) -> str:
    """A floating figure that shows a file, which is as wide as this many columns."""
    kind, share = ("figure", columns) if columns <= 1 else ("figure*", min(columns / 2, 1))
    lines = [
        r"% Needs \usepackage{graphicx}",
        rf"\begin{{{kind}}}",
        r"\centering",
        rf"\includegraphics[width={share:g}\linewidth,{_WITHIN_PAGE}]{{{file}}}",
        _caption(title, note, f"fig:{_plain(file.rpartition('/')[2].rpartition('.')[0])}"),
        rf"\end{{{kind}}}",
    ]
    return "\n".join(lines) + "\n"


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")


def _caption(title: str, summary: str, label: str) -> str:
    # LaTeX numbers its tables itself.
    title = re.sub(r"^Table \d+: (.)", lambda found: found[1].upper(), title)
    text = f"{title.rstrip('.')}. {summary}".strip()
    return rf"\caption{{{_prose(text)}}}\label{{{label}}}"


def _prose(text: str) -> str:
    """Escaped, with the subscripts of AP50 and APs."""
    return _SUBSCRIPTED.sub(lambda found: f"{found[1]}$_{{{found[2].upper()}}}$", escape(text))


def _row(line: Row) -> str:
    name, *others = (_cell(text, bold=index in line.bold) for index, text in enumerate(line.cells))
    if _SUBSCRIPTED.fullmatch(line.cells[0].strip()):
        name = _prose(line.cells[0])
    name = re.sub(r"^  ", r"\\quad ", name) + (rf"~\cite{{{line.cite}}}" if line.cite else "")
    mark = rf"\textsuperscript{{{line.mark}}}" if line.mark else ""
    return " & ".join([name + mark, *others]) + r" \\"


def _cell(text: str, *, bold: bool) -> str:
    if re.fullmatch(r"[+-][\d.]+.", text) and text[-1] in _MARKS:
        return _cell(text[:-1], bold=bold) + _MARKS[text[-1]]
    escaped = re.sub(r"(?:^|(?<=[} ]))-(?=\d)", "$-$", escape(text))
    return rf"\textbf{{{escaped}}}" if bold else escaped


def _headings(table: Table) -> list[str]:
    """One line; or two, where a heading spans a column and its companions."""
    columns = table.columns
    starts = [index for index, column in enumerate(columns) if not column.companion]
    upper, rules, lower = [], [], []
    for start, stop in pairwise([*starts, len(columns)]):
        if stop - start == 1:
            upper.append("")
            lower.append(_stacked(columns[start], _heading_lines(table, start)))
        else:
            upper.append(
                rf"\multicolumn{{{stop - start}}}{{c}}{{{_prose(columns[start].heading)}}}"
            )
            rules.append(rf"\cmidrule(lr){{{start + 1}-{stop}}}")
            kinds = [column.companion or "measured" for column in columns[start:stop]]
            lower += [rf"\footnotesize {escape(_SHORT.get(kind, kind))}" for kind in kinds]
    spanning = [" & ".join(upper) + r" \\", "".join(rules)] if rules else []
    return [*spanning, " & ".join(lower) + r" \\"]


def _heading_lines(table: Table, index: int) -> list[str]:
    """A heading that is wider than its figures goes on two lines or more."""
    column = table.columns[index]
    heading = _SHORT.get(column.companion, column.companion) if column.companion else column.heading
    room = max(6, len(heading) // 2 + 2, *(len(line.cells[index]) for line in table.rows))
    return textwrap.wrap(heading, room, break_long_words=False)


def _stacked(column: Column, lines: list[str]) -> str:
    stacked = r"\\".join(map(_prose, lines))
    if len(lines) < 2:
        return stacked
    return rf"\begin{{tabular}}[b]{{@{{}}{column.align[0]}@{{}}}}{stacked}\end{{tabular}}"


def _width(table: Table) -> float:
    """Estimate the points that a table takes."""

    def of_text(text: str) -> float:
        kinds = _CHARACTER_WIDTHS.items()
        return sum(
            next(width for kind, width in kinds if re.match(kind, c, re.DOTALL)) for c in text
        )

    rows = [[f"{r.cells[0]}{r.mark}{' [00]' if r.cite else ''}", *r.cells[1:]] for r in table.rows]
    return sum(
        max(map(of_text, {"", *_heading_lines(table, index), *(row[index] for row in rows)}))
        + 2 * _PADDING
        for index in range(len(table.columns))
    )
