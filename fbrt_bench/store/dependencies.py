"""What a user's code depends on besides its own source: data files, packages and a fork's builder.

`run` finds the dependencies by running the code, and records them in the results directory. Other
commands compare those records with the files and packages that are present.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from fbrt_bench.files import digest, digest_path, disk_cached_json, file_state
from fbrt_bench.spec.suite import Variant
from fbrt_bench.store import migration
from fbrt_bench.store.folder import Store, write_json
from fbrt_bench.store.provenance import now
from fbrt_bench.store.records import Dependencies

_DIRECTORY = "dependencies"


def digest_dependency(path: Path) -> str | None:
    """Return the digest of a file or directory, or None if it is absent. Files are read once."""
    if path.is_dir():
        children = sorted(path.glob("[!.]*"))
        return digest({child.name: digest_dependency(child) for child in children})
    if not path.is_file():
        return None
    return str(
        disk_cached_json("indexes", [path.name, file_state(path)], lambda: digest_path(path))
    )


def get_package_version(name: str) -> str | None:
    """Return the version of the distribution `name`, or None if it is not installed."""
    return next((found.version for found in metadata.distributions(name=name)), None)


class DependencyIndex:
    """The recorded dependencies of one results directory, and those that this command found."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._traced: dict[tuple[str, Path], Dependencies] = {}

    def add(
        self,
        variant: Variant,
        *,
        files: Mapping[Path, str],
        packages: Mapping[str, str],
        kept_defaults: Iterable[str],
        builder: str | None,
        builder_files: Iterable[Path],
    ) -> None:
        """Set the current dependencies of `variant`, and give them a revision."""
        name, directory = _get_record_name(variant), _get_code_directory(variant)
        current = Dependencies(
            files=dict(sorted((_make_relative(p, directory), d) for p, d in files.items())),
            packages=dict(packages),
            kept_defaults=sorted(kept_defaults),
            builder=builder,
        )
        records = self._read_records(name)
        if not records and current == Dependencies():
            return
        state = current.get_state()
        revision: str | None = next((r.revision for r in records if r.get_state() == state), state)
        if not (records or current.kept_defaults) and migration.has_untracked_results(
            self._store, variant, [*files, *builder_files]
        ):
            revision = None
        self._traced[name, directory] = current.model_copy(update={"revision": revision})

    def get_revision(self, variant: Variant, builder: str | None) -> str | None:
        """Return the revision of the dependencies that are present. An absent one matches any."""
        name, directory = _get_record_name(variant), _get_code_directory(variant)
        if traced := self._traced.get((name, directory)):
            return traced.revision
        records = self._read_records(name)
        if not builder:  # a published library uses none of the results of a fork
            records = [record for record in records if not record.builder]
        matching = [r for r in records if r.builder == builder and _is_current(r, directory)]
        if not matching:
            return "unmatched" if records else None
        # A record without a file matches too, if the code reads that file only where it exists.
        return max(matching, key=lambda r: sum((directory / p).exists() for p in r.files)).revision

    def save(self, store: Store) -> None:
        """Record the dependencies that this command found as the newest in `store`."""
        for (name, _), record in self._traced.items():
            path = store.root / _DIRECTORY / name / f"{record.get_state()}.json"
            newest = [r.model_copy(update={"time": ""}) for r in self._read_records(name)[:1]]
            if newest != [record] or not path.exists():
                write_json(path, record.model_copy(update={"time": now()}))

    def _read_records(self, name: str) -> list[Dependencies]:
        """Return the records under `name`, newest first."""
        records = self._store.read_folder(Dependencies, _DIRECTORY, name).values()
        return sorted(records, key=lambda record: record.time, reverse=True)


def _is_current(record: Dependencies, directory: Path) -> bool:
    """Return whether each file and package of `record` is unchanged or absent."""
    return all(
        digest_dependency(directory / path) in (None, expected)
        for path, expected in record.files.items()
    ) and all(get_package_version(name) in (None, v) for name, v in record.packages.items())


def _get_record_name(variant: Variant) -> str:
    """Return a digest of the settings that determine which code runs, with which options."""
    settings = variant.settings
    model = None if variant.model_from_file else settings.model.changed()
    return digest(model, settings.train.changed()["box_loss"] if settings.train.codes else None)


def _get_code_directory(variant: Variant) -> Path:
    """Return the directory that recorded paths are relative to: that of the first Python file."""
    paths = (code.path.resolve().parent for code in variant.settings.codes if code.path)
    return next(paths, Path())


def _make_relative(path: Path, directory: Path) -> str:
    with suppress(ValueError):  # on Windows, `path` may be on another drive
        path = Path(os.path.relpath(path, directory))
    return path.as_posix()
