"""Training samples: mosaic, zoom, shift and flip as one warp, then a change of colour.

Drawing a sample gives its boxes and the parameters from which the host or a device paints it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from fbrt_bench.data.cache import GREY, ImageCache
from fbrt_bench.data.split import NO_CLASS, Floats, Ints, Mask, Pixels, Split
from fbrt_bench.spec.settings import TrainSettings

HUES = 180
_VECTOR = 32  # OpenCV rounds the colours of a row's last pixels otherwise, unless this divides it
_DIAGONAL = np.eye(3, 4)
_DOWN = np.array([0, 0, 0, 2**-14 - 0.5])  # added before rounding to the nearest, it rounds down
_LEAST_VISIBLE = 0.1
_BEFORE_CENTRE = np.array([(1, 1), (0, 1), (1, 0), (0, 0)])


class AugmentParams(NamedTuple):
    """Where up to four images go in a sample, and how its colours change.

    For a batch, each field has one more axis in front, with a row for each sample.
    """

    tiles: Ints
    """Each image's index."""
    areas: Ints
    """(tiles, 4): the left, top, right and bottom of what it covers. They do not overlap."""
    gain: Floats
    shifts: Floats
    """(tiles, 2). Its pixel (x, y) goes to `gain * (x, y) + shift`."""
    colours: Floats | None
    """What hue, saturation and value are multiplied by."""

    def get_sample(self, index: int) -> "AugmentParams":
        """Return the parameters of sample `index` of a batch."""
        tiles, areas, gain, shifts, colours = self
        colours = None if colours is None else colours[index]
        return AugmentParams(tiles[index], areas[index], gain[index], shifts[index], colours)


class BatchRequest(NamedTuple):
    """All that determines the samples of one batch."""

    seed: int
    epoch: int
    position: int
    """The number of samples before this batch in its epoch."""
    indices: Ints
    """Each sample's index, from 0 to `Augmenter.samples`."""
    mosaic: bool

    def make_generators(self) -> Iterator[np.random.Generator]:
        """Yield a generator for each sample, which is seeded by the sample's index."""
        for index in self.indices.tolist():
            yield np.random.default_rng([self.seed, self.epoch, index + 1])


class SampledBatch(NamedTuple):
    """The augmentation parameters of a batch, and the boxes of all its samples in order."""

    params: AugmentParams
    xyxy: Floats
    labels: Ints
    sample_indices: Ints


class TrainSample(NamedTuple):
    """How to paint a sample, and its xyxy boxes. A box of NO_CLASS is left out of the loss."""

    params: AugmentParams
    xyxy: Floats
    labels: Ints


class Augmenter:
    """Draws samples from a split whose images are cached at the training size."""

    def __init__(self, split: Split, images: ImageCache, train: TrainSettings) -> None:
        self.images = images
        self.train = train
        self.samples = len(images)
        """How many make an epoch."""
        boxes = split.objects
        if train.ignored_regions == "exclude":
            regions = replace(split.unscored, label=np.full(len(split.unscored), NO_CLASS))
            boxes = boxes.joined(regions).by_image()
        scale = np.tile(images.sizes / split.pictures.sizes, 2)[boxes.image]
        self.corners = np.ascontiguousarray((boxes.xyxy * scale).T).reshape(2, 2, -1)
        """(corner, x or y, boxes). Boxes are the last axis, along which NumPy is fastest."""
        self.labels, self.box_starts = boxes.label, boxes.starts(len(split))

    def sample_batch(self, request: BatchRequest) -> SampledBatch:
        """Return a sample of each image in `request.indices`."""
        samples = (
            self.draw(index, rng, mosaic=request.mosaic)
            for index, rng in zip(request.indices.tolist(), request.make_generators(), strict=True)
        )
        params, boxes, labels = zip(*samples, strict=True)
        tiles, areas, gain, shifts, colours = map(np.array, zip(*params, strict=True))
        return SampledBatch(
            AugmentParams(tiles, areas, gain, shifts, colours if any(self.train.hsv) else None),
            np.concatenate(boxes),
            np.concatenate(labels),
            np.repeat(np.arange(len(labels)), list(map(len, labels))),
        )

    def draw(self, index: int, rng: np.random.Generator, *, mosaic: bool) -> TrainSample:
        """A sample of image `index`: centred, or with three others that meet at a random point."""
        train, side = self.train, self.train.imgsz
        canvas, tiles = side, np.array([index])
        origins = (side - self.images.sizes[tiles]) // 2
        if mosaic:
            canvas, centre = 2 * side, rng.integers(side // 2, 3 * side // 2, 2)
            tiles = np.append(index, rng.integers(len(self.images), size=3))
            origins = centre - self.images.sizes[tiles] * _BEFORE_CENTRE
        zoom = 1 + rng.uniform(-1, 1) * train.zoom_range
        gain = np.array([-zoom if rng.random() < train.flip else zoom, zoom])
        offset = (0.5 + rng.uniform(-1, 1, 2) * train.translate) * side - gain * canvas / 2

        # The tiles' own corners come first. The canvas that all are on is never built.
        extents = np.array([origins.T, (origins + self.images.sizes[tiles]).T])
        rows = [slice(*self.box_starts[tile : tile + 2]) for tile in tiles]
        boxes = (self.corners[..., r] + o[:, None] for r, o in zip(rows, origins, strict=True))
        moved = (
            np.concatenate([extents, *boxes], axis=2).clip(0, canvas) * gain[:, None]
            + offset[:, None]
        )
        whole = np.array([np.minimum(*moved), np.maximum(*moved)])
        cropped, count = whole.clip(0, side), len(tiles)
        params = AugmentParams(
            tiles=tiles,
            areas=cropped.reshape(4, -1).T[:count].round().astype(np.int64),
            gain=gain,
            shifts=gain * (origins + 0.5) + offset - 0.5,  # a pixel's centre is at index + 0.5
            colours=1 + rng.uniform(-1, 1, 3) * train.hsv if any(train.hsv) else None,
        )
        labels = np.concatenate([self.labels[tile_rows] for tile_rows in rows])
        kept = survives(whole, cropped, _LEAST_VISIBLE)[count:] | (labels == NO_CLASS)
        return TrainSample(params, cropped.reshape(4, -1).T[count:][kept], labels[kept])

    def paint(self, params: AugmentParams, out: Pixels) -> None:
        """Resample each tile straight into its area. The grey around them is recoloured once."""
        grey = np.full((1, _VECTOR, 3), GREY, np.uint8)
        _recolour(grey, params.colours, grey)
        placed = zip(
            params.tiles.tolist(), params.areas.tolist(), params.shifts.tolist(), strict=True
        )
        shown = [(tile, a, shift) for tile, a, shift in placed if a[0] < a[2] and a[1] < a[3]]
        lefts, tops, rights, bottoms = (
            zip(*(area for _, area, _ in shown), strict=True) if shown else [(0,)] * 4
        )
        left, right = min(lefts) // _VECTOR * _VECTOR, -(-max(rights) // _VECTOR) * _VECTOR
        top, bottom = min(tops), max(bottoms)
        for margin in (out[:top], out[bottom:], out[top:bottom, :left], out[top:bottom, right:]):
            margin.fill(grey[0, 0, 0])
        covered = np.full((bottom - top, right - left, 4), GREY, np.uint8)
        for tile, (x0, y0, x1, y1), (x, y) in shown:
            part = covered[y0 - top : y1 - top, x0 - left : x1 - left]
            _resample(self.images[tile], params.gain.tolist(), (x - x0, y - y0), part)
        if shown:
            _recolour(covered, params.colours, out[top:bottom, left:right])


def _resample(image: Pixels, gain: Sequence[float], shift: Sequence[float], out: Pixels) -> None:
    """Into four channels, which OpenCV warps in half the time of three."""
    seen = []
    for factor, start, length, side in zip(
        gain, shift, out.shape[1::-1], image.shape[1::-1], strict=True
    ):
        low, high = sorted((-start / factor, (length - start) / factor))
        seen.append(slice(min(max(int(low) - 1, 0), side - 1), max(int(high) + 2, 1)))
    x, y = (
        start + factor * part.start for factor, start, part in zip(gain, shift, seen, strict=True)
    )
    source = cv2.cvtColor(image[seen[1], seen[0]], cv2.COLOR_RGB2RGBA)
    matrix = np.array([[gain[0], 0, x], [0, gain[1], y]])
    cv2.warpAffine(source, matrix, out.shape[1::-1], out, borderMode=cv2.BORDER_REPLICATE)


def _recolour(image: Pixels, gains: Floats | None, out: Pixels) -> None:
    if gains is None:
        cv2.cvtColor(image, cv2.COLOR_RGBA2RGB, dst=out)
        return
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    if gains[0] * HUES > 255:  # OpenCV wraps a hue by itself, but only one that fits a byte
        hsv[..., 0], gains = hsv[..., 0] * gains[0] % HUES, np.array([1, *gains[1:]])
    cv2.transform(hsv, _DIAGONAL * gains[:, None] + _DOWN, hsv)
    cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB, dst=out)


def survives(whole: Floats, cropped: Floats, least_visible: float) -> Mask:
    """Whether enough of each box (corner, x or y, boxes) is left to learn from."""
    before, (width, height) = whole[1] - whole[0], cropped[1] - cropped[0]
    short, long = np.minimum(width, height), np.maximum(width, height)
    visible = width * height > least_visible * (before[0] * before[1])
    return np.asarray((short > 2) & (long < 100 * short) & visible)
