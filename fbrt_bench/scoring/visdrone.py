"""The `visdrone` protocol: the rules of the official toolkit."""

import numpy as np

from fbrt_bench.data.split import Boxes, Floats, Ints, Mask, Split
from fbrt_bench.errors import BadInputError
from fbrt_bench.scoring.bootstrap import Bootstrap, Matched, RankedMatches
from fbrt_bench.scoring.curves import Ranking, Score, Values, by_threshold
from fbrt_bench.scoring.detections import Detections
from fbrt_bench.scoring.matching import find_edges, match_greedily

MAX_DETS = 500
_THRESHOLDS = 0.5 + 0.05 * np.arange(10)  # to the last bit: whole-pixel IoUs land exactly on them
_RECALL_CAPS = (1, 10, 100, MAX_DETS)


def score(split: Split, detections: Detections, bootstrap: Bootstrap | None = None) -> Score:
    """AP and AR. A class counts once for every image that has it."""
    ranked = detections.ranked()
    kept = _outside_regions(split, (split.objects, split.waived, ranked))
    objects, waived, found = (
        split.objects.take(kept[0]),
        split.waived.take(kept[1]),
        ranked.where(kept[2]),
    )
    found, truth = found.where(found.rank < MAX_DETS), objects.joined(waived)
    is_waived, rank = np.arange(len(truth)) >= len(objects), found.rank
    figures, weights = {}, []
    for label in np.unique(truth.label).tolist():
        rows, boxes = found.label == label, truth.label == label
        curves = _match(found.take(rows), truth.take(boxes), is_waived[boxes])
        hits = np.concatenate([matched[hit] for matched, hit in curves.matches])
        within = {f"ar{cap}": hits[rank[rows][hits] < cap] for cap in _RECALL_CAPS}
        ap = [curves.ranking.precision_at_hits(*matched).sum() for matched in curves.matches]
        recalled = [len(some) / len(_THRESHOLDS) for some in within.values()]
        figures[label] = np.array([*ap, *recalled]) / len(curves.objects)
        weights.append(len(np.unique(curves.objects)))
        if bootstrap:
            _resample(bootstrap, label, curves, within)
    overall = np.average(list(figures.values()), axis=0, weights=weights) if figures else None
    return Score(
        _named(overall), {name: _named(figures.get(c)) for c, name in enumerate(split.classes)}
    )


def _match(found: Detections, truth: Boxes, waived: Mask) -> RankedMatches:
    """Match one class. A waived box absorbs detections like a crowd, but counts as an object."""
    edges = find_edges(found, truth, _THRESHOLDS[0], waived).last_resort(waived)
    taken = (match_greedily(edges, threshold, waived) for threshold in _THRESHOLDS)
    matches = [Matched(pairs.detection, ~waived[pairs.box]) for pairs in taken]
    return RankedMatches(Ranking(found.score), found.image, truth.image, matches)


def _resample(
    bootstrap: Bootstrap, label: int, curves: RankedMatches, within: dict[str, Ints]
) -> None:
    """`within` has the hits of all thresholds that count under each cap."""
    if not bootstrap.draws:
        bootstrap.add(label, curves, "area")
        return
    count = bootstrap.draws.count
    weight, chances = count(np.unique(curves.objects)), count(curves.objects) * len(_THRESHOLDS)
    bootstrap.add(label, curves, "area", weight=weight)
    for key, hits in within.items():
        bootstrap.add_metric(key, count(curves.images[hits]) / chances.clip(1), weight)


def _named(figures: Floats | None) -> Values:
    """`figures` holds the AP at each threshold, then the AR at each cap."""
    keys = [f"ar{cap}" for cap in _RECALL_CAPS]
    if figures is None:
        return by_threshold(None) | dict.fromkeys(keys)
    ap, recalls = np.split(figures, [len(_THRESHOLDS)])
    return by_threshold(ap) | dict(zip(keys, (100 * recalls).tolist(), strict=True))


def _outside_regions(split: Split, groups: tuple[Boxes, ...]) -> list[Mask]:
    """For boxes sorted by image: whether less than half of each lies in ignored regions."""
    kept = [np.ones(len(boxes), bool) for boxes in groups]
    starts = [boxes.starts(len(split)) for boxes in groups]
    region_starts = split.regions.starts(len(split))
    for image in np.unique(split.regions.image).tolist():
        size = split.pictures.sizes[image]
        if not size.all():
            raise BadInputError(
                f"The visdrone protocol needs each image's size, and {split.stems[image]} is "
                "missing or unreadable. Add the images, or choose other protocols with --protocol."
            )
        mask = _Mask(split.regions.xywh[slice(*region_starts[image : image + 2])], size)
        for boxes, keep, start in zip(groups, kept, starts, strict=True):
            rows = slice(start[image], start[image + 1])
            keep[rows] = ~mask.covers_half(boxes.xywh[rows])
    return kept


def _whole(xywh: Floats) -> Floats:
    """Rounded half away from zero, and raised to at least 1."""
    return np.floor(xywh + 0.5).clip(1)


class _Mask:
    """The toolkit's pixel mask of one image, kept as a grid that is cut only at regions' edges."""

    def __init__(self, regions: Floats, size: Ints) -> None:
        regions, self.size = _whole(regions), size
        low, high = regions[:, :2] - 1, np.minimum(regions[:, :2] + regions[:, 2:], size)
        self.cuts = [np.unique([low[:, axis], high[:, axis]]) for axis in (0, 1)]
        spans = [
            (low[:, [axis]] <= cuts[:-1]) & (cuts[1:] <= high[:, [axis]])
            for axis, cuts in enumerate(self.cuts)
        ]
        self.set = (spans[0].T @ spans[1]).astype(np.float64)

    def covers_half(self, xywh: Floats) -> Mask:
        xywh = _whole(xywh)
        low = np.minimum(xywh[:, :2], self.size)
        high = np.minimum(low + xywh[:, 2:], self.size)
        across, down = (
            (np.minimum(high[:, [axis]], cuts[1:]) - np.maximum(low[:, [axis]], cuts[:-1])).clip(0)
            for axis, cuts in enumerate(self.cuts)
        )
        return np.asarray(((across @ self.set) * down).sum(axis=1) >= xywh[:, 2] * xywh[:, 3] / 2)
