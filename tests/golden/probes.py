"""Small seeded computations, whose values a release must reproduce in order to keep its keys."""

import itertools
import json
import math
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from fbrt_bench.data.cache import scale_image
from fbrt_bench.data.images import ImageFiles
from fbrt_bench.data.sampling import resolve_recipe
from fbrt_bench.data.scenes import open_scenes
from fbrt_bench.data.split import Boxes, Split
from fbrt_bench.detectors import registry
from fbrt_bench.files import digest
from fbrt_bench.inference.predictor import Predictor
from fbrt_bench.measure.cost import blank_image, count_gflops, count_params
from fbrt_bench.models.detector import Detector, Outputs, Targets
from fbrt_bench.models.head import BINS, by_cell
from fbrt_bench.models.network import Network, for_inference
from fbrt_bench.models.placement import seeded
from fbrt_bench.models.yolov5 import YoloV5
from fbrt_bench.scoring.detections import Detections
from fbrt_bench.scoring.protocols import scorers
from fbrt_bench.spec.detector_names import YOLOV5
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.settings import EvalSettings, Settings, TrainSettings
from fbrt_bench.spec.slots import BUILT_IN
from fbrt_bench.store import keys
from fbrt_bench.training.loop import Trainer
from fbrt_bench.training.priors import head_biases
from fbrt_bench.training.schedule import average_share, average_span, rates_at
from fbrt_bench.training.state import MAX_GRADIENT_NORM

_CPU = torch.device("cpu")
_CLASSES = 4


VALUES_FILE = Path(__file__).with_name("values.json")
VERSIONS = {
    "data": [keys.RECIPE_VERSION, keys.PREDICTION_VERSION],
    "network": keys.RECIPE_VERSION,
    "training": keys.RECIPE_VERSION,
    "prediction": keys.PREDICTION_VERSION,
    "tiles": keys.PREDICTION_VERSION,
    "scoring": keys.SCORING_VERSION,
    "ultralytics": keys.SCORING_VERSION,
    "counting": keys.COST_VERSION,
}
"""By probe: the version in the keys that must be raised for its values to change."""
FAST_RECIPE = {
    "crop": "auto",
    "class_balance": 0.5,
    "cooldown": 0.5,
    "ema": 0.5,
    "head_bias": "data",
}
_TOLERANCE = 1e-4


def list_probes():
    """Return the name and the settings of each probe."""

    def combine(settings_class, **axes):
        for values in itertools.product(*axes.values()):
            yield settings_class(**dict(zip(axes, values, strict=True))).changed()

    flags = dict.fromkeys(("rr", "fcm", "mkp", "separable_head"), (False, True))
    models = [*combine(ModelSettings, scale="n", **flags), *({"detector": n} for n in YOLOV5)]
    models += [
        {"scale": "n", slot: name}
        for slot in BUILT_IN
        if slot != "box_loss"
        for name in BUILT_IN[slot]
    ]
    base_recipes = combine(
        TrainSettings,
        optimizer=("sgd", "adamw", "muon"),
        assignment=("inside", "nearest"),
        ignored_regions=("background", "exclude"),
    )
    recipes = [recipe | more for recipe in base_recipes for more in ({}, FAST_RECIPE)]
    recipes += [*({"box_loss": name} for name in BUILT_IN["box_loss"]), {"schedule": "cosine"}]
    recipes += [FAST_RECIPE | {"crop": 64, "crop_seeding": "epoch", "close_crop": 0.3}]
    return [
        *(("network", model) for model in models),
        *(("training", recipe) for recipe in recipes),
        *((name, {}) for name in VERSIONS if name not in ("network", "training")),
    ]


def run_probe(name, settings):
    """Return a few values of about unit size for the probe `name` under `settings`."""
    with seeded(0):
        return [value for array in _PROBES[name](**settings) for value in _summary(array)]


def get_golden_values(name, settings):
    """Return the released values of a probe, or None if it is new or its version was raised."""
    golden = json.loads(VALUES_FILE.read_bytes())
    is_current = golden["versions"].get(name) == VERSIONS[name]
    return golden["probes"].get(digest((name, settings))) if is_current else None


def are_close(actual, expected):
    """Return whether two probes' values differ by no more than rounding does between machines."""
    tolerance = _TOLERANCE * len(actual) ** 0.5
    return len(actual) == len(expected) and math.dist(actual, expected) <= tolerance


def _summary(array: Any) -> list[float]:
    """Summarise an array as its magnitude and two random projections of its direction."""
    values = np.asarray(array.detach() if isinstance(array, Tensor) else array, np.float64).ravel()
    length = float(np.linalg.norm(values)) + 1e-12
    if not math.isfinite(length):
        raise FloatingPointError
    weights = np.random.RandomState(0).uniform(-2, 2, (2, len(values)))
    return [math.log(length), *(weights @ values / length).tolist()]


def _joined(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


def _network(**model: Any) -> list[Any]:
    """The initial weights, and outputs and gradients in float64, which machines agree on."""
    detector = registry.build(ModelSettings(**model), _CLASSES).double().train()
    learned = [parameter for parameter in detector.parameters() if parameter.requires_grad]
    initial = _joined(learned).detach()
    for parameter in learned:  # a branch that starts at zero would hide whatever is in it
        parameter.data.add_(0.05 * (torch.rand(parameter.shape) - 0.5))
    for module in detector.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    images = torch.rand(2, 3, 96, 128).double()
    outputs = detector(images)
    pulled = _joined(output * torch.rand(output.shape) for output in outputs).sum()
    gradients = torch.autograd.grad(pulled, learned, materialize_grads=True)
    geometry, logits = for_inference(detector)(images)
    boxes = detector.locate(geometry[0], torch.arange(geometry.shape[1]), 96, 128)
    varying = (output - output.mean() for output in (*outputs, logits))
    return [initial, *varying, _joined(gradients), boxes, *_of_anchors(detector, images)]


def _of_anchors(detector: Detector, images: Tensor) -> Iterator[Any]:
    """YOLOv5 has a loss of its own, and fits its anchors to the data."""
    if isinstance(detector, YoloV5):
        objects = _split().objects
        columns = objects.xyxy, objects.label, objects.image % len(images)
        yield from detector.loss(images, Targets(*map(torch.from_numpy, columns))).values()
        yield detector.fit_anchors(objects.xywh[:, 2:] / 4)


class _Linear(Network):
    """A tiny detector on the means of cells. Unlike a deep one, it does not amplify rounding."""

    def __init__(self, *, hidden: bool = False) -> None:
        Detector.__init__(self)
        self.strides = (8, 16)
        self.towers = nn.ModuleList(nn.Conv2d(3, 4 * BINS + _CLASSES, 1) for _ in self.strides)
        if hidden:  # which is all that Muon steps
            self.towers[0] = nn.Sequential(
                nn.Conv2d(3, 4, 1),
                nn.Conv2d(4, 4, 1, bias=False),
                nn.Conv2d(4, 4 * BINS + _CLASSES, 1),
            )

    def forward(self, images: Tensor) -> Outputs:
        raw = by_cell(self.towers, [nn.functional.avg_pool2d(images, s) for s in self.strides])
        nearby = -0.7 * torch.arange(BINS).repeat(4)
        return Outputs(raw[..., : 4 * BINS] + nearby, raw[..., 4 * BINS :] - 2)


def _split() -> Split:
    """Four scenes, with overlapping boxes of 2 to 60 px and an ignored region each."""
    rng = np.random.RandomState(0)

    def boxes(each: int) -> Boxes:
        sides = np.exp(rng.uniform(math.log(2), math.log(60), (4 * each, 2)))
        xywh = np.hstack([rng.uniform(0, 96 - sides), sides])
        labels = rng.randint(_CLASSES, size=4 * each).astype(np.int64)
        return Boxes(xywh=xywh, label=labels, image=np.repeat(np.arange(4), each))

    scenes = open_scenes().read_split("val").part(np.arange(4), "probe")
    return replace(scenes, objects=boxes(20), regions=boxes(1))


def _training(**recipe: Any) -> list[Any]:
    """Six batches through the real trainer, and the schedules of a whole training."""
    train = TrainSettings(**recipe)
    brief = {"imgsz": 128, "epochs": 3, "batch": 2, "nominal_batch": 4, "warmup_min_iterations": 0}
    brief |= {key: int(bool(getattr(train, key))) for key in ("close_mosaic", "warmup_epochs")}
    brief |= {"crop": 64} if isinstance(train.crop, int) else {}
    network = _Linear(hidden=train.optimizer == "muon")
    initial = _joined(network.parameters()).detach()
    with tempfile.TemporaryDirectory() as folder:
        trained = Trainer(
            settings=Settings(train=train.model_copy(update=brief)),
            split=_split(),
            seed=0,
            device=_CPU,
            amp=False,
            checkpoint=Path(folder, "checkpoint"),
            evaluate=lambda _: {},
        ).run(network)
    steps = [0, *np.geomspace(1, 50 * train.epochs - 1, 40).astype(int).tolist()]
    return [
        *zip(*(epoch.terms().values() for epoch in trained.epochs), strict=True),
        _joined(trained.network.parameters()) - initial,
        *zip(*(rates_at(train, step, 50) for step in steps), strict=True),
        np.log([average_share(step, average_span(train, 50)) for step in steps]),
        MAX_GRADIENT_NORM,
        *_fitted_to_data(train),
    ]


def _fitted_to_data(train: TrainSettings) -> Iterator[Any]:
    """What a recipe takes from a split, at a size where that is not the least or the most."""
    split = _split()
    if train.crop == "auto":
        sizes = (train.model_copy(update={"imgsz": imgsz}) for imgsz in (192, 640, 1280))
        yield [
            (fitted.side, fitted.batch_size) for fitted in (resolve_recipe(t, split) for t in sizes)
        ]
    if train.head_bias == "data":
        yield from map(torch.cat, zip(*head_biases(split, 640, (8, 32)), strict=True))


def _prediction() -> list[Any]:
    predictor = Predictor(_Linear(), Settings(eval=EvalSettings(imgsz=128, iou=0.3)), 300, _CPU)
    picture = predictor.framing.scale(_split().pictures.read(0)[:60])
    [(xywh, score, label)] = predictor.predict([picture], np.array([[96, 60]]), "the probe")
    return [xywh.sum(axis=0), np.sort(score), np.bincount(label)]


def _data() -> list[Any]:
    """An 8-bit and a 16-bit image, decoded and scaled down and up."""
    rng = np.random.RandomState(0)
    arrays = (
        rng.randint(256, size=(50, 70, 3), dtype="u1"),
        rng.randint(4096, size=(50, 70), dtype="u2"),
    )
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.png") for index in range(2)]
        for array, path in zip(arrays, paths, strict=True):
            Image.fromarray(array).save(path)
        images = list(map(ImageFiles(paths).read, range(2)))
    return [*images, *(scale_image(image, side) for image in images for side in (35, 140))]


def _tiles() -> list[Any]:
    settings = Settings(eval=EvalSettings(imgsz=64, tile=64, iou=0.6))
    xywh, score, label = Predictor(_Linear(), settings, 300, _CPU).detect(
        _split().pictures.read(0), ""
    )
    return [xywh.sum(axis=0), np.sort(score), np.bincount(label)]


def _scoring(protocols=("coco", "visdrone", "aitod", "uavdt", "yolov8")) -> list[Any]:
    split, rng = _split(), np.random.RandomState(0)
    near = split.objects.take(rng.randint(len(split.objects), size=300))
    xywh = near.xywh + rng.normal(0, 0.08, (300, 4)) * np.tile(near.xywh[:, 2:], 2)
    found = Detections(xywh=xywh, label=near.label, image=near.image, score=rng.rand(300))
    dataset = replace(open_scenes(), protocols=protocols)
    scores = (s.score(split, found, None) for s in scorers(dataset, split, EvalSettings()).values())
    return [[score.values.get(key) or 0 for key in ("ap", "ap50", "ap_s")] for score in scores]


def _cost() -> list[Any]:
    network = _Linear()
    return [count_params(network), count_gflops(network, blank_image(network, 640))]


_PROBES: dict[str, Any] = {
    "network": _network,
    "training": _training,
    "prediction": _prediction,
    "data": _data,
    "tiles": _tiles,
    "scoring": _scoring,
    "ultralytics": lambda: _scoring(("ultralytics",)),
    "counting": _cost,
}
