"""Scoring with pycocotools itself, avoiding the inputs that it gets wrong."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from fbrt_bench.data.split import Boxes, Floats, Split
from fbrt_bench.scoring.detections import Detections


def evaluate(
    split: Split, detections: Detections, max_dets: int, ranges: Sequence[tuple[float, float]]
) -> Floats:
    """(classes, sizes, AP or AR, IoU thresholds), with -1 where there is nothing to find."""
    truth, areas, crowds = split.with_crowds()
    found = detections.where(detections.label >= 0)
    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(
            _index(split, truth, area=areas, iscrowd=crowds),
            _index(split, found, area=found.areas, score=found.score),
            "bbox",
        )
        evaluation.params.maxDets, evaluation.params.areaRng = [max_dets], list(ranges)
        evaluation.evaluate()
        evaluation.accumulate()
    # Its own summary assumes a cap of 100, so read the arrays.
    ap, ar = evaluation.eval["precision"].mean(axis=1), evaluation.eval["recall"]
    return np.stack([ap, ar])[..., 0].transpose(2, 3, 0, 1)


def _index(split: Split, boxes: Boxes, **more: np.ndarray) -> Any:
    """Built directly, since `loadRes` fails on no results."""
    columns = {"image_id": boxes.image, "category_id": boxes.label, "bbox": boxes.xywh, **more}
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    index = COCO()
    index.dataset = {
        "images": [{"id": image} for image in range(len(split))],
        "categories": [{"id": label} for label in range(len(split.classes))],
        # From 1, since a match with annotation 0 would count as no match.
        "annotations": [dict(zip(columns, r, strict=True), id=n) for n, r in enumerate(rows, 1)],
    }
    index.createIndex()
    return index
