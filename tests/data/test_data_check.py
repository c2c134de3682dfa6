import csv
import json
import shutil
import tarfile
from pathlib import Path

import pytest
from helpers import TRAIN, VAL, write, write_aitod, write_coco, write_uavdt

from fbrt_bench.data.layouts import uavdt


@pytest.fixture
def splits(cli):
    return lambda *more, **status: json.loads(
        cli("data check --format json", *more, **status).stdout
    )["splits"]


def unpacked(archive, folder):
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")
    return folder


def test_all_of_visdrones_training_annotations(shared, splits, tmp_path):
    found = splits(unpacked(shared / "data/visdrone-train-annotations.tar.xz", tmp_path))["train"]
    assert (found["images"], found["boxes"], found["complete"]) == (6471, 343_205, True)
    assert (found["missing_images"], found["most_boxes_in_an_image"]) == (6471, 902)
    assert sum("no area" in problem["cause"] for problem in found["problems"]) == 1


def test_all_of_uavdts_annotations(shared, splits, tmp_path):
    train, test = splits(unpacked(shared / "data/uavdt/annotations.tar.xz", tmp_path)).values()
    assert (train["images"], train["labelled_images"], test["images"]) == (24_143, 23_829, 16_592)
    assert (train["boxes"] + test["boxes"], train["complete"], test["complete"]) == (
        798_795,
        True,
        True,
    )
    rows = csv.DictReader((shared / "data/uavdt/sequences.csv").read_text().splitlines())
    assert {row["sequence"] for row in rows if row["split"] == "test"} == uavdt.TEST_SEQUENCES


def test_a_fifth_of_real_boxes_hold_no_cell(shared, splits):
    found = splits(shared / "data/visdrone" / VAL)
    assert (list(found), found["val"]["boxes"], found["val"]["complete"]) == (
        ["val"],
        10_122,
        False,
    )
    assert found["val"]["unassignable"]["8"] == pytest.approx(20, abs=2)


def test_histograms_and_the_share_of_boxes_too_small(project, splits):
    for path in Path("data", VAL, "annotations").iterdir():
        path.write_text("")
    rows = ["4,4,8,8,1,4,0,0", "3,3,2,2,1,4,0,0", "0,0,40,40,1,1,0,0", "1,1,2,2,1,1,0,0"]
    write(Path("data", VAL, "annotations/000.txt"), "\n".join(rows))
    found = splits("data", "--imgsz", 96)["val"]
    assert {name: count for name, count in found["classes"].items() if count} == {
        "pedestrian": 2,
        "car": 2,
    }
    assert list(found["sizes"].values()) == [2, 1, 0, 1, 0, 0]
    assert found["unassignable"] == {"4": 25, "8": 50}


def test_a_sample_is_called_one(shared, cli):
    text = " ".join(cli("data check --split val", shared / "data/visdrone").stdout.split())
    assert "val is not the complete official split, which has 548 labelled images" in text


def test_every_problem_is_listed_with_its_place(project, splits):
    folder = Path("data", TRAIN)
    rows = ["1,1,5,5,1,4,0,0", "1,1,5", "1,1,5,5,1,4,0,0", "1,1,5,0,1,4,0,0", "500,1,5,5,1,4,0,0"]
    write(folder / "annotations/000.txt", "\n".join([*rows, "1,1,5,5,1,14,0,0"]))
    (folder / "annotations/001.txt").unlink()
    (folder / "images/002.jpg").unlink()
    (folder / "images/003.jpg").write_bytes((folder / "images/003.jpg").read_bytes()[:-900])
    write(folder / "images/004.jpg", "text")
    found = splits("data", "-o", "sheet.png", status=1)
    listed = {(Path(p["where"]).name, p["severity"]) for p in found["train"]["problems"]}
    errors = {"000.txt, line 2", "000.txt, line 6", "001.jpg", "003.jpg", "004.jpg"}
    warnings = {"000.txt, line 3", "000.txt, line 4", "000.txt, line 5", "002.jpg"}
    assert listed == {(e, "error") for e in errors} | {(w, "warning") for w in warnings}
    assert found["val"]["problems"] == []
    assert Path("sheet.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("form", ["rich", "markdown", "latex", "csv"])
def test_every_format(project, cli, form):
    assert "swimming-pool" in cli("data check", write_aitod(Path("a")), "--format", form).stdout


@pytest.mark.parametrize(("name", "words"), [("uavdt", "UAV-benchmark-M.zip"), ("aitod", "xView")])
def test_get_says_what_to_fetch_and_where_to_put_it(project, cli, monkeypatch, name, words):
    monkeypatch.setenv("FBRT_BENCH_DATA", "home")
    advice = cli("data get", name, status=1).stderr
    assert words in advice
    assert str(Path("home", name)) in advice
    {"uavdt": write_uavdt, "aitod": write_aitod}[name](Path("home", name))
    assert cli("data get", name).stdout.strip() == str(Path("home", name))


def test_a_location_is_remembered(project, cli, splits, monkeypatch):
    monkeypatch.setenv("FBRT_BENCH_DATA", str(project / "home"))
    assert "data use PATH" in cli("data check visdrone", status=2).stderr
    cli("data use data")
    assert "not one of them" in cli("data use", write_coco(Path("c")), status=2).stderr
    monkeypatch.chdir("c")
    assert splits("visdrone")["val"]["images"] == 4
    shutil.rmtree(project / "data")
    assert str(project / "data") in cli("data check visdrone", status=2).stderr


def test_a_coco_file_states_the_sizes_of_missing_images(project, splits):
    before = splits(write_coco(Path("c")), "--imgsz", 64)["val"]["unassignable"]
    shutil.rmtree("c/images")
    assert splits("c", "--imgsz", 64)["val"]["unassignable"] == before != {"4": 0, "8": 0}


def test_a_split_that_run_would_refuse_as_empty_is_an_error(project, splits):
    for path in Path("data", VAL, "annotations").iterdir():
        path.write_text("")
    [problem] = splits("data", status=1)["val"]["problems"]
    assert "no objects" in problem["cause"]
