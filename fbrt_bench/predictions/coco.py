"""COCO results JSON, and Ultralytics' `predictions.json`, which has other ids in the same form."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, BinaryIO, NotRequired, TypedDict

import numpy as np
from pydantic import Field, FiniteFloat, TypeAdapter

from fbrt_bench.data.json_files import BoxFile
from fbrt_bench.data.problems import list_errors
from fbrt_bench.data.split import Ints, Split
from fbrt_bench.errors import BadInputError
from fbrt_bench.predictions import ids
from fbrt_bench.scoring.detections import Detections
from fbrt_bench.spec.settings import Numbering


class _Result(TypedDict):
    image_id: int | str
    category_id: Annotated[int, Field(ge=-(2**31), le=2**31)]
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    score: FiniteFloat
    file_name: NotRequired[str]
    category_name: NotRequired[str]


_FORM = "{image_id, category_id, bbox, score}"
_COLUMNS = {"image_id": object, "category_id": np.int64, "bbox": float, "score": float}
_COLUMNS |= {"file_name": object, "category_name": object}


@cache
def _shape() -> TypeAdapter[list[_Result]]:
    return TypeAdapter(list[_Result])


def read_results(path: Path, split: Split, numbering: Numbering) -> Detections:
    """Read a list of results."""
    file = BoxFile(path, _shape(), _COLUMNS)
    if not isinstance(file.content, list):
        raise BadInputError(f"{path}: it must hold a list of {_FORM}.")
    results, faults = file.read(file.content, "")
    if faults:
        raise BadInputError(f"{list_errors(faults)}\nThe file must hold a list of {_FORM}.")
    del file

    def where(row: int) -> str:
        return f"{path}, [{row}]"

    for row in np.flatnonzero((results["bbox"][:, 2:] < 0).any(axis=1))[:1]:
        raise BadInputError(f"{where(row)}: a side is negative. A bbox is [x, y, width, height].")
    image, by_id = _match_images(results, split, numbering, where)
    found = Detections(
        xywh=results["bbox"], score=results["score"], label=results["category_id"], image=image
    )
    if not numbering.class_ids and all(names := results["category_name"].tolist()):
        return replace(found, label=ids.match_names(names, split, where))
    # Results that use the dataset's image ids are in COCO's own form, and use its class ids.
    chosen = numbering.class_ids or ("dataset" if by_id else None)
    return ids.match_classes(
        found, split, ids.class_schemes(split), where, [chosen] if chosen else []
    )


def _match_images(
    results: dict[str, Any], split: Split, numbering: Numbering, where: ids.Where
) -> tuple[Ints, bool]:
    """Each result's image, and whether only the dataset's ids explain the file."""
    places: dict[tuple[int | str, str | None], int] = {}
    keys = zip(results["image_id"], results["file_name"], strict=True)
    inverse = np.fromiter((places.setdefault(key, len(places)) for key in keys), np.int64)
    find, distinct = ids.image_finder(split), list(places)
    # Ultralytics writes a stem that is all digits as a number, which loses its leading zeros.
    digits = [stem for stem in (*split.stems, *split.unlabelled) if stem.isdecimal()]
    numbered = {int(stem): find(stem) for stem in digits}
    numbered = numbered if len(numbered) == len(digits) else {}
    own = {str(id_): index for index, id_ in enumerate(split.image_ids or ())}

    def by_name(id_: int | str, file_name: str | None) -> int | None:
        if file_name or isinstance(id_, str):
            return find(file_name or str(id_))
        return numbered.get(id_)

    readings = {
        "name": [by_name(*key) for key in distinct],
        "dataset": [own.get(str(id_)) for id_, _ in distinct],
    }
    if numbering.image_ids:
        readings = {numbering.image_ids: readings[numbering.image_ids]}
    fitting = {name: found for name, found in readings.items() if None not in found}
    if not fitting:
        place = min(readings.values(), key=lambda found: found.count(None)).index(None)
        key = distinct[place]
        error = ids.unknown_image(where(int(np.argmax(inverse == place))), key[0], split)
        if isinstance(key[0], int) and not own:
            raise BadInputError(f"{error} If these are a COCO file's ids, give that as the data.")
        raise error
    if len({tuple(found) for found in fitting.values()}) > 1:
        raise BadInputError(
            f"{where(0)}: image_id could be the dataset's id or the image's file name, and the two "
            "differ. Pass --image-ids dataset or name (`image_ids:` in a suite's row)."
        )
    images = np.array(next(iter(fitting.values())), np.int64)
    return images[inverse], list(fitting) == ["dataset"]


def write_results(detections: Detections, split: Split, file: BinaryIO) -> None:
    """Write results with the dataset's ids; if it has none, with names and classes from 1."""
    images = split.image_ids or split.stems
    schemes = ids.class_schemes(split)
    categories = ids.ids_by_label(schemes.get("dataset", schemes["from1"]), split).tolist()
    columns = (detections.image, detections.label, detections.xywh, detections.score)
    file.write(b"[")
    for row, (image, label, bbox, score) in enumerate(zip(*columns, strict=True)):
        result = {
            "image_id": images[image],
            "category_id": categories[label],
            "category_name": split.classes[label],
            "bbox": bbox.tolist(),
            "score": score,
        }
        file.write(f"{',' if row else ''}\n{json.dumps(result)}".encode())
    file.write(b"\n]\n")
