"""Folders and zips of text files: VisDrone submissions, and the UAVDT toolkit's detections."""

import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import BinaryIO

import numpy as np

from fbrt_bench.data.layouts import uavdt
from fbrt_bench.data.problems import raise_errors
from fbrt_bench.data.split import NO_CLASS, Split
from fbrt_bench.data.text_rows import File, read_rows
from fbrt_bench.errors import BadInputError
from fbrt_bench.predictions import ids, save_txt
from fbrt_bench.scoring.detections import Detections
from fbrt_bench.spec.settings import ClassIds


def read_folder(folder: File, split: Split, class_ids: ClassIds | None) -> Detections:
    """Read the text files of a folder. One that is missing or empty means no detections."""
    files = dict(_text_files(folder, any("/" in stem for stem in split.stems)))
    if not files:
        raise BadInputError(
            f"{folder}: there are no .txt files. Give the folder or file of predictions."
        )
    return read_files(files, split, class_ids)


def read_files(named: Mapping[str, File], split: Split, class_ids: ClassIds | None) -> Detections:
    """Read one file for each image, or one for each of UAVDT's sequences, by their names."""
    files, find = list(named.values()), ids.image_finder(split)
    images, stems = list(map(find, named)), [PurePath(file.name).stem for file in files]
    if all(map(uavdt.SEQUENCE.fullmatch, stems)) and set(images) == {None}:
        return _read_sequences(files, stems, split)
    first_of: dict[int, File] = {}
    for file, stem, image in zip(files, stems, images, strict=True):
        if image is None:
            raise ids.unknown_image(str(file), stem, split)
        if image != ids.UNLABELLED and first_of.setdefault(image, file) is not file:
            raise BadInputError(f"{first_of[image]} and {file} are of one image. Give one folder.")
    if save_txt.is_its_form(files):
        return save_txt.read_files(files, np.array(images), split, class_ids)
    table = read_rows(files, "x,y,w,h,score,category,-1,-1", 6, 8)
    table.require_sizes(2)
    table.require_whole(5, "category", 0, 2**31)
    raise_errors(table.problems)
    found = Detections(
        xywh=table.rows[:, :4],
        score=table.rows[:, 4],
        label=table.rows[:, 5].astype(np.int64),
        image=np.array(images, np.int64)[table.file],
    )
    # From 1 is the format's own numbering, unless a 0 speaks against it.
    chosen = class_ids or ("from1" if found.label.all() else None)
    schemes = ids.submission_schemes(split)
    return ids.match_classes(found, split, schemes, table.where, [chosen] if chosen else [])


def _text_files(folder: File, nested: bool) -> Iterator[tuple[str, File]]:
    """The text files here, or else deeper, each with its path from here."""
    entries: list[File] = [e for e in folder.iterdir() if not e.name.startswith((".", "__MACOSX"))]
    entries.sort(key=lambda entry: entry.name)
    files = [entry for entry in entries if entry.name.lower().endswith(".txt")]
    yield from ((file.name, file) for file in files)
    for inner in (entry for entry in entries if entry.is_dir() and (nested or not files)):
        yield from ((f"{inner.name}/{name}", file) for name, file in _text_files(inner, nested))


def _read_sequences(files: Sequence[File], names: Sequence[str], split: Split) -> Detections:
    table = uavdt.read_frames(files, "frame,id,x,y,w,h,score,...", 7)
    raise_errors(table.problems)
    frames = table.file * (uavdt.MAX_FRAME + 1) + table.rows[:, 0].astype(np.int64)
    distinct, first_rows, inverse = np.unique(frames, return_index=True, return_inverse=True)
    find, images = ids.image_finder(split), []
    for frame, row in zip(distinct.tolist(), first_rows.tolist(), strict=True):
        file, number = divmod(frame, uavdt.MAX_FRAME + 1)
        if (image := find(stem := uavdt.frame_stem(names[file], number))) is None:
            raise ids.unknown_image(table.where(row), stem, split)
        images.append(image)
    return Detections(
        xywh=table.rows[:, 2:6],
        score=table.rows[:, 6],
        label=np.full(len(frames), NO_CLASS),
        image=np.array(images, np.int64)[inverse],
        classless=True,
    )


def write_submission(detections: Detections, split: Split, file: BinaryIO) -> None:
    """Write a zip with one file an image, sorted, since the toolkit takes the first 500 lines."""
    if len(set(split.stems)) < len(split) or any(".." in s.split("/") for s in split.stems):
        raise BadInputError(
            "A submission needs a file for each image's name, and these names repeat or hold '..'. "
            "Write a .json file instead."
        )
    found = detections.ranked()
    starts = found.starts(len(split))
    categories = ids.ids_by_label(ids.submission_schemes(split)["from1"], split)
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for image, stem in enumerate(split.stems):
            own = found.take(slice(starts[image], starts[image + 1]))
            rows = np.column_stack([own.xywh, own.score, categories[own.label]]).tolist()
            lines = ("{!r},{!r},{!r},{!r},{!r},{:.0f},-1,-1\n".format(*row) for row in rows)
            archive.writestr(f"{stem}.txt", "".join(lines))
