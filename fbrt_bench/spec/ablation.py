"""Ablation designs: which changes each row has."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Design = Literal["cumulative", "single", "leave-one-out", "full"]
Changes = tuple[str, ...]
"""Names of changes, in the suite's order."""

BASELINE, ALL = "Baseline", "All"


@dataclass(frozen=True)
class Ablation:
    """A design over some changes."""

    design: Design
    changes: Changes
    rows: Mapping[str, Changes]
    """Each row's changes, by the row's name."""

    @classmethod
    def of(cls, design: Design, changes: Sequence[str]) -> "Ablation":
        """Lay out a design. The row without any change comes first."""
        every = tuple(changes)
        rows = {combination: _joined(combination) for combination in _combinations(design, every)}
        if design == "leave-one-out" and len(every) > 1:
            rows[every] = ALL
            rows |= {_without(every, change): f"Without {change}" for change in every}
        return cls(design, every, {name: combination for combination, name in rows.items()})

    @property
    def reference(self) -> str:
        """The row that differences are taken from, unless the suite names another."""
        return ALL if self.design == "leave-one-out" and len(self.changes) > 1 else BASELINE

    def pairs(self, change: str) -> list[tuple[str, str]]:
        """Return the rows that differ in this change alone: each with it, and without it."""
        names = {changes: name for name, changes in self.rows.items()}
        return [
            (name, names[_without(changes, change)])
            for name, changes in self.rows.items()
            if change in changes and _without(changes, change) in names
        ]


def _combinations(design: Design, every: Changes) -> list[Changes]:
    if design == "cumulative":
        return [every[:count] for count in range(len(every) + 1)]
    if design == "leave-one-out":
        return [(), every]
    sizes = range(len(every) + 1 if design == "full" else 2)
    return [chosen for size in sizes for chosen in itertools.combinations(every, size)]


def _joined(changes: Changes) -> str:
    return "+".join(changes) or BASELINE


def _without(changes: Changes, left_out: str) -> Changes:
    return tuple(change for change in changes if change != left_out)
