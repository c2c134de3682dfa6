"""The rule for which cells can be assigned to a box. Training and `data check` share it."""

import numpy as np

from fbrt_bench.data.cache import scaled_sizes
from fbrt_bench.data.split import Boxes, Floats, Ints


def cells_inside(corners: Floats, stride: int | Ints) -> tuple[Ints, Ints]:
    """Return the first and one past the last cell index whose centre is strictly inside a box.

    `corners` is (corner, x or y, ...), and each result is (x or y, ...).
    """
    start, end = corners / stride - 0.5
    return np.floor(start).astype(np.int64) + 1, np.ceil(end).astype(np.int64)


def share_without_cell(objects: Boxes, sizes: Ints, imgsz: int, stride: int) -> float:
    """Return the share of boxes that contain no cell's centre, with images centred on a square."""
    scaled = scaled_sizes(sizes, imgsz)
    gain, offset = np.tile(scaled / sizes, 2), np.tile((imgsz - scaled) // 2, 2)
    xyxy = objects.xyxy * gain[objects.image] + offset[objects.image]
    low, stop = cells_inside(xyxy.T.reshape(2, 2, -1), stride)
    return float(1 - (stop > low).all(axis=0).mean())
