"""Image files: their sizes, their pixels and a digest of their contents."""

import os
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fbrt_bench.data.deep_images import to_bytes
from fbrt_bench.data.problems import Problem
from fbrt_bench.data.split import Ints, Mask, Pictures, Pixels, SomePictures, Split
from fbrt_bench.errors import AbsentDataError, BadInputError
from fbrt_bench.files import digest, digest_bytes, digest_path, disk_cached_json, file_state
from fbrt_bench.limits import IMAGE_PIXELS
from fbrt_bench.machine import usable_cores
from fbrt_bench.store.code_version import get_data_version

SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"})
UNREADABLE = (
    "this image cannot be decoded: it is damaged, cut short or not an image. "
    "Replace it, or remove it together with any annotations."
)
_TOO_LARGE = (
    f"this image has more than the limit of {IMAGE_PIXELS // 10**6} megapixels. Cut it into tiles."
)
_MISSING = "this image has annotations but is not there. Add it, or remove its annotations."
VIDEOS = (".mp4", ".mov", ".avi", ".mkv", ".m4v", ".mpg", ".mpeg", ".mts", ".ts", ".webm", ".wmv")
_OTHER_IMAGES = (".heic", ".heif", ".dng", ".raw", ".cr2", ".nef", ".arw", ".jxl")
_EXIF_ORIENTATION, _TIFF_BITS = 0x0112, 258
_SIDEWAYS = (5, 6, 7, 8)


def list_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """A folder's files with these suffixes in any case, by stem, without hidden ones."""
    names = os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208
    parts = sorted(name.rpartition(".") for name in names if not name.startswith("."))
    return [folder / "".join(name) for name in parts if f".{name[2].lower()}" in suffixes]


class ImageFiles:
    """Image files, some of which may be missing. A header is cached until its file changes."""

    def __init__(self, paths: Sequence[Path], declared: Ints | None = None) -> None:
        self.paths = paths
        self.declared = declared
        self._contents: list[str] = []

    @cached_property
    def sizes(self) -> Ints:
        """(images, 2): width and height once upright; zeros for a missing or unreadable file."""
        return self._headers[:, :2]

    @cached_property
    def deep(self) -> Mask:
        """Whether each image has more than 8 bits a channel."""
        return np.asarray(self._headers[:, 2] > 0)

    @cached_property
    def _headers(self) -> Ints:
        return np.array(self._for_each("headers", _read_header), np.int64).reshape(-1, 3)

    @cached_property
    def digest(self) -> str:
        """Return a digest of the images' contents, in order."""
        for problem in self.problems():
            raise (BadInputError if any(self._states) else AbsentDataError)(str(problem))
        self._contents = self._for_each("contents", digest_path)
        return digest(self._contents, "stretched") if self.deep.any() else digest(self._contents)

    def read(self, index: int, least_side: int = 0) -> Pixels:
        """One image's pixels, upright. With a `least_side`, they may be reduced to about that."""
        if not 0 < self.sizes[index].prod() <= IMAGE_PIXELS:
            raise BadInputError(f"{self.paths[index]}: {self.fault(index)}")
        content = self.paths[index].read_bytes()
        touched = self._contents and file_state(self.paths[index]) != self._states[index]
        if touched and digest_bytes(content) != self._contents[index]:  # as a queued job may find
            raise BadInputError(
                f"{self.paths[index]}: it has changed since the command began. Run it again."
            )
        # A JPEG decodes much faster at a half, a quarter or an eighth of its size.
        reducible = least_side and content.startswith(b"\xff\xd8")
        fitting = (n for n in (8, 4, 2) if reducible and self.sizes[index].min() >= n * least_side)
        reduction = next(fitting, 1)
        pixels = _decode(content, deep=self.deep[index], reduction=reduction)
        if pixels is None or pixels.shape[1::-1] != tuple(-(-self.sizes[index] // reduction)):
            raise BadInputError(f"{self.paths[index]}: {UNREADABLE}")
        return pixels

    def problems(self) -> Iterator[Problem]:
        """Find the problems that show without decoding. A missing image stops only training."""
        areas = self.sizes.prod(axis=1)
        for index in np.flatnonzero((areas == 0) | (areas > IMAGE_PIXELS)).tolist():
            where = str(self.paths[index])
            missing = self._states[index] is None
            yield (
                Problem(where, _MISSING, "warning")
                if missing
                else Problem(where, self.fault(index))
            )
        if self.declared is not None:
            known = self.sizes.all(axis=1) & self.declared.all(axis=1)
            differing = known & (self.sizes != self.declared).any(axis=1)
            for index in np.flatnonzero(differing).tolist():
                real, stated = ("{}x{}".format(*s[index]) for s in (self.sizes, self.declared))
                yield Problem(
                    str(self.paths[index]),
                    f"this image is {real} when upright, but is annotated as {stated}. "
                    "Use the image that was annotated, without an EXIF rotation.",
                )

    def fault(self, index: int) -> str:
        """Why an image cannot be read."""
        too_large = self.sizes[index].prod() > IMAGE_PIXELS
        return _TOO_LARGE if too_large else other_format(self.paths[index]) or UNREADABLE

    @cached_property
    def _states(self) -> list[tuple[int, ...] | None]:
        return [file_state(path) for path in self.paths]

    def _for_each(self, kind: str, function: Callable[[Path], Any]) -> list[Any]:
        def compute() -> list[Any]:
            with (
                warnings.catch_warnings(action="ignore"),
                ThreadPoolExecutor(usable_cores()) as pool,
            ):
                return list(pool.map(function, self.paths))

        key = kind, get_data_version(), [path.name for path in self.paths], self._states
        return list(disk_cached_json("indexes", key, compute))


def files_of(split: Split) -> ImageFiles | None:
    """Return a split's image files, unless its pictures are generated."""

    def files(pictures: Pictures) -> ImageFiles | None:
        if not isinstance(pictures, SomePictures):
            return pictures if isinstance(pictures, ImageFiles) else None
        whole = files(pictures.whole)
        return whole and ImageFiles([whole.paths[index] for index in pictures.indices])

    return files(split.pictures)


def count_deep(split: Split) -> int:
    """Return how many of a split's images have more than 8 bits a channel."""
    return int(files.deep.sum()) if (files := files_of(split)) else 0


def known_sizes(split: Split) -> Ints:
    """Return each image's size, from its annotations if the file is not there; else zeros."""
    sizes, files = split.pictures.sizes, split.pictures
    declared = files.declared if isinstance(files, ImageFiles) else None
    return sizes if declared is None else np.where(sizes > 0, sizes, declared)


def other_format(path: Path) -> str | None:
    """Say why a file is not read, if its name shows that it is a video or a rarer kind of image."""
    if (suffix := path.suffix.lower()) in VIDEOS:
        return "this is a video, and only images are read. Save its frames as images first."
    if suffix in _OTHER_IMAGES:
        return f"{suffix} images are not read. Convert them to JPEG, PNG or TIFF."
    return None


def _read_header(path: Path) -> tuple[int, int, bool]:
    """An image's width and height once upright, and whether it is deep."""
    from PIL import Image

    try:
        with Image.open(path) as image:
            (width, height), exif = image.size, Image.Exif()
            exif.load(image.info.get("exif", b""))  # getexif() would decode a whole PNG
            bits = np.max(getattr(image, "tag_v2", {}).get(_TIFF_BITS, 8))
            deep = bool(bits > 8) or (image.format == "PNG" and ";16" in str(image.tile))
    except Image.DecompressionBombError:  # its limit is just above ours, and it keeps the size
        return IMAGE_PIXELS, IMAGE_PIXELS, False
    except (OSError, SyntaxError):  # Pillow has no mode for a TIFF of several float channels
        tiff = path.suffix.lower() in (".tif", ".tiff") and path.is_file()
        pixels = _decode(path.read_bytes(), deep=True) if tiff else None
        return (0, 0, False) if pixels is None else (pixels.shape[1], pixels.shape[0], True)
    sideways = exif.get(_EXIF_ORIENTATION) in _SIDEWAYS
    return (height, width, deep) if sideways else (width, height, deep)


def _decode(content: bytes, *, deep: bool, reduction: int = 1) -> Pixels | None:
    import cv2

    reduced = {
        2: cv2.IMREAD_REDUCED_COLOR_2,
        4: cv2.IMREAD_REDUCED_COLOR_4,
        8: cv2.IMREAD_REDUCED_COLOR_8,
    }
    flags = (
        cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
        if deep
        else reduced.get(reduction, cv2.IMREAD_COLOR_RGB)
    )
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags) if content else None
    if pixels is None:
        return None
    if deep:
        return to_bytes(pixels)
    return np.asarray(
        cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if reduction > 1 else pixels, np.uint8
    )
