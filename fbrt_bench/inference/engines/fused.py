"""Eager torch in which, on a CPU, oneDNN does a convolution and its SiLU as one operator."""

import copy

import torch
from torch import Tensor, nn

from fbrt_bench.inference.engines import Engine
from fbrt_bench.models.blocks import Conv


class _Fused(nn.Module):
    """A convolution with its SiLU. The weights are packed once, for the first input's shape."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv
        self.geometry = conv.padding, conv.stride, conv.dilation, conv.groups
        self.packed: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        operators, conv = torch.ops.mkldnn, self.conv
        if self.packed is None:
            self.packed = operators._reorder_convolution_weight(
                conv.weight, *self.geometry, x.shape
            )
        x = x.contiguous(memory_format=torch.channels_last)
        y: Tensor = operators._convolution_pointwise(
            x, self.packed, conv.bias, *self.geometry, "swish", [], ""
        )
        return y


def build(network: nn.Module, images: Tensor) -> Engine:
    """A copy of a folded network, which shares its weights."""
    if not (
        images.is_cpu and images.dtype == torch.float32 and torch.backends.mkldnn.is_available()
    ):
        return network
    replaced: dict[int, object] = {id(tensor): tensor for tensor in network.parameters()}
    for block in network.modules():
        if type(block) is Conv and (type(block.conv), type(block.bn), type(block.activation)) == (
            nn.Conv2d,
            nn.Identity,
            nn.SiLU,
        ):
            replaced[id(block)] = _Fused(block.conv)
    return copy.deepcopy(network, replaced)
