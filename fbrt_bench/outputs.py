"""What a command may replace: only a file of the kind that it writes, and none of its inputs."""

import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from fbrt_bench.errors import BadInputError
from fbrt_bench.files import atomic_path

DRAWN_BY_US = b"Drawn by fbrt-bench"
"""The comment in each image, video, figure and caption file that a command writes."""

_HEAD = 4096
_input_paths: ContextVar[list[Path] | None] = ContextVar("input_paths", default=None)


def _starts_like(pattern: bytes) -> Callable[[Path], bool]:
    def test(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(re.match(pattern, file.read(_HEAD), re.DOTALL))

    return test


def _holds(mark: bytes) -> Callable[[Path], bool]:
    return lambda path: mark in path.read_bytes()


def _ends_with_our_mark(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(DRAWN_BY_US)))
        return file.read() == DRAWN_BY_US


def _is_submission(path: Path) -> bool:
    """Return whether a zip is a submission. VisDrone's annotations differ in their last fields."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        rows = {name: archive.open(name).readline(_HEAD) for name in archive.namelist()}
        return all(n.endswith(".txt") and row[-7:] in (b"", b",-1,-1\n") for n, row in rows.items())
    return False


KINDS: dict[str, Callable[[Path], bool]] = {
    "results that fbrt-bench wrote": _starts_like(
        rb'\[\s*(\]|\{"image_id"[^{}]*"category_name"[^{}]*"score")'
    ),
    "a VisDrone submission": _is_submission,
    "a picture that `predict` drew": _starts_like(rb"\xff\xd8.*" + DRAWN_BY_US),
    "a video that `predict` drew": _ends_with_our_mark,
    "the boxes of a video": _starts_like(rb'\{"frame": 0, "seconds"'),
    "a figure that fbrt-bench drew": _holds(DRAWN_BY_US),
    "a figure's caption": _holds(DRAWN_BY_US),
    "a report": _holds(b"<h1>fbrt-bench report</h1>"),
    "a check's Markdown": _starts_like(rb"### (Passed|Failed): "),
    "a check's JUnit XML": _starts_like(rb'.*<testsuites name="fbrt-bench"'),
    # The entry `needs_nms` of its metadata, as protobuf encodes it.
    "an ONNX model that `export` wrote": _holds(b"\x0a\x09needs_nms\x12"),
}


@contextmanager
def protect_inputs() -> Iterator[None]:
    """Keep the outputs of a command from replacing any path that it passes to `register_inputs`."""
    token = _input_paths.set([])
    try:
        yield
    finally:
        _input_paths.reset(token)


def register_inputs(paths: Iterable[Path | None]) -> None:
    """Mark `paths` as inputs of the current `protect_inputs` block, if there is one."""
    if (registered := _input_paths.get()) is not None:
        registered.extend(filter(None, paths))


@contextmanager
def open_output(path: Path, kind: str, suffix: str = "") -> Iterator[Path]:
    """Yield a temporary path that ends in `suffix`, and then move that file to `path`.

    Every file that a command writes for its user passes through here, and so through the check.
    """
    require_replaceable(path, kind)
    with atomic_path(path, suffix) as temporary_path:
        yield temporary_path
        with temporary_path.open("ab") as file:
            os.fsync(file.fileno())


def write_output(path: Path, kind: str, content: bytes) -> None:
    """Write `content` to `path` through `open_output`."""
    with open_output(path, kind) as temporary_path:
        temporary_path.write_bytes(content)


def require_replaceable(path: Path, kind: str) -> None:
    """Refuse to write to a path that holds anything but an earlier output of this kind."""
    if blocked := next((p for p in path.parents if p.exists() and not p.is_dir()), None):
        raise BadInputError(f"{path}: {blocked} is a file, and not a folder. Give another name.")
    if not path.exists():
        return
    if any(other.exists() and path.samefile(other) for other in _input_paths.get() or ()):
        raise BadInputError(
            f"{path}: this is an input, so it was not overwritten. Give another name."
        )
    if not (path.is_file() and (path.stat().st_size == 0 or KINDS[kind](path))):
        raise BadInputError(
            f"{path}: this is not {kind}, so it was not overwritten. Give another name, or remove "
            "it."
        )
