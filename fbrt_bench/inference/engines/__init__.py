"""What can run a network. Each module's `build` takes the network and an input of one shape."""

import importlib
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn

Engine = Callable[[Tensor], Sequence[Tensor]]
"""Runs a network. The next call may overwrite the outputs."""


Samples = Callable[[], Iterator[Tensor]]
"""Gives the inputs that INT8 is calibrated on."""


def build_engine(
    name: str, network: nn.Module, images: Tensor, samples: Samples | None = None
) -> Engine:
    """An engine for inputs that are like `images`. With `samples`, it computes in INT8."""
    build = importlib.import_module(f"{__name__}.{name}").build
    engine: Engine = build(network, images, samples) if samples else build(network, images)
    return engine


def open_engine(name: str, content: bytes, device: torch.device, samples: Samples | None) -> Engine:
    """Likewise for an ONNX graph, whose outputs may have any shape."""
    module = importlib.import_module(f"{__name__}.{name}")
    engine: Engine = module.open_graph(content, device, samples)
    return engine
