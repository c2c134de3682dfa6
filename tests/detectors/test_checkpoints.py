"""Pickled checkpoints, classes that differ, and training from weights."""

import copy
import json
import os
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import IMAGES, named, needs_ultralytics, write_suite
from torch import nn

from fbrt_bench import api
from fbrt_bench.data.known import VISDRONE
from fbrt_bench.detectors import initial, recognition, registry, weights
from fbrt_bench.detectors.files import read_contents, serialize
from fbrt_bench.errors import BadInputError
from fbrt_bench.spec.model import ModelSettings

NANO = ModelSettings(scale="n")
YOLOV8 = ModelSettings(scale="n", rr=False, fcm=False, mkp=False)


def load(path):
    contents = read_contents(Path(path))
    return weights.load(Path(path), contents, recognition.recognise(contents) or YOLOV8)


def made_by_ultralytics(name="yolov8n", classes=VISDRONE.classes):
    """With BatchNorm statistics from a batch, without which its deep layers would hardly count."""
    network = registry.build(named(name), len(classes)).inner
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    network.train()(IMAGES)
    network.names, network.yaml["yaml_file"] = dict(enumerate(classes)), f"{name}.yaml"
    return network.eval().half().float()


def raw_error(theirs, ours):
    with torch.no_grad():
        raw, (geometry, logits) = theirs(IMAGES)[1], ours(IMAGES)
    pairs = (raw["boxes"], geometry), (raw["scores"], logits)
    return max((a.transpose(1, 2) - b).abs().max() for a, b in pairs)


@pytest.mark.parametrize("pickler", ["pickle", "dill"])
def test_a_yolov8_checkpoint_gives_the_same_outputs_in_our_network(tmp_path, pickler):
    theirs = made_by_ultralytics()
    stale = registry.build(named("yolov8n"), 10, seed=1).inner
    entries = {"model": stale, "ema": copy.deepcopy(theirs).half(), "best_fitness": np.float64(1)}
    entries["train_args"] = {"imgsz": 96, "project": Path("runs")}
    torch.save(entries, tmp_path / "best.pt", pickle_module=pytest.importorskip(pickler))
    loaded = load(tmp_path / "best.pt")
    assert (loaded.model, loaded.classes, loaded.imgsz) == (YOLOV8, VISDRONE.classes, 96)
    assert raw_error(theirs, loaded.detector) < 1e-4
    loaded.detector.backbone.stages[3].block.shortcuts = False
    assert raw_error(theirs, loaded.detector) > 0.1


@needs_ultralytics
def test_a_checkpoint_is_a_row_without_ultralytics_or_any_settings(project, rows):
    torch.save({"ema": None, "model": made_by_ultralytics().half()}, "best.pt")
    write_suite(
        {"name": "A", "weights": "best.pt"},
        {"name": "B"},
        model={"scale": "m"},
        columns=["scale", "params"],
    )
    assert "model.scale" not in rows("table s.yaml")["A"]["settings"]
    script = "import sys; sys.modules['ultralytics'] = None; import fbrt_bench.__main__"
    subprocess.run(
        [sys.executable, "-c", script, "run", "s.yaml", "--only", "A"],
        check=True,
        capture_output=True,
    )
    Path("best.pt").rename("away.pt")
    table = rows("table s.yaml")
    assert (table["A"]["params"], table["A"]["seeds"], table["B"]["params"]) == (3012782, 1, None)
    assert (table["A"]["settings"]["model.scale"], table["A"]["settings"]["model.fcm"]) == (
        "n",
        False,
    )


@needs_ultralytics
def test_a_row_may_not_contradict_its_checkpoint(project, cli):
    torch.save({"model": made_by_ultralytics()}, "best.pt")
    write_suite({"name": "A", "weights": "best.pt", "model": {"scale": "s"}})
    assert "The file has {scale: n}" in cli("run s.yaml", status=2).stderr
    write_suite({"name": "A", "weights": "best.pt", "model": {"preset": "fbrt-yolo"}})
    assert "weights of another model" in cli("run s.yaml", status=2).stderr


def test_another_ultralytics_model_goes_to_its_adapter(tmp_path):
    theirs = made_by_ultralytics("yolo11n")
    torch.save({"model": theirs}, tmp_path / "best.pt")
    loaded = load(tmp_path / "best.pt")
    assert loaded.model.detector == "yolo11n"
    assert raw_error(theirs, loaded.detector) < 1e-4


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("yolov8n", lambda layers: setattr(layers[3], "act", nn.ReLU()), "model.3.act is a ReLU"),
        ("yolov8n", lambda layers: setattr(layers[9].cv1, "act", nn.Identity()), "is a Identity"),
        ("yolov8n", lambda layers: setattr(layers[8].m[0], "add", False), "has add False"),
        ("yolov8n", lambda layers: setattr(layers[1].conv, "dilation", (2, 2)), "has dilation"),
        ("yolov8n", lambda layers: setattr(layers[10], "mode", "bilinear"), "has mode bilinear"),
        ("yolov8n", lambda layers: setattr(layers[17], "f", [-1, 6]), "reads layers"),
        ("yolov8n", lambda layers: layers[4].add_module("gate", nn.Softmax()), "is a Softmax"),
        ("yolo11n", lambda layers: setattr(layers[3], "act", nn.ReLU()), "is a ReLU"),
    ],
)
def test_a_change_that_no_tensor_shows_is_refused(tmp_path, name, change, message):
    theirs = registry.build(named(name), 2).inner
    theirs.yaml["yaml_file"] = f"{name}.yaml"
    change(theirs.model)
    torch.save({"model": theirs}, tmp_path / "best.pt")
    with pytest.raises(BadInputError, match=message):
        load(tmp_path / "best.pt")


def test_the_authors_checkpoint_gives_their_outputs(shared, tmp_path, monkeypatch):
    """Their tensors, in modules of their names, under a file name that says yolov8s."""
    home = types.ModuleType("their_conv")
    monkeypatch.setitem(sys.modules, home.__name__, home)
    kinds = {"": "DetectionModel", "model.2": "FCM_3", "model.3": "Down", "model.7": "Pzconv"}
    for kind in kinds.values():
        setattr(home, kind, type(kind, (nn.Module,), {"__module__": home.__name__}))
    modules = {"": home.DetectionModel()}
    for name, values in np.load(shared / "reference/released_n_weights.npz").items():
        *parts, last = name.split(".")
        for depth, part in enumerate(parts):
            if (path := ".".join(parts[: depth + 1])) not in modules:
                modules[path] = vars(home).get(kinds.get(path), nn.Module)()
                modules[".".join(parts[:depth])].add_module(part, modules[path])
        modules[".".join(parts)].register_buffer(last, torch.from_numpy(values))
    modules[""].names, modules[""].yaml = (
        dict(enumerate(VISDRONE.classes)),
        {"yaml_file": "yolov8s.yaml"},
    )
    torch.save({"ema": modules[""].half(), "model": None}, tmp_path / "best.pt")
    loaded, case = load(tmp_path / "best.pt"), np.load(shared / "reference/released_n_case.npz")
    assert loaded.model == ModelSettings(scale="n", fcm_projection=True)
    with torch.no_grad():
        ours = torch.cat(loaded.detector(torch.tensor(case["image"]) / 255), dim=2)[0].T
    raw = np.concatenate([case[key].reshape(74, -1) for key in ("stride8", "stride16")], axis=1)
    np.testing.assert_allclose(ours, raw, atol=1e-3)


class Calls:
    def __init__(self, function, argument):
        self.call = function, (argument,)

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("how", ["mkdir", "exec", "method", "import"])
def test_a_function_that_a_checkpoint_names_never_runs(project, cli, how, monkeypatch):
    Path("on_import.py").write_text("import os\nos.mkdir('ran')\ndef f(_): pass")
    monkeypatch.syspath_prepend(project)
    stand_in = types.SimpleNamespace(f=lambda _: None)
    stand_in.f.__module__, stand_in.f.__qualname__ = "on_import", "f"
    calls = {
        "mkdir": Calls(os.mkdir, "ran"),
        "exec": Calls(exec, "import os; os.mkdir('ran')"),
        "method": Calls(Path.mkdir, Path("ran")),
        "import": Calls(stand_in.f, 0),
    }
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "on_import", stand_in)
        torch.save({"model": calls[how]}, "best.pt")
    write_suite({"name": "A", "weights": "best.pt"})
    assert "best.pt" in cli("run s.yaml", status=2).stderr
    assert not Path("ran").exists()
    torch.load("best.pt", weights_only=False)  # which shows that it could have
    assert Path("ran").exists()


def with_classes(network, order, names):
    """The same detector, with these of its classes under these names."""
    other = registry.build(NANO, len(order))
    state = network.state_dict()
    last = [name for name in state if name.startswith("head.class") and name.split(".")[3] == "2"]
    other.load_state_dict(state | {name: state[name][order] for name in last})
    return serialize(other, NANO, names, 64)


def test_classes_are_matched_by_name_or_refused(project, cli, rows):
    network, order = registry.untrained(NANO, 10), [9, 3, 1, 0, 2, 4, 5, 6, 7, 8]
    names = [VISDRONE.classes[label].title() for label in order]
    files = {
        "plain": with_classes(network, list(range(10)), VISDRONE.classes),
        "shuffled": with_classes(network, order, names),
        "more": with_classes(network, [0, *order], ["others", *names]),
        "renamed": with_classes(network, order, list("0123456789")),
        "fewer": with_classes(network, order[:9], names[:9]),
    }
    listed = {name: {"name": name, "weights": f"{name}.safetensors"} for name in files}
    for name, content in files.items():
        Path(f"{name}.safetensors").write_bytes(content)
    for name, unmatched in (("fewer", "dataset's bus."), ("renamed", "dataset's pedestrian")):
        write_suite(listed[name], model={"scale": "n"})
        assert unmatched in cli("run s.yaml", status=2).stderr
    listed["renamed"]["classes"] = names
    write_suite(*list(listed.values())[:4], model={"scale": "n"})
    cli("run s.yaml --measure cost,accuracy")
    table = rows("table s.yaml")
    assert table["more"]["params"] - table["plain"]["params"] == 2 * 65
    labels = set()
    for name in table:
        cli("predictions s.yaml -o p.json --only", name)
        labels.add(
            tuple(result["category_id"] for result in json.loads(Path("p.json").read_text())[:50])
        )
    assert len(labels) == 1


def test_a_file_of_predictions_with_other_class_names_is_refused(project, cli):
    result = {
        "image_id": "000",
        "category_id": 1,
        "category_name": "zebra",
        "bbox": [9] * 4,
        "score": 1,
    }
    Path("p.json").write_text(json.dumps([result]))
    assert "no class 'zebra'" in cli("score --data data --predictions p.json", status=2).stderr
    cli("score --data data --predictions p.json --class-ids from1")


def test_training_starts_from_the_tensors_that_fit(project, cli, rows, trainings):
    source = registry.untrained(NANO, 3)
    Path("w.safetensors").write_bytes(serialize(source, NANO, "abc", 64))
    frozen = {"lr": 1e-12, "warmup_epochs": 0, "epochs": 1}
    both = [
        {"name": "Scratch", "train": frozen},
        {"name": "Tuned", "train": frozen, "init": "w.safetensors"},
    ]
    write_suite(*both, model={"scale": "n"})
    table = rows("run s.yaml --measure accuracy")
    assert "starts from w.safetensors (100% of the parameters)" in table["Tuned"]["note"]
    stems = [
        read_contents(Path(row["runs"][0]["weights"])).tensors["backbone.stem.conv.weight"]
        for row in rows("table s.yaml").values()
    ]
    source = registry.build(NANO, 3, seed=5)
    Path("w.safetensors").write_bytes(serialize(source, NANO, "abc", 64))
    assert rows("table s.yaml")["Tuned"]["ap"] is None
    tuned = read_contents(
        Path(rows("run s.yaml --measure accuracy")["Tuned"]["runs"][0]["weights"])
    )
    torch.testing.assert_close(
        tuned.tensors["backbone.stem.conv.weight"], source.backbone.stem.conv.weight
    )
    assert not torch.allclose(tuned.tensors["backbone.stem.conv.weight"], stems[0])
    assert len(trainings) == 3

    write_suite(*both, model={"scale": "s"})
    assert "which holds `model: {scale: n}`" in cli("run s.yaml", status=2).stderr


def test_training_starts_from_a_pickled_checkpoint(project):
    theirs = made_by_ultralytics()
    torch.save({"model": theirs}, "best.pt")
    ours = registry.build(YOLOV8, 10)
    assert initial.transfer(Path("best.pt"), YOLOV8, ours, VISDRONE.classes) == 1
    assert raw_error(theirs, ours.eval()) < 1e-4
    assert initial.transfer(Path("best.pt"), YOLOV8, ours, VISDRONE.classes[::-1]) < 1
    assert (
        api.predict("best.pt", "data/VisDrone2019-DET-val", output=None).classes == VISDRONE.classes
    )
