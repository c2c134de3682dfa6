"""What the recipe prescribes for each iteration."""

import math
from typing import NamedTuple

from fbrt_bench.spec.settings import TrainSettings


class Rates(NamedTuple):
    """The optimiser's settings at one iteration."""

    weight_lr: float
    bias_lr: float
    momentum: float
    accumulation: int
    """Batches whose gradients are summed before a step."""


def full_accumulation(train: TrainSettings) -> int:
    """Batches in a step once the warm-up is over."""
    return max(1, round(train.step_size / train.batch_size))


def average_span(train: TrainSettings, epoch_length: int) -> float | None:
    """The steps that the average of the weights looks back over, if `train.ema` says."""
    return train.ema and train.ema * train.epochs * epoch_length / full_accumulation(train)


def average_share(steps: int, span: float | None = None) -> float:
    """Return the weight of the newest step in the moving average, after `steps` steps."""
    if span:
        return 1 / min(steps + 1, max(span, 1))
    return 1 - 0.9999 * (1 - math.exp(-(steps + 1) / 2000))


def rates_at(train: TrainSettings, iteration: int, epoch_length: int) -> Rates:
    """The rates at an iteration, counted from 0 over the whole training."""
    progress = iteration // epoch_length / train.epochs
    if train.cooldown:
        progress = max(0, 1 - (1 - iteration / epoch_length / train.epochs) / train.cooldown)
    if train.schedule == "cosine":
        progress = (1 - math.cos(math.pi * progress)) / 2
    lr = train.lr * (1 - progress * (1 - train.final_lr_fraction))
    warmup = max(round(train.warmup_epochs * epoch_length), train.warmup_min_iterations)
    if not train.warmup_epochs or iteration >= warmup:
        return Rates(lr, lr, train.momentum, full_accumulation(train))

    def ramp(start: float, end: float) -> float:
        return start + (end - start) * iteration / warmup

    return Rates(
        weight_lr=ramp(0, lr),
        bias_lr=ramp(train.warmup_bias_lr, lr),
        momentum=ramp(train.warmup_momentum, train.momentum),
        accumulation=max(1, round(ramp(1, train.step_size / train.batch_size))),
    )
