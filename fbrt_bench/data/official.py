"""Whether data that has a known dataset's layout or classes really is that dataset.

`fingerprints.npz` has a 32-bit hash of each official image's boxes, and the mean colour and
contrast of some images. `tools/fingerprint_datasets.py` writes it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fbrt_bench.data import known
from fbrt_bench.data.images import ImageFiles
from fbrt_bench.data.split import Dataset, Split
from fbrt_bench.files import disk_cached_json, file_state

FINGERPRINTS = Path(__file__).with_name("fingerprints.npz")
_IMAGES_CHECKED = 8
_COLOUR_TOLERANCE = 2  # levels of 255; saving a JPEG again moves a mean by less than 1


def identify(dataset: Dataset, splits: Sequence[Split]) -> Dataset:
    """Rename the dataset after its folder, unless all these splits are the official data.

    The dataset keeps its classes, protocols and cap in either case.
    """
    if dataset.name not in known.KNOWN or all(_is_official(dataset, s.whole or s) for s in splits):
        return dataset
    assert dataset.location
    title = dataset.own_title or known.title_of(dataset.location)
    if dataset.name in known.plain(title):
        title += " (not recognised as the official data)"
    return replace(dataset, name="custom", title=title, official_counts={})


def label_hashes(split: Split) -> NDArray[np.uint32]:
    """Hash each image's objects, in whole pixels, whatever their order and repeats."""
    objects = split.objects.take(split.objects.areas > 0)  # converters differ over the others
    mixed = np.zeros(len(objects), np.uint64)
    for column in (*objects.xywh.round().astype(np.int64).T, objects.label):
        mixed = (mixed + column.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(29)
    pairs = np.unique(objects.image << 32 | (mixed >> np.uint64(32)).astype(np.int64))
    hashes = np.zeros(len(split), np.uint32)
    np.add.at(hashes, pairs >> 32, pairs.astype(np.uint32))
    return hashes


def colours_of(path: Path) -> list[float]:
    """Return an image's mean red, green and blue, and the deviation of its 8x8 blocks' means."""
    from PIL import Image

    try:
        with Image.open(path) as image:
            pixels = np.asarray(image.convert("RGB").reduce(8), np.float64)
    except OSError:  # the image is damaged, which `run` and `data check` report
        return [np.nan]
    return [*pixels.mean(axis=(0, 1)).tolist(), float(pixels.std())]


def _is_official(dataset: Dataset, split: Split) -> bool:
    held = {k: v for k, v in _fingerprints().items() if k.startswith(f"labels {dataset.name} ")}
    official = known.KNOWN[dataset.name].official_counts
    own = held.get(f"labels {dataset.name} {split.name}")
    if not held or (own is None and split.name in official):
        # We hold none of these labels. AI-TOD-v2 has no counts of its own, and AI-TOD's images.
        images, boxes = official.get(split.name, (0, 0))
        return len(split) == images and (len(split.objects) == boxes or not dataset.official_counts)
    hashes = label_hashes(split)
    among = np.concatenate([*held.values()]) if own is None else own
    return bool(np.isin(hashes, among).all()) and _has_official_images(dataset, split, hashes)


def _has_official_images(dataset: Dataset, split: Split, hashes: NDArray[np.uint32]) -> bool:
    """Compare the colours of the images that are present, to detect a foggy or darkened copy."""
    keys, colours = (_fingerprints().get(f"{part} {dataset.name}") for part in ("keys", "colours"))
    if keys is None or colours is None or not isinstance(split.pictures, ImageFiles):
        return True
    checkable = np.flatnonzero(np.isin(hashes, keys) & split.pictures.sizes.all(axis=1))
    for index in checkable[:: len(checkable) // _IMAGES_CHECKED + 1].tolist():
        path = split.pictures.paths[index]
        found = disk_cached_json(
            "indexes", [path.name, file_state(path)], partial(colours_of, path)
        )
        if not np.abs(colours[keys == hashes[index]][0] - found).max() <= _COLOUR_TOLERANCE:
            return False
    return True


@cache
def _fingerprints() -> dict[str, np.ndarray]:
    with np.load(FINGERPRINTS) as arrays:
        return dict(arrays)
