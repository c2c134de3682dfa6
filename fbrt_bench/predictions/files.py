"""Reading and writing predictions in the format that a path's kind names."""

import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fbrt_bench.data.split import Split
from fbrt_bench.errors import BadInputError
from fbrt_bench.limits import check_size
from fbrt_bench.outputs import open_output, require_replaceable
from fbrt_bench.predictions import arrays, coco, ids, text
from fbrt_bench.predictions.fit import check_boxes
from fbrt_bench.scoring.detections import Detections
from fbrt_bench.spec.settings import Numbering

_WRITERS = {".json": coco.write_results, ".zip": text.write_submission}
_KINDS = {".json": "results that fbrt-bench wrote", ".zip": "a VisDrone submission"}


class ReadPredictions(NamedTuple):
    """A file's detections, and notes for the user on how they were read."""

    detections: Detections
    notes: list[str]


def read_predictions(path: Path, split: Split, numbering: Numbering) -> ReadPredictions:
    """Read any detector's output on a split."""
    found = _read(path, split, numbering)
    labelled, notes = found.image != ids.UNLABELLED, []
    if unlabelled := int((~labelled).sum()):
        notes.append(f"{path}: {unlabelled:,} detections on unlabelled frames are left out.")
    found = found.where(labelled)
    check_boxes(found, split, path)
    if empty := len(split) - np.count_nonzero(np.bincount(found.image)):
        notes.append(f"{path}: {empty:,} of the {len(split):,} images have no detections.")
    return ReadPredictions(found, notes)


def _read(path: Path, split: Split, numbering: Numbering) -> Detections:
    if path.is_dir():
        return text.read_folder(path, split, numbering.class_ids)
    if not path.exists():
        raise BadInputError(f"{path}: there is no such file or folder of predictions.")
    check_size(path)
    match path.suffix.lower():
        case ".json":
            return coco.read_results(path, split, numbering)
        case ".safetensors":
            return arrays.read_arrays(path, split)
        case ".txt":
            return text.read_files({path.name: path}, split, numbering.class_ids)
        case ".zip":
            try:
                with zipfile.ZipFile(path) as archive:
                    return text.read_folder(zipfile.Path(archive), split, numbering.class_ids)
            except zipfile.BadZipFile as error:
                raise BadInputError(f"{path}: not a whole zip file ({error}).") from error
    raise BadInputError(f"{path}: give a folder or .zip of text files, .json or .safetensors.")


def check_writable(path: Path) -> None:
    """Refuse a path whose suffix names no format, or that holds a file of another kind."""
    if path.suffix.lower() not in _WRITERS:
        raise BadInputError(
            f"{path}: end it in .json (COCO results) or .zip (VisDrone submission)."
        )
    require_replaceable(path, _KINDS[path.suffix.lower()])


def write_predictions(detections: Detections, split: Split, path: Path) -> None:
    """Write COCO results or a VisDrone submission."""
    with open_output(path, _KINDS[path.suffix.lower()]) as partial, partial.open("wb") as file:
        _WRITERS[path.suffix.lower()](detections, split, file)
