"""Proving a replayed or compiled step against the eager one, before it trains anything."""

import pickle
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from fbrt_bench.inference import graphs
from fbrt_bench.inference.graphs import NotReplayableError
from fbrt_bench.models.losses.detection import TERMS
from fbrt_bench.models.placement import seeded, to_device
from fbrt_bench.training.batches import Batch
from fbrt_bench.training.replayed import ReplayedTrainState
from fbrt_bench.training.schedule import Rates

BATCHES = 8
"""So many are offered, so that several have one shape and therefore one graph."""

_COMPARED = 3
_TOLERANCE = 0.02  # of a vector's length
_MOST_NOISE = 0.08  # that a second eager run may add to the tolerance
_RATES = (0.003, 0.003, 0.003, 0.001, 0.01)  # the graph is recorded at the first

_Found = tuple[Tensor, Tensor]
"""A batch's loss terms, and its gradient as one vector."""


def prove(state: ReplayedTrainState, batches: Sequence[Batch]) -> None:
    """Raise `NotReplayableError` unless a state learns as an eager one does; leave it as it was."""
    alike = defaultdict(list)
    for batch in (batch for batch in batches if batch.size == state.recipe.batch_size):
        alike[graphs.shapes_of((batch.pixels, batch.pairs, batch.ignored))].append(batch)
    chosen = max(alike.values(), key=len, default=[])[:_COMPARED]
    with graphs.failures_as_unreplayable(), _undone(state):
        _set_scale(state, 1)  # at which no gradient overflows
        if chosen:
            _prove_gradients(state, chosen)
        _prove_steps(state)


def _prove_gradients(state: ReplayedTrainState, batches: Sequence[Batch]) -> None:
    if graphs.can_record(state.device):
        _require_no_python_state(state, batches[0])
        for _ in range(graphs.WARM_UPS):
            _of_state(state, state.gradient_graph, batches[0])
    for batch in batches:
        found = _of_state(state, state.gradient_graph, batch)
        if not state.compiled:
            _require_same(found, *(_eager(state, batch) for _ in range(2)))
            continue
        if graphs.can_record(state.device):
            _require_same(found, *(_of_state(state, state.add_gradient, batch) for _ in range(2)))
        # Compiled kernels round otherwise, which an untrained network amplifies.
        rounding = 2**-11 if state.amp else 2**-20
        _require_alike(found, *(_eager(state, batch, shake) for shake in (0, rounding)))


def _of_state(state: ReplayedTrainState, function: Callable[..., Tensor], batch: Batch) -> _Found:
    parts = batch.pixels, batch.pairs, batch.ignored
    with _undone(state), seeded(0, state.device):
        state.optimizer.zero_grad(set_to_none=False)
        terms = function(*tree_map_only(Tensor, lambda t: to_device(t, state.device), parts))
        return terms.clone(), _joined(parameter.grad for parameter in state.learned)


def _eager(state: ReplayedTrainState, batch: Batch, shake: float | None = None) -> _Found:
    """With a `shake`, each weight is off by about that share."""
    # On a CPU, torch's BatchNorm sums in float32, which moves a first gradient by up to 10%.
    exact = shake is not None and state.device.type == "cpu" and not state.amp
    twin = state.twin(torch.float64 if exact else torch.float32)
    with seeded(1, state.device):
        for parameter in twin.learned if shake else ():
            parameter.data.mul_(1 + (shake or 0) * torch.randn_like(parameter))
    with seeded(0, state.device):
        terms = torch.stack(list(twin.loss(state.painted(batch)).values()))
    total = terms.sum() * batch.size
    return terms.detach(), _joined(torch.autograd.grad(total, twin.learned, materialize_grads=True))


def _prove_steps(state: ReplayedTrainState) -> None:
    """Each step has another gradient, and the last have other rates and shares of the average."""
    _set_scale(state, 4)
    for number, rate in enumerate(_RATES):
        with seeded(number, state.device):
            for parameter in state.learned:
                assert parameter.grad is not None
                parameter.grad.normal_()
        twin = state.twin() if number > graphs.WARM_UPS else None
        before, rates = _joined(state.moving()), Rates(rate, 2 * rate, state.recipe.momentum, 1)
        state.step(rates)
        if twin:
            twin.step(rates)
            moved = _joined(twin.moving()) - before
            _require_near("step", _joined(state.moving()) - before, moved, _TOLERANCE)
        state.steps += 1


def _require_same(found: _Found, expected: _Found, again: _Found) -> None:
    """The same kernels differ only by the order of a GPU's sums, which `again` shows."""
    # The terms are compared one by one, since at first the boxes are a tiny part of the whole.
    names, parts = (
        (*(f"{term} loss" for term in TERMS), "gradient"),
        ((*terms, gradient) for terms, gradient in (found, expected, again)),
    )
    for what, *vectors in zip(names, *parts, strict=True):
        noise = min(3 * _distance(vectors[2], vectors[1]), _MOST_NOISE)
        _require_near(what, vectors[0], vectors[1], _TOLERANCE + noise)


def _require_alike(found: _Found, expected: _Found, shaken: _Found) -> None:
    """Rounding may turn a gradient far, but it changes its length much less."""
    for what, *vectors in zip(("loss", "gradient"), found, expected, shaken, strict=True):
        turn = _distance(vectors[2], vectors[1])
        _require_near(what, vectors[0], vectors[1], _TOLERANCE + 3 * turn)
        ours, theirs, other = (vector.norm() for vector in vectors)
        noise = min(3 * _distance(other, theirs), 3 * _MOST_NOISE)
        _require_near(f"{what}'s length", ours, theirs, _TOLERANCE + noise)


def _require_near(what: str, found: Tensor, expected: Tensor, tolerance: float) -> None:
    if not (error := _distance(found, expected)) <= tolerance:
        raise NotReplayableError(f"its {what} is {error:.1%} away from the eager one")


def _distance(found: Tensor, expected: Tensor) -> float:
    return float((found - expected).norm() / expected.norm().clamp(min=1e-30))


def _require_no_python_state(state: ReplayedTrainState, batch: Batch) -> None:
    """A replay runs no Python, so it would repeat one random draw and advance no counter."""
    twin, painted = state.twin(), state.painted(batch)
    with seeded(0, state.device), torch.no_grad():
        twin.loss(painted)  # a first pass may fill caches
        before = _python_state(twin.network)
        twin.loss(painted)
        if _python_state(twin.network) != before:
            raise NotReplayableError(
                "the network draws random numbers on the host, or changes a module's attributes"
            )


def _python_state(network: nn.Module) -> bytes:
    plain = [
        (name, value)
        for module in network.modules()
        for name, value in vars(module).items()
        if isinstance(value, int | float | str)
    ]
    generators = random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()
    return pickle.dumps([repr(plain), *generators])


@contextmanager
def _undone(state: ReplayedTrainState) -> Iterator[None]:
    """Put every value back in the tensor that it was in, since graphs hold addresses."""
    tensors, scaler, steps = state.changing(), state.scaler.state_dict(), state.steps
    values = [tensor.clone() for tensor in tensors]
    yield
    with torch.no_grad():
        torch._foreach_zero_(list(state.changing()))  # an optimiser's new moments start at zero
        torch._foreach_copy_(list(tensors), values)
    state.scaler.load_state_dict(scaler)
    state.steps = steps


def _set_scale(state: ReplayedTrainState, scale: float) -> None:
    state.scaler.load_state_dict(state.scaler.state_dict() | {"scale": float(scale)})


def _joined(tensors: Iterable[Tensor | None]) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors if tensor is not None])
