"""Observing which data files a user's code reads and writes."""

import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePath
from types import CodeType
from typing import Any

from fbrt_bench.errors import BadInputError
from fbrt_bench.files import cache_folder
from fbrt_bench.spec.code import Code
from fbrt_bench.spec.code_sources import is_installed

_MONITORING_TOOL_ID = 4  # `sys.monitoring` reserves 0, 1, 2 and 5
_SYSTEM_DIRECTORIES = ("/dev", "/etc", "/proc", "/sys", "/usr/lib", "/usr/share")
_WRITE_FLAGS = os.O_WRONLY | os.O_CREAT
_open_listeners: list[Callable[[Path, bool], None]] = []


class FileAccesses:
    """The data files that the code in `codes` accessed, as absolute paths."""

    def __init__(self, codes: Sequence[Code]) -> None:
        self.read: set[Path] = set()
        self.written: set[Path] = set()
        paths = [source.path for code in codes for source in code.sources.values()]
        self.source_names = set(map(str, paths))
        """The `co_filename` of each of the user's modules."""
        self._source_paths = {path.resolve() for path in paths}
        self._excluded_directories = [
            Path(__file__).resolve().parents[1],
            cache_folder().resolve(),
            Path(sysconfig.get_path("stdlib")).resolve(),
            *map(Path, _SYSTEM_DIRECTORIES),
        ]

    def add_open(self, path: Path, is_write: bool) -> None:
        """Record an opened file, if a function of the user's is on the call stack."""
        frames = traceback.walk_stack(sys._getframe())
        if not any(frame.f_code.co_filename in self.source_names for frame, _ in frames):
            return
        if is_write:
            self.written.add(Path(os.path.realpath(path)))
        else:
            self.add_read(path)

    def add_read(self, path: str | PurePath) -> None:
        """Record `path` as read, if it is an existing file that no other part of a key covers."""
        if not os.path.isfile(path):  # noqa: PTH113
            return
        resolved = Path(path).resolve()
        is_code = resolved in self._source_paths or resolved.suffix == ".pyc"
        is_excluded = any(map(resolved.is_relative_to, self._excluded_directories))
        if not (is_code or is_excluded or is_installed(resolved)):
            # A symbolic link is kept, since it may later point to another file.
            self.read.add(Path(os.path.abspath(path)))  # noqa: PTH100

    def list_inputs(self) -> list[Path]:
        """Return the files that were read and not written."""
        return sorted(path for path in self.read if path.resolve() not in self.written)


@contextmanager
def trace_file_accesses(codes: Sequence[Code]) -> Iterator[FileAccesses]:
    """Record the files that `codes` access during the `with` block.

    Native libraries, such as safetensors and OpenCV, open files without an audit event. So a
    file also counts as read if its path is the first argument of a call in the user's code.
    """
    accesses, monitoring = FileAccesses(codes), sys.monitoring

    def record_call(code: CodeType, _offset: int, _callee: object, argument: object) -> object:
        if code.co_filename not in accesses.source_names:
            return monitoring.DISABLE
        if isinstance(argument, str | PurePath):
            accesses.add_read(argument)
        return None

    monitoring.use_tool_id(_MONITORING_TOOL_ID, "fbrt-bench")
    try:
        monitoring.register_callback(_MONITORING_TOOL_ID, monitoring.events.CALL, record_call)
        monitoring.set_events(_MONITORING_TOOL_ID, monitoring.events.CALL)
        with _listen_to_opens(accesses.add_open):
            yield accesses
    finally:
        monitoring.set_events(_MONITORING_TOOL_ID, monitoring.events.NO_EVENTS)
        monitoring.free_tool_id(_MONITORING_TOOL_ID)


@contextmanager
def reject_untracked_reads(codes: Sequence[Code], tracked: Collection[Path]) -> Iterator[None]:
    """Raise when `codes` open a file of the user's project that is not in or under `tracked`."""
    accesses, tracked = FileAccesses(codes), [path.resolve() for path in tracked]
    project_directories = {Path.cwd(), *(code.path.resolve().parent for code in codes if code.path)}

    def check_open(path: Path, is_write: bool) -> None:
        accesses.read.clear()
        accesses.add_open(path, is_write)
        for file in map(Path.resolve, accesses.list_inputs()):
            is_in_project = any(map(file.is_relative_to, project_directories))
            if is_in_project and not any(map(file.is_relative_to, tracked)):
                raise BadInputError(
                    f"{' or '.join(map(str, codes))} reads {file}, but not in its first forward "
                    "pass, so an edit of that file would go unnoticed. Read it in __init__, or "
                    "give its path or its directory's path as an option."
                )

    with _listen_to_opens(check_open):
        yield


@contextmanager
def _listen_to_opens(listener: Callable[[Path, bool], None]) -> Iterator[None]:
    """Call `listener(path, is_write)` before each `open` during the `with` block."""
    _install_audit_hook()
    _open_listeners.append(listener)
    try:
        yield
    finally:
        _open_listeners.remove(listener)


@cache
def _install_audit_hook() -> None:
    """Install the hook once, since Python cannot remove one."""

    def dispatch_open(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            for listener in _open_listeners:
                listener(Path(os.fsdecode(arguments[0])), bool(arguments[2] & _WRITE_FLAGS))

    sys.addaudithook(dispatch_open)
