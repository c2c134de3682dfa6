"""`predict` and `export`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import VAL, named
from PIL import Image

from fbrt_bench import api
from fbrt_bench.data.known import VISDRONE
from fbrt_bench.detectors import registry
from fbrt_bench.detectors.files import serialize
from fbrt_bench.spec.libraries import ONNX
from fbrt_bench.spec.model import ModelSettings

IMAGES = f"data/{VAL}/images"
needs_onnx = pytest.mark.skipif(not ONNX.installed, reason="needs ONNX Runtime")


def write_weights(model):
    detector = registry.build(model, 10).eval()
    detector.load_state_dict(registry.untrained(model, 10).state_dict(), strict=False)
    Path("w.safetensors").write_bytes(serialize(detector, model, VISDRONE.classes, 64))
    return detector


@pytest.fixture
def network(project):
    return write_weights(ModelSettings(scale="n"))


def test_a_rows_boxes_score_as_the_row_did(project, cli, rows):
    row = rows("run tiny.yaml --measure accuracy --only Full --set eval.max_dets=500")["Full"]
    cli(f"predict tiny.yaml {IMAGES} --only Full --conf 0 --set eval.max_dets=500")
    scored = api.score("data", "predicted/predictions.json")
    [stored] = Path("results/predictions").glob("*.json")
    assert scored.detections == json.loads(stored.read_text())["detections"] > 100
    assert scored.scores["coco"].values["ar"] == pytest.approx(row["ar"], abs=0.1)
    assert sorted(path.name for path in Path("predicted").glob("*.jpg")) == [
        f"00{n}.jpg" for n in range(4)
    ]


def test_folders_as_people_keep_them(network, cli):
    shutil.copytree(IMAGES, "mine/día 1")
    Image.open(f"{IMAGES}/000.jpg").resize((300, 100)).save("mine/día 1/000.PNG")
    for name in ("mine/._000.jpg", "mine/notes.txt", "mine/cut.jpg"):
        Path(name).write_text("no image")
    for _ in range(2):  # the second time, without its own pictures
        result = cli("predict w.safetensors mine -o mine/out --conf 1 --format json", status=1)
        assert len(json.loads(result.stdout)["images"]) == 5
        assert "cut.jpg is left out" in result.stderr
    assert Image.open("mine/out/día 1/000.PNG.jpg").width == 300
    assert json.loads(Path("mine/out/predictions.json").read_text()) == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"predict w.safetensors {IMAGES} -o {IMAGES}", "could be overwritten"),
        (f"predict w.safetensors {IMAGES}/000.jpg -o data", "could be overwritten"),
        (
            f"predict w.safetensors {IMAGES} data/VisDrone2019-DET-train/images",
            "have the same name",
        ),
        ("predict w.safetensors nosuch.jpg", "no such image"),
        (f"predict w.safetensors data/{VAL}/annotations", "Give images"),
        (f"predict gone.pt {IMAGES}", "no such file"),
        (f"predict tiny.yaml {IMAGES}", "--only (Plain, Full)"),
        (f"predict tiny.yaml {IMAGES} --only Full", "Use `run` first"),
        ("export w.safetensors -o w.pt", ".onnx"),
        ("export w.safetensors --size 100x64", "multiples of 32"),
    ],
)
def test_bad_requests(network, cli, line, message):
    assert message in cli(line, status=2).stderr


@needs_onnx
def test_an_exported_model_gives_our_boxes_on_another_input(network, cli):
    import onnxruntime

    assert cli("export w.safetensors --size 96x64 --batch 2").stdout == "model.onnx\n"
    session, images = onnxruntime.InferenceSession("model.onnx"), torch.rand(2, 3, 64, 96)
    boxes, scores = session.run(["boxes", "scores"], {"images": images.numpy()})
    with torch.no_grad():
        geometry, logits = network(images)
    np.testing.assert_allclose(scores, logits.sigmoid(), atol=1e-4)
    np.testing.assert_allclose(
        boxes[1], network.locate(geometry[1], torch.arange(120), 64, 96), atol=0.05
    )
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"])[3] == "car"
    assert b"fbrt_bench/models" not in Path("model.onnx").read_bytes()


@needs_onnx
def test_an_export_that_disagrees_is_not_written(network, cli, monkeypatch):
    from fbrt_bench.inference import onnx_graph

    def export_changed(module, *arguments, **keywords):
        module.detector.head.box_towers[0][2].bias.data[3] += 1
        return to_onnx(module, *arguments, **keywords)

    to_onnx = onnx_graph.to_onnx
    monkeypatch.setattr(onnx_graph, "to_onnx", export_changed)
    assert "is not written" in cli("export w.safetensors", status=1).stderr
    assert not Path("model.onnx").exists()


@needs_onnx
@pytest.mark.parametrize("name", ["yolo26n", "rtdetr-r18"])
def test_other_libraries_detectors_export(project, name):
    write_weights(named(name))
    assert api.export("w.safetensors").shape == (1, 3, 64, 64)
