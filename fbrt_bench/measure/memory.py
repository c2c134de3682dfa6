"""Peak memory, measured in the same way on every device."""

import weakref
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class _Tally(TorchDispatchMode):
    """Follows the tensors that operators return, until they are freed."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.live: dict[int, int] = {}
        self.peak = 0

    def note(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        if (address := storage.data_ptr()) not in self.live:
            self.live[address] = storage.nbytes()
            weakref.finalize(storage, self.live.pop, address, None)
            self.peak = max(self.peak, sum(self.live.values()))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        for leaf in tree_leaves(result):
            if isinstance(leaf, Tensor):
                self.note(leaf)
        return result


def peak_memory(network: nn.Module, image: Tensor, run: Callable[[], object]) -> int:
    """Most bytes held at once by weights, input and tensors; kernels' workspace is not seen."""
    tally = _Tally()
    with tally:
        for tensor in (image, *network.parameters()):
            tally.note(tensor)
        run()
    return tally.peak
