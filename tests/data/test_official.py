"""Telling the known datasets from data that only looks like them."""

import shutil
from pathlib import Path

import pytest
from helpers import VAL, write, write_aitod, write_uavdt, write_visdrone
from PIL import Image

from fbrt_bench.data.known import VISDRONE
from fbrt_bench.data.locate import location_of, open_dataset
from fbrt_bench.data.official import identify


def identified(path):
    dataset = open_dataset(path)
    found = identify(dataset, [dataset.read_split(name) for name in dataset.readers])
    assert (found.classes, found.protocols) == (dataset.classes, dataset.protocols)
    return found.name, found.title


@pytest.mark.parametrize("write_layout", [write_visdrone, write_uavdt, write_aitod])
def test_other_data_in_a_known_layout_has_its_folders_name(tmp_path, write_layout):
    assert identified(write_layout(tmp_path / "harbour")) == ("custom", "harbour")


def test_a_folders_name_does_not_make_it_official(tmp_path):
    assert "not recognised" in identified(write_visdrone(tmp_path / "VisDrone2019"))[1]


@pytest.fixture
def sample(shared, tmp_path):
    """Twelve of the real validation images."""
    for label in sorted((shared / "data/visdrone" / VAL / "annotations").iterdir())[::12]:
        write(tmp_path / "mine" / VAL / "annotations" / label.name, label.read_text())
        (tmp_path / "mine" / VAL / "images").mkdir(exist_ok=True)
        shutil.copyfile(
            *(r / f"images/{label.stem}.jpg" for r in (label.parents[1], tmp_path / "mine" / VAL))
        )
    return tmp_path / "mine"


def test_a_sample_is_recognised_also_converted_and_saved_again(sample, tmp_path):
    assert identified(sample) == ("visdrone", VISDRONE.title)
    split = open_dataset(sample).read_split("val")
    for index, path in enumerate(split.pictures.paths):
        write(tmp_path / f"yolo/images/val/{index}.jpg", image := Image.open(path))
        own, size = split.objects.take(split.objects.image == index), image.size * 2
        shares = (own.xywh + own.xywh[:, [2, 3, 2, 3]] * [0.5, 0.5, 0, 0]) / size
        lines = [
            f"{c} {' '.join(f'{v:.6f}' for v in box)}"
            for c, box in zip(own.label, shares, strict=True)
        ]
        write(tmp_path / f"yolo/labels/val/{index}.txt", "\n".join(reversed(lines)))
    write(tmp_path / "yolo/data.yaml", f"val: images/val\nnames: {list(VISDRONE.classes)}")
    assert identified(tmp_path / "yolo") == ("visdrone", f"{VISDRONE.title}, converted")


def test_a_sample_with_one_other_label_is_not(sample):
    label = next(Path(sample, VAL, "annotations").iterdir())
    label.write_text(f"{label.read_text()}\n5,5,20,20,1,4,0,0\n")
    assert identified(sample) == ("custom", "mine")


def test_a_foggy_copy_with_the_official_labels_is_not(sample):
    for path in Path(sample, VAL, "images").iterdir():
        Image.open(path).point(lambda level: 0.8 * level + 40).save(path)
    assert identified(sample) == ("custom", "mine")


def test_data_use_keeps_the_real_dataset_when_given_a_look_alike(official, cli, monkeypatch):
    monkeypatch.setenv("FBRT_BENCH_DATA", str(Path("datasets").absolute()))
    look_alike = write_visdrone(Path("mine"), large=False)
    cli("data use", look_alike)
    cli("data use data")
    assert "still refers to" in " ".join(cli("data use", look_alike, status=2).stderr.split())
    assert location_of("visdrone") == Path("data").resolve()
