import cv2
import numpy as np
import pytest
import torch
from helpers import make_boxes, make_split

from fbrt_bench.data import scenes
from fbrt_bench.data.cache import ImageCache
from fbrt_bench.spec.settings import TrainSettings
from fbrt_bench.training.augment import Augmenter, _recolour
from fbrt_bench.training.batches import Loader
from fbrt_bench.training.gpu_augment import paint

SIDE = 128


def augmenter(**settings):
    """Black images of three shapes, each with one box that is pure red, green or blue by class."""
    pictures, boxes = [], [(40, 30, 60, 44), (90, 120, 30, 70), (10, 8, 20, 16)]
    for label, shape in enumerate([(144, 256), (256, 192), (48, 64)]):
        x, y, w, h = boxes[label]
        pictures.append(np.zeros((*shape, 3), np.uint8))
        pictures[-1][y : y + h, x : x + w, label] = 255
    split = make_split(boxes, range(3), range(3), pictures=pictures)
    train = TrainSettings(**{"imgsz": SIDE, "hsv": (0, 0, 0)} | settings)
    return Augmenter(split, ImageCache(split, SIDE), train)


def draw(source, seed, mosaic, index=0):
    out = np.empty((SIDE, SIDE, 3), np.uint8)
    params, xyxy, labels = source.draw(index, np.random.default_rng(seed), mosaic=mosaic)
    source.paint(params, out)
    return out, xyxy, labels


@pytest.mark.parametrize("mosaic", [False, True])
def test_boxes_lie_on_their_objects_to_a_fraction_of_a_pixel(mosaic):
    source, errors = augmenter(), []
    for seed in range(150):
        out, xyxy, labels = draw(source, seed, mosaic, seed % 3)
        for box, label in zip(xyxy, labels, strict=True):
            left, top, right, bottom = np.round(box).astype(int) + np.array([-2, -2, 2, 2])
            if min(left, top) < 0 or max(right, bottom) > SIDE:
                continue
            patch = out[top:bottom, left:right].astype(float)
            mass = (patch[..., label] - patch[..., label - 1]).clip(0) / 255
            y, x = np.indices(mass.shape) + 0.5
            centre = np.array(
                [np.average(x, weights=mass) + left, np.average(y, weights=mass) + top]
            )
            errors.append(abs(centre - (box[:2] + box[2:]) / 2).max())
            assert mass.sum() == pytest.approx((box[2:] - box[:2]).prod(), rel=0.08)
    assert len(errors) > 50
    assert np.percentile(errors, 90) < 0.15


def test_one_warp_equals_warping_a_whole_canvas():
    source = augmenter()
    for seed in range(20):
        rng = np.random.default_rng(seed)
        centre = rng.integers(SIDE // 2, 3 * SIDE // 2, 2)
        tiles = [0, *rng.integers(3, size=3)]
        zoom = 1 + rng.uniform(-1, 1) * 0.5
        gain = np.array([-zoom if rng.random() < 0.5 else zoom, zoom])
        offset = (0.5 + rng.uniform(-1, 1, 2) * 0.1 - gain) * SIDE
        margin = np.full((4 * SIDE, 4 * SIDE, 3), 114, np.uint8)
        for tile, before in zip(tiles, [(1, 1), (0, 1), (1, 0), (0, 0)], strict=True):
            origin = centre - source.images.sizes[tile] * before
            (x, y), (height, width) = origin + SIDE, source.images[tile].shape[:2]
            margin[y : y + height, x : x + width] = source.images[tile]
        matrix = np.column_stack([np.diag(gain), offset + gain / 2 - 0.5])
        canvas = margin[SIDE:-SIDE, SIDE:-SIDE]
        expected = cv2.warpAffine(canvas, matrix, (SIDE, SIDE), borderValue=(114,) * 3)
        differs = abs(draw(source, seed, True)[0].astype(int) - expected).max(axis=2) > 8
        assert differs.mean() < 0.05  # only along seams, where tiles are not blended


def test_without_randomness_a_sample_is_the_letterboxed_image_or_its_mirror():
    still = {"zoom": 0, "translate": 0}
    out, xyxy, _ = draw(augmenter(flip=0, **still), 0, False)
    assert xyxy.tolist() == [[20, 43, 50, 65]]
    assert (out[:28] == 114).all()
    assert (out[43:65, 20:50] == (255, 0, 0)).all()
    mirrored, xyxy, _ = draw(augmenter(flip=1, **still), 0, False)
    assert xyxy.tolist() == [[78, 43, 108, 65]]
    assert (mirrored == out[:, ::-1]).all()


def test_boxes_of_two_pixels_or_less_are_dropped():
    picture = np.zeros((SIDE, SIDE, 3), np.uint8)
    boxes = [(5, 5, 2, 9), (20, 5, 3, 3), (40, 5, 4, 0)]
    split = make_split(boxes, range(3), [0] * 3, pictures=[picture])
    source = Augmenter(
        split, ImageCache(split, SIDE), TrainSettings(imgsz=SIDE, zoom=0, translate=0)
    )
    assert draw(source, 0, False)[2].tolist() == [1]


def test_colour_gains_change_brightness_within_their_range():
    source = augmenter(hsv=(0, 0, 0.4), zoom=0, translate=0)
    greys = [int(draw(source, seed, False)[0][0, 0, 0]) for seed in range(60)]
    assert 114 * 0.6 - 1 <= min(greys) < 80 < 150 < max(greys) <= 114 * 1.4


@pytest.mark.parametrize("gains", [(1, 0.3, 1), (1.015, 1.7, 0.6), (0.985, 1, 1.4), (1.9, 2, 2)])
def test_colours_change_as_by_a_table(gains):
    image = np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype=np.uint8)
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV) * np.array(gains) + 1e-9
    hsv[..., 0] %= 180
    expected = cv2.cvtColor(hsv.clip(0, 255).astype(np.uint8), cv2.COLOR_HSV2RGB)
    _recolour(image, np.array(gains), image)
    assert abs(image.astype(int) - expected).max() <= 1
    assert (image != expected).mean() < 0.002


@pytest.mark.parametrize(
    "settings", [{}, {"mosaic": False}, {"hsv": (0, 0, 0)}, {"hsv": (1, 1, 1)}]
)
def test_a_device_paints_what_the_host_paints(settings):
    split = scenes.open_scenes().read_split("val")
    train = TrainSettings(imgsz=SIDE, batch=16, **settings)
    source = Augmenter(split, images := ImageCache(split, SIDE), train)
    host, device = (
        next(Loader(augmenter=source, strides=(), seed=0, paints=paints).epoch(0)).pixels
        for paints in (True, False)
    )
    error = paint(torch.tensor(images.bytes).view(-1, 3), device, SIDE).float() - host
    assert abs(error.mean()) < 0.1
    assert (error.abs() > 2).float().mean() < 0.005


def test_samples_depend_on_seed_and_epoch_but_not_on_model_or_threads():
    def pixels(epoch=0, seed=0, strides=(8, 16), threads=1):
        loader = Loader(augmenter=augmenter(batch=2), strides=strides, seed=seed, threads=threads)
        return np.concatenate([batch.pixels for batch in loader.epoch(epoch)])

    assert len(pixels()) == 3
    assert np.array_equal(pixels(), pixels(strides=(8, 16, 32), threads=3))
    assert not np.array_equal(pixels(), pixels(seed=1))
    assert not np.array_equal(pixels(), pixels(epoch=1))


def test_mosaic_stops_for_the_last_epochs(monkeypatch):
    source, seen = augmenter(epochs=5, close_mosaic=2, batch=3), []
    monkeypatch.setattr(source, "paint", lambda d, _: seen.extend([epoch] * (len(d.tiles) == 4)))
    for epoch in range(5):
        list(Loader(augmenter=source, strides=(8,), seed=0).epoch(epoch))
    assert set(seen) == {0, 1, 2}


@pytest.mark.parametrize("setting", ["background", "exclude"])
def test_ignored_regions_follow_the_warp_only_on_request(setting):
    picture = np.zeros((SIDE, SIDE, 3), np.uint8)
    regions = make_boxes([(0, 0, 16, 8)], [-1], [0])
    split = make_split([(64, 64, 8, 8)], [2], [0], pictures=[picture], regions=regions)
    train = TrainSettings(
        imgsz=SIDE, mosaic=False, zoom=0, translate=0, flip=1, ignored_regions=setting
    )
    source = Augmenter(split, ImageCache(split, SIDE), train)
    [batch] = Loader(augmenter=source, strides=(8,), seed=0).epoch(0)
    assert batch.pairs.label[batch.pairs.rank >= 0].tolist() == [2]
    cells = batch.ignored and batch.ignored.cell[batch.ignored.rank >= 0].tolist()
    assert cells == ([14, 15] if setting == "exclude" else None)
