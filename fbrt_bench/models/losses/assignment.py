"""Task-aligned assignment, over a list of (box, cell) pairs in place of a boxes x cells tensor.

A box's candidate cells depend only on the labels, so the host lists the pairs. The device's part of
the work then has fixed shapes, and never sends a value back to the host.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fbrt_bench.data.cells import cells_inside
from fbrt_bench.data.split import Floats, Ints
from fbrt_bench.models.placement import to_device

CELLS_PER_BOX = 10


class Pairs(NamedTuple):
    """Every box of a batch with each of its candidate cells, box by box.

    All fields have one row a pair. Padding stands last, with a `rank` of -1.
    """

    xyxy: Tensor
    """The box, in input pixels."""
    label: Tensor
    """Its class."""
    first: Tensor
    """The row of the box's first pair, which identifies the box."""
    rank: Tensor
    """How many of its pairs stand before this one."""
    image: Tensor
    """Its image within the batch."""
    cell: Tensor
    """The cell, within that image."""

    def to(self, device: torch.device) -> "Pairs":
        """Copy to a device without waiting for it, where that is safe."""
        return Pairs(*(to_device(tensor, device) for tensor in self))


def list_pairs(
    xyxy: Floats,
    label: Ints,
    image: Ints,
    size: int | tuple[int, int],
    strides: Sequence[int],
    least: int = 0,
    *,
    nearest: bool = False,
) -> Pairs:
    """List the pairs of boxes (n, 4) on images of one side, or of a width and height.

    With `nearest`, a box that falls between two columns or rows of the finest level has the one
    that holds its centre.
    """
    # Each box has one rectangle of cells on each level. Arrays are (x or y, levels, boxes), since
    # NumPy is slow along a short last axis.
    stride, corners = np.asarray(strides)[:, None], np.ascontiguousarray(xyxy.T).reshape(2, 2, -1)
    shape = np.broadcast_to(size, 2)[:, None, None] // stride
    level_cells = shape[0] * shape[1]
    level_start = np.cumsum(level_cells)[:, None] - level_cells
    low, stop = cells_inside(corners[:, :, None], stride)
    low = np.maximum(low, 0)
    extent = np.maximum(np.minimum(stop, shape) - low, 0)
    if nearest:
        centre_cell = np.floor((corners[0] + corners[1]) / 2 / stride[0]).clip(0, shape[:, 0] - 1)
        low[:, 0] = np.where(extent[:, 0], low[:, 0], centre_cell)
        extent[:, 0] = np.maximum(extent[:, 0], 1)
    counts, first_cell = extent[0] * extent[1], level_start + low[1] * shape[0] + low[0]
    box_counts = counts.sum(axis=0)

    # From here on there is one entry for each pair, box by box and then level by level.
    rectangle_counts = counts.T.ravel()
    rectangle = np.repeat(np.arange(counts.size), rectangle_counts)
    position = np.arange(len(rectangle))
    offset = position - (np.cumsum(rectangle_counts) - rectangle_counts)[rectangle]
    width, row_gap = (values.T.ravel()[rectangle] for values in (extent[0], shape[0] - extent[0]))
    cell = first_cell.T.ravel()[rectangle] + offset + offset // width * row_gap
    box = np.repeat(np.arange(len(label)), box_counts)
    first = (np.cumsum(box_counts) - box_counts)[box]

    count = padded_size(len(position), least)
    padded_xyxy = np.tile(np.array([0, 0, 1, 1], np.float32), (count, 1))
    padded_xyxy[: len(box)] = xyxy.astype(np.float32).take(box, axis=0)
    spread = np.resize(np.arange(level_cells[0, 0]), count - len(cell))  # or a GPU's sums queue
    return Pairs(
        xyxy=torch.from_numpy(padded_xyxy),
        label=_pad(label[box], count, 0),
        first=_pad(first, count, len(position)),
        rank=_pad(position - first, count, -1),
        image=_pad(image[box], count, 0),
        cell=_pad(cell, count, spread),
    )


def padded_size(count: int, least: int = 0) -> int:
    """The least of 256, 384, 512, 768, 1024... that holds `count`, so that few shapes occur.

    Where each shape has a graph of its own, they are `least` times 1, 4, 16...
    """
    if least:
        return least if count <= least else padded_size(count, 4 * least)
    power = 1 << max(8, (count - 1).bit_length())
    return power * 3 // 4 if power > 256 and count <= power * 3 // 4 else power


def _pad(values: np.ndarray, size: int, filler: object) -> Tensor:
    padded = np.empty(size, values.dtype)
    padded[: len(values)], padded[len(values) :] = values, filler
    return torch.from_numpy(padded)


@torch.no_grad()
def assign(pairs: Pairs, slot: Tensor, slots: int, score: Tensor, ciou: Tensor) -> Tensor:
    """Return each pair's class target, which is 0 unless the cell is assigned to the box.

    `slot` numbers the pair's cell among the batch's `slots`. `score` and `ciou` are those of the
    cell's prediction, for the pair's class and box.
    """
    real = pairs.rank >= 0
    overlap = ciou.clamp(min=0) * real
    alignment = score.sqrt() * overlap**6

    # Non-negative floats order as their bits do, so one sort ranks the pairs within every box.
    order = torch.argsort(pairs.first * 2**31 - alignment.view(torch.int32), stable=True)
    rank = torch.empty_like(pairs.rank).scatter_(0, order, pairs.rank)
    taken = (rank < CELLS_PER_BOX) & (alignment > 0)

    # A contested cell goes to the box that overlaps most, even one that did not take it.
    takers = overlap.new_zeros(slots).scatter_add_(0, slot, taken.float())[slot]
    claim = torch.where(takers > 1, overlap, taken.float())
    strongest = (claim > 0) & (claim == _group_max(claim, slot, slots))
    precedence = torch.arange(len(slot), 0, -1, device=slot.device).float() * strongest
    won = strongest & (precedence == _group_max(precedence, slot, slots))

    best_overlap = _group_max(overlap * won, pairs.first, len(slot))
    best_alignment = _group_max(alignment * won, pairs.first, len(slot))
    return alignment * won * best_overlap / (best_alignment + 1e-9)


def _group_max(values: Tensor, group: Tensor, groups: int) -> Tensor:
    """For each of some non-negative values, the largest in its group."""
    return values.new_zeros(groups).scatter_reduce_(0, group, values, "amax")[group]
