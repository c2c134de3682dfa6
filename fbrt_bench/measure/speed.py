"""Measuring latency. The networks take turns, so that a disturbance affects all of them."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from fbrt_bench.data.cache import ImageCache
from fbrt_bench.data.split import Floats, Pixels, Split
from fbrt_bench.inference.devices import synchronize
from fbrt_bench.inference.half_sampling import safe_grid_sample
from fbrt_bench.inference.predictor import Predictor
from fbrt_bench.measure.memory import peak_memory
from fbrt_bench.measure.stages import REST, by_stage
from fbrt_bench.models.network import Network
from fbrt_bench.models.patches import Patches
from fbrt_bench.spec.runtimes import RUNTIMES
from fbrt_bench.store.records import Timing

ROUNDS = Timing.ROUNDS
NOISY_SPREAD = 0.1
_STAGES = ("network", "decode", "nms")
_TURN_SECONDS = 0.3
_MIN_TURN, _MAX_TURN = 2, 32  # images that a network is given in one round


@dataclass(frozen=True)
class Subject:
    """A network to time, on real images or else alone."""

    predictor: Predictor
    imgsz: int
    images: Sequence[Pixels] | ImageCache | None = None
    """Scaled to fit the frame."""
    batch: int = 1
    patches: Patches = field(default_factory=Patches)
    """The patches of the row's user code, which are applied only during this network's turns."""

    def image(self, position: float) -> Any:
        """Return square inputs from the split, at a position from 0 (first) to 1 (last)."""
        framing = self.predictor.framing
        frame = np.array(framing.fixed or (self.imgsz,) * 2)
        if self.images is None:
            noise = np.random.default_rng(0).integers(256, size=(*frame[::-1], 3))
            return self.predictor.prepare([noise.astype(np.uint8)] * self.batch)
        first, count = int(position * len(self.images)), len(self.images)
        chosen = (self.images[index % count] for index in range(first, first + self.batch))
        return self.predictor.prepare([framing.pad(image, frame) for image in chosen])

    def read(self, clock: Callable[[], float]) -> float:
        """The time once the device is idle."""
        synchronize(self.predictor.device)
        return clock()

    def run(self, image: Any, clock: Callable[[], float]) -> Floats:
        """Seconds that each stage takes."""

        mark = partial(self.read, clock)
        marks = [mark()]
        outputs = self.predictor.forward(image)
        marks.append(mark())
        if self.images is not None:
            candidates = self.predictor.decode(image, outputs)
            marks.append(mark())
            self.predictor.suppress(candidates)
            marks.append(mark())
        return np.diff(marks)


@dataclass(frozen=True, kw_only=True)
class TiledSubject(Subject):
    """A whole image in tiles, from its decoded pixels to its merged boxes."""

    split: Split

    def image(self, position: float) -> Pixels:
        return self.split.pictures.read(int(position * len(self.split)))

    def run(self, image: Pixels, clock: Callable[[], float]) -> Floats:
        if image.shape not in self._seen:  # a runtime builds itself for each shape
            self._seen.add(image.shape)
            self.predictor.detect(image, "an image")
        start = self.read(clock)
        self.predictor.detect(image, "an image")
        return np.array([self.read(clock) - start])

    @cached_property
    def _seen(self) -> set[object]:
        return set()


def time_together(
    subjects: Sequence[Subject],
    on_round: Callable[[], None] = lambda: None,
    clock: Callable[[], float] = time.perf_counter,
) -> list[Timing]:
    """Time every subject on the same images, in interleaved rounds."""
    on_cpu = subjects[0].predictor.device.type == "cpu"
    with torch.inference_mode():
        reference = _time_reference() if on_cpu else []
        slowest = max(_warm_up(subject, clock) for subject in subjects)
        turn = int(np.clip(_TURN_SECONDS / slowest, _MIN_TURN, _MAX_TURN))
        # Each round samples the whole split, so that rounds differ by noise more than by content.
        positions = (np.arange(turn * ROUNDS) / (turn * ROUNDS)).reshape(turn, ROUNDS).T
        seconds: list[list[list[Floats]]] = [[] for _ in subjects]
        for number, round_positions in enumerate(positions):
            for index in np.roll(np.arange(len(subjects)), number).tolist():
                subject = subjects[index]
                with subject.patches.applied():
                    images = [subject.image(position) for position in round_positions]
                    seconds[index].append([subject.run(image, clock) for image in images])
            on_round()
        reference_ms = 1000 * float(np.median(reference + _time_reference())) if on_cpu else None
        timings = []
        for subject, taken in zip(subjects, map(np.array, seconds), strict=True):
            with subject.patches.applied():
                timing = _summarize(subject, taken, _network_shares(subject, turn))
            timings.append(timing.model_copy(update={"reference_ms": reference_ms}))
        return timings


def _time_reference() -> list[float]:
    """Return the seconds of some passes of a fixed layer, which no change to a row can affect."""
    maps, weights = torch.ones(1, 64, 80, 80), torch.ones(64, 64, 3, 3)
    marks = [time.perf_counter()]
    while len(marks) <= _MIN_TURN or marks[-1] - marks[0] < _TURN_SECONDS:
        functional.conv2d(maps, weights, padding=1)
        marks.append(time.perf_counter())
    return [end - start for start, end in itertools.pairwise(marks)]


def _warm_up(subject: Subject, clock: Callable[[], float]) -> float:
    """Run until the kernels are chosen and the clock speed has risen. Return the last latency."""
    with subject.patches.applied():
        image = subject.image(0)
        subject.run(image, clock)
        latencies = [subject.run(image, clock).sum()]
        while sum(latencies) < _TURN_SECONDS:
            latencies.append(subject.run(image, clock).sum())
    return float(latencies[-1])


def _network_shares(subject: Subject, passes: int) -> dict[str, float]:
    """Time each stage in separate passes, because waiting at each stage slows a pass."""
    # No other runtime lets hooks see its stages.
    if subject.predictor.forward.name != "eager" or isinstance(subject, TiledSubject):
        return {}
    image, clock = subject.image(0), partial(subject.read, time.perf_counter)
    with safe_grid_sample(image):
        taken = [by_stage(subject.predictor.network, image, clock) for _ in range(max(3, passes))]
    medians = {name: float(np.median([seconds[name] for seconds in taken])) for name in taken[0]}
    if isinstance(subject.predictor.network, Network):  # its stages cover it; the rest is our hooks
        del medians[REST]
    return {name: seconds / sum(medians.values()) for name, seconds in medians.items()}


def _peak_memory(subject: Subject) -> int | None:
    """Measure the peak memory of an eager pass, which a CUDA graph shares. Others are unknown."""
    predictor, image = subject.predictor, subject.image(0)
    if predictor.forward.name not in ("eager", "cudagraph") or isinstance(subject, TiledSubject):
        return None

    def once() -> None:
        with safe_grid_sample(image):
            outputs = predictor.network(image)
        if subject.images is not None:
            predictor.suppress(predictor.decode(image, outputs))

    return peak_memory(predictor.network, image, once)


def _summarize(subject: Subject, seconds: Floats, network_shares: dict[str, float]) -> Timing:
    """`seconds` is (rounds, images, stages)."""
    latencies = 1000 * seconds.sum(axis=2)
    median, p90, p99 = np.percentile(latencies, [50, 90, 99]).tolist()
    rounds = np.median(latencies, axis=1)
    spread = float(np.subtract(*np.percentile(rounds, [75, 25]))) / median
    shares = dict(zip(_STAGES, (seconds.sum(axis=(0, 1)) / seconds.sum()).tolist(), strict=False))
    predictor = subject.predictor
    if (
        "decode" in shares
        and RUNTIMES[predictor.forward.name].replayed
        and predictor.device.type == "cuda"
    ):
        shares = {"network and decode": shares["network"] + shares["decode"], "nms": shares["nms"]}
    return Timing(
        median_ms=median,
        p90_ms=p90,
        p99_ms=p99,
        samples=latencies.size,
        rounds_ms=rounds.tolist(),
        spread=spread,
        noisy=spread > NOISY_SPREAD,
        stage_shares={"all passes": 1} if isinstance(subject, TiledSubject) else shares,
        peak_memory_bytes=_peak_memory(subject),
        network_shares=network_shares,
    )
