"""Other libraries' detectors."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import IMAGES, named, needs_transformers, needs_ultralytics, write_suite
from PIL import Image

from fbrt_bench.detectors import registry
from fbrt_bench.inference.predictor import Predictor
from fbrt_bench.measure.cost import count_gflops, count_params
from fbrt_bench.models.network import for_inference
from fbrt_bench.spec.libraries import DETECTORS, ULTRALYTICS, Library
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.settings import EvalSettings, Settings, TrainSettings
from fbrt_bench.training.history import History


@pytest.mark.parametrize(
    ("name", "params", "gflops"),
    [
        ("yolov9m", 20.17, None),
        ("yolov10s", 7.25, None),
        ("yolov10l", 24.36, None),
        ("yolov10x", 29.47, None),
        ("rtdetr-r34", 31.33, 93.3),
        ("rtdetr-r50", 42.80, 137.5),
    ],
)
def test_costs_of_table_1(name, params, gflops):
    detector = registry.build(named(name), 10).eval()
    detector.strip()
    assert count_params(detector) / 1e6 == pytest.approx(params, abs=0.005)
    if gflops:
        assert count_gflops(detector, torch.zeros(1, 3, 640, 640)) == pytest.approx(
            gflops, abs=0.05
        )


def test_yolov8_costs_the_same_from_ultralytics_as_from_us():
    ours = ModelSettings(scale="n", rr=False, fcm=False, mkp=False)
    both = (registry.untrained(model, 10) for model in (named("yolov8n"), ours))
    first, second = ((count_params(one), count_gflops(one, IMAGES)) for one in both)
    assert first == second


def test_our_gflops_do_not_depend_on_thop(inline, project, rows, monkeypatch):
    before = rows("run tiny.yaml --measure cost")["Full"]
    monkeypatch.setitem(
        sys.modules, "thop", type("Other", (), {"__version__": "9", "profile": None})
    )
    after = rows("run tiny.yaml --measure cost --force")["Full"]
    assert (after["gflops"], after["gflops_thop"]) == (before["gflops"], None)


@pytest.mark.parametrize("name", ["yolov5nu", "yolov9t", "yolov10n", "yolo11n", "yolo26n"])
def test_boxes_are_those_that_ultralytics_decodes(name):
    detector = registry.build(named(name), 3)
    for module in detector.modules():
        module.momentum = 1.0
    detector.inner.train()(IMAGES)
    detector.eval()
    assert detector.needs_nms
    detector.inner.model[-1].xyxy = True
    with torch.no_grad():
        theirs = detector.inner(IMAGES[:1])[0][0]
    predictor = Predictor(detector, Settings(eval=EvalSettings(conf=0)), 20, torch.device("cpu"))
    [found] = predictor.decode(IMAGES[:1], predictor.network(IMAGES[:1]))
    scores, places = theirs[4:].amax(dim=0).topk(1)
    theirs = torch.cat([theirs[:4, places].T, scores[None]], dim=1)
    torch.testing.assert_close(found.xyxy[0], theirs[0, :4], atol=0.05, rtol=0)
    torch.testing.assert_close(found.score[0], theirs[0, 4], atol=0, rtol=2e-3)
    assert not any(isinstance(m, torch.nn.BatchNorm2d) for m in predictor.network.modules())


def test_rt_detr_starts_with_live_batch_norm_and_is_folded_like_the_others():
    detector = registry.build(named("rtdetr-r18"), 3)
    norms = [module for module in detector.modules() if "Norm2d" in type(module).__name__]
    assert {type(norm) for norm in norms} == {torch.nn.BatchNorm2d}
    assert all(norm.weight.requires_grad and (norm.weight == 1).all() for norm in norms)
    plain = registry.untrained(named("rtdetr-r18"), 3)
    folded = for_inference(plain)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in folded.modules())
    with torch.no_grad():
        sums = [form(IMAGES[:, :, :64, :64]).logits.sum(dim=1) for form in (plain, folded)]
    torch.testing.assert_close(*sums, atol=0.01, rtol=0)


@needs_ultralytics
def test_ultralytics_trains_resumes_and_leaves_no_trace(inline, project, cli, rows, monkeypatch):
    write_suite({"name": "A", "model": {"detector": "yolov10n"}, "train": {"library": {"nbs": 4}}})
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it used the network"))
    files, add = set(Path().rglob("*")), History.add
    process = (
        torch.get_num_threads(),
        torch.are_deterministic_algorithms_enabled(),
        os.environ.copy(),
    )

    def interrupted(*arguments):
        add(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(History, "add", interrupted)
        cli("run s.yaml", status=130)
    result = cli("run s.yaml --format json")
    assert "resuming after epoch 1" in result.stderr
    [row] = json.loads(result.stdout)["rows"]
    assert (row["recipe"]["nbs"], row["recipe"]["optimizer"]) == (4, "AdamW")
    assert "trained with a recipe of its own: batch=4, optimizer=AdamW" in row["note"]
    assert "with the one-to-many head" in json.loads(result.stdout)["caption"]
    assert sum(stage["gflops"] for stage in row["stages"].values()) == pytest.approx(row["gflops"])
    assert {path for path in Path().rglob("*") if path.parts[0] != "results"} == files
    assert process == (
        torch.get_num_threads(),
        torch.are_deterministic_algorithms_enabled(),
        os.environ.copy(),
    )
    assert Image.open.__module__ == "PIL.Image"

    write_suite(
        {"name": "A", "model": {"detector": "yolov10n"}, "weights": row["runs"][0]["weights"]}
    )
    assert rows("run s.yaml --measure accuracy")["A"]["ap"] == row["ap"]


@needs_ultralytics
def test_ultralytics_is_imported_offline_and_silently(tmp_path):
    script = (
        "import fbrt_bench.detectors.yolo, sys; from ultralytics import utils;"
        "sys.exit(utils.ONLINE or utils.AUTOINSTALL)"
    )
    environment = {key: value for key, value in os.environ.items() if not key.startswith("YOLO_")}
    environment |= {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert (done.returncode, done.stdout, list(tmp_path.rglob("*ltralytics*"))) == (0, b"", [])


@needs_ultralytics
def test_ultralytics_gets_our_boxes_on_our_images():
    registry.adapter(ULTRALYTICS)
    from helpers import make_split
    from ultralytics.cfg import get_cfg

    from fbrt_bench.detectors.yolo_training import _Images

    picture = np.zeros((100, 200, 3), np.uint8)
    picture[20:60, 120:180, 0] = 255
    split = make_split([120, 20, 60, 40], [2], [0], pictures=[picture])
    plain = dict.fromkeys(
        ("mosaic", "scale", "translate", "fliplr", "hsv_h", "hsv_s", "hsv_v"), 0.0
    )
    sample = _Images(split, get_cfg(overrides={"imgsz": 64, **plain}), {"channels": 3})[0]
    rows, columns = torch.nonzero(sample["img"][0] > 128).T.float()
    assert sample["cls"].tolist() == [[2]]
    assert (64 * sample["bboxes"][0, :2]).tolist() == pytest.approx(
        [columns.mean().item() + 0.5, rows.mean().item() + 0.5], abs=0.6
    )


@needs_transformers
def test_rt_detr_trains_and_a_saved_one_loads_as_its_library_would_run_it(project, rows):
    write_suite({"name": "A", "model": {"detector": "rtdetr-r18"}, "train": {"epochs": 1}})
    row = rows("run s.yaml --measure accuracy")["A"]
    assert (row["seeds"], row["recipe"]["lr"], row["recipe"]["max_gradient_norm"]) == (1, 1e-4, 0.1)

    from fbrt_bench import api

    inner = registry.untrained(named("rtdetr-r18"), 2).inner
    inner.config.id2label = {0: "ship", 1: "car"}
    inner.model.denoising_class_embed = torch.nn.Embedding(3, 256)
    inner.config.num_queries = 300
    inner.save_pretrained("saved")
    picture = Image.open("data/VisDrone2019-DET-val/images/000.jpg").resize((300, 120))
    picture.save("wide.png")
    options = api.Options(overrides=["model.detector=rtdetr-r18", "eval.imgsz=128"])
    xywh, score, label = api.predict(
        "saved", "wide.png", options=options, conf=0, output=None
    ).found["wide.png"]
    import transformers

    processor = transformers.RTDetrImageProcessor(size={"height": 128, "width": 128})
    with torch.no_grad():
        outputs = inner(**processor(picture, return_tensors="pt"))
    [theirs] = processor.post_process_object_detection(outputs, 0, [(120, 300)])
    assert (score[0], label[0]) == pytest.approx(
        (theirs["scores"][0].item(), theirs["labels"][0].item()), abs=0.01
    )
    corners = np.hstack([xywh[:10, :2], xywh[:10, :2] + xywh[:10, 2:]])
    assert abs(corners - theirs["boxes"][0].numpy().clip(0, (300, 120) * 2)).max(axis=1).min() < 1


def test_a_row_without_its_library_says_how_to_install_it(inline, project, cli, monkeypatch):
    monkeypatch.setattr(Library, "installed", False)
    monkeypatch.setattr(Library, "version", "")
    write_suite(
        {"name": "Ours", "model": {"scale": "n"}},
        {"name": "Theirs", "model": {"detector": "YOLO11n"}},
    )
    result = cli("run s.yaml --measure cost,speed --format json", status=1)
    ours, theirs = json.loads(result.stdout)["rows"]
    assert (ours["params"], ours["fps"] > 0, theirs["params"]) == (839216, True, None)
    assert (
        result.stderr.count('pip install "ultralytics') == theirs["note"].count("pip install") == 1
    )


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"model": {"detector": "yolov11n"}}, "Did you mean 'yolo11n'?"),
        ({"model": {"detector": "yolo11n", "scale": "l"}}, "model.scale has no effect on yolo11n"),
        ({"model": {"detector": "yolo11n"}, "train": {"lr": 0.1}}, "under train.library"),
        ({"train": {"library": {"lr0": 0.1}}}, "train.library has no effect"),
        *(
            pytest.param(
                {"model": {"detector": name}, "train": {"library": changes}}, message, marks=mark
            )
            for name, changes, message, mark in [
                ("yolo11n", {"data": "x.yaml"}, "not in Ultralytics' recipe", needs_ultralytics),
                ("yolo11n", {"lr0": 0.1}, "only beside an optimizer", needs_ultralytics),
                ("yolo11n", {"mosaic": 7}, "mosaic", needs_ultralytics),
                ("rtdetr-r18", {"lr": -1}, "lr is -1", needs_transformers),
            ]
        ),
    ],
)
def test_bad_rows(project, cli, row, message):
    write_suite({"name": "A", **row})
    assert message in cli("run s.yaml", status=2).stderr


def test_settings_that_a_library_does_not_take_make_no_other_training():
    model = ModelSettings(detector="yolo11n", scale="x")
    other = Settings(model=model, train=TrainSettings(lr=1, epochs=7)).effective("trained")
    assert (other.model.changed(), other.train.changed()) == (
        {"detector": "yolo11n"},
        {"epochs": 7},
    )


def test_the_extras_install_what_the_messages_name():
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    assert all(f'["{library.requirement}"]' in project for library in set(DETECTORS.values()))
