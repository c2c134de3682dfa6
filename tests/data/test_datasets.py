import os
import shutil

import numpy as np
import pytest
from helpers import TRAIN, VAL
from PIL import Image

from fbrt_bench.data import scenes
from fbrt_bench.data.cache import ImageCache
from fbrt_bench.data.locate import open_dataset
from fbrt_bench.errors import BadInputError


@pytest.fixture
def root(project):
    return project / "data"


def val(path):
    return open_dataset(path).read_split("val")


def test_only_scored_objects_are_kept(root):
    for path in (root / VAL / "annotations").iterdir():
        path.write_text("")
    lines = ["1,2,3,4,1,4,0,0", "0,0,9,9,0,0,0,0", "5,5,5,5,1,11,0,0", "6,6,6,6,0,2,0,0"]
    (root / VAL / "annotations/002.txt").write_text("\n".join([*lines, "7,8,9,0,1,10,0,1"]))
    split = val(root)
    assert split.objects.xywh.tolist() == [[1, 2, 3, 4], [7, 8, 9, 0]]
    assert [split.classes[label] for label in split.objects.label] == ["car", "motor"]
    assert split.objects.starts(4).tolist() == [0, 0, 0, 2, 2]


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", ",\n"),
        lambda text: text.replace("\n", "  \n\n"),
        lambda text: text.replace(",", ", "),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ".0,"),
        lambda text: text.rstrip(),
    ],
)
def test_labels_as_people_save_them(root, respell):
    clean = val(root).labels_digest
    for path in (root / VAL / "annotations").iterdir():
        path.write_bytes(respell(path.read_text()).encode())
    assert val(root).labels_digest == clean


def test_folders_as_people_unpack_them(root):
    clean = val(root).labels_digest
    assert (
        val(root / VAL).labels_digest
        == val(root / TRAIN).labels_digest
        == val(root.parent).labels_digest
        == clean
    )
    (root / VAL / "images/000.jpg").rename(root / VAL / "images/000.JPG")
    for litter in (
        "images/.DS_Store",
        "images/._001.jpg",
        "images/Thumbs.db",
        "annotations/._0.txt",
    ):
        (root / VAL / litter).write_bytes(b"\xff\x00")
    moved = root.parent / "my données"
    shutil.copytree(root / VAL, moved / VAL / VAL)
    shutil.copytree(root / VAL, moved / "__MACOSX" / VAL)
    assert (
        val(moved).labels_digest
        == val(moved / VAL).labels_digest
        == val(moved / VAL / VAL).labels_digest
        == clean
    )


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1,2,3,4,1,4,0", "expected 8 fields and found 7"),
        ("1,2,,4,1,4,0,0,0", "a field is empty"),
        ("1,2,3,4,1,car,0,0", "'car'"),
        ("1,2,nan,4,1,4,0,0", "not finite"),
        ("1,2,-3,4,1,4,0,0", "negative"),
        ("1,2,3,4,1,12,0,0", "category must be"),
        ("1,2,3,4,0.9,4,-1,-1", "score must be a whole number from 0 to 1"),
    ],
)
def test_a_broken_row_is_named(root, row, cause):
    (root / VAL / "annotations/001.txt").write_text(f"1,2,3,4,1,4,0,0\n\n{row}\n")
    with pytest.raises(BadInputError, match=rf"001\.txt, line 3: .*{cause}.*Correct or remove"):
        val(root)


@pytest.mark.parametrize(
    ("removed", "message"),
    [
        ("images/002.jpg", r"002\.jpg: this image has annotations but is not there"),
        ("annotations/002.txt", r"002\.jpg: there"),
    ],
)
def test_an_unpaired_file_is_named(root, removed, message):
    (root / VAL / removed).unlink()
    with pytest.raises(BadInputError, match=message):
        ImageCache(val(root), 64)


def test_an_edit_is_noticed_even_if_size_and_time_stay(root):
    path = root / VAL / "annotations/000.txt"
    path.write_text("1,2,3,4,1,4,0,0")
    before, state = val(root), path.stat()
    path.write_text("1,2,3,4,1,5,0,0")
    os.utime(path, ns=(state.st_atime_ns, state.st_mtime_ns))
    assert val(root).labels_digest != before.labels_digest
    assert val(root).pictures.digest == before.pictures.digest


def test_an_image_that_changes_after_its_digest_is_not_cached_under_it(root):
    split, path = val(root), root / VAL / "images/000.jpg"
    assert split.pictures.digest
    path.write_bytes(path.read_bytes())
    split.pictures.read(0)
    shutil.copy(root / VAL / "images/001.jpg", path)
    with pytest.raises(BadInputError, match="has changed since"):
        ImageCache(split, 32)


def test_rotated_grey_and_transparent_images(root):
    folder = root / VAL / "images"
    wide = np.zeros((32, 64, 3), np.uint8)
    wide[:, :32, 0] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # shown turned clockwise
    Image.fromarray(wide).save(folder / "000.jpg", exif=exif)
    Image.new("L", (64, 32), 90).save(folder / "001.jpg")
    (folder / "002.jpg").unlink()
    Image.new("RGBA", (128, 32), (10, 20, 30, 255)).save(folder / "002.png")
    split = val(root)
    cache = ImageCache(split, 64)
    assert split.pictures.sizes[:3].tolist() == [[32, 64], [64, 32], [128, 32]]
    assert cache[0][4, 16, 0] > 240 > 15 > cache[0][60, 16, 0]
    assert (cache[1][0, 0].tolist(), cache[2][0, 0].tolist()) == ([90] * 3, [10, 20, 30])
    assert cache[2].shape == (16, 64, 3)


def test_images_are_decoded_once_and_the_dataset_is_not_written_to(root):
    Image.new("RGB", (50, 50), (1, 2, 3)).save(root / VAL / "images/000.jpg")
    files, decoded = sorted(root.rglob("*")), []
    for _ in range(2):
        ImageCache(val(root), 64, lambda: decoded.append(1))
    assert len(decoded) == 4
    assert sorted(root.rglob("*")) == files


def test_demo_scenes_are_fixed_dense_and_separate():
    train, held_out = map(scenes.open_scenes().read_split, ("train", "val"))
    assert (train.labels_digest, held_out.labels_digest) == (
        "cb9bbf55004fb3cc58ee150b",
        "04620731d29960c7654b4b66",
    )
    assert train.pictures.read(3).mean() == pytest.approx(94.672, abs=0.01)
    assert len(train.objects.label) > 15 * len(train)
    assert train.objects.xyxy.max() <= scenes.SIDE
    seen = {train.pictures.read(index).tobytes() for index in range(len(train))}
    assert not any(
        held_out.pictures.read(index).tobytes() in seen for index in range(len(held_out))
    )
