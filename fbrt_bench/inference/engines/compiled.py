"""torch.compile with the weights as constants."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fbrt_bench.inference.compiling import compile_static
from fbrt_bench.inference.engines import Engine


def build(network: nn.Module, images: Tensor) -> Engine:
    """Compile a network. The first time on a machine takes half a minute or more."""
    # A function of its own keeps one network's constants from being taken for another's.
    compiled = compile_static(lambda images: network(images), whole=False)

    def run(images: Tensor) -> Sequence[Tensor]:
        with torch._inductor.config.patch(freezing=True):  # any call may compile again
            outputs: Sequence[Tensor] = compiled(images)
        return outputs

    run(images)
    return run
