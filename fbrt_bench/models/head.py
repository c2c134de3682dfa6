"""The detection head, and what its raw outputs mean."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import cast

import torch
from torch import Tensor, nn

from fbrt_bench.models import blocks
from fbrt_bench.models.detector import Outputs
from fbrt_bench.models.parts import build_part
from fbrt_bench.spec.model import ModelSettings

BINS = 16
_Layer = Callable[[int, int], nn.Module]


class Head(nn.Module):
    """A box tower and a class tower on each level, which may share their hidden layers.

    Its places are cells: finest level first, each level row by row. A cell's geometry is 4 x BINS
    logits, of the distance to the left, top, right and bottom.
    """

    def __init__(self, model: ModelSettings, widths: Sequence[int], classes: int) -> None:
        super().__init__()
        layer = partial(build_part, "tower", model.part("tower"))
        box_width, class_width = max(64, widths[0] // 4), max(widths[0], min(classes, 100))
        if model.head_channels:
            box_width = class_width = model.channels(model.head_channels)
        depth = model.head_depth
        self.shared_towers = None
        if model.shared_head:
            self.shared_towers = nn.ModuleList(
                nn.Sequential(*_hidden(width, class_width, depth, layer)) for width in widths
            )
            widths, depth = [class_width] * len(widths), 0
        tower = partial(_tower, depth=depth, layer=layer)
        self.box_towers = nn.ModuleList(
            tower(width, box_width, 4 * BINS, bias=1.0) for width in widths
        )
        # The class bias expects five objects in an image of 640 px.
        self.class_towers = nn.ModuleList(
            tower(width, class_width, classes, bias=math.log(5 / classes / (640 / stride) ** 2))
            for width, stride in zip(widths, model.strides, strict=True)
        )

    def forward(self, levels: list[Tensor]) -> Outputs:
        levels = through(self.shared_towers, levels)
        return Outputs(by_cell(self.box_towers, levels), by_cell(self.class_towers, levels))

    def last_layers(self) -> list[nn.Conv2d]:
        """Level by level, that of the box tower and that of the class tower."""
        levels = zip(self.box_towers, self.class_towers, strict=True)
        return [cast(nn.Conv2d, [*tower.children()][-1]) for level in levels for tower in level]


def full_conv(inputs: int, outputs: int) -> nn.Module:
    """A hidden layer of YOLOv8's towers."""
    return blocks.Conv(inputs, outputs, 3)


def _hidden(inputs: int, width: int, depth: int, layer: _Layer) -> list[nn.Module]:
    return [layer(width if index else inputs, width) for index in range(depth)]


def _tower(
    inputs: int, width: int, outputs: int, bias: float, depth: int, layer: _Layer
) -> nn.Sequential:
    last = nn.Conv2d(width if depth else inputs, outputs, 1)
    assert last.bias is not None
    nn.init.constant_(last.bias, bias)
    return nn.Sequential(*_hidden(inputs, width, depth, layer), last)


def through(towers: nn.ModuleList | None, levels: list[Tensor]) -> list[Tensor]:
    """Return each level after its tower, or as it is if there are no towers."""
    if towers is None:
        return levels
    return [tower(level) for tower, level in zip(towers, levels, strict=True)]


def by_cell(towers: nn.ModuleList, levels: list[Tensor]) -> Tensor:
    """Return the outputs of each level's tower as (batch, cells, outputs)."""
    maps = through(towers, levels)
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps], dim=1)


@lru_cache(maxsize=64)
def cell_grid(strides: tuple[int, ...], height: int, width: int, device: torch.device) -> Tensor:
    """(cells, 3): each cell's centre x and y in input pixels, and its stride."""
    levels = []
    with torch.inference_mode(False):  # a grid made for prediction is also used in training
        for stride in strides:
            rows, columns = (
                (torch.arange(side // stride) + 0.5) * stride for side in (height, width)
            )
            y, x = torch.meshgrid(rows, columns, indexing="ij")
            levels.append(torch.stack([x, y, torch.full_like(x, stride)], dim=-1).flatten(0, 1))
        return torch.cat(levels).to(device)


def locate_in_grid(geometry: Tensor, cells: Tensor) -> Tensor:
    """The boxes of some cells' geometry: bin logits, or else the four distances themselves."""
    if geometry.shape[1] == 4:
        return around_cells(geometry, cells)
    return decode_boxes(geometry.unflatten(1, (4, BINS)).softmax(dim=2), cells)


def decode_boxes(probabilities: Tensor, cells: Tensor) -> Tensor:
    """Bin probabilities (n, 4, BINS) at `cells` (n, 3) as xyxy boxes in input pixels."""
    bins = torch.arange(BINS, dtype=probabilities.dtype, device=probabilities.device)
    return around_cells(probabilities @ bins, cells)


def around_cells(sides: Tensor, cells: Tensor) -> Tensor:
    """Distances (n, 4) from cells' centres, in strides, as xyxy boxes in input pixels."""
    distances = sides * cells[:, 2:]
    return torch.cat([cells[:, :2] - distances[:, :2], cells[:, :2] + distances[:, 2:]], dim=1)
