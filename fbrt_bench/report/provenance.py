"""What made a suite's figures, and from which data."""

from collections.abc import Iterator

from fbrt_bench.report.condition_text import describe_split
from fbrt_bench.report.results import Results, RowResult
from fbrt_bench.report.table import ABSENT, Column, Row, Table
from fbrt_bench.store.records import Record


def provenance_table(results: Results) -> Table:
    """A line for each kind of work in each environment."""
    done: dict[tuple[str, ...], list[tuple[str, str]]] = {}
    for row in results.rows:
        for work, record in _records(row):
            made = record.provenance
            versions = ", ".join(f"{name} {version}" for name, version in made.versions.items())
            where = work, f"{made.device}; {made.platform}", made.commit or ABSENT, versions
            done.setdefault(where, []).append((made.time[:16].replace("T", " "), row.variant.name))
    lines = []
    for (work, *environment), found in done.items():
        times, names = sorted(time for time, _ in found), dict.fromkeys(name for _, name in found)
        span = " to ".join(dict.fromkeys([times[0], times[-1]]))
        lines.append(Row([work, "; ".join(names), span, *environment]))
    headings = ("Work", "Rows", "Time (UTC)", "Hardware", "Commit", "Versions")
    return Table(title="Provenance", columns=[Column(h, "left") for h in headings], rows=lines)


def data_table(results: Results) -> Table:
    """A line for each split, with the digests of its contents."""
    entries = [run.entry for row in results.rows for run in row.runs]
    splits = dict.fromkeys(
        (entry.title, split) for entry in entries for split in entry.splits.values()
    )
    headings = ("Dataset", "Split", "Objects", "Digest of labels", "Digest of images")
    return Table(
        title="Data",
        columns=[Column(heading, "left") for heading in headings],
        rows=[
            Row([title, describe_split(s), f"{s.boxes:,}", s.digest, s.pictures or ABSENT])
            for title, s in splits
        ],
    )


def _records(row: RowResult) -> Iterator[tuple[str, Record]]:
    found: list[tuple[str, Record | None]] = [(m.capitalize(), r) for m, r in row.records.items()]
    for run in row.runs:
        found += [("Training", run.training), ("Scoring", run.scores[row.protocol])]
    return ((work, record) for work, record in found if record)
