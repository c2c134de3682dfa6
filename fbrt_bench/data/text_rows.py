"""Text files of numbers, one row a line, read with each row's file and line."""

import math
import re
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fbrt_bench.data.problems import Problem
from fbrt_bench.data.split import Floats, Ints, Mask

File = Path | zipfile.Path
Shorten = Callable[[list[float]], list[float] | None]
"""Converts a row with too many fields into a usual row, or returns None if it cannot."""

_EMPTY_FIELD = re.compile(r"(^|,)\s*,.*[^\s,]")
_DECIMAL_COMMA, _SPACED = re.compile(r"\d,\d"), re.compile(r"\d(\s+|;)[-\d]")


@dataclass
class TextRows:
    """The valid rows of some files, and a problem for each invalid row."""

    files: Sequence[File]
    form: str
    """The fields of a row, for messages."""
    rows: Floats
    file: Ints
    line: Ints
    problems: list[Problem]

    def where(self, row: int) -> str:
        """A row's file and line."""
        return f"{self.files[self.file[row]]}, line {self.line[row]}"

    def reject(self, bad: Mask, cause: str) -> None:
        """Drop some rows as errors."""
        if bad.any():
            self.problems += [
                _broken(self.where(r), cause, self.form) for r in np.flatnonzero(bad).tolist()
            ]
            self.keep(~bad)

    def keep(self, rows: Mask | Ints) -> None:
        """Keep some rows, in the order given."""
        self.rows, self.file, self.line = self.rows[rows], self.file[rows], self.line[rows]

    def require_whole(self, column: int, name: str, low: int, high: int) -> None:
        """Reject rows whose field is not a whole number in a range."""
        values = self.rows[:, column]
        bad = (values != values.round()) | (values < low) | (values > high)
        self.reject(bad, f"the {name} must be a whole number from {low} to {high}")

    def require_sizes(self, column: int) -> None:
        """Reject rows with a negative width or height, which stand from `column` on."""
        self.reject(self.rows[:, column : column + 2].min(1) < 0, "a side is negative")


class _Parsed(NamedTuple):
    rows: Floats
    lines: Ints
    """Each row's line in the whole text, from 0."""
    causes: dict[int, str]
    """Why some rows could not be read."""


def read_rows(
    files: Sequence[File], form: str, least: int, most: int, shorten: Shorten = lambda _: None
) -> TextRows:
    """Rows of `least` to `most` fields, split by commas or spaces; the first `least` are kept."""
    problems: list[Problem] = []
    texts = [_read_text(file, problems) for file in files]
    counts, text = np.array([text.count("\n") + 1 for text in texts], np.int64), "\n".join(texts)
    rows, lines, causes = _parse_regular(text, least, most) or _parse_each(
        text, least, most, shorten
    )
    file = np.repeat(np.arange(len(files)), counts)[lines]
    table = TextRows(
        files, form, rows, file, lines + 1 - (np.cumsum(counts) - counts)[file], problems
    )
    if causes:
        problems += [_broken(table.where(row), cause, form) for row, cause in causes.items()]
        table.keep(np.delete(np.arange(len(rows)), list(causes)))
    table.reject(~np.isfinite(table.rows.sum(axis=1)), "a value is not finite")
    return table


def _read_text(file: File, problems: list[Problem]) -> str:
    """A file's text, without the quotes and semicolons that a spreadsheet would give it."""
    try:
        text = file.read_text(encoding="utf-8-sig").replace('"', "")
    except UnicodeDecodeError:
        problems.append(Problem(str(file), "this is not UTF-8 text. Save it as UTF-8."))
        return ""
    return text if "," in text else text.replace(";", ",")


def _parse_regular(text: str, least: int, most: int) -> _Parsed | None:
    """Parse text in one step if all its lines are valid and alike. Otherwise return None."""
    import pyarrow
    from pyarrow import csv

    separator = next((character for character in ",\t" if character in text), " ")
    content = f"{text}\n".replace(f"{separator}\n", "\n").encode()
    try:
        table = csv.read_csv(
            pyarrow.BufferReader(content),
            csv.ReadOptions(autogenerate_column_names=True, use_threads=False),
            csv.ParseOptions(delimiter=separator),
            csv.ConvertOptions(
                column_types={f"f{n}": "float64" for n in range(most)}, null_values=[]
            ),
        )
    except pyarrow.ArrowInvalid:
        return None
    if not least <= table.num_columns <= most:
        return None
    rows = np.concatenate([batch.to_tensor() for batch in table.select(range(least)).to_batches()])
    ends = np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n"))
    return _Parsed(rows, np.flatnonzero(np.diff(ends, prepend=-1) > 1), {})


def _parse_each(text: str, least: int, most: int, shorten: Shorten) -> _Parsed:
    rows, lines, causes = [], [], {}
    expected = str(least) if least == most else f"{least} to {most}"
    for number, line in enumerate(text.split("\n")):
        if not (fields := line.replace(",", " ").split()):
            continue
        lines.append(number)
        try:
            if _EMPTY_FIELD.search(line):
                raise ValueError("a field is empty")
            if _DECIMAL_COMMA.search(line) and _SPACED.search(line):
                raise ValueError("a comma could be a decimal point or a separator")
            row = [float(field) for field in fields]
            if len(row) > most and math.isfinite(sum(row)):
                row = shorten(row) or row
            if not least <= len(row) <= most:
                raise ValueError(f"expected {expected} fields and found {len(fields)}")
            rows.append(row[:least])
        except ValueError as error:
            causes[len(rows)] = f"{error}, in {line[:80]!r}"
            rows.append([0] * least)
    return _Parsed(np.array(rows, np.float64).reshape(-1, least), np.array(lines, np.int64), causes)


def _broken(where: str, cause: str, form: str) -> Problem:
    return Problem(where, f"{cause}. A row is {form}. Correct or remove it.")
