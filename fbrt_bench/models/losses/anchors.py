"""YOLOv5's loss, and the fitting of its anchors to a dataset."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from fbrt_bench.data.split import Floats
from fbrt_bench.models.detector import Targets
from fbrt_bench.models.losses.boxes import complete_iou

_MAX_RATIO = 4  # between a box's side and its anchor's
_OBJECT_WEIGHTS = (4.0, 1.0, 0.4)  # by level
_ENOUGH_RECALL = 0.98
_GENERATIONS = 1000
_MOST_BOXES = 20_000


def anchor_boxes(raw: Tensor, centres: Tensor, strides: Tensor | int, anchors: Tensor) -> Tensor:
    """Decode outputs (n, 4) at cells' centres (n, 2) with anchors (n, 2) to xyxy, all in pixels."""
    doubled = 2 * raw.sigmoid()
    middle, half = centres + (doubled[:, :2] - 1) * strides, doubled[:, 2:].square() * anchors / 2
    return torch.cat([middle - half, middle + half], dim=1)


def anchor_loss(
    levels: Sequence[Tensor], strides: Sequence[int], anchors: Tensor, targets: Targets
) -> dict[str, Tensor]:
    """Each level is (batch, rows, columns, anchors, 5 + classes), and `anchors` (levels, 3, 2)."""
    box = objectness = classes = levels[0].new_zeros((), dtype=torch.float32)
    count = levels[0].shape[-1] - 5
    for level, stride, own, weight in zip(levels, strides, anchors, _OBJECT_WEIGHTS, strict=True):
        _, rows, columns, each, _ = level.shape
        target, anchor, cell = _matches(targets.xyxy, own, stride, (columns, rows))
        place = ((targets.image[target] * rows + cell[:, 1]) * columns + cell[:, 0]) * each + anchor
        flat = level.reshape(-1, 5 + count)
        present = box.new_zeros(len(flat))
        if len(place):
            raw = flat.index_select(0, place).float()
            predicted = anchor_boxes(raw[:, :4], (cell + 0.5) * stride, stride, own[anchor])
            ciou = complete_iou(predicted, targets.xyxy[target])
            box = box + (1 - ciou).mean()
            present.scatter_reduce_(0, place, ciou.detach().to(present.dtype), "amax")
            if count > 1:
                wanted = torch.nn.functional.one_hot(targets.label[target], count)
                classes = classes + cross_entropy(raw[:, 5:], wanted.float())
        objectness = objectness + weight * cross_entropy(flat[:, 4].float(), present)
    pixels = levels[0].shape[1] * levels[0].shape[2] * strides[0] ** 2
    return {
        "box": 0.05 * box,
        "objectness": pixels / 640**2 * objectness,
        "class": 0.5 * count / 80 * classes,
    }


def _matches(
    xyxy: Tensor, anchors: Tensor, stride: int, grid: tuple[int, int]
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the box, anchor and cell (x, y) of each match on a level of `grid` columns and rows.

    A box takes every anchor of about its size, in its centre's cell and the two nearest neighbours.
    """
    ratio = (xyxy[:, None, 2:] - xyxy[:, None, :2]) / anchors
    box, anchor = (ratio.maximum(1 / ratio).amax(dim=2) < _MAX_RATIO).nonzero().T
    centre, last = (xyxy[box, :2] + xyxy[box, 2:]) / (2 * stride), box.new_tensor(grid) - 1
    own = centre.long().clamp(min=0).minimum(last)
    towards = torch.where(centre - own < 0.5, -1, 1)
    steps = box.new_tensor([[0, 0], [1, 0], [0, 1]])
    cells = own + steps[:, None] * towards
    kind, match = ((cells >= 0) & (cells <= last)).all(dim=2).nonzero().T
    return box[match], anchor[match], cells[kind, match]


def fitted_anchors(sizes: Floats, anchors: Floats) -> Floats | None:
    """Return anchors (9, 2) for boxes of these sides (n, 2), or None if those given serve.

    They serve if 98% of the boxes have one. New ones are k-means, improved by random changes.
    """
    from scipy.cluster.vq import kmeans

    rng = np.random.default_rng(0)
    sizes = sizes[(sizes > 0).all(axis=1)]
    sizes = sizes[rng.permutation(len(sizes))[:_MOST_BOXES]]
    seen = sizes[(sizes >= 2).any(axis=1)]
    if len(np.unique(seen, axis=0)) < len(anchors) or _recall(sizes, anchors) > _ENOUGH_RECALL:
        return None
    spread = seen.std(axis=0) + 1e-9
    best = kmeans(seen / spread, len(anchors), iter=5, seed=0)[0] * spread
    best, logs = best if len(best) == len(anchors) else anchors, np.log(seen).astype(np.float32)
    quality = _quality(logs, best)
    for _ in range(_GENERATIONS):
        trial = (best * (1 + 0.1 * rng.random() * rng.standard_normal(best.shape))).clip(2)
        if (found := _quality(logs, trial)) > quality:
            best, quality = trial, found
    better = _recall(sizes, best) > _recall(sizes, anchors)
    return np.asarray(best[best.prod(axis=1).argsort()]) if better else None


def _fit(logs: np.ndarray, anchors: Floats) -> np.ndarray:
    """From the logarithms of boxes' sides: each one's worse ratio to its best anchor."""
    gaps = abs(logs.T[:, None] - np.log(anchors).astype(logs.dtype).T[:, :, None])
    return np.asarray(np.exp(-gaps.max(axis=0).min(axis=0)))


def _recall(sizes: Floats, anchors: Floats) -> float:
    return float((_fit(np.log(sizes), anchors) > 1 / _MAX_RATIO).mean())


def _quality(logs: np.ndarray, anchors: Floats) -> float:
    fit = _fit(logs, anchors)
    return float((fit * (fit > 1 / _MAX_RATIO)).mean())
