"""Small datasets, suites and cases that tests share."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from fbrt_bench.data import scenes
from fbrt_bench.data.split import Boxes, Split
from fbrt_bench.files import digest_bytes
from fbrt_bench.scoring.detections import Detections
from fbrt_bench.spec.libraries import DETECTORS, TRANSFORMERS, ULTRALYTICS
from fbrt_bench.spec.model import ModelSettings

TRAIN, VAL = "VisDrone2019-DET-train", "VisDrone2019-DET-val"

TINY_SUITE = """\
title: Tiny
data: data
model: {scale: n}
train: {imgsz: 64, epochs: 1, nominal_batch: 4, optimizer: adamw, lr: 0.03, warmup_epochs: 0}
eval: {conf: 0.0}
baseline: Plain
variants:
  - name: Plain
    model: {channel_mapping: false}
    published: {ap: 20.0, ap50: 34.0, params: 0.8M, gflops: 6.6}
  - name: Full
"""


def scene_rows(name, count):
    """(image number, picture, [(label, x, y, w, h)]) of the first demo scenes of a split."""
    split = scenes.open_scenes().read_split("train" if "train" in name else "val")
    for index in range(count):
        own = split.objects.take(split.objects.image == index)
        rows = np.column_stack([own.label, own.xywh]).astype(int).tolist()
        yield index, Image.fromarray(split.pictures.read(index)), rows


def write(path, content):
    """Write text or a picture, making its folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content) if isinstance(content, str) else content.save(path)
    return path


def write_coco(root, names=scenes.CLASSES, ids=(3, 7, 8, 20), files=None):
    """Demo scenes as COCO JSON, with image ids that fall as the names rise."""
    files = files or {"train": "instances_train2017.json", "val": "instances_val2017.json"}
    for name, file in files.items():
        images, annotations = [], []
        for index, picture, rows in scene_rows(name, 8 if "train" in name else 4):
            write(root / f"images/{name}/p{index}.png", picture)
            images.append(
                {"id": 50 - index, "file_name": f"p{index}.png", "width": 96, "height": 96}
            )
            for label, *bbox in rows:
                entry = {"image_id": 50 - index, "category_id": ids[label], "bbox": bbox}
                annotations.append(entry | {"id": len(annotations)})
        categories = [{"id": id_, "name": n} for id_, n in zip(ids, names, strict=True)]
        content = {"images": images, "annotations": annotations, "categories": categories[::-1]}
        write(root / "annotations" / file, json.dumps(content))
    return root


def write_aitod(root):
    names = ["vehicle", "ship", "person", "Storage tank", "airplane", "bridge", "swimming-pool"]
    files = {name: f"aitod_{name}_v1.json" for name in ("trainval", "test")}
    return write_coco(root, [*names, "wind-mill"], range(8), files)


def write_yolo(root):
    for name, count in (("train", 8), ("val", 4)):
        for index, picture, rows in scene_rows(name, count):
            write(root / f"images/{name}/p{index}.png", picture)
            lines = [
                f"{c} {(x + w / 2) / 96} {(y + h / 2) / 96} {w / 96} {h / 96}\n"
                for c, x, y, w, h in rows
            ]
            write(root / f"labels/{name}/p{index}.txt", "".join(lines))
    write(
        root / "data.yaml", f"train: images/train\nval: images/val\nnames: {list(scenes.CLASSES)}"
    )
    return root


def write_uavdt(root):
    """M0101 trains, and its last two frames have no labels. M0203 tests. Rows are not sorted."""
    for sequence, name, count, labelled in (("M0101", "train", 8, 6), ("M0203", "test", 4, 4)):
        lines = []
        for index, picture, rows in scene_rows(name, count):
            write(root / f"UAV-benchmark-M/{sequence}/img{index + 1:06}.jpg", picture)
            own = [f"{index + 1},1,{x},{y},{w},{h},1,1,{c % 3 + 1}\n" for c, x, y, w, h in rows]
            lines = own * (index < labelled) + lines
        labels = root / "UAV-benchmark-MOTD_v1.0/GT"
        write(labels / f"{sequence}_gt_whole.txt", "".join(lines))
        write(labels / f"{sequence}_gt.txt", "1,1,0,0,5,5,1,1,-1\n")
        write(labels / f"{sequence}_gt_ignore.txt", "2,9,200,0,50,50,1,-1,-1\n" * (name == "test"))
    return root


def write_visdrone(root, counts=(("train", 8), ("val", 4)), large=True):
    """Demo scenes in VisDrone's layout, each with an ignored region and one of the "others".

    With `large`, each has an object of its own size. A network's first boxes are that large, so
    even a training of two batches has an AP above zero, and at a high rate an AP of its own.
    """
    for name, count in counts:
        folder = root / f"VisDrone2019-DET-{name}"
        for index, picture, rows in scene_rows(name, count):
            write(folder / f"images/{index:03}.jpg", picture)
            lines = [f"{x},{y},{w},{h},1,{label + 1},0,0" for label, x, y, w, h in rows]
            if large:
                lines += [f"{index % 4},1,{90 - 5 * (index % 4)},93,1,{5 + index % 2},0,0"]
            lines += ["1,1,9,9,0,0,0,0", "20,20,5,5,0,11,0,0"]
            write(folder / f"annotations/{index:03}.txt", "\n".join(lines) + "\n")
    return root


def write_project(folder):
    write_visdrone(folder / "data")
    write(folder / "tiny.yaml", TINY_SUITE)
    return folder


class Arrays:
    """Pictures held in memory, or only their sizes."""

    def __init__(self, pictures, sizes):
        self.sizes = np.array([p.shape[1::-1] for p in pictures] if pictures else sizes)
        self.digest = digest_bytes(b"".join(p.tobytes() for p in pictures or ()))
        self.read = lambda index: pictures[index]


def make_boxes(xywh, label, image):
    xywh = np.array(xywh, float).reshape(-1, 4)
    return Boxes(xywh=xywh, label=np.array(label, int), image=np.array(image, int))


def make_split(xywh, label, image, *, pictures=None, images=None, classes=3, size=(1, 1), **more):
    """A split from arrays, with or without pixels."""
    count = len(pictures) if pictures else images
    return Split(
        name="test",
        classes=tuple(f"class{n}" for n in range(classes)),
        stems=tuple(map(str, range(count))),
        pictures=Arrays(pictures, [size] * count),
        objects=make_boxes(xywh, label, image),
        **more,
    )


def make_detections(xywh, score, label, image):
    return Detections(
        xywh=np.array(xywh, float).reshape(-1, 4),
        score=np.array(score, float),
        label=np.array(label, int),
        image=np.array(image, int),
    )


def iou(a, b):
    """Of two xyxy boxes."""
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def random_case(seed):
    """Small whole-pixel boxes in heaps, so that overlaps tie and land on thresholds.

    Image 0 and class 3 have no objects; image 4 and class 2 have no detections; scores tie; odd
    seeds have half pixels; and seed 0 has over 500 detections in one image.
    """
    rng = np.random.default_rng(seed)

    def boxes(count, longest):
        corner = rng.integers(0, 3, (count, 2)) * 25 + rng.integers(-2, 4, (count, 2))
        xywh = np.hstack([corner, rng.integers(longest // 2, longest, (count, 2))])
        return make_boxes(xywh, rng.integers(3, size=count), np.sort(rng.integers(1, 5, count)))

    objects = boxes(120, [10, 12, 40][seed % 3])
    source = rng.integers(120, size=260 if seed else 900)
    noise = rng.integers(-2, 3, (len(source), 4)) * (rng.random((len(source), 4)) < 0.4)
    label = np.where(objects.label[source] == 2, 3, objects.label[source])
    image = objects.image[source] % 4 if seed else np.where(source < 90, 1, 2)
    xywh = objects.xywh[source] + noise / (1 + seed % 2)
    detections = make_detections(xywh, rng.random(len(source)).round(1), label, image)
    detections.label[:: len(source) // 5] = -1
    others = {"regions": boxes(10, 26), "waived": boxes(14, 20), "crowds": boxes(6, 30)}
    columns = objects.xywh, objects.label, objects.image
    return make_split(*columns, images=5, classes=4, size=(60, 56), **others), detections


NAME = "=1+1 & <b>_50% $x$ [red] | a--b `c` \\ *d* :smile: #{^~}"


def set_scores(value_of):
    """Give every stored score record the figures that `value_of(protocol)` returns."""
    for path in Path("results/scores").iterdir():
        record = json.loads(path.read_text())
        record["values"] = dict.fromkeys(record["values"], value_of(record["protocol"]))
        path.write_text(json.dumps(record))


needs_ultralytics = pytest.mark.skipif(not ULTRALYTICS.installed, reason="needs Ultralytics")
needs_transformers = pytest.mark.skipif(not TRANSFORMERS.installed, reason="needs transformers")
IMAGES = torch.rand(2, 3, 128, 160, generator=torch.Generator().manual_seed(1))


def named(name):
    if not DETECTORS[name].installed:
        pytest.skip(f"needs {DETECTORS[name].title}")
    return ModelSettings(detector=name)


def write_suite(*rows, **more):
    train = {"imgsz": 64, "epochs": 2, "batch": 4}
    suite = {"data": "data", "train": train, "eval": {"conf": 0.0}, "variants": rows, **more}
    Path("s.yaml").write_text(json.dumps(suite))
