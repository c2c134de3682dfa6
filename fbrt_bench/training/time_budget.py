"""Limiting recurring work, such as checkpoints, to a fraction of a training's time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class TimeBudget:
    """Allows an operation once training has run for `1 / fraction` times its duration."""

    fraction: float
    duration: float = 0
    """The seconds that the operation last took, or an estimate before it has run."""
    _training_seconds: float = 0

    def add_training_time(self, seconds: float) -> None:
        """Count `seconds` of training since the operation last ran."""
        self._training_seconds += seconds

    @property
    def is_available(self) -> bool:
        """Whether running the operation now would stay within `fraction`."""
        return self.duration <= self.fraction * self._training_seconds

    @contextmanager
    def measure_duration(self) -> Iterator[None]:
        """Time the operation in the block."""
        start = time.perf_counter()
        yield
        self.duration, self._training_seconds = time.perf_counter() - start, 0
