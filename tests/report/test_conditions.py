"""Columns, captions and `compare` state the conditions that were in effect."""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest
from helpers import VAL, write, write_project

from fbrt_bench import api

RUN = "run s.yaml --measure cost,accuracy"


@pytest.fixture(scope="module")
def _trained(tmp_path_factory, rows):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory := write_project(tmp_path_factory.mktemp("trained")))
        row = rows("run tiny.yaml --only Full --measure cost,accuracy")["Full"]
        shutil.copy(row["runs"][0]["weights"], "w.safetensors")
    return directory


@pytest.fixture(autouse=True)
def _project(_trained, tmp_path, monkeypatch, inline):
    monkeypatch.chdir(shutil.copytree(_trained, tmp_path / "copy"))


def write_rows(*variants, **suite):
    named = [{"name": "AB"[index], **row} for index, row in enumerate(variants)]
    defaults = {"extends": "tiny.yaml", "baseline": "A", "variants": named}
    write(Path("s.yaml"), json.dumps(defaults | suite))


def get_printed_latex(cli, line):
    lines = cli(line, "--format", "latex").stdout.splitlines()
    return " ".join(line for line in lines if not line.startswith("%"))


def test_weights_run_at_the_size_that_their_file_records(cli, rows):
    expected = rows("table tiny.yaml")["Full"]
    loaded = {"weights": "w.safetensors"}
    write_rows(loaded, loaded | {"eval": {"imgsz": 128}}, train={"imgsz": 128})
    for table in (rows(RUN), rows("table s.yaml")):
        assert [row["settings"]["eval.imgsz"] for row in table.values()] == [64, 128]
        assert (table["A"]["ap"], table["A"]["gflops"]) == (expected["ap"], expected["gflops"])
        assert table["B"]["gflops"] > 3 * expected["gflops"]
    assert rows("status s.yaml")["A"]["state"] == "done"
    assert "at 64 px" in get_printed_latex(cli, "table s.yaml --only A")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"conf": 0.25}, "conf=0.25"),
        ({"iou": 0.3}, "iou=0.3"),
        ({"imgsz": 128}, "Predicted at 128 px"),
        ({"max_dets": 2}, "at most 2 detections per image and class"),
    ],
)
def test_short_captions_and_figures_state_an_unusual_setting(cli, settings, expected):
    write_rows({}, eval={"conf": 0.001})
    assert expected not in get_printed_latex(cli, RUN)
    write_rows({}, eval={"conf": 0.001} | settings)
    assert expected in get_printed_latex(cli, RUN)
    note = api.plot("s.yaml", figure="tradeoff", x=["gflops"]).note
    assert expected in note
    assert "10 classes" in note


def test_compare_uses_the_cap_of_each_row(cli, rows):
    write_rows({}, {"eval": {"max_dets": 1}})
    table = rows(RUN)
    assert table["A"]["ap"] != table["B"]["ap"]
    compared = json.loads(cli("compare s.yaml A B --format json").stdout)
    overall = compared["parts"][0]
    assert (overall["a"], overall["b"]) == pytest.approx((table["A"]["ap"], table["B"]["ap"]))
    assert "at most 1 detections per image and class for B" in compared["caption"]


def test_a_column_has_the_cap_of_the_protocol_that_is_shown(cli):
    write_rows({}, {"eval": {"protocol": "yolov8"}}, columns=["eval.max_dets", "ap"])
    table = csv.DictReader(io.StringIO(cli(RUN, "--format", "csv").stdout))
    assert [row["eval.max_dets"] for row in table] == ["500", "300"]


def test_the_score_cut_of_predict_is_stated_wherever_its_output_is_used(cli, rows):
    predict = f"predict w.safetensors data/{VAL}/images --no-draw --format json"
    score = "score --data data --predictions predicted/predictions.json --format markdown"
    assert json.loads(cli(predict).stdout)["conf"] == 0.25
    assert json.loads(cli(predict, "--set", "eval.conf=0").stdout)["conf"] == 0
    assert "has no score under" not in cli(score).stdout
    detections = json.loads(Path("predicted/predictions.json").read_text())
    cut = [detection | {"score": 0.25 + detection["score"] / 2} for detection in detections]
    write(Path("predicted/predictions.json"), json.dumps(cut))
    assert "has no score under 0.25" in cli(score).stdout
    write_rows({"predictions": "predicted/predictions.json"})
    assert "has no score under 0.25" in rows(RUN)["A"]["note"]
