"""Layouts with a file for each image, whose objects carry their class's name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fbrt_bench.data import known
from fbrt_bench.data.images import SUFFIXES, ImageFiles, list_files
from fbrt_bench.data.layouts import unique_names, with_usual_splits
from fbrt_bench.data.problems import Problem
from fbrt_bench.data.split import Boxes, Dataset, Split
from fbrt_bench.errors import BadInputError
from fbrt_bench.files import disk_cached_json, file_state


class NamedBox(NamedTuple):
    """An object, with its place in its file."""

    name: str
    xyxy: Sequence[float]
    difficult: bool
    where: str
    occluded: bool = False
    truncated: bool = False


@dataclass
class LabelFile:
    """What one image's file holds."""

    boxes: list[NamedBox] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    size: tuple[int, int] = (0, 0)
    image_name: str = ""


class LabelledImage(NamedTuple):
    """A label file, and the folder of its image."""

    file: Path
    images: Path


def open_files(
    root: Path,
    splits: Mapping[str, Sequence[LabelledImage]],
    read: Callable[[Path], LabelFile],
    *,
    upright: bool = False,
) -> Dataset:
    """Return the dataset whose classes are the names in all its files, in alphabetical order."""
    read, files = cache(read), sorted({one.file for split in splits.values() for one in split})

    def find_names() -> list[str]:
        return sorted({box.name for file in files for box in read(file).boxes})

    states = [(file.name, file_state(file)) for file in files]
    names = disk_cached_json("indexes", ["classes", states], find_names)
    spellings: dict[str, str] = {}
    for name in names:
        if spellings.setdefault(known.plain(name), name) != name:
            raise BadInputError(
                f"{root}: its labels have both '{spellings[known.plain(name)]}' and '{name}'. "
                "Spell the class in one way."
            )
    dataset = known.describe(names, root)
    readers = {n: partial(_read_split, n, s, read, dataset, upright) for n, s in splits.items()}
    notes = _images_without_labels([one for split in splits.values() for one in split], read)
    return with_usual_splits(replace(dataset, readers=readers, notes=notes), readers)


def _read_split(
    name: str,
    labelled: Sequence[LabelledImage],
    read: Callable[[Path], LabelFile],
    dataset: Dataset,
    upright: bool,
) -> Split:
    contents, labels = [read(one.file) for one in labelled], known.labels_by_name(dataset)
    listed = cache(lambda folder: {path.stem: path for path in list_files(folder, SUFFIXES)})
    paths = [
        listed(folder).get(file.stem) or folder / (content.image_name or f"{file.stem}.jpg")
        for (file, folder), content in zip(labelled, contents, strict=True)
    ]
    found = [box for content in contents for box in content.boxes]
    xyxy = np.array([box.xyxy for box in found], np.float64).reshape(-1, 4)
    label_of = cache(lambda text: labels[known.plain(text)])
    boxes = Boxes(
        xywh=np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]]),
        label=np.array([label_of(box.name) for box in found], np.int64),
        image=np.repeat(np.arange(len(contents)), [len(content.boxes) for content in contents]),
    )
    broken = ~(np.isfinite(xyxy).all(axis=1) & (boxes.xywh[:, 2:] >= 0).all(axis=1))
    cause = "a corner is not finite, or its box ends before it starts. Correct or remove it."
    problems = [problem for content in contents for problem in content.problems]
    problems += [Problem(found[row].where, cause) for row in np.flatnonzero(broken).tolist()]
    sound, difficult = ~broken & (boxes.label >= 0), np.array([b.difficult for b in found], bool)
    rows = np.flatnonzero(sound & ~difficult)
    flagged = np.array([(b.occluded, b.truncated) for b in found], bool).reshape(-1, 2)[rows]
    return Split(
        name=name,
        classes=dataset.classes,
        stems=unique_names(paths),
        pictures=ImageFiles(paths, np.array([c.size for c in contents], np.int64).reshape(-1, 2)),
        objects=boxes.take(rows),
        crowds=boxes.take(sound & difficult),
        attributes={
            name: np.where(flags, "yes", "no")
            for name, flags in zip(("occlusion", "truncation"), flagged.T, strict=True)
            if flags.any()
        },
        upright=upright,
        problems=problems,
        place=lambda row: found[rows[row]].where,
    )


def _images_without_labels(
    labelled: Sequence[LabelledImage], read: Callable[[Path], LabelFile]
) -> list[Problem]:
    """Return a warning for each image that lies among a dataset's and is in no split."""
    stems = {(folder, file.stem) for file, folder in labelled}
    folders = dict.fromkeys(folder for _, folder in labelled)
    alone = [p for f in folders for p in list_files(f, SUFFIXES) if (f, p.stem) not in stems]
    named = {read(one.file).image_name for one in labelled} if alone else set()
    cause = "it has no label file or is in no split's list, and is left out."
    return [Problem(str(path), cause, "warning") for path in alone if path.name not in named]
