"""Grouping a split's images that are not independent, such as the frames of one flight."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fbrt_bench.data.images import ImageFiles
from fbrt_bench.data.split import Dataset, Ints, SomePictures, Split
from fbrt_bench.spec.settings import GroupBy

_FRAME_NUMBER = re.compile(r"\d+(?=\D*$)")


class Groups(NamedTuple):
    """The units in which a split's images were collected."""

    unit: str
    """The name of one group, such as `flight`."""
    of_image: Ints
    """Each image's group, counted from 0."""
    names: Sequence[str]


def source_name(stem: str) -> str | None:
    """Return the NAME of an image that Roboflow exported as `NAME.rf.HASH`."""
    found = re.fullmatch(r"(.+?)\.rf\.[0-9A-Za-z]{8,}.*", stem)
    return found[1] if found else None


def group_images(dataset: Dataset, split: Split, group_by: GroupBy = "auto") -> Groups:
    """Group the images of `split` as `eval.group_by` describes, or else put each one alone.

    Roboflow's augmented copies of an image are always in one group.
    """
    sources = [source_name(stem) or stem for stem in split.stems]
    if group_by == "prefix" or (group_by == "auto" and dataset.group):
        prefixes = [source.partition("_")[0] for source in sources]
        names, of_image = np.unique(prefixes, return_inverse=True)
        if len(names) < len(split):
            return Groups(dataset.group or "name prefix", of_image, names.tolist())
    if group_by != "image" and dataset.name == "custom" and (groups := _infer_groups(split)):
        return groups
    if len(set(sources)) < len(set(split.stems)):
        names, of_image = np.unique(sources, return_inverse=True)
        return Groups("source image", of_image, names.tolist())
    return Groups("image", np.arange(len(split)), split.stems)


def _infer_groups(split: Split) -> Groups | None:
    """Group images by their directory, or else by their name without its frame number.

    A part of a split has the groups of the whole split, even if it holds only one of them.
    """
    images, indices = split.pictures, np.arange(len(split))
    while isinstance(images, SomePictures):
        indices = images.indices[indices]
        images = images.whole
    if not (isinstance(images, ImageFiles) and images.paths):
        return None
    parents = [path.parent.absolute() for path in images.paths]
    root = os.path.commonpath(set(parents))
    directories = {parent: parent.relative_to(root).as_posix() for parent in set(parents)}
    stems = [source_name(path.stem) or path.stem for path in images.paths]
    for unit, labels in (
        ("directory", [directories[parent] for parent in parents]),
        ("sequence", [_FRAME_NUMBER.sub("", stem) or "." for stem in stems]),
    ):
        # One group says nothing, and numbered files often share a name by chance.
        if 1 < len(set(labels)) <= len(set(zip(parents, stems, strict=True))) / 2:
            names, of_image = np.unique(np.array(labels)[indices], return_inverse=True)
            return Groups(unit, of_image, names.tolist())
    return None
