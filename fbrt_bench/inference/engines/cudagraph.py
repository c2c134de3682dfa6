"""Another engine's kernels, replayed as a CUDA graph so that no Python runs between them."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from fbrt_bench.inference import graphs
from fbrt_bench.inference.engines import Engine


class _Filling(TorchFunctionMode):
    """Turns `tensor[0, 1] = 5` into a fill, because a graph cannot copy a value from the host."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.__setitem__ and isinstance(args[2], int | float):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            if all(type(part) is int for part in index):
                args[0][index].fill_(args[2])
                return None
        return func(*args, **(kwargs or {}))


def build(network: Engine, images: Tensor) -> Engine:
    """Raises `NotReplayableError` if the network waits for the GPU."""

    def run(images: Tensor) -> Any:
        with _Filling():
            return network(images)

    replayed = graphs.Replayed(run)
    for _ in range(graphs.WARM_UPS + 1):
        replayed(images)
    return replayed
