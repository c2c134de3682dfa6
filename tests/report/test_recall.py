"""Which stored results `table` and `status` take to be a row's."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import TRAIN, VAL, write_project, write_suite, write_yolo
from PIL import Image

from fbrt_bench import api
from fbrt_bench.data.known import VISDRONE

DAY = "tiny.yaml --only Full --data day/data.yaml"


@pytest.fixture(scope="module")
def _stored(tmp_path_factory, cli):
    """A project whose suite has run on `data` and on `day`."""
    folder = tmp_path_factory.mktemp("stored")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(write_project(folder))
        write_yolo(folder / "day")
        cli("run tiny.yaml")
        cli(f"run {DAY}")
    return folder


@pytest.fixture
def stored(_stored, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(_stored, tmp_path / "copy"))


def replace(path, old, new):
    return lambda: Path(path).write_text(Path(path).read_text().replace(old, new, 1))


def darken(path):
    return lambda: Image.open(path).point(lambda level: level // 2).save(path)


@pytest.mark.parametrize(
    ("options", "edit"),
    [
        ("tiny.yaml", replace(f"data/{VAL}/annotations/000.txt", "90,93", "40,93")),
        ("tiny.yaml", replace(f"data/{TRAIN}/annotations/000.txt", "90,93", "40,93")),
        ("tiny.yaml", darken(f"data/{VAL}/images/001.jpg")),
        ("tiny.yaml", darken(f"data/{TRAIN}/images/001.jpg")),
        (DAY, replace("day/data.yaml", "pool", "pond")),
    ],
)
def test_an_edit_of_the_data_leaves_no_stale_figure(stored, rows, options, edit):
    before = rows(f"table {options}")["Full"]
    assert before["seeds"] == 1
    assert before["speed"]["end_to_end"]
    edit()
    after = rows(f"table {options}")["Full"]
    assert (after["ap"], after["fps"], after["params"]) == (None, None, before["params"])
    assert "other images or labels" in after["note"]
    assert rows(f"status {options}")["Full"]["state"] == "waiting"


def test_each_version_of_the_data_has_its_own_figures(stored, rows):
    label = Path("data", VAL, "annotations/000.txt")
    text, before = label.read_text(), rows("table tiny.yaml")["Full"]["ap"]
    label.write_text(text.replace("90,93", "40,93"))
    after = rows("run tiny.yaml --measure accuracy")["Full"]["ap"]
    assert 0 < rows("table tiny.yaml")["Full"]["ap"] == after != before
    label.write_text(text)
    assert rows("table tiny.yaml")["Full"]["ap"] == before


def test_one_more_class_is_another_cost(stored, rows):
    replace("day/data.yaml", "'tank'", "'tank', 'boat'")()
    assert rows(f"table {DAY}")["Full"]["params"] is None


def test_absent_data_has_only_its_own_results(stored, rows):
    expected = rows(f"table {DAY}")["Full"]
    assert (expected["seeds"], bool(expected["fps"])) == (1, True)
    shutil.rmtree("day")
    assert rows(f"table {DAY}")["Full"] == expected
    for other in ("night/data.yaml", "old/day/data.yaml", "day2", "visdrone"):
        row = rows(f"table tiny.yaml --data {other}")["Full"]
        assert (row["ap"], row["fps"]) == (None, None)


@pytest.mark.parametrize(
    ("options", "gone"),
    [
        (DAY, ["day/images", "day/labels"]),
        (DAY, ["day/images/train/*", "day/images/val/*"]),
        ("tiny.yaml", [f"data/{TRAIN}"]),
        ("tiny.yaml", ["data/*/images"]),
    ],
)
def test_of_data_that_is_partly_here_that_part_is_checked(stored, rows, options, gone):
    expected = rows(f"table {options}")
    for path in (path for pattern in gone for path in list(Path().glob(pattern))):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert rows(f"table {options}") == expected
    if options != DAY:
        replace(f"data/{VAL}/annotations/000.txt", "90,93", "40,93")()
        assert rows(f"table {options}")["Full"]["ap"] is None


def test_a_broken_label_is_named_and_not_passed_over(stored, cli):
    replace(f"data/{VAL}/annotations/000.txt", "90,93", "90,x")()
    assert "000.txt, line" in cli("table tiny.yaml", status=2).stderr


def test_a_copy_of_the_data_has_its_results(stored, rows, cli):
    shutil.copytree("data", "elsewhere/dusk")
    assert rows("table tiny.yaml --data elsewhere/dusk") == rows("table tiny.yaml")
    assert "Accuracy on dusk, val" in cli("table tiny.yaml --data elsewhere/dusk").stdout


def test_a_file_counts_by_its_contents_or_else_by_its_place(stored, rows):
    shutil.copy(rows("table tiny.yaml")["Full"]["runs"][0]["weights"], "best.safetensors")

    def ap(command, name, file):
        write_suite({"name": name, "weights": file, "model": {"scale": "n"}})
        return rows(f"{command} s.yaml")[name]["ap"]

    expected = ap("run --measure accuracy", "Mine", "best.safetensors")
    Path("best.safetensors").rename("moved.safetensors")
    assert ap("table", "Renamed", "moved.safetensors") == expected > 0
    assert ap("table", "Mine", "best.safetensors") == expected
    assert ap("table", "Mine", "other/best.safetensors") is None


def test_data_with_visdrones_classes_is_not_called_visdrone(stored, cli):
    for line in ("table tiny.yaml", "show tiny.yaml", "data check data"):
        assert "VisDrone" not in cli(line).stdout
    assert "VisDrone" not in cli(f"score --data data --predictions data/{VAL}/annotations").stdout


def test_two_samples_of_an_absent_dataset_are_not_chosen_between(official, rows):
    for sample, image in (("a", "000"), ("b", "001")):
        shutil.copytree("data", sample)
        for path in Path(sample, VAL).glob(f"*/{image}.*"):
            path.unlink()

    def run(data):
        found = rows(f"run tiny.yaml --only Full --measure accuracy --data {data}")["Full"]
        assert found["data"]["dataset"] == VISDRONE.name
        return found["data"], rows("table tiny.yaml --data visdrone")["Full"]

    first, shown = run("a")
    assert shown["data"] == first
    assert "Choose one with --data" in run("b")[1]["note"]
    complete, shown = run("data")
    assert shown["data"] == complete


def test_the_kept_results_are_found_on_a_copy_of_their_sample(shared, tmp_path):
    results = Path(__file__).parents[2] / "results"
    shutil.copytree(shared / "data/visdrone", tmp_path / "copy")
    named, copied = (
        json.loads(
            api.table("beyond", options=api.Options(data=data), results=results).render("json")
        )
        for data in (None, tmp_path / "copy")
    )
    assert named == copied
    assert named["rows"][0]["ap"] == pytest.approx(6.17, abs=0.005)
    assert "VisDrone2019-DET, val (137 images" in named["caption"]
