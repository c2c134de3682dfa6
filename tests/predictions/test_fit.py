"""Numberings and box conventions, which are tested against the labels."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import scene_rows, write, write_coco, write_yolo

from fbrt_bench import api
from fbrt_bench.data.known import VISDRONE
from fbrt_bench.data.locate import open_dataset
from fbrt_bench.errors import BadInputError
from fbrt_bench.predictions import ids
from fbrt_bench.predictions.files import read_predictions
from fbrt_bench.predictions.fit import check_boxes
from fbrt_bench.spec.settings import Numbering

pytestmark = pytest.mark.usefixtures("project")
TRUTH = [(n, label, bbox) for n, _, rows in scene_rows("val", 4) for label, *bbox in rows]
TWELVE = ["ignored regions", *VISDRONE.classes, "others"]


def results(first=0, box=lambda *xywh: xywh, more=()):
    entries = [
        {"image_id": f"p{image}", "category_id": label + first, "bbox": box(*bbox), "score": 0.5}
        for image, label, bbox in [*TRUTH, *more]
    ]
    return write(Path("r.json"), json.dumps(entries))


def ap(data, predictions, protocol="coco", **options):
    return round(api.score(data, predictions, **options).scores[protocol].values["ap"], 6)


@pytest.mark.parametrize(("first", "more"), [(0, []), (1, [9]), (2, [-1, 9, 10])])
def test_categories_that_are_no_classes_shift_nothing(first, more):
    """A model of the ten classes, from 0 and from 1, and one of all twelve from 1."""
    write_coco(Path("c"), TWELVE, (1, 2, 3, 4, 0, *range(5, 12)))
    file = Path("c/annotations/instances_val2017.json")
    categories = [{"id": id_, "name": name} for id_, name in enumerate(TWELVE)]
    file.write_text(json.dumps(json.loads(file.read_text()) | {"categories": categories}))
    assert ap(file, results(first, more=[(0, label, [0, 0, 2, 2]) for label in more])) == 100


def test_a_submission_from_0_without_a_class_0_is_stopped():
    write_yolo(Path("y"))
    for image in range(4):
        own = [(*bbox, label) for n, label, bbox in TRUTH if n == image and label]
        write(Path(f"p/p{image}.txt"), "".join("{},{},{},{},0.9,{}\n".format(*r) for r in own))
    with pytest.raises(BadInputError, match=r"look shifted.* Pass --class-ids from0"):
        ap("y", "p")
    assert ap("y", "p", class_ids="from0") == 75


def test_a_shift_that_has_no_name_is_stopped():
    write_coco(Path("c"), [*"abcdef"], range(1, 7))
    with pytest.raises(BadInputError, match="one too high"):
        ap("c", results(2), class_ids="from1")


@pytest.mark.parametrize(
    ("box", "message"),
    [
        (lambda x, y, w, h: (x, y, x + w, y + h), "like corners"),
        (lambda x, y, w, h: (x + w / 2, y + h / 2, w, h), "like centres"),
        (lambda *xywh: [side / 96 for side in xywh], "like shares of the image"),
    ],
)
def test_another_box_convention_is_stopped(box, message):
    with pytest.raises(BadInputError, match=message):
        ap(write_yolo(Path("y")), results(box=box))


@pytest.mark.parametrize("seed", range(30))
def test_a_poor_detector_is_not_stopped(seed):
    rng, split = np.random.default_rng(seed), open_dataset(write_yolo(Path("y"))).read_split("val")
    found = read_predictions(results(), split, Numbering()).detections
    found = found.take(rng.random(len(found)) < rng.random() + 0.05)
    noise = rng.normal(0, rng.choice([0.5, 2, 6]), (len(found), 2))
    found = replace(found, xywh=found.xywh + np.pad(noise, ((0, 0), (0, 2))))
    guessed = np.where(rng.random(len(found)) < 0.3, found.label, rng.integers(4, size=len(found)))
    check_boxes(found, split, Path())
    read = ids.match_classes(
        replace(found, label=guessed), split, ids.class_schemes(split), str, ["from0"]
    )
    assert read.label.tolist() == guessed.tolist()


@pytest.mark.parametrize("detector", ["val137", "val137-leaf-n"])
def test_a_real_detector_passes_and_its_shifted_copy_does_not(shared, detector):
    split = open_dataset(shared / "data/visdrone").read_split("val")
    found = read_predictions(shared / "data/detections" / detector, split, Numbering()).detections
    found = found.where(found.label > 0)
    with pytest.raises(BadInputError, match="Pass --class-ids from0"):
        ids.match_classes(found, split, ids.submission_schemes(split), str, ["from1"])


@pytest.mark.parametrize("end", [" 0.9", " 1", " 0.9 17"], ids=["scores", "ones", "tracked"])
def test_ultralytics_text_files(end):
    for file in write_yolo(Path("y")).glob("labels/val/*"):
        write(Path("predict/labels", file.name), file.read_text().replace("\n", f"{end}\n"))
    assert ap("y", "predict") == ap(write_coco(Path("c")), "predict/labels") == 100


def test_its_rotated_boxes_are_read_as_upright_ones():
    for image in range(4):
        own = (
            (c, np.array([x, y, x + w, y, x + w, y + h, x, y + h]) / 96)
            for n, c, (x, y, w, h) in TRUTH
            if n == image
        )
        write(
            Path(f"p/p{image}.txt"), "\n".join(f"{c} {' '.join(map(str, b))} 0.5" for c, b in own)
        )
    assert ap(write_yolo(Path("y")), "p") == 100


@pytest.mark.parametrize("end", ["", " 17"], ids=["plain", "tracked"])
def test_without_scores_they_are_refused(end):
    write(Path("p/p0.txt"), f"0 0.5 0.5 0.1 0.1{end}\n")
    with pytest.raises(BadInputError, match=r"scores are missing.*save_conf=True"):
        ap(write_yolo(Path("y")), "p")


def test_repeated_labels_count_once_under_yolov8_and_are_mentioned():
    for file in write_yolo(Path("y")).glob("labels/val/*"):
        file.write_text(file.read_text() * 2)
    assert (ap("y", results(), "yolov8"), ap("y", "r.json") < 51) == (99.5, True)
    assert "repeats an earlier one" in api.score("y", "r.json").notes[0]


def test_a_file_of_many_pieces_reads_whole_and_names_a_late_fault(monkeypatch):
    monkeypatch.setattr("fbrt_bench.data.json_files._AT_ONCE", 7)
    assert ap(write_coco(Path("c")), results()) == 100
    entries = json.loads(Path("r.json").read_text())
    entries[30]["score"], entries[45] = "high", {"image_id": "p0"}
    with pytest.raises(BadInputError, match=r"(?s)\[30\]\.score.*\[45\]\.bbox"):
        ap("c", write(Path("r.json"), json.dumps(entries)))
