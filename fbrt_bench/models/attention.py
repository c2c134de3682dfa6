"""Attention modules. Each keeps the shape of its input."""

import torch
from torch import Tensor, nn

from fbrt_bench.models.blocks import Normalized


def _bottleneck(channels: int, ratio: int, *, bias: bool) -> nn.Sequential:
    hidden = max(1, channels // ratio)
    squeeze, expand = (
        nn.Conv2d(*s, 1, bias=bias) for s in ((channels, hidden), (hidden, channels))
    )
    return nn.Sequential(squeeze, nn.ReLU(), expand)


class SqueezeExcitation(nn.Module):
    """SE (Hu et al., 2018): a gate for each channel, from the means of all channels."""

    def __init__(self, channels: int, ratio: int = 16) -> None:
        super().__init__()
        self.gate = _bottleneck(channels, ratio, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(self.gate(x.mean(dim=(2, 3), keepdim=True)))


class CBAM(nn.Module):
    """CBAM (Woo et al., 2018): a gate for each channel, and then one for each place."""

    def __init__(self, channels: int, ratio: int = 16, kernel: int = 7) -> None:
        super().__init__()
        self.channel_gate = _bottleneck(channels, ratio, bias=False)
        self.spatial_gate = nn.Conv2d(2, 1, kernel, padding=kernel // 2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        mean, largest = x.mean(dim=(2, 3), keepdim=True), x.amax(dim=(2, 3), keepdim=True)
        x = x * torch.sigmoid(self.channel_gate(mean) + self.channel_gate(largest))
        pooled = torch.cat([x.mean(dim=1, keepdim=True), x.amax(dim=1, keepdim=True)], dim=1)
        return x * torch.sigmoid(self.spatial_gate(pooled))


class CoordinateAttention(nn.Module):
    """Coordinate attention (Hou et al., 2021): in each channel, a gate for each row and column."""

    def __init__(self, channels: int, ratio: int = 32) -> None:
        super().__init__()
        hidden = max(8, channels // ratio)
        self.squeeze = Normalized(nn.Conv2d(channels, hidden, 1), nn.Hardswish())
        self.row_gate = nn.Conv2d(hidden, channels, 1)
        self.column_gate = nn.Conv2d(hidden, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        means = torch.cat([x.mean(dim=3), x.mean(dim=2)], dim=2).unsqueeze(3)
        rows, columns = self.squeeze(means).split(list(x.shape[2:]), dim=2)
        return x * torch.sigmoid(self.row_gate(rows)) * torch.sigmoid(self.column_gate(columns)).mT
