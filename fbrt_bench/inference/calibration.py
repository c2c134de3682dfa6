"""The images that INT8 is calibrated on."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fbrt_bench.data.split import Pixels, Split
from fbrt_bench.inference.letterbox import Framing
from fbrt_bench.inference.tiles import tiles_of
from fbrt_bench.models.placement import as_input
from fbrt_bench.spec.settings import EvalSettings

IMAGES = 64


def calibration_inputs(
    split: Split | None, framing: Framing, settings: EvalSettings, shape: torch.Size
) -> Iterator[Tensor]:
    """Yield images that are spread over a split, at the scale of prediction, as inputs of a shape.

    Without a split it yields noise.
    """
    (batch, _, height, width), rng = shape, np.random.default_rng(0)
    if split is None:
        yield torch.from_numpy(rng.random(shape, np.float32))
        return

    def framed(index: int) -> Pixels:
        image, how = split.pictures.read(index), framing
        if settings.tile and not (settings.tile_whole and rng.random() < 0.25):
            tiles = tiles_of(image.shape[1::-1], settings)
            left, top, right, bottom = tiles[rng.integers(len(tiles))].tolist()
            image, how = image[top:bottom, left:right], framing.for_tiles(settings.tile)
        return how.pad(how.scale(image)[:height, :width], np.array([width, height]))

    chosen = np.linspace(0, len(split), min(IMAGES, len(split)), endpoint=False).astype(int)
    for indices in np.resize(chosen, (-(-len(chosen) // batch), batch)).tolist():
        pixels = torch.from_numpy(np.stack(list(map(framed, indices))))
        yield as_input(pixels, pixels.device).contiguous()
