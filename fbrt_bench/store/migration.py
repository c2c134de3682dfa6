"""Reading what earlier versions wrote: format 1 up to 0.3.0, and format 2 since.

Nothing is rewritten: values are brought up to date as they are read.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from fbrt_bench.files import digest
from fbrt_bench.spec.code import Code
from fbrt_bench.spec.code_sources import MAIN
from fbrt_bench.spec.profiles import DEMO_DATA
from fbrt_bench.spec.suite import DataReference, Suite, Variant
from fbrt_bench.store.records import CodeAlias, Cost, ManifestEntry, Record, Stored, Training

if TYPE_CHECKING:
    from fbrt_bench.store.folder import Store


def migrate[S: Stored](value: S) -> S:
    """Return a value of format 1 as today's code expects it."""
    if isinstance(value, Cost) and not value.stages:  # 0.1.0 did not count by stage
        return value.model_copy(update={"outdated": True})
    if isinstance(value, ManifestEntry):
        return value.model_copy(update=_data_of(value))
    return value


def _data_of(entry: ManifestEntry) -> dict[str, object]:
    """Convert an entry's data. Format 1 stored only a path's last part, and went by class names."""
    if not entry.folder:
        return {"named": entry.dataset}
    folders = {".yaml": entry.title, ".yml": entry.title, ".json": f"{entry.title}/annotations"}
    path = Path("..", folders.get(Path(entry.folder).suffix.lower(), ""), entry.folder)
    fields: dict[str, object] = {"place": digest(path.as_posix())}
    official = all(split.complete for split in entry.splits.values())
    says_so = entry.dataset in "".join(filter(str.isalnum, entry.folder.lower()))
    if entry.dataset not in ("custom", DEMO_DATA) and not (official or says_so):
        fields |= {"dataset": "custom", "title": entry.folder}
    return fields


def earlier_requests(variant: Variant, parts: Sequence[object], file: Path | None) -> list[str]:
    """Format 1 filed a row that has a file under the names of the row and the file."""
    if not file:
        return []
    names: list[object] = []
    if variant.file:
        names += [variant.name, variant.file.name, variant.numbering.changed()]
    if variant.classes or variant.init:
        names += [variant.classes, variant.name, variant.init and variant.init.name]
    return [digest(*parts, *names)]


def without_their_file(entries: list[ManifestEntry]) -> list[ManifestEntry]:
    """Keep the entries of 0.1.0, which filed the cost of loaded weights under their model alone."""
    return [entry for entry in entries if "curves" not in entry.model_fields_set]


def has_untracked_results(store: "Store", variant: Variant, files: Sequence[Path]) -> bool:
    """Return whether `store` has results of `variant` that predate the tracking of dependencies.

    They count only if all of `files` are older than the results.
    """
    settings, times = variant.settings, []
    model, box_loss = settings.model.changed(), settings.train.changed().get("box_loss")
    records: list[Cost | Training] = [
        record
        for record in store.read_folder(Training, Training.FOLDER).values()
        if not settings.train.codes or record.train.get("box_loss") == box_loss
    ]
    if not settings.train.codes:
        records += store.read_folder(Cost, Cost.FOLDER).values()
    for record in records:
        if _is_before_0_6(record) and (variant.model_from_file or record.model == model):
            times.append(datetime.fromisoformat(record.provenance.time).timestamp())
    return bool(times) and all(path.stat().st_mtime < min(times) for path in files)


def get_head(entry: ManifestEntry) -> str:
    """Return the head behind an entry of a model that has both. Before 0.6 it was one-to-one."""
    return entry.head or "one-to-one"


def migrate_graph_cost(cost: Cost) -> Cost:
    """Mark the cost of an ONNX graph from before 0.6 as outdated, and empty it if it is wrong.

    Those versions gave a graph with unsorted nodes 0 GFLOPs, and too many params.
    """
    if not (cost.folded and _is_before_0_6(cost)):
        return cost
    values = {} if cost.values.get("gflops") == 0 else cost.values
    return cost.model_copy(update={"values": values, "outdated": True})


def _is_before_0_6(record: Record) -> bool:
    version = record.provenance.versions["fbrt-bench"].split(".")[:2]
    return tuple(map(int, version)) < (0, 6)


def earlier_status_name(request: str, data: DataReference) -> str:
    """Format 1 filed a job's status under the last names of its dataset's path."""
    if isinstance(data, Path):
        data = "/".join(data.resolve().parts[-2 if data.suffix else -1 :])
    return digest(request, data)


def with_earlier_code(suite: Suite, store: "Store", writing_to: "Store | None" = None) -> Suite:
    """Give users' classes the digests that format 1 stored their results under, if it did.

    The pairing is written down, since the next comment in a file would lose it.
    """

    @cache
    def earlier_digest(code: Code) -> str:
        alias = _alias_of(code, store)
        if alias and writing_to and code.digest not in writing_to.read_folder(CodeAlias, "code"):
            writing_to.put_alias(code.digest, alias)
        return alias.digest if alias else code.digest

    return suite.with_code(lambda code: replace(code, digest=earlier_digest(code)))


def _alias_of(code: Code, store: "Store") -> CodeAlias | None:
    """Find a class's digest in format 1, which covered only its own file's text.

    So the digest is used only if the modules that the file imports are older than the results.
    """
    aliases = store.read_folder(CodeAlias, "code")
    if code.digest in aliases or not code.sources:
        return aliases.get(code.digest)
    alias = CodeAlias(name=code.name, digest=digest(code.sources[MAIN].text.rstrip()))
    written = f"{alias.name}@{alias.digest}".encode()
    times = [
        datetime.fromisoformat(record.provenance.time).timestamp()
        for kind in (Cost, Training)
        for path in store.root.glob(f"{kind.FOLDER}/[!.]*.json")
        if written in path.read_bytes() and (record := store.get(kind, path.stem))
    ]
    imported = [s.path for module, s in code.sources.items() if module != MAIN and s.text]
    changed = max((path.stat().st_mtime for path in imported), default=0)
    return alias if times and changed < min(times) and alias not in aliases.values() else None
