"""Checking that the rows of a figure share one dataset, profile, protocol and device."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from fbrt_bench.errors import BadInputError
from fbrt_bench.report import condition_text
from fbrt_bench.report.captions import describe_overrides
from fbrt_bench.report.condition_text import describe_profile, describe_speed
from fbrt_bench.report.notes import origin_notes
from fbrt_bench.report.results import Results, RowResult


def joint_title(suites: Sequence[Results]) -> str:
    """The titles of all suites."""
    return "; ".join(results.suite.title for results in suites)


def named_rows(
    suites: Sequence[Results], wanted: Callable[[RowResult], object], what: str
) -> dict[str, RowResult]:
    """Return the rows that have something to show. A row that several suites share appears once."""
    distinct: dict[object, tuple[str, RowResult]] = {}
    for results in suites:
        for row in filter(wanted, results.rows):
            identity = row.variant.name, row.variant.settings, row.variant.paths, row.labels
            distinct.setdefault(identity, (results.suite.name, row))
    if not distinct:
        raise nothing_stored(suites, what)
    uses = Counter(row.variant.name for _, row in distinct.values())
    return {
        row.variant.name + f" ({suite})" * (uses[row.variant.name] > 1): row
        for suite, row in distinct.values()
    }


def nothing_stored(suites: Sequence[Results], what: str) -> BadInputError:
    """The error for a figure with no rows."""
    notes = [f"{r.variant.name}: {r.note}" for results in suites for r in results.rows if r.note]
    lack = f"{', '.join(results.suite.name for results in suites)}: no row has {what}."
    return BadInputError(sentences(lack, *notes[:1], "Use `run` first, with the same options."))


def only(what: str, values: Iterable[str]) -> str:
    """The one value that all rows have."""
    distinct = list(dict.fromkeys(values))
    if len(distinct) > 1:
        raise BadInputError(
            f"One axis cannot hold different {what}: {' and '.join(distinct)}. "
            "Plot these rows apart, with --only or one suite at a time."
        )
    return distinct[0]


def describe_accuracy(
    suites: Sequence[Results], rows: Iterable[RowResult], *, timed: bool = False
) -> str:
    """The data and budget behind some rows, which must have been scored on one split."""
    scored = [(row, accuracy) for row in rows if (accuracy := row.conditions.accuracy)]
    data = only("datasets", (condition_text.describe_data(accuracy) for _, accuracy in scored))
    only("contents of that split", (accuracy.split.digest for _, accuracy in scored))
    trained = [row for row, _ in scored if row.variant.trained]
    budget = f", after {describe_budget(suites, trained)}" if trained else ""
    has_one_size = len({a.inference.shape.imgsz for _, a in scored if a.inference}) <= 1
    notes_by_row = []
    for row, accuracy in scored:
        notes = condition_text.list_caveats(accuracy)
        if accuracy.inference and not has_one_size:
            notes.append(condition_text.describe_inference(accuracy.inference))
        notes += origin_notes(row, timed=timed)
        notes_by_row.append((row.variant.name, list(dict.fromkeys(notes))))
    origins = _say_once(notes_by_row)
    return sentences(f"Measured on {data}{budget}.", describe_overrides(suites[0]), *origins)


def _say_once(notes_by_row: Sequence[tuple[str, Sequence[str]]]) -> list[str]:
    """Return each note once, after the names of its rows unless it holds for all rows."""
    names_by_note: dict[str, list[str]] = {}
    for name, notes in notes_by_row:
        for note in notes:
            names_by_note.setdefault(note, []).append(name)
    return [
        note if len(names) == len(notes_by_row) else f"{', '.join(names)}: {note}"
        for note, names in names_by_note.items()
    ]


def describe_budget(suites: Sequence[Results], trained: Sequence[RowResult]) -> str:
    """The epochs and the profile of rows that are trained here."""
    profiles = (r.suite.profile for r in suites if any(a is b for a in r.rows for b in trained))
    epochs = sorted({row.variant.settings.train.epochs for row in trained})
    count = f"{epochs[0]} to {epochs[-1]}" if epochs[1:] else epochs[0]
    profile = " or ".join(map(describe_profile, dict.fromkeys(profiles)))
    return f"{count} epoch{'s' * (epochs[-1] > 1)} of {profile}"


def describe_costs(rows: Iterable[RowResult]) -> str:
    """Return the input and the class count behind the params and GFLOPs of `rows`."""
    costs = [(row.variant.name, cost) for row in rows if (cost := row.conditions.cost)]
    return sentences(*_say_once([(name, [condition_text.describe_cost(c)]) for name, c in costs]))


def describe_timings(rows: Iterable[RowResult]) -> str:
    """Say how some rows were timed, which must have been on one device.

    What all rows share is said once, and the rest after the names of the rows that it holds for.
    """
    timings = [(row.variant.name, speed) for row in rows if (speed := row.conditions.speed)]
    if not timings:
        return ""
    only(
        "devices",
        (f"{t.device}{'' if t.is_end_to_end else ', network alone'}" for _, t in timings),
    )
    methods = [(name, describe_speed(timing).split("; ")) for name, timing in timings]
    shared = [part for part in methods[0][1] if all(part in parts for _, parts in methods)]
    rests = [(name, "; ".join(p for p in parts if p not in shared)) for name, parts in methods]
    each = _say_once([(name, [f"{rest}."] if rest else []) for name, rest in rests])
    return sentences(f"Timed on {'; '.join(shared)}.", *each)


def left_out(suites: Sequence[Results], drawn: Iterable[RowResult], why: str) -> str:
    """A sentence that names the measurable rows which a figure lacks."""
    names = {row.variant.name for row in drawn}
    rows = (row for results in suites for row in results.rows if not row.variant.cited)
    lacking = dict.fromkeys(row.variant.name for row in rows if row.variant.name not in names)
    return f"Not drawn, {why}: {', '.join(lacking)}." if lacking else ""


def sentences(*parts: str) -> str:
    """Join the sentences that are not empty into a paragraph."""
    return " ".join(filter(None, parts))
