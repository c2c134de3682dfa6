"""Ultralytics' trainer, on our images and labels, with our checkpoints and scores."""

import copy
import os
import random
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch

from fbrt_bench.data.cache import ImageCache
from fbrt_bench.data.split import Pixels, Split
from fbrt_bench.detectors.yolo_import import import_quietly
from fbrt_bench.errors import JobError
from fbrt_bench.models.detector import Detector
from fbrt_bench.training.history import History, Trained
from fbrt_bench.training.loop import Trainer
from fbrt_bench.training.overflow import Statistics, mean_losses

import_quietly()  # a loader's process may import this module first

from ultralytics.data import YOLODataset  # noqa: E402
from ultralytics.models.yolo.detect import DetectionTrainer  # noqa: E402


class _Images(YOLODataset):  # type: ignore[misc]
    """A dataset that reads our image cache, so that the library never opens or edits user files."""

    def __init__(self, split: Split, arguments: Any, data: dict[str, Any]) -> None:
        self.split, self.images = split, ImageCache(split, arguments.imgsz)
        super().__init__(
            img_path="", imgsz=arguments.imgsz, batch_size=arguments.batch, hyp=arguments, data=data
        )
        self.buffer = range(len(split))  # what a mosaic draws its other images from

    def get_img_files(self, _: object) -> list[str]:
        return [f"{index}.png" for index in range(len(self.split))]

    def get_labels(self) -> list[dict[str, Any]]:
        objects, sizes = self.split.objects, self.split.pictures.sizes
        cuts = objects.starts(len(self.split))[1:-1]
        corners = (objects.xyxy / np.tile(sizes, 2)[objects.image]).clip(0, 1).astype(np.float32)
        labels = objects.label[:, None].astype(np.float32)
        columns = self.im_files, sizes.tolist(), np.split(corners, cuts), np.split(labels, cuts)
        constant: dict[str, Any] = {
            "segments": [],
            "keypoints": None,
            "normalized": True,
            "bbox_format": "xyxy",
        }
        return [
            {
                "im_file": file,
                "shape": tuple(size[::-1]),
                "bboxes": boxes,
                "cls": classes,
                **constant,
            }
            for file, size, boxes, classes in zip(*columns, strict=True)
        ]

    def load_image(self, index: int, *_: object, **__: object) -> tuple[Pixels, Any, Any]:
        import cv2

        bgr = np.asarray(cv2.cvtColor(self.images[index], cv2.COLOR_RGB2BGR), np.uint8)
        return bgr, tuple(self.split.pictures.sizes[index][::-1]), bgr.shape[:2]


class _Trainer(DetectionTrainer):  # type: ignore[misc]
    """The library's trainer without its validator or its callbacks, which report to services."""

    def __init__(self, context: Trainer, detector: Detector, arguments: dict[str, Any]) -> None:
        self.context, self.history, self.started = context, History(context), 0.0
        self.averaged: Any = copy.deepcopy(detector).eval()
        threads = torch.get_num_threads()
        super().__init__(overrides=arguments)
        torch.set_num_threads(threads)
        self.model: Any = detector.inner

    def get_dataset(self) -> dict[str, Any]:
        names = dict(enumerate(self.context.split.classes))
        return {"train": "", "val": "", "nc": len(names), "names": names, "channels": 3}

    def build_dataset(self, *_: object, **__: object) -> _Images:
        return _Images(self.context.split, copy.copy(self.args), self.data)

    def get_dataloader(self, path: str, batch_size: int, rank: int, mode: str) -> Any:
        if mode == "train":
            return super().get_dataloader(path, batch_size, rank, mode)
        return self.train_loader

    def run_callbacks(self, event: str) -> None:
        if event == "on_train_epoch_start":
            self.started, self.terms = time.perf_counter(), []
            self.statistics = Statistics(self.model, guarded=self.context.amp)
            if self.batch_size != self.context.settings.train.batch_size:
                raise JobError("it ran out of memory. Lower train.batch")
        elif event == "on_train_batch_start":
            self.statistics.note()
        elif event == "on_train_batch_end":
            self.statistics.mend()
            items = self.loss_items  # version 8.3 keeps their names apart
            self.terms.append(torch.stack([*items.values()]) if isinstance(items, dict) else items)
            self.context.on_images(self.images_in_batch)
        elif event == "on_train_epoch_end":
            self.averaged.inner.load_state_dict(self.ema.ema.state_dict())
            losses = mean_losses(self.loss_names, self.terms, self.epoch + 1, self.scaler)
            self.history.add(losses, time.perf_counter() - self.started, self.averaged, self._state)

    def optimizer_step(self) -> None:
        self.statistics.mend()  # before the average takes them in
        super().optimizer_step()

    def preprocess_batch(self, batch: dict[str, Any]) -> Any:
        self.images_in_batch = len(batch["img"])
        return super().preprocess_batch(batch)

    def _parts(self) -> dict[str, Any]:
        return {
            "network": self.model,
            "ema": self.ema.ema,
            "optimizer": self.optimizer,
            "scaler": self.scaler,
        }

    def _state(self) -> dict[str, Any]:
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return parts | {"steps": self.ema.updates}

    def resume_training(self, _: object) -> None:
        if not (state := self.history.resume()):
            return
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.ema.updates, self.start_epoch = state["steps"], len(self.history.epochs)
        self.model.criterion = self.model.init_criterion()
        for _ in range(self.start_epoch * hasattr(self.model.criterion, "update")):
            self.model.criterion.update()
        # Otherwise the first epochs' order and augmentation would come again.
        seed = (self.context.seed + 7919 * self.start_epoch) % 2**32
        random.seed(seed)
        np.random.seed(seed)
        self.train_loader.generator.manual_seed(seed)
        self.train_loader.reset()

    def validate(self) -> tuple[dict[str, float], float]:
        return {}, 0.0

    def save_model(self) -> bool:
        return False

    def final_eval(self) -> None:
        """The weights are scored by our own code."""


def train_with_library(context: Trainer, detector: Detector, recipe: Mapping[str, Any]) -> Trained:
    """Train to the end, and say what the library's `optimizer: auto` chose."""
    train = context.settings.train
    with tempfile.TemporaryDirectory(prefix="fbrt-bench-") as scratch, _contained():
        ours = {"epochs": train.epochs, "batch": train.batch_size, "imgsz": train.imgsz}
        ours |= {"seed": context.seed % (2**32 - 1), "amp": context.amp, "patience": 0}
        quiet = {"val": False, "plots": False, "save": False, "save_dir": scratch}
        place = {"model": "given.yaml", "data": "given.yaml", "device": str(context.device)}
        trainer = _Trainer(context, detector, {**recipe, **ours, **quiet, **place})
        trainer.train()
    chosen = {key: getattr(trainer.args, key) for key in recipe}
    group = trainer.optimizer.param_groups[0]
    if chosen["optimizer"] == "auto":  # version 8.3 does not note its choice
        chosen |= {"optimizer": type(trainer.optimizer).__name__, "lr0": group["initial_lr"]}
    chosen["momentum"] = group["betas"][0] if "betas" in group else group.get("momentum")
    return trainer.history.finish(trainer.averaged)._replace(recipe=chosen)


@contextmanager
def _contained() -> Iterator[None]:
    """Undo what a training sets for the whole process."""
    states = random.getstate(), np.random.get_state()
    with (
        mock.patch.dict(os.environ),
        # Its check of mixed precision downloads a model.
        mock.patch("ultralytics.engine.trainer.check_amp", return_value=True),
        torch.random.fork_rng(devices=[]),
    ):
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])
