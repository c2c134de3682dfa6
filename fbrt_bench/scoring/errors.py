"""What kind of error each detection is, and the AP50 that each kind costs (Bolya et al., 2020).

The ground truth, the cap and the matching are those of `coco` at IoU 0.5.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fbrt_bench.data.split import Boxes, Floats, Ints, Mask, Split
from fbrt_bench.scoring.bootstrap import Bootstrap, Matched, RankedMatches
from fbrt_bench.scoring.confusion import Confusion
from fbrt_bench.scoring.curves import Ranking, at_recall_levels
from fbrt_bench.scoring.detections import Detections
from fbrt_bench.scoring.matching import Edges, find_edges, match_greedily

KINDS = {
    "cls": "wrong class",
    "loc": "loose box",
    "both": "wrong class and loose box",
    "dupe": "duplicate",
    "bkg": "background",
    "miss": "missed object",
    "false_pos": "all false alarms",
    "false_neg": "all objects not found",
}
"""With their names for people. The last two each sum up several of the others."""

MATCH, BACKGROUND = 0.5, 0.1
_NONE = -1


@dataclass(frozen=True, eq=False)
class Matching:
    """A split's objects and a detector's output, matched."""

    split: Split
    found: Detections
    """By image and falling score, without those that lie on crowds."""
    edges: Edges
    """Every detection and object that overlap by `BACKGROUND`, whatever their classes."""
    object_of: Ints
    """For each detection: the object that it found, or -1."""

    @classmethod
    def of(cls, split: Split, detections: Detections, max_dets: int) -> "Matching":
        """Match at most `max_dets` detections for each image and class."""
        found, (truth, _, crowds) = _capped(detections, max_dets), split.with_crowds()
        choices = find_edges(found, truth, MATCH, crowds).last_resort(crowds)
        matches, object_of = match_greedily(choices, MATCH, crowds), np.full(len(found), _NONE)
        object_of[matches.detection] = matches.box
        kept = object_of < len(split.objects)
        found = found.where(kept)
        edges = find_edges(_classless(found), _classless(split.objects), BACKGROUND)
        return cls(split, found, edges, object_of[kept])

    @cached_property
    def hit(self) -> Mask:
        """For each detection: whether it found an object."""
        return np.asarray(self.object_of != _NONE)

    @cached_property
    def taken(self) -> Mask:
        """For each object: whether a detection found it."""
        return np.isin(np.arange(len(self.split.objects)), self.object_of)

    def above(self, threshold: float) -> "Matching":
        """Return the matching of the detections that score this or more, which is a part of it."""
        kept = self.found.score >= threshold
        edges = self.edges.take(kept[self.edges.detection])
        edges = edges._replace(detection=(np.cumsum(kept) - 1)[edges.detection])
        return Matching(self.split, self.found.where(kept), edges, self.object_of[kept])

    def mistakes_by_image(self) -> Ints:
        """Return each image's false alarms plus its objects that were not found."""
        wrong = [self.found.image[~self.hit], self.split.objects.image[~self.taken]]
        return np.bincount(np.concatenate(wrong), minlength=len(self.split))

    def confusion(self) -> Confusion:
        """Pair the hits first. Other detections then take the objects that are left."""
        objects, edges, none = self.split.objects, self.edges, len(self.split.classes)
        free = edges.take(~self.hit[edges.detection] & ~self.taken[edges.box])
        confused = match_greedily(free, MATCH, np.zeros(len(objects), bool))
        object_of = self.object_of.copy()
        object_of[confused.detection] = confused.box
        left = np.delete(objects.label, object_of[object_of != _NONE])
        true = np.append(np.append(objects.label, none)[object_of], left)
        predicted = np.append(self.found.label, np.full(len(left), none))
        return Confusion.of(self.split.classes, true, predicted)


def _capped(detections: Detections, max_dets: int) -> Detections:
    found = detections.where(detections.label >= 0).ranked()
    group = found.image * (found.label.max(initial=0) + 1) + found.label
    if np.bincount(group).max(initial=0) <= max_dets:
        return found
    order = np.argsort(group, kind="stable")
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order)) - np.searchsorted(group[order], group[order])
    return found.where(rank < max_dets)


def _classless(boxes: Boxes) -> Boxes:
    return replace(boxes, label=np.zeros_like(boxes.label))


class Errors:
    """The errors of a matching, by kind."""

    def __init__(self, matching: Matching) -> None:
        self._matching, found, objects = matching, matching.found, matching.split.objects
        edges = matching.edges.take(~matching.hit[matching.edges.detection])
        same = found.label[edges.detection] == objects.label[edges.box]
        own, own_overlap = _nearest(edges.take(same), len(found))
        other, other_overlap = _nearest(edges.take(~same), len(found))
        # The first test that a detection passes gives its kind.
        left, self.detections = ~matching.hit, dict[str, Mask]()
        tests = {
            "loc": (own != _NONE) & (own_overlap <= MATCH),
            "cls": other_overlap >= MATCH,
            "dupe": own_overlap > MATCH,
            "bkg": other_overlap <= BACKGROUND,
            "both": left,
        }
        for kind, passes in tests.items():
            self.detections[kind], left = left & passes, left & ~passes
        # Of the detections that a fix would match with one object, only the best becomes a hit.
        self._aim = np.where(
            self.detections["loc"], own, np.where(self.detections["cls"], other, _NONE)
        )
        hopeful = np.flatnonzero(~np.append(matching.taken, True)[self._aim])
        self._mended = np.zeros(len(found), bool)
        self._mended[hopeful[np.unique(self._aim[hopeful], return_index=True)[1]]] = True
        self.missed = ~matching.taken
        self.missed[self._aim[self._mended]] = False

    def counts(self) -> dict[str, int]:
        """Return how many errors there are of each kind."""
        found = self.detections | {"miss": self.missed}
        found |= {"false_pos": ~self._matching.hit, "false_neg": ~self._matching.taken}
        return {kind: int(found[kind].sum()) for kind in KINDS}

    def ap50_lost(self, bootstrap: Bootstrap | None = None) -> dict[str, float]:
        """Return how far AP50 would rise without each kind of error.

        A bootstrap gets AP50 as `ap`, and AP50 without each kind as `ap_KIND`.
        """
        before = self._ap50(None, bootstrap)
        return {kind: max(self._ap50(kind, bootstrap) - before, 0) for kind in KINDS}

    def _ap50(self, fixed: str | None, bootstrap: Bootstrap | None) -> float:
        precisions = []
        for label, curves in self._curves(fixed):
            envelope = curves.ranking.precision_at_hits(*curves.matches[0])
            objects = len(curves.objects)
            precisions.append(at_recall_levels(envelope, objects).mean() if objects else 0)
            if bootstrap and len(curves.images):
                bootstrap.add(label, curves, "levels", size=f"_{fixed}" if fixed else "")
            elif bootstrap and bootstrap.draws:
                present = (bootstrap.draws.count(curves.objects) > 0).astype(np.float64)
                bootstrap.add_metric(f"ap_{fixed}" if fixed else "ap", 0 * present, present)
        return 100 * float(np.mean(precisions)) if precisions else 0

    def _curves(self, fixed: str | None) -> Iterator[tuple[int, RankedMatches]]:
        """Each class that has objects, once one kind of error is fixed."""
        matching = self._matching
        found, objects, hit, label = (
            matching.found,
            matching.split.objects,
            matching.hit,
            matching.found.label,
        )
        kept, wanted = np.ones(len(found), bool), np.ones(len(objects), bool)
        if fixed in self.detections:
            mended = self.detections[fixed] & self._mended
            kept, hit = ~self.detections[fixed] | mended, hit | mended
            label = np.where(mended, objects.label[self._aim], label)
        elif fixed == "false_pos":
            kept = hit
        elif fixed:
            wanted = ~self.missed if fixed == "miss" else matching.taken
        order = self._by_score[kept[self._by_score]]
        for own in np.unique(objects.label).tolist():
            rows, images = (
                order[label[order] == own],
                objects.image[wanted & (objects.label == own)],
            )
            hits = np.flatnonzero(hit[rows])
            if len(rows) or len(images):
                matched = [Matched(hits, np.ones(len(hits), bool))]
                yield (
                    own,
                    RankedMatches(Ranking(found.score[rows]), found.image[rows], images, matched),
                )

    @cached_property
    def _by_score(self) -> Ints:
        return np.argsort(-self._matching.found.score, kind="stable")


def _nearest(edges: Edges, detections: int) -> tuple[Ints, Floats]:
    """For each detection: the object that it overlaps most or -1, and that overlap or 0."""
    first = edges.take(edges.are_first())
    box, overlap = np.full(detections, _NONE), np.zeros(detections)
    box[first.detection], overlap[first.detection] = first.box, first.overlap
    return box, overlap
