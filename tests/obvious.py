"""Each protocol's rules as plain loops, to test the fast versions against."""

import math

import numpy as np
from helpers import iou


def rows_of(boxes, image):
    """One image's boxes as (xywh, label, score), by falling score and else in file order."""
    scores = getattr(boxes, "score", np.ones(len(boxes)))
    rows = [
        (boxes.xywh[n].tolist(), boxes.label[n], scores[n])
        for n in np.flatnonzero(boxes.image == image)
    ]
    return sorted(rows, key=lambda row: -row[2])


def corners(xywh):
    x, y, w, h = xywh
    return x, y, x + w, y + h


def overlap(a, b, *, of_first=False):
    """IoU from x, y, w and h, in the toolkits' order of operations."""
    width = min(a[0] + a[2], b[0] + b[2]) - max(a[0], b[0])
    height = min(a[1] + a[3], b[1] + b[3]) - max(a[1], b[1])
    if width <= 0 or height <= 0:
        return 0
    shared = width * height
    return shared / (a[2] * a[3] if of_first else a[2] * a[3] + b[2] * b[3] - shared)


def outcomes(found, objects, waived, threshold):
    """For each detection: True, False, or None if a waived box absorbs it."""
    free, results = list(objects), []
    for box in found:
        best, choice = threshold, None
        for index, candidate in enumerate(free):
            if overlap(box, candidate) >= best:
                best, choice = overlap(box, candidate), index
        if choice is not None:
            free.pop(choice)
        absorbed = any(overlap(box, other, of_first=True) >= threshold for other in waived)
        results.append(True if choice is not None else None if absorbed else False)
    return results


def area_and_recall(pooled, objects):
    """From (score, outcome) pairs."""
    recall, precision, hits, seen = [0], [0], 0, 0
    for _, outcome in sorted(pooled, key=lambda pair: -pair[0]):
        hits, seen = hits + bool(outcome), seen + (outcome is not None)
        recall.append(hits / objects)
        precision.append(hits / max(1, seen))
    steps = [n for n in range(1, len(recall)) if recall[n] != recall[n - 1]]
    return sum((recall[n] - recall[n - 1]) * max(precision[n:]) for n in steps), recall[-1]


def visdrone(split, detections):
    images = []
    for image, (width, height) in enumerate(split.pictures.sizes):
        mask = np.zeros((height, width), bool)
        for region, _, _ in rows_of(split.regions, image):
            x, y, w, h = (max(1, int(value)) for value in region)
            mask[y - 1 : min(height, y + h), x - 1 : min(width, x + w)] = True

        def survives(row, mask=mask, width=width, height=height):
            x, y, w, h = (max(1, math.copysign(int(abs(v) + 0.5), v)) for v in row[0])
            x, y = min(x, width), min(y, height)
            return mask[int(y) : int(y + h), int(x) : int(x + w)].sum() < w * h / 2

        groups = (split.objects, split.waived, detections)
        images.append([list(filter(survives, rows_of(boxes, image))) for boxes in groups])

    figures = []
    for label in range(len(split.classes)):
        counts = [sum(row[1] == label for row in objects + waived) for objects, waived, _ in images]
        if not any(counts):
            continue
        curves = {}
        for cap in (1, 10, 100, 500):
            for step in range(10):
                pooled = []
                for objects, waived, found in images:
                    own = [
                        [r for r in rows if r[1] == label]
                        for rows in (found[:cap], objects, waived)
                    ]
                    results = outcomes(*([r[0] for r in rows] for rows in own), 0.5 + 0.05 * step)
                    pooled += zip((row[2] for row in own[0]), results, strict=True)
                curves.setdefault(cap, []).append(area_and_recall(pooled, sum(counts)))
        ap = [area for area, _ in curves[500]]
        recalls = [np.mean([recall for _, recall in curve]) for curve in curves.values()]
        figures += [[np.mean(ap), ap[0], ap[5], *recalls]] * np.count_nonzero(counts)
    keys = ("ap", "ap50", "ap75", "ar1", "ar10", "ar100", "ar500")
    return dict(zip(keys, 100 * np.mean(figures, axis=0), strict=True))


def uavdt(split, detections):
    def inside(box, region):
        (a, b, c, d), (left, top, right, bottom) = corners(box), corners(region)
        return a > left and b > top and c < right and d < bottom

    pooled = []
    for image in range(len(split)):
        regions, objects = (
            [r[0] for r in rows_of(b, image)] for b in (split.regions, split.objects)
        )
        found = [r for r in rows_of(detections, image) if not any(inside(r[0], g) for g in regions)]
        results = outcomes([row[0] for row in found], objects, [], 0.7)
        pooled += zip((row[2] for row in found), results, strict=True)
    area, recall = area_and_recall(pooled, len(split.objects))
    return {"ap": 100 * area, "ar": 100 * recall}


def yolov8(split, detections):
    ap = np.zeros((len(split.classes), 10))
    for label, step in np.ndindex(ap.shape):
        pooled, objects = [], 0
        for image in range(len(split)):
            labelled = [corners(r[0]) for r in rows_of(split.objects, image) if r[1] == label]
            boxes, claimed = list(dict.fromkeys(map(tuple, labelled))), set()
            objects += len(boxes)
            for box, own, score in [r for r in rows_of(detections, image) if r[1] >= 0][:300]:
                if own == label:
                    overlaps = [iou(corners(box), other) for other in boxes]
                    best = (
                        len(overlaps) - 1 - np.argmax(overlaps[::-1])
                        if max(overlaps, default=0) >= (50 + 5 * step) / 100
                        else None
                    )
                    pooled.append((score, best is not None and best not in claimed))
                    claimed.add(best)
        hits = np.cumsum([hit for _, hit in sorted(pooled, key=lambda pair: -pair[0])])
        if objects and pooled:
            precision = [1, *(hits / np.arange(1, len(hits) + 1)), 0]
            envelope = [max(precision[n:]) for n in range(len(precision))]
            curve = np.interp(np.linspace(0, 1, 101), [0, *(hits / objects), 1], envelope)
            ap[label, step] = (curve[1:] + curve[:-1]).sum() / 2
    ap = ap[np.unique(split.objects.label)].mean(axis=0)
    return {"ap": ap.mean(), "ap50": ap[0], "ap75": ap[5]}
