"""Raw outputs into detections: decoding, then class-wise non-maximum suppression."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import nms

MAX_CANDIDATES = 30_000


class ScoredBoxes(NamedTuple):
    """The boxes of one image, by falling score."""

    xyxy: Tensor
    """(n, 4), in the network's input pixels."""
    score: Tensor
    label: Tensor

    def take(self, rows: Tensor | slice) -> "ScoredBoxes":
        """Some of the boxes."""
        return ScoredBoxes(self.xyxy[rows], self.score[rows], self.label[rows])


def decode(
    geometry: Tensor, logits: Tensor, locate: Callable[[Tensor, Tensor], Tensor], conf: float
) -> ScoredBoxes:
    """Return one image's candidates: each class that scores above `conf` at a place."""
    scores = logits.float().sigmoid().flatten()
    passing = (scores > conf).nonzero().squeeze(1)
    score, order = scores[passing].sort(descending=True, stable=True)
    passing = passing[order[:MAX_CANDIDATES]]
    cells, cell_of = (passing // logits.shape[1]).unique(return_inverse=True)
    xyxy = locate(geometry.index_select(0, cells).float(), cells)[cell_of]
    return ScoredBoxes(xyxy, score[:MAX_CANDIDATES], passing % logits.shape[1])


class Ranked(NamedTuple):
    """The best of a batch's scores, in falling order. Only each image's first `count` pass."""

    xyxy: Tensor
    """(batch, n, 4)."""
    score: Tensor
    label: Tensor
    count: Tensor  # type: ignore[assignment]

    def candidates(self) -> list[ScoredBoxes]:
        """Return what `decode` gives for each image, with one wait for the device."""
        images = zip(self.xyxy, self.score, self.label, self.count.tolist(), strict=True)
        return [ScoredBoxes(*parts).take(slice(count)) for *parts, count in images]


def rank(
    geometry: Tensor, logits: Tensor, locate: Callable[[Tensor, Tensor], Tensor], conf: float
) -> Ranked:
    """Decode a batch with fixed shapes and without a wait, as suits a GPU."""
    batch, places, classes = logits.shape
    ordered = logits.float().sigmoid().flatten(1).sort(dim=1, descending=True, stable=True)
    score, index = (part[:, :MAX_CANDIDATES] for part in ordered)
    every = torch.arange(places, device=logits.device)
    boxes = torch.stack([locate(own.float(), every) for own in geometry])
    xyxy = boxes.gather(1, (index // classes).unsqueeze(2).expand(batch, -1, 4))
    return Ranked(xyxy, score, index % classes, (score > conf).sum(dim=1))


def suppress(candidates: ScoredBoxes, iou: float, keep: int) -> ScoredBoxes:
    """Return the `keep` best boxes that survive greedy NMS within their class.

    Only better boxes can suppress a box, so NMS stops once enough of the best boxes have survived.
    """
    count = 2 * keep
    while True:
        best = candidates.take(slice(count))
        survivors = _class_wise_nms(best, iou)
        if len(survivors) >= keep or count >= len(candidates.score):
            return best.take(survivors[:keep])
        count *= 3


def _class_wise_nms(boxes: ScoredBoxes, iou: float) -> Tensor:
    if not len(boxes.score):
        return torch.empty_like(boxes.label)
    # Classes are moved apart to share one call; in float64, so that the move rounds no corner.
    dtype = torch.float32 if boxes.xyxy.device.type == "mps" else torch.float64
    xyxy = boxes.xyxy.to(dtype)
    apart = xyxy + boxes.label[:, None] * (xyxy.max() - xyxy.min() + 1)
    survivors: Tensor = nms(apart, boxes.score.to(dtype), iou)
    return survivors
