"""UAVDT: sequences of frames, each sequence with one file of objects and one of ignored areas."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fbrt_bench.data.images import SUFFIXES, ImageFiles, list_files
from fbrt_bench.data.known import UAVDT
from fbrt_bench.data.layouts import absolute, subfolders
from fbrt_bench.data.problems import Problem
from fbrt_bench.data.split import NO_CLASS, Boxes, Dataset, Ints, Split, named_levels
from fbrt_bench.data.text_rows import File, TextRows, read_rows

SEQUENCE = re.compile(r"M\d{4}")
MAX_FRAME = 999_999
TEST_SEQUENCES = frozenset(
    {"M0203", "M0205", "M0208", "M0209", "M0403", "M0601", "M0602", "M0606", "M0701", "M0801"}
    | {"M0802", "M1001", "M1004", "M1007", "M1009", "M1101", "M1301", "M1302", "M1303", "M1401"}
)
# The one official sequence that is longer than its labels: its last labelled frame, and its length.
_OCCLUSION = {1: "none", 2: "large", 3: "medium", 4: "small"}
_PARTLY_LABELLED = {("M0207", 571): 885}
_FRAMES, _TOOLKIT = "UAV-benchmark-M", "UAV-benchmark-MOTD_v1.0"


class _Sequence(NamedTuple):
    name: str
    objects: Path
    ignored: Path
    frames: Path


def frame_stem(sequence: str, frame: int) -> str:
    """The name of a frame among those of all sequences."""
    return f"{sequence}_img{frame:06}"


def open_path(path: Path) -> Dataset | None:
    """The dataset, given the folder that holds its two archives' contents, or one of those."""
    root = absolute(path).parent if absolute(path).name in (_FRAMES, _TOOLKIT) else path
    sequences = _find_sequences(root)
    by_split = {
        name: [s for s in sequences if (s.name in TEST_SEQUENCES) == (name == "test")]
        for name in ("train", "test")
    }
    readers = {name: partial(_read_split, name, found) for name, found in by_split.items() if found}
    return replace(UAVDT, readers=readers) if readers else None


def _find_sequences(root: Path) -> list[_Sequence]:
    homes = [root, root / _FRAMES, root / _FRAMES / _FRAMES, root / "train", root / "test"]
    folders = {f.name: f for home in homes for f in subfolders(home) if SEQUENCE.fullmatch(f.name)}
    labels = {
        name: (folder / "gt/gt_whole.txt", folder / "gt/gt_ignore.txt")
        for name, folder in folders.items()
    }
    for toolkit in (root, root / _TOOLKIT, root / _TOOLKIT / _TOOLKIT):
        for file in toolkit.glob("GT/M????_gt_whole.txt"):
            labels[file.name[:5]] = file, file.with_name(f"{file.name[:5]}_gt_ignore.txt")
    if not any(objects.exists() for objects, _ in labels.values()):
        return []
    frames = {name: folders.get(name, root / _FRAMES / name) for name in labels}
    return [
        _Sequence(name, *labels[name], folder / "img1" if (folder / "img1").is_dir() else folder)
        for name, folder in sorted(frames.items())
    ]


def _read_split(name: str, found: list[_Sequence]) -> Split:
    way_out = f"Copy it from {_TOOLKIT}/GT, or remove the sequence."
    problems = [
        Problem(str(file), f"this file is missing. {way_out}")
        for sequence in found
        for file in (sequence.objects, sequence.ignored)
        if not file.exists()
    ]
    sequences = [s for s in found if s.objects.exists() and s.ignored.exists()]
    form = "frame,id,x,y,w,h,out-of-view,occlusion,class"
    objects = read_frames([sequence.objects for sequence in sequences], form, 9)
    objects.require_whole(8, "class", 1, len(UAVDT.classes))
    ignored = read_frames([sequence.ignored for sequence in sequences], "frame,id,x,y,w,h,...", 6)

    # Frames after a sequence's last label were never annotated; empty ones before it were.
    lengths = np.zeros(len(sequences), np.int64)
    np.maximum.at(lengths, objects.file, objects.rows[:, 0].astype(np.int64))
    ignored.keep(ignored.rows[:, 0] <= lengths[ignored.file])
    stems, paths, unlabelled = [], [], []
    for sequence, length in zip(sequences, lengths.tolist(), strict=True):
        on_disk = _frames_on_disk(sequence.frames)
        for frame in range(1, length + 1):
            stems.append(frame_stem(sequence.name, frame))
            paths.append(on_disk.get(frame) or sequence.frames / f"img{frame:06}.jpg")
        last = max(on_disk, default=_PARTLY_LABELLED.get((sequence.name, length), 0))
        unlabelled += [frame_stem(sequence.name, frame) for frame in range(length + 1, last + 1)]
        if last > length:
            cause = f"frames {length + 1} to {last} have no labels, and are left out."
            problems.append(Problem(str(sequence.objects), cause, "warning"))
    firsts = np.cumsum(lengths) - lengths
    return Split(
        name=name,
        classes=UAVDT.classes,
        stems=tuple(stems),
        pictures=ImageFiles(paths),
        objects=_sorted_boxes(objects, firsts, labelled=True),
        regions=_sorted_boxes(ignored, firsts, labelled=False),
        attributes={  # now that the table is in the boxes' order
            "occlusion": named_levels(objects.rows[:, 7], _OCCLUSION),
            "truncation": named_levels(objects.rows[:, 6], {1: "none", 2: "medium", 3: "small"}),
        },
        unlabelled=tuple(unlabelled),
        problems=[*objects.problems, *ignored.problems, *problems],
        place=objects.where,
    )


def read_frames(files: Sequence[File], form: str, fields: int) -> TextRows:
    """Rows that start with frame, id, x, y, w and h."""
    table = read_rows(files, form, fields, 10)
    table.require_whole(0, "frame", 1, MAX_FRAME)
    table.require_sizes(4)
    return table


def _frames_on_disk(folder: Path) -> dict[int, Path]:
    numbered = ((path.stem.removeprefix("img"), path) for path in list_files(folder, SUFFIXES))
    return {int(number): path for number, path in numbered if re.fullmatch(r"\d{1,6}", number)}


def _sorted_boxes(table: TextRows, firsts: Ints, *, labelled: bool) -> Boxes:
    """Sort a table by frame, in place, and return its boxes."""
    image = firsts[table.file] + table.rows[:, 0].astype(np.int64) - 1
    order = np.argsort(image, kind="stable")
    table.keep(order)
    label = table.rows[:, 8].astype(np.int64) - 1 if labelled else np.full(len(order), NO_CLASS)
    return Boxes(xywh=table.rows[:, 2:6], label=label, image=image[order])
