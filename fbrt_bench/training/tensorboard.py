"""A training's epochs as TensorBoard's events, if that package is installed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fbrt_bench.files import remove
from fbrt_bench.spec.libraries import TENSORBOARD
from fbrt_bench.store.epoch_log import figures_of
from fbrt_bench.store.records import Epoch


class Events:
    """One file of events, which starts with the epochs that a checkpoint holds."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._written = folder, 0
        self._writer: Any = None

    def write(self, epochs: Sequence[Epoch]) -> None:
        """Add those of all epochs so far that are new."""
        if not TENSORBOARD.installed:
            return
        if self._writer is None:
            from torch.utils.tensorboard import SummaryWriter

            for earlier in self._folder.glob("events.out.tfevents.*"):
                remove(earlier)
            self._writer = SummaryWriter(str(self._folder), purge_step=0)
        for epoch in epochs[self._written :]:
            for name, value in figures_of(epoch).items():
                self._writer.add_scalar(name, value, epoch.epoch)
        self._writer.flush()
        self._written = len(epochs)

    def close(self) -> None:
        """End the file."""
        if self._writer is not None:
            self._writer.close()
