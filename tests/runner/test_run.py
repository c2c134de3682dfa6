import json
import shutil
from pathlib import Path

import pytest
from helpers import TRAIN, VAL
from processes import imported_by

from fbrt_bench.errors import JobError
from fbrt_bench.inference.predictor import Predictor
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.training.loop import Trainer

ACCURACY = "run tiny.yaml --measure accuracy"


def count(folder):
    return len(list(Path("results", folder).glob("*.json")))


def test_a_run_measures_everything_and_the_next_one_nothing(project, cli):
    first = cli("run tiny.yaml --format json").stdout
    row = json.loads(first)["rows"][1]
    assert (row["name"], row["params"], row["seeds"]) == ("Full", 839216, 1)
    assert row["gflops"] == pytest.approx(6.597 / 100, rel=1e-3)
    assert row["protocols"].keys() == {"coco", "visdrone", "yolov8", "ultralytics"}
    assert row["ap50"] == row["protocols"]["coco"]["ap50"] > row["ap"] > 0
    assert 0 < json.loads(first)["rows"][0]["ap"] != row["ap"]
    assert row["fps"] == pytest.approx(1000 / row["speed"]["median_ms"])
    assert row["speed"]["stage_shares"].keys() == {"network", "decode", "nms"}
    assert not list(Path("results").glob("checkpoints/*"))

    again, modules = imported_by("run", "tiny.yaml", "--format", "json")
    assert "numpy" in modules
    assert not modules & {"torch", "cv2", "matplotlib"}
    assert again == first == cli("table tiny.yaml --format json").stdout


def test_help_imports_nothing_heavy():
    output, modules = imported_by("--help")
    assert "plot" in output
    assert "typer" in modules
    assert not modules & {"torch", "numpy", "pydantic", "ruamel.yaml"}


def test_the_four_ablations_need_13_trainings(project, cli):
    plans = json.loads(cli("run table5 table6 table7 table8 --dry-run --format json").stdout)
    assert [plan["trainings"] for plan in plans] == [4, 3, 3, 3]
    assert not Path("results").exists()


def test_work_is_keyed_by_what_determines_it(project, cli, rows, trainings):
    before = rows(ACCURACY)["Full"]
    shutil.copytree("data", "moved")
    Path("other.yaml").write_text(
        "extends: tiny.yaml\ndata: moved\neval: {every: 7}\n"
        "variants: [{name: Renamed, model: {heads: [8, 16]}}, {name: New, model: {kernels: []}}]"
    )
    assert [row["accuracy"] for row in rows("show other.yaml").values()] == ["stored", "train"]
    assert rows("run other.yaml --measure accuracy")["Renamed"]["runs"] == before["runs"]
    assert len(trainings) == 3


def test_each_change_redoes_only_what_depends_on_it(project, cli, trainings):
    def run(*options):
        cli(f"{ACCURACY} --only Full", *options)
        return len(trainings), count("predictions"), count("scores")

    assert run() == (1, 1, 4)
    assert run("--set", "eval.protocol=visdrone") == (1, 1, 4)
    assert run("--set", "eval.max_dets=100") == (1, 1, 5)
    assert run("--set", "eval.iou=0.5") == (1, 2, 9)
    Path("data", VAL, "annotations/000.txt").write_text("1,1,9,9,1,1,0,0")
    assert run() == (1, 2, 13)
    Path("data", TRAIN, "annotations/000.txt").write_text("1,1,30,30,1,1,0,0")
    assert run() == (2, 3, 17)
    assert run("--seeds", "0,1") == (3, 4, 21)
    assert run("--force") == (4, 4, 21)


def test_loaded_weights_score_as_they_did_when_trained(project, rows, trainings):
    trained = rows(f"{ACCURACY} --only Full")["Full"]
    shutil.copy(trained["runs"][0]["weights"], "mine.safetensors")
    Path("load.yaml").write_text(
        "extends: tiny.yaml\nvariants: [{name: Mine, weights: mine.safetensors}]"
    )
    loaded = rows("run load.yaml --results other --seeds 0,1")["Mine"]
    assert (len(trainings), loaded["seeds"], loaded["origin"]) == (1, 1, "loaded")
    assert loaded["ap"] == trained["ap"] > 0
    assert "Loaded from mine.safetensors" in loaded["note"]
    arrays = [next(Path(f).glob("predictions/*.safetensors")) for f in ("results", "other")]
    assert arrays[0].read_bytes() == arrays[1].read_bytes()

    Path("mine.safetensors").write_bytes(b"other contents")
    assert rows("table load.yaml --results other")["Mine"]["ap"] is None


def interrupt_second_epoch(self, state, loader, closing_loader, index, part, epoch=Trainer._epoch):
    if index:
        raise KeyboardInterrupt
    return epoch(self, state, loader, closing_loader, index, part)


def test_an_interrupted_run_resumes(inline, project, cli, rows, monkeypatch):
    line = f"{ACCURACY} --only Full --set train.epochs=2"
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_epoch", interrupt_second_epoch)
        cli(line, status=130)
    assert rows(line, "--dry-run")["Full"]["accuracy"] == "resume"
    log = cli(line).stderr
    assert "resuming after epoch 1" in log
    assert "epoch 1/2" not in log


def test_an_interrupted_force_goes_on_without_the_flag(inline, project, cli, rows, monkeypatch):
    line = f"{ACCURACY} --set train.epochs=2"
    cli(line)
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_epoch", interrupt_second_epoch)
        cli(line, "--force", status=130)
    assert [row["accuracy"] for row in rows(line, "--dry-run").values()] == ["resume", "train"]
    assert rows("status tiny.yaml --set train.epochs=2")["Plain"]["state"] == "waiting"
    log = cli(line).stderr
    assert "Plain, seed 0: resuming after epoch 1" in log
    assert (log.count("epoch 1/2"), log.count("epoch 2/2"), log.count("coco AP")) == (1, 2, 2)
    assert cli(line).stderr == ""


def test_ap_is_recorded_during_training(project, cli):
    cli(f"{ACCURACY} --only Full --set train.epochs=3 --set eval.every=2")
    record = json.loads(next(Path("results/training").iterdir()).read_text())
    assert [list(epoch["scores"]) for epoch in record["epochs"]] == [
        [],
        ["coco", "visdrone", "yolov8", "ultralytics"],
        [],
    ]
    assert record["format"] == 2
    assert {"torch", "fbrt-bench"} <= record["provenance"]["versions"].keys()


def test_one_failure_leaves_the_other_rows(inline, project, cli, monkeypatch):
    run = Trainer.run

    def fail_the_first(self, detector):
        if not self.settings.model.channel_mapping:
            raise JobError("out of luck")
        return run(self, detector)

    monkeypatch.setattr(Trainer, "run", fail_the_first)
    result = cli("run tiny.yaml --format json", status=1)
    plain, full = json.loads(result.stdout)["rows"]
    assert (plain["ap"], full["seeds"]) == (None, 1)
    assert not plain["speed"]["end_to_end"]
    assert not full["speed"]["end_to_end"]
    assert "Plain, seed 0 failed: out of luck." in result.stderr


def test_one_untimed_row_has_all_rows_timed_again(project, rows):
    alone = rows("run tiny.yaml --measure speed --only Full")["Full"]
    together = rows("run tiny.yaml --measure speed")["Full"]
    assert together["fps"] != alone["fps"]
    assert together["speed"]["stage_shares"] == {"network": 1}
    assert rows("run tiny.yaml --measure speed --only Full")["Full"]["fps"] == together["fps"]
    assert rows("run tiny.yaml --measure speed --force")["Full"]["fps"] != together["fps"]


def test_timing_uses_square_validation_images_and_the_thresholds_of_ap(
    inline, project, cli, monkeypatch
):
    cli(f"{ACCURACY} --only Full --set eval.iou=0.6")
    seen, decode = set(), Predictor.decode

    def spy(self, images, outputs):
        seen.add((tuple(images.shape), self.iou, self.keep, images.sum().item()))
        return decode(self, images, outputs)

    monkeypatch.setattr(Predictor, "decode", spy)
    cli("run tiny.yaml --measure speed --only Full --set eval.iou=0.6")
    assert {call[:3] for call in seen} == {((1, 3, 64, 64), 0.6, 500)}
    assert len(seen) == 4


def test_demo_takes_cost_from_the_suite_and_accuracy_from_the_scenes(project, cli):
    quick = "--only Full --profile demo --set train.epochs=1 --set train.batch=64"
    table = json.loads(cli(f"run tiny.yaml {quick} --format json").stdout)
    [row] = table["rows"]
    assert (row["params"], row["speed"]["imgsz"], row["speed"]["end_to_end"]) == (839216, 64, False)
    assert row["data"]["dataset"] == "demo"
    for words in ("generated demo scenes", "demo profile", "96 px", "train.batch=64"):
        assert words in table["caption"]


def test_bf16_is_named_in_the_caption(project, cli):
    line = "run tiny.yaml --only Full --measure accuracy --set train.precision=bf16 --format json"
    assert "in bf16" in json.loads(cli(line).stdout)["caption"]


def test_fast_says_which_crop_and_batch_the_data_gave(project, cli, trainings):
    line = "run tiny.yaml --only Full --measure accuracy --profile fast --set train.imgsz=192"
    caption = json.loads(cli(line, "--format", "json").stdout)["caption"]
    assert "the fast profile for 6 epochs of 192 px crops at 192 px" in caption
    assert "batch=7," in caption
    cli(line, "--set", "train.translate=0.3")  # it has no effect on crops
    cli(line, "--set", "train.crop=64")
    assert [run.recipe.side for run in trainings] == [192, 64]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("crop=100", "a multiple of 32, or auto"),
        ("crop=true", "must be a whole number, or auto"),
        ("batch=all", "must be a whole number, or auto"),
        ("batch=0", "greater than or equal to 1, or auto"),
    ],
)
def test_a_number_or_auto_has_one_message(project, cli, setting, message):
    told = cli(f"show tiny.yaml --set train.{setting}", status=2).stderr
    assert message in " ".join(told.split())


def test_without_the_dataset_cost_and_speed_are_still_measured(project, cli):
    result = cli("run tiny.yaml --data visdrone --format json", status=1)
    row = json.loads(result.stdout)["rows"][0]
    assert (row["ap"], row["published"]["ap"]) == (None, 20)
    assert min(row["params"], row["fps"]) > 0
    for way_out in ("data get visdrone", "--data PATH", "--profile demo"):
        assert way_out in result.stderr
    cli("run tiny.yaml --data visdrone --measure cost,speed")


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-900])


def other_weights(_):
    from fbrt_bench.data.known import VISDRONE
    from fbrt_bench.detectors.files import serialize
    from fbrt_bench.detectors.registry import build

    model = ModelSettings(scale="n", rr=False)
    Path("w.safetensors").write_bytes(serialize(build(model, 10), model, VISDRONE.classes, 64))
    append("    weights: w.safetensors")(Path("tiny.yaml"))


def append(text):
    return lambda path: path.write_text(path.read_text() + text)


@pytest.mark.parametrize(
    ("path", "spoil", "message"),
    [
        ("data", shutil.rmtree, "data: there is no such folder"),
        (f"data/{VAL}", shutil.rmtree, "there is no split 'val', only train"),
        ("tiny.yaml", append("    modle: {}"), "tiny.yaml, line 12: unknown key 'modle'"),
        ("tiny.yaml", append("    model: {alpha: [0, 1, 1, 1]}"), "line 12: model.alpha is"),
        ("tiny.yaml", append("    weights: gone"), "Row 'Full': weights: there is no file gone"),
        ("tiny.yaml", other_weights, "Give the row `model: {rr: false}`"),
        ("tiny.yaml", append("    train: {precision: amp}"), "mixed precision needs CUDA"),
        (f"data/{VAL}/annotations/003.txt", append("1,2,3"), "003.txt, line"),
        (f"data/{VAL}/images/003.jpg", cut_short, "003.jpg: this image cannot be decoded"),
        (f"data/{TRAIN}/images/005.jpg", lambda path: path.write_text(""), "005.jpg: this image"),
    ],
)
def test_bad_input_gets_one_message_before_any_training(
    project, cli, trainings, path, spoil, message
):
    spoil(Path(path))
    result = cli("run tiny.yaml --device cpu", status=2)
    assert message in result.stderr
    assert (result.stderr.count("\n"), result.stdout, trainings) == (1, "", [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--device tpu", "no such device here"),
        ("--measure cots", "Did you mean 'cost'?"),
        ("--seeds a", "give whole numbers"),
        ("--runtime onnx", "no such runtime"),
        ("--results tiny.yaml", "this is a file"),
        ("table5 --only Ful", "Did you mean 'Full'?"),
    ],
)
def test_bad_options(project, cli, options, message):
    assert message in cli(f"run tiny.yaml {options}", status=2).stderr


def test_list_names_the_bundled_suites(cli):
    suites = json.loads(cli("list --format json").stdout)["suites"]
    assert {suite["name"]: suite["rows"] for suite in suites}["table1"] == 18
    lines = [line.split(maxsplit=2) for line in cli("list").stdout.splitlines()]
    shown = {line[0]: line[2].strip() for line in lines if len(line) == 3}
    assert {suite["name"]: suite["title"] for suite in suites}.items() <= shown.items()
