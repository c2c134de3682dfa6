"""The `uavdt` protocol: the rules of the official toolkit, with one class and one threshold."""

from dataclasses import replace

import numpy as np

from fbrt_bench.data.split import NO_CLASS, Split
from fbrt_bench.scoring.bootstrap import Bootstrap, Matched, RankedMatches
from fbrt_bench.scoring.curves import Ranking, Score
from fbrt_bench.scoring.detections import Detections
from fbrt_bench.scoring.matching import find_edges, match_greedily, pairs_in_groups

_THRESHOLD = 0.7


def score(split: Split, detections: Detections, bootstrap: Bootstrap | None = None) -> Score:
    """All-point AP and the highest recall at IoU 0.7, whatever the classes and with no cap."""
    found = detections.ranked()
    boxes, regions, ignored = found.xyxy, split.regions.xyxy, np.zeros(len(found), bool)
    for rows, areas in pairs_in_groups(found.image, split.regions.image):
        margins = (boxes[rows] - regions[areas]) * (1, 1, -1, -1)
        ignored[rows[(margins > 0).all(axis=1)]] = True
    found = found.where(~ignored)
    truth = replace(split.objects, label=np.zeros(len(split.objects), np.int64))
    edges = find_edges(replace(found, label=np.zeros(len(found), np.int64)), truth, _THRESHOLD)
    matches = match_greedily(edges, _THRESHOLD, crowds=np.zeros(len(truth), bool))
    ranking, hit = Ranking(found.score), np.ones(len(matches.box), bool)
    precision = ranking.precision_at_hits(matches.detection, hit)
    if bootstrap:
        curves = RankedMatches(ranking, found.image, truth.image, [Matched(matches.detection, hit)])
        bootstrap.add(NO_CLASS, curves, "area")
    return Score(
        {"ap": 100 * float(precision.sum()) / len(truth), "ar": 100 * len(hit) / len(truth)}
    )
