"""Agreement with the installed Ultralytics: its validator, its default head and its checkpoints."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import IMAGES, named, needs_ultralytics, random_case, write, write_suite

from fbrt_bench.data.locate import open_dataset
from fbrt_bench.detectors import registry
from fbrt_bench.models.network import for_inference
from fbrt_bench.predictions.files import read_predictions
from fbrt_bench.scoring import ultralytics
from fbrt_bench.spec.settings import Numbering

pytestmark = needs_ultralytics


def score_with_validator(split, detections):
    """Return the AP at each IoU threshold, from the library's matching and its integration."""
    registry.adapter(named("yolo11n").library)
    from ultralytics.models.yolo.detect import DetectionValidator
    from ultralytics.utils.metrics import ap_per_class, box_iou

    validator = object.__new__(DetectionValidator)
    validator.iouv = torch.arange(50, 100, 5, dtype=torch.float64) / 100
    objects = split.objects.take(~split.repeated)
    cap = max(300, np.bincount(objects.image).max())
    detections = detections.where(detections.label >= 0).ranked(cap)
    true_positives = []
    for image in range(len(split)):
        predicted, truth = (boxes.take(boxes.image == image) for boxes in (detections, objects))
        iou = box_iou(torch.tensor(truth.xyxy), torch.tensor(predicted.xyxy), eps=0).double()
        labels = torch.tensor(predicted.label), torch.tensor(truth.label)
        true_positives.append(validator.match_predictions(*labels, iou + 1e-7).numpy())
    columns = np.concatenate(true_positives), detections.score, detections.label, objects.label
    return 100 * ap_per_class(*columns)[5].mean(axis=0)


def assert_equals_validator(split, detections):
    expected, actual = score_with_validator(split, detections), ultralytics.score(split, detections)
    assert actual.values["ap"] > 1
    assert list(actual.values.values()) == pytest.approx(
        [expected.mean(), expected[0], expected[5]], abs=0.05
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_protocol_equals_the_validator_on_overlapping_boxes(seed):
    split, detections = random_case(seed)
    detections.score[:] = np.random.default_rng(seed).random(
        len(detections)
    )  # its sort is unstable
    assert_equals_validator(split, detections)


def test_the_protocol_equals_the_validator_on_real_detections(shared):
    split = open_dataset(shared / "data/visdrone").read_split("val")
    path = shared / "data/detections/val137-leaf-n"
    assert_equals_validator(split, read_predictions(path, split, Numbering()).detections)


def test_real_checkpoints_get_the_ap_of_the_validator(shared, tmp_path, monkeypatch, rows):
    """The expected values are those of version 8.4.190 at batch 1."""
    monkeypatch.chdir(tmp_path)
    paths = sorted(shared.glob("data/checkpoints/yolo*.pt"))
    variants = [{"name": path.name[:6], "weights": str(path)} for path in paths]
    suite = {"data": str(shared / "data/visdrone"), "eval": {"protocol": "ultralytics"}}
    Path("s.yaml").write_text(json.dumps(suite | {"variants": variants}))
    actual = {name: row["ap"] for name, row in rows("run s.yaml --measure accuracy").items()}
    assert actual == pytest.approx({"yolo11": 17.91, "yolo26": 18.32}, abs=0.3)


@pytest.mark.parametrize("name", ["yolo26n", "yolov10n"])
@pytest.mark.parametrize(
    ("head", "branch"), [("one-to-many", "one2many"), ("one-to-one", "one2one")]
)
def test_the_selected_head_predicts(name, head, branch):
    detector = registry.build(named(name), 3).eval()
    with torch.no_grad():
        for tower in detector.inner.model[-1].one2one_cv3:
            tower[-1].bias += 1
        expected = detector.inner(IMAGES)[1][branch]["scores"].mT
        prepared = for_inference(detector, head)
        assert torch.allclose(prepared(IMAGES).logits, expected, atol=1e-3)
    assert prepared.needs_nms == (head == "one-to-many")


def test_changing_the_head_predicts_again_and_trains_nothing(project, cli, rows, trainings):
    write_suite({"name": "A", "model": {"detector": "yolo26n"}, "train": {"epochs": 1}})
    line, other = "s.yaml --format json", "--set eval.head=one-to-one"
    captions = [json.loads(cli(f"run {line} --measure accuracy {other}").stdout)["caption"]]
    row = rows("table s.yaml")["A"]
    assert (row["ap"], "of its other head" in row["note"]) == (None, True)
    captions.append(json.loads(cli(f"run {line} --measure accuracy").stdout)["caption"])
    assert "with the one-to-one head at 64 px in fp32, conf=0, without NMS" in captions[0]
    assert "with the one-to-many head at 64 px in fp32, conf=0, iou=0.7" in captions[1]
    assert json.loads(cli(f"table {line} {other}").stdout)["caption"].count("without NMS") == 1
    assert (len(trainings), len(list(Path("results/predictions").glob("*.json")))) == (1, 2)


def test_sppf_is_loaded_without_the_activation_that_it_was_trained_without(tmp_path):
    from fbrt_bench.api.models import open_model
    from fbrt_bench.spec.suite import Options

    trained = registry.untrained(named("yolo11n"), 3)
    network = registry.build(named("yolo11n"), 3).eval()
    network.load_state_dict(trained.state_dict(), strict=False)
    with torch.no_grad():
        with_activation = network(IMAGES).logits
        network.inner.model[9].cv1.act = torch.nn.Identity()
        torch.save({"model": network.inner}, tmp_path / "w.pt")
        actual = open_model(tmp_path / "w.pt", Options(), tmp_path).loaded.detector(IMAGES).logits
        assert torch.equal(actual, network(IMAGES).logits)
    assert not torch.allclose(actual, with_activation, atol=1e-3)


def test_the_offline_switch_has_the_value_that_every_version_accepts(tmp_path):
    """A stand-in for the library prints the value that it sees on import."""
    write(tmp_path / "ultralytics/__init__.py", "import os; print(os.environ['YOLO_OFFLINE'])")
    write(tmp_path / "ultralytics/models/yolo/detect.py", "")
    code = "from fbrt_bench.detectors.yolo_import import import_quietly; import_quietly()"
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "YOLO_OFFLINE": "false"}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert done.stderr.split()[-1] == b"true"
