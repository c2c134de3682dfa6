"""Our own stored form: 32-bit arrays in safetensors, with the names of images and classes."""

import json
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from fbrt_bench.data.split import Split
from fbrt_bench.errors import BadInputError
from fbrt_bench.predictions import ids
from fbrt_bench.scoring.detections import Detections

_METADATA_KEY = "fbrt_bench"


def to_bytes(detections: Detections, split: Split) -> bytes:
    """The contents of a file."""
    arrays = {
        "xywh": detections.xywh.astype(np.float32, order="C"),
        "score": detections.score.astype(np.float32),
        "label": detections.label.astype(np.int32),
        "image": detections.image.astype(np.int32),
    }
    names = {"images": split.stems, "classes": split.classes}
    return safetensors.numpy.save(arrays, {_METADATA_KEY: json.dumps(names)})


def read_stored(path: Path) -> tuple[Detections, dict[str, list[str]]]:
    """A file's detections as it numbers them, and the names behind the numbers."""
    try:
        with safetensors.safe_open(path, "np") as file:
            detections = Detections(
                xywh=file.get_tensor("xywh").astype(np.float64),
                score=file.get_tensor("score").astype(np.float64),
                label=file.get_tensor("label").astype(np.int64),
                image=file.get_tensor("image").astype(np.int64),
            )
            return detections, json.loads((file.metadata() or {})[_METADATA_KEY])
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise BadInputError(
            f"{path}: not a whole file of fbrt-bench's predictions. Give one from a results "
            "folder's predictions/, or remove this one to have it made again."
        ) from error


def read_arrays(path: Path, split: Split) -> Detections:
    """A file's detections, matched to a split by name."""
    found, names = read_stored(path)
    if tuple(names["classes"]) != split.classes:
        raise BadInputError(
            f"{path}: these are detections of {', '.join(names['classes'])}, but the dataset has "
            f"{', '.join(split.classes)}. Give the data that they were made on."
        )
    sound = np.isfinite(found.xywh).all(axis=1) & np.isfinite(found.score)
    for values, key in ((found.label, "classes"), (found.image, "images")):
        sound &= (values >= 0) & (values < len(names[key]))
    if not sound.all():
        raise BadInputError(f"{path}, [{sound.argmin()}]: a value is not finite or out of range.")
    if tuple(names["images"]) != split.stems:
        find = ids.image_finder(split)
        for stem in names["images"]:
            if find(stem) is None:
                raise ids.unknown_image(str(path), stem, split)
        found.image[:] = np.array([find(stem) for stem in names["images"]])[found.image]
    return found
