"""Computing in float32 where torch's float16 is faulty or slow on a CPU.

The fault is in `grid_sample`, which RT-DETR and DySample use. In float16 on a CPU it reads past the
end of an input that is not contiguous (torch 2.14). That gives wrong values, NaN or a crash.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only


class InFloat32(TorchFunctionMode):
    """A context in which the given functions compute in float32, and return their input's type."""

    def __init__(self, *functions: object) -> None:
        super().__init__()
        self._functions = functions

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in self._functions or not args:
            return func(*args, **(kwargs or {}))
        floats, keywords = tree_map_only(Tensor, Tensor.float, (args, kwargs or {}))
        return func(*floats, **keywords).to(args[0].dtype)


def safe_grid_sample(images: Tensor) -> AbstractContextManager[object]:
    """Return a context in which a network may run on these images."""
    faulty = images.dtype == torch.float16 and images.device.type == "cpu"
    return InFloat32(functional.grid_sample) if faulty else nullcontext()
