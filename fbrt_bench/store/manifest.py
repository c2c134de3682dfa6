"""The manifest: the records that each row's request was resolved to, and on which data.

A record's key depends on torch and the device. A request depends only on the suite and the code, so
through the manifest a results folder can be read without either.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from fbrt_bench.files import digest
from fbrt_bench.spec.suite import DataReference, Variant
from fbrt_bench.store import migration
from fbrt_bench.store.folder import Store, write_json
from fbrt_bench.store.provenance import now
from fbrt_bench.store.records import ManifestEntry


class Request:
    """What a row asks of one measure. Its entries differ in data, files and device."""

    def __init__(
        self,
        variant: Variant,
        parts: Sequence[object],
        revisions: Mapping[str, str],
        *,
        uses_weights: bool,
    ) -> None:
        self.variant, self.parts, self.revisions = variant, parts, revisions
        self.uses_weights = uses_weights
        self.file = variant.file or (variant.init if uses_weights else None)
        """The file whose contents the result depends on."""

    @cached_property
    def name(self) -> str:
        """The name of the folder that holds its entries."""
        variant = self.variant
        of_file: list[list[object]] = [
            [variant.origin, variant.numbering.changed(), variant.classes]
        ]
        of_file[0] += [variant.onnx.changed()] if variant.onnx else []
        revised = [dict(self.revisions)] if self.revisions else []
        return digest(*self.parts, *(of_file if self.file else []), *revised)

    @property
    def names(self) -> list[str]:
        """That name, and those that earlier versions gave the same request."""
        earlier = migration.earlier_requests(self.variant, self.parts, self.file)
        return [self.name, *([] if self.revisions else earlier)]

    def entries(self, store: Store) -> list[ManifestEntry]:
        """Return its entries, newest first."""
        found = read(store, self.names)
        if not found and self.variant.file and not (self.uses_weights or self.revisions):
            return migration.without_their_file(read(store, [digest(*self.parts)]))
        return found


def size_request(cost: Request) -> str:
    """Name the request for a row's count in a budget."""
    return digest("size", cost.name)


def record(store: Store, name: str, entry: ManifestEntry) -> None:
    """Make an entry the newest for a request."""
    newest = [other for other in read(store, [name]) if other.runtime == entry.runtime][:1]
    if [other.model_copy(update={"time": ""}) for other in newest] != [entry]:
        path = store.root / "manifest" / name / f"{digest(entry.model_dump(mode='json'))}.json"
        write_json(path, entry.model_copy(update={"time": now()}))


def read(store: Store, names: Sequence[str]) -> list[ManifestEntry]:
    """Return the entries of some requests, newest first."""
    folders = (store.read_folder(ManifestEntry, "manifest", name) for name in names)
    entries = [entry for folder in folders for entry in folder.values()]
    return sorted(entries, key=lambda entry: entry.time, reverse=True)


def place_of(store: Store, path: Path) -> str:
    """Return a digest of a path relative to the results folder, which survives moving a project."""
    with suppress(ValueError):  # on Windows, it may be on another drive
        path = Path(os.path.relpath(path, store.root))
    return digest(path.as_posix())


def whereabouts(store: Store, data: DataReference) -> dict[str, Any]:
    """Return the fields that find an entry when its dataset is absent. Paths become digests."""
    if isinstance(data, str):
        return {"named": data}
    return {"location": digest(str(data.resolve())), "place": place_of(store, data)}
