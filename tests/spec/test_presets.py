from typing import get_args

import pytest
from helpers import write_suite

from fbrt_bench import api
from fbrt_bench.measure.cost import count_size
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.presets import PRESETS, PresetName
from fbrt_bench.spec.settings import TrainSettings

YOLOV8 = {"rr": False, "fcm": False, "mkp": False}


def models(*overrides):
    [suite] = api.load("s.yaml", options=api.Options(overrides=overrides))
    return {variant.name: variant.settings.model for variant in suite.variants}


def test_every_preset_has_a_name_that_editors_know():
    assert set(get_args(PresetName)) == set(PRESETS)


def test_a_preset_and_its_settings_are_one_model_in_keys_and_records():
    named = ModelSettings(preset="YOLOv8", scale="n")
    assert named == ModelSettings(scale="n", **YOLOV8)
    assert named.changed() == {"scale": "n", **YOLOV8}


def test_a_given_setting_wins_over_a_preset_even_if_it_is_the_default():
    model = ModelSettings(preset="yolov8", rr=True)
    assert (model.rr, model.fcm) == (True, False)
    assert ModelSettings(**model.changed()) == model


@pytest.mark.parametrize("scale", "nsmlx")
def test_our_own_presets_are_within_fbrt_yolos_gflops_at_every_scale(scale):
    fbrt, wide, slim = (
        count_size(ModelSettings(preset=f"{name}-yolo", scale=scale), 10, 640)["gflops"]
        for name in ("fbrt", "wide", "slim")
    )
    assert 0.95 * fbrt < wide <= fbrt
    assert slim < 0.72 * fbrt


@pytest.mark.parametrize(
    ("given", "width"),
    [({}, 0.45), ({"scale": "M"}, 0.7), ({"scale": "n"}, 0.25), ({"scale": "m", "width": 1}, 1)],
)
def test_a_presets_width_follows_the_scale_unless_it_is_given(given, width):
    assert ModelSettings(preset="wide-yolo", **given).multipliers.width == width


def test_the_suite_for_the_full_data_has_the_short_runs_models_and_the_papers_recipe():
    full, *short = api.load("full", "table5-fast", "beyond")
    assert {row.settings.model for row in full.variants} == {
        row.settings.model for suite in short for row in suite.variants
    }
    assert {row.settings.train for row in full.variants} == {TrainSettings()}
    assert {suite.seeds for suite in (full, *short)} == {(0, 1, 2)}


def test_a_rows_preset_replaces_the_suites_as_a_whole(project):
    own = {"name": "B", "model": {"preset": "fbrt-yolo"}}
    write_suite({"name": "A"}, own, model={"preset": "yolov8", "scale": "n"})
    assert models() == {"A": ModelSettings(scale="n", **YOLOV8), "B": ModelSettings(scale="n")}


def test_the_command_line_and_a_matrix_take_a_preset(project):
    write_suite({"name": "A"})
    assert not models("model.preset=yolov8")["A"].mkp
    write_suite(matrix={"model.preset": ["yolov8", "fbrt-yolo"]})
    found = {name: model.mkp for name, model in models().items()}
    assert found == {"preset=yolov8": False, "preset=fbrt-yolo": True}


def test_a_table_names_a_preset_only_for_a_row_that_is_that_model(project, rows):
    write_suite(
        {"name": "Written out", "model": YOLOV8},
        {"name": "Changed", "model": {"preset": "yolov8", "rr": True}},
        {"name": "Default"},
    )
    found = [row["settings"]["model.preset"] for row in rows("table s.yaml").values()]
    assert found == ["yolov8", None, "fbrt-yolo"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"preset": "yolo8"}, "'yolov8'"),
        ({"preset": ["yolov8"]}, "model.preset"),
        ({"preset": "yolov8", "detector": "yolov5n"}, "model.preset has no effect on yolov5n"),
    ],
)
def test_a_bad_preset_is_refused(project, cli, model, message):
    write_suite({"name": "A", "model": model})
    assert message in cli("show s.yaml", status=2).stderr
