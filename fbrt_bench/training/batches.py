"""An epoch's batches, prepared by threads ahead of the step that needs them."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fbrt_bench.data.split import NO_CLASS, Mask
from fbrt_bench.models.detector import Targets
from fbrt_bench.models.losses.assignment import Pairs, list_pairs
from fbrt_bench.training.augment import Augmenter, AugmentParams, BatchRequest
from fbrt_bench.training.gpu_augment import BatchParams, to_batch_params


class Batch(NamedTuple):
    """The input of one step."""

    size: int
    pixels: Tensor | BatchParams
    """RGB bytes (batch, side, side, 3), or what a device paints them from."""
    targets: Targets
    pairs: Pairs | None
    """For our loss: each target's candidate cells."""
    ignored: Pairs | None
    """The cells of regions that are left out of the loss."""
    regions: Targets | None = None
    """Those regions."""


@dataclass(frozen=True, kw_only=True)
class Loader:
    """Each sample depends only on the seed, the epoch and its index: not on model or threads."""

    augmenter: Augmenter
    strides: Sequence[int] = ()
    """Those of the cells whose pairs are listed, if any are."""
    grid_side: int = 0
    """The side that those cells cover, if it is not a sample's."""
    seed: int
    threads: int = 0
    """With none, each batch is made when it is needed. A CPU's cores are all busy with the step."""
    pinned: bool = False
    paints: bool = True
    """False if a device does."""
    reported_size: int | None = None
    """If set, the `size` of every batch, which is its weight in the loss and in the progress."""
    least_pairs: int = 0
    """If set, pairs are padded to this many, or to 4, 16... times as many. The cells of ignored
    regions start at a quarter of it.
    """

    def epoch(self, epoch: int, skipped: int = 0) -> Iterator[Batch]:
        """Every sample once, in batches of which only the last may be short, but for `skipped`."""
        train = self.augmenter.train
        size, mosaic = train.batch_size, train.mosaic and epoch < train.epochs - train.close_mosaic
        order = np.random.default_rng([self.seed, epoch]).permutation(self.augmenter.samples)
        requests = (
            BatchRequest(self.seed, epoch, start, order[start : start + size], mosaic)
            for start in range(skipped * size, len(order), size)
        )
        if not self.threads:
            yield from map(self._batch, requests)
            return
        with ThreadPoolExecutor(self.threads) as pool:
            ahead: deque[Future[Batch]] = deque()
            for request in requests:
                ahead.append(pool.submit(self._batch, request))
                if len(ahead) > self.threads:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def _batch(self, request: BatchRequest) -> Batch:
        train = self.augmenter.train
        params, xyxy, label, image = self.augmenter.sample_batch(request)

        def pairs_of(rows: Mask, min_count: int, *, nearest: bool = False) -> Pairs:
            chosen = xyxy[rows], label[rows], image[rows]
            side = self.grid_side or train.side
            pairs = list_pairs(*chosen, side, self.strides, min_count, nearest=nearest)
            return Pairs(*map(self._staged, pairs))

        def targets_of(rows: Mask) -> Targets:
            chosen = xyxy[rows].astype(np.float32), label[rows], image[rows]
            return Targets(*(self._staged(torch.from_numpy(array)) for array in chosen))

        objects, excludes = label != NO_CLASS, train.ignored_regions == "exclude"
        min_count, nearest = self.least_pairs, train.assignment == "nearest"
        return Batch(
            self.reported_size or len(request.indices),
            self._pictures(params),
            targets_of(objects),
            pairs_of(objects, min_count, nearest=nearest) if self.strides else None,
            pairs_of(~objects, min_count // 4) if excludes and self.strides else None,
            targets_of(~objects) if excludes else None,
        )

    def _pictures(self, params: AugmentParams) -> Tensor | BatchParams:
        if not self.paints:
            return BatchParams(*map(self._staged, to_batch_params(params, self.augmenter.images)))
        side = self.augmenter.train.side
        pixels = torch.empty(
            len(params.tiles), side, side, 3, dtype=torch.uint8, pin_memory=self.pinned
        )
        for index, out in enumerate(pixels.numpy()):
            self.augmenter.paint(params.get_sample(index), out)
        return pixels

    def _staged(self, tensor: Tensor) -> Tensor:
        """numpy copies it, since torch would start a team of OpenMP threads in each of ours."""
        if not self.pinned:
            return tensor
        staged = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
        staged.numpy()[...] = tensor.numpy()
        return staged
