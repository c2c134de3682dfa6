"""Pausing all of fbrt-bench's other work on a machine during a timing.

Each worker holds its own lock while it works. A worker that wants to time takes a shared lock, the
gate, and waits for the other workers' locks. The other workers check the gate between batches, and
pause until it is free.
"""

import platform
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from filelock import FileLock

from fbrt_bench.files import cache_folder, digest, remove
from fbrt_bench.store.job_status import is_held

_LOOK_SECONDS = 1.0


class TimingLock:
    """One worker's lock, and its access to the gate."""

    def __init__(self, settle: Callable[[], None]) -> None:
        """`settle` waits until the device has finished its queued work."""
        self._folder = cache_folder() / "machines" / digest(platform.node())
        self._path, self._gate = (
            self._folder / f"{secrets.token_hex(8)}.worker",
            self._folder / "gate",
        )
        self._own, self._settle, self._looked = FileLock(self._path), settle, time.monotonic()

    @contextmanager
    def shared(self) -> Iterator[None]:
        """Count as working during a block."""
        with FileLock(self._gate):
            self._own.acquire()
        try:
            yield
        finally:
            self._own.release()
            remove(self._path)

    def make_way(self) -> None:
        """Pause if another worker wants to time."""
        if time.monotonic() - self._looked > _LOOK_SECONDS:
            if is_held(self._gate):
                with self._at_the_gate():
                    pass
            self._looked = time.monotonic()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Have all other workers pause during a block."""
        with self._at_the_gate():
            for other in self._folder.glob("*.worker"):
                with FileLock(other):
                    remove(other)  # a living worker makes it again
            yield

    @contextmanager
    def _at_the_gate(self) -> Iterator[None]:
        self._settle()
        self._own.release()
        with FileLock(self._gate):
            try:
                yield
            finally:
                self._own.acquire()


def anyone_works() -> bool:
    """Whether a worker is alive on any machine that shares the user's cache."""
    return any(map(is_held, cache_folder().glob("machines/*/*")))
