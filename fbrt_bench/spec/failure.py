"""A job that was asked for and is not done."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fbrt_bench.spec.metrics import Measure


class JobFailure(NamedTuple):
    """Which rows lack a measure, and why."""

    rows: Sequence[str]
    measure: Measure
    message: str
    failed: bool
    """Whether it was tried and went wrong. Otherwise data or weights are missing."""
    log: Path | None = None

    def __str__(self) -> str:
        kept = self.log and self.log.exists()  # the gate's is in a scratch folder
        return f"{self.message} Its log is {self.log}." if kept else self.message
