"""CUDA graphs, imitated on the CPU.

As in a real one, recording does no work, and a replay runs the same operators on the same memory
with the same Python numbers. What a GPU could not record raises.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from fbrt_bench.inference import graphs

_NEED_THE_HOST = {
    "_local_scalar_dense",
    "is_nonzero",
    "item",
    "nonzero",
    "_unique2",
    "lift_fresh",
    "equal",
}


def tensors(tree):
    """Much quicker than torch's `tree_leaves`, which matters at every operator."""
    if isinstance(tree, torch.Tensor):
        return [tree]
    parts = (
        tree.values() if isinstance(tree, dict) else tree if isinstance(tree, (tuple, list)) else ()
    )
    return [leaf for part in parts for leaf in tensors(part)]


class Tape(TorchDispatchMode):
    def __init__(self, refuses=True):
        super().__init__()
        self.refuses, self.calls, self.before = refuses, [], {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        masked = "index" in name and any(t.dtype == torch.bool for t in tensors(args[1:2]))
        if self.refuses and (name in _NEED_THE_HOST or masked):
            raise graphs.NotReplayableError(f"the network waits for the GPU in {func}")
        for storage in (tensor.untyped_storage() for tensor in tensors((args, kwargs))):
            if storage.data_ptr() not in self.before:
                with _disable_current_modes():
                    self.before[storage.data_ptr()] = storage, storage.clone()
        result = func(*args, **(kwargs or {}))
        self.calls.append((func, args, kwargs or {}, result))
        return result

    def undo(self):
        for storage, before in self.before.values():
            storage.copy_(before)

    @torch.inference_mode()
    def replay(self):
        for func, args, kwargs, result in self.calls:
            for place, value in zip(tensors(result), tensors(func(*args, **kwargs)), strict=True):
                if place.data_ptr() != value.data_ptr():
                    place.copy_(value)


class Recorder:
    device = torch.device("cpu")

    def rehearse(self, work, *, strict):
        return work()

    def record(self, work):
        with Tape() as tape:
            result = work()
        tape.undo()
        return tape.replay, result


def imitate_graphs(monkeypatch):
    monkeypatch.setattr(graphs, "Recorder", Recorder)
    monkeypatch.setattr(graphs, "can_record", lambda _: True)
