"""Our training loop, which saves its state between epochs and when it is stopped."""

import itertools
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from fbrt_bench.data.cache import ImageCache
from fbrt_bench.data.sampling import batches_in_epoch, resolve_closing_recipe, resolve_recipe
from fbrt_bench.inference import graphs
from fbrt_bench.machine import usable_cores
from fbrt_bench.models.detector import Detector
from fbrt_bench.models.grid import GridDetector
from fbrt_bench.models.placement import as_input, seeded
from fbrt_bench.stopping import uninterrupted
from fbrt_bench.training import proof
from fbrt_bench.training.augment import Augmenter
from fbrt_bench.training.batches import Batch, Loader
from fbrt_bench.training.crops import CropAugmenter
from fbrt_bench.training.gpu_augment import upload
from fbrt_bench.training.history import History, TrainContext, Trained
from fbrt_bench.training.overflow import mean_losses
from fbrt_bench.training.replayed import ReplayedTrainState
from fbrt_bench.training.schedule import average_span, rates_at
from fbrt_bench.training.state import MAX_GRADIENT_NORM, TrainState

# Nearly every batch of VisDrone's mosaics has fewer pairs than this gives, or four times as many.
_PIXELS_PER_PAIR = 128
_NORM_BATCHES = 16
_COMPACTION_INTERVAL = 128  # batches


@dataclass
class _Part:
    """How much of an epoch is done."""

    names: list[str] = field(default_factory=list)
    terms: list[Tensor] = field(default_factory=list)
    """Each batch's loss terms, which stay on the device until the epoch ends."""
    seconds: float = 0
    whole: bool = True
    """False in the middle of a step."""

    @classmethod
    def restore(cls, saved: dict[str, Any], device: torch.device) -> "_Part":
        """Up to version 0.4 a checkpoint has only the sums of the terms."""
        if totals := saved.get("totals"):
            mean = torch.stack(list(totals.values())) / saved["batches"]
            saved = saved | {"names": list(totals), "terms": mean.repeat(saved["batches"], 1)}
        return cls(saved["names"], list(saved["terms"].to(device)), saved["seconds"])

    def add(self, terms: Mapping[str, Tensor]) -> None:
        """Note a batch. A user's loss may leave a term out of some batches."""
        if new := [name for name in terms if name not in self.names]:
            self.names += new
            self.terms = [functional.pad(earlier, (0, len(new))) for earlier in self.terms]
        some = next(iter(terms.values()))
        own = [terms[name] if name in terms else torch.zeros_like(some) for name in self.names]
        self.terms.append(torch.stack(own))
        if len(self.terms) % _COMPACTION_INTERVAL == 0:
            # Each small tensor that outlives its step fragments the heap by about 1 MB. Views of
            # one tensor replace them, so that memory does not grow with the length of an epoch.
            self.terms = list(torch.stack(self.terms))

    def snapshot(self) -> dict[str, Any]:
        """Return what `restore` takes."""
        return {"names": self.names, "terms": torch.stack(self.terms), "seconds": self.seconds}


@dataclass(frozen=True, kw_only=True)
class Trainer(TrainContext):
    """One training, from its start or from its checkpoint."""

    max_gradient_norm: float = MAX_GRADIENT_NORM

    def run(self, detector: Detector) -> Trained:
        """Train a detector to the end."""
        history, (state, loader) = History(self), self.setup(detector)
        part = _Part()
        if saved := history.resume():
            state.restore(saved)
            part = _Part.restore(saved["part"], self.device) if "part" in saved else part
        closing_loader = self._build_closing_loader(state, loader)
        self.prove(state, loader)
        while (index := len(history.epochs)) < self.settings.train.epochs:
            try:
                losses = self._epoch(state, loader, closing_loader, index, part)
                prepare_ema = partial(self._prepare_ema, state, loader, index)
                history.add(losses, part.seconds, state.ema, state.snapshot, prepare_ema)
            except (KeyboardInterrupt, SystemExit):
                epoch_count = len(history.epochs)
                if part.terms and part.whole and epoch_count == index:
                    history.save(state.snapshot() | {"part": part.snapshot()})
                elif part.whole and history.saved_epoch_count < epoch_count < state.recipe.epochs:
                    history.save(state.snapshot())
                raise
            part = _Part()
        requested, train = self.settings.train, state.recipe
        chosen = {"crop": train.side} if requested.crop == "auto" else {}
        chosen |= {"batch": train.batch_size} if requested.batch == "auto" else {}
        return history.finish(state.ema)._replace(recipe=chosen or None)

    def setup(self, detector: Detector) -> tuple[TrainState, Loader]:
        """Build the training state and the data loader."""
        train, on_gpu = resolve_recipe(self.settings.train, self.split), self.device.type == "cuda"
        images = ImageCache(self.split, train.imgsz)
        span = average_span(train, batches_in_epoch(train, self.split))
        loader = Loader(
            augmenter=(CropAugmenter if train.crop else Augmenter)(self.split, images, train),
            seed=self.seed,
            threads=0 if self.device.type == "cpu" else min(8, usable_cores()),
            pinned=on_gpu,
        )
        if isinstance(detector, GridDetector) and detector.has_usual_loss:
            grid_side = detector.padded(train.side)
            loader = replace(loader, strides=detector.strides, grid_side=grid_side)
            compiled = self.step == "compiled"
            replayed = self.step == "replayed" and graphs.can_record(self.device)
            # A user's box loss has no fixed shape, and bf16 rounds too much to be verified.
            if (compiled or replayed) and not train.codes and train.precision != "bf16":
                cache = upload(images, self.device) if on_gpu else None
                least = train.batch_size * train.side**2 // _PIXELS_PER_PAIR
                threads = loader.threads if cache is None else 1  # more would only pass the GIL
                loader = replace(loader, paints=cache is None, least_pairs=least, threads=threads)
                options: dict[str, Any] = {
                    "cache": cache,
                    "compiled": compiled,
                    "average_span": span,
                }
                return ReplayedTrainState(
                    detector, train, self.device, amp=self.amp, **options
                ), loader
        norm = self.max_gradient_norm
        return TrainState(
            detector, train, self.device, amp=self.amp, max_gradient_norm=norm, average_span=span
        ), loader

    def prove(self, state: TrainState, loader: Loader) -> None:
        """Check a step that is not eager against the eager one, on the training's first batches."""
        if isinstance(state, ReplayedTrainState):
            batches = itertools.chain.from_iterable(map(loader.epoch, itertools.count()))
            proof.prove(state, list(itertools.islice(batches, proof.BATCHES)))

    def _build_closing_loader(self, state: TrainState, loader: Loader) -> Loader | None:
        """Return the loader of the `close_crop` phase. Its epochs have as many batches."""
        if not (state.recipe.crop and state.recipe.close_crop):
            return None
        train = resolve_closing_recipe(state.recipe, self.split)
        sample_count = train.batch_size * batches_in_epoch(state.recipe, self.split)
        network = state.network
        return replace(
            loader,
            augmenter=CropAugmenter(self.split, loader.augmenter.images, train, sample_count),
            grid_side=network.padded(train.side) if isinstance(network, GridDetector) else 0,
            reported_size=state.recipe.batch_size,
        )

    def _prepare_ema(self, state: TrainState, loader: Loader, epoch: int) -> None:
        """Measure the BatchNorm statistics of the averaged weights, unless those are frozen.

        The average of the statistics lags behind weights that change as fast as a short run's.
        """
        if state.average_span and not state.has_frozen_bn:
            self._update_bn_stats(state.ema, loader, epoch)

    def _update_bn_stats(self, network: Detector, loader: Loader, epoch: int) -> None:
        batches = itertools.islice(replace(loader, paints=True).epoch(epoch), _NORM_BATCHES)
        images = (as_input(cast(Tensor, batch.pixels), self.device) for batch in batches)
        with seeded(self.seed, self.device):
            update_bn(images, network)

    def _iterate_batches(
        self,
        state: TrainState,
        loader: Loader,
        closing_loader: Loader | None,
        epoch: int,
        start: int,
    ) -> Iterator[Batch]:
        """Yield the batches of `epoch` from index `start`, and begin the closing phase when due."""
        train, length = state.recipe, batches_in_epoch(state.recipe, self.split)
        closing_count = round(train.close_crop * train.epochs * length) if closing_loader else 0
        closing_start = (train.epochs - epoch) * length - closing_count
        yield from itertools.islice(loader.epoch(epoch, start), max(closing_start - start, 0))
        if not closing_loader or closing_start >= length:
            return
        if start <= closing_start:  # otherwise the state already has these statistics
            with uninterrupted():
                self._update_bn_stats(state.network, loader, epoch)
                state.reset_ema()
        if not state.has_frozen_bn:
            state.begin_closing_phase(closing_loader.augmenter.train.side)
            with uninterrupted():
                self.prove(state, closing_loader)
        yield from closing_loader.epoch(epoch, max(start, closing_start))

    def _epoch(
        self,
        state: TrainState,
        loader: Loader,
        closing_loader: Loader | None,
        index: int,
        part: _Part,
    ) -> Mapping[str, float]:
        train = state.recipe
        length = batches_in_epoch(train, self.split)
        start, done = time.perf_counter() - part.seconds, len(part.terms)
        self.on_images(min(done * train.batch_size, loader.augmenter.samples))
        batches = self._iterate_batches(state, loader, closing_loader, index, done)
        for iteration, batch in enumerate(batches, start=index * length + done):
            [seed] = np.random.SeedSequence([self.seed, iteration]).generate_state(1).tolist()
            with uninterrupted(), seeded(seed, self.device):  # for dropout and the like
                part.whole = False
                terms = state.learn(batch, rates_at(train, iteration, length))
                part.add(terms)
                part.whole, part.seconds = True, time.perf_counter() - start
            self.on_images(batch.size)
        losses = mean_losses(part.names, part.terms, index + 1, state.scaler)
        part.seconds = time.perf_counter() - start  # now that the device is done
        return losses
