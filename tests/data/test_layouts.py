import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import write, write_aitod, write_coco, write_uavdt, write_yolo
from PIL import Image

from fbrt_bench.data import scenes
from fbrt_bench.data.cache import ImageCache
from fbrt_bench.data.known import VISDRONE
from fbrt_bench.data.locate import open_dataset
from fbrt_bench.errors import BadInputError

pytestmark = pytest.mark.usefixtures("project")
GT = Path("u/UAV-benchmark-MOTD_v1.0/GT")


def read(path, split="val"):
    return open_dataset(Path(path)).read_split(split)


def contents(split):
    return split.labels_digest, split.pictures.digest


def edit(path, change):
    content = json.loads(Path(path).read_text())
    change(content)
    Path(path).write_text(json.dumps(content))


@pytest.mark.parametrize("layout", [write_coco, write_yolo])
def test_own_data_gives_the_scenes_that_it_was_made_from(layout):
    split, source = read(layout(Path("d"))), scenes.open_scenes().read_split("val")
    assert split.classes == source.classes
    for image, stem in enumerate(split.stems):
        found, made = (
            s.objects.take(s.objects.image == i)
            for s, i in ((split, image), (source, int(stem[1:])))
        )
        np.testing.assert_allclose(found.xywh, made.xywh, atol=1e-9)
        assert found.label.tolist() == made.label.tolist()
        assert (split.pictures.read(image) == source.pictures.read(int(stem[1:]))).all()


@pytest.mark.parametrize(
    ("images", "file"),
    [
        ("val2017", "annotations/instances_val2017.json"),
        ("val", "annotations/small_val_v1_1.0.json"),
        ("val/images", "annotations/val.json"),
        ("valid", "valid/_annotations.coco.json"),
        ("images", "annotations.json"),
    ],
)
def test_coco_in_each_usual_arrangement(images, file):
    clean = contents(read(write_coco(Path("c"))))
    root = Path("outer/mes données")
    shutil.copytree("c/images/val", root / images)
    text = Path("c/annotations/instances_val2017.json").read_text()
    write(root / file, "\ufeff" + text)
    write(root / "annotations/captions_val2017.json", "{}")
    assert contents(read(root)) == contents(read(root / file)) == contents(read("outer")) == clean


def test_two_versions_of_a_split_are_not_guessed_between():
    folder = write_aitod(Path("a")) / "annotations"
    for name in ("trainval", "test"):
        shutil.copy(folder / f"aitod_{name}_v1.json", folder / f"aitodv2_{name}.json")
    with pytest.raises(BadInputError, match="could be split 'test'"):
        open_dataset(Path("a"))
    second = open_dataset(folder / "aitodv2_test.json")
    assert (second.title, sorted(second.readers)) == ("AI-TOD-v2", ["test", "trainval"])


def test_splits_that_number_their_classes_differently_agree():
    clean = read(write_coco(Path("c")), "train").labels_digest
    write_coco(Path("c"), ids=(4, 3, 2, 1), files={"train": "instances_train2017.json"})
    assert read("c", "train").labels_digest == clean


def test_a_conversion_of_visdrone_leaves_out_ignored_regions_and_others():
    names = ["ignored regions", *VISDRONE.classes, "others"]
    dataset = open_dataset(write_coco(Path("c"), names, range(12)))
    assert (dataset.classes, dataset.protocols) == (
        VISDRONE.classes,
        ("coco", "yolov8", "ultralytics"),
    )
    assert set(dataset.read_split("val").objects.label) == {0, 1, 2}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["annotations"][2].update(image_id=1), r"annotations\[2\]: its image_id"),
        (lambda c: c["annotations"][2].update(category_id=1), r"annotations\[2\]: its category"),
        (lambda c: c["annotations"][2].update(bbox=[1, 1, -1, 1]), r"annotations\[2\]: a side"),
        (lambda c: c["annotations"][2].pop("bbox"), r"annotations\[2\]\.bbox: Field required"),
        (lambda c: c["images"][1].update(id=50), "2 images have the id 50"),
        (
            lambda c: c["images"][1].update(width=48),
            "is 96x96 when upright, but is annotated as 48x96",
        ),
        (lambda c: c["categories"][1].update(name="car"), "share an id or a name"),
        (lambda c: c.pop("images"), "images: Field required"),
    ],
)
def test_broken_coco_files(change, message):
    edit(write_coco(Path("c")) / "annotations/instances_val2017.json", change)
    with pytest.raises(BadInputError, match=message):
        ImageCache(read("c"), 64)


@pytest.mark.parametrize(
    "text",
    [
        "train: images/train\nval: images\\val",
        "path: ../y\ntrain: [images/train]\nval: [images/val/]",
        "train: ../images/train\nval: ../images/val\ntest:",
        "train: images/train\nval: val.txt",
    ],
)
def test_yolo_files_as_tools_write_them(text):
    clean = contents(read(write_yolo(Path("y"))))
    write(Path("y/val.txt"), "".join(f"./images/val/p{n}.png\r\n" for n in range(4)))
    write(Path("y/labels/val/classes.txt"), "car")
    write(Path("y/mine.yml"), f"{text}\nnames: {{3: tank, 0: car, 1: truck, 2: pool}}")
    split = read("y/mine.yml")
    assert (contents(split), split.problems) == (clean, [])


def test_the_folder_of_a_yolo_split_chooses_it():
    assert open_dataset(write_yolo(Path("y")) / "images/train").chosen_split == "train"


def test_yolo_labels_follow_an_image_once_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    Path(write_yolo(Path("y")), "images/val/p0.png").unlink()
    Image.new("L", (200, 100)).save("y/images/val/p0.JPG", exif=exif)
    write(Path("y/labels/val/p0.txt"), "2 0.5 0.5 0.5 0.5")
    assert read("y").objects.xywh[0].tolist() == [25, 50, 50, 100]


def test_unpaired_yolo_files_are_reported(cli):
    Path(write_yolo(Path("y")), "labels/val/p1.txt").rename("y/labels/val/gone.txt")
    log = cli("run tiny.yaml --data y --only Full --measure accuracy").stderr
    assert "p1.png: it has no label file" in log
    assert "gone.txt: it has no image" in log


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("4 .5 .5 .1 .1", "class must be a whole number from 0 to 3"),
        ("0 48 48 10 10", "outside 0 to 1"),
        ("0 .1 .1 .2 .1 .2 .2 .3", "expected 5 fields and found 8"),
        ("0 0,5 0,5 0,1 0,1", "a comma could be a decimal point"),
    ],
)
def test_broken_yolo_rows(row, message):
    write(write_yolo(Path("y")) / "labels/val/p2.txt", f"0 .5 .5 .1 .1\n{row}")
    with pytest.raises(BadInputError, match=rf"p2\.txt, line 2: .*{message}"):
        read("y")


def test_uavdt_leaves_out_frames_after_the_last_label_but_not_empty_ones_before():
    write_uavdt(Path("u"))
    write(GT / "M0101_gt_whole.txt", "5,1,1,2,3,4,1,1,3\n2,1,5,6,7,8,1,1,1\n")
    split = read("u", "train")
    assert (len(split), split.unlabelled[0], len(split.unlabelled)) == (5, "M0101_img000006", 3)
    assert (split.objects.image.tolist(), split.objects.label.tolist()) == ([1, 4], [0, 2])
    assert split.place(0).endswith("M0101_gt_whole.txt, line 2")


def test_uavdt_as_tracking_copies_keep_it():
    clean = contents(read(write_uavdt(Path("u")), "test"))
    assert contents(read("u/UAV-benchmark-M", "test")) == clean
    shutil.copytree("u/UAV-benchmark-M/M0203", "copy/M0203/img1")
    for kind in ("whole", "ignore"):
        write(Path(f"copy/M0203/gt/gt_{kind}.txt"), (GT / f"M0203_gt_{kind}.txt").read_text())
    assert contents(read("copy", "test")) == clean
    Path("copy/M0203/gt/gt_ignore.txt").unlink()
    with pytest.raises(BadInputError, match=r"gt_ignore\.txt: this file is missing"):
        read("copy", "test")


def test_the_file_that_is_given_is_scored_unless_it_is_for_training():
    files = {name: f"{name}.json" for name in ("train", "val", "test")}
    folder = write_coco(Path("test_1"), files=files) / "annotations"
    assert [open_dataset(folder / file).eval_split for file in files.values()] == [
        "val",
        "val",
        "test",
    ]
    assert open_dataset((folder / "val.json").rename("test_1/gt.json")).chosen_split == "val"
