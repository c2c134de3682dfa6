"""An ONNX file as a detector: what goes into its graph, and what its outputs mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import box_convert

from fbrt_bench.models.detector import Detector, Outputs
from fbrt_bench.spec.onnx_input import Layout, OnnxInput
from fbrt_bench.store.records import GraphLimits

_NEVER = -200.0  # a logit whose sigmoid is 0 in float32
_ALMOST_ONE = 1 - 2**-24


@dataclass(frozen=True, kw_only=True)
class Graph:
    """A file's contents, and all that is known of it."""

    content: bytes
    """Its input is float32."""
    layout: Layout
    input: OnnxInput
    """With every key that applies."""
    classes: int
    size: tuple[int, int] | None
    """The width and height of its input, unless it takes any."""
    batch: int | None
    needs_nms: bool
    has_own_nms: bool
    limits: GraphLimits
    precision: str


class OnnxDetector(Detector):
    """It has no weights of its own, and runs through a runtime's session."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph, self.needs_nms, self.has_own_nms = graph, graph.needs_nms, graph.has_own_nms

    def normalize(self, images: Tensor) -> Tensor:
        """Return RGB images in 0..1 as the graph's input."""
        how = self.graph.input
        images = images.flip(1) if how.channels == "bgr" else images
        if (how.mean, how.std) != ((0, 0, 0), (255, 255, 255)):
            mean, std = (images.new_tensor(v).view(3, 1, 1) for v in (how.mean, how.std))
            images = ((images * 255).round() - mean) / std
        return images.contiguous()

    def run(self, session: Callable[[Tensor], Sequence[Tensor]], images: Tensor) -> Outputs:
        """Run a session of the graph. One with a fixed batch gets that many images at a time."""
        batch, parts = self.graph.batch or len(images), []
        for some in self.normalize(images).split(batch):
            filled = some if len(some) == batch else some[torch.arange(batch) % len(some)]
            parts.append([part[: len(some)] for part in self._decode(*session(filled))])
        places = max(boxes.shape[1] for boxes, _ in parts)  # which a graph's own NMS decides

        def joined(index: int, absent: float) -> Tensor:
            lacking = [(own[index], places - own[index].shape[1]) for own in parts]
            padded = [torch.nn.functional.pad(t, (0, 0, 0, n), value=absent) for t, n in lacking]
            return torch.cat(padded).to(images.device)

        return Outputs(joined(0, 0), joined(1, _NEVER))

    def _decode(self, first: Tensor, second: Tensor | None = None) -> Outputs:
        first = first.float()
        match self.graph.layout:
            case "fbrt-bench":
                assert second is not None
                boxes, scores = first, second.float()
            case "ultralytics":
                rows = first.transpose(1, 2)
                boxes, scores = box_convert(rows[..., :4], "cxcywh", "xyxy"), rows[..., 4:]
            case "yolov5":
                boxes = box_convert(first[..., :4], "cxcywh", "xyxy")
                scores = first[..., 5:] * first[..., 4:5]
            case "end-to-end" | "mmdeploy":
                labels = first[..., 5] if second is None else second
                if labels.numel() and labels.max() >= self.graph.classes:
                    raise ValueError(
                        f"its graph gives class {int(labels.max())}, counted from 0, and "
                        f"`classes` lists {self.graph.classes}"
                    )
                chosen = labels[..., None] == torch.arange(self.graph.classes)
                boxes, scores = first[..., :4], first[..., 4:5] * chosen
        return Outputs(boxes, scores.clamp(max=_ALMOST_ONE).logit().clamp(min=_NEVER))
