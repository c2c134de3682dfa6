"""No command replaces an input, or a file of another kind than it writes."""

import re
import shutil
from pathlib import Path

import pytest
from helpers import VAL, write, write_coco, write_project, write_yolo
from matplotlib.figure import Figure

import fbrt_bench
from fbrt_bench.spec.libraries import ONNX

CHECK = "check tiny.yaml --only Full --measure cost --baseline b.json --update"
PREDICT = "predict tiny.yaml --only Full flight1 -o"
PREDICTIONS = "predictions tiny.yaml --only Full -o"


@pytest.fixture(scope="module")
def _trained(tmp_path_factory, cli):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := write_project(tmp_path_factory.mktemp("trained")))
        cli("run tiny.yaml --only Full --measure cost,accuracy")
        for flight in ("flight1", "flight2"):
            shutil.copytree(f"data/{VAL}/images", flight)
        write_coco(Path("c")), write_yolo(Path("y"))
        shutil.make_archive("labels", "zip", f"data/{VAL}/annotations")
        write(Path("other/predictions.json"), '{"mine": 1}')
        write(Path("theirs.json"), '[{"image_id": 1, "category_id": 1, "bbox": [], "score": 1}]')
        for name in ("README.md", "notes.xml", "index.html", "paper.pdf", "notes.onnx"):
            write(Path(name), "Mine.")
        Figure().savefig("curves.png")
        cli(PREDICT, "predicted")
        variants = "[{name: Full}, {name: Scored, predictions: predicted/predictions.json}]"
        write(Path("reads.yaml"), f"extends: tiny.yaml\nvariants: {variants}")
    return folder


@pytest.fixture
def files(_trained, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(_trained, tmp_path / "copy"))
    return lambda: {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        f"{PREDICT} flight2",
        f"{PREDICT} other",
        f"{PREDICT} README.md",
        f"{PREDICTIONS} c/annotations/instances_val2017.json",
        f"{PREDICTIONS} labels.zip",
        f"{PREDICTIONS} theirs.json",
        f"{CHECK} --markdown tiny.yaml",
        f"{CHECK} --markdown README.md",
        f"{CHECK} --junit notes.xml",
        "data check y -o y/images/val/p0.png",
        "plot tiny.yaml --curves -o paper.pdf",
        "plot tiny.yaml --curves",
        "predict reads.yaml --only Full flight1",
        "report tiny.yaml -o index.html",
        "export tiny.yaml --only Full -o notes.onnx",
    ],
)
def test_another_file_is_left_as_it_is(files, cli, line):
    before = files()
    assert "Give another name" in cli(line, status=2).stderr
    assert files() == before


@pytest.mark.parametrize(
    "line",
    [
        f"{PREDICT} out",
        f"{PREDICT} out --conf 0",
        f"{PREDICTIONS} r.json",
        f"{PREDICTIONS} r.zip",
        f"{CHECK} --markdown m.md --junit j.xml",
        *(f"plot tiny.yaml --curves -o f.{suffix}" for suffix in ("png", "pdf", "svg")),
        "report tiny.yaml --no-images",
        "export tiny.yaml --only Full",
    ],
)
def test_a_commands_own_output_is_replaced(files, cli, line):
    if line.startswith("export") and not ONNX.installed:
        pytest.skip("needs ONNX Runtime")
    before = files()
    cli(line)
    written = {path: path.stat().st_ino for path in files().keys() - before.keys()}
    cli(line)
    assert written
    assert all(path.stat().st_ino != earlier for path, earlier in written.items())


def test_our_own_file_is_kept_once_a_suite_scores_it(files, cli):
    cli(f"{PREDICTIONS} r.json")
    write(Path("tiny.yaml"), Path("tiny.yaml").read_text() + "  - {name: Old, predictions: r.json}")
    assert "this is an input" in cli(f"{PREDICTIONS} r.json", status=2).stderr


def test_photos_in_an_output_folder_within_the_source_are_not_skipped(files, cli):
    write(Path("flight1/out/own.jpg"), "").write_bytes(Path("flight2/000.jpg").read_bytes())
    assert cli(f"{PREDICT} flight1/out --format csv").stdout.count(".jpg") == 5


def test_commands_write_files_only_through_the_overwrite_check():
    """`init` never replaces any file, and has its own check."""
    package = Path(fbrt_bench.__file__).parent
    paths = [
        p
        for name in ("api", "cli", "report", "predictions")
        for p in (package / name).rglob("*.py")
    ]
    unchecked = re.compile(r"write_atomically|atomic_file|atomic_path|write_bytes|write_text")
    assert [path.name for path in paths if unchecked.search(path.read_text())] == ["starting.py"]
