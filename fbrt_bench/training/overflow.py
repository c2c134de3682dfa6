"""Going on after a batch that overflows float16, and failing once a training has diverged."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from fbrt_bench.errors import JobError

_LONGEST_RUN = 20  # of batches whose loss is not finite
_LEAST_SCALE = 2.0**-16  # which a scaler reaches after 32 skipped steps
_ADVICE = "Lower the learning rate, or set train.precision to fp32"


class Statistics:
    """A network's running statistics, which would keep an overflow that the scaler skips."""

    def __init__(self, network: nn.Module, *, guarded: bool) -> None:
        buffers = [b for b in network.buffers() if guarded and b.dtype == torch.float32]
        self._views = [buffer.view(-1) for buffer in buffers if buffer.is_contiguous()]
        self._before: Tensor | None = None

    def note(self) -> None:
        """Remember them, before a batch."""
        self._before = torch.cat(self._views) if self._views else None

    def mend(self) -> None:
        """Put them back if the batch has left any not finite. This does not wait for the device."""
        if self._before is not None:
            now = torch.cat(self._views)
            kept = torch.where(now.isfinite().all(), now, self._before)
            torch._foreach_copy_(self._views, kept.split([len(view) for view in self._views]))
            self._before = None

    @contextmanager
    def kept_finite(self) -> Iterator[None]:
        """Do both, around a batch."""
        self.note()
        yield
        self.mend()


def mean_losses(
    names: Sequence[str], batches: Sequence[Tensor], epoch: int, scaler: torch.amp.GradScaler
) -> Mapping[str, float]:
    """Return each term's mean over an epoch's batches, without those that overflowed."""
    terms = torch.stack(list(batches)).cpu().double().numpy()
    finite = np.isfinite(terms).all(axis=1)
    longest = np.diff(np.flatnonzero([True, *finite, True])).max() - 1
    if longest >= min(_LONGEST_RUN, len(terms)):
        raise JobError(f"the loss is not finite in epoch {epoch}. {_ADVICE}")
    if scaler.get_scale() < _LEAST_SCALE:
        raise JobError(f"the gradient is not finite in epoch {epoch}. {_ADVICE}")
    return dict(zip(names, terms[finite].mean(axis=0).tolist(), strict=True))


def require_finite(network: nn.Module, epoch: int) -> None:
    """Fail a training whose weights or statistics are lost."""
    statistics = [m.running_var for m in network.modules() if isinstance(m, nn.BatchNorm2d)]
    tensors = [tensor for tensor in (*network.parameters(), *statistics) if tensor is not None]
    if not torch.cat([tensor.flatten() for tensor in tensors]).isfinite().all():
        raise JobError(f"the weights are not finite in epoch {epoch}. {_ADVICE}")
