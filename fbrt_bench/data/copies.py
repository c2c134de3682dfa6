"""Images that two splits share: the same file, saved again or resized, or augmented by Roboflow."""

import filecmp
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from fbrt_bench.data.groups import source_name
from fbrt_bench.data.images import ImageFiles, files_of
from fbrt_bench.data.split import Ints, Pixels, Split
from fbrt_bench.errors import BadInputError
from fbrt_bench.files import disk_cached, disk_cached_json
from fbrt_bench.machine import usable_cores
from fbrt_bench.store.code_version import get_data_version

_VERSION = 1
_SIDE = 16  # of a thumbnail
_NEAR = 4.0  # the root mean square of two thumbnails' difference, in grey levels
_SAME = 24  # the most that any spot of two copies differs by
_NOISE = 0.25  # and how much their difference may vary, as a share of their own contrast
_DETAIL = 512  # at this side, a car that has moved between two frames still shows
_MISSES = 2  # a fixed camera has many near frames, and copies are the nearest


def find_copies(scored: Split, trained: Split) -> Ints:
    """Return pairs (n, 2) of a scored image and a training image that is a copy of it."""
    ours, theirs = files_of(scored), files_of(trained)
    if not (ours and theirs):
        return np.empty((0, 2), np.int64)
    digests = scored.pictures.digest, trained.pictures.digest
    key, compare = (
        ["copies", _VERSION, get_data_version(), digests],
        partial(_compare, ours, theirs, digests),
    )
    pairs = {tuple(pair) for pair in disk_cached_json("indexes", key, compare)}
    by_source = defaultdict(list)
    for index, stem in enumerate(trained.stems):
        by_source[source_name(stem)].append(index)
    by_source.pop(None, None)
    pairs |= {
        (n, i) for n, stem in enumerate(scored.stems) for i in by_source.get(source_name(stem), ())
    }
    return np.array(sorted(pairs), np.int64).reshape(-1, 2)


def _compare(
    ours: ImageFiles, theirs: ImageFiles, digests: tuple[str, str]
) -> list[tuple[int, int]]:
    small, others = _thumbnails(ours, digests[0]), _thumbnails(theirs, digests[1])
    lengths = (others**2).sum(axis=1)

    def copies_of(index: int) -> list[tuple[int, int]]:
        distances = (lengths - 2 * others @ small[index] + small[index] @ small[index]) / _SIDE**2
        near, found, misses = np.flatnonzero(distances <= _NEAR**2), [], 0
        for other in near[np.argsort(distances[near], kind="stable")].tolist():
            if _are_copies(ours, index, theirs, other):
                found.append((index, other))
            elif (misses := misses + 1) == _MISSES:
                break
        return found

    with ThreadPoolExecutor(usable_cores()) as pool:
        return [pair for pairs in pool.map(copies_of, range(len(small))) for pair in pairs]


def _thumbnails(files: ImageFiles, digest: str) -> np.ndarray:
    def thumbnail(index: int) -> bytes:
        try:
            return _grey(files.read(index, least_side=8 * _SIDE), (_SIDE, _SIDE)).tobytes()
        except BadInputError:  # which is reported once the image is needed
            return bytes(_SIDE**2)

    def compute() -> bytes:
        with ThreadPoolExecutor(usable_cores()) as pool:
            return b"".join(pool.map(thumbnail, range(len(files.paths))))

    content = disk_cached(
        "indexes", f"{digest}-thumbnails-v{_VERSION}-{get_data_version()}", compute
    )
    return np.frombuffer(content, np.uint8).reshape(-1, _SIDE**2).astype(np.float32) - 128


def _are_copies(ours: ImageFiles, index: int, theirs: ImageFiles, other: int) -> bool:
    """Compare two images at half the smaller one's size, where compression hardly shows."""
    import cv2

    if filecmp.cmp(ours.paths[index], theirs.paths[other], shallow=False):
        return True
    size = (np.minimum(ours.sizes[index], theirs.sizes[other]) // 2).clip(1, _DETAIL).tolist()
    try:
        first, second = (_grey(image, size) for image in (ours.read(index), theirs.read(other)))
    except BadInputError:
        return False
    smooth, other_smooth = (cv2.blur(image.astype(np.float32), (3, 3)) for image in (first, second))
    difference = smooth - other_smooth
    # Two views of open water differ little too, but by as much as either of them varies.
    return bool(np.abs(difference).max() <= _SAME and difference.std() < _NOISE * smooth.std())


def _grey(image: Pixels, size: tuple[int, int] | list[int]) -> Pixels:
    import cv2

    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return np.asarray(cv2.resize(grey, size, interpolation=cv2.INTER_AREA), np.uint8)
