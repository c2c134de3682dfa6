"""Train YOLOv8-N from scratch with us and with Ultralytics, and plot AP against wall time.

    python benchmarks/time_to_accuracy.py VISDRONE_FOLDER RECORD [RUN...] [--plot FILE]

A RUN is `RECIPE:EPOCHS:SEED`, such as `musgd:12:0` or `fast:6:1`. Each is one
whole process with empty caches, from its start to its scores, and is added to the JSON file
RECORD. Both sides' predictions are scored under `coco`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from workload import lay_out

from fbrt_bench import __version__, api
from fbrt_bench.report.figures.canvas import Page, save_figure, tidy
from fbrt_bench.report.figures.colours import COLOURS
from fbrt_bench.spec.libraries import ULTRALYTICS

_SMALL_STEPS = {
    "batch": 4,
    "nbs": 4,
    "momentum": 0.9,
    "warmup_epochs": 1,
    "warmup_bias_lr": 0,
    "close_mosaic": 2,
}
PEER_RECIPES = {
    "defaults": {},
    "short": _SMALL_STEPS | {"optimizer": "AdamW", "lr0": 0.002},
    "musgd": _SMALL_STEPS | {"optimizer": "MuSGD", "lr0": 0.01},
}


def timed(command, folder):
    """Run a command, and return its seconds."""
    places = {"FBRT_BENCH_CACHE": str(folder / "cache"), "YOLO_CONFIG_DIR": str(folder)}
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, *map(str, command)],
        env=os.environ | places,
        stdout=sys.stderr,
        check=True,
    )
    return time.perf_counter() - start


def train_peer(data, folder, recipe, epochs, seed):
    lay_out(data, folder / "data", {"train": None, "val": None})
    settings = PEER_RECIPES[recipe] | {"seed": seed, "epochs": epochs}
    script = Path(__file__).with_name("peer_training.py")
    seconds = timed([script, folder / "data/data.yaml", folder, json.dumps(settings)], folder)
    return seconds, folder / "data", folder / "peer/predictions.json"


def train_ours(data, folder, recipe, epochs, seed):
    row = {"name": "A", "model": {"scale": "n", "rr": False, "fcm": False, "mkp": False}}
    suite = {"data": str(data), "profile": recipe, "seeds": [seed], "variants": [row]}
    suite |= {"train": {"epochs": epochs}}
    (path := folder / "suite.yaml").write_text(json.dumps(suite))
    command = ["-m", "fbrt_bench", "run", path, "--results", folder, "--measure", "accuracy"]
    seconds = timed(command, folder)
    api.write_predictions(path, folder / "predictions.json", results=folder)
    return seconds, data, folder / "predictions.json"


def measure(data, run, folder):
    recipe, epochs, seed = run.split(":")
    epochs, seed = int(epochs), int(seed)
    train, tool, version = train_ours, "fbrt-bench", __version__
    if recipe in PEER_RECIPES:
        train, tool, version = train_peer, "ultralytics", ULTRALYTICS.version
    seconds, labels, predictions = train(data, folder, recipe, epochs, seed)
    values = api.score(labels, predictions, protocols=["coco"]).scores["coco"].values
    facts = {"tool": tool, "version": version, "recipe": recipe, "epochs": epochs}
    figures = {"seconds": seconds, "ap": values["ap"], "ap50": values["ap50"]}
    return facts | {"seed": seed} | {name: round(value, 2) for name, value in figures.items()}


def draw(runs):
    note = (
        "YOLOv8-N from scratch on a sample of VisDrone, scored under coco. Each point is one whole "
        "process on the same cores, from its start to its scores."
    )
    figure = Page("Accuracy against training time", note).frame(2.4)
    groups = list(dict.fromkeys((run["tool"], run["version"], run["recipe"]) for run in runs))
    for axes, metric in zip(figure.subplots(1, 2), ("ap", "ap50"), strict=True):
        for group, colour, marker in zip(groups, COLOURS, "os^Dv", strict=False):
            own = [run for run in runs if (run["tool"], run["version"], run["recipe"]) == group]
            points = [run["seconds"] for run in own], [run[metric] for run in own]
            axes.scatter(
                *points,
                color=colour,
                marker=marker,
                label="{} {}, {}".format(*group),
                clip_on=False,
            )
        axes.set(xlabel="Wall time (s)", ylabel=metric.upper(), xlim=0, ylim=0)
        tidy(axes)
    figure.axes[0].legend(loc="lower right", framealpha=1)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("record", type=Path)
    parser.add_argument("runs", nargs="*", help=f"a recipe is fast, or {', '.join(PEER_RECIPES)}")
    parser.add_argument("--plot", type=Path)
    given = parser.parse_args()
    runs = json.loads(given.record.read_text()) if given.record.exists() else []
    for run in given.runs:
        with tempfile.TemporaryDirectory() as folder:
            runs.append(measure(given.data.resolve(), run, Path(folder)))
        print(runs[-1], flush=True)
        given.record.write_text(json.dumps(runs, indent=1) + "\n")
    if given.plot:
        save_figure(partial(draw, runs), given.plot)


if __name__ == "__main__":
    main()
