"""Time commands on a matrix of 100 variants and on one of 1,000, each with three seeds.

    python benchmarks/scale.py

The results folders are filled with copies of one real run's records, under every row's keys.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from rich.console import Console

from fbrt_bench import api
from fbrt_bench.api.suites import plan_loaded
from fbrt_bench.files import digest
from fbrt_bench.inputs import Inputs
from fbrt_bench.runner.scheduler import link
from fbrt_bench.spec.execution import ExecutionOptions
from fbrt_bench.spec.metrics import MEASURES
from fbrt_bench.store import keys, records
from fbrt_bench.store.folder import Store

COMMANDS = ("run", "table", "show", "status", "plot --fig2 -o fig2.png", "clean --no-caches")
RATES = {"small": 10, "large": 100}  # each with ten sets of kernels
SHARED = {"data": "demo", "model": {"scale": "n"}, "train": {"imgsz": 64, "epochs": 1}}


def fill(name, rates):
    axes = {"model.kernels": [[a, b] for a in (1, 3, 5, 7, 9) for b in (3, 5)]}
    axes["train.lr"] = [n / 1000 for n in range(1, rates + 1)]
    suite = {"matrix": axes, "seeds": [0, 1, 2], "baseline": "kernels=(1,3), train.lr=0.001"}
    Path(f"{name}.yaml").write_text(json.dumps(SHARED | suite))
    with Inputs(store := Store(name), Console()) as inputs:
        [plan] = plan_loaded(api.load(f"{name}.yaml"), list(MEASURES), inputs, ExecutionOptions())
        targets = plan.targets

    def put(kind, key, **changes):
        real = kind.model_validate_json(next(Path("one", kind.FOLDER).rglob("*.json")).read_bytes())
        write = store.put_timing if kind is records.Speed else store.put
        write(key, real.model_copy(update=changes))

    for row in plan.rows:
        settings, imgsz, first = row.variant.settings, row.variant.cost_imgsz, plan.runs(row)[0]
        predictions = first.predictions_key(digest(first.training_key))
        put(records.Cost, keys.cost(row.structure, imgsz))
        put(
            records.Speed,
            keys.speed(settings, row.structure, imgsz, plan.context.device, predictions),
        )
        for run in plan.runs(row):
            weights = digest(run.training_key)
            put(records.Training, run.training_key, weights=weights)
            put(records.Predictions, run.predictions_key(weights), weights=weights)
            for protocol, key in run.score_keys(weights).items():
                put(records.Scores, key, protocol=protocol)
                put(records.Curves, run.curves_keys(weights)[protocol])
    assert len(list(link(targets, plan.context))) == len(targets)


def seconds(command, name):
    suite = [] if command.startswith("clean") else [f"{name}.yaml"]
    line = [sys.executable, "-m", "fbrt_bench", *command.split(), *suite, "--results", name]
    start = time.perf_counter()
    subprocess.run(line, check=True, capture_output=True)
    return time.perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as folder, mock.patch("os.fsync"):
        os.chdir(folder)
        Path("one.yaml").write_text(json.dumps(SHARED | {"variants": [{"name": "A"}]}))
        api.run("one.yaml", results="one", progress=False)
        for name, rates in RATES.items():
            fill(name, rates)
            print(name, sum(1 for _ in Path(name).rglob("*.json")), "files")
        for command in sys.argv[1:] or COMMANDS:
            print(f"{command:28}", *(f"{seconds(command, n):6.1f} s" for n in RATES), flush=True)


if __name__ == "__main__":
    main()
