"""Fitting an image to the shape that a network takes, and the way back."""

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from fbrt_bench.data.cache import GREY, scale_image, scaled_sizes
from fbrt_bench.data.split import Floats, Ints, Pixels
from fbrt_bench.models.detector import Detector
from fbrt_bench.models.onnx_detector import OnnxDetector
from fbrt_bench.spec.model import COARSEST_STRIDE
from fbrt_bench.store.records import Frame


def padded_sizes(sizes: Ints) -> Ints:
    """Sides rounded up to what the network's strides divide."""
    return -(-sizes // COARSEST_STRIDE) * COARSEST_STRIDE


def stretch(image: Pixels, size: tuple[int, int]) -> Pixels:
    """An image at a width and height, as the image processors of transformers make it."""
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR))


@dataclass(frozen=True)
class Framing:
    """How images become a network's input. Sizes are (images, 2): width and height."""

    kind: Frame
    side: int
    """The long side of a scaled image."""
    fixed: tuple[int, int] | None = None
    """The one size that an ONNX graph takes, which then stands in for `side`."""
    centred: bool = True
    fill: tuple[float, ...] = (GREY,) * 3
    scales: bool = True

    @classmethod
    def of(cls, detector: Detector, side: int, *, square: bool, stretched: bool) -> "Framing":
        """Return a detector's framing."""
        kind: Frame = (
            "stretched" if stretched else "square" if square or detector.needs_square else "fitted"
        )
        if not isinstance(detector, OnnxDetector):
            return cls(kind, side)
        how = detector.graph.input
        mean = (how.mean or ())[:: -1 if how.channels == "bgr" else 1]
        fill = mean if isinstance(how.pad, str) else (how.pad or 0,) * 3
        return cls(kind, side, detector.graph.size, how.resize != "corner", fill)

    def for_tiles(self, side: int) -> "Framing":
        """Return the framing of tiles, which keep their resolution unless the frame forbids it."""
        return replace(self, side=side, scales=not self.is_plain)

    @property
    def is_plain(self) -> bool:
        """Whether an image is simply scaled to `side`, as the cache of images has it."""
        return self.kind != "stretched" and not self.fixed

    @property
    def largest(self) -> tuple[int, int]:
        """The frame that any image fits, at which cost and speed are measured."""
        return self.fixed or (self.side, self.side)

    def scale(self, image: Pixels) -> Pixels:
        """Return an image at the size that it has inside its frame."""
        if self.kind == "stretched":
            return stretch(image, self.largest)
        if not self.scales:
            return image
        size, (width, height) = np.array(image.shape[1::-1]), self.largest
        return scale_image(image, max(1, round((self.largest / size).min() * size.max())))[
            :height, :width
        ]

    def frames(self, scaled: Ints) -> Ints:
        """Return the frame of each scaled image."""
        if self.kind == "fitted" and not self.fixed:
            return padded_sizes(scaled)
        return np.tile(self.largest, (len(scaled), 1))

    def frames_of_originals(self, sizes: Ints) -> Ints:
        """Likewise, from the sizes before scaling."""
        return self.frames(scaled_sizes(sizes, self.side) if self.scales else sizes)

    def pad(self, image: Pixels, frame: Ints) -> Pixels:
        """Put a scaled image into a frame."""
        height, width = image.shape[:2]
        left, top = self._corner(frame, np.array([width, height]))
        framed = np.empty((frame[1], frame[0], 3), np.uint8)
        framed[:] = np.tile(np.round(self.fill).astype(np.uint8), (frame[0], 1))
        framed[top : top + height, left : left + width] = image
        return framed

    def restore(self, xyxy: Floats, frame: Ints, scaled: Ints, original: Ints) -> Floats:
        """Return boxes in a frame as xywh in original pixels, clipped to the image."""
        corners = (xyxy.reshape(-1, 2, 2) - self._corner(frame, scaled)) * (original / scaled)
        corners = corners.clip(0, original)
        return np.hstack([corners[:, 0], corners[:, 1] - corners[:, 0]])

    def _corner(self, frame: Ints, scaled: Ints) -> Ints:
        return (frame - scaled) // 2 if self.centred else 0 * frame
