"""Measure how many crops one core prepares for a GPU in a second, under the `fast` profile.

    python benchmarks/sampler.py VISDRONE_DIRECTORY [--batch 256] [--seconds 2] [--rounds 5]

This is all the work of the host: anchors, boxes, visibility, and padded candidate pairs. The GPU
resamples the pixels. The last line of the output is JSON, with the median of the rounds.
"""

import argparse
import itertools
import json
import statistics
import time
from pathlib import Path

from fbrt_bench.data.cache import ImageCache
from fbrt_bench.data.locate import open_dataset
from fbrt_bench.data.sampling import resolve_recipe
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.profiles import PROFILES
from fbrt_bench.spec.settings import TrainSettings
from fbrt_bench.training.batches import Loader
from fbrt_bench.training.crops import CropAugmenter
from fbrt_bench.training.loop import _PIXELS_PER_PAIR


def build_loader(data_directory, batch_size):
    dataset = open_dataset(data_directory)
    split = dataset.read_split(dataset.train_split)
    settings = PROFILES["fast"].get_train_settings()
    train = resolve_recipe(TrainSettings(**settings | {"batch": batch_size}), split)
    return Loader(
        augmenter=CropAugmenter(split, ImageCache(split, train.imgsz), train),
        strides=ModelSettings().strides,
        seed=0,
        paints=False,
        least_pairs=train.batch_size * train.side**2 // _PIXELS_PER_PAIR,
    )


def measure_rate(loader, seconds):
    """Return the crops per second of wall time, over about `seconds`."""
    batches = itertools.chain.from_iterable(map(loader.epoch, itertools.repeat(0)))
    crop_count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        crop_count += next(batches).size
    return crop_count / elapsed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    loader = build_loader(arguments.data, arguments.batch)
    rates = [measure_rate(loader, arguments.seconds) for _ in range(arguments.rounds)]
    result = {"crop": loader.augmenter.train.side, "batch": arguments.batch}
    result |= {"crops_per_second": round(statistics.median(rates))}
    print(json.dumps(result | {"rounds": list(map(round, rates))}))


if __name__ == "__main__":
    main()
