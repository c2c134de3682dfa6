"""Files that no result needs."""

import time
from collections.abc import Iterator
from pathlib import Path

from fbrt_bench.files import cache_folder
from fbrt_bench.store import job_status
from fbrt_bench.store.folder import Store, read_json
from fbrt_bench.store.records import Predictions, Training

CACHES = {
    "images": "decoded images",
    "indexes": "sizes and digests of images",
    **dict.fromkeys(("structures", "files", "recipes", "devices"), "notes"),
    **dict.fromkeys(("sizes", "paces", "probes", "forks", "versions", "traces"), "notes"),
}
"""The folders of the user's cache that are ours to empty."""

_NAME = "[0-9a-f]" * 24
_GRACE_SECONDS = 3600  # a running job writes some files a moment before the record that names them


def is_in_use(store: Store) -> bool:
    """Whether a job is running on a results folder."""
    return any(map(job_status.is_held, store.root.glob("locks/*.lock")))


def orphans(store: Store) -> Iterator[tuple[str, Path]]:
    """Yield each file of a results folder that no record refers to, with its kind."""
    newest = time.time() - _GRACE_SECONDS if is_in_use(store) else float("inf")
    return ((kind, path) for kind, path in _orphans(store.root) if path.stat().st_mtime < newest)


def _orphans(root: Path) -> Iterator[tuple[str, Path]]:
    trainings = {
        p.stem: read_json(p, Training) for p in root.glob(f"{Training.FOLDER}/{_NAME}.json")
    }
    predicted = {
        p.stem: read_json(p, Predictions) for p in root.glob(f"{Predictions.FOLDER}/{_NAME}.json")
    }
    weights = {r.weights for r in trainings.values()} | {r.weights for r in predicted.values()}
    notes = filter(None, map(job_status.read, root.glob(f"activity/{_NAME}.json")))
    logs = {root / note.log for note in notes if note.log}
    for path in root.rglob(f".{'[0-9a-f]' * 16}.partial"):
        yield "half-written files", path
    for path in root.glob(f"weights/{_NAME}.safetensors"):
        if path.stem not in weights:
            yield "weights that no record names", path
    for path in root.glob(f"{Predictions.FOLDER}/{_NAME}.safetensors"):
        if path.stem not in predicted:
            yield "predictions without a record", path
    for path in root.glob(f"checkpoints/{_NAME}.pt"):
        # One that is newer than its record belongs to a training that began again.
        record = root / Training.FOLDER / f"{path.stem}.json"
        if path.stem in trainings and path.stat().st_mtime <= record.stat().st_mtime:
            yield "checkpoints of finished trainings", path
    for path in root.glob(f"logs/{_NAME}.log"):
        if path not in logs:
            yield "logs of earlier failures", path


def caches() -> Iterator[tuple[str, Path]]:
    """Yield each file of the user's cache, with its kind."""
    for folder, kind in CACHES.items():
        for pattern in (f"{_NAME}*", ".*.partial"):
            for path in (cache_folder() / folder).glob(pattern):
                if path.is_file() and path.suffix != ".lock":
                    yield f"cache: {kind}", path
