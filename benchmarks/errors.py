"""Time the error breakdown beside tidecv, which has to be installed for this.

    python benchmarks/errors.py DATA PREDICTIONS

The two alternate in one process. Each starts from boxes in memory, in its own form, and ends with
the AP50 that each kind of error costs.
"""

import sys
import time
from pathlib import Path

import numpy as np

from fbrt_bench.api.datasets import open_scored
from fbrt_bench.predictions.files import read_predictions
from fbrt_bench.scoring.errors import Errors, Matching
from fbrt_bench.spec.settings import Numbering

_NO_CAP = 30_000


def for_tide(objects, found):
    from tidecv import Data

    truth, results = Data("truth", max_dets=_NO_CAP), Data("results", max_dets=_NO_CAP)
    for data, add, boxes in (
        (truth, "add_ground_truth", objects),
        (results, "add_detection", found),
    ):
        scores = [boxes.score.tolist()] if boxes is found else []
        for row in zip(
            boxes.image.tolist(), boxes.label.tolist(), *scores, boxes.xywh.tolist(), strict=True
        ):
            getattr(data, add)(*row)
    return truth, results


def tide_errors(truth, results):
    from tidecv import TIDE

    tide = TIDE()
    tide.evaluate(truth, results, mode=TIDE.BOX)
    errors = tide.get_all_errors()
    return [*errors["main"]["results"].values(), *errors["special"]["results"].values()]


def main(data, predictions):
    split = open_scored(data, None)[1]
    found = read_predictions(Path(predictions), split, Numbering()).detections
    found, seconds = found.where(found.label >= 0), []
    for _ in range(3):
        given = for_tide(split.objects, found)
        start = time.perf_counter()
        ours = Errors(Matching.of(split, found, _NO_CAP)).ap50_lost()
        middle = time.perf_counter()
        theirs = tide_errors(*given)
        seconds.append((middle - start, time.perf_counter() - middle))
    apart = abs(np.subtract(list(ours.values()), theirs)).max()
    own, peer = np.median(seconds, axis=0)
    print(f"{len(found):,} detections: {own:.3f} s; tidecv: {peer:.2f} s; {peer / own:.1f}x")
    print(f"The figures are at most {apart:.3f} apart.")


if __name__ == "__main__":
    main(*sys.argv[1:])
