"""How long intervals take, and how often they cover the true difference.

    python benchmarks/intervals.py DATA PREDICTIONS [TRIALS]

The split's groups of images stand for the whole population. The baseline is PREDICTIONS. The
variant is the same with its boxes shaken, by an amount that differs from group to group. Each trial
draws a new split of as many groups, resamples both on it, and adds normal noise for each seed.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from fbrt_bench.data.groups import group_images
from fbrt_bench.data.locate import open_dataset
from fbrt_bench.predictions.files import read_predictions
from fbrt_bench.report.statistics import Sample, compare
from fbrt_bench.scoring import coco
from fbrt_bench.scoring.bootstrap import Bootstrap, Draws
from fbrt_bench.spec.settings import Numbering

SEEDS = (2, 3, 5)
SEED_DEVIATIONS = (0.0, 0.2, 0.5, 2.0)  # of one training's AP, in points
ANY_SIZE = {"": coco.COCO_SIZES[""]}


def sample(split, found, draws, sizes=ANY_SIZE):
    bootstrap = Bootstrap(draws)
    values = coco.score(split, found, bootstrap, max_dets=500, sizes=sizes).values
    return Sample(values["ap"], bootstrap.values()["ap"])


def on_images(boxes, images, count):
    """The boxes of some images, which may repeat, numbered anew."""
    starts = boxes.starts(count)
    rows = [np.arange(starts[image], starts[image + 1]) for image in images]
    numbers = np.repeat(np.arange(len(images)), [len(some) for some in rows])
    return replace(boxes.take(np.concatenate(rows)), image=numbers)


def trial(split, group, detectors, rng):
    """Both detectors' samples on a new split."""
    drawn = [
        np.flatnonzero(group == g) for g in rng.integers(group.max() + 1, size=group.max() + 1)
    ]
    images = np.concatenate(drawn)
    objects = on_images(split.objects, images, len(split))
    new = replace(split, stems=("",) * len(images), objects=objects, areas=None)
    draws = Draws(np.repeat(np.arange(len(drawn)), [len(some) for some in drawn]))
    return [sample(new, on_images(found, images, len(split)), draws) for found in detectors]


def main(data, predictions, trials=400):
    dataset, rng = open_dataset(Path(data)), np.random.default_rng(0)
    split = dataset.read_split(dataset.chosen_split or dataset.eval_split)
    unit, group = group_images(dataset, split)
    base = read_predictions(Path(predictions), split, Numbering()).detections.ranked()
    shake = 0.02 * rng.lognormal(0, 0.6, group.max() + 1)[group[base.image], None]
    moves = rng.normal(size=(len(base), 2)) * shake * base.xywh[:, 2:]
    detectors = [replace(base, xywh=base.xywh + np.pad(moves, ((0, 0), (0, 2)))), base]

    start, draws = time.perf_counter(), Draws(group)
    ours, theirs = (sample(split, found, draws, coco.COCO_SIZES) for found in detectors)
    whole = compare({0: ours}, {0: theirs})
    print(f"{len(split)} images by {unit}, two variants: {time.perf_counter() - start:.1f} s")
    print(f"true difference {whole.delta:.2f}, images alone {np.round(whole.images_only, 2)}")

    covered = np.zeros((len(SEED_DEVIATIONS), len(SEEDS)))
    for _ in range(int(trials)):
        samples = trial(split, group, detectors, rng)
        for row, column in np.ndindex(covered.shape):
            noise = rng.normal(0, SEED_DEVIATIONS[row], (2, SEEDS[column]))
            sides = (
                {seed: one._replace(value=one.value + luck) for seed, luck in enumerate(lucks)}
                for one, lucks in zip(samples, noise, strict=True)
            )
            low, high = compare(*sides).interval
            covered[row, column] += low <= whole.delta <= high
    for deviation, counts in zip(SEED_DEVIATIONS, covered, strict=True) if int(trials) else ():
        rates = (f"{n} seeds {c / int(trials):.1%}" for n, c in zip(SEEDS, counts, strict=True))
        print(f"seed deviation {deviation}: {', '.join(rates)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
