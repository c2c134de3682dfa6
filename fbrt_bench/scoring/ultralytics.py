"""The `ultralytics` protocol: the rules of Ultralytics' current validator, as of 8.4.190."""

import numpy as np

from fbrt_bench.data.split import Boxes, Mask, Split
from fbrt_bench.scoring import yolov8
from fbrt_bench.scoring.bootstrap import Bootstrap
from fbrt_bench.scoring.curves import Score
from fbrt_bench.scoring.detections import Detections
from fbrt_bench.scoring.matching import find_edges, match_greedily


def get_max_dets(split: Split) -> int:
    """Return the cap for each image: 300, or the most objects in one image if that is more."""
    object_counts = np.bincount(split.objects.image[~split.repeated])
    return int(object_counts.max(initial=yolov8.MAX_DETS))


def score(split: Split, detections: Detections, bootstrap: Bootstrap | None = None) -> Score:
    """Return AP as the mean over the classes that have objects."""
    max_dets = get_max_dets(split)
    return yolov8.score_like_validator(split, detections, bootstrap, max_dets, _match, "area")


def _match(detections: Detections, objects: Boxes) -> Mask:
    """Return (thresholds, detections): whether each, by falling score, gets an unmatched object."""
    candidates = find_edges(detections, objects, yolov8.THRESHOLDS[0])
    # Of two objects with the same IoU, the validator takes the first.
    order = np.lexsort((candidates.box, -candidates.overlap, candidates.detection))
    candidates, is_crowd = candidates.take(order), np.zeros(len(objects), bool)
    is_matched = np.zeros((len(yolov8.THRESHOLDS), len(detections)), bool)
    for row, threshold in zip(is_matched, yolov8.THRESHOLDS, strict=True):
        row[match_greedily(candidates, threshold, is_crowd).detection] = True
    return is_matched
