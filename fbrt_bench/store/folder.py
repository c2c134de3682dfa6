"""A results folder. Files are written whole, so that several processes can share it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from fbrt_bench.errors import BadInputError, JobError
from fbrt_bench.files import PathLike, digest_bytes, digest_path, write_atomically
from fbrt_bench.store.migration import migrate, migrate_graph_cost
from fbrt_bench.store.records import FORMAT, CodeAlias, Cost, Predictions, Record, Speed, Stored


def read_json[S: Stored](path: PathLike, kind: type[S]) -> S:
    """Read a versioned file, refusing one that is damaged or from a later version."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        content = file.read()
    try:
        value = kind.model_validate_json(content)
        version = getattr(value, "format")  # noqa: B009
    except ValueError as error:
        version = int(found[1]) if (found := re.search(rb'"format": *(\d+)', content)) else 0
        if version <= FORMAT:
            cause = " ".join(line.strip() for line in str(error).splitlines()[:3])
            raise BadInputError(
                f"{path}: not a whole {kind.__name__.lower()} file ({cause}). "
                "Restore it, or remove it to have it made again."
            ) from error
    if version > FORMAT:
        raise BadInputError(f"{path}: written by a newer fbrt-bench. Upgrade to read it.")
    if isinstance(value, Cost):
        value = cast(S, migrate_graph_cost(value))
    return value if version == FORMAT else migrate(value)


def write_json(path: Path, value: Stored) -> None:
    """Write a file that `read_json` reads."""
    write_atomically(path, f"{value.model_dump_json(indent=1)}\n".encode())


def require_whole(path: Path, expected: str | None) -> Path:
    """Refuse a stored file whose digest is no longer that in its record."""
    if expected and digest_path(path) != expected:
        raise JobError(f"{path} is damaged. Restore it, or remove it to have it made again")
    return path


class Store:
    """Records by kind and key, and the files that go with them."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(root).expanduser()
        if self.root.exists() and not self.root.is_dir():
            raise BadInputError(f"--results {self.root}: this is a file. Give a folder.")

    def get[R: Record](self, kind: type[R], key: str | None) -> R | None:
        """The record under a key, if there is one."""
        try:
            return read_json(self._path(kind, key), kind) if key else None
        except FileNotFoundError:
            return None

    def has(self, kind: type[Record], key: str) -> bool:
        """Whether there is a record under a key, without reading it."""
        return os.path.exists(self._path(kind, key))  # noqa: PTH110

    def put(self, key: str, record: Record) -> None:
        """Store a record."""
        write_json(Path(self._path(type(record), key)), record)

    def read_folder[S: Stored](self, kind: type[S], *names: str) -> dict[str, S]:
        """Return the files of a subfolder, by their names without the suffix."""
        folder = os.sep.join([str(self.root), *names])  # noqa: PTH118
        try:
            files = [f for f in os.listdir(folder) if f.endswith(".json") and f[0] != "."]  # noqa: PTH208
        except FileNotFoundError:
            return {}
        return {file[:-5]: read_json(f"{folder}{os.sep}{file}", kind) for file in files}

    def sessions(self, key: str) -> dict[str, Speed]:
        """Every timing under a key, by session."""
        return self.read_folder(Speed, Speed.FOLDER, key)

    def best_session(self, rows: Sequence[Sequence[str]]) -> list[Speed | None]:
        """Timings of one session for rows that each have some speed keys.

        The session that covers most rows wins, then one that includes NMS, then the newest.
        """
        by_row = [{s: r for key in keys for s, r in self.sessions(key).items()} for keys in rows]
        sessions = {session: record for found in by_row for session, record in found.items()}

        def merit(session: str) -> tuple[int, bool, str]:
            return sum(session in found for found in by_row), sessions[session].end_to_end, session

        best = max(sessions, key=merit, default="")
        return [found.get(best) for found in by_row]

    def put_timing(self, key: str, record: Speed) -> None:
        """Add a timing to those under a key."""
        self.put(f"{key}/{record.session}", record)

    def put_alias(self, digest: str, alias: CodeAlias) -> None:
        """Keep the earlier digest of the user's class that has this one now."""
        write_json(self.root / "code" / f"{digest}.json", alias)

    def put_weights(self, content: bytes) -> str:
        """Store a weights file under its digest, and return that."""
        name = digest_bytes(content)
        write_atomically(self.weights_path(name), content)
        return name

    def weights_path(self, digest: str) -> Path:
        """Where the weights with a digest are kept."""
        return self.root / "weights" / f"{digest}.safetensors"

    def arrays_path(self, key: str) -> Path:
        """Where the detections of a predictions record are kept."""
        return self.root / Predictions.FOLDER / f"{key}.safetensors"

    def checkpoint_path(self, key: str) -> Path:
        """Where an unfinished training keeps its state."""
        return self.root / "checkpoints" / f"{key}.pt"

    def lock_path(self, key: str) -> Path:
        """The file that a process locks while it does a job."""
        return self.root / "locks" / f"{key}.lock"

    def redo_path(self, key: str) -> Path:
        """The empty file by which `--force` asks for a job again, until the job has finished."""
        return self.root / "redo" / key

    def _path(self, kind: type[Record], key: str) -> str:
        """As text, since making a Path takes about as long as reading a record."""
        return f"{self.root}{os.sep}{kind.FOLDER}{os.sep}{key}.json"
