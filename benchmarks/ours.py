"""Our side of each benchmark. Each returns seconds for an image."""

import json
import tempfile
from functools import cache, partial
from pathlib import Path
from unittest import mock

import torch
from workload import KEPT, mosaics, seconds_each, trained

from fbrt_bench import api
from fbrt_bench.data.cache import ImageCache
from fbrt_bench.inference.devices import choose_device, prepare_device
from fbrt_bench.inference.predictor import Predictor
from fbrt_bench.models.detector import Outputs
from fbrt_bench.models.head import cell_grid
from fbrt_bench.models.losses.assignment import list_pairs
from fbrt_bench.models.losses.detection import detection_loss
from fbrt_bench.progress import Display
from fbrt_bench.spec.settings import Settings, TrainSettings
from fbrt_bench.training.augment import Augmenter
from fbrt_bench.training.batches import Loader

CPU, STRIDES = torch.device("cpu"), (8, 16, 32)
YOLOV8 = {"rr": False, "fcm": False, "mkp": False}


def run(workload, suite, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "suite.yaml")
        path.write_text(json.dumps({"data": str(workload.root), **suite}))
        common = {"measures": ["accuracy"], "device": workload.device, "progress": False}
        report = api.run(path, results=folder, **common, **options)
    assert not report.problems, report.problems


def pipeline(workload):
    """Without the listing of pairs, which is part of assignment and is timed with the loss."""
    prepare_device(CPU)
    split = workload.split("train")
    augmenter = Augmenter(split, ImageCache(split, 640), TrainSettings())
    loader = Loader(augmenter=augmenter, strides=(), seed=0)
    return seconds_each(lambda number: sum(1 for _ in loader.epoch(number)), [0, 1]) / len(split)


def loss(workload):
    prepare_device(CPU)
    cases = [(t, Outputs(*(raw.requires_grad_() for raw in o))) for t, o in mosaics(workload)]

    def step(case):
        (xyxy, label, image), outputs = case
        pairs = list_pairs(xyxy.double().numpy(), label.numpy(), image.numpy(), 640, STRIDES)
        terms = detection_loss(outputs, pairs, cell_grid(STRIDES, 640, 640, CPU))
        torch.autograd.grad(terms.sum(), outputs)

    return seconds_each(step, cases, 3) / 4


def epoch(workload, scale, batch, variants=1, **options):
    """The second epoch of the paper's 300. Variants that train together share its time."""
    seconds = []

    def note(_, update):
        if update.noted and update.noted.get("epoch") == 2:
            seconds.append(update.noted["epoch_seconds"])
        if len(seconds) == variants:
            raise KeyboardInterrupt

    suite = {"variants": [{"name": "A", "model": {"scale": scale, **YOLOV8}}]}
    suite |= {"train": {"batch": batch}, "seeds": list(range(variants))}
    try:
        with mock.patch.object(Display, "show", note):
            run(workload, suite, **options)
    except KeyboardInterrupt:
        return max(seconds) / variants / len(workload.split("train"))


def detector(workload, speed, **tiles):
    """Return a function from a picture to its boxes."""
    prepare_device(device := choose_device(workload.device))
    settings = Settings(eval={"conf": workload.conf, **tiles}, speed=speed)
    predictor = Predictor(
        trained(workload).detector, settings, KEPT, device, calibration=workload.split("train")
    )
    return partial(predictor.detect, name="")


@cache
def prepared(workload, **speed):
    """Return that function and the pictures, once for all rounds."""
    return detector(workload, speed), workload.pictures()


def boxes(workload, **speed):
    return seconds_each(*prepared(workload, **speed))


def validation(workload, **speed):
    """A whole `run` into an empty results folder, with all three protocols and their resamples."""
    row = {"name": "A", "model": {"scale": "n", **YOLOV8}, "weights": str(workload.weights)}
    suite = {"variants": [row], "speed": speed}
    return seconds_each(lambda _: run(workload, suite), [0]) / len(workload.split("val"))
