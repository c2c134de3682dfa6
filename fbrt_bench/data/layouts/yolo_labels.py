"""YOLO's label files, which Darknet's layout has too: one for each image, a row for each object."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from fbrt_bench.data import known
from fbrt_bench.data.images import SUFFIXES, ImageFiles, list_files
from fbrt_bench.data.layouts import subfolders, unique_names, with_usual_splits
from fbrt_bench.data.layouts.places import read_list
from fbrt_bench.data.problems import Problem
from fbrt_bench.data.split import Boxes, Dataset, Floats, Ints, Split
from fbrt_bench.data.text_rows import read_rows
from fbrt_bench.errors import AbsentDataError, BadInputError

_FORM = "class x y w h, with the box's centre and sides as shares of the image, or a polygon"
_SLACK = 0.01  # exports round, and so reach a little past the image
_NO_LABELS = (
    "classes",
    "train",
    "val",
    "valid",
    "test",
    "labels",
    "README.roboflow",
    "README.dataset",
)


def open_labels(
    file: Path,
    names: Sequence[str],
    sources: Mapping[str, Sequence[Path]],
    root: Path,
    *,
    keypoints: bool = False,
) -> Dataset:
    """Return the dataset whose splits are the folders or lists of images that `file` names."""
    if len(set(map(known.plain, names))) < len(names):
        raise BadInputError(f"{file}: two classes have the same name. Rename one.")
    dataset = known.describe(names, root)
    labels = [known.labels_by_name(dataset)[known.plain(name)] for name in names]
    read = partial(_read_split, classes=dataset.classes, labels=labels, keypoints=keypoints)
    readers = {name: partial(read, name, paths) for name, paths in sources.items()}
    return with_usual_splits(replace(dataset, readers=readers), readers)


def around_polygon(row: list[float]) -> list[float]:
    """Turn a row of a class and points into that of their upright bounding box."""
    (left, right), (top, bottom) = ((min(row[n::2]), max(row[n::2])) for n in (1, 2))
    return [row[0], (left + right) / 2, (top + bottom) / 2, right - left, bottom - top]


def to_pixels(shares: Floats, sizes: Ints) -> Floats:
    """Turn centres and sides, as shares of each box's image, into left, top, width and height."""
    centred = shares * np.tile(sizes, 2)
    return np.hstack([centred[:, :2] - centred[:, 2:] / 2, centred[:, 2:]])


def _images_in(source: Path, problems: list[Problem]) -> list[Path]:
    if source.is_dir():
        nested = (path for folder in subfolders(source) for path in _images_in(folder, problems))
        return [*list_files(source, SUFFIXES), *nested]
    if not source.is_file():
        raise AbsentDataError(f"{source}: there is no such folder. Correct the path that names it.")
    paths, warnings = read_list(source)
    problems += warnings
    return paths


def _labels_folder(images: Path) -> Path:
    """The folder's path with its last `images` changed to `labels`, or else the folder itself."""
    places = []
    for folder in (images, images.resolve()):  # a link's own labels come first
        for word in ("images", "JPEGImages"):
            before, found, after = f"{folder.as_posix()}/".rpartition(f"/{word}/")
            places += [Path(f"{before}/labels/{after}")] if found else []
        if places and places[0].is_dir():
            break
        places += [folder] if any(folder.glob("*.txt")) else []
    return next((place for place in places if place.is_dir()), places[0] if places else images)


def _read_split(
    name: str, sources: Sequence[Path], classes: tuple[str, ...], labels: list[int], keypoints: bool
) -> Split:
    problems: list[Problem] = []
    polygons: list[bool] = []

    def shorten(row: list[float]) -> list[float] | None:
        if keypoints:
            return row[:5]
        if len(row) % 2 == 0:
            return None
        polygons.append(True)
        return around_polygon(row)

    paths = list(dict.fromkeys(p for source in sources for p in _images_in(source, problems)))
    folder_of = cache(_labels_folder)
    wanted = [folder_of(path.parent) / f"{path.stem}.txt" for path in paths]
    present = {
        file.with_suffix(".txt"): file
        for folder in {file.parent for file in wanted}
        for file in list_files(folder, {".txt"})
    }
    labelled = np.flatnonzero([file in present for file in wanted])
    table = read_rows([present[wanted[index]] for index in labelled], _FORM, 5, 5, shorten)
    table.require_whole(0, "class", 0, len(labels) - 1)
    table.require_sizes(3)
    table.reject(abs(table.rows[:, 1:] - 0.5).max(1) > 0.5 + _SLACK, "a value is outside 0 to 1")
    table.keep(np.array(labels)[table.rows[:, 0].astype(np.int64)] >= 0)

    pictures, image = ImageFiles(paths), labelled[table.file]
    problems += [
        Problem(
            str(paths[i]), pictures.fault(i) if paths[i].exists() else "there is no such image."
        )
        for i in np.flatnonzero(~pictures.sizes.all(axis=1)).tolist()
    ]
    problems += [
        Problem(
            str(path), "it has no label file, which in this layout means no objects.", "warning"
        )
        for path, file in zip(paths, wanted, strict=True)
        if file not in present
    ]
    if all(source.is_dir() for source in sources):  # a list may leave images out on purpose
        cause = "it has no image, and is left out."
        alone = (f for f in sorted(present.keys() - set(wanted)) if f.stem not in _NO_LABELS)
        problems += [Problem(str(present[file]), cause, "warning") for file in alone]
    return Split(
        name=name,
        classes=classes,
        stems=unique_names(paths),
        pictures=pictures,
        objects=Boxes(
            xywh=to_pixels(table.rows[:, 1:], pictures.sizes[image]),
            label=np.array(labels)[table.rows[:, 0].astype(np.int64)],
            image=image,
        ),
        category_ids=dict(enumerate(labels)),
        upright=bool(polygons),
        problems=[*table.problems, *problems],
        place=table.where,
    )
