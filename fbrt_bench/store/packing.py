"""Short arrays inside a record, which JSON holds as base64."""

import numpy as np
from numpy.typing import NDArray


def pack(values: NDArray[np.float64]) -> bytes:
    """As little-endian float32."""
    return values.astype("<f4").tobytes()


def unpack(content: bytes) -> NDArray[np.float64]:
    """The values that `pack` was given."""
    return np.frombuffer(content, "<f4").astype(np.float64)
