import itertools
import json
import re
import shutil
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from helpers import NAME, VAL, set_scores, write_suite
from markdown_it import MarkdownIt

from fbrt_bench import api
from fbrt_bench.measure import cost, speed
from fbrt_bench.report.gate.baseline import Baseline, Figures
from fbrt_bench.report.gate.regression import compare
from fbrt_bench.spec.model import ModelSettings

ROOT = Path(__file__).parents[3]
CHECK = "check tiny.yaml --baseline gate/base.json"


@pytest.fixture
def states(cli):
    def run(line, *more, status=0):
        verdict = json.loads(cli(line, *more, "--format", "json", status=status).stdout)
        assert verdict["passed"] == (status == 0)
        return {(f["name"], f["metric"]): f["state"] for f in verdict["findings"]}

    return run


def edit_baseline(change):
    content = json.loads(Path("gate/base.json").read_text())
    change(content)
    Path("gate/base.json").write_text(json.dumps(content))


def test_a_wider_layer_fails_until_updated(inline, project, cli, states, monkeypatch):
    cli("run tiny.yaml --measure cost")
    cli(CHECK, "--update", "--measure", "cost")
    assert set(states(CHECK).values()) == {"ok"}
    width = ModelSettings.channels
    monkeypatch.setattr(ModelSettings, "channels", lambda model, c: width(model, c) + 8 * (c == 64))
    assert set(states(CHECK, status=1).values()) == {"changed"}
    cli(CHECK, "--update")
    assert len(states(CHECK)) == 4


def test_a_broken_nms_fails_although_good_predictions_are_stored(
    inline, tmp_path, cli, states, trainings, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("tiny.yaml").write_text(
        "data: demo\nvariants: [{name: A, model: {scale: n}}]\ntrain: {imgsz: 96, epochs: 2, "
        "batch: 8, nominal_batch: 8, optimizer: adamw, lr: 0.01, warmup_epochs: 1, "
        "warmup_min_iterations: 0, warmup_bias_lr: 0.3, momentum: 0.8, hsv: [0, 0, 0], zoom: 0.1}"
    )
    cli("run tiny.yaml --measure accuracy")
    stored = {path: path.read_bytes() for path in Path("results").rglob("*.*")}
    cli(CHECK, "--update", "--measure", "accuracy")
    threads = torch.get_num_threads()
    for count in (1, 2, threads):
        torch.set_num_threads(count)
        assert set(states(CHECK).values()) == {"ok"}
    monkeypatch.setattr("fbrt_bench.inference.predictor.suppress", lambda b, *_: b.take(slice(2)))
    assert states(CHECK, status=1)["A", "ap50"] == "regressed"
    assert len(trainings) == 1
    assert {path: path.read_bytes() for path in Path("results").rglob("*.*")} == stored


def test_slower_timings_fail_beyond_their_tolerance(inline, project, cli, states, monkeypatch):
    def with_ticks_of(seconds, reference=0.005):
        monkeypatch.setattr(speed, "_time_reference", lambda: [reference])
        clock = partial(next, itertools.count(0, seconds))
        monkeypatch.setattr(speed, "time_together", partial(time_together, clock=clock))

    time_together = speed.time_together
    with_ticks_of(0.010)
    cli(CHECK, "--update", "--measure", "speed")
    with_ticks_of(0.012)
    assert set(states(CHECK).values()) == {"ok"}
    assert set(states(CHECK, "--tolerance", "fps=10%", status=1).values()) == {"regressed"}
    with_ticks_of(0.013)
    assert set(states(CHECK, status=1).values()) == {"regressed"}
    with_ticks_of(0.005)
    assert set(states(CHECK).values()) == {"improved"}
    with_ticks_of(0.020, reference=0.010)
    assert "ran at 50% of its speed" in " ".join(cli(CHECK).stdout.split())


def test_a_job_that_raises_is_failed_in_every_output(inline, project, cli, monkeypatch):
    Path("tiny.yaml").write_text(Path("tiny.yaml").read_text().replace("Full", json.dumps(NAME)))
    cli(CHECK, "--update", "--measure", "cost")
    edit_baseline(lambda content: content["rows"]["Plain"]["values"].update(params=7))
    count = cost.measure_cost

    def fail_the_larger(network, imgsz):
        if cost.count_params(network) == 839216:
            raise TypeError("a \x1b[1m<bug>")
        return count(network, imgsz)

    monkeypatch.setattr(cost, "measure_cost", fail_the_larger)
    result = cli(f"{CHECK} --junit out/j.xml --markdown out/m.md --format json", status=1)
    found = [finding["state"] for finding in json.loads(result.stdout)["findings"]]
    assert found == ["changed", "ok", "failed", "failed"]
    root = ElementTree.parse("out/j.xml").getroot()
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["4", "1", "2"]
    assert root.find(".//testcase[error]").get("classname") == NAME
    assert "<bug>" in root.find(".//error").get("message")
    shown, folded = (
        MarkdownIt().enable("table").render(Path("out/m.md").read_text()).split("<details>")
    )
    assert shown.startswith("<h3>Failed: Tiny</h3>")
    assert (shown.count("FAIL: "), folded.count("FAIL"), folded.count(">ok<")) == (3, 0, 1)
    assert "<b>" not in shown


def test_a_tolerance_is_kept_and_gates_its_metric(project, cli, states):
    cli("run tiny.yaml --measure accuracy --only Full")
    cli(f"{CHECK} --update --measure accuracy --only Full --tolerance ar=3")
    edit_baseline(lambda content: content["rows"]["Full"]["values"].update(ar=50))
    assert states(CHECK, status=1)["Full", "ar"] == "regressed"
    assert states(CHECK, "--tolerance", "ar=60")["Full", "ar"] == "ok"
    edit_baseline(lambda content: content["tolerances"].update(AP50=1))
    assert "Did you mean 'ap50'?" in cli(CHECK, status=2).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--baseline FILE"),
        ("table5 --baseline b.json", "one suite"),
        ("--against published --update", "takes no"),
        ("--against published --only Full", "no row that is measured has published figures"),
        ("--baseline b.json --update --junit ./b.json", "a file of their own"),
        ("--baseline b.json --update --tolerance params=1", "since it is exact"),
        ("--baseline b.json --update --tolerance ap=nan", "0 or more"),
        ("--baseline b.json --update --tolerance ap=0,5", "KEY=NUMBER"),
    ],
)
def test_bad_requests(project, cli, options, message):
    assert message in cli(f"check tiny.yaml {options}", status=2).stderr


def test_published_costs_are_reproduced_or_explained_by_counting_again(project, cli):
    line = "check table5 table8 --against published --measure cost --format json"
    found = {
        (f["name"], f["metric"]): f"{f['state']}: {f['reason']}"
        for verdict in json.loads(cli(line, status=1).stdout)
        for f in verdict["findings"]
    }
    assert found["RR", "params"] == found["kernels 3", "params"] == "reproduced: "
    assert "COCO's 80 classes" in found["YOLOv8-S", "gflops"]
    assert "fcm_projection" in found["FBRT-YOLO-S", "params"]
    assert "as thop does" in found["FBRT-YOLO-S", "gflops"]
    assert found["kernels 7", "params"].startswith("explained: The paper's params spread")
    # With the projection its GFLOPs would fit, but its params would not.
    assert found["RR+FCM", "gflops"].startswith("differs")
    assert not Path("results").exists()


def test_published_ap_is_checked_under_its_own_protocol_and_recipe(official, cli, states):
    line = "check tiny.yaml --against published --measure accuracy"
    assert set(states(line, status=1).values()) == {"missing"}
    cli("run tiny.yaml --measure accuracy --only Plain")
    set_scores({"coco": 34.0, "yolov8": 20.4}.get)
    assert list(states(line, status=1).values()) == ["reproduced", "differs"]
    cli("run tiny.yaml --measure accuracy --only Plain --set train.flip=0")
    assert set(states(line, "--set", "train.flip=0", status=1).values()) == {"not comparable"}


def test_absent_weights_are_missing_unless_retrained(project, cli, states, trainings):
    update = f"{CHECK} --update --measure accuracy --only Full"
    assert "is not written" in cli(update, status=1).stderr
    assert not Path("gate").exists()
    cli(update, "--retrain")
    assert set(states(CHECK, status=1).values()) == {"missing"}
    assert set(states(CHECK, "--retrain").values()) == {"ok"}
    assert len(trainings) == 2


def test_options_come_from_the_baseline(project, cli, states, monkeypatch):
    shutil.move("data", "elsewhere")
    options = "--data elsewhere --seeds 3 --set train.flip=0 --measure accuracy --only Full"
    cli(f"run tiny.yaml {options}")
    cli(f"{CHECK} --update {options}")
    monkeypatch.chdir("gate")
    line = "check ../tiny.yaml --baseline base.json --results ../results"
    assert set(states(line).values()) == {"ok"}
    Path("../elsewhere", VAL, "annotations/000.txt").write_text("1,1,9,9,1,1,0,0")
    assert set(states(line, status=1).values()) == {"not comparable"}


def test_rows_that_come_or_go_fail(project, cli, states):
    cli(CHECK, "--update", "--measure", "cost")
    edit_baseline(lambda content: content["rows"].update(Gone=content["rows"].pop("Full")))
    found = states(CHECK, status=1)
    assert (found["Full", "params"], found["Gone", "params"]) == ("new", "missing")


def test_updating_one_row_keeps_the_others_and_the_tolerances(project, cli):
    cli(CHECK, "--update", "--measure", "cost")
    edit_baseline(lambda content: content["tolerances"].update(ap=1.5))
    before = json.loads(Path("gate/base.json").read_text())
    cli(CHECK, "--update", "--only", "Full")
    after = json.loads(Path("gate/base.json").read_text())
    assert after | {"provenance": before["provenance"]} == before
    assert "would mix rows" in cli(f"{CHECK} --update --only Full --seeds 5", status=2).stderr


def test_an_update_keeps_what_it_did_not_measure_and_shows_old_beside_new(project, cli, states):
    cli("run tiny.yaml --measure accuracy --only Full")
    cli(f"{CHECK} --update --measure cost,accuracy --only Full")
    edit_baseline(lambda content: content["rows"]["Full"]["values"].update(ap=99.0, params=7))
    shown = json.loads(cli(f"{CHECK} --update --measure cost --format json").stdout)["findings"]
    assert [shown[0][key] for key in ("baseline", "value", "state")] == [7, 839216, "changed"]
    found = states(CHECK, status=1)
    assert (found["Full", "ap"], found["Full", "params"]) == ("regressed", "ok")
    other = f"{CHECK} --update --measure cost --set train.flip=0"
    assert "would keep the baseline's accuracy" in cli(other, status=2).stderr


def test_the_documented_workflow_runs_a_block_without_the_suites_dataset(project, cli, states):
    shutil.copy(ROOT / "examples/coordinate_gate.py", "mine.py")
    row = {"name": "A", "model": {"scale": "n", "block": "mine.py:CoordinateGate"}}
    write_suite(row)
    brief = "--set train.epochs=1 --set train.batch=64 --measure cost,accuracy"
    cli(f"check s.yaml --baseline gate.json --profile demo {brief} --update --allow-code")
    shutil.rmtree("data")
    [line] = re.findall(r"run: fbrt-bench (.*)", (ROOT / "docs/guides/gate.md").read_text())
    assert set(states(line.replace("table5", "s.yaml")).values()) == {"ok"}


def test_a_suites_own_profile_stays_under_its_settings(project, cli, states, trainings):
    Path("s.yaml").write_text("extends: tiny.yaml\nprofile: short\ntrain: {epochs: 1}")
    cli("run s.yaml --only Full --measure accuracy")
    cli("check s.yaml --only Full --measure accuracy --baseline b.json --update")
    assert set(states("check s.yaml --baseline b.json").values()) == {"ok"}
    assert [run.settings.train.epochs for run in trainings] == [1]


def test_a_baseline_must_exist_and_be_one(project, cli):
    assert "Write it with --update" in cli(CHECK, status=2).stderr
    Path("notes.json").write_text("[1]")
    assert "notes.json" in cli("check tiny.yaml --baseline notes.json --update", status=2).stderr
    assert Path("notes.json").read_text() == "[1]"


def judge(measure, before, after):
    common = {"suite": "", "profile": "paper", "data": None, "seeds": [0], "only": []}
    common |= {"overrides": [], "measures": [measure], "tolerances": {"ap": 0.5}}
    old, new = (Baseline(rows={"A": figures}, **common) for figures in (before, after))
    finding = next(compare(old, new, ()))
    return finding.state, finding.passed


@pytest.mark.parametrize(
    ("ap", "verdict"),
    [
        (19.5, ("ok", True)),
        (19.4, ("regressed", False)),
        (20.6, ("improved", True)),
        (None, ("missing", False)),
        (float("nan"), ("missing", False)),
    ],
)
def test_ap_may_fall_by_its_tolerance(ap, verdict):
    before, after = (Figures(values={"ap": value}, conditions={}) for value in (20, ap))
    assert judge("accuracy", before, after) == verdict


def timing(rounds, device="A100", **more):
    values, conditions = {"fps": 1000 / rounds[1]}, {"speed": {"device": device}}
    return Figures(values=values, conditions=conditions, rounds_ms=rounds, **more)


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        (timing([14, 15, 16]), ("regressed", False)),
        (timing([11.5, 11.6, 11.7]), ("ok", True)),
        (timing([10, 15, 16]), ("ok", True)),
        (timing([4, 5, 6]), ("improved", True)),
        (timing([14, 15, 16], device="T4"), ("not comparable", True)),
        (timing([14, 15, 16], noisy=True), ("not comparable", True)),
        (timing([9, 12, 30, 90], noisy=True), ("not comparable", True)),
        (timing([300, 600, 900], noisy=True), ("regressed", False)),
        (timing([10, 300, 600, 700, 900], noisy=True), ("regressed", False)),
    ],
)
def test_speed_fails_only_on_a_large_and_clear_loss_on_the_same_device(after, verdict):
    assert judge("speed", timing([9, 10, 11]), after) == verdict


@pytest.mark.parametrize(
    ("rounds", "reference_ms", "verdict"),
    [
        ([14, 15, 16], 3.0, ("not comparable", True)),
        ([14, 15, 16], 2.1, ("regressed", False)),
        ([14, 15, 16], 1.0, ("regressed", False)),
        ([29, 30, 31], 3.0, ("regressed", False)),
        ([4, 5, 6], 1.0, ("not comparable", True)),
        ([4, 5, 6], 2.0, ("improved", True)),
        ([9, 10, 11], 4.0, ("ok", True)),
    ],
)
def test_a_change_in_the_machines_speed_is_not_one_of_the_row(rounds, reference_ms, verdict):
    before, after = timing([9, 10, 11], reference_ms=2), timing(rounds, reference_ms=reference_ms)
    assert judge("speed", before, after) == verdict


def test_the_api_can_be_quiet(project, capfd):
    verdict = api.check("tiny.yaml", "b.json", measures=["cost"], update=True, progress=False)
    assert verdict.passed
    assert capfd.readouterr() == ("", "")


def test_a_baseline_names_the_figures_that_cannot_fail(project, cli):
    cli("run tiny.yaml --only Full --measure accuracy")
    line = "check tiny.yaml --only Full --measure accuracy --baseline b.json --format json"
    summary = json.loads(cli(f"{line} --update --tolerance ap=99").stdout)["summary"]
    assert "within the tolerance of zero: Full." in summary
    baseline = Baseline.model_validate_json(Path("b.json").read_text())
    row = baseline.rows["Full"].model_copy(update={"values": {"ap": 99.5}, "noisy": True})
    noisy = baseline.model_copy(update={"rows": {"Full": row}})
    assert noisy.blind_spots.endswith("until --update times them without noise: Full.")
