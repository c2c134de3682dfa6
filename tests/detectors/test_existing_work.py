"""Lists of files, Ultralytics' run folders, and weights that fit a part of a network."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import VAL, named, needs_ultralytics, write, write_suite

from fbrt_bench import api
from fbrt_bench.data.known import VISDRONE
from fbrt_bench.detectors import initial, registry
from fbrt_bench.detectors.files import serialize
from fbrt_bench.spec.model import ModelSettings

NANO = ModelSettings(scale="n")
YOLOV8 = ModelSettings(scale="n", rr=False, fcm=False, mkp=False)
LOG = """\
                  epoch,         train/box_loss,         train/cls_loss,    metrics/mAP50-95(B)
                      0,                    3.5,                    4.5,                   0.01
                      1,                    2.5,                    nan,                   0.25
"""
ARGUMENTS = (
    "model: C:\\Users\\me\\yolov8n.pt\ndata: /home/me/d.yaml\nepochs: 3\nimgsz: 96\nlr0: 0.01"
)


def write_predictions(name, shift):
    """The labels, moved to the right."""
    for labels in Path("data", VAL, "annotations").iterdir():
        objects = [line.split(",") for line in labels.read_text().split()]
        lines = [f"{float(o[0]) + shift},{','.join(o[1:4])},0.9,{o[5]},-1,-1" for o in objects[:-2]]
        write(Path(name, labels.name), "\n".join(lines))
    return name


def test_lists_of_predictions_get_a_verdict_whatever_their_order(project, cli, rows):
    near = [write_predictions(f"near{n}", n / 20) for n in range(3)]
    far = [write_predictions(f"far{n}", 30 + n / 20) for n in range(3)]
    write_suite({"name": "A", "predictions": far}, {"name": "B", "predictions": near}, baseline="A")
    first = rows("run s.yaml")["B"]
    assert (first["seeds"], first["verdict"]["ap"]) == (3, "better")
    assert "Scored from 3 files (near0, near1, near2)" in first["note"]

    listed = {"name": "A", "predictions": far}, {"name": "B", "predictions": near[::-1]}
    write_suite(*listed, {"name": "C", "predictions": near[1]}, baseline="A")
    table = rows("table s.yaml")
    assert table["B"]["interval"]["ap"] == pytest.approx(first["interval"]["ap"])
    assert table["C"]["ap"] == first["runs"][1]["ap"]

    write_predictions("near2", 9)
    assert rows("table s.yaml")["B"]["seeds"] == 2
    write_predictions("near2", 0)
    assert "have the same contents" in " ".join(cli("run s.yaml", status=2).stderr.split())


def test_each_of_a_list_of_weights_is_run_with_its_own_classes(project, cli, rows):
    for name, classes in (("a", VISDRONE.classes), ("b", VISDRONE.classes[::-1])):
        Path(f"{name}.safetensors").write_bytes(
            serialize(registry.untrained(NANO, 10), NANO, classes, 64)
        )
    listed = {"name": "Both", "weights": ["a.safetensors", "b.safetensors"]}
    write_suite(listed, {"name": "B", "weights": "b.safetensors"}, model={"scale": "n"})
    both = rows("run s.yaml")["Both"]
    assert [Path(run["weights"]).stem for run in both["runs"]] == ["a", "b"]
    assert both["fps"] > 0
    for name, choice in enumerate(("Both --seeds 0", "Both --seeds 1", "B")):
        cli(f"predictions s.yaml -o {name}.json --only {choice}")
    first, second, alone = (Path(f"{name}.json").read_text() for name in range(3))
    assert first != second == alone


def write_run(folder, name="yolov8n", seed=0):
    (folder / "weights").mkdir(parents=True)
    for file, own_seed in (("last.pt", seed), ("best.pt", seed + 9)):
        network = registry.build(named(name), 10, own_seed).inner
        network.names = dict(enumerate(VISDRONE.classes))
        torch.save({"model": network}, folder / "weights" / file)
    write(folder / "results.csv", LOG)
    write(folder / "args.yaml", ARGUMENTS)
    return folder


@needs_ultralytics
def test_a_run_folder_brings_its_recipe_and_curves(project, cli, rows):
    folder = write_run(Path("runs/lr0.01"))
    write_suite({"name": "A", "weights": "runs/lr0.01"})
    row = rows("run s.yaml --measure accuracy")["A"]
    assert row["runs"][0]["weights"].endswith("last.pt")
    assert row["recipe"] == {"epochs": 3, "imgsz": 96, "lr0": 0.01, "init": "yolov8n.pt"}
    assert "for 2 of 3 epochs with imgsz=96, init=yolov8n.pt, lr0=0.01; the last" in row["note"]
    [found] = api.table("s.yaml").suites
    logged = found.rows[0].runs[0].logged
    assert (logged.ap, logged.losses["class"]) == ({1: 1, 2: 25}, {1: 4.5})
    cli("plot s.yaml --curves -o curves.svg")
    assert "Ultralytics' log" in Path("curves.svg").read_text()
    cli("predict runs/lr0.01", Path("data", VAL))

    shutil.move(folder, "away")
    assert rows("table s.yaml")["A"]["ap"] == row["ap"]
    shutil.move("away", folder)
    (folder / "weights/last.pt").unlink()
    assert "inflates AP" in rows("run s.yaml --measure accuracy")["A"]["note"]
    write(folder / "results.csv", LOG.replace("3.5", "three"))
    assert "not a log that Ultralytics wrote" in cli("run s.yaml", status=2).stderr


@needs_ultralytics
def test_a_list_holds_one_model(project, cli):
    write_run(Path("a"))
    write_run(Path("b"), "yolo11n")
    write_suite({"name": "A", "weights": ["a", "b"]})
    assert "hold different models" in " ".join(cli("run s.yaml", status=2).stderr.split())


@needs_ultralytics
def test_coco_weights_start_whatever_part_they_fit(project, rows):
    theirs = registry.build(named("yolov8n"), 80, seed=3).inner
    torch.save({"model": theirs}, "yolov8n.pt")
    write_suite({"name": "A", "init": "yolov8n.pt"}, model={"scale": "n"})
    assert (
        "yolov8n.pt (24% of the parameters)" in rows("run s.yaml --measure accuracy")["A"]["note"]
    )

    def started(model):
        detector = registry.build(model, 10)
        return detector, initial.transfer(Path("yolov8n.pt"), model, detector, VISDRONE.classes)

    with_p2, share = started(YOLOV8.model_copy(update={"heads": (4, 8, 16, 32)}))
    assert share > 0.9
    assert torch.equal(
        with_p2.head.box_towers[1][0].conv.weight, theirs.model[22].cv2[0][0].conv.weight
    )
    assert started(ModelSettings(detector="yolov8n.yaml"))[1] > 0.85


def test_the_schema_takes_lists(project):
    import jsonschema

    write_suite({"name": "A", "weights": ["a.pt", "b.pt"]}, {"name": "B", "predictions": "p.json"})
    jsonschema.validate(json.loads(Path("s.yaml").read_text()), api.schema())
