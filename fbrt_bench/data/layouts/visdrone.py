"""VisDrone2019-DET in its original layout: `<split>/images/*.jpg`, `<split>/annotations/*.txt`."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from fbrt_bench.data.images import SUFFIXES, ImageFiles, list_files
from fbrt_bench.data.known import VISDRONE
from fbrt_bench.data.layouts import absolute, subfolders
from fbrt_bench.data.problems import Problem
from fbrt_bench.data.split import Boxes, Dataset, Split, named_levels
from fbrt_bench.data.text_rows import read_rows

_FORM = "x,y,w,h,score,category,truncation,occlusion"
_OTHERS = len(VISDRONE.classes) + 1  # category 0 is an ignored region; neither is scored


def open_path(path: Path) -> Dataset | None:
    """The dataset, given its root or the folder of one split."""
    own = next((folder for folder in (path, path / path.name) if _is_split(folder)), None)
    if own:
        own = absolute(own)
        root = own.parent.parent if own.parent.name == own.name else own.parent
        siblings = find_splits(root) if _split_name(own) in VISDRONE.official_counts else {}
        splits = siblings | {_split_name(own): own}
    elif not (splits := find_splits(path)):
        return None
    readers = {name: partial(read_split, folder, name) for name, folder in splits.items()}
    return replace(VISDRONE, readers=readers, chosen_split=_split_name(own) if own else None)


def find_splits(root: Path) -> dict[str, Path]:
    """Split folders by name. Unzipping often repeats a folder's name inside it."""
    folders = (f for child in subfolders(root) for f in (child / child.name, child))
    return {_split_name(folder): folder for folder in folders if _is_split(folder)}


def _is_split(folder: Path) -> bool:
    return any((folder / "annotations").glob("*.[tT][xX][tT]"))


def _split_name(folder: Path) -> str:
    return folder.name.lower().removeprefix(f"{VISDRONE.title.lower()}-")


def read_split(folder: Path, name: str) -> Split:
    """Read the split in a folder."""
    files = list_files(folder / "annotations", {".txt"})
    stems = tuple(file.stem for file in files)
    paths, problems = _pair_images(folder, stems)
    table = read_rows(files, _FORM, 8, 8)
    table.require_sizes(2)
    table.require_whole(4, "score", 0, 1)
    table.require_whole(5, "category", 0, _OTHERS)
    score, category = table.rows[:, 4], table.rows[:, 5].astype(np.int64)
    boxes = Boxes(xywh=table.rows[:, :4], label=category - 1, image=table.file)
    real = (category > 0) & (category < _OTHERS)
    table.keep(real & (score > 0))
    return Split(
        name=name,
        classes=VISDRONE.classes,
        stems=stems,
        pictures=ImageFiles(paths),
        objects=boxes.take(real & (score > 0)),
        regions=boxes.take(category == 0),
        waived=boxes.take(real & (score == 0)),
        attributes={
            "occlusion": named_levels(table.rows[:, 7], {0: "none", 1: "partial", 2: "heavy"}),
            "truncation": named_levels(table.rows[:, 6], {0: "none", 1: "partial"}),
        },
        problems=[*table.problems, *problems],
        place=table.where,
    )


def _pair_images(folder: Path, stems: tuple[str, ...]) -> tuple[list[Path], list[Problem]]:
    """Each annotation file's image, or where it would be."""
    found: dict[str, Path] = {}
    problems, labelled = [], set(stems)
    for path in list_files(folder / "images", SUFFIXES):
        stem = path.stem
        if found.setdefault(stem, path) is not path:
            problems.append(Problem(str(path), f"{found[stem].name} has the same name. Keep one."))
        elif stem not in labelled:
            way_out = "Add the file, empty if the image has no objects, or remove the image."
            problems.append(Problem(str(path), f"there is no annotations/{stem}.txt. {way_out}"))
    return [found.get(stem) or folder / "images" / f"{stem}.jpg" for stem in stems], problems
