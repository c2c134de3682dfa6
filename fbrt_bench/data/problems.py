"""Faults in input files. Readers collect every fault, and their callers decide what to do."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from fbrt_bench.errors import BadInputError

REPEATED = (
    "this box repeats an earlier one. `yolov8` and `ultralytics` drop it, and other protocols "
    "count it."
)


class Problem(NamedTuple):
    """One fault, with its location and advice on how to fix it."""

    where: str
    """A file, with its line or entry."""
    cause: str
    severity: Literal["error", "warning"] = "error"
    """With an error the files cannot be used. A warning says how they were read."""

    def __str__(self) -> str:
        return f"{self.where}: {self.cause}"


def raise_errors(problems: Iterable[Problem], advice: str = "") -> None:
    """Refuse files that have an error, naming the first."""
    if errors := [problem for problem in problems if problem.severity == "error"]:
        more = f" There are {len(errors):,} errors in all{advice}." if len(errors) > 1 else ""
        raise BadInputError(f"{errors[0]}{more}")


def list_errors(problems: Sequence[Problem], most: int = 20) -> str:
    """Return a message with a line for each of the first errors, and how many there are."""
    more = [f"There are {len(problems):,} errors in all."] if len(problems) > most else []
    return "\n".join([*map(str, problems[:most]), *more])


def summarize_warnings(problems: Iterable[Problem]) -> list[str]:
    """One line for each kind of warning."""
    kinds: dict[str, list[Problem]] = {}
    for problem in problems:
        kinds.setdefault(problem.cause, []).append(problem)
    return [
        f"{first}" + (f" The same holds for {len(others):,} more." if others else "")
        for first, *others in kinds.values()
    ]
