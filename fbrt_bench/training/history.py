"""What any trainer does after an epoch: score, choose the weights to report, and save its state."""

import io
import pickle
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fbrt_bench.data.split import Split
from fbrt_bench.errors import JobError
from fbrt_bench.files import write_atomically
from fbrt_bench.models.detector import Detector
from fbrt_bench.models.grid import GridDetector
from fbrt_bench.spec.execution import Step
from fbrt_bench.spec.settings import Settings
from fbrt_bench.stopping import uninterrupted
from fbrt_bench.store.records import FORMAT, USUAL_TERMS, Epoch
from fbrt_bench.training.overflow import require_finite
from fbrt_bench.training.time_budget import TimeBudget

_CHECKPOINT_FRACTION, _VALIDATION_FRACTION = 0.02, 0.03
_ASSUMED_VALIDATION_SECONDS = 3.0  # until one has been timed


@dataclass(frozen=True, kw_only=True)
class TrainContext:
    """The inputs of one training, and the callbacks that report its progress."""

    settings: Settings
    split: Split
    seed: int
    device: torch.device
    amp: bool
    checkpoint: Path
    evaluate: Callable[[Detector], dict[str, dict[str, float | None]]]
    """Scores some weights under every protocol."""
    evaluation: str | None = None
    """The digest of the split and the settings that `evaluate` uses."""
    step: Step = "eager"
    """How the step runs, if the detector has our loss."""
    on_images: Callable[[int], None] = lambda _: None
    """Called with the number of images that have just been trained on."""
    on_resume: Callable[[int], None] = lambda _: None
    """Called with the number of epochs in the checkpoint that is resumed."""
    on_epoch: Callable[[Epoch], None] = lambda _: None
    on_history: Callable[[Sequence[Epoch]], None] = lambda _: None
    """Told all epochs so far, whenever one ends."""


class Trained(NamedTuple):
    """A finished training: the EMA weights of the reported epoch, and every epoch's figures."""

    network: Detector
    reported_epoch: int
    epochs: list[Epoch]
    recipe: dict[str, Any] | None = None
    """What the row's settings leave open: a library's recipe, or our values for `auto`."""


class History:
    """The epochs of a training so far."""

    def __init__(self, context: TrainContext) -> None:
        self.context = context
        self.epochs: list[Epoch] = []
        self.saved_epoch_count = 0
        """The number of finished epochs in the checkpoint."""
        self._best: dict[str, Any] = {}
        self._checkpoints = TimeBudget(_CHECKPOINT_FRACTION)
        self._validations = TimeBudget(_VALIDATION_FRACTION, _ASSUMED_VALIDATION_SECONDS)

    def resume(self) -> dict[str, Any] | None:
        """Load the checkpoint, if there is one, and return the trainer's state from it."""
        if not (checkpoint := self.context.checkpoint).exists():
            return None
        try:
            with zipfile.ZipFile(checkpoint) as archive:
                if archive.testzip():  # torch does not look at its own checksums
                    raise zipfile.BadZipFile
            state = torch.load(checkpoint, map_location="cpu", weights_only=True)
        except (
            RuntimeError,
            OSError,
            ValueError,
            EOFError,
            pickle.UnpicklingError,
            zipfile.BadZipFile,
        ) as error:
            raise JobError(f"{checkpoint} is damaged. Remove it to start over") from error
        if state.get("format", FORMAT) > FORMAT:
            raise JobError(f"{checkpoint} was written by a newer fbrt-bench. Upgrade to resume it")
        self.epochs, self._best = list(map(Epoch.model_validate, state["epochs"])), state["best"]
        self.saved_epoch_count = len(self.epochs)
        self.context.on_resume(len(self.epochs))
        return dict(state["learner"])

    def add(
        self,
        losses: Mapping[str, float],
        seconds: float,
        ema: Detector,
        state: Callable[[], dict[str, Any]],
        prepare_ema: Callable[[], None] = lambda: None,
    ) -> None:
        """Record an epoch and its mean losses. `state` returns the trainer's state to save.

        `prepare_ema` is called before `ema` is validated, and after the last epoch.
        """
        context, train, number = self.context, self.context.settings.train, len(self.epochs) + 1
        self._checkpoints.add_training_time(seconds)
        self._validations.add_training_time(seconds)
        scores, is_due = {}, self._is_validation_due(number)
        with self._validations.measure_duration() if is_due else nullcontext():
            if is_due or number == train.epochs:
                prepare_ema()
            require_finite(ema, number)
            if is_due:
                scores = context.evaluate(ema)
        ours = isinstance(ema, GridDetector) and losses.keys() >= USUAL_TERMS.keys()
        usual = {name: losses[name] for name in USUAL_TERMS} if ours else {}
        others = {name: value for name, value in losses.items() if name not in usual}
        facts = {"epoch": number, "seconds": seconds, "scores": scores, "losses": others}
        facts |= {"evaluation": context.evaluation if scores else None}
        with uninterrupted():
            self.epochs.append(Epoch.model_validate(facts | usual))
            if train.checkpoint == "best" and self._reported() is self.epochs[-1]:
                self._best = {name: tensor.clone() for name, tensor in ema.state_dict().items()}
            if number < train.epochs and self._checkpoints.is_available:
                self.save(state())
        context.on_history(self.epochs)
        context.on_epoch(self.epochs[-1])

    def _is_validation_due(self, number: int) -> bool:
        """Return whether to validate after epoch `number`, which counts from 1."""
        train, evaluation = self.context.settings.train, self.context.settings.eval
        is_due = bool(evaluation.interval and number % evaluation.interval == 0)
        if train.checkpoint == "best":  # the reported weights must not depend on a duration
            return is_due or number == train.epochs
        if evaluation.every == "auto":  # the final weights are scored by the prediction job
            return is_due and number < train.epochs and self._validations.is_available
        return is_due

    def save(self, state: dict[str, Any]) -> None:
        """Write the checkpoint, with a trainer's state."""
        content, epochs = io.BytesIO(), [epoch.model_dump() for epoch in self.epochs]
        with self._checkpoints.measure_duration():
            # Straight into a file, torch would not say that the disk is full.
            torch.save(
                {"format": FORMAT, "learner": state, "epochs": epochs, "best": self._best}, content
            )
            write_atomically(self.context.checkpoint, content.getvalue())
        self.saved_epoch_count = len(self.epochs)

    def finish(self, ema: Detector) -> Trained:
        """The outcome. The checkpoint is left for the caller to remove."""
        if self._best:
            ema.load_state_dict(self._best)
        return Trained(ema, self._reported().epoch, self.epochs)

    def _reported(self) -> Epoch:
        """The last epoch, or on request the one with the best AP so far."""
        settings = self.context.settings
        if settings.train.checkpoint == "last":
            return self.epochs[-1]
        scored = [epoch for epoch in self.epochs if epoch.scores] or self.epochs[-1:]
        return max(scored, key=lambda e: e.scores.get(settings.eval.protocol, {}).get("ap") or 0)
