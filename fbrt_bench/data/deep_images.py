"""Images of more than 8 bits a channel, such as a thermal camera's, as bytes."""

import numpy as np

from fbrt_bench.data.split import Pixels

_NO_DATA = -9999  # and anything below it, by the custom of GeoTIFF


def to_bytes(image: np.ndarray) -> Pixels:
    """Stretch a grey or BGR image's own range over 0 to 255, as RGB.

    The range is that after a 3x3 median, so that a dead pixel does not set it. Pixels without
    data, which are NaN, -9999 or an integer image's zeros, are black and do not set it either.
    """
    import cv2

    values = image.astype(np.float32)
    known = np.isfinite(values) & (values > _NO_DATA)
    if image.dtype.kind != "f" and image.any():
        known &= image != 0
    if not known.any():
        return np.zeros((*image.shape[:2], 3), np.uint8)
    filled = np.where(known, values, np.median(values[known]))
    smooth = cv2.medianBlur(filled, 3)
    ranges = [(part.min(), part.max()) for part in (smooth, filled)]
    low, high = next(
        (pair for pair in ranges if pair[0] < pair[1]), (filled.max() - 1, filled.max() + 1)
    )
    scaled = (((filled - low) / (high - low)).clip(0, 1) * 255 * known).round().astype(np.uint8)
    order = cv2.COLOR_GRAY2RGB if scaled.ndim == 2 else cv2.COLOR_BGR2RGB
    return np.asarray(cv2.cvtColor(scaled, order), np.uint8)
