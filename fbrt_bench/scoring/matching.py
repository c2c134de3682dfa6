"""Which detections overlap which boxes, and the greedy matching that four protocols share.

Few pairs overlap by half, so everything after the search works on a short list of those.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fbrt_bench.data.split import Boxes, Floats, Ints, Mask

_PAIRS_AT_ONCE = 1 << 16


class Edges(NamedTuple):
    """Pairs of a detection and a box, with their overlap."""

    detection: Ints
    box: Ints
    overlap: Floats

    def take(self, rows: Mask | Ints) -> "Edges":
        """Some of the pairs."""
        return Edges(self.detection[rows], self.box[rows], self.overlap[rows])

    def last_resort(self, boxes: Mask) -> "Edges":
        """Reorder the pairs so that each detection tries these boxes last."""
        return self.take(np.argsort(2 * self.detection + boxes[self.box], kind="stable"))

    def are_first(self) -> Mask:
        """Whether each pair is the first of its detection."""
        first = np.ones(len(self.box), bool)
        first[1:] = self.detection[1:] != self.detection[:-1]
        return first


def pairs_in_groups(first: Ints, second: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Every (i, j) with `first[i] == second[j]`, in order, in pieces that stay in the cache."""
    order = np.argsort(second, kind="stable")
    low, high = (np.searchsorted(second[order], first, side) for side in ("left", "right"))
    ends = np.cumsum(high - low)
    cuts = np.searchsorted(ends, np.arange(0, ends.max(initial=0), _PAIRS_AT_ONCE), "right")
    for start, stop in pairwise([*np.unique(cuts).tolist(), len(first)]):
        counts = high[start:stop] - low[start:stop]
        rows = np.repeat(np.arange(start, stop), counts)
        shift = np.repeat(high[start:stop] - np.cumsum(counts), counts)
        yield rows, order[np.arange(len(rows)) + shift]


def find_edges(found: Boxes, truth: Boxes, least: float, crowds: Mask | None = None) -> Edges:
    """Pairs of one image and class that overlap by `least` or more.

    Overlap is IoU; with a crowd, it is the intersection over the detection's area. Pairs are
    sorted by detection, then by falling overlap, and the later box comes first in a tie.
    """
    b, b_area = truth.xyxy.T.copy(), truth.areas
    parts = [Edges(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    for rows, boxes in pairs_in_groups(_groups(found), _groups(truth)):
        piece = found.take(slice(start := rows[0], rows[-1] + 1))
        a, rows = piece.xyxy.T.copy(), rows - start
        width = np.minimum(a[2][rows], b[2][boxes]) - np.maximum(a[0][rows], b[0][boxes])
        near = np.flatnonzero(width > 0)
        rows, boxes = rows[near], boxes[near]
        height = np.minimum(a[3][rows], b[3][boxes]) - np.maximum(a[1][rows], b[1][boxes])
        shared, a_area = width[near] * height.clip(0), piece.areas[rows]
        whole = a_area + b_area[boxes] - shared
        whole = whole if crowds is None else np.where(crowds[boxes], a_area, whole)
        overlap = shared / np.where(whole > 0, whole, 1)
        edges = Edges(rows + start, boxes, overlap).take(overlap >= least)
        parts.append(edges.take(np.lexsort((-edges.box, -edges.overlap, edges.detection))))
    return Edges(*map(np.concatenate, zip(*parts, strict=True)))


def _groups(boxes: Boxes) -> Ints:
    return (boxes.image << 24) + boxes.label


def match_greedily(edges: Edges, threshold: float, crowds: Mask) -> Edges:
    """Match greedily: each detection in turn takes the first of its boxes that is still free.

    Detections go in the order of their numbers, and a crowd always stays free. To avoid a Python
    loop, each round settles every detection whose box no earlier detection can still take.
    """
    edges = edges.take(edges.overlap >= threshold)
    rounds, taken = [edges.take(np.empty(0, np.int64))], np.zeros(len(crowds), bool)
    while len(edges.box):
        earliest = np.full(len(crowds), edges.detection[-1])
        np.minimum.at(earliest, edges.box, edges.detection)
        first = edges.are_first()
        settled = first & ((earliest[edges.box] == edges.detection) | crowds[edges.box])
        rounds.append(edges.take(settled))
        taken[rounds[-1].box] = ~crowds[rounds[-1].box]
        done = settled[first][np.cumsum(first) - 1]
        edges = edges.take(np.flatnonzero(~(done | taken[edges.box])))
    return Edges(*map(np.concatenate, zip(*rounds, strict=True)))
