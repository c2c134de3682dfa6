"""Training samples that are small crops, most of them around an object.

Aerial images are mostly empty, so such crops teach far more than whole images of as many pixels.
A batch is sampled in array operations, because a loop over its crops could not keep up with a GPU.
"""

import numpy as np

from fbrt_bench.data.cache import ImageCache
from fbrt_bench.data.sampling import samples_in_epoch
from fbrt_bench.data.split import NO_CLASS, Floats, Ints, Mask, Split
from fbrt_bench.spec.settings import TrainSettings
from fbrt_bench.training.augment import (
    Augmenter,
    AugmentParams,
    BatchRequest,
    SampledBatch,
    survives,
)

_CROWD_BALANCE = 0.2  # a crop in a crowd holds many objects, so each of them is chosen less often
_MIN_VISIBLE_FRACTION = 0.25
_UNIFORM_COUNTS = (1, 2, 3, 1, 8, 1, 3)
"""The random numbers of one sample: its anchor, a mosaic's centre and three more anchors, the zoom,
the tiles' origins, the flip and the colours.
"""


class CropAugmenter(Augmenter):
    """Each crop is placed at random around an *anchor*: an object's box, or a whole image."""

    def __init__(
        self,
        split: Split,
        images: ImageCache,
        train: TrainSettings,
        sample_count: int | None = None,
    ) -> None:
        """`sample_count` replaces the usual length of an epoch."""
        super().__init__(split, images, train)
        self.samples = sample_count or samples_in_epoch(train, split)
        objects, sizes = split.objects, images.sizes
        boxes = objects.xyxy * np.tile(sizes / split.pictures.sizes, 2)[objects.image]
        self._anchors = np.vstack([boxes, np.hstack([0 * sizes, sizes])]).reshape(-1, 2, 2)
        self._anchor_images = np.concatenate([objects.image, np.arange(len(sizes))])
        object_weights = (
            np.bincount(objects.image)[objects.image] ** -_CROWD_BALANCE
            * np.bincount(objects.label)[objects.label] ** -train.class_balance
        )
        focus = train.crop_focus if len(objects) else 0
        weights = (
            _normalize_weights(object_weights, focus),
            _normalize_weights(sizes.prod(axis=1), 1 - focus),
        )
        self._cumulative = np.cumsum(np.concatenate(weights))

    def sample_batch(self, request: BatchRequest) -> SampledBatch:
        """Return one crop for each sample, or with a mosaic four crops that share its area."""
        train, side = self.train, self.train.side
        is_by_epoch = train.crop_seeding == "epoch"
        sample_uniforms = _sample_uniforms_by_epoch if is_by_epoch else _sample_uniforms_by_index
        uniforms = np.split(sample_uniforms(request, side), np.cumsum(_UNIFORM_COUNTS[:-1]), axis=1)
        pick, centres, mosaic_picks, zooms, offsets, flips, colours = uniforms
        # Geometry is (samples, tiles, corner, x or y).
        areas = _divide_samples(side, centres if request.mosaic else None)
        # An epoch's samples step evenly through the cumulative weights, so that no part is missed.
        picks = np.hstack([(request.indices[:, None] + pick) / self.samples, mosaic_picks])
        picks, offsets = picks[:, : areas.shape[1]], offsets.reshape(-1, 4, 2)[:, : areas.shape[1]]
        anchors = np.searchsorted(self._cumulative[:-1], picks * self._cumulative[-1], side="right")
        tiles, zoom = self._anchor_images[anchors], 1 + (2 * zooms - 1) * train.zoom_range

        # An image's origin may lie anywhere between where a box meets each corner of the area.
        scale = zoom[..., None, None]
        extents = scale * self.images.sizes[tiles][:, :, None] * [[0], [1]]
        first, last = np.moveaxis(areas - scale * self._anchors[anchors], 2, 0)
        limits = areas - extents
        origins = (first + offsets * (last - first)).clip(limits.min(axis=2), limits.max(axis=2))
        # An integer shift avoids interpolation blur. Without `close_crop`, stored keys require
        # fractional shifts.
        if train.close_crop and not train.zoom_range:
            origins = origins.round()
        areas = (origins[:, :, None] + extents).clip(areas[:, :, :1], areas[:, :, 1:])

        xyxy, labels, sample_indices = self._crop_boxes(tiles, zoom, origins, areas)
        is_flipped, gain = flips[:, 0] < train.flip, np.tile(zoom, 2)
        areas = areas.reshape(len(tiles), -1, 4)
        _mirror_boxes(xyxy, is_flipped[sample_indices], side)
        _mirror_boxes(areas, is_flipped[:, None], side)
        origins[is_flipped, :, 0] = side - origins[is_flipped, :, 0]
        gain[is_flipped, 0] *= -1
        params = AugmentParams(
            tiles=tiles,
            areas=areas.round().astype(np.int64),
            gain=gain,
            shifts=gain[:, None] * 0.5 + origins - 0.5,  # a pixel's centre is at index + 0.5
            colours=1 + (2 * colours - 1) * train.hsv if any(train.hsv) else None,
        )
        return SampledBatch(params, xyxy, labels, sample_indices)

    def _crop_boxes(
        self, tiles: Ints, zoom: Floats, origins: Floats, areas: Floats
    ) -> tuple[Floats, Ints, Ints]:
        """Return the xyxy, label and sample index of each box that remains visible in its tile."""
        starts = self.box_starts[tiles.ravel()]
        counts = self.box_starts[tiles.ravel() + 1] - starts
        rows = np.arange(counts.sum()) + np.repeat(starts - np.cumsum(counts) + counts, counts)
        tile_indices = np.repeat(np.arange(tiles.size), counts)
        # As in `corners`, the last axis is the long one.
        zoom, origins = np.repeat(zoom, tiles.shape[1]), origins.reshape(-1, 2).T
        areas = np.moveaxis(areas.reshape(-1, 2, 2), 0, 2)

        # Most boxes of an image lie outside its crop, so they are dropped before any arithmetic.
        corners = self.corners.take(rows, axis=2)
        window = np.repeat((areas - origins) / zoom, counts, axis=2)
        overlaps = (corners[1] > window[0]) & (corners[0] < window[1])
        candidates = np.flatnonzero(overlaps[0] & overlaps[1])
        tile_indices, labels = tile_indices[candidates], self.labels[rows[candidates]]

        boxes = corners.take(candidates, axis=2) * zoom[tile_indices]
        boxes += origins.take(tile_indices, axis=1)
        cropped = boxes.clip(*areas.take(tile_indices, axis=2))
        is_kept = survives(boxes, cropped, _MIN_VISIBLE_FRACTION) | (labels == NO_CLASS)
        xyxy = cropped.reshape(4, -1).compress(is_kept, axis=1).T
        return xyxy, labels[is_kept], tile_indices[is_kept] // tiles.shape[1]


def _sample_uniforms_by_epoch(request: BatchRequest, side: int) -> Floats:
    """Return each sample's random numbers, from its position in one stream for the whole epoch.

    They are uniform in [0, 1), except for the centre, which is in pixels.
    """
    count, stream = sum(_UNIFORM_COUNTS), np.random.PCG64([request.seed, request.epoch, 0, 1])
    stream.advance(request.position * count)
    values = np.random.Generator(stream).random((len(request.indices), count))
    values[:, 1:3] = np.floor((1 + values[:, 1:3]) * side / 3)
    return values


def _sample_uniforms_by_index(request: BatchRequest, side: int) -> Floats:
    """Like `_sample_uniforms_by_epoch`, from one generator per sample. Unused values are 0."""
    values = np.zeros((len(request.indices), sum(_UNIFORM_COUNTS)))
    for row, rng in zip(values, request.make_generators(), strict=True):
        row[0] = rng.random()
        if request.mosaic:
            row[1:3], row[3:] = rng.integers(side // 3, 2 * side // 3, 2), rng.random(len(row) - 3)
        else:
            row[6:9], row[-4:] = rng.random(3), rng.random(4)
    return values


def _divide_samples(side: int, centres: Floats | None) -> Floats:
    """Return the tiles' areas (samples or 1, tiles, corner, x or y) in a square of `side` px.

    Four tiles meet at each of `centres` (samples, 2). Without those, there is one tile.
    """
    if centres is None:
        return np.array([[[(0.0, 0.0), (side, side)]]])
    centres = centres[:, None]
    is_after_centre = np.array([(0, 0), (1, 0), (0, 1), (1, 1)], bool)
    corners = np.where(is_after_centre, centres, 0), np.where(is_after_centre, side, centres)
    return np.stack(corners, axis=2)


def _normalize_weights(weights: np.ndarray, total: float) -> Floats:
    """Scale `weights` so that they sum to `total`, unless they are all zero."""
    return np.asarray(weights * total / (weights.sum() or 1))


def _mirror_boxes(xyxy: Floats, is_flipped: Mask, side: int) -> None:
    """Flip boxes in place, left to right within a square of `side` px, where `is_flipped`."""
    left, right = xyxy[..., 0], xyxy[..., 2]
    left[:], right[:] = np.where(is_flipped, [side - right, side - left], [left, right])
