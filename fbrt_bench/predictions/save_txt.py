"""What Ultralytics writes under `save_txt`: YOLO's label rows, each followed by its score."""

from collections.abc import Sequence

import numpy as np

from fbrt_bench.data.images import known_sizes
from fbrt_bench.data.layouts.yolo_labels import around_polygon, to_pixels
from fbrt_bench.data.problems import raise_errors
from fbrt_bench.data.split import Ints, Split
from fbrt_bench.data.text_rows import File, read_rows
from fbrt_bench.errors import BadInputError
from fbrt_bench.predictions import ids
from fbrt_bench.scoring.detections import Detections
from fbrt_bench.spec.settings import ClassIds

_FORM = "class x y w h score, with the box's centre and sides as shares of the image"
_NO_SCORES = "the scores are missing, and AP needs them. Predict again with save_conf=True"


def is_its_form(files: Sequence[File]) -> bool:
    """Whether the first file's rows start with a whole number and four shares of an image."""
    for file in files:
        rows = read_rows([file], _FORM, 5, 5, lambda row: row[:5]).rows
        if len(rows):
            return bool((rows[:, 0] % 1 == 0).all() and (abs(rows[:, 1:] - 0.5) < 0.51).all())
    return False


def read_files(
    files: Sequence[File], images: Ints, split: Split, class_ids: ClassIds | None
) -> Detections:
    """Read the files of some images. A tracker's id after the score is ignored."""

    def shorten(row: list[float]) -> list[float] | None:
        return None if len(row) % 2 else [*around_polygon(row[:-1]), row[-1]]

    table = read_rows(files, _FORM, 6, 7, shorten)
    if table.problems and not len(table.rows):
        raise BadInputError(f"{table.problems[0].where}: {_NO_SCORES}.")
    table.reject(
        table.rows[:, 5] > 1, f"the score is above 1. If it is a tracker's id, {_NO_SCORES}"
    )
    table.require_whole(0, "class", 0, 2**31)
    table.require_sizes(3)
    raise_errors(table.problems)
    image = images[table.file]
    sizes = known_sizes(split)[image]
    for row in np.flatnonzero(~sizes.all(axis=1))[:1]:
        raise BadInputError(
            f"{table.where(row)}: its boxes are shares of the image, whose size is not known. "
            "Add the dataset's images."
        )
    found = Detections(
        xywh=to_pixels(table.rows[:, 1:5], sizes),
        score=table.rows[:, 5],
        label=table.rows[:, 0].astype(np.int64),
        image=image,
    )
    schemes = ids.class_schemes(split)
    chosen = [class_ids] if class_ids else [name for name in schemes if name.endswith("0")]
    return ids.match_classes(found, split, schemes, table.where, chosen)
