import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from helpers import (
    VAL,
    scene_rows,
    write,
    write_aitod,
    write_coco,
    write_uavdt,
    write_visdrone,
    write_yolo,
)
from processes import imported_by

from fbrt_bench import api

IDS = (3, 7, 8, 20)


@pytest.fixture
def score(cli):
    def run(data, predictions, *more):
        line = "score --format json --data", data, "--predictions", predictions, *more
        return json.loads(cli(*line).stdout)

    return run


@pytest.fixture
def refusal(cli):
    return lambda data, path, *more: (
        cli("score --data", data, "--predictions", path, *more, status=2).stderr
    )


def assert_matches(found, expected):
    for protocol in expected.keys() & {"coco", "aitod", "visdrone", "yolov8"}:
        figures = {key: found[protocol][key] for key in expected[protocol]}
        assert figures == pytest.approx(
            expected[protocol], abs=0.05 if protocol == "yolov8" else 1e-3
        )


def test_reference_scores_on_137_images(shared, score):
    expected = json.loads((shared / "reference/scores.json").read_text())["val137"]
    inputs = shared / expected["data"], shared / expected["predictions"]
    usual = score(*inputs)
    assert list(usual) == ["coco", "visdrone", "yolov8", "ultralytics"]
    assert_matches(usual | score(*inputs, "--protocol", "aitod"), expected)
    capped = score(*inputs, "--max-dets", 100, "--protocol", "coco")
    assert_matches(capped, {"coco": expected["coco with a cap of 100"]})


def test_reference_scores_on_548_images(shared, score, tmp_path):
    expected = json.loads((shared / "reference/scores.json").read_text())["val548"]
    with tarfile.open(shared / "data/val548.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    found = score(tmp_path / "val548/annotations.json", tmp_path / "val548/detections")
    assert (list(found), found["coco"]["max_dets"]) == (["coco", "yolov8", "ultralytics"], 500)
    assert_matches(found, expected)
    assert score(tmp_path / "val548", tmp_path / "val548/detections") == found


@pytest.fixture
def project(project):
    """With only the scenes' own objects."""
    write_visdrone(project / "data", large=False)
    return project


def truth():
    """(image, label, bbox) of the four validation scenes."""
    return [
        (index, label, bbox) for index, _, rows in scene_rows("val", 4) for label, *bbox in rows
    ]


def submission(folder, stem="{:03}", first=1, line="{},{},{},{},0.9,{},-1,-1\n"):
    for image in range(4):
        lines = [line.format(*bbox, label + first) for i, label, bbox in truth() if i == image]
        write(Path(folder, f"{stem.format(image)}.txt"), "".join(lines))
    return folder


def results(image_id, category_id, keep=lambda label: True, path="r.json"):
    entries = [
        {"image_id": image_id(image), "category_id": category_id(label), "bbox": bbox, "score": 0.5}
        for image, label, bbox in truth()
        if keep(label)
    ]
    return write(Path(path), json.dumps(entries))


def test_score_needs_no_torch_and_prints_a_table(project):
    output, modules = imported_by("score", "--data", "data", "--predictions", submission("p"))
    assert not modules & {"torch", "cv2", "matplotlib", "pandas"}
    assert ["AP", "100.00", "100.00", "99.50", "99.50"] in [
        line.split() for line in output.splitlines()
    ]
    assert "on data, val (4 images)" in " ".join(output.split())


@pytest.mark.parametrize(
    "line",
    [
        "{} {} {} {} 0.9 {} -1 -1 \n",
        "{}, {}, {}, {}, 9e-1, {}.0, -1, -1,\r\n\r\n",
        "{},{},{},{},90,{}\n",
        '"{}";"{}";"{}";"{}";"0.9";"{}"\n',
    ],
)
def test_submissions_as_people_write_them(project, score, line):
    clean = score("data", submission("clean"))
    submission("odd/ré sultats", line=line)
    write(Path("odd/ré sultats/._000.txt"), "\0")
    write(Path("odd/__MACOSX/._000.txt"), "\0")
    first = Path("odd/ré sultats/000.txt")
    first.with_suffix(".TXT").write_bytes(b"\xef\xbb\xbf" + first.read_bytes())
    first.unlink()
    for figures in clean.values() if ",90," in line else ():
        figures["threshold"] = 90
    assert score("data", "odd") == score("data", shutil.make_archive("z", "zip", "odd")) == clean


def test_a_missing_file_is_an_image_without_detections(project, cli, score):
    Path(submission("p"), "001.txt").write_text("")
    empty = score("data", "p")
    Path("p/001.txt").unlink()
    assert score("data", "p") == empty
    assert empty["coco"]["ap"] < 90
    assert "1 of the 4 images have no detections" in cli("score --data data --predictions p").stderr


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("001", "\n1,1,nan,5,0.5,1,-1,-1", "001.txt, line 2: a value is not finite"),
        ("001", "\n1,1,5,5,0.5,12,-1,-1", "001.txt, line 2: there is no class 12"),
        ("001", "1,1,-5,5,0.5,1,-1,-1", "line 1: a side is negative"),
        ("001", "3 0.5 0.5 0.1 0.1 0.87", "line 1: the category must be a whole number"),
        ("001", "x,y,w,h,score,category", "line 1: could not convert"),
        ("001", "1 1 5 5 0,5 1", "line 1: a comma could be a decimal point"),
        ("other", "", "other.txt: split 'val' has no image 'other'"),
    ],
)
def test_a_bad_submission_names_the_place(project, refusal, file, text, message):
    write(Path(submission("p"), f"{file}.txt"), text)
    assert message in refusal("data", "p")


def test_classes_from_0_are_not_guessed(project, score, refusal):
    submission("p", first=0)
    assert "--class-ids from1 or from0" in refusal("data", "p")
    assert score("data", "p", "--class-ids", "from0")["coco"]["ap"] == pytest.approx(100)
    assert "look shifted" in refusal("data", "p", "--class-ids", "from1")


def test_coco_results_need_no_images(project, score):
    shutil.rmtree(write_coco(Path("c")) / "images")
    found = score("c", results(lambda image: 50 - image, IDS.__getitem__))["coco"]
    assert (found["ap"], found["max_dets"]) == (pytest.approx(100), 100)
    assert list(found["classes"]) == ["car", "truck", "pool", "tank"]
    assert score("c/annotations/instances_val2017.json", "r.json")["coco"] == found


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("layout", [write_coco, write_yolo])
def test_ultralytics_predictions_of_either_version(project, score, refusal, layout, first):
    data = layout(Path("d"))
    assert score(data, results("p{}".format, first.__add__))["coco"]["ap50"] == pytest.approx(100)
    results("p{}".format, first.__add__, keep=lambda label: label in (1, 2))
    assert "Pass --class-ids from0 or from1" in refusal(data, "r.json")
    classes = score(data, "r.json", "--class-ids", f"from{first}")["coco"]["classes"]
    assert [round(figures["ap50"]) for figures in classes.values()] == [0, 100, 100, 0]


def test_numbers_that_could_be_ids_or_names_are_not_guessed(project, score, refusal):
    file = write_coco(Path("c")) / "annotations/instances_val2017.json"
    content = json.loads(file.read_text())
    for index, image in enumerate(content["images"]):
        image["file_name"] = f"{47 + index:06}.png"
    file.write_text(json.dumps(content))
    results(lambda image: 47 + image, IDS.__getitem__)
    assert "Pass --image-ids dataset or name" in refusal("c", "r.json")
    assert score("c", "r.json", "--image-ids", "name")["coco"]["ap"] == pytest.approx(100)
    assert score("c", "r.json", "--image-ids", "dataset")["coco"]["ap"] < 20


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"score": float("nan")}, "r.json, [5].score: Input should be a finite number"),
        ({"bbox": [1, 2, 3]}, "r.json, [5].bbox"),
        ({"bbox": [1, 2, -3, 4]}, "r.json, [5]: a side is negative"),
        ({"category_id": 9}, "r.json, [5]: there is no class 9"),
        ({"image_id": 99}, "r.json, [5]: split 'val' has no image 99"),
    ],
)
def test_bad_results_name_the_entry(project, refusal, change, message):
    entries = json.loads(results(lambda image: 50 - image, IDS.__getitem__).read_text())
    entries[5] |= change
    Path("r.json").write_text(json.dumps(entries))
    assert message in refusal(write_coco(Path("c")), "r.json")


def test_no_results_score_zero(project, score):
    found = score("data", write(Path("r.json"), "[]"))
    assert [figures["ap"] for figures in found.values()] == [0, 0, 0, 0]


@pytest.mark.parametrize("flag", ["iscrowd", "ignore"])
def test_crowds_and_ignored_objects_count_neither_way(project, score, flag):
    boxes = [[0, 0, 40, 40], [50, 0, 10, 10], [70, 0, 10, 10]]
    entries = [{"id": n, "image_id": 0, "category_id": 0, "bbox": b} for n, b in enumerate(boxes)]
    marked = [entries[0] | {"area": 500}, *(e | {"iscrowd": 0, flag: 1} for e in entries[1:])]
    content = {"images": [{"id": 0}], "categories": [{"id": 0, "name": "a"}], "annotations": marked}
    write(Path("truth.json"), json.dumps(content))
    write(Path("r.json"), json.dumps([entries[0] | {"score": 0.1}, entries[1] | {"score": 0.9}]))
    found = score("truth.json", "r.json")["coco"]
    assert (found["ap"], found["ap_s"], found["ap_m"]) == pytest.approx((100, 100, None))


def test_the_cap_covers_the_most_crowded_class(project, score):
    entries = [{"image_id": 1, "category_id": 1, "bbox": [20 * n, 0, 9, 9]} for n in range(150)]
    content = {
        "images": [{"id": 1}],
        "categories": [{"id": 1, "name": "a"}],
        "annotations": entries,
    }
    write(Path("r.json"), json.dumps([entry | {"score": 1} for entry in entries]))
    found = score(write(Path("truth.json"), json.dumps(content)), "r.json")["coco"]
    assert (found["max_dets"], found["ap"]) == (150, pytest.approx(100))


def test_aitod_classes_are_matched_by_name(project, score):
    found = score(write_aitod(Path("a")), results(lambda image: 50 - image, int))
    assert list(found) == ["coco", "aitod", "yolov8", "ultralytics"]
    assert (found["aitod"]["max_dets"], found["aitod"]["ap_t"]) == (1500, pytest.approx(100))
    present = [name for name, figures in found["aitod"]["classes"].items() if figures["ap"]]
    assert present == ["storage-tank", "ship", "vehicle", "person"]


def test_uavdt_toolkit_files_have_only_their_own_protocol(project, score, refusal):
    lines = [f"{image + 1},-1,{x},{y},{w},{h},0.5,1,-1\n" for image, _, (x, y, w, h) in truth()]
    write(Path("p/M0203.txt"), "".join(lines) + "2,-1,201,1,48,48,0.9,1,-1\n")
    data = write_uavdt(Path("u"))
    assert {key: value["ap"] for key, value in score(data, "p").items()} == {"uavdt": 100}
    assert "needs classes" in refusal(data, "p", "--protocol", "coco")
    write(Path("p/M0203.txt"), "".join(lines) + "2,-1,200,1,48,48,0.9,1,-1\n")
    assert score(data, "p/M0203.txt")["uavdt"]["ap"] < 100
    write(Path("p/M0203.txt"), "9,-1,1,1,5,5,0.9,1,-1\n")
    assert "M0203.txt, line 1: split 'test' has no image" in refusal(data, "p")


def test_detections_on_unlabelled_frames_are_not_false(project):
    write(Path("p/M0101.txt"), "8,-1,1,1,5,5,0.9,1,-1\n")
    report = api.score(write_uavdt(Path("u")), "p", split="train")
    assert report.detections == 0
    assert any("1 detections on unlabelled frames" in note for note in report.notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--protocol visdrone", "needs VisDrone2019-DET in its original layout"),
        ("--protocol uavdt", "needs UAVDT in its original layout"),
        ("--protocol cocco", "Did you mean 'coco'?"),
        ("--split dev", "no split 'dev', only train, val"),
        ("--max-dets 0", "--max-dets is 0"),
        ("--class-ids 1", "--class-ids is"),
    ],
)
def test_bad_options(project, refusal, options, message):
    assert message in refusal(write_yolo(Path("y")), submission("p", "p{}"), *options.split())


def test_the_training_split_is_never_scored_unasked(project, refusal):
    shutil.rmtree(Path("data", VAL))
    assert "no split 'val'" in refusal("data", submission("p"))


def test_without_images_only_the_visdrone_protocol_is_refused(project, score, refusal):
    shutil.rmtree(Path("data", VAL, "images"))
    assert "needs each image's size" in refusal("data", submission("p"))
    assert score("data", "p", "--protocol", "coco")["coco"]["ap"] == pytest.approx(100)


def test_a_suite_scores_a_file_beside_its_own_rows(project, cli, rows, score):
    with Path("tiny.yaml").open("a") as suite:
        suite.write(
            f"  - {{name: Theirs, predictions: {submission('p', first=0)}, class_ids: from0}}"
        )
    line = "run tiny.yaml --only Full --only Theirs"
    table = rows(line)
    theirs = table["Theirs"]
    assert (theirs["ap"], theirs["params"], theirs["fps"]) == (pytest.approx(100), None, None)
    assert theirs["protocols"].keys() == {"coco", "visdrone", "yolov8", "ultralytics"}
    assert "Scored from p" in theirs["note"]
    assert table["Full"]["speed"]["end_to_end"]
    assert rows("table tiny.yaml")["Theirs"] == theirs
    cli("check tiny.yaml --baseline b.json --update --only Theirs")
    Path("p/000.txt").write_text("")
    assert rows("table tiny.yaml")["Theirs"]["ap"] is None
    assert rows(line)["Theirs"]["ap"] < 90
    assert "regressed" in cli("check tiny.yaml --baseline b.json", status=1).stdout


@pytest.mark.parametrize(
    ("layout", "protocols"),
    [
        (lambda _: "data", {"coco", "visdrone", "yolov8", "ultralytics"}),
        (write_uavdt, {"coco", "uavdt", "yolov8", "ultralytics"}),
        (write_aitod, {"coco", "aitod", "yolov8", "ultralytics"}),
        (write_coco, {"coco", "yolov8", "ultralytics"}),
        (write_yolo, {"coco", "yolov8", "ultralytics"}),
    ],
)
def test_each_layout_trains_and_its_predictions_are_written_in_each_format(
    project, cli, rows, layout, protocols
):
    from fbrt_bench.data.locate import open_dataset
    from fbrt_bench.predictions.files import read_predictions
    from fbrt_bench.spec.settings import Numbering

    data = layout(Path("d"))
    options = f"tiny.yaml --only Full --data {data} --set train.ignored_regions=exclude"
    assert "Use `run` first" in cli(f"predictions {options} -o p.json", status=2).stderr
    row = rows(f"run {options} --measure accuracy")["Full"]
    assert row["protocols"].keys() == protocols
    assert row["data"]["splits"]["train"]["images"] == (6 if layout is write_uavdt else 8)
    assert rows(f"table {options}")["Full"]["ap"] == row["ap"]

    dataset = open_dataset(Path(data))
    split = dataset.read_split(dataset.eval_split)
    stored = read_predictions(next(Path("results/predictions").glob("*.s*")), split, Numbering())
    assert len(stored.detections) > 100
    for name in ("p.json", "p.zip"):
        cli(f"predictions {options} -o {name}")
        written = read_predictions(Path(name), split, Numbering()).detections
        assert written.ranked().contents == stored.detections.contents
    assert len(zipfile.ZipFile("p.zip").namelist()) == 4
