"""The one interface that is trained, counted, timed and scored."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torch import Tensor, nn

from fbrt_bench.models.folding import fold_batch_norms


class Outputs(NamedTuple):
    """What a detector makes of a batch, at each of its places: the cells of a grid, or queries."""

    boxes: Tensor
    """(batch, places, 4): xyxy in input pixels; or else the geometry that `locate` decodes."""
    logits: Tensor
    """(batch, places, classes). A score is the sigmoid of one."""


class Targets(NamedTuple):
    """The objects of a batch, by image."""

    xyxy: Tensor
    """(n, 4), in input pixels."""
    label: Tensor
    image: Tensor
    """Each one's image within the batch."""


class Detector(nn.Module):
    """Maps RGB images (batch, 3, rows, columns) in 0..1, with sides that 32 divides, to `Outputs`.

    A subclass needs `forward`, and `loss` if it is to be trained.
    """

    needs_nms = True
    has_own_nms = False
    """Whether NMS is inside the network, as in some ONNX graphs."""
    needs_square = False
    """Whether an image is padded to a square, and not just to multiples of 32."""

    def loss(self, images: Tensor, targets: Targets) -> Mapping[str, Tensor]:
        """Named scalar terms, as means over the batch. Training lowers their sum."""
        raise NotImplementedError(f"{type(self).__name__} has no `loss` to be trained with")

    def locate(self, geometry: Tensor, places: Tensor, height: int, width: int) -> Tensor:
        """xyxy boxes (n, 4) from the float32 `Outputs.boxes` at n `places` of one image."""
        return geometry

    def stages(self) -> Mapping[str, nn.Module | list[nn.Module]]:
        """Named parts that do not overlap, for cost and time by stage."""
        return {}

    def last_layers(self) -> Sequence[nn.Module]:
        """The layers that give the outputs, which Muon leaves to AdamW: by default, all that have a
        bias.
        """
        return [layer for layer in self.modules() if getattr(layer, "bias", None) is not None]

    def select_head(self, head: str) -> None:
        """Choose the head that `eval.head` names, before `strip`. Most detectors have only one."""

    def strip(self) -> None:
        """Remove what only training needs. Cost is counted after this."""

    def fold(self) -> None:
        """Make the stripped detector quicker without changing its outputs."""
        fold_batch_norms(self)
