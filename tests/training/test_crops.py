import numpy as np
import pytest
import torch
from helpers import make_boxes, make_split

from fbrt_bench.data.cache import GREY, ImageCache
from fbrt_bench.data.sampling import (
    batches_in_epoch,
    resolve_closing_recipe,
    resolve_recipe,
    samples_in_epoch,
)
from fbrt_bench.data.split import NO_CLASS
from fbrt_bench.spec.settings import TrainSettings
from fbrt_bench.training.augment import BatchRequest
from fbrt_bench.training.batches import Loader
from fbrt_bench.training.crops import CropAugmenter
from fbrt_bench.training.gpu_augment import paint

SIDE = 96
BOXES = [(400, 30, 24, 16), (0, 330, 20, 30), (200, 150, 14, 12)]


def cropper(shape=(360, 640), regions=None, **settings):
    """Black images, each with one box that is pure red, green or blue by its class."""
    pictures = [np.zeros((*shape, 3), np.uint8) for _ in BOXES]
    for label, (x, y, w, h) in enumerate(BOXES):
        pictures[label][y : y + h, x : x + w, label] = 255
    more = {"regions": regions} if regions else {}
    split = make_split(BOXES, range(3), range(3), pictures=pictures, **more)
    defaults = {"crop": SIDE, "hsv": (0, 0, 0), "zoom": 0.3, "crop_seeding": "epoch"}
    train = TrainSettings(**defaults | settings)
    return CropAugmenter(split, ImageCache(split, train.imgsz), train)


def samples_of(source, *, mosaic=False):
    """Four epochs' samples."""
    for epoch in range(4):
        request = BatchRequest(0, epoch, 0, np.arange(source.samples), mosaic)
        params, xyxy, labels, sample_indices = source.sample_batch(request)
        for index in range(source.samples):
            out = np.empty((source.train.side, source.train.side, 3), np.uint8)
            source.paint(params.get_sample(index), out)
            yield out, xyxy[sample_indices == index], labels[sample_indices == index]


@pytest.mark.parametrize("seeding", ["sample", "epoch"])
@pytest.mark.parametrize("mosaic", [False, True])
def test_boxes_cover_their_objects_and_no_crop_leaves_its_image(mosaic, seeding):
    checked = 0
    for out, xyxy, labels in samples_of(cropper(crop_focus=1, crop_seeding=seeding), mosaic=mosaic):
        assert len(labels) >= (4 if mosaic else 1)
        assert not (out == GREY).all(axis=2).any()
        for label in (label for label in labels if list(labels).count(label) == 1):
            box, mass = xyxy[labels == label][0], out[..., label] / 255
            y, x = np.indices(mass.shape) + 0.5
            centre = [np.average(x, weights=mass), np.average(y, weights=mass)]
            np.testing.assert_allclose(centre, (box[:2] + box[2:]) / 2, atol=0.3)
            assert mass.sum() == pytest.approx((box[2:] - box[:2]).prod(), rel=0.05)
            checked += 1
    assert checked > 50


def test_an_object_lies_anywhere_in_its_crop():
    samples = samples_of(cropper(crop_focus=1, crop=64, flip=0, zoom=0))
    corners = np.array([xyxy[0, :2] for _, xyxy, labels in samples if labels[0] == 2])
    assert (corners.min(axis=0) < 5).all()
    assert (corners.max(axis=0) > 45).all()


def test_crops_without_focus_are_mostly_empty():
    shares = [
        np.mean([len(labels) > 0 for *_, labels in samples_of(cropper(crop_focus=focus))])
        for focus in (0, 0.5)
    ]
    assert shares == pytest.approx([0.04, 0.52], abs=0.05)


def test_an_image_smaller_than_the_crop_is_shown_whole_on_grey():
    for out, *_ in samples_of(cropper(imgsz=SIDE, zoom=0)):
        assert (out != GREY).any(axis=2).sum() == 96 * 54


@pytest.mark.parametrize(("balance", "rare_share"), [(0, 0.1), (0.5, 0.25), (1, 0.5)])
def test_class_balance_sets_a_rare_classs_share_of_the_crops(balance, rare_share):
    pictures = [np.zeros((640, 640, 3), np.uint8)] * 10
    split = make_split([BOXES[0]] * 10, [1] + [0] * 9, range(10), pictures=pictures)
    train = TrainSettings(crop=SIDE, crop_focus=1, class_balance=balance)
    source = CropAugmenter(split, ImageCache(split, 640), train)
    labels = source.sample_batch(BatchRequest(0, 0, 0, np.arange(source.samples), False)).labels
    assert np.mean(labels) == pytest.approx(rare_share, abs=0.01)


def test_ignored_regions_are_cropped_too():
    whole = make_boxes([(0, 0, 640, 360)], [0], [0])
    samples = samples_of(cropper(regions=whole, ignored_regions="exclude", crop_focus=1))
    found = [xyxy[labels == NO_CLASS].tolist() for _, xyxy, labels in samples if 0 in labels]
    np.testing.assert_allclose(found, [[[0, 0, SIDE, SIDE]]] * len(found), atol=1e-9)
    assert len(found) > 10


@pytest.mark.parametrize("mosaic", [False, True])
def test_a_device_paints_the_crops_that_the_host_does(mosaic):
    source = cropper(mosaic=mosaic)
    host, device = (
        next(Loader(augmenter=source, strides=(), seed=0, paints=paints).epoch(0)).pixels
        for paints in (True, False)
    )
    painted = paint(torch.tensor(source.images.bytes).view(-1, 3), device, SIDE)
    assert host.max() == 255
    assert (painted.int() - host).abs().max() <= 8


def test_a_seed_gives_the_same_crops_to_every_model_and_from_any_batch_on():
    def pixels(seed, skipped=0, **loader):
        batches = Loader(augmenter=cropper(), seed=seed, **loader).epoch(1, skipped)
        return torch.cat([batch.pixels for batch in batches])

    first = pixels(0, strides=(8, 16, 32))
    assert torch.equal(first, pixels(0, strides=(4, 8), threads=3))
    assert torch.equal(first[8:], pixels(0, 2, strides=()))
    assert not torch.equal(first, pixels(1, strides=()))


@pytest.mark.parametrize("seeding", ["sample", "epoch"])
def test_crops_do_not_depend_on_the_batch_size(seeding):
    def load_epoch(batch_size):
        loader = Loader(augmenter=cropper(batch=batch_size, crop_seeding=seeding), seed=0)
        return torch.cat([batch.pixels for batch in loader.epoch(0)])

    assert torch.equal(load_epoch(2), load_epoch(5))


@pytest.mark.parametrize(
    ("epochs", "growth", "batch_size", "warmup_epochs"),
    [(1, 0.5, 16, 1), (40, 0.5, 32, 2), (360, 0.5, 96, 6), (360, 0, 16, 1)],
)
def test_an_automatic_batch_grows_with_the_total_pixels(epochs, growth, batch_size, warmup_epochs):
    """An epoch of this split has 50 million pixels."""
    split = make_split([(0, 0, 9, 9)], [0], [0], images=868, size=(1280, 720))
    settings = {"crop": 128, "epochs": epochs, "batch_growth": growth, "warmup_epochs": 1}
    train = resolve_recipe(TrainSettings(batch="auto", **settings), split)
    assert (train.batch_size, train.warmup_epochs) == (batch_size, warmup_epochs)
    assert resolve_recipe(train, split) == train
    assert resolve_recipe(TrainSettings(batch=7, **settings), split).batch_size == 7


@pytest.mark.parametrize(
    ("size", "side", "batch_size"),
    [((1280, 720), 384, 4), ((900, 900), 640, 1), ((640, 64), 128, 32)],
)
def test_closing_samples_are_as_high_as_the_images(size, side, batch_size):
    split = make_split([(0, 0, 9, 9)], [0], [0], images=3, size=size)
    train = resolve_closing_recipe(TrainSettings(crop=128, batch=32, class_balance=0.5), split)
    assert (train.side, train.batch_size) == (side, batch_size)
    assert (train.class_balance, train.zoom, train.mosaic) == (0, 0, False)


@pytest.mark.parametrize(
    ("rare_side", "imgsz", "crop", "batch"),
    [
        (20, 640, 128, 16),
        (400, 640, 320, 4),
        (400, 320, 160, 10),
        (1200, 640, 640, 4),
        (9, 64, 64, 64),
    ],
)
def test_an_automatic_crop_has_room_for_a_rare_large_class(rare_side, imgsz, crop, batch):
    boxes = [(0, 0, 10, 10)] * 500 + [(0, 0, rare_side, 5)]
    split = make_split(boxes, [0] * 500 + [2], [0] * 501, images=1, size=(1280, 720))
    train = resolve_recipe(TrainSettings(crop="auto", batch="auto", imgsz=imgsz), split)
    assert (train.side, train.batch_size) == (crop, batch)


@pytest.mark.parametrize(("object_side", "crop"), [(20, 96), (146, 96), (400, 256)])
def test_an_automatic_crop_is_smaller_before_a_closing_phase(object_side, crop):
    split = make_split([(0, 0, object_side, 5)], [0], [0], images=1, size=(1280, 720))
    assert resolve_recipe(TrainSettings(crop="auto", close_crop=0.1), split).side == crop


def test_an_automatic_zoom_grows_with_the_epochs():
    zooms = [TrainSettings(zoom="auto", epochs=n).zoom_range for n in (6, 11, 12, 24, 100, 999)]
    assert zooms == [0, 0, 0.1, 0.2, 0.4, 0.5]


def test_closing_samples_are_not_blurred():
    samples = np.array([out for out, *_ in samples_of(cropper(zoom=0, close_crop=0.1))])
    assert np.unique(samples).tolist() == [0, 255]


def test_an_epoch_has_a_quarter_of_the_splits_pixels_whatever_the_crop():
    split = make_split([(0, 0, 9, 9)], [0], [0], images=1000, size=(1280, 720))
    for crop in (64, 192, 640, 4096):
        train = TrainSettings(crop=crop, batch="auto")
        samples = samples_in_epoch(train, split)
        assert samples == train.batch_size * batches_in_epoch(train, split)
        assert samples * min(crop, 640) ** 2 == pytest.approx(250 * 640 * 360, rel=0.03)
    assert samples_in_epoch(TrainSettings(), split) == 1000
