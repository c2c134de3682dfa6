"""Our network with two rewrites that do less arithmetic for the same detections."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from fbrt_bench.models.blocks import Conv, FeatureComplementaryMapping, SeparableConv
from fbrt_bench.models.detector import Outputs
from fbrt_bench.models.head import BINS, by_cell, through
from fbrt_bench.models.network import Network

_DENSE_SHARE = 0.6  # of a level's cells; above it, gathering costs more than it saves


class WindowGate(nn.Module):
    """FCM's channel gate (eq. 4) without its depthwise convolution.

    The mean of that convolution is each tap's weight times the mean of the window that the tap
    sees: the whole map, less a row and a column. So a channel needs only nine sums: of the map,
    of each edge, and each corner.
    """

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        # Along one axis: how much each tap (rows) sees of the whole, the first and the last.
        seen = conv.weight.new_tensor([[1, 0, -1], [1, 0, 0], [1, -1, 0]])
        weights = (seen.T @ conv.weight[:, 0] @ seen).permute(1, 2, 0).contiguous()
        self.weights, self.bias = nn.Parameter(weights, requires_grad=False), conv.bias

    def forward(self, x: Tensor) -> Tensor:
        assert self.bias is not None
        x = x.permute(0, 2, 3, 1)
        for axis in (1, 2):  # as means, since sums would overflow float16
            ends = torch.cat([x.narrow(axis, 0, 1), x.narrow(axis, x.shape[axis] - 1, 1)], axis)
            x = torch.cat([x.mean(axis, keepdim=True), ends / x.shape[axis]], axis)
        return ((x * self.weights).sum(dim=(1, 2)) + self.bias).sigmoid()[..., None, None]


class Trunk(nn.Module):
    """A folded network without its box towers. Returns the logits, then each level's features."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        gates = [
            b.channel_gate for b in network.modules() if type(b) is FeatureComplementaryMapping
        ]
        replaced: dict[int, object] = {id(tensor): tensor for tensor in network.parameters()}
        replaced |= {id(g): WindowGate(g[0]) for g in gates if g and isinstance(g[0], nn.Conv2d)}
        self.backbone = copy.deepcopy(network.backbone, replaced)
        self.neck, self.class_towers = network.neck, network.head.class_towers
        self.shared_towers = network.head.shared_towers

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        levels = through(self.shared_towers, self.neck(self.backbone(images)))
        return by_cell(self.class_towers, levels), *(x.permute(0, 2, 3, 1) for x in levels)


def add_boxes(network: Network, trunk: Sequence[Tensor], conf: float) -> Outputs:
    """A trunk's outputs with the geometry of every cell that has a score above `conf`."""
    logits, *levels = trunk
    passing = logits.amax(dim=2).float().sigmoid() >= 0.999 * conf  # however the decoder rounds
    wanted = passing.split([x.shape[1] * x.shape[2] for x in levels], dim=1)
    parts = zip(network.head.box_towers, levels, wanted, strict=True)
    return Outputs(torch.cat([_run_tower(*part) for part in parts], dim=1), logits)


def _run_tower(tower: nn.Module, level: Tensor, wanted: Tensor) -> Tensor:
    """(batch, cells, 4 x BINS), from a level (batch, rows, columns, channels)."""
    cells = wanted.reshape(level.shape[:3])
    *hidden, last = tower.children()
    needs = [cells]  # for each hidden layer, the cells at which its output is needed
    for _ in hidden[1:]:
        needs.insert(0, functional.max_pool2d(needs[0].float(), 3, 1, 1) > 0)
    if not _is_plain(tower) or needs[0].sum() > _DENSE_SHARE * cells.numel():
        dense: Tensor = tower(level.permute(0, 3, 1, 2))
        return dense.permute(0, 2, 3, 1).flatten(1, 2)
    assert isinstance(last, nn.Conv2d)
    # Cells are numbered with a border, in which the index of a feature is that of a row of zeros.
    batch, rows, columns, _ = level.shape
    reach = torch.arange(-1, 2, device=level.device)
    taps = (reach[:, None] * (columns + 2) + reach).flatten()
    features, held = level.flatten(0, 2), torch.ones_like(cells)
    for layer, needed in zip(hidden, needs, strict=False):
        index = functional.pad(held.flatten().cumsum(0).view_as(held) * held, (1, 1, 1, 1))
        centres = functional.pad(needed, (1, 1, 1, 1)).flatten().nonzero()
        sources = index.flatten()[centres + taps].flatten()
        patches = features.index_select(0, (sources - 1).clamp(min=0)) * (sources > 0)[:, None]
        features, held = _convolve(layer, patches.view(len(centres), 9, features.shape[1])), needed
    if not hidden:
        features = features[wanted.flatten()]
    geometry = level.new_zeros(batch, rows * columns, 4 * BINS)
    geometry[wanted] = functional.linear(features, last.weight.flatten(1), last.bias)
    return geometry


def _is_plain(tower: nn.Module) -> bool:
    """Whether its hidden layers are the built-in ones, which can run on patches."""
    *hidden, _ = tower.children()
    return all(
        type(layer) is SeparableConv or (type(layer) is Conv and layer.conv.kernel_size == (3, 3))
        for layer in hidden
    )


def _convolve(layer: nn.Module, patches: Tensor) -> Tensor:
    """A folded 3x3 layer on patches (n, 9, channels)."""
    assert isinstance(layer, Conv)
    if isinstance(layer, SeparableConv):
        patches = (patches * layer.depthwise.weight.flatten(1).T).sum(dim=1)
    kernel = layer.conv.weight.permute(0, 2, 3, 1).flatten(1)
    features = functional.linear(patches.flatten(1), kernel, layer.conv.bias)
    return functional.silu(features, inplace=True)
