"""Training images that are copies of scored ones."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import TRAIN, VAL, make_split, write, write_yolo
from PIL import Image, ImageOps

from fbrt_bench.data.copies import find_copies
from fbrt_bench.data.datasets import Datasets
from fbrt_bench.data.groups import group_images
from fbrt_bench.data.holdout import hold_out
from fbrt_bench.data.locate import open_dataset
from fbrt_bench.spec.settings import Settings

HASHES = ["0123456789abcdef" * 2, "fedcba9876543210" * 2, "a" * 32]


def copies(path):
    val, train = map(open_dataset(Path(path)).read_split, ("val", "train"))
    return [(val.stems[a], train.stems[b]) for a, b in find_copies(val, train).tolist()]


def add(name, picture, split="train", **saving):
    path = Path("y/images", split, name)
    picture.save(path, **saving)
    write(Path("y/labels", split, f"{path.stem}.txt"), "0 0.5 0.5 0.9 0.9")


@pytest.fixture
def leaky(project):
    """Four kinds of copy, and a frame of the same place in which one car has moved."""
    pictures = [Image.open(path) for path in sorted(write_yolo(Path("y")).glob("images/val/*"))]
    add("same.png", pictures[0])
    add("saved.jpg", pictures[1], quality=60)
    add("resized.jpg", pictures[2].resize((640, 480), Image.Resampling.BICUBIC))
    add(f"DJI_1_jpg.rf.{HASHES[0]}.jpg", pictures[3].rotate(10), "val")
    add(f"DJI_1_jpg.rf.{HASHES[1]}.jpg", ImageOps.mirror(pictures[3]))
    pictures[3].paste((255, 255, 255), (40, 40, 46, 46))
    add("next-frame.png", pictures[3])


def test_each_kind_of_copy_is_found_and_a_similar_frame_is_not(leaky, cli):
    named = [(val[:5], train[:7]) for val, train in copies("y")]
    assert named == [("DJI_1", "DJI_1_j"), ("p0", "same"), ("p1", "saved"), ("p2", "resized")]
    listed = json.loads(cli("data check y --format json").stdout)["splits"]["val"]["problems"]
    assert sum("is a copy of it" in problem["cause"] for problem in listed) == 4


def test_a_training_leaves_them_out_and_the_caption_counts_them(leaky, cli, trainings):
    line = "tiny.yaml --data y --only Full --format json"
    caption = json.loads(cli(f"run {line} --measure accuracy").stdout)["caption"]
    assert "train (9 images, after leaving out 4 for copying scored images)" in caption
    assert trainings[0].train_split.stems == ("next-frame", *(f"p{n}" for n in range(8)))
    assert json.loads(cli(f"table {line}").stdout)["caption"] == caption


def test_a_result_that_was_trained_with_them_is_stale(leaky, cli, rows, monkeypatch):
    line = "tiny.yaml --data y --only Full"
    with monkeypatch.context() as earlier:
        earlier.setattr("fbrt_bench.data.datasets.find_copies", lambda *_: np.empty((0, 2), int))
        assert rows(f"run {line} --measure accuracy")["Full"]["seeds"] == 1
    row = rows(f"table {line}")["Full"]
    assert (row["ap"], row["seeds"]) == (None, 0)
    assert "read them differently" in row["note"]


def test_featureless_images_are_no_copies_of_each_other(project):
    write_yolo(Path("y"))
    for split, seed in (("train", 0), ("val", 1)):
        sea = np.random.default_rng(seed).normal(90, 4, (96, 96, 3))
        add("sea.png", Image.fromarray(sea.astype(np.uint8)), split)
    assert copies("y") == []


def test_a_split_that_has_nothing_else_stays_and_says_so(project, cli):
    shutil.rmtree(write_yolo(Path("y")) / "images/train")
    Path("y/images/train").mkdir()
    add("p0.png", Image.open("y/images/val/p0.png"))
    caption = json.loads(
        cli("run tiny.yaml --data y --only Full --measure accuracy --format json").stdout
    )["caption"]
    assert "1 of them copying scored images, which inflates AP" in caption


def test_an_official_split_stays_as_published(project, request):
    for kind, suffix in (("images", "jpg"), ("annotations", "txt")):
        shutil.copy(f"data/{VAL}/{kind}/000.{suffix}", f"data/{TRAIN}/{kind}/copy.{suffix}")
    assert len(Datasets().for_training(Path("data"), Settings())) == 8
    request.getfixturevalue("official")
    assert len(Datasets().for_training(Path("data"), Settings())) == 9


@pytest.mark.parametrize("group_by", ["auto", "image", "prefix"])
def test_roboflows_copies_stay_in_one_group(project, group_by):
    stems = tuple(f"frame{n // 3}.rf.{HASHES[n % 3]}" for n in range(30))
    split = make_split([[1, 1, 9, 9]] * 30, [0] * 30, range(30), images=30)
    split, dataset = (
        type(split)(**vars(split) | {"stems": stems}),
        open_dataset(write_yolo(Path("y"))),
    )
    assert group_images(dataset, split, group_by).of_image.tolist() == [n // 3 for n in range(30)]
    sources = [
        {stem[:6] for stem in part.stems} for part in hold_out(dataset, split, 0.3, group_by)
    ]
    assert all(sources)
    assert not sources[0] & sources[1]


def test_real_images_raise_no_false_alarm_and_their_copies_are_found(shared, project):
    assert copies(shared / "data/visdrone") == []
    originals = sorted((shared / "data/visdrone" / VAL / "images").iterdir())[::20]
    write_yolo(Path("y"))
    for number, picture in enumerate(map(Image.open, originals)):
        add(f"real{number}.jpg", picture, "val", quality=95)
        size, method = [((640, 640), "BILINEAR"), ((960, 540), "LANCZOS"), (picture.size, "BOX")][
            number % 3
        ]
        add(f"real{number}.jpg", picture.resize(size, Image.Resampling[method]), quality=60)
    assert copies("y") == [(f"real{n}",) * 2 for n in range(len(originals))]
