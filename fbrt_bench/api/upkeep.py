"""`status` and `clean`, which look after a results folder."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from fbrt_bench.api.suites import DEFAULTS, load, stored_results
from fbrt_bench.files import PathLike, remove
from fbrt_bench.measure.timing_lock import anyone_works
from fbrt_bench.report.status import status_table
from fbrt_bench.report.table import Column, Row, Table
from fbrt_bench.spec.document import SuiteSource
from fbrt_bench.spec.suite import Options
from fbrt_bench.store import leftovers
from fbrt_bench.store.folder import Store


def status(
    *suites: SuiteSource, options: Options = DEFAULTS, results: PathLike = "results"
) -> list[Table]:
    """Report which runs are done, running, failed and waiting. No dataset is needed."""
    stored = stored_results(load(*suites, options=options), Store(results))
    return [status_table(found, Store(results)) for found in stored]


@dataclass(frozen=True)
class Leftovers:
    """Files that can be deleted, grouped by kind, each with its size."""

    files: dict[str, dict[Path, int]]
    in_use: bool
    """Whether the caches are left out because a job is running."""

    def remove(self) -> None:
        """Delete exactly these files."""
        for path in (path for paths in self.files.values() for path in paths):
            remove(path)

    def to_table(self) -> Table:
        """Return a table with a line for each kind and folder. CSV and JSON list each file."""
        groups: dict[tuple[str, Path], list[int]] = defaultdict(list)
        records = []
        for kind, paths in self.files.items():
            for path, size in paths.items():
                groups[kind, path.parent].append(size)
                records.append({"kind": kind, "path": str(path), "bytes": size})
        total = sum(map(sum, groups.values()))
        kept = " The caches stay, since a job is running." if self.in_use else ""
        return Table(
            title="What clean removes",
            columns=[Column("What", "left"), Column("Files"), Column("Size"), Column("In", "left")],
            rows=[
                Row([kind, str(len(sizes)), decimal(sum(sizes)), str(folder)])
                for (kind, folder), sizes in groups.items()
            ],
            caption=f"{decimal(total)} in all. Results and unfinished trainings stay.{kept}",
            records=records,
            payload={"bytes": total, "files": records},
        )


def find_leftovers(*, results: PathLike = "results", caches: bool = True) -> Leftovers:
    """Find unneeded files in a results folder and in the caches. Nothing is deleted yet."""
    store, files = Store(results), defaultdict[str, dict[Path, int]](dict)
    in_use = caches and (leftovers.is_in_use(store) or anyone_works())
    for kind, path in (
        *leftovers.orphans(store),
        *(leftovers.caches() if caches and not in_use else ()),
    ):
        files[kind][path] = path.stat().st_size
    return Leftovers(dict(files), in_use)
