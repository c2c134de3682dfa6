"""Atomic writes, content digests and the per-user folders."""

import hashlib
import json
import logging
import os
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import platformdirs

DIGEST_LENGTH = 24
_PAUSES = (0.01, 0.03, 0.1, 0.3, 1, 3, 10)  # seconds
PathLike = str | os.PathLike[str]


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Open a file that appears at `path` whole, or not at all."""
    with atomic_path(path) as partial, partial.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def atomic_path(path: Path, suffix: str = "") -> Iterator[Path]:
    """Likewise for a library that writes by name, and may go by a suffix."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial{suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        _when_free(lambda: partial.replace(path))
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):  # as when the disk is full
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def remove(path: Path) -> None:
    """Remove a file, if it is there."""
    _when_free(lambda: path.unlink(missing_ok=True))


def _when_free(change: Callable[[], object]) -> None:
    """Windows refuses to replace or remove a file while a reader or a virus scanner has it open."""
    for pause in _PAUSES if sys.platform == "win32" else ():
        with suppress(PermissionError):
            change()
            return
        time.sleep(pause)
    change()


def write_atomically(path: Path, content: bytes) -> None:
    """Replace the file at `path` in one step."""
    with atomic_file(path) as file:
        file.write(content)


def digest_bytes(content: bytes) -> str:
    """Return the first 96 bits of the SHA-256 of some bytes, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


def digest(*parts: object) -> str:
    """Return a digest of JSON-like values, which does not depend on the order of their keys."""
    return digest_bytes(json.dumps(parts, sort_keys=True).encode())


def digest_path(path: Path) -> str:
    """Return a digest of a file's contents, or of the names and contents of a folder's files."""
    if not path.is_dir():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]
    return digest({child.name: digest_path(child) for child in path.glob("[!.]*")})


def file_state(path: Path) -> tuple[int, ...] | None:
    """Numbers that change whenever a file does, even if its modification time is put back."""
    try:
        state = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns


def disk_cached(
    kind: str, key: str, compute: Callable[[], bytes], *, afresh: bool = False
) -> bytes:
    """The result of `compute`, from the user's cache if it is there."""
    path = cache_folder() / kind / f"{key}.checked"
    if path.exists() and not afresh:
        check, _, content = path.read_bytes().partition(b"\n")
        if check == digest_bytes(content).encode():
            return content
        note_damaged_cache(path)
    content = compute()
    write_atomically(path, b"\n".join([digest_bytes(content).encode(), content]))
    return content


def disk_cached_json(
    kind: str, key: object, compute: Callable[[], object], *, afresh: bool = False
) -> Any:
    """Like `disk_cached`, for a key and a result that JSON can hold."""
    return json.loads(
        disk_cached(kind, digest(key), lambda: json.dumps(compute()).encode(), afresh=afresh)
    )


def note_damaged_cache(path: Path) -> None:
    """Warn that a cached file was damaged, because the user's disk may be failing."""
    logging.getLogger(__package__).warning("The cache %s is damaged, and is made again.", path)


def free_bytes(folder: Path) -> int:
    """Return the free space of the disk that holds a folder, or would hold it."""
    places = (folder.resolve(), *folder.resolve().parents)
    return shutil.disk_usage(next(place for place in places if place.exists())).free


def cache_folder() -> Path:
    """Return the folder of the caches, such as decoded images and dataset indexes."""
    return Path(os.environ.get("FBRT_BENCH_CACHE") or platformdirs.user_cache_dir("fbrt-bench"))


def datasets_folder() -> Path:
    """Where a dataset that a suite names is looked for."""
    return Path(os.environ.get("FBRT_BENCH_DATA") or platformdirs.user_data_dir("fbrt-bench"))
