"""Time us and Ultralytics alternately, and print the ratios.

    nox -s benchmarks -- VISDRONE_FOLDER WEIGHTS [WORK...] [--device cuda]

WEIGHTS are those of a YOLOv8-N that fbrt-bench trained on VisDrone. Both sides get the same images,
model, threads and precision. Each setting has a process of its own, and warms up first.
"""

import argparse
import importlib
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from workload import Workload, crowd_threshold, lay_out


class Work(NamedTuple):
    """A function of both sides, and the settings that each is timed at. The first are defaults."""

    function: str
    ours: dict[str, dict]
    theirs: dict[str, dict]
    shared: dict | None = None
    threads: int | None = None
    images: int = 48
    """For training. The peer keeps its last 32 in memory, so its pipeline needs many more."""
    resident: bool = False
    """Whether each setting keeps its process, and so its prepared model, for all rounds."""


PLAIN = {"defaults": {}}
CACHED = PLAIN | {"cache=ram": {"cache": "ram"}}
FASTEST = PLAIN | {"cache=ram, compile": {"cache": "ram", "compile": True}}
COMPILED = PLAIN | {"--compile": {"compiled": True}}


def runtimes(*names, **more):
    return {", ".join([name, *more.values()]): {"runtime": name, **more} for name in names}


CPU = {
    "pipeline": Work("pipeline", PLAIN, CACHED, threads=1, images=400),
    "loss": Work("loss", PLAIN, PLAIN),
    "epoch-n": Work("epoch", COMPILED, FASTEST, {"scale": "n", "batch": 4}),
    "epoch-s": Work("epoch", COMPILED, FASTEST, {"scale": "s", "batch": 4}, images=24),
    "boxes": Work(
        "boxes",
        runtimes("lean", "eager", "onnxruntime", "openvino", "lean-openvino")
        | runtimes("onnxruntime", "openvino", "lean-openvino", precision="int8"),
        PLAIN
        | {e: {"export": e} for e in ("onnx", "openvino")}
        | {f"{e}, int8": {"export": e, "int8": True} for e in ("onnx", "openvino")},
        resident=True,
    ),
    "validation": Work(
        "validation", runtimes("eager", "lean", "openvino"), PLAIN | {"batch=1": {"batch": 1}}
    ),
}
GPU = {
    "epoch-4": Work(
        "epoch",
        COMPILED | {"--eager": {"eager": True}},
        CACHED,
        {"scale": "n", "batch": 4},
        images=640,
    ),
    "epoch-32": Work("epoch", COMPILED, PLAIN, {"scale": "n", "batch": 32}, images=640),
    "together": Work(
        "epoch",
        {"--together 4": {"together": 4, "variants": 4}},
        PLAIN,
        {"scale": "n", "batch": 4},
        images=640,
    ),
    "boxes": Work(
        "boxes", runtimes("cudagraph", "eager", precision="fp16"), {"FP16": {"quantize": 16}}
    ),
    "validation": Work("validation", PLAIN, PLAIN),
}


def new_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def apart(function, *arguments):
    with new_process() as spawned:
        return spawned.submit(function, *arguments).result()


def measure(side, function, workload, settings):
    seconds = getattr(importlib.import_module(side), function)(workload, **settings)
    return 1000 * seconds


def is_wanted(label, given):
    return label in given.only if given.only else not given.defaults


def compare(name, work, workload, given):
    """Print the time of each setting, and return whether all of them could be timed."""
    sides = [
        (side, label, settings)
        for side in ("ours", "theirs")
        for number, (label, settings) in enumerate(getattr(work, side).items())
        if number == 0 or is_wanted(label, given)  # the ratios need each side's defaults
    ]
    figures = [[] for _ in sides]
    residents = [new_process() for _ in sides if work.resident]
    threads = (
        {"OMP_NUM_THREADS": str(work.threads), "OPENCV_FOR_THREADS_NUM": "1"}
        if work.threads
        else {}
    )
    for index in [*range(len(sides))] * given.rounds:
        side, label, settings = sides[index]
        with mock.patch.dict(os.environ, threads):
            settings = settings | (work.shared or {})
            call = measure, side, work.function, workload, settings
            try:
                ms = residents[index].submit(*call).result() if work.resident else apart(*call)
                figures[index].append(ms)
            except Exception as error:  # the other settings are still worth timing
                print(f"{name:11}{side:7}{label:23}failed: {error!r}", flush=True)
                figures[index].append(np.nan)
    for process in residents:
        process.shutdown()
    medians = np.median(figures, axis=1)
    peer = medians[[side == "theirs" for side, *_ in sides]]
    for (side, label, _), ms, each in zip(sides, medians, figures, strict=True):
        ratios = ""
        if side == "ours":
            ratios = f"{peer[0] / ms:6.2f}x defaults {peer.min() / ms:6.2f}x fastest"
        spread = np.ptp(each) / ms
        figure = f"{ms:8.2f} ms/image (range {spread:3.0%})"
        print(f"{name:11}{side:7}{label:23}{figure} {ratios}", flush=True)
    return np.isfinite(medians).all()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("weights", type=Path)
    parser.add_argument("work", nargs="*", help=f"of {', '.join(CPU | GPU)}; by default all")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--defaults", action="store_true", help="time no other settings")
    parser.add_argument("--only", nargs="+", help="time the defaults and these labels only")
    given = parser.parse_args()
    works = CPU if given.device == "cpu" else GPU
    complete = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"FBRT_BENCH_CACHE": f"{folder}/cache", "YOLO_CONFIG_DIR": folder}
        for name in given.work or works:
            work = works[name]
            workload = Workload(
                Path(folder, str(work.images)), given.weights.resolve(), given.device
            )
            if not workload.root.exists():
                lay_out(given.data, workload.root, {"train": work.images, "val": 137})
            if work.function == "boxes":
                workload = replace(workload, conf=apart(crowd_threshold, workload))
                print(f"boxes are those above a score of {workload.conf:.3f}")
            complete.append(compare(name, work, workload, given))
    if not all(complete):
        raise SystemExit("Some settings failed, so their times and ratios are nan.")


if __name__ == "__main__":
    main()
