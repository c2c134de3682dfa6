"""Images of more than 8 bits."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import write_yolo

from fbrt_bench.data.images import ImageFiles


def scene(ground, warm, dtype, channels=()):
    image = np.full((40, 60, *channels), ground, dtype)
    image[10:20, 10:20], image[30:34, 30:34] = warm, (ground + warm) / 2
    return image


def read(tmp_path, image, name):
    assert cv2.imwrite(str(tmp_path / name), image)
    files = ImageFiles([tmp_path / name])
    assert (files.sizes.tolist(), files.deep.tolist()) == ([[60, 40]], [True])
    return files.read(0)


@pytest.mark.parametrize(
    ("image", "name"),
    [
        (scene(7440, 7540, np.uint16), "thermal.tiff"),
        (scene(200, 4000, np.uint16), "12-bit.png"),
        (scene(200, 4000, np.uint16, [3]), "colour.png"),
        (scene(200, 4000, np.uint16, [3]), "colour.tif"),
        (scene(-40, 60, np.int16), "signed.tif"),
        (scene(21.5, 23.5, np.float32), "celsius.tiff"),
        (scene(0.01, 0.03, np.float32, [3]), "reflectance.tiff"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_images_own_range_is_stretched(tmp_path, image, name):
    pixels = read(tmp_path, image, name)
    assert pixels.shape == (40, 60, 3)
    assert pixels[[0, 31, 15], [0, 31, 15], 1].tolist() == pytest.approx([0, 128, 255], abs=1)


@pytest.mark.parametrize(
    ("dtype", "nothing"), [(np.uint16, 0), (np.float32, np.nan), (np.float32, -9999)]
)
def test_dead_pixels_and_margins_without_data_do_not_set_the_range(tmp_path, dtype, nothing):
    image = scene(7440, 7540, dtype)
    image[:, 50:], image[5, 5], image[25, 5] = nothing, 65535, 1
    pixels = read(tmp_path, image, "a.tiff")[..., 0]
    assert pixels[[0, 31, 15, 0], [0, 31, 15, 55]].tolist() == pytest.approx(
        [0, 128, 255, 0], abs=1
    )


def test_colours_keep_their_order(tmp_path):
    image = scene(100, 100, np.uint16, [3])
    image[10:20, 10:20, 2] = 900  # OpenCV's red
    assert read(tmp_path, image, "a.png")[15, 15].tolist() == [255, 0, 0]


def test_training_and_predict_see_the_same_and_the_caption_says_so(project, cli):
    for path in write_yolo(Path("y")).glob("images/*/*"):
        cv2.imwrite(str(path), 7000 + cv2.imread(str(path), cv2.IMREAD_GRAYSCALE).astype(np.uint16))
    options = "tiny.yaml --data y --only Full"
    caption = json.loads(cli(f"run {options} --measure accuracy --format json").stdout)["caption"]
    assert "train (8 images, 8 with over 8 bits, each stretched over its own range)" in caption
    cli(f"predict {options} y/images/val --conf 1")
    assert cv2.imread("predicted/p0.png.jpg")[:96].std() > 30
