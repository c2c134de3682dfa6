"""Modules that halve or double a map's size. RR is with the paper's other blocks."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fbrt_bench.models import blocks


def strided_conv(inputs: int, outputs: int) -> nn.Module:
    """YOLOv8's downsampler."""
    return blocks.Conv(inputs, outputs, 3, 2)


class SpaceToDepthConv(nn.Module):
    """SPD-Conv (Sunkara and Luo, 2022): each 2x2 patch becomes channels, and a Conv follows."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3) -> None:
        super().__init__()
        self.conv = blocks.Conv(4 * inputs, outputs, kernel)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.conv(functional.pixel_unshuffle(x, 2))
        return y


def nearest(channels: int) -> nn.Module:
    """YOLOv8's upsampler."""
    return nn.Upsample(scale_factor=2)


def bilinear(channels: int) -> nn.Module:
    """Bilinear interpolation between the cells' centres."""
    return nn.Upsample(scale_factor=2, mode="bilinear")


class DySample(nn.Module):
    """DySample (Liu et al., 2023): bilinear sampling, with learned shifts for each channel group.

    With `dynamic_scope` it is the paper's DySample+, which also learns how far a point may move.
    """

    def __init__(self, channels: int, groups: int = 4, dynamic_scope: bool = False) -> None:
        super().__init__()
        self.groups = groups
        self.shift = nn.Conv2d(channels, 8 * groups, 1)  # x and y of four points
        self.scope = nn.Conv2d(channels, 8 * groups, 1, bias=False) if dynamic_scope else None
        assert self.shift.bias is not None
        nn.init.normal_(self.shift.weight, std=0.001)
        nn.init.zeros_(self.shift.bias)
        if self.scope:
            nn.init.zeros_(self.scope.weight)

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, rows, columns = x.shape
        shifts = self.shift(x) * (self.scope(x).sigmoid() / 2 if self.scope else 0.25)
        exact = torch.promote_types(x.dtype, torch.float32)  # float16 is too coarse for positions
        shifts = functional.pixel_shuffle(shifts.to(exact), 2).reshape(-1, 2, 2 * rows, 2 * columns)
        # In cells, the new points lie at 0.25, 0.75, 1.25 and so on. The grid spans -1 to 1.
        across, down = (
            torch.arange(2 * side, dtype=exact, device=x.device) / 2 + 0.25
            for side in (columns, rows)
        )
        grid = [
            (across + shifts[:, 0]) * (2 / columns),
            (down[:, None] + shifts[:, 1]) * (2 / rows),
        ]
        sampled = functional.grid_sample(
            x.to(exact).reshape(batch * self.groups, -1, rows, columns),
            torch.stack(grid, dim=3) - 1,
            padding_mode="border",
            align_corners=False,
        )
        return sampled.reshape(batch, channels, 2 * rows, 2 * columns).to(x.dtype)
