"""Jobs that have no result yet: how far each has come, or why it failed."""

from pathlib import Path

from filelock import FileLock, Timeout

from fbrt_bench.files import digest, write_atomically
from fbrt_bench.spec.suite import DataReference
from fbrt_bench.store import manifest, migration
from fbrt_bench.store.folder import Store, read_json, write_json
from fbrt_bench.store.records import JobStatus


def paths_of(store: Store, request: manifest.Request, data: DataReference) -> list[Path]:
    """Return where a request's status is written, and then where format 1 wrote it."""
    places = [data if isinstance(data, str) else manifest.place_of(store, data)]
    places += [manifest.place_of(store, request.file)] if request.file else []
    earlier = migration.earlier_status_name(request.names[-1], data)
    return [store.root / "activity" / f"{n}.json" for n in (digest(request.name, *places), earlier)]


def read(path: Path) -> JobStatus | None:
    """Return a job's status, unless the job has finished or never began."""
    try:
        return read_json(path, JobStatus)
    except FileNotFoundError:
        return None


def find(store: Store, request: manifest.Request, data: DataReference) -> JobStatus | None:
    """Return the status of the job behind a request, if it has begun and has no result."""
    return next(filter(None, map(read, paths_of(store, request, data))), None)


def update(path: Path, **fields: object) -> None:
    """Change some fields of a job's status."""
    write_json(path, (read(path) or JobStatus()).model_copy(update=fields))


def write_log(store: Store, text: str) -> str:
    """Keep a failed job's log, and return its path within the results folder."""
    name = f"logs/{digest(text)}.log"
    write_atomically(store.root / name, text.encode(errors="replace"))
    return name


def is_held(lock: Path) -> bool:
    """Return whether a process holds a lock. The system releases the locks of a dead process."""
    try:
        if lock.exists():
            with FileLock(lock, blocking=False):
                pass
    except Timeout:
        return True
    except OSError:  # a folder that we may only read
        return False
    return False
