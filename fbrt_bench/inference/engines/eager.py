"""torch, one operator after another."""

from torch import Tensor, nn

from fbrt_bench.inference.engines import Engine


def build(network: nn.Module, images: Tensor) -> Engine:
    """The network itself."""
    return network
