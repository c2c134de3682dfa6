"""Detectors whose head gives what YOLOv8's does, and that our loss therefore trains."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn

from fbrt_bench.models import user_code
from fbrt_bench.models.detector import Detector, Outputs, Targets
from fbrt_bench.models.head import cell_grid, locate_in_grid
from fbrt_bench.models.losses.assignment import Pairs, list_pairs
from fbrt_bench.models.losses.boxes import UserBoxLoss
from fbrt_bench.models.losses.detection import TERMS, detection_loss
from fbrt_bench.models.parts import build_part
from fbrt_bench.spec.code import Code
from fbrt_bench.spec.settings import TrainSettings
from fbrt_bench.spec.slots import Part

_USUAL = TrainSettings()


class TargetsWithRegions(Targets):
    """Also has the regions that are left out of the loss. It still unpacks to three fields."""

    regions: Targets


@dataclass(frozen=True)
class Criterion:
    """Our loss under a recipe. It is no module, so that its state stays out of the weights."""

    gains: tuple[float, float, float] = _USUAL.gains
    nearest: bool = False
    box_loss: nn.Module | None = None
    """None for CIoU, which the assignment has computed already."""

    @classmethod
    def of(cls, train: TrainSettings, device: torch.device) -> Self:
        """Build a recipe's loss."""
        own = None if train.box_loss == _USUAL.box_loss else _box_loss(train.box_loss).to(device)
        return cls(train.gains, train.assignment == "nearest", own)

    def __call__(
        self, outputs: Outputs, pairs: Pairs, grid: Tensor, ignored: Pairs | None
    ) -> Tensor:
        """Return the loss's `TERMS` (3,)."""
        return detection_loss(outputs, pairs, grid, ignored, self.gains, self.box_loss)


def _box_loss(part: Part) -> nn.Module:
    if not isinstance(code := part.name, Code):
        built: nn.Module = build_part("box_loss", part)
        return built
    function = user_code.find_function(code)
    loss = partial(function, **dict(part.options)) if function else build_part("box_loss", part)
    return UserBoxLoss(code, loss)


class GridDetector(Detector):
    """Its places are cells, and its `Outputs.boxes` are their logits of distances."""

    strides: tuple[int, ...]
    criterion = Criterion()
    """The trainer puts its recipe's here."""

    def padded(self, side: int) -> int:
        """Return the side that the cells cover. A stride of 64 may reach past the image."""
        return side + -side % max(self.strides)

    def grid(self, height: int, width: int, device: torch.device) -> Tensor:
        """Return each cell's centre and stride (cells, 3), on images of this size."""
        # A dynamic export passes symbolic sides, which the cache cannot hold.
        make = cell_grid if isinstance(height, int) else cell_grid.__wrapped__
        return make(self.strides, self.padded(height), self.padded(width), device)

    def locate(self, geometry: Tensor, places: Tensor, height: int, width: int) -> Tensor:
        return locate_in_grid(geometry, self.grid(height, width, places.device)[places])

    def loss(self, images: Tensor, targets: Targets) -> Mapping[str, Tensor]:
        return self.loss_of(self(images), images, targets)

    def loss_of(self, outputs: Outputs, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        """Return the terms `box`, `cls` and `dfl` of what `forward` made of some images."""
        height, width = images.shape[2:]

        def pairs_of(boxes: Targets, *, nearest: bool) -> Pairs:
            xyxy, label, image = (tensor.detach().cpu().numpy() for tensor in boxes)
            size = self.padded(width), self.padded(height)
            pairs = list_pairs(xyxy, label, image, size, self.strides, nearest=nearest)
            return pairs.to(images.device)

        regions = getattr(targets, "regions", None)
        ignored = regions and pairs_of(regions, nearest=False)
        pairs = pairs_of(targets, nearest=self.criterion.nearest)
        with torch.autocast(images.device.type, enabled=False):
            terms = self.criterion(outputs, pairs, self.grid(height, width, images.device), ignored)
        return dict(zip(TERMS, terms, strict=True))

    @property
    def has_usual_loss(self) -> bool:
        """Whether no subclass has changed the loss, so that the loader can list its pairs."""
        kind = type(self)
        return (kind.loss, kind.loss_of) == (GridDetector.loss, GridDetector.loss_of)
