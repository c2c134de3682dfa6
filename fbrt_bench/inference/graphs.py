"""Recording a function's kernels as a CUDA graph, and replaying them without Python."""

import gc
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from fbrt_bench.errors import JobError

WARM_UPS = 2
"""Eager calls before a recording: one to choose kernels, and one to check that nothing waits."""


class NotReplayableError(JobError):
    """Work that a graph or a compiler cannot be trusted with, and that can be done eagerly."""


def can_record(device: torch.device) -> bool:
    """Whether a device has graphs."""
    return device.type == "cuda"


class Recorder:
    """Makes graphs that share their memory, and so must be replayed one at a time."""

    def __init__(self) -> None:
        self.device = torch.device("cuda", torch.cuda.current_device())
        self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def rehearse[T](self, work: Callable[[], T], *, strict: bool) -> T:
        """Run `work` on the recording stream. If `strict`, raise if it waits for the GPU."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream), _never_waiting(strict):
            result = work()
        torch.cuda.synchronize()
        return result

    def record[T](self, work: Callable[[], T]) -> tuple[Callable[[], None], T]:
        """Record `work` without running it. Return its replay function and its outputs."""
        graph = torch.cuda.CUDAGraph()
        # Other threads pin batches meanwhile, which the default mode takes for a fault.
        with (
            _without_collection(),
            torch.cuda.graph(graph, self._pool, self._stream, "thread_local"),
        ):
            result = work()
        return graph.replay, result


class _Graph(NamedTuple):
    inputs: list[Tensor]
    replay: Callable[[], None]
    result: Any


class Replayed[T]:
    """A function of tensors, replayed from one CUDA graph for each set of input shapes.

    The inputs may be on any device. Every other tensor that the function uses must keep its
    address. Each call overwrites the result of the call before.
    """

    def __init__(self, function: Callable[..., T]) -> None:
        self._function, self._recorder = function, Recorder()
        self._calls: Counter[object] = Counter()
        self._graphs: dict[object, _Graph] = {}
        self.replays = 0

    def __call__(self, *arguments: object) -> T:
        tensors, shapes = _tensors(arguments), shapes_of(arguments)
        if shapes not in self._graphs:
            own = tree_map_only(Tensor, lambda t: t.to(self._recorder.device, copy=True), arguments)
            work = partial(self._function, *own)
            self._calls[shapes] += 1
            if self._calls[shapes] <= WARM_UPS:
                return self._recorder.rehearse(work, strict=self._calls[shapes] == WARM_UPS)
            with failures_as_unreplayable():
                self._graphs[shapes] = _Graph(_tensors(own), *self._recorder.record(work))
        graph = self._graphs[shapes]
        for place, tensor in zip(graph.inputs, tensors, strict=True):
            place.copy_(tensor, non_blocking=True)
        graph.replay()
        self.replays += 1
        result: T = graph.result
        return result


def shapes_of(arguments: object) -> tuple[torch.Size, ...]:
    """Arguments with the same shapes share a graph."""
    return tuple(tensor.shape for tensor in _tensors(arguments))


@contextmanager
def failures_as_unreplayable() -> Iterator[None]:
    """Any error of torch's may be the graph's, even a lack of memory. An eager run will tell."""
    try:
        yield
    except RuntimeError as error:
        raise NotReplayableError((str(error).strip() or repr(error)).splitlines()[0]) from error


@contextmanager
def _without_collection() -> Iterator[None]:
    """Freeing a dead graph breaks the recording of another (pytorch#161037)."""
    was_on = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _tensors(arguments: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)]


@contextmanager
def _never_waiting(strict: bool) -> Iterator[None]:
    """Raise on any wait for the GPU. A wait during a recording would leave CUDA unusable."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error" if strict else before)
    try:
        yield
    except RuntimeError as error:
        if "synchronizing CUDA operation" not in str(error):
            raise
        raise NotReplayableError(
            "the network waits for the GPU, so no CUDA graph can hold it"
        ) from error
    finally:
        torch.cuda.set_sync_debug_mode(before)
