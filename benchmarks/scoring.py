"""Time scoring beside pycocotools, and at AI-TOD's size.

    python benchmarks/scoring.py DATA PREDICTIONS [PROTOCOL...]
    python benchmarks/scoring.py --large

The first form alternates the two in one process, after imports, and includes reading the files. We
start from DATA and PREDICTIONS as they are, with an empty cache. pycocotools gets them as JSON.
"""

import contextlib
import io
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import PIL.JpegImagePlugin  # noqa: F401
import pyarrow.csv  # noqa: F401
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from fbrt_bench import api
from fbrt_bench.data.known import AITOD
from fbrt_bench.data.locate import open_dataset
from fbrt_bench.predictions import arrays
from fbrt_bench.predictions.files import read_predictions
from fbrt_bench.scoring.detections import Detections
from fbrt_bench.spec.settings import Numbering


def entries(boxes):
    rows = zip(boxes.image.tolist(), boxes.label.tolist(), boxes.xywh.tolist(), strict=True)
    return [{"image_id": image, "category_id": label, "bbox": bbox} for image, label, bbox in rows]


def write_truth(path, boxes, images, classes):
    annotations = [
        entry | {"id": number, "area": entry["bbox"][2] * entry["bbox"][3], "iscrowd": 0}
        for number, entry in enumerate(entries(boxes), start=1)
    ]
    content = {
        "info": {},
        "images": [{"id": image} for image in range(images)],
        "categories": [{"id": label, "name": name} for label, name in enumerate(classes)],
        "annotations": annotations,
    }
    path.write_text(json.dumps(content))


def pycocotools_ap(folder, cap):
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(folder / "truth.json")
        evaluation = COCOeval(truth, truth.loadRes(str(folder / "results.json")), "bbox")
        evaluation.params.maxDets = [cap]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0, 0]
    return 100 * precision[precision >= 0].mean()


def beside_pycocotools(folder, data, predictions, *protocols):
    dataset = open_dataset(Path(data))
    split = dataset.read_split(dataset.chosen_split or dataset.eval_split)
    found = read_predictions(Path(predictions), split, Numbering()).detections
    write_truth(folder / "truth.json", split.objects, len(split), split.classes)
    results = [e | {"score": s} for e, s in zip(entries(found), found.score.tolist(), strict=True)]
    (folder / "results.json").write_text(json.dumps(results))
    del results
    seconds = []
    for round_ in range(3):
        os.environ["FBRT_BENCH_CACHE"] = str(folder / str(round_))
        start = time.perf_counter()
        report = api.score(data, predictions, protocols=protocols)
        middle = time.perf_counter()
        theirs = pycocotools_ap(folder, report.caps["coco"])
        seconds.append((middle - start, time.perf_counter() - middle))
        assert abs(report.scores["coco"].values["ap"] - theirs) < 1e-6
    ours, peer = np.median(seconds, axis=0)
    print(
        f"{', '.join(report.scores)}: {ours:.3f} s; pycocotools: {peer:.2f} s; {peer / ours:.1f}x"
    )


def large(folder, images=14_000, boxes=350_000, each=1500):
    """88% of the objects are vehicles, and a fifth of the detections are near an object."""
    rng = np.random.default_rng(0)

    def scatter(image):
        xywh = np.hstack(
            [rng.uniform(0, 780, (len(image), 2)), rng.uniform(4, 22, (len(image), 2))]
        )
        label = rng.choice(8, len(image), p=np.where(np.arange(8) == 5, 0.88, 0.12 / 7))
        return Detections(xywh=xywh, label=label, image=image, score=rng.random(len(image)))

    crowding = rng.lognormal(0, 1, images)
    truth = scatter(np.sort(rng.choice(images, boxes, p=crowding / crowding.sum())))
    found, starts = scatter(np.repeat(np.arange(images), each)), truth.starts(images)
    rows = np.flatnonzero((rng.random(len(found)) < 0.2) & (np.diff(starts)[found.image] > 0))
    near = rng.integers(starts[found.image[rows]], starts[found.image[rows] + 1])
    found.xywh[rows] = abs(truth.xywh[near] + rng.normal(0, 1.5, (len(rows), 4)))
    found.label[rows] = truth.label[near]
    data, stored = folder / "aitod_test_v1.json", folder / "found.safetensors"
    write_truth(data, truth, images, AITOD.classes)
    stored.write_bytes(arrays.to_bytes(found, open_dataset(data).read_split("test")))
    del found, rows, near

    start = time.perf_counter()
    command = ["-m", "fbrt_bench", "score", "--data", data, "--predictions", stored]
    subprocess.run([sys.executable, *command], check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    print(f"{time.perf_counter() - start:.0f} s, {peak:.1f} GB at most")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if sys.argv[1:] == ["--large"]:
            large(Path(scratch))
        else:
            beside_pycocotools(Path(scratch), *sys.argv[1:])
