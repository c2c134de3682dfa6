"""A training state whose step is replayed as CUDA graphs, or compiled, or both."""

import copy
import weakref
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor

from fbrt_bench.inference import graphs
from fbrt_bench.models.detector import Outputs
from fbrt_bench.models.grid import GridDetector
from fbrt_bench.models.losses.assignment import Pairs
from fbrt_bench.models.losses.detection import TERMS, detection_loss
from fbrt_bench.models.placement import as_input, to_device
from fbrt_bench.spec.settings import TrainSettings
from fbrt_bench.training.batches import Batch
from fbrt_bench.training.gpu_augment import BatchParams, paint
from fbrt_bench.training.schedule import Rates, average_share
from fbrt_bench.training.state import TrainState


def outputs_of(
    network: GridDetector, pixels: Tensor | BatchParams, cache: Tensor | None, side: int, amp: bool
) -> Outputs:
    """Paint a batch, unless the host has, and run the network on it."""
    if isinstance(pixels, BatchParams):
        assert cache is not None
        pixels = paint(cache, pixels, side)
    mixed = partial(torch.autocast, pixels.device.type, torch.float16, cache_enabled=False)
    with mixed() if amp else nullcontext():
        outputs: Outputs = network(as_input(pixels, pixels.device))
    return outputs


class ReplayedTrainState(TrainState):
    """Trains with two CUDA graphs: one accumulates a batch's gradient, and one takes the step.

    The network and the loss are compiled separately, so that more pairs do not recompile the
    network.
    """

    def __init__(
        self,
        network: GridDetector,
        train: TrainSettings,
        device: torch.device,
        *,
        amp: bool,
        cache: Tensor | None,
        compiled: bool = False,
        average_span: float | None = None,
    ) -> None:
        super().__init__(network, train, device, amp=amp, average_span=average_span)
        self.compiled, self.keeps_gradients, self._cache = compiled, True, cache
        self._grid = network.grid(train.side, train.side, device)
        self._outputs_of: Callable[..., Outputs] = outputs_of
        self._loss_of: Callable[..., Tensor] = detection_loss
        if compiled:
            from fbrt_bench.inference.compiling import compile_static

            self._outputs_of = compile_static(outputs_of)
            self._loss_of = compile_static(detection_loss)
        self.gradient_graph = self._replayed(ReplayedTrainState.add_gradient)
        self.step_graph = self._replayed(ReplayedTrainState._update_at)
        self.make_gradients()

    def _replayed[T](self, method: Callable[..., T]) -> Callable[..., T]:
        """A bound method would make a cycle, in which dead graphs wait for the collector."""
        function = partial(method, weakref.proxy(self))
        return graphs.Replayed(function) if graphs.can_record(self.device) else function

    def begin_closing_phase(self, side: int) -> None:
        super().begin_closing_phase(side)
        assert isinstance(self.network, GridDetector)
        self._grid = self.network.grid(side, side, self.device)
        self.gradient_graph = self._replayed(ReplayedTrainState.add_gradient)

    def make_gradients(self) -> None:
        """Give each parameter a gradient, which stays at the address that the graphs hold."""
        for parameter in (parameter for parameter in self.learned if parameter.grad is None):
            parameter.grad = torch.zeros_like(parameter)
        self.scaler.scale(self._grid.new_ones(()))  # which is when it makes its scale

    def restore(self, state: dict[str, object]) -> None:
        """Call this before any graph is recorded, since it replaces tensors."""
        super().restore(state)
        self.make_gradients()

    def learn(self, batch: Batch, rates: Rates) -> dict[str, Tensor]:
        with graphs.failures_as_unreplayable():
            return super().learn(batch, rates)

    def accumulate(self, batch: Batch) -> dict[str, Tensor]:
        if batch.size < self.recipe.batch_size:  # one in an epoch is not worth a graph
            return super().accumulate(self.painted(batch))
        terms = self.gradient_graph(batch.pixels, batch.pairs, batch.ignored)
        return dict(zip(TERMS, terms.clone(), strict=True))

    def add_gradient(
        self, pixels: Tensor | BatchParams, pairs: Pairs, ignored: Pairs | None
    ) -> Tensor:
        """Add the gradient of a whole batch that is on the device, and return its loss terms."""
        assert isinstance(self.network, GridDetector)
        with self.statistics.kept_finite():
            outputs = self._outputs_of(self.network, pixels, self._cache, self.side, self.amp)
            gains, box_loss = self.criterion.gains, self.criterion.box_loss
            terms = self._loss_of(outputs, pairs, self._grid, ignored, gains, box_loss)
            self.backward(terms.sum() * self.recipe.batch_size)
        return terms.detach()

    def step(self, rates: Rates) -> None:
        if rates.momentum != self.recipe.momentum and self.recipe.optimizer == "sgd":
            super().step(rates)  # a graph would hold one momentum, which the warm-up raises
            return
        share = average_share(self.steps, self.average_span)
        values = torch.tensor([rates.weight_lr, rates.bias_lr, share])
        self.step_graph(values.pin_memory() if self.device.type == "cuda" else values)

    def _update_at(self, values: Tensor) -> None:
        weight_lr, bias_lr, share = values
        self._update(weight_lr, bias_lr, self.recipe.momentum, share)

    def twin(self, dtype: torch.dtype = torch.float32) -> TrainState:
        """Return an eager copy of this state."""
        network, span = copy.deepcopy(self.network), self.average_span
        twin = TrainState(
            network, self.recipe, self.device, amp=self.amp, average_span=span, dtype=dtype
        )
        twin.restore(copy.deepcopy(self.snapshot()))
        if self.has_frozen_bn:
            twin.begin_closing_phase(self.side)
        twin.scaler.scale(self._grid.new_ones(()))
        return twin

    def painted(self, batch: Batch) -> Batch:
        """Return a batch with its pixels, if it came with what they are painted from."""
        if not isinstance(batch.pixels, BatchParams):
            return batch
        assert self._cache is not None
        params = BatchParams(*(to_device(tensor, self.device) for tensor in batch.pixels))
        return batch._replace(pixels=paint(self._cache, params, self.side))

    def changing(self) -> Sequence[Tensor]:
        """Return every tensor that a batch or a step writes to, but for the scaler's."""
        gradients = [parameter.grad for parameter in self.learned]
        buffers = [*self.network.buffers(), *self.box_loss.buffers()]
        moments = [value for state in self.optimizer.state.values() for value in state.values()]
        every = (*self.moving(), *gradients, *buffers, *moments)
        return [tensor for tensor in every if isinstance(tensor, Tensor)]
