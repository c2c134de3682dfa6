"""The detection loss: a box loss, binary cross-entropy and distribution focal loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fbrt_bench.models.detector import Outputs
from fbrt_bench.models.head import BINS, decode_boxes
from fbrt_bench.models.losses.assignment import Pairs, assign
from fbrt_bench.models.losses.boxes import complete_iou
from fbrt_bench.spec.settings import TrainSettings

_USUAL_GAINS = TrainSettings().gains
TERMS = ("box", "cls", "dfl")


def detection_loss(
    outputs: Outputs,
    pairs: Pairs,
    grid: Tensor,
    ignored: Pairs | None = None,
    gains: tuple[float, float, float] = _USUAL_GAINS,
    box_loss: nn.Module | None = None,
) -> Tensor:
    """The box, class and distribution terms (3,), with their gains, in float32.

    A cell among `ignored` counts only if it is assigned to an object.
    """
    logits = outputs.logits.flatten(0, 1).float()
    slot = pairs.image * len(grid) + pairs.cell
    cells = grid[pairs.cell]
    sides = outputs.boxes.flatten(0, 1).index_select(0, slot).float()
    log_bins = sides.unflatten(1, (4, BINS)).log_softmax(dim=2)
    predicted = decode_boxes(log_bins.exp(), cells)
    ciou = complete_iou(predicted, pairs.xyxy)
    logit = logits.flatten().index_select(0, slot * logits.shape[1] + pairs.label)
    target = assign(pairs, slot, len(logits), logit.sigmoid(), ciou)

    misfit = 1 - ciou if box_loss is None else box_loss(predicted, pairs.xyxy, target > 0)
    box = (target * misfit).sum()
    # Cross-entropy with target t is softplus(x) - t x, so targets of 0 need no tensor.
    background = functional.softplus(logits)
    if ignored:
        zeros = logits.new_zeros(len(logits))
        covered = zeros.index_add(
            0, ignored.image * len(grid) + ignored.cell, (ignored.rank >= 0).float()
        )
        background = background * ((covered == 0) | (zeros.index_add(0, slot, target) > 0))[:, None]
    classes = background.sum() - (target * logit).sum()
    distribution = (target * _distribution_focal(log_bins, pairs.xyxy, cells)).sum()
    terms = torch.stack([gains[0] * box, gains[1] * classes, gains[2] * distribution])
    return terms / target.sum().clamp(min=1)


def _distribution_focal(log_bins: Tensor, xyxy: Tensor, cells: Tensor) -> Tensor:
    """Cross-entropy against the two bins around each true distance, averaged over the sides."""
    centre, stride = cells[:, :2], cells[:, 2:]
    distance = torch.cat([centre - xyxy[:, :2], xyxy[:, 2:] - centre], dim=1) / stride
    distance = distance.clamp(0, BINS - 1.01).unsqueeze(2)
    below, above_share = distance.long(), distance.frac()
    around = log_bins.gather(2, torch.cat([below, below + 1], dim=2))
    return -(around * torch.cat([1 - above_share, above_share], dim=2)).sum(dim=(1, 2)) / 4
