"""Our network, and the preparation of any detector for inference."""

import copy
from collections.abc import Sequence

from torch import Tensor, nn

from fbrt_bench.files import digest
from fbrt_bench.models.backbone import Backbone
from fbrt_bench.models.blocks import Normalized
from fbrt_bench.models.detector import Detector, Outputs
from fbrt_bench.models.grid import GridDetector
from fbrt_bench.models.head import Head
from fbrt_bench.models.neck import Neck
from fbrt_bench.models.yolov5 import YoloV5
from fbrt_bench.spec.model import ModelSettings


class Network(GridDetector):
    """YOLOv8, FBRT-YOLO and everything between them."""

    def __init__(self, model: ModelSettings, classes: int) -> None:
        super().__init__()
        self.strides = model.strides
        self.backbone = Backbone(model)
        self.neck = Neck(model, self.backbone.widths)
        self.head = Head(model, self.neck.widths, classes)

    def forward(self, images: Tensor) -> Outputs:
        outputs: Outputs = self.head(self.neck(self.backbone(images)))
        return outputs

    def last_layers(self) -> Sequence[nn.Module]:
        head = getattr(self, "head", None)  # a subclass may have replaced it
        return head.last_layers() if isinstance(head, Head) else super().last_layers()

    def stages(self) -> dict[str, nn.Module]:
        backbone = self.backbone
        stages = {f"stage {number}": stage for number, stage in enumerate(backbone.stages, start=1)}
        rest = {"SPPF": backbone.pyramid, "neck": self.neck, "head": self.head}
        return {"stem": backbone.stem, **stages, **rest}


def for_inference(detector: Detector, head: str = "one-to-many") -> Detector:
    """Return a stripped and folded copy. `head` is the value of `eval.head`."""
    copied = copy.deepcopy(detector).eval()
    copied.select_head(head)
    copied.strip()
    copied.fold()
    if isinstance(copied, Network | YoloV5):
        for module in copied.modules():
            if isinstance(module, Normalized) and isinstance(module.activation, nn.SiLU):
                module.activation.inplace = True
    return copied.requires_grad_(False)


def fingerprint(detector: Detector) -> str:
    """Return a digest of a detector's structure that does not change with torch's version."""
    geometry = ("kernel_size", "stride", "padding", "groups", "eps", "momentum", "scale_factor")
    layers = [
        (name, type(layer).__name__, [_plain(getattr(layer, key, None)) for key in geometry])
        for name, layer in detector.named_modules()
        if not any(layer.children())
    ]
    shapes = [(name, tuple(tensor.shape)) for name, tensor in detector.named_parameters()]
    return digest(layers, shapes, detector.strides if isinstance(detector, Network) else None)


def _plain(value: object) -> object:
    """Keep only plain values, because a user's layer may store anything under those names."""
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    return value if isinstance(value, int | float | str) else None
