"""Ultralytics' model YAMLs. nox runs this file with version 8.3 as well."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import IMAGES, needs_ultralytics, write, write_suite
from torch import nn

from fbrt_bench.data.known import VISDRONE
from fbrt_bench.detectors import Targets, authors, registry
from fbrt_bench.detectors.rows import load_row
from fbrt_bench.inference.predictor import Predictor
from fbrt_bench.measure.cost import count_params
from fbrt_bench.spec.libraries import ULTRALYTICS
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.settings import EvalSettings, Numbering, Settings
from fbrt_bench.spec.suite import Variant

pytestmark = needs_ultralytics
YOLOV8 = {"rr": False, "fcm": False, "mkp": False}
SMALL = """\
nc: 80
scales: {n: [1, 0.5, 1024], s: [1, 1, 1024]}
backbone:
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, Conv, [32, 3, 2]]
  - [-1, 1, GhostConv, [32, 3, 2]]
  - [-1, 1, C3, [32, no]]
  - [-1, 1, Conv, [64, 3, 2]]
head:
  - [-1, 1, nn.Upsample, [None, 2, "nearest"]]
  - [[-1, 3], 1, Concat, [1]]
  - [[6, 4], 1, Detect, [nc]]
"""


def settled(name, classes=10):
    """With BatchNorm statistics from a batch, without which its deep layers would hardly count."""
    detector = registry.build(ModelSettings(detector=name), classes)
    for module in detector.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.train().momentum = 1.0
    detector.inner.names = dict(enumerate(VISDRONE.classes[:classes]))
    with torch.no_grad():
        detector(IMAGES)
    return detector.eval()


def loaded(network, folder):
    torch.save({"model": network}, folder / "best.pt")
    row = {"name": "", "family": "", "cost_imgsz": 64, "model_known": False}
    return load_row(Variant(settings=Settings(), numbering=Numbering(), **row), folder / "best.pt")


@pytest.mark.parametrize("scale", "nsmlx")
def test_our_four_heads_are_yolov8_p2(scale, tmp_path):
    theirs = settled(f"yolov8{scale}-p2.yaml")
    found = loaded(theirs.inner, tmp_path)
    assert found.model == ModelSettings(scale=scale, heads=[4, 8, 16, 32], **YOLOV8).effective()
    assert count_params(found.detector) == count_params(theirs) - 16
    with torch.no_grad():
        both = (
            tuple(detector.double()(IMAGES[:1].double())) for detector in (found.detector, theirs)
        )
        torch.testing.assert_close(*both, atol=1e-4, rtol=0)


def test_a_yaml_has_our_own_networks_loss():
    theirs = registry.build(ModelSettings(detector="yolov8n.yaml"), 3)
    ours = registry.build(ModelSettings(scale="n", **YOLOV8), 3)
    ours.load_state_dict(authors.translate(theirs.inner.state_dict(), ours))
    boxes = torch.tensor([[8.0, 9, 90, 100], [70, 20, 150, 120], [3, 3, 70, 60]])
    targets = Targets(boxes, torch.tensor([0, 2, 1]), torch.tensor([0, 0, 1]))
    first, second = (detector.loss(IMAGES, targets) for detector in (ours, theirs))
    assert min(first.values()) > 0.1
    torch.testing.assert_close(first, second, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("name", ["yolo12n", "yolov3-tiny", "yolov6n", "yolov8n-p6", "yolov10n"])
def test_a_checkpoint_of_any_known_name_gives_the_librarys_best_box(name, tmp_path):
    theirs = settled(name, 3)
    predictor = Predictor(
        loaded(theirs.inner, tmp_path).detector,
        Settings(eval=EvalSettings(conf=0)),
        9,
        IMAGES.device,
    )
    image = IMAGES[:1, :, :, :128]
    theirs.inner.model[-1].end2end, theirs.inner.model[-1].xyxy = not theirs.needs_nms, True
    with torch.no_grad():
        [found] = predictor.decode(image, predictor.network(image))
        expected = theirs.inner(image)[0][0]
    if theirs.needs_nms:
        expected = expected.T[expected[4:].amax(dim=0).argmax(), None]
    torch.testing.assert_close(found.xyxy[0], expected[0, :4], atol=0.05, rtol=1e-3)
    assert predictor.network(IMAGES[..., :96, :]).logits.isfinite().all()


def test_the_scale_is_from_the_name_the_file_or_the_row(project):
    write(Path("yolov8-mine.yaml"), SMALL)
    write(Path("settled.yaml"), f"{SMALL}scale: n")
    models = [
        {"detector": "yolov8n-mine.yaml"},
        {"detector": "settled.yaml"},
        {"detector": "yolov8-mine.yaml", "scale": "n"},
        {"detector": "yolov8-mine.yaml"},
    ]
    stems = [registry.build(ModelSettings(**model), 3).inner.model[0] for model in models]
    assert [stem.conv.out_channels for stem in stems] == [8, 8, 8, 16]
    assert not registry.build(ModelSettings(**models[0]), 3).inner.model[3].m[0].add


def test_our_trainer_trains_the_usual_head_and_the_librarys_any_other(
    project, cli, rows, trainings
):
    write(Path("my.yaml"), SMALL)
    write(Path("v10.yaml"), SMALL.replace("Detect", "v10Detect"))
    mine = {"name": "Mine", "model": {"detector": "my.yaml"}, "train": {"box_loss": "giou"}}
    other = {"name": "Other", "model": {"detector": "v10.yaml"}}
    write_suite(mine, other, model={"scale": "n"}, profile="fast")
    table = rows("run s.yaml")
    assert (
        "built from my.yaml at scale n, and trained with the loss and recipe of"
        in table["Mine"]["note"]
    )
    assert table["Mine"]["settings"]["train.optimizer"] == "muon"
    assert "head_bias" not in table["Mine"]["recipe"]
    assert "trained with a recipe of its own" in table["Other"]["note"]
    cli("predict", table["Mine"]["runs"][0]["weights"], "data/VisDrone2019-DET-val")

    write(Path("my.yaml"), SMALL.replace("nc: 80", "# a comment\nnc: 10"))
    assert rows("table s.yaml")["Mine"]["ap"] == table["Mine"]["ap"] is not None
    write(Path("my.yaml"), SMALL.replace("nearest", "bilinear"))
    assert rows("table s.yaml")["Mine"]["ap"] is None
    assert len(trainings) == 2


def test_the_librarys_rt_detr_trains(project, rows):
    decoder = "RTDETRDecoder, [nc, 32, 10, 2, 2, 1, 32]"
    write(Path("my.yaml"), SMALL.replace("Detect, [nc]", decoder))
    write_suite({"name": "A", "model": {"detector": "my.yaml"}})
    row = rows("run s.yaml")["A"]
    assert (row["seeds"], row["recipe"]["optimizer"]) == (1, "AdamW")


@pytest.mark.parametrize(
    "change",
    [
        ("nc: 80", "activation: __import__('os').mkdir('ran') or torch.nn.ReLU()"),
        ("GhostConv", "torchvision.ops.Conv2dNormActivation"),
        ('"nearest"', "\"__import__('os').mkdir('ran')\""),
    ],
)
def test_text_that_would_be_evaluated_needs_allow_code(project, cli, change):
    write(Path("my.yaml"), SMALL.replace(*change))
    write_suite({"name": "A", "model": {"detector": "my.yaml"}})
    assert "pass --allow-code" in " ".join(cli("run s.yaml", status=2).stderr.split())
    assert not Path("ran").exists()


def test_the_yaml_inside_a_checkpoint_needs_it_too(project, cli, rows):
    write(Path("my.yaml"), f"{SMALL}activation: nn.ReLU()")
    network = settled("my.yaml").inner
    assert isinstance(settled("yolov8n.yaml").inner.model[0].act, nn.SiLU)
    network.yaml["activation"] = "__import__('os').makedirs('ran', exist_ok=True) or nn.ReLU()"
    torch.save({"model": network}, "best.pt")
    write_suite({"name": "A", "weights": "best.pt"})
    for line in ("run s.yaml", "predict best.pt data/VisDrone2019-DET-val"):
        assert "pass --allow-code" in " ".join(cli(line, status=2).stderr.split())
    assert not Path("ran").exists()
    assert rows("run s.yaml --allow-code")["A"]["params"] == count_params(network) - 16
    assert Path("ran").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: images/train", "not a model YAML"),
        (SMALL.replace("1, C3,", "C3,"), "entry 4 of its backbone is not"),
        (SMALL.replace("Detect, [nc]", "Segment, [nc]"), "its last layer is Segment"),
        (SMALL.replace(", s:", ", l:"), "its scales are l, n"),
        (SMALL.replace("C3", "Mine"), "it has no layer 'Mine'"),
        (SMALL.replace("[-1, 3]", "[-1, 0]"), "cannot build it"),
    ],
)
def test_bad_yamls(project, cli, text, message):
    write(Path("my.yaml"), text)
    write_suite({"name": "A", "model": {"detector": "my.yaml"}})
    assert message in " ".join(cli("run s.yaml --allow-code", status=2).stderr.split())


LAYERS = """
from torch import nn

from .head import Detect


def factor():
    return 2


class Doubled(nn.Module):
    def forward(self, x):
        return factor() * x


class OwnDetect(Detect):
    def __init__(self, nc, *_):
        super().__init__(nc, ch=(96, 64))
"""


def test_a_forks_layers_run_and_an_edit_to_one_outdates_only_its_rows(project):
    fork = shutil.copytree(ULTRALYTICS.folder, project / "fork/ultralytics")
    layers, tasks = write(fork / "nn/modules/mine.py", LAYERS), fork / "nn/tasks.py"
    tasks.write_text(f"{tasks.read_text()}\nfrom .modules.mine import *\n")
    write(Path("stock.yaml"), SMALL)
    write(Path("layer.yaml"), SMALL.replace("C3, [32, no]", "Doubled, []"))
    head = "[4, 1, nn.Identity, []]\n  - [[6, 7], 1, OwnDetect"
    write(Path("head.yaml"), SMALL.replace("[[6, 4], 1, Detect", head))
    text = tasks.read_text().replace("c2 = ch[f]\n", "c2 = ch[f] if isinstance(f, int) else 0\n")
    tasks.write_text(text)
    names = ("stock", "layer", "head")
    write_suite(*({"name": name, "model": {"detector": f"{name}.yaml"}} for name in names))

    def command(*words):
        line = [sys.executable, "-m", "fbrt_bench", *words, "s.yaml", "--format", "json"]
        paths = [str(fork.parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
        done = subprocess.run(line, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["rows"]

    *_, own_head = command("run", "--allow-code", "--measure", "accuracy")
    assert "A model of a fork of Ultralytics 8." in own_head["note"]
    assert "a recipe of its own" in own_head["note"]
    layers.write_text(f"{LAYERS}\n\nclass Another(nn.Module):  # which no row has\n    pass")
    assert [row["seeds"] for row in command("table")] == [1, 1, 1]
    branch = "        elif m is Another:\n            c2 = 8\n        elif m is Concat:"
    assert "        elif m is Concat:" in text
    tasks.write_text(
        text.replace("        elif m is Concat:", branch).replace(" C2f,\n", " C2f, Another,\n")
    )
    assert [row["seeds"] for row in command("table")] == [1, 1, 1]
    assert "x = m(x)  # run" in text
    tasks.write_text(text.replace("x = m(x)  # run", "x = m(x) * 2"))
    assert [row["seeds"] for row in command("table")] == [0, 0, 0]
    tasks.write_text(
        text.replace("        m_.np = ", "        m_.inplace = False\n        m_.np = ")
    )
    assert [row["seeds"] for row in command("table")] == [0, 0, 0]
    tasks.write_text(text)
    layers.write_text(LAYERS.replace("return 2", "return 3"))
    assert [row["seeds"] for row in command("table")] == [1, 0, 1]
    loss = fork / "utils/loss.py"
    loss.write_text(f"{loss.read_text()}\nv8DetectionLoss.mine = 1\n")
    assert [row["seeds"] for row in command("table")] == [1, 0, 0]
