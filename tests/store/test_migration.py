"""Folders that released versions wrote. Their weights are left out, as are most predictions."""

import json
import os
import shutil
from pathlib import Path

import pytest
from helpers import write_suite

from fbrt_bench import api
from fbrt_bench.detectors import registry
from fbrt_bench.files import digest
from fbrt_bench.report.gate.tolerances import BY_PROFILE
from fbrt_bench.runner.jobs.base import request_for
from fbrt_bench.spec.libraries import DETECTORS
from fbrt_bench.spec.settings import TrainSettings
from fbrt_bench.store import keys

RUN = "run suite.yaml --measure cost,accuracy --device cpu --allow-code"


def test_keys_stay_as_released():
    """A new key makes users train again, and a new request hides their results from `table`."""
    [suite] = api.load("table5", options=api.Options(profile="short"))
    row = suite.variants[1]
    structure = registry.structure(row.settings.model, 10)
    key = keys.training(row.settings, structure, "data", 0, "fp32", None)
    assert key == {1: "c07b41b5fd792dba90f664db"}[keys.RECIPE_VERSION]
    assert request_for("accuracy", row, 0, {}).name == "bf31f7fdf12a335c5be9b529"


@pytest.fixture
def released(tmp_path, monkeypatch):
    """Makes a version's folder the current one, and returns a check of a table against it."""

    def enter(version):
        monkeypatch.chdir(
            shutil.copytree(Path(__file__).parents[1] / "released" / version, tmp_path / "old")
        )
        for path in (
            *Path().glob("*.py"),
            *Path().glob("gain.json"),
        ):  # git does not keep a file's time
            os.utime(path, (0, 0))
        stored = json.loads(Path("figures.json").read_text())
        found = [figures["ap"] for figures in stored.values() if figures["seeds"]]
        assert min(found) > 0
        assert len(set(found)) == len(found)

        def check(table, but=()):
            for name, figures in stored.items():
                if name == "Pasted" and name not in table:
                    continue
                kept = {key: value for key, value in figures.items() if key not in but}
                assert {key: table[name][key] for key in kept} == kept

        return check

    return enter


def test_a_folder_of_0_1_0_opens_whole(released, cli, rows):
    released("0.1.0")(table := rows("table suite.yaml"))
    assert table["Full"]["verdict"]["ap"] == "not resampled"
    assert "did not record which split" in cli("plot suite.yaml --curves").stderr
    assert "no row has curves" in cli("report suite.yaml").stderr
    loaded = rows("table loaded.yaml")["Loaded"]
    assert loaded["params"] in {row["params"] for row in table.values()}
    assert loaded["ap"] in {run["ap"] for row in table.values() for run in row["runs"]}


def test_it_trains_nothing_again_and_gains_its_stages(released, cli, rows, trainings):
    released("0.1.0")(table := rows(RUN), but=["fps"])
    assert (len(table["Full"]["stages"]), trainings) == (8, [])
    cli("check suite.yaml --baseline baseline.json --measure cost")


def test_a_folder_of_0_2_0_opens_whole(released, cli, rows):
    """It has curves, stages, other runtimes and batches, and a failure."""
    released("0.2.0")(rows("table suite.yaml"))
    states = [row["state"] for row in rows("status suite.yaml").values()]
    assert states == ["done", "done", "failed"]
    cli("report suite.yaml")


def test_a_folder_of_0_3_0_with_users_blocks_opens_whole_and_trains_nothing(
    released, cli, rows, trainings
):
    check = released("0.3.0")
    check(table := rows("table suite.yaml"))
    assert table["Full"]["data"]["dataset"] == "custom"
    check(rows(RUN), but=["fps"])
    for name in ("gain.py", "blocks.py", "layers.py"):
        Path(name).write_text(f"# A comment.\n{Path(name).read_text()}\nclass Unused: ...\n")
    check(rows(RUN), but=["fps"])
    cli("check suite.yaml --baseline baseline.json --measure cost --allow-code")
    shutil.rmtree("data")
    check(rows("table suite.yaml"))
    assert trainings == []


def test_it_reads_without_its_dataset_but_not_as_another(released, rows):
    check = released("0.3.0")
    shutil.rmtree("data")
    check(rows("table suite.yaml"))
    for data in ("night/data", "visdrone"):
        assert rows(f"table suite.yaml --data {data}")["Full"]["ap"] is None


def test_its_timing_goes_with_the_data_that_it_was_taken_on(released, rows):
    released("0.3.0")
    next(Path("data").glob("*val/annotations/*")).write_text("1,1,9,9,1,1,0,0")
    row = rows("table suite.yaml")["Full"]
    assert (row["ap"], row["fps"]) == (None, None)


@pytest.mark.parametrize("ran_first", [False, True])
def test_its_block_is_not_trusted_once_a_module_that_it_imports_is_edited(
    released, rows, ran_first
):
    released("0.3.0")
    ran_first and rows(RUN)
    Path("layers.py").write_text(Path("layers.py").read_text().replace("// 2", "// 4"))
    os.utime("layers.py", (0, 0) if ran_first else (2**32 - 1,) * 2)
    assert [bool(row["params"]) for row in rows("table suite.yaml").values()] == [True, True, False]


def test_demo_results_of_0_4_0_open_whole_under_the_earlier_recipes_name(released, cli, rows):
    check = released("0.4.0")
    check(rows("table suite.yaml"))
    check(rows("table suite.yaml --profile demo-0.4"))
    assert "the demo-0.4 profile for 4 epochs" in cli("table suite.yaml --format markdown").stdout
    assert rows("status suite.yaml")["Full"]["state"] == "waiting"
    new = rows("run suite.yaml --measure accuracy")["Full"]
    assert rows("table suite.yaml")["Full"]["ap"] == new["ap"]
    check(rows("table suite.yaml --profile demo-0.4"))


def test_fast_results_and_baselines_of_0_5_0_keep_their_recipe(project, cli, rows, trainings):
    options = "tiny.yaml --only Full --measure accuracy --profile fast-0.5"
    expected = rows(f"run {options}")["Full"]["ap"]
    cli(f"check {options} --baseline b.json --update")
    baseline = json.loads(Path("b.json").read_text().replace("fast-0.5", "fast"))
    del baseline["fast_recipe"]
    Path("b.json").write_text(json.dumps(baseline))

    table = json.loads(cli("table tiny.yaml --only Full --profile fast --format json").stdout)
    assert table["rows"][0]["ap"] == expected
    assert "the fast-0.5 profile" in table["caption"]
    assert "legacy profile fast-0.5" in " ".join(
        cli("check tiny.yaml --baseline b.json").stdout.split()
    )
    assert len(trainings) == 1


def test_a_library_row_does_not_hide_the_fast_results_of_0_5_0(project, rows):
    pytest.importorskip("ultralytics")
    library_row = {"name": "B", "model": {"detector": "yolov8n"}}
    write_suite({"name": "A"}, library_row, model={"scale": "n"})
    options = "s.yaml --set train.epochs=1 --profile"
    expected = rows(f"run {options} fast-0.5 --measure accuracy")["A"]["ap"]
    assert expected is not None
    assert rows(f"table {options} fast")["A"]["ap"] == expected


def test_a_demo_baseline_of_0_4_0_keeps_its_recipe_until_it_is_updated(released, cli, trainings):
    released("0.4.0")
    line = "check suite.yaml --baseline baseline.json --format markdown"
    cli(line, "--update", "--measure", "cost", "--tolerance", "ap50=30")
    assert (
        "the current one, give --update"
        in cli(line, "--tolerance", "ap=30", "--tolerance", "ap75=50").stdout
    )
    assert "To switch to" not in cli(line, "--update").stdout
    assert [run.settings.train.optimizer for run in trainings] == ["adamw", "muon"]
    written = json.loads(Path("baseline.json").read_text())
    assert written["profile"] == "demo"
    assert written["tolerances"] == BY_PROFILE["demo"] | {"ap50": 30}


def test_a_new_setting_of_ours_leaves_rtdetrs_key_as_released(monkeypatch):
    if not (library := DETECTORS["rtdetr-r18"]).installed:
        pytest.skip(f"needs {library.title}")

    class WithOneMore(TrainSettings):
        blur: int = 0

    adapter = registry.adapter(library)
    monkeypatch.setattr(adapter, "TrainSettings", WithOneMore)
    assert digest(adapter.recipe(WithOneMore())) == "9a38d466eb8d0efa71b49f77"
    assert adapter.recipe(WithOneMore(library={"blur": 192}))["blur"] == 192


def test_a_directory_of_0_5_0_with_users_code_opens_whole_and_trains_only_a_corrected_row(
    released, cli, rows, trainings, inline
):
    """`Pasted` has an option that received the channel count, and `File` reads gain.json."""
    check = released("0.5.0")
    check(rows("table suite.yaml"))
    table = rows(RUN)
    assert [run.row.variant.name for run in trainings] == ["Pasted"]
    assert table.pop("Pasted")["ap"] > 1
    check(table, but=["fps"])
    assert rows("table suite.yaml")["File"]["ap"] == table["File"]["ap"]
    Path("gain.json").write_text("0")
    assert rows("table suite.yaml")["File"]["ap"] is None


def test_its_results_are_not_trusted_if_a_file_that_the_code_reads_is_newer(released, rows, inline):
    released("0.5.0")
    os.utime("gain.json", (2**32 - 1,) * 2)
    rows("run suite.yaml --measure cost --allow-code --only File")
    assert rows("table suite.yaml")["File"]["ap"] is None


def test_its_stored_predictions_gain_the_ultralytics_protocol(released, rows, trainings, inline):
    released("0.5.0")
    row = rows(f"{RUN} --only Full --set eval.protocol=ultralytics")["Full"]
    assert (row["protocol"], row["ap"] > 0, trainings) == ("ultralytics", True, [])
