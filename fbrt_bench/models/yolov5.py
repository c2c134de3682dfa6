"""The anchor-based YOLOv5, as it has been since its version 6.0."""

import math
from itertools import pairwise
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from fbrt_bench.data.split import Floats
from fbrt_bench.models.blocks import C3, Conv, Normalized, SpatialPyramidPooling
from fbrt_bench.models.detector import Detector, Outputs, Targets
from fbrt_bench.models.head import cell_grid
from fbrt_bench.models.losses.anchors import anchor_boxes, anchor_loss, fitted_anchors

_SCALES = {"n": (0.33, 0.25), "s": (0.33, 0.5), "m": (0.67, 0.75), "l": (1, 1), "x": (1.33, 1.25)}
_STRIDES = (8, 16, 32)
_COCO_ANCHORS = (
    ((10, 13), (16, 30), (33, 23)),
    ((30, 61), (62, 45), (59, 119)),
    ((116, 90), (156, 198), (373, 326)),
)
_EACH = 3  # anchors in a cell


class YoloV5(Detector):
    """Its places are the three anchors of each cell: finest level first, each level row by row."""

    anchors: Tensor

    def __init__(self, scale: str, classes: int) -> None:
        super().__init__()
        depth, width = _SCALES[scale]
        widths = [math.ceil(nominal * width / 8) * 8 for nominal in (64, 128, 256, 512, 1024)]
        fine, middle, coarse = widths[2:]

        def block(inputs: int, outputs: int, repeats: int = 3, *, shortcuts: bool = False) -> C3:
            return C3(inputs, outputs, max(1, round(repeats * depth)), shortcuts=shortcuts)

        self.stem = Normalized(nn.Conv2d(3, widths[0], 6, 2, 2, bias=False), nn.SiLU())
        self.backbone = nn.ModuleList(
            nn.Sequential(Conv(before, own, 3, 2), block(own, own, repeats, shortcuts=True))
            for (before, own), repeats in zip(pairwise(widths), (3, 6, 9, 3), strict=True)
        )
        self.pyramid = SpatialPyramidPooling(coarse)
        self.lateral = nn.ModuleList([Conv(coarse, middle), Conv(middle, fine)])
        self.upsample = nn.Upsample(scale_factor=2)
        self.top_down = nn.ModuleList([block(2 * middle, middle), block(2 * fine, fine)])
        self.downsample = nn.ModuleList([Conv(fine, fine, 3, 2), Conv(middle, middle, 3, 2)])
        self.bottom_up = nn.ModuleList([block(2 * fine, middle), block(2 * middle, coarse)])
        self.head = nn.ModuleList(
            _output_layer(channels, classes, stride)
            for channels, stride in zip(widths[2:], _STRIDES, strict=True)
        )
        self.register_buffer("anchors", torch.tensor(_COCO_ANCHORS, dtype=torch.float32))

    def levels(self, images: Tensor) -> list[Tensor]:
        """Return each level's outputs: (batch, rows, columns, anchors, box + object + classes)."""
        maps = [self.stem(images)]
        for stage in self.backbone:
            maps.append(stage(maps[-1]))
        x, laterals = self.pyramid(maps.pop()), []
        for lateral, merge in zip(self.lateral, self.top_down, strict=True):
            laterals.append(lateral(x))
            x = merge(torch.cat([self.upsample(laterals[-1]), maps.pop()], dim=1))
        outputs = [x]
        for downsample, merge in zip(self.downsample, self.bottom_up, strict=True):
            outputs.append(merge(torch.cat([downsample(outputs[-1]), laterals.pop()], dim=1)))
        raw = (layer(level) for layer, level in zip(self.head, outputs, strict=True))
        return [level.permute(0, 2, 3, 1).unflatten(3, (_EACH, -1)) for level in raw]

    def forward(self, images: Tensor) -> Outputs:
        raw = torch.cat([level.flatten(1, 3) for level in self.levels(images)], dim=1)
        chances = raw[..., 4:].float().sigmoid()
        return Outputs(raw[..., :4], (chances[..., :1] * chances[..., 1:]).logit(1e-7))

    def locate(self, geometry: Tensor, places: Tensor, height: int, width: int) -> Tensor:
        cells = cell_grid(_STRIDES, height, width, places.device)[places // _EACH]
        level = (cells[:, 2] > _STRIDES[0]).long() + (cells[:, 2] > _STRIDES[1]).long()
        anchors = self.anchors.flatten(0, 1)[level * _EACH + places % _EACH]
        return anchor_boxes(geometry, cells[:, :2], cells[:, 2:], anchors)

    def loss(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        return anchor_loss(self.levels(images), _STRIDES, self.anchors, targets)

    def fit_anchors(self, sizes: Floats) -> list[list[float]] | None:
        """Fit the anchors to boxes of these sides (n, 2) if they miss many; return any new ones."""
        found = fitted_anchors(sizes, self.anchors.flatten(0, 1).double().numpy())
        if found is None:
            return None
        self.anchors.copy_(torch.from_numpy(found := np.round(found, 1)).view_as(self.anchors))
        return list(found.tolist())

    @torch.no_grad()
    def expect_objects(self, densities: Floats) -> None:
        """Set the head's biases from each class's objects for each pixel."""
        each = torch.from_numpy(densities)
        for layer, stride in zip(self.head, _STRIDES, strict=True):
            biases = cast(Tensor, layer.bias).view(_EACH, -1)
            biases[:, 4] = (each.sum() * stride**2).clamp(max=0.1).logit()
            biases[:, 5:] = (each / each.sum()).logit(1e-5)

    def last_layers(self) -> list[nn.Module]:
        return list(self.head)

    def stages(self) -> dict[str, nn.Module | list[nn.Module]]:
        neck = [*self.lateral, self.upsample, *self.top_down, *self.downsample, *self.bottom_up]
        backbone = [self.stem, *self.backbone, self.pyramid]
        return {"backbone": backbone, "neck": neck, "head": list(self.head)}


def _output_layer(channels: int, classes: int, stride: int) -> nn.Conv2d:
    """Its biases expect eight objects in an image of 640 px."""
    layer = nn.Conv2d(channels, _EACH * (5 + classes), 1)
    assert layer.bias is not None
    biases = layer.bias.data.view(_EACH, -1)
    biases[:, 4] += math.log(8 / (640 / stride) ** 2)
    biases[:, 5:] += math.log(0.6 / (classes - 0.99999))
    return layer
