"""Folding BatchNorm into convolutions, in a network of any design."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves


class _Flow(TorchFunctionMode):
    """Notes which operations make and read each tensor."""

    def __init__(self) -> None:
        super().__init__()
        self.reads: dict[int, list[tuple[Any, list[Tensor], object]]] = defaultdict(list)
        """By tensor id: the operations that read it. Holding the tensors keeps ids unique."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if result is None or any(isinstance(leaf, Tensor) for leaf in tree_leaves(result)):
            inputs = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
            for tensor in inputs:
                self.reads[id(tensor)].append((func, inputs, result))
        return result


@torch.no_grad()
def fold_batch_norms(network: nn.Module) -> None:
    """Fold each BatchNorm that alone reads a convolution's output, as one pass shows."""
    if not any(isinstance(module, nn.BatchNorm2d) for module in network.modules()):
        return
    image = next(network.parameters()).new_zeros(1, 3, 64, 64)
    with _Flow() as flow:
        for output in tree_leaves(network.eval()(image)):
            output.clone()  # the caller reads these too
    modules = list(network.modules())
    norms = {id(m.running_mean): m for m in modules if type(m) is nn.BatchNorm2d}
    for conv in (module for module in modules if type(module) is nn.Conv2d):
        calls = flow.reads[id(conv.weight)]
        readers = flow.reads[id(calls[0][2])] if len(calls) == 1 else []
        if len(readers) != 1 or readers[0][0] is not nn.functional.batch_norm:
            continue
        norm = next((norms[id(tensor)] for tensor in readers[0][1] if id(tensor) in norms), None)
        if norm and len(flow.reads[id(norm.running_mean)]) == 1:
            assert norm.running_mean is not None
            assert norm.running_var is not None
            statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
            for parent in modules:
                for name in [name for name, child in parent.named_children() if child is norm]:
                    setattr(parent, name, nn.Identity())
