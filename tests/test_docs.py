"""Each page is followed from top to bottom in a folder of its own, with small images."""

import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import jsonschema
import pytest
import torch
import typer
from helpers import write_visdrone, write_yolo
from manual import NEEDS, PAGES, ROOT, blocks, installs, tokens
from ruamel.yaml import YAML

from fbrt_bench import api
from fbrt_bench.cli import app
from fbrt_bench.data import scenes
from fbrt_bench.detectors import registry
from fbrt_bench.report.gate.tolerances import SAME_WEIGHTS
from fbrt_bench.spec import layers
from fbrt_bench.spec.libraries import ONNX, ULTRALYTICS
from fbrt_bench.spec.model import ModelSettings

REFERENCE = runpy.run_path(str(ROOT / "docs/reference/generate.py"))
KEPT = ("beyond", "table5-fast")
"""The repository keeps the results of the suites whose names start with one of these."""
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def small(code):
    return ["train.imgsz=64", "train.epochs=1", *["model.scale=n"] * ("table5" in code)]


@pytest.fixture(scope="module")
def belongings(tmp_path_factory):
    """What the pages take their reader to have."""
    if not (ULTRALYTICS.installed and ONNX.installed):
        pytest.skip("needs the extras")
    folder = tmp_path_factory.mktemp("reader")
    write_yolo(folder / "my-data")
    write_visdrone(folder / "VisDrone")
    shutil.copytree(folder / "my-data/images/val", folder / "photos")
    shutil.make_archive(
        folder / "submission", "zip", folder / "VisDrone/VisDrone2019-DET-val/annotations"
    )
    network = registry.build(ModelSettings(detector="yolov8n"), 4).inner
    torch.save({"model": network}, folder / "best.pt")
    for name in ("examples", "benchmarks"):
        (folder / name).symlink_to(ROOT / name)
    return folder


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """One results folder for all pages, which starts as the repository's."""
    folder = tmp_path_factory.mktemp("stored") / "results"
    return shutil.copytree(
        ROOT / "results", folder, ignore=shutil.ignore_patterns("*.pt", "*.safetensors")
    )


@pytest.fixture
def follow(belongings, stored, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(shutil.copytree(belongings, tmp_path / "here", symlinks=True))
    Path("results").symlink_to(stored)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("shellingham.detect_shell", lambda: ("bash", "/bin/bash"))
    monkeypatch.setattr(scenes, "_SCENES", {"train": 8, "val": 4})
    # Other tests share the machine, so no real timing may decide whether a page's `check` passes.
    monkeypatch.setitem(SAME_WEIGHTS, "fps", 99.99)
    read, added = layers.from_assignments, []
    monkeypatch.setattr(layers, "from_assignments", lambda given: read(added) | read(given))

    def command(line):
        words = shlex.split(line, comments=True)
        if NEEDS.search(line):  # it is not run, but what it asks for must exist
            return cli("", *words[1:], "--help") if words[0] == "fbrt-bench" else exists(words)
        if words == ["python", "benchmarks/scale.py"]:
            return scale(monkeypatch, cli)
        assert words[0] == "fbrt-bench", line
        words, redirected = (words[1:-2], words[-1]) if ">" in words else (words[1:], None)
        # Published figures, and the results that the repository keeps, are of the real size.
        real = "published" in words or any(word.startswith(KEPT) for word in words)
        real |= words == ["plot", "--fig2"]
        added[:] = [] if real else small(line)
        fewer = ["--only", "RR"] * ("published" in words and "table1" in words)
        output = cli("", *words, *fewer, status=int(line.endswith("# exits with 1"))).stdout
        return redirected and Path(redirected).write_text(output, "utf-8")

    def block(kind, text):
        name = re.fullmatch(r"# (\S+)", text.splitlines()[0])
        if name and name[1].endswith("gate.yml"):
            return [command(line) for line in re.findall(r"run: (fbrt-bench .*)", text)]
        if kind == "yaml":
            jsonschema.validate(YAML(typ="safe").load(text), api.schema())
        if name:
            Path(name[1]).write_text(text)
        elif kind == "python":
            added[:] = small(text)
            exec(text, {})
        return None

    def page(path):
        for kind, text in blocks(path):
            assert kind in ("sh", "yaml", "python", "text")
            if kind != "sh":
                block(kind, text)
            for line in text.splitlines() if kind == "sh" else ():
                if line not in installs(path):
                    command(line)

    return page


def exists(words):
    if words[:2] == ["nox", "-s"]:
        assert f"def {words[2]}(" in (ROOT / "noxfile.py").read_text()
    else:
        assert words[0] == "python"
        with mock.patch.object(sys, "path", [str(Path(words[1]).parent), *sys.path]):
            runpy.run_path(words[1])  # its imports, without its work


def scale(monkeypatch, cli):
    main = runpy.run_path("benchmarks/scale.py")["main"]
    main.__globals__["RATES"] = {"small": 1}
    monkeypatch.setattr(sys, "argv", ["scale.py"])
    main.__globals__["subprocess"] = SimpleNamespace(run=lambda line, **_: cli("", *line[3:]))
    main()


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_every_command_of_a_page_runs(page, follow):
    follow(page)


@each_page
def test_no_command_hides_in_a_sentence_and_every_option_exists(page):
    root = typer.main.get_command(app)
    commands = [root, *(command for _, command in REFERENCE["commands"](root))]
    known = {name for c in commands for p in c.params for name in p.opts + p.secondary_opts}
    for code in (token.content for token in tokens(page) if token.type == "code_inline"):
        assert not re.match(r"(fbrt-bench|python3?|pip|nox) ", code)
        assert set(re.findall(r"(?<!\S)--[a-z][\w-]*", code)) <= {*known, "--help", "--large"}


@each_page
def test_links_lead_somewhere(page):
    for token in tokens(page):
        if link := token.attrs.get("href") or token.attrs.get("src"):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            assert target.exists(), link
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
                assert anchor in slugs, link


def test_the_readme_lists_every_page():
    for page in PAGES[1:]:
        assert f"({page.relative_to(ROOT).as_posix()})" in PAGES[0].read_text("utf-8")


@pytest.mark.parametrize("name", REFERENCE["PAGES"])
def test_the_reference_is_that_of_the_code(name):
    written = (ROOT / "docs/reference" / name).read_text("utf-8")
    assert written == REFERENCE["PAGES"][name](), "write it again with: nox -s reference"


def cells_of(markdown):
    """Each cell of a text's tables, by its table's first heading, its row and its column."""
    cells = {}
    for table in re.findall(r"(?:^\|.*\n)+", markdown + "\n", re.MULTILINE):
        plain = re.sub(r"\*\*|\\| \([a-z]\)(?= \|)", "", table)  # bold, escapes and footnote marks
        headings, _, *lines = (line[2:-2].split(" | ") for line in plain.splitlines())
        for line in lines:
            cells |= {(headings[0], line[0], h): c for h, c in zip(headings, line, strict=True)}
    return cells


@pytest.mark.parametrize("page", ["README.md", "docs/results/ablation.md"])
def test_the_ablation_is_that_of_the_stored_records(page):
    stored = cells_of(api.table("table5-fast", results=ROOT / "results").render("markdown"))
    shown = cells_of((ROOT / page).read_text("utf-8"))
    shown = {key: cell for key, cell in shown.items() if key[0] in ("Model", "Change")}
    assert len(shown) > 40
    assert shown == {key: stored.get(key) for key in shown}


def test_the_readmes_suite_is_the_one_behind_its_table():
    [suite] = (text for kind, text in blocks(PAGES[0]) if kind == "yaml")
    assert (ROOT / "suites/table5-fast.yaml").read_text("utf-8").endswith(suite)


def test_the_tables_of_our_models_are_those_of_the_stored_records():
    page = (ROOT / "docs/results/beyond.md").read_text("utf-8")
    shown = re.findall(r"^\| Model .*\n(?:\|.*\n)+", page, re.MULTILINE)
    suites = ["beyond", "beyond", "beyond-scales", "beyond-screen", "beyond-longer"]
    for table, suite in zip(shown, suites, strict=True):
        report = api.table(suite, results=ROOT / "results")
        stored = cells_of(report.render("markdown", by_class="bus" in table))
        assert cells_of(table).items() <= stored.items()
        assert len(table.splitlines()) == 2 + len(report.suites[0].rows)


def test_the_claims_about_our_models_are_those_of_the_stored_records():
    [found] = api.table("beyond", results=ROOT / "results").suites
    fbrt, wide, slim = found.rows
    assert [len(row.runs) for row in found.rows] == [3, 3, 3]
    assert not any(row.speed.timing.noisy for row in found.rows)
    page, readme = (
        " ".join(path.read_text("utf-8").split())
        for path in (ROOT / "docs/results/beyond.md", PAGES[0])
    )
    for text in (page, readme):
        assert f"{wide.value('ap') / fbrt.value('ap'):.2f} times FBRT-YOLO-N's AP" in text
        assert f"{slim.value('fps') / fbrt.value('fps'):.2f} times the FPS" in text
    assert f"{wide.value('fps') / fbrt.value('fps'):.2f} times the FPS" in page
    for key, text in (("ap", readme), ("ap_s", page)):
        assert (
            "interval of [{:+.1f}, {:+.1f}]".format(*found.difference(wide, key).interval) in text
        )


def test_the_short_profiles_figures_are_those_of_the_stored_records():
    options = api.Options(only=["FBRT-YOLO-N"], profile="short", seeds=[0, 1, 2])
    [row] = api.table("table1", options=options, results=ROOT / "results").suites[0].rows
    figures = " | ".join(f"{row.value(key):.1f}" for key in ("ap", "ap50", "ap75"))
    assert f"| {figures} |" in (ROOT / "docs/results/benchmarks.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "overrides"), [("Wide-YOLO-N", []), ("FBRT-YOLO-N", ["train.precision=bf16"])]
)
def test_the_figures_on_all_of_visdrone_are_those_of_the_stored_records(name, overrides):
    options = api.Options(only=[name], profile="fast", seeds=[0], overrides=overrides)
    report = api.table("beyond", options=options, results=ROOT / "results")
    [row] = report.suites[0].rows
    figures = " | ".join(f"{row.value(key):.1f}" for key in ("ap", "ap50", "ap75"))
    assert f"| {figures} |" in (ROOT / "docs/results/benchmarks.md").read_text("utf-8")
    caption = json.loads(report.render("json"))["caption"]
    assert all(text in caption for text in ("batch=64,", "warmup_epochs=0.57,", "zoom=0,"))


def test_a_table_warns_of_missing_accuracy_only_if_it_shows_accuracy(cli, tmp_path):
    assert "no accuracy" in cli("table beyond --results", tmp_path).stderr
    assert "no accuracy" not in cli("table beyond-scales --results", tmp_path).stderr
