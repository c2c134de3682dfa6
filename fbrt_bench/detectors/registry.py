"""Building and training whichever detector some settings name."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol, cast

import torch
from torch import Tensor, nn

from fbrt_bench.errors import BadInputError
from fbrt_bench.files import digest
from fbrt_bench.limits import PARAMETERS
from fbrt_bench.models import user_code
from fbrt_bench.models.detector import Detector
from fbrt_bench.models.grid import Criterion
from fbrt_bench.models.network import Network, fingerprint
from fbrt_bench.models.placement import seeded
from fbrt_bench.models.yolov5 import YoloV5
from fbrt_bench.spec.code import Code
from fbrt_bench.spec.libraries import Library
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.settings import TrainSettings
from fbrt_bench.spec.slots import BUILT_IN
from fbrt_bench.training.history import Trained
from fbrt_bench.training.loop import Trainer

_ADAPTERS = {"ultralytics": "yolo", "transformers": "rtdetr"}


class Adapter(Protocol):
    """The interface of a module that wraps another library."""

    def build(self, model: ModelSettings, classes: int) -> Detector:
        """A detector with random weights."""

    def recipe(self, train: TrainSettings) -> dict[str, Any]:
        """Return the rest of the library's recipe, with `train.library` checked and applied."""

    def train(self, trainer: Trainer, detector: Detector) -> Trained:
        """Train a detector with the trainer's epochs, batch, image size and choice of epoch."""


def adapter(library: Library) -> Adapter:
    """Import a library's adapter."""
    library.require()
    found: Any = importlib.import_module(f"{__package__}.{_ADAPTERS[library.module]}")
    return found  # type: ignore[no-any-return]


def recipe(library: Library, train: TrainSettings) -> dict[str, Any]:
    """Return the rest of a library's recipe, with `train.library` checked and applied."""
    return adapter(library).recipe(train)


def build(model: ModelSettings, classes: int, seed: int = 0) -> Detector:
    """Initialise a detector on the CPU, leaving the caller's random state as it was."""
    with seeded(seed), _within_limit():
        if model.library:
            return adapter(model.library).build(model, classes)
        if isinstance(code := model.detector, Code):
            kind: Any = user_code.find_class(code, Detector)
            with user_code.blaming(code):
                return cast(Detector, kind(classes, **dict(model.options)))
        if model.detector:
            return YoloV5(str(model.detector)[-1], classes)
        return Network(model, classes)


class TooLargeError(BadInputError):
    """A model has more parameters than the limit allows."""


@contextmanager
def _within_limit() -> Iterator[None]:
    """Count parameters as layers register them, to refuse a huge model before it takes memory."""
    total = 0

    def count(_: nn.Module, __: str, parameter: Tensor | None) -> None:
        nonlocal total
        total += 0 if parameter is None or nn.parameter.is_lazy(parameter) else parameter.numel()
        if total > PARAMETERS:
            raise TooLargeError(
                f"A model has more than the limit of {PARAMETERS:,} parameters. "
                "Check its options and classes."
            )

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield


def untrained(model: ModelSettings, classes: int) -> Detector:
    """Build a detector for timing: random weights, and none of the parts that only training needs.

    Its activations have the size of a trained network's. With BatchNorm's initial statistics they
    would shrink at each layer, towards denormal numbers, on which a CPU is slow.
    """
    detector = build(model, classes).eval()
    detector.strip()
    for module in detector.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.train().momentum = 1.0
    with torch.no_grad():
        detector(torch.rand(2, 3, 128, 128, generator=torch.Generator().manual_seed(0)))
    return detector.eval()


def for_counting(model: ModelSettings, classes: int) -> Detector:
    """Build a detector for counting. Our networks get shapes only, so a pass computes nothing."""
    if model.library or model.codes:
        return untrained(model, classes)
    with torch.device("meta"):
        return build(model, classes).eval()


def structure(model: ModelSettings, classes: int) -> str:
    """Return a digest of a detector's structure and its library's recipe. Try out any user code."""
    if model.library:
        usual = recipe(model.library, TrainSettings()) if model.has_library_recipe else None
        described = model.detector if isinstance(model.detector, str) else model.changed()
        return digest(fingerprint(build(model, classes)), described, usual)
    if codes := model.codes:
        for code in codes:
            user_code.module_of(code)  # what it makes on import belongs on the CPU
        try:
            with torch.device("meta"):
                build(model, classes)
        except BadInputError as error:  # any other shows again below, unless it was the device's
            if isinstance(error, TooLargeError):
                raise TooLargeError(f"{codes[0].path}: {codes[0].name}: {error}") from error
        detector = build(model, classes).eval()
        with user_code.blaming(*codes), torch.no_grad():
            _check_outputs(codes[0], detector, classes)
        return digest(fingerprint(detector), model.changed())
    with torch.device("meta"):
        layers = fingerprint(build(model, classes))
    # Two parts may have the same layers and compute otherwise, as two interpolations do.
    parts = {slot: part for slot, part in model.changed().items() if slot in BUILT_IN}
    return digest(layers, parts) if parts else layers


def check_box_loss(train: TrainSettings) -> None:
    """Try a user's box loss on two pairs of boxes."""
    predicted = torch.tensor([[1.0, 2, 9, 12], [20, 20, 30, 26]], requires_grad=True)
    loss, [code] = Criterion.of(train, predicted.device).box_loss, train.codes
    assert loss
    if not loss(predicted, predicted.detach() + 1, torch.ones(2, dtype=torch.bool)).requires_grad:
        raise BadInputError(f"{code.path}: {code.name} gives the predicted boxes no gradient.")


def _check_outputs(code: Code, detector: Detector, classes: int) -> None:
    outputs = detector(torch.zeros(2, 3, 64, 96))
    if isinstance(outputs, tuple) and [
        isinstance(part, Tensor) and part.ndim for part in outputs
    ] == [3, 3]:
        geometry, logits = outputs
        boxes = detector.locate(geometry[0], torch.arange(geometry.shape[1]), 64, 96)
        if logits.shape == (2, len(boxes), classes) and boxes.shape[1:] == (4,):
            return
    raise BadInputError(
        f"{code.path}: {code.name} must return Outputs(boxes, logits), of shapes "
        f"(batch, places, 4) and (batch, places, {classes})."
    )


def train(trainer: Trainer, detector: Detector) -> Trained:
    """Train by the detector's library, or else by our recipe."""
    model = trainer.settings.model
    if model.library and model.has_library_recipe:
        return adapter(model.library).train(trainer, detector)
    return trainer.run(detector)
