"""The blocks of the network. Every one maps (batch, channels, rows, columns) to the same form."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def batch_norm(channels: int) -> nn.BatchNorm2d:
    """BatchNorm with the family's constants."""
    return nn.BatchNorm2d(channels, eps=0.001, momentum=0.03)


def depthwise(channels: int, kernel: int) -> nn.Conv2d:
    """A depthwise convolution with bias that keeps the map's size."""
    return nn.Conv2d(channels, channels, kernel, padding=kernel // 2, groups=channels)


class Normalized(nn.Module):
    """A convolution followed by BatchNorm: the pair that folds into one for inference."""

    def __init__(self, conv: nn.Conv2d, activation: nn.Module) -> None:
        super().__init__()
        self.conv = conv
        self.bn: nn.Module = batch_norm(conv.out_channels)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.activation(self.bn(self.conv(x)))
        return y


class Conv(Normalized):
    """A bias-free convolution with "same" padding, BatchNorm and SiLU."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> None:
        conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        super().__init__(conv, nn.SiLU())


class SeparableConv(Conv):
    """A 3x3 Conv in two factors: a depthwise 3x3, and directly after it a 1x1 Conv."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.depthwise = nn.Conv2d(inputs, inputs, 3, padding=1, groups=inputs, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(self.depthwise(x))


class ReducedDownsampler(nn.Module):
    """RR (eq. 9): halve the map with a grouped convolution, then widen it with a 1x1."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        grouped = nn.Conv2d(inputs, inputs, 3, 2, 1, groups=inputs // 2, bias=False)
        self.grouped = Normalized(grouped, nn.Identity())
        self.expand = Conv(inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.expand(self.grouped(x))
        return y


class FeatureComplementaryMapping(nn.Module):
    """FCM (eq. 1 to 6): a semantic and a spatial branch, each gating the other."""

    def __init__(
        self,
        channels: int,
        alpha: float = 0.5,
        *,
        channel_mapping: bool = True,
        spatial_mapping: bool = True,
        projection: bool = False,
    ) -> None:
        super().__init__()
        n = round(alpha * channels)
        self.split = [n, channels - n]
        self.semantic = nn.Sequential(Conv(n, n, 3), Conv(n, n, 3), Conv(n, channels))
        self.spatial = Conv(channels - n, channels)
        self.channel_gate = (
            nn.Sequential(depthwise(channels, 3), nn.AdaptiveAvgPool2d(1), nn.Sigmoid())
            if channel_mapping
            else None
        )
        self.spatial_gate = (
            Normalized(nn.Conv2d(channels, 1, 1), nn.Sigmoid()) if spatial_mapping else None
        )
        self.projection = Conv(channels, channels) if projection else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        first, rest = x.split(self.split, dim=1)
        xc, xs = self.semantic(first), self.spatial(rest)
        gated = xc if self.spatial_gate is None else xc * self.spatial_gate(xs)
        joined = gated.addcmul(xs, self.channel_gate(xc)) if self.channel_gate else gated + xs
        y: Tensor = self.projection(joined)
        return y


class MultiKernelPerception(nn.Module):
    """MKP (eq. 7): depthwise convolutions with a 1x1 Conv between each two, plus the input."""

    def __init__(self, channels: int, kernels: Sequence[int]) -> None:
        super().__init__()
        self.chain = nn.Sequential(depthwise(channels, kernels[0]))
        for kernel in kernels[1:]:
            self.chain.append(Conv(channels, channels)).append(depthwise(channels, kernel))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = x + self.chain(x)
        return y


class C2f(nn.Module):
    """YOLOv8's block: a chain of bottlenecks on half the channels, with every step kept."""

    def __init__(
        self, inputs: int, outputs: int, repeats: int = 1, *, shortcuts: bool = False
    ) -> None:
        super().__init__()
        half = outputs // 2
        self.shortcuts = shortcuts
        self.enter = Conv(inputs, outputs)
        self.bottlenecks = nn.ModuleList(
            nn.Sequential(Conv(half, half, 3), Conv(half, half, 3)) for _ in range(repeats)
        )
        self.merge = Conv(outputs + repeats * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        kept = [self.enter(x)]
        step = kept[0].chunk(2, dim=1)[1]
        for bottleneck in self.bottlenecks:
            step = step + bottleneck(step) if self.shortcuts else bottleneck(step)
            kept.append(step)
        y: Tensor = self.merge(torch.cat(kept, dim=1))
        return y


class C3(nn.Module):
    """YOLOv5's block: a chain of bottlenecks on half the channels, beside a 1x1 Conv."""

    def __init__(
        self, inputs: int, outputs: int, repeats: int = 1, *, shortcuts: bool = False
    ) -> None:
        super().__init__()
        half = outputs // 2
        self.shortcuts = shortcuts
        self.enter = Conv(inputs, half)
        self.bypass = Conv(inputs, half)
        self.bottlenecks = nn.ModuleList(
            nn.Sequential(Conv(half, half), Conv(half, half, 3)) for _ in range(repeats)
        )
        self.merge = Conv(2 * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        step = self.enter(x)
        for bottleneck in self.bottlenecks:
            step = step + bottleneck(step) if self.shortcuts else bottleneck(step)
        y: Tensor = self.merge(torch.cat([step, self.bypass(x)], dim=1))
        return y


class SpatialPyramidPooling(nn.Module):
    """SPPF: three chained max-pools, concatenated with their input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.enter = Conv(channels, channels // 2)
        self.pool = nn.MaxPool2d(5, stride=1, padding=2)
        self.merge = Conv(channels * 2, channels)

    def forward(self, x: Tensor) -> Tensor:
        pyramid = [self.enter(x)]
        for _ in range(3):
            pyramid.append(self.pool(pyramid[-1]))
        y: Tensor = self.merge(torch.cat(pyramid, dim=1))
        return y
