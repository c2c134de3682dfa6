"""A row is what its labels say: precedence, settings without effect, and an ablation's ticks."""

import pytest

from fbrt_bench import api
from fbrt_bench.errors import BadInputError
from fbrt_bench.spec.model import ModelSettings

YOLOV8_N = {"scale": "n", "rr": False, "fcm": False, "mkp": False}


def load_models(suite, **options):
    [loaded] = api.load(suite, options=api.Options(**options))
    return {variant.name: variant.settings.model for variant in loaded.variants}


def build_model(**settings):
    return ModelSettings(scale="n", **settings).effective()


@pytest.mark.parametrize(
    "suite_model",
    [
        YOLOV8_N,
        {"scale": "n", "preset": "wide-yolo"},
        {"scale": "n", "attention": "se", "width": 1},
    ],
)
def test_a_rows_preset_wins_over_the_suites_model(suite_model):
    variants = [{"name": "Base"}, {"name": "A", "model": {"preset": "fbrt-yolo"}}]
    assert load_models({"model": suite_model, "variants": variants})["A"] == build_model()


def test_a_preset_wins_in_a_matrix_in_a_child_suite_and_in_set(tmp_path):
    matrix = {"variants": [{"name": "A"}], "matrix": {"model.preset": ["fbrt-yolo"]}}
    assert load_models({"model": YOLOV8_N, **matrix})["preset=fbrt-yolo"] == build_model()
    (tmp_path / "base.yaml").write_text("model: {scale: n, mkp: false}\nvariants: [{name: A}]")
    (tmp_path / "child.yaml").write_text("extends: base.yaml\nmodel: {preset: fbrt-yolo}")
    assert load_models(tmp_path / "child.yaml") == {"A": build_model()}
    overridden = load_models(tmp_path / "base.yaml", overrides=["model.preset=fbrt-yolo"])
    assert overridden == {"A": build_model()}


@pytest.mark.parametrize(
    ("suite_model", "row_model", "slot", "expected"),
    [
        ({"preset": "wide-yolo"}, {"fcm": True}, "block", "fcm"),
        ({}, {"preset": "wide-yolo", "fcm": True}, "block", "fcm"),
        ({"preset": "wide-yolo"}, {"fcm": "yes"}, "block", "fcm"),
        ({"block": "c3"}, {"fcm": "off"}, "block", "c3"),
        ({"downsample": "spd"}, {"rr": True}, "downsample", "rr"),
        ({"tower": "separable"}, {"separable_head": False}, "tower", "conv"),
        ({"fcm": True}, {"block": "c3"}, "block", "c3"),
        ({"block": "c3"}, {"fcm": False}, "block", "c3"),
    ],
)
def test_a_rows_flag_wins_over_a_less_specific_component(suite_model, row_model, slot, expected):
    variants = [{"name": "Base"}, {"name": "A", "model": row_model}]
    assert (
        load_models({"model": suite_model, "variants": variants})["A"].part(slot).name == expected
    )


@pytest.mark.parametrize(
    ("row", "key"),
    [
        ({"model": {"mkp": False, "kernels": [3, 9]}}, "model.kernels"),
        ({"model": {"attention_stages": [3]}}, "model.attention_stages"),
        ({"model": {"fcm": True, "block": "c3"}}, "model.fcm"),
        ({"train": {"muon_lr": 0.02}}, "train.muon_lr"),
        ({"eval": {"tile_overlap": 0.5}}, "eval.tile_overlap"),
        ({"eval": {"head": "one-to-one"}}, "eval.head"),
        ({"weights": "w.pt", "train": {"epochs": 3}}, "train.epochs"),
        ({"predictions": "p.json", "eval": {"conf": 0.25}}, "eval.conf"),
    ],
)
def test_a_rows_setting_without_effect_is_refused(row, key):
    with pytest.raises(BadInputError, match=f"{key} has no effect on 'A'"):
        load_models({"variants": [{"name": "A", **row}]})


def test_a_setting_counts_under_the_suites_profile_or_the_commands():
    suite = {"variants": [{"name": "A", "train": {"crop_focus": 0.5}}]}
    assert load_models(suite, profile="fast")
    assert load_models(suite | {"profile": "fast"}, profile="demo")


@pytest.mark.parametrize(
    "suite",
    [
        {"model": {"attention": "se"}, "matrix": {"model.preset": ["yolov8", "wide-yolo"]}},
        {"model": {"mkp": False, "kernels": [3, 9]}, "variants": [{"name": "A"}]},
        {"train": {"muon_lr": 0.02}, "variants": [{"name": "A"}]},
        {"eval": {"tile_overlap": 0.5}, "variants": [{"name": "A"}]},
    ],
)
def test_a_suites_setting_that_no_row_has_is_refused(suite):
    with pytest.raises(BadInputError, match="has no effect on any row"):
        load_models(suite)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"model": {"attention": "se", "attention_stages": [3]}}, {"model": {"attention": "cbam"}}),
        ({"model": {"fcm": True, "rr": True}}, {"model": {"block": "c3"}}),
        ({"model": {"attention": {"name": "se", "ratio": 4}}}, {"model": {"attention.ratio": 8}}),
        ({"train": {"lr": 0.1, "epochs": 5}}, {"train": {"lr": 0.2}}),
        ({"model": {"preset": "wide-yolo"}}, {"model": {"preset": "slim-yolo"}}),
        ({"init": "a.pt"}, {"init": "b.pt"}),
    ],
)
def test_a_change_that_a_later_one_replaces_is_refused(first, second):
    suite = {"model": YOLOV8_N, "ablation": {"changes": {"A": first, "B": second}}}
    with pytest.raises(BadInputError, match=r"the row 'A\+B' would have (a tick for 'A'|ticks)"):
        load_models(suite)


def test_a_change_that_is_only_partly_in_effect_is_refused():
    changes = {"A": {"model": {"attention": "se"}, "train": {"muon_lr": 0.02}}}
    with pytest.raises(BadInputError, match=r"train\.muon_lr has no effect on 'A'"):
        load_models({"ablation": {"changes": changes}})


def test_a_change_may_add_an_option_to_an_earlier_one_unless_set_replaces_it():
    changes = {
        "SE": {"model": {"attention": "se"}, "train": {"lr": 0.1}},
        "Wide": {"model": {"attention.ratio": 4}},
    }
    suite = {"ablation": {"changes": changes}}
    assert load_models(suite)["SE+Wide"].attention.options == (("ratio", 4),)
    with pytest.raises(BadInputError, match=r"a tick for 'SE'.* replaces its train\.lr"):
        load_models(suite, overrides=["train.lr=0.5"])


def test_a_change_of_detector_that_would_discard_the_suites_model_is_refused(tmp_path):
    (tmp_path / "mine.py").write_text("from fbrt_bench.detectors import Network as Mine")
    changes = {"Mine": {"model": {"detector": f"{tmp_path}/mine.py:Mine"}}}
    with pytest.raises(BadInputError, match=r"discards the suite's model\.preset"):
        load_models({"model": {"preset": "yolov8"}, "ablation": {"changes": changes}})
    changes = {"Large": {"model": {"detector": "yolov5l"}}}
    assert load_models({"model": {"detector": "yolov5n"}, "ablation": {"changes": changes}})
