"""How fast a training goes, from a few of its steps on generated scenes."""

import itertools
import time
from pathlib import Path

import torch

from fbrt_bench.data.scenes import open_scenes
from fbrt_bench.detectors import registry
from fbrt_bench.inference.devices import choose_device, prepare_device, synchronize
from fbrt_bench.measure.timing_lock import TimingLock
from fbrt_bench.spec.execution import Step
from fbrt_bench.spec.settings import Settings
from fbrt_bench.training.loop import Trainer
from fbrt_bench.training.replayed import ReplayedTrainState
from fbrt_bench.training.schedule import Rates, full_accumulation

_SECONDS = 1.0
_BATCHES_TO_RECORD = 64  # four epochs, since the paper's recipe steps after every 16 batches


def trainer_on_scenes(
    settings: Settings, device: torch.device, *, amp: bool, step: Step
) -> Trainer:
    """Return a trainer for taking single steps on generated scenes. It has no checkpoint."""
    return Trainer(
        settings=settings,
        split=open_scenes().read_split("val"),
        seed=0,
        device=device,
        amp=amp,
        checkpoint=Path(),
        evaluate=lambda _: {},
        step=step,
    )


def seconds_per_image(
    settings: Settings, classes: int, device_name: str, amp: bool, step: Step
) -> float:
    """After the first steps, in which kernels are chosen and graphs recorded. Nothing is saved."""
    prepare_device(device := choose_device(device_name))
    trainer = trainer_on_scenes(settings, device, amp=amp, step=step)
    classes = max(classes, len(trainer.split.classes))
    state, loader = trainer.setup(registry.build(settings.model, classes))
    rates = Rates(0, 0, settings.train.momentum, full_accumulation(settings.train))
    batches = itertools.chain.from_iterable(map(loader.epoch, itertools.repeat(0)))
    with (lock := TimingLock(lambda: None)).shared(), lock.exclusive():
        replayed = isinstance(state, ReplayedTrainState)
        for batch in itertools.islice(batches, _BATCHES_TO_RECORD if replayed else 1):
            state.learn(batch, rates)
        synchronize(device)
        images, start = 0, time.perf_counter()
        while time.perf_counter() - start < _SECONDS:
            state.learn(batch := next(batches), rates)
            images += batch.size
        synchronize(device)
        return (time.perf_counter() - start) / images
