"""A split's images, decoded and scaled once into a file that is mapped into memory."""

import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from rich.filesize import decimal

from fbrt_bench.data.split import Ints, Pixels, Split
from fbrt_bench.errors import BadInputError
from fbrt_bench.files import (
    atomic_file,
    cache_folder,
    free_bytes,
    note_damaged_cache,
    write_atomically,
)
from fbrt_bench.machine import usable_cores
from fbrt_bench.store.code_version import get_data_version

GREY = 114
"""The pixel value around a scaled image, in training and in prediction."""
_IMAGES_IN_FLIGHT = 64


def scaled_sizes(sizes: Ints, long_side: int) -> Ints:
    """Return the widths and heights (n, 2) of images once they are scaled to a long side."""
    scaled: Ints = (sizes * (long_side / sizes.max(axis=1, keepdims=True))).round().astype(np.int64)
    return scaled.clip(1)


def scale_image(image: Pixels, long_side: int) -> Pixels:
    """An image scaled bilinearly to a long side."""
    import cv2

    [size] = scaled_sizes(np.array([image.shape[1::-1]]), long_side).tolist()
    return np.asarray(cv2.resize(image, size), np.uint8)


def bytes_to_write(split: Split, long_side: int) -> int:
    """Return the bytes that a split's cache still needs on disk."""
    needed = 3 * int(scaled_sizes(split.pictures.sizes, long_side).prod(axis=1).sum())
    return 0 if _path_of(split, long_side).exists() else needed


def require_room(images: Iterable[tuple[Split, int]]) -> None:
    """Refuse splits, each with its long side, whose caches would not fit on the disk."""
    caches = {_path_of(*both): bytes_to_write(*both) for both in images}
    if (needed := sum(caches.values())) and needed > (free := free_bytes(cache_folder())):
        raise BadInputError(
            f"The decoded images need {decimal(needed)} in {cache_folder()}, which has "
            f"{decimal(free)} free. Set FBRT_BENCH_CACHE to a folder on a larger disk, or make "
            "room with `fbrt-bench clean`."
        )


def _path_of(split: Split, long_side: int) -> Path:
    return (
        cache_folder() / "images" / f"{split.pictures.digest}-{long_side}-{get_data_version()}.rgb"
    )


def _checksum(path: Path) -> bytes:
    with path.open("rb") as file:
        blocks = iter(partial(file.read, 2**24), b"")
        return b"%08x" % reduce(lambda total, block: zlib.crc32(block, total), blocks, 0)


def _mapped(path: Path) -> Pixels:
    return np.asarray(np.memmap(path, np.uint8, mode="r"))


class ImageCache:
    """A split's images, scaled bilinearly to a long side. Making the cache decodes every image."""

    def __init__(
        self,
        split: Split,
        long_side: int,
        on_image: Callable[[], None] = lambda: None,
        *,
        verify: bool = False,
    ) -> None:
        """With `verify`, read the whole cache once, and rebuild it if its checksum is wrong."""
        self.path = path = _path_of(split, long_side)  # which names any image that has no size
        self.sizes = scaled_sizes(split.pictures.sizes, long_side)
        """(images, 2): width and height after scaling."""
        self._long_side = long_side
        self.starts = np.concatenate([[0], np.cumsum(3 * self.sizes.prod(axis=1))])
        """Where each image begins in `bytes`."""
        check = path.with_suffix(".crc")
        with FileLock(path.with_suffix(".lock")):
            made = path.exists() and check.exists()
            sound = made and path.stat().st_size == self.starts[-1]
            if not sound or (verify and _checksum(path) != check.read_bytes()):
                if made:
                    note_damaged_cache(path)
                self._write(split, path, on_image)
                write_atomically(check, _checksum(path))
        self.bytes = _mapped(path)

    def __getstate__(self) -> dict[str, Any]:
        """A loader's process maps the file itself, and is not sent gigabytes of pixels."""
        return {name: value for name, value in vars(self).items() if name != "bytes"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, bytes=_mapped(state["path"]))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> Pixels:
        width, height = self.sizes[index]
        return self.bytes[self.starts[index] : self.starts[index + 1]].reshape(height, width, 3)

    def _write(self, split: Split, path: Path, on_image: Callable[[], None]) -> None:
        def scale(index: int) -> Pixels:
            return scale_image(split.pictures.read(index), self._long_side)

        with atomic_file(path) as file, ThreadPoolExecutor(min(16, usable_cores())) as pool:
            for start in range(0, len(self), _IMAGES_IN_FLIGHT):
                for image in pool.map(scale, range(len(self))[start : start + _IMAGES_IN_FLIGHT]):
                    file.write(image.data)
                    on_image()
