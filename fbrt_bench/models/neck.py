"""The neck: a top-down path to the finest level, then a bottom-up path as far as a head needs."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from fbrt_bench.models import blocks
from fbrt_bench.models.parts import build_part, output_channels
from fbrt_bench.spec.code import Code
from fbrt_bench.spec.model import ModelSettings


def concatenation(moving: int, resident: int) -> Callable[[Tensor, Tensor], Tensor]:
    """YOLOv8's fusion. It is no module, since the names of modules are in the keys of results."""
    return _concatenate


def _concatenate(moving: Tensor, resident: Tensor) -> Tensor:
    return torch.cat([moving, resident], dim=1)


class WeightedFusion(nn.Module):
    """BiFPN's fast normalised fusion (Tan et al., 2020), after a 1x1 Conv if the widths differ."""

    def __init__(self, moving: int, resident: int) -> None:
        super().__init__()
        self.outputs = resident
        self.project = nn.Identity() if moving == resident else blocks.Conv(moving, resident)
        self.weights = nn.Parameter(torch.ones(2))

    def forward(self, moving: Tensor, resident: Tensor) -> Tensor:
        weights = self.weights.relu()
        shares = weights / (weights.sum() + 1e-4)
        y: Tensor = shares[0] * self.project(moving) + shares[1] * resident
        return y


def fcm_merge(inputs: int, outputs: int, alpha: float = 0.5) -> nn.Module:
    """FCM keeps its channels, so a 1x1 Conv comes before it."""
    return nn.Sequential(
        blocks.Conv(inputs, outputs), blocks.FeatureComplementaryMapping(outputs, alpha)
    )


class Fusion(nn.Module):
    """Brings a moving map to a level's size and merges it with the map that is already there."""

    def __init__(
        self,
        model: ModelSettings,
        resample: nn.Module,
        moving: int,
        resident: int | None,
        outputs: int,
    ) -> None:
        """The numbers are channels. Without a `resident` map, the moving one makes the level."""
        super().__init__()
        self.resample = resample
        self.join = build_part("fusion", model.fusion, moving, resident) if resident else None
        if not resident:
            joined = moving
        elif isinstance(model.fusion.name, Code):
            joined = output_channels(model.fusion, self.join, (moving, resident))
        else:
            joined = getattr(self.join, "outputs", moving + resident)
        repeats = model.repeats(3)
        self.merge = build_part("neck_block", model.neck_block, joined, outputs, repeats=repeats)

    def forward(self, moving: Tensor, resident: Tensor | None) -> Tensor:
        moving = self.resample(moving)
        y: Tensor = self.merge(moving if self.join is None else self.join(moving, resident))
        return y


class Neck(nn.Module):
    """Maps the backbone's levels to those that detect, whose channels are `widths`."""

    def __init__(self, model: ModelSettings, widths: Sequence[int]) -> None:
        super().__init__()
        self.levels, self.detecting = model.levels, model.strides
        width_at = dict(zip(self.levels, widths, strict=True))
        self.descending, self.ascending = model.top_down_strides, model.bottom_up_strides
        self.top_down, self.bottom_up = nn.ModuleList(), nn.ModuleList()
        for stride in self.descending:
            moving, outputs = width_at[2 * stride], model.neck_width(stride)
            resample = build_part("upsample", model.upsample, moving)
            self.top_down.append(Fusion(model, resample, moving, width_at[stride], outputs))
            width_at[stride] = outputs
        for stride in self.ascending:
            inputs, outputs = width_at[stride // 2], model.neck_width(stride)
            moving = outputs if model.mkp else inputs
            resample = build_part("downsample", model.part("downsample"), inputs, moving)
            self.bottom_up.append(Fusion(model, resample, moving, width_at.get(stride), outputs))
            width_at[stride] = outputs
        self.widths = [width_at[stride] for stride in self.detecting]

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        maps = dict(zip(self.levels, levels, strict=True))
        for stride, fusion in zip(self.descending, self.top_down, strict=True):
            maps[stride] = fusion(maps[2 * stride], maps[stride])
        for stride, fusion in zip(self.ascending, self.bottom_up, strict=True):
            maps[stride] = fusion(maps[stride // 2], maps.get(stride))
        return [maps[stride] for stride in self.detecting]
