"""RT-DETR from transformers, which has its networks and loss but no recipe."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import transformers
from pydantic import ValidationError
from torch import Tensor, nn
from torchvision.ops import box_convert

from fbrt_bench.errors import BadInputError
from fbrt_bench.models.detector import Detector, Outputs, Targets
from fbrt_bench.models.placement import input_sides
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.problems import describe, first_problem
from fbrt_bench.spec.settings import TrainSettings
from fbrt_bench.training.history import Trained
from fbrt_bench.training.loop import Trainer

_QUERIES = 300
_MAX_GRADIENT_NORM = 0.1
# The optimiser of the RT-DETR paper, on our augmentation without mosaic.
_RECIPE = TrainSettings(
    optimizer="adamw",
    lr=1e-4,
    final_lr_fraction=1,
    momentum=0.9,
    weight_decay=1e-4,
    nominal_batch=16,
    warmup_epochs=1,
    warmup_min_iterations=0,
    warmup_bias_lr=0,
    mosaic=False,
)
# The recipe is part of RT-DETR's keys. A setting that is not named here enters it only off its
# default, so that adding a setting retrains nothing.
_ALWAYS_LISTED = (
    *("nominal_batch", "optimizer", "lr", "final_lr_fraction", "momentum", "weight_decay"),
    *("warmup_epochs", "warmup_min_iterations", "warmup_momentum", "warmup_bias_lr", "mosaic"),
    *("close_mosaic", "zoom", "translate", "hsv", "flip", "ignored_regions"),
)


def _basic(depths: list[int], decoder_layers: int) -> dict[str, Any]:
    widths = [64, 128, 256, 512]
    backbone = transformers.RTDetrResNetConfig(
        layer_type="basic",
        depths=depths,
        hidden_sizes=widths,
        out_indices=[2, 3, 4],
    )
    return {
        "backbone_config": backbone,
        "encoder_in_channels": widths[1:],
        "hidden_expansion": 0.5,
        "decoder_layers": decoder_layers,
    }


class RtDetr(Detector):
    """One prediction for each query."""

    needs_nms = False
    needs_square = True  # its anchors are shares of the frame's sides

    def __init__(self, name: str, classes: int) -> None:
        super().__init__()
        sizes = {"rtdetr-r18": ([2, 2, 2, 2], 3), "rtdetr-r34": ([3, 4, 6, 3], 4)}
        settings = _basic(*sizes[name]) if name in sizes else {}
        # The library's defaults expect a pretrained backbone: it freezes that one's BatchNorm,
        # and starts the others' gains near zero.
        settings |= {"num_labels": classes, "freeze_backbone_batch_norms": False}
        self.inner: Any = transformers.RTDetrForObjectDetection(
            transformers.RTDetrConfig(**settings)
        )
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.reset_parameters()

    def forward(self, images: Tensor) -> Outputs:
        result = self._run(images)
        corners = box_convert(result.pred_boxes.float(), "cxcywh", "xyxy")
        return Outputs(corners * input_sides(images), result.logits)

    def loss(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        boxes = box_convert(targets.xyxy / input_sides(images), "xyxy", "cxcywh")
        rows = (targets.image == image for image in range(len(images)))
        labels = [{"class_labels": targets.label[own], "boxes": boxes[own]} for own in rows]
        return {"total": self._run(images, labels=labels).loss}

    def stages(self) -> dict[str, nn.Module | list[nn.Module]]:
        model = self.inner.model
        neck = [*model.encoder_input_proj, model.encoder]
        choosing = [model.enc_output, model.enc_score_head, model.enc_bbox_head]
        head = [*model.decoder_input_proj, *choosing, model.decoder]
        return {"backbone": model.backbone, "neck": neck, "head": head}

    def strip(self) -> None:
        self.inner.model.denoising_class_embed = None

    def _run(self, images: Tensor, **more: object) -> Any:
        """Run the network, with fewer queries if a small image has fewer cells than queries."""
        config = self.inner.config
        cells = sum(
            images.shape[2] * images.shape[3] // stride**2 for stride in config.feat_strides
        )
        config.num_queries = min(_QUERIES, cells)
        return self.inner(images, **more)


def build(model: ModelSettings, classes: int) -> Detector:
    """A detector with random weights."""
    return RtDetr(str(model.detector), classes)


def recipe(train: TrainSettings) -> dict[str, Any]:
    """The settings of our trainer that the row does not give."""
    settings = _settings(train)
    listed, unused = {*_ALWAYS_LISTED, *settings.changed()}, {*settings.SHARED, *settings.idle()}
    shown = settings.model_dump(mode="json", include=listed - unused)
    return shown | {"max_gradient_norm": _MAX_GRADIENT_NORM}


def train(trainer: Trainer, detector: Detector) -> Trained:
    """Our trainer, with the library's loss."""
    settings = trainer.settings.model_copy(update={"train": _settings(trainer.settings.train)})
    trained = replace(trainer, settings=settings, max_gradient_norm=_MAX_GRADIENT_NORM).run(
        detector
    )
    return trained._replace(recipe=recipe(trainer.settings.train))


def _settings(train: TrainSettings) -> TrainSettings:
    changes = dict(train.library)
    if refused := changes.keys() & {*TrainSettings.SHARED, *TrainSettings.OF_OUR_HEAD}:
        raise BadInputError(f"train.library: RT-DETR takes no {refused.pop()} here. Remove it.")
    shared = train.model_dump(include=set(TrainSettings.SHARED) - {"library"})
    try:
        return TrainSettings.model_validate(_RECIPE.changed() | changes | shared)
    except ValidationError as error:
        raise BadInputError(f"train.library: {describe(first_problem(error))}") from error


def read_pretrained(folder: Path) -> tuple[dict[str, Tensor], list[str]]:
    """The tensors and classes of a folder that `save_pretrained` wrote."""
    transformers.logging.disable_progress_bar()
    try:
        config = json.loads((folder / "config.json").read_bytes())
        if config.get("model_type") != "rt_detr" or config.get("backbone"):
            raise ValueError("it is not RT-DETR with its own ResNet")
        loaded: Any = transformers.RTDetrForObjectDetection.from_pretrained(
            folder, local_files_only=True, use_safetensors=True, output_loading_info=True
        )
        model, report = loaded
        if report["missing_keys"]:
            raise ValueError(f"it lacks {min(report['missing_keys'])}")
    except (OSError, ValueError, RuntimeError) as error:
        raise BadInputError(
            f"{folder}: not a model that transformers saved ({str(error).splitlines()[0]}). "
            "Give the folder with its config.json and model.safetensors."
        ) from error
    names = model.config.id2label
    return model.state_dict(prefix="inner."), [names[label] for label in range(len(names))]
