"""COCO's JSON files, whose boxes are checked and turned into arrays while the file is parsed.

Kept as Python objects, the entries of a large file would take ten times its size.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from fbrt_bench.data.problems import Problem
from fbrt_bench.errors import BadInputError

_AT_ONCE = 20_000


class _Row(int):
    """A placeholder for an entry whose values have moved into the columns."""

    __slots__ = ()


class BoxFile:
    """A parsed file. Each entry with a `bbox` and an `image_id` has gone into columns."""

    def __init__(self, path: Path, entries: TypeAdapter[Any], columns: Mapping[str, type]) -> None:
        """`entries` validates a list of them, and `columns` has the type of each key to keep."""
        self.path, self._entries, self._types = path, entries, columns
        self._pending: list[dict[str, Any]] = []
        self._parts: dict[str, list[np.ndarray]] = defaultdict(list)
        self._faults: dict[int, list[tuple[str, str]]] = defaultdict(list)
        self._names: dict[object, object] = {}
        self._rows = 0
        try:
            self.content = json.loads(path.read_text("utf-8-sig"), object_hook=self._collect)
        except UnicodeDecodeError as error:
            raise BadInputError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from error
        except (ValueError, RecursionError) as error:
            raise BadInputError(f"{path}: this is not whole JSON ({error}).") from error
        self._flush()

    def read(self, entries: list[Any], name: str) -> tuple[dict[str, Any], list[Problem]]:
        """Return the columns of a list's valid entries, with their `position`, and all faults."""
        rows = np.array([e if type(e) is _Row else self._add(e) for e in entries], np.int64)
        self._flush()
        faulty = np.array(sorted(self._faults), np.int64)
        sound = ~np.isin(rows, faulty)
        problems = [
            Problem(f"{self.path}, {name}[{position}]{place}", f"{cause}.")
            for position in np.flatnonzero(~sound).tolist()
            for place, cause in self._faults[int(rows[position])]
        ]
        kept = rows[sound] - np.searchsorted(faulty, rows[sound])
        columns = {key: np.concatenate(self._parts.pop(key))[kept] for key in self._types}
        return columns | {"position": np.flatnonzero(sound)}, problems

    def _collect(self, entry: dict[str, Any]) -> object:
        return self._add(entry) if "bbox" in entry and "image_id" in entry else entry

    def _add(self, entry: Any) -> _Row:
        self._pending.append(entry)
        self._rows += 1
        if len(self._pending) == _AT_ONCE:
            self._flush()
        return _Row(self._rows - 1)

    def _flush(self) -> None:
        pending, first, self._pending = self._pending, self._rows - len(self._pending), []
        try:
            sound = self._entries.validate_python(pending)
        except ValidationError as error:
            for (index, *place), cause in faults_of(error):
                self._faults[first + int(index)].append((spell(place), cause))
            rest = [e for row, e in enumerate(pending, first) if row not in self._faults]
            sound = self._entries.validate_python(rest)
        for key, kind in self._types.items():
            values = [entry.get(key) for entry in sound]
            if kind is object:  # one string for all the entries that repeat it
                values = list(map(self._names.setdefault, values, values))
            column: np.ndarray = np.array(values, kind)
            self._parts[key].append(column.reshape(-1, 4) if key == "bbox" else column)


def faults_of(error: ValidationError) -> Iterator[tuple[tuple[int | str, ...], str]]:
    """Yield each fault's place and cause. An id that is neither a number nor text is one fault."""
    for fault in error.errors(include_input=False):
        if fault["loc"][-1:] != ("str",):
            yield tuple(key for key in fault["loc"] if key != "int"), fault["msg"]


def spell(place: Any) -> str:
    """Format a position in a JSON file, as in `annotations[3].bbox`."""
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in place)
