"""Losses of predicted boxes. Boxes are (n, 4) xyxy in input pixels, and a loss is (n,).

Every built-in runs on all candidate pairs at once, and reads nothing back from the device.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fbrt_bench.errors import BadInputError
from fbrt_bench.models import user_code
from fbrt_bench.spec.code import Code

_EPS = 1e-7


class _Compared(NamedTuple):
    """What the losses need to know of two boxes."""

    iou: Tensor
    union: Tensor
    offset: Tensor
    """(n, 2), between the centres."""
    hull: Tensor
    """(n, 2): the sides of the smallest box around both."""
    sizes: tuple[Tensor, Tensor]


def _compare(a: Tensor, b: Tensor) -> _Compared:
    a_low, a_high, b_low, b_high = a[:, :2], a[:, 2:], b[:, :2], b[:, 2:]
    a_size, b_size = a_high - a_low, b_high - b_low
    shared = _area((a_high.minimum(b_high) - a_low.maximum(b_low)).clamp(min=0))
    union = _area(a_size) + _area(b_size) - shared + _EPS
    hull = a_high.maximum(b_high) - a_low.minimum(b_low)
    offset = (a_low + a_high - b_low - b_high) / 2
    return _Compared(shared / union, union, offset, hull, (a_size, b_size))


def _area(size: Tensor) -> Tensor:
    return size[:, 0] * size[:, 1]  # Tensor.prod's gradient would wait for the device


def _squared(vectors: Tensor) -> Tensor:
    return vectors.square().sum(dim=1)


def _angle(size: Tensor) -> Tensor:
    return torch.atan(size[:, 0] / (size[:, 1] + _EPS))


def complete_iou(a: Tensor, b: Tensor) -> Tensor:
    """CIoU of each box of `a` with the same row of `b`."""
    iou, _, offset, hull, (a_size, b_size) = _compare(a, b)
    diagonal, distance = _squared(hull), _squared(offset)
    aspect = 4 / math.pi**2 * (_angle(a_size) - _angle(b_size)).square()
    weight = (aspect / (1 - iou + aspect + _EPS)).detach()
    return iou - distance / (diagonal + _EPS) - weight * aspect


class CompleteIouLoss(nn.Module):
    """CIoU (Zheng et al., 2020). In every loss, `assigned` marks the pairs that count."""

    def forward(self, predicted: Tensor, target: Tensor, assigned: Tensor) -> Tensor:
        return 1 - complete_iou(predicted, target)


class GeneralizedIouLoss(nn.Module):
    """GIoU (Rezatofighi et al., 2019)."""

    def forward(self, predicted: Tensor, target: Tensor, assigned: Tensor) -> Tensor:
        both = _compare(predicted, target)
        hull = _area(both.hull) + _EPS
        return 1 - both.iou + (hull - both.union) / hull


class ScyllaIouLoss(nn.Module):
    """SIoU (Gevorgyan, 2022): costs of angle, distance and shape."""

    def __init__(self, theta: float = 4) -> None:
        super().__init__()
        self.theta = theta

    def forward(self, predicted: Tensor, target: Tensor, assigned: Tensor) -> Tensor:
        iou, _, offset, hull, (ours, theirs) = _compare(predicted, target)
        # The paper's 1 - 2 sin²(α - π/4) is sin 2α, which has a gradient at every angle.
        angle = 2 * _area(offset.abs()) / (_squared(offset) + _EPS)
        distance = 1 - torch.exp((angle[:, None] - 2) * (offset / (hull + _EPS)).square())
        shape = (
            1 - torch.exp(-(ours - theirs).abs() / (ours.maximum(theirs) + _EPS))
        ) ** self.theta
        return 1 - iou + (distance + shape).sum(dim=1) / 2


class WiseIouLoss(nn.Module):
    """WIoU (Tong et al., 2023). Versions 2 and 3 weigh a box against the recent mean IoU loss."""

    mean: Tensor

    def __init__(
        self, version: int = 3, alpha: float = 1.9, delta: float = 3, momentum: float = 0.01
    ) -> None:
        super().__init__()
        self.version, self.alpha, self.delta, self.momentum = version, alpha, delta, momentum
        self.register_buffer("mean", torch.ones(()))

    def forward(self, predicted: Tensor, target: Tensor, assigned: Tensor) -> Tensor:
        iou, _, offset, hull, _ = _compare(predicted, target)
        loss = torch.exp(_squared(offset) / (_squared(hull).detach() + _EPS)) * (1 - iou)
        if self.version == 1:
            return loss
        plain = (1 - iou).detach()
        # A batch without objects, or one that has overflowed, leaves the mean as it is.
        gap = ((plain - self.mean) * assigned).sum() / assigned.sum()
        self.mean.add_(self.momentum * gap.nan_to_num(0, 0, 0))
        outlier = plain / self.mean
        if self.version == 2:
            return outlier.sqrt() * loss
        return outlier / (self.delta * self.alpha ** (outlier - self.delta)) * loss


class WassersteinLoss(nn.Module):
    """NWD (Wang et al., 2021), with `iou_share` of it replaced by the CIoU loss."""

    def __init__(self, constant: float = 12.8, iou_share: float = 0) -> None:
        super().__init__()
        self.constant, self.iou_share = constant, iou_share

    def forward(self, predicted: Tensor, target: Tensor, assigned: Tensor) -> Tensor:
        _, _, offset, _, (ours, theirs) = _compare(predicted, target)
        distance = (_squared(offset) + _squared(ours - theirs) / 4 + _EPS).sqrt()
        loss = 1 - torch.exp(-distance / self.constant)
        if self.iou_share:
            return loss.lerp(1 - complete_iou(predicted, target), self.iou_share)
        return loss


class UserBoxLoss(nn.Module):
    """Gives a user's function or module the assigned pairs alone, so that it may pool over them."""

    def __init__(self, code: Code, loss: Callable[[Tensor, Tensor], Tensor]) -> None:
        super().__init__()
        self.code, self.loss = code, loss
        if any(self.parameters()):
            raise BadInputError(
                f"{code.path}: {code.name} has parameters, but a box loss is not trained. "
                "Keep its state in buffers."
            )

    def forward(self, predicted: Tensor, target: Tensor, assigned: Tensor) -> Tensor:
        losses = predicted.new_zeros(len(predicted))
        if not len(rows := assigned.nonzero().squeeze(1)):
            return losses
        with user_code.blaming(self.code):
            found = self.loss(predicted[rows], target[rows])
        if not isinstance(found, Tensor) or found.shape not in (rows.shape, (*rows.shape, 1)):
            raise BadInputError(f"{self.code} must return one loss for each pair of boxes: (n,).")
        return losses.index_copy(0, rows, found.flatten().to(losses.dtype))
