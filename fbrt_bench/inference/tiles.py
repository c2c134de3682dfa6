"""Cutting an image into overlapping tiles, and merging what is found on them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch

from fbrt_bench.data.split import Floats, Ints
from fbrt_bench.inference.boxes import ScoredBoxes, suppress
from fbrt_bench.inference.letterbox import Framing
from fbrt_bench.spec.settings import EvalSettings

Found = tuple[np.ndarray, np.ndarray, np.ndarray]
"""One image's xywh boxes in original pixels, their scores and their labels."""

SAME_OBJECT = 0.5
"""The IoU above which boxes of one class, from different passes, are taken for one object."""
_AT_EDGE = 3  # pixels


def tiles_of(size: Sequence[int], settings: EvalSettings) -> Ints:
    """Return the xyxy tiles of an image of this width and height. The last ones end with it."""
    assert settings.tile
    sides = np.minimum(size, settings.tile)
    step = settings.tile - int(settings.tile * settings.tile_overlap)
    starts = (
        [*range(0, whole - side, step), whole - side]
        for whole, side in zip(size, sides, strict=True)
    )
    corners = np.stack(np.meshgrid(*starts), axis=2).reshape(-1, 2)
    return np.hstack([corners, corners + sides])


def passes_of(
    sizes: Ints, settings: EvalSettings, framing: Framing
) -> dict[tuple[int, int], float]:
    """Return how often each size of frame is passed, on average, for images of these sizes."""
    assert settings.tile
    counts, of_tiles = Counter[tuple[int, int]](), framing.for_tiles(settings.tile)
    for size, images in Counter(map(tuple, sizes.tolist())).items():
        tiles = tiles_of(size, settings)
        frames = of_tiles.frames_of_originals(tiles[:, 2:] - tiles[:, :2]).tolist()
        frames += (
            framing.frames_of_originals(np.array([size])).tolist() if settings.tile_whole else []
        )
        for width, height in frames:
            counts[width, height] += images
    return {frame: count / len(sizes) for frame, count in counts.items()}


def merge(found: Sequence[Found], areas: Ints, iou: float, keep: int) -> Found:
    """Join what was found in each xyxy area, in its own coordinates, so that no object is twice."""
    xywh, score, label = (np.concatenate(column) for column in zip(*found, strict=True))
    source = np.repeat(np.arange(len(areas)), [len(own[1]) for own in found])
    order = np.argsort(-score, kind="stable")
    xywh, score, label, source = xywh[order], score[order], label[order], source[order]
    xyxy = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]) + np.tile(areas[source, :2], 2)
    cut = _is_cut(xyxy, areas[source], areas.max(axis=0)[2:])
    kept = ~cut
    tiles = areas[(areas[:, 2:] - areas[:, :2] <= areas[0, 2:] - areas[0, :2]).all(axis=1)]
    pieces = np.flatnonzero(cut)
    pieces = pieces[~_seen_whole(xyxy[pieces], tiles)]
    xyxy[pieces], kept[pieces] = _join(xyxy[pieces], label[pieces], areas[source[pieces]])
    boxes = ScoredBoxes(*(torch.from_numpy(column[kept]) for column in (xyxy, score, label)))
    xyxy, score, label = (column.numpy() for column in suppress(boxes, min(iou, SAME_OBJECT), keep))
    return np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]]), score, label


def _is_cut(xyxy: Floats, areas: Ints, size: Ints) -> np.ndarray:
    """Whether boxes reach an edge of their areas that is not the image's own."""
    gaps = np.concatenate([xyxy[..., :2] - areas[..., :2], areas[..., 2:] - xyxy[..., 2:]], axis=-1)
    inner = np.concatenate([areas[..., :2] > 0, areas[..., 2:] < size], axis=-1)
    return np.asarray(((gaps < _AT_EDGE) & inner).any(axis=-1))


def _seen_whole(xyxy: Floats, tiles: Ints) -> np.ndarray:
    """Whether another tile has each cut box well inside it, and so sees more of the object."""
    seen, size = np.zeros(len(xyxy), bool), tiles.max(axis=0)[2:]
    for tile in tiles:
        seen |= ~_is_cut(xyxy, tile, size)
    return seen


def _join(xyxy: Floats, label: Ints, areas: Ints) -> tuple[Floats, np.ndarray]:
    """Grow each piece of a large object, best first, by the pieces that go on in other tiles.

    Two pieces belong together if they agree where their tiles overlap. Returns the grown boxes,
    and whether each is left.
    """
    xyxy, left = xyxy.copy(), np.ones(len(xyxy), bool)
    for piece in range(len(xyxy)):
        others = piece + np.flatnonzero(left[piece:] & (label[piece:] == label[piece]))
        last = [piece] if left[piece] else []
        while last:
            own = last.pop()
            others = others[(areas[others] != areas[own]).any(axis=1)]
            shared = _intersection(areas[others], areas[own])
            ours, theirs = _intersection(shared, xyxy[piece]), _intersection(shared, xyxy[others])
            both = _area(_intersection(ours, theirs))
            fitting = others[both > SAME_OBJECT * (_area(ours) + _area(theirs) - both)]
            # The best piece of each further tile.
            for other in fitting[np.unique(areas[fitting], axis=0, return_index=True)[1]].tolist():
                xyxy[piece, :2] = np.minimum(xyxy[piece, :2], xyxy[other, :2])
                xyxy[piece, 2:] = np.maximum(xyxy[piece, 2:], xyxy[other, 2:])
                left[other] = False
                last.append(other)
            others = others[left[others]]
    return xyxy, left


def _intersection(first: np.ndarray, second: np.ndarray) -> Floats:
    return np.hstack(
        [np.maximum(first[:, :2], second[..., :2]), np.minimum(first[:, 2:], second[..., 2:])]
    )


def _area(xyxy: Floats) -> Floats:
    return np.asarray((xyxy[:, 2:] - xyxy[:, :2]).clip(0).prod(axis=1))
