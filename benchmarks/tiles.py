"""Predict in tiles with fbrt-bench and with SAHI, and print the AP and the time of each.

    python benchmarks/tiles.py VISDRONE_FOLDER WEIGHTS [--conf 0.001 0.25] [--images N]

WEIGHTS are those of a YOLOv8-N that fbrt-bench trained on VisDrone. Install `sahi` first. Both
sides get the same weights, tiles, thresholds and threads, and add a pass over the whole image. A
time is from a decoded image to its merged boxes. Each side has a process of its own. The sides
take turns, so that a disturbance affects all of them.
"""

import argparse
import os
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import cache
from itertools import batched
from pathlib import Path

import numpy as np
from peer import new_process
from workload import KEPT, Workload, lay_out

from fbrt_bench.scoring import coco
from fbrt_bench.scoring.detections import Detections

TILE, OVERLAP = 640, 0.2
TURN = 4  # images that a side takes before the next side has its turn


def ours(workload, **speed):
    from ours import detector

    return detector(workload, speed, tile=TILE, tile_overlap=OVERLAP, tile_whole=True)


def sahi(workload, **settings):
    import theirs
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    model = AutoDetectionModel.from_pretrained(
        "ultralytics",
        model=theirs.checkpoint(workload),
        confidence_threshold=workload.conf,
        device="cpu",
        image_size=TILE,
    )
    settings |= {"slice_height": TILE, "overlap_height_ratio": OVERLAP, "verbose": 0}
    settings |= {"slice_width": TILE, "overlap_width_ratio": OVERLAP}

    def detect(picture):
        found = get_sliced_prediction(picture, model, **settings).object_prediction_list
        rows = np.reshape(
            [[*o.bbox.to_xywh(), o.score.value, o.category.id] for o in found], (-1, 6)
        )
        return rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64)

    return detect


SIDES = {
    "SAHI": (sahi, {}),
    "SAHI, batch_size=3": (sahi, {"batch_size": 3}),
    "eager": (ours, {}),
    "lean": (ours, {"runtime": "lean"}),
    "lean-openvino": (ours, {"runtime": "lean-openvino"}),
    "lean-openvino, int8": (ours, {"runtime": "lean-openvino", "precision": "int8"}),
    "openvino, int8": (ours, {"runtime": "openvino", "precision": "int8"}),
}


@cache
def prepared(name, workload):
    """Return a side's function from a picture to its boxes, once it has seen each size."""
    build, settings = SIDES[name]
    detect, pictures = build(workload, **settings), workload.split("val").pictures
    for index in np.unique(pictures.sizes, axis=0, return_index=True)[1]:
        detect(pictures.read(index))
    return detect, pictures


def timed(name, workload, indices):
    """Return a side's boxes on some images, and the seconds that they took."""
    detect, pictures = prepared(name, workload)
    decoded, start = list(map(pictures.read, indices)), time.perf_counter()
    return list(map(detect, decoded)), time.perf_counter() - start


def compare(names, workload):
    split = workload.split("val")
    found, seconds = defaultdict(list), defaultdict(float)
    with ExitStack() as stack:
        processes = {name: stack.enter_context(new_process()) for name in names}
        for indices in batched(range(len(split)), TURN):
            for name, process in processes.items():
                boxes, taken = process.submit(timed, name, workload, indices).result()
                found[name] += boxes
                seconds[name] += taken
    for name in names:
        values = coco.score(split, Detections.from_images(found[name]), max_dets=KEPT).values
        accuracy = f"AP {values['ap']:5.2f}  AP50 {values['ap50']:5.2f}"
        ms = 1000 * seconds[name] / len(split)
        print(f"conf {workload.conf:<7}{name:22}{accuracy}{ms:8.0f} ms/image", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("weights", type=Path)
    parser.add_argument("--conf", type=float, nargs="+", default=[0.001, 0.25])
    parser.add_argument("--images", type=int, help="so many validation images; by default all")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"FBRT_BENCH_CACHE": f"{folder}/cache", "YOLO_CONFIG_DIR": folder}
        lay_out(given.data, root := Path(folder, "data"), {"train": 64, "val": given.images})
        for conf in given.conf:
            compare(given.sides, Workload(root, given.weights.resolve(), "cpu", conf))


if __name__ == "__main__":
    main()
