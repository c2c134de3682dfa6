"""Painting samples on a device, from images that stay there. Every shape is fixed."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fbrt_bench.data.cache import GREY, ImageCache
from fbrt_bench.training.augment import HUES, AugmentParams

_TILES = 4
_SHARE_OF_MEMORY = 1 / 3
_CHUNK = 2**27


class BatchParams(NamedTuple):
    """A batch's `AugmentParams`. Each sample has four tiles, and unused tiles cover nothing."""

    places: Tensor
    """(batch, tiles, 3): the index of a tile's first pixel in the cache, its width and height."""
    areas: Tensor
    warps: Tensor
    """(batch, tiles, gain or shift, x or y)."""
    colours: Tensor
    """(batch, 3), or with no rows if colours stay."""


def upload(images: ImageCache, device: torch.device) -> Tensor | None:
    """All pixels (n, 3) on a GPU; None if they would crowd its free memory."""
    if images.bytes.size > _SHARE_OF_MEMORY * torch.cuda.mem_get_info(device)[0]:
        return None
    cache = torch.empty(images.bytes.size // 3, 3, dtype=torch.uint8, device=device)
    for number, part in enumerate(cache.view(-1).split(_CHUNK)):
        part.copy_(torch.tensor(images.bytes[number * _CHUNK :][:_CHUNK]))
    return cache


def to_batch_params(params: AugmentParams, images: ImageCache) -> BatchParams:
    """Convert a batch's `params` to tensors on the host, padded to `_TILES` tiles."""
    sample_count, tile_count = params.tiles.shape
    places = np.ones((sample_count, _TILES, 3), np.int64)
    areas = np.zeros((sample_count, _TILES, 4), np.int64)
    warps = np.ones((sample_count, _TILES, 2, 2), np.float32)
    places[:, :tile_count, 0] = images.starts[params.tiles] // 3
    places[:, :tile_count, 1:], areas[:, :tile_count] = images.sizes[params.tiles], params.areas
    warps[:, :tile_count, 0], warps[:, :tile_count, 1] = params.gain[:, None], params.shifts
    colours = np.empty((0, 3)) if params.colours is None else params.colours
    return BatchParams(*map(torch.from_numpy, (places, areas, warps, colours.astype(np.float32))))


def paint(cache: Tensor, params: BatchParams, side: int) -> Tensor:
    """RGB bytes (batch, side, side, 3) from all images' pixels (n, 3), as the host would paint."""
    steps = torch.arange(side, device=cache.device)
    x, y = steps, steps[:, None]
    left, top, right, bottom = params.areas[..., None, None].unbind(2)
    inside = (left <= x) & (x < right) & (top <= y) & (y < bottom)
    tile = (inside * torch.arange(_TILES, device=cache.device)[:, None, None]).sum(dim=1)
    sample = torch.arange(len(tile), device=cache.device)[:, None, None]
    first, width, height = params.places[sample, tile].unbind(3)
    gain_x, gain_y, shift_x, shift_y = params.warps.flatten(2)[sample, tile].unbind(3)
    column, row = (x - shift_x) / gain_x, (y - shift_y) / gain_y

    def at(down: int, across: int) -> Tensor:
        rows = (row.floor().long() + down).clamp(min=0).minimum(height - 1)
        columns = (column.floor().long() + across).clamp(min=0).minimum(width - 1)
        return cache[first + rows * width + columns].float()

    upper, lower = (at(n, 0).lerp(at(n, 1), (column - column.floor())[..., None]) for n in (0, 1))
    rgb = upper.lerp(lower, (row - row.floor())[..., None]).round()
    rgb = torch.where(inside.any(dim=1)[..., None], rgb, GREY)
    if len(params.colours):
        rgb = _to_rgb((_to_hsv(rgb) * params.colours[:, None, None]).floor())
    return rgb.to(torch.uint8)


def _to_hsv(rgb: Tensor) -> Tensor:
    """In OpenCV's whole numbers: hue from 0 to 179, and the others to 255."""
    red, green, blue = rgb.unbind(3)
    value = rgb.amax(dim=3)
    span = value - rgb.amin(dim=3)
    sixths = torch.where(value == green, blue - red + 2 * span, red - green + 4 * span)
    sixths = torch.where(value == red, green - blue, sixths) / span.clamp(min=1)
    hue, saturation = (
        (30 * sixths + 0.5).floor() % HUES,
        (255 * span / value.clamp(min=1) + 0.5).floor(),
    )
    return torch.stack([hue, saturation, value], dim=3)


def _to_rgb(hsv: Tensor) -> Tensor:
    hue, saturation, value = hsv[..., None].unbind(3)
    phase = (hue / 30 + torch.arange(5, 0, -2, device=hsv.device)) % 6
    paling = (saturation / 255).clamp(max=1) * phase.minimum(4 - phase).clamp(0, 1)
    return (value.clamp(max=255) * (1 - paling)).floor()
