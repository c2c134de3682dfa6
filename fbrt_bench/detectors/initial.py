"""The weights that a training starts from: random, fitted to the data, or from a file."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from fbrt_bench.data.known import plain
from fbrt_bench.data.split import Split
from fbrt_bench.detectors import recognition, registry
from fbrt_bench.detectors.files import Contents, read_contents
from fbrt_bench.detectors.weights import check_finite, flow, under_our_names
from fbrt_bench.errors import BadInputError
from fbrt_bench.models.detector import Detector
from fbrt_bench.models.grid import GridDetector
from fbrt_bench.models.network import Network
from fbrt_bench.models.yolov5 import YoloV5
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.settings import Settings
from fbrt_bench.training.priors import class_densities, object_sides, set_head_biases

# Models of different scales share a few small layers, which is no start at all.
_LEAST_SHARE = 0.05
_BY_LEVEL = re.compile(r"(neck\.bottom_up|head\.\w+_towers)\.(\d+)\.(.+)")


def initialize(
    settings: Settings, split: Split, seed: int, init: Path | None
) -> tuple[Detector, float | None, dict[str, Any]]:
    """Build a detector for training on a split.

    Return it with the share of its params that is from `init`, and what the data decided.
    """
    model, train = settings.model, settings.train
    detector, decided = registry.build(model, len(split.classes), seed), dict[str, Any]()
    # Biases come before the initial weights, which may replace them.
    if train.head_bias == "data" and isinstance(detector, YoloV5):
        detector.expect_objects(class_densities(split, train.imgsz))
    elif train.head_bias == "data":
        fits = isinstance(detector, GridDetector) and set_head_biases(detector, split, train.imgsz)
        decided |= {} if fits else {"head_bias": "fixed"}
    share = transfer(init, model, detector, split.classes) if init else None
    if isinstance(detector, YoloV5):
        anchors = detector.fit_anchors(object_sides(split, train.imgsz))
        decided |= {"anchors": anchors} if anchors else {}
    return detector, share, decided


def transfer(path: Path, model: ModelSettings, detector: Detector, classes: Sequence[str]) -> float:
    """Start a detector from the tensors of a file that fit it; return their share of its params.

    What depends on the classes is taken only if they are the same, in the same order.
    """
    contents = read_contents(path)
    theirs = recognition.recognise(contents)
    tensors, own = _offered(contents, theirs, model, detector), detector.state_dict()
    if contents.classes is None or list(map(plain, contents.classes)) != list(map(plain, classes)):
        other = registry.build(model, len(classes) + 1).state_dict()
        own = {name: tensor for name, tensor in own.items() if tensor.shape == other[name].shape}
    fitting = {k: v for k, v in tensors.items() if k in own and v.shape == own[k].shape}
    sizes = {name: parameter.numel() for name, parameter in detector.named_parameters()}
    share = sum(size for name, size in sizes.items() if name in fitting) / sum(sizes.values())
    if share < _LEAST_SHARE:
        raise BadInputError(
            f"{path}: only {share:.0%} of the row's parameters are in this file"
            + (f", which holds `model: {flow(theirs.shown())}`" if theirs else "")
            + ". Start from weights of a model that is more alike."
        )
    check_finite(path, fitting)
    detector.load_state_dict(fitting, strict=False)
    return share


def _offered(
    contents: Contents, theirs: ModelSettings | None, model: ModelSettings, detector: Detector
) -> dict[str, Tensor]:
    """The file's tensors, under the names that they would have in the detector."""
    if not (theirs and isinstance(detector, Network)):
        return under_our_names(contents, detector)
    if theirs.detector or theirs.codes:  # numbered layers of another family have no counterparts
        return contents.tensors
    tensors = under_our_names(contents, registry.build(theirs, 1))
    if model.detector or theirs.mkp != model.mkp:
        return tensors
    renamed = {_at_same_stride(name, theirs, model): tensor for name, tensor in tensors.items()}
    return {name: tensor for name, tensor in renamed.items() if name}


def _at_same_stride(name: str, theirs: ModelSettings, ours: ModelSettings) -> str | None:
    """Towers and bottom-up steps are numbered from the finest, which `heads` may change."""
    if not (found := _BY_LEVEL.fullmatch(name)):
        return name
    before, after = (
        model.strides if "towers" in found[1] else model.bottom_up_strides
        for model in (theirs, ours)
    )
    stride = before[int(found[2])] if int(found[2]) < len(before) else None
    return f"{found[1]}.{after.index(stride)}.{found[3]}" if stride in after else None
