"""The side of the training samples, and how many of them make a batch and an epoch."""

import math

import numpy as np

from fbrt_bench.data.cache import scaled_sizes
from fbrt_bench.data.split import Split
from fbrt_bench.spec.model import COARSEST_STRIDE
from fbrt_bench.spec.settings import TrainSettings

EPOCH_SHARE = 0.25  # of the pixels; crops are so full that this shows each object about twice
_GROWTH_START_PIXELS = 500_000_000
_MARGIN, _MIN_SIDE = 1.5, 128  # the margin is a crop's side over a large object's
# Smaller crops hold more objects per pixel, and a closing phase supplies the missing context.
_CLOSING_MARGIN, _CLOSING_MIN_SIDE = 1.25, 96


def resolve_recipe(train: TrainSettings, split: Split) -> TrainSettings:
    """Return `train` with the crop, batch and warm-up that it has on `split`."""
    if train.crop == "auto":
        train = train.model_copy(update={"crop": _choose_crop(train, split)})
    if not (train.crop and train.batch == "auto"):
        return train
    pixel_ratio = train.epochs * _count_epoch_pixels(train, split) / _GROWTH_START_PIXELS
    return train.resize_batch(round(train.batch_size * max(pixel_ratio, 1) ** train.batch_growth))


def resolve_closing_recipe(train: TrainSettings, split: Split) -> TrainSettings:
    """Return the sampling settings of the `close_crop` phase of the resolved recipe `train`.

    A sample is as high as the median image, and a batch has about as many pixels as before.
    """
    short_side = np.median(scaled_sizes(split.pictures.sizes, train.imgsz).min(axis=1))
    side = max(train.side, math.ceil(short_side / COARSEST_STRIDE) * COARSEST_STRIDE)
    batch_size = max(1, round(train.batch_size * (train.side / side) ** 2))
    unaugmented = {"class_balance": 0, "zoom": 0, "mosaic": False}
    return train.model_copy(update={"crop": side, "batch": batch_size} | unaugmented)


def _choose_crop(train: TrainSettings, split: Split) -> int:
    """Return a crop side that exceeds the 90th percentile of every class's object sizes."""
    objects, sizes = split.objects, split.pictures.sizes
    sides = objects.xywh[:, 2:].max(axis=1) * train.imgsz / sizes.max(axis=1)[objects.image]
    large = (np.quantile(sides[objects.label == label], 0.9) for label in np.unique(objects.label))
    margin, min_side = _MARGIN, _MIN_SIDE
    if train.close_crop:
        margin, min_side = _CLOSING_MARGIN, _CLOSING_MIN_SIDE
    side = math.ceil(margin * max(large, default=0) / COARSEST_STRIDE) * COARSEST_STRIDE
    return min(max(side, min_side), train.imgsz)


def _count_epoch_pixels(train: TrainSettings, split: Split) -> float:
    return EPOCH_SHARE * int(scaled_sizes(split.pictures.sizes, train.imgsz).prod(axis=1).sum())


def samples_in_epoch(train: TrainSettings, split: Split) -> int:
    """One for each image; or as many whole batches of crops as hold a quarter of their pixels."""
    if not train.crop:
        return len(split)
    crop_count = _count_epoch_pixels(train, split) / train.side**2
    return train.batch_size * math.ceil(crop_count / train.batch_size)


def batches_in_epoch(train: TrainSettings, split: Split) -> int:
    """The last one counts even if it is short."""
    return math.ceil(samples_in_epoch(train, split) / train.batch_size)
