"""The detectors of Ultralytics, which is called and never copied, since it is under the AGPL.

Versions 8.3 and 8.4 work, and users' forks of them.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_convert

from fbrt_bench.data.cache import GREY
from fbrt_bench.detectors.yolo_import import import_quietly
from fbrt_bench.errors import BadInputError, suggest
from fbrt_bench.models.detector import Detector, Outputs
from fbrt_bench.models.grid import GridDetector
from fbrt_bench.models.placement import input_sides
from fbrt_bench.spec.detector_names import named_yaml
from fbrt_bench.spec.libraries import ULTRALYTICS
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.model_yaml import ModelYaml
from fbrt_bench.spec.run_folder import RECIPE_KEYS
from fbrt_bench.spec.settings import TrainSettings
from fbrt_bench.training.history import Trained
from fbrt_bench.training.loop import Trainer

import_quietly()

from ultralytics.cfg import get_cfg  # noqa: E402
from ultralytics.nn import tasks  # noqa: E402


class _Wrapped(Detector):
    """One of the library's models, with outputs that we decode as every other row's."""

    def __init__(self, inner: Any) -> None:
        super().__init__()
        self.inner = inner
        self.strides: tuple[int, ...] = tuple(map(int, self.inner.stride.tolist()))

    @property
    def _head(self) -> Any:
        return self.inner.model[-1]

    def _run(self, images: Tensor) -> Any:
        """A model with a level of stride 64 needs sides that 64 divides."""
        below, right = (-side % max(self.strides) for side in images.shape[2:])
        if below or right:
            images = functional.pad(images, (0, right, 0, below), value=GREY / 255)
        return self.inner(images)

    def stages(self) -> dict[str, nn.Module | list[nn.Module]]:
        layers, depth = list(self.inner.model), len(self.inner.yaml["backbone"])
        return {"backbone": layers[:depth], "neck": layers[depth:-1], "head": layers[-1]}

    def fold(self) -> None:
        self.inner.fuse(verbose=False)


class Yolo(_Wrapped, GridDetector):
    """A model with a stock head. It may have a one-to-one branch, which needs no NMS."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__(inner)
        self._has_two_branches = getattr(self._head, "one2one_cv2", None) is not None

    def select_head(self, head: str) -> None:
        if self._has_two_branches:
            self.needs_nms = head == "one-to-many"

    def forward(self, images: Tensor) -> Outputs:
        self._head.training = True  # so that it leaves the decoding to us
        raw = self._run(images)
        self._head.training = self.training
        if isinstance(raw, dict) and "one2one" in raw:
            raw = raw["one2many" if self._has_two_branches and self.needs_nms else "one2one"]
        if isinstance(raw, dict):
            return Outputs(raw["boxes"].transpose(1, 2), raw["scores"].transpose(1, 2))
        # Version 8.3 gives each level's map.
        cells = torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in raw], dim=1)
        return Outputs(cells[..., : -self._head.nc], cells[..., -self._head.nc :])

    def last_layers(self) -> Sequence[nn.Module]:
        levels = zip(self._head.cv2, self._head.cv3, strict=True)
        return [tower[-1] for level in levels for tower in level]

    def strip(self) -> None:
        head = self._head
        head.dfl = nn.Identity()
        if not self._has_two_branches:
            return
        if self.needs_nms:  # in every version, `fuse` can keep the branch that has these names
            head.one2one_cv2, head.one2one_cv3 = head.cv2, head.cv3
        head.end2end, self._has_two_branches = True, False
        head.fuse()


class OwnHead(_Wrapped):
    """A model whose head is a fork's own, and is therefore left to decode its boxes."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__(inner)
        self.needs_nms = not getattr(self._head, "end2end", False)

    def forward(self, images: Tensor) -> Outputs:
        found, classes = self._run(images), self._head.nc
        found = (found if isinstance(found, Tensor) else found[0]).float()
        if self.needs_nms and found.shape[1] == 4 + classes:
            boxes, scores = found.mT.split([4, classes], dim=2)
            return Outputs(box_convert(boxes, "cxcywh", "xyxy"), scores.logit(1e-7))
        if self.needs_nms or found.shape[2] != 6:
            raise BadInputError(
                f"The head {type(self._head).__name__} gives {tuple(found.shape)}, where Detect "
                f"gives (batch, {4 + classes}, cells). Score its output with `predictions:`."
            )
        own_class = found[..., 5:] == torch.arange(classes, device=found.device)
        return Outputs(found[..., :4], (found[..., 4:5] * own_class).logit(1e-7))


class Detr(_Wrapped):
    """A model with the library's RT-DETR decoder: one prediction for each query."""

    needs_nms = False
    needs_square = True  # its anchors are shares of the frame's sides

    def forward(self, images: Tensor) -> Outputs:
        boxes, logits = (layers[-1] for layers in self._run(images)[1][:2])
        return Outputs(box_convert(boxes.float(), "cxcywh", "xyxy") * input_sides(images), logits)


def build(model: ModelSettings, classes: int) -> Detector:
    """A detector with random weights."""
    model.require_allow_code()
    found = model.detector
    described = found if isinstance(found, ModelYaml) else named_yaml(str(found))
    content = described.content | ({"scale": model.scale} if described.open_scales else {})
    head = described.layers[-1]
    is_detr = "DETR" in head.upper()
    kind = tasks.RTDETRDetectionModel if is_detr else tasks.DetectionModel
    activation = tasks.Conv.default_act  # a YAML's `activation` replaces it for the whole process
    try:
        inner = kind({"nc": classes, **content}, nc=classes, verbose=False)
    except BadInputError:
        raise
    except Exception as error:
        unknown = isinstance(error, KeyError) and error.args[0] in described.layers
        cause = f"it has no layer {error}" if unknown else f"{type(error).__name__}: {error}"
        raise BadInputError(
            f"{described.path or described}: Ultralytics {ULTRALYTICS.version} cannot build it "
            f"({cause}). Check its layers, and that the fork it was written for is installed."
        ) from error
    finally:
        tasks.Conv.default_act = activation
    if is_detr:
        return Detr(inner)
    return Yolo(inner) if head in ("Detect", "v10Detect") else OwnHead(inner)


def recipe(train: TrainSettings) -> dict[str, Any]:
    """The library's defaults, with the row's changes."""
    changes = {k: list(v) if isinstance(v, tuple) else v for k, v in train.library}
    known = [key for key in RECIPE_KEYS if key in vars(get_cfg())]
    for key in changes.keys() - known:
        raise BadInputError(
            f"train.library: '{key}' is not in Ultralytics' recipe. {suggest(key, known)}"
        )
    try:
        arguments = vars(get_cfg(overrides=changes))
    except (TypeError, ValueError) as error:
        raise BadInputError(f"train.library: {error}") from error
    if arguments["optimizer"] == "auto" and (unused := changes.keys() & {"lr0", "momentum"}):
        raise BadInputError(
            f"train.library: {unused.pop()} counts only beside an optimizer. Name one."
        )
    return {key: arguments[key] for key in known}


def train(trainer: Trainer, detector: Detector) -> Trained:
    """The library's trainer."""
    from fbrt_bench.detectors.yolo_training import train_with_library

    return train_with_library(trainer, detector, recipe(trainer.settings.train))
