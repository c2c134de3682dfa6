"""What both sides of a benchmark are given: the same images, labels and weights."""

import json
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fbrt_bench.data.known import VISDRONE
from fbrt_bench.data.layouts import visdrone

KEPT, PICTURES = 500, 24


@dataclass(frozen=True)
class Workload:
    """`root` has the splits with labels in VisDrone's form and in YOLO's."""

    root: Path
    weights: Path
    """YOLOv8-N, trained by us on VisDrone."""
    device: str
    conf: float = 0.25

    def split(self, name):
        return visdrone.read_split(self.root / name, name)

    def pictures(self):
        """Some validation images, decoded, as RGB."""
        split = self.split("val")
        return [split.pictures.read(index) for index in split.spread(PICTURES)]


def lay_out(source: Path, root: Path, counts: dict[str, int | None]) -> None:
    """So many images spread over each split, or all for None. If it has too few, they repeat."""
    for name, wanted in counts.items():
        origin, folder = visdrone.find_splits(source)[name], root / name
        split = visdrone.read_split(origin, name)
        count = wanted or len(split)
        for part in ("images", "annotations", "labels"):
            (folder / part).mkdir(parents=True)
        for number, index in enumerate(np.resize(split.spread(count), count)):
            stem = f"{split.stems[index]}_{number}"
            for part, suffix in (("images", "jpg"), ("annotations", "txt")):
                shutil.copyfile(
                    origin / part / f"{split.stems[index]}.{suffix}",
                    folder / part / f"{stem}.{suffix}",
                )
            own = split.objects.take(split.objects.image == index)
            centred = np.hstack([own.xywh[:, :2] + own.xywh[:, 2:] / 2, own.xywh[:, 2:]])
            rows = np.column_stack([own.label, centred / np.tile(split.pictures.sizes[index], 2)])
            np.savetxt(folder / f"labels/{stem}.txt", rows, "%g")
    places = {"path": str(root), "train": "train/images", "val": "val/images"}
    (root / "data.yaml").write_text(json.dumps(places | {"names": VISDRONE.classes}))


def seconds_each(work, items, passes=2):
    """The mean time for an item, in the last of some passes over them."""
    import torch

    for _ in range(passes):
        start = time.perf_counter()
        for item in items:
            work(item)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    return (time.perf_counter() - start) / len(items)


def mosaics(workload, count=8):
    """Real training batches of four, and what the trained network makes of each."""
    import torch

    from fbrt_bench.data.cache import ImageCache
    from fbrt_bench.models.placement import as_input
    from fbrt_bench.spec.settings import TrainSettings
    from fbrt_bench.training.augment import Augmenter
    from fbrt_bench.training.batches import Loader

    split, network = workload.split("train"), trained(workload).detector
    augmenter = Augmenter(split, ImageCache(split, 640), TrainSettings())
    batches = list(Loader(augmenter=augmenter, strides=(), seed=0).epoch(0))[:count]
    with torch.no_grad():
        return [(b.targets, network(as_input(b.pixels, torch.device("cpu")))) for b in batches]


def crowd_threshold(workload):
    """The score above which the weights find as many boxes as the timed pictures have objects."""
    import torch

    from fbrt_bench.inference.predictor import Predictor
    from fbrt_bench.spec.settings import Settings

    predictor = Predictor(trained(workload).detector, Settings(), KEPT, torch.device("cpu"))
    split, scores = workload.split("val"), []
    for picture in workload.pictures():
        scores += predictor.detect(picture, "")[1].tolist()
    return sorted(scores)[-np.isin(split.objects.image, split.spread(PICTURES)).sum()]


def trained(workload):
    from fbrt_bench.detectors import weights
    from fbrt_bench.detectors.files import read_contents

    contents = read_contents(workload.weights)
    return weights.load(workload.weights, contents, contents.model)
