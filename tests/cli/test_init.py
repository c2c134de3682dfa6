"""`init`, `schema`, and what a shell or a log file sees of the commands."""

import io
import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from helpers import write_yolo
from rich.console import Console
from ruamel.yaml import YAML

import fbrt_bench
from fbrt_bench import api
from fbrt_bench.errors import BadInputError
from fbrt_bench.progress import Display
from fbrt_bench.spec.document import bundled_suites
from fbrt_bench.spec.settings import Settings

VALIDATOR = jsonschema.Draft202012Validator(api.schema())


def fits(text):
    return VALIDATOR.is_valid(YAML(typ="safe").load(text))


def test_init_writes_a_suite_with_its_schema_and_overwrites_nothing(project, cli):
    cli("init new/s.yaml")
    text, schema = Path("new/s.yaml").read_text(), Path("new/fbrt-bench.schema.json")
    assert text.startswith(f"# yaml-language-server: $schema={schema.name}\n")
    assert json.loads(schema.read_text()) == json.loads(cli("schema").stdout) == api.schema()
    assert [(s.data, s.profile) for s in api.load("new/s.yaml")] == [("demo", "demo")]
    schema.write_text("mine")
    assert "already exists" in cli("init new/s.yaml --data data", status=2).stderr
    cli("init new/t.yml")
    assert (Path("new/s.yaml").read_text(), schema.read_text()) == (text, "mine")
    assert "no such folder" in cli("init u.yaml --data nowhere", status=2).stderr
    assert "end the suite's name in .yaml" in cli("init u", status=2).stderr
    assert not list(Path().glob("u*"))


@pytest.mark.parametrize("folder", ["#1: 'ü' $data", "demo", "2024"])
@pytest.mark.parametrize("file", ["s.yaml", "deep/er/s.yaml"])
def test_init_points_at_a_dataset_whatever_its_name(project, cli, folder, file):
    write_yolo(project / folder)
    cli(f"init {file} --data", f"./{folder}")
    [suite] = api.load(file)
    assert (suite.data.resolve(), suite.profile) == (project / folder, "fast")


def test_the_starters_comments_work_once_they_are_switched_on(project, cli):
    cli("init s.yaml")
    text = re.sub(
        r"(?m)^( *)# (?=- |  +\w|ablation|matrix|budget)", r"\1", Path("s.yaml").read_text()
    )
    Path("s.yaml").write_text(text)
    Path("blocks.py").touch()
    assert fits(text)
    [suite] = api.load("s.yaml")
    assert (len(suite.variants), list(suite.budget.limits)) == (12, ["gflops"])


def test_the_schema_is_sound_and_takes_every_bundled_suite():
    VALIDATOR.check_schema(VALIDATOR.schema)
    assert all(fits(path.read_text()) for path in bundled_suites().values())
    axes = VALIDATOR.schema["properties"]["matrix"]["properties"]
    assert list(axes) == list(Settings().flat())
    assert all(axis["description"] for axis in axes.values())


VALUES = [
    -1,
    0,
    0.3,
    1,
    2,
    64,
    100,
    5000,
    10**6,
    True,
    None,
    "N",
    "AdamW",
    "nonsense",
    [],
    [3],
    [4],
    [0.5] * 3,
    [0.5] * 4,
    [2] * 4,
    {},
]


@pytest.mark.parametrize("key", Settings().flat())
def test_the_schema_agrees_with_the_commands(key):
    group, name = key.split(".")
    for value in VALUES:
        try:
            Settings.model_validate({group: {name: value}})
            taken = True
        except ValueError:
            taken = False
        # The commands also take 1, yes and the like for a switch, and see that no head is left.
        switch = isinstance(Settings().flat()[key], bool) and not isinstance(value, bool)
        if not (switch and taken) and (key, value) != ("model.heads", []):
            layer = {group: {name: value}}
            suites = layer, {"variants": [{"name": "A", **layer}]}, {"matrix": {key: [value]}}
            assert [VALIDATOR.is_valid(suite) for suite in suites] == [taken] * 3, value


@pytest.mark.parametrize(
    "text",
    [
        "titel: A",
        "{model: {scael: n}, variants: [{name: A}]}",
        "matrix: {scale: [n]}",
        "variants: [{model: {}}]",
        "columns: [mAP]",
        "seeds: [0, 0]",
        "variants: [{name: A, published: {params: 3 million}}]",
    ],
)
def test_both_refuse_a_wrong_key(tmp_path, text):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(BadInputError, match="line 1"):
        api.load(tmp_path / "s.yaml")
    assert not fits(text)


def test_version(cli):
    assert cli("--version").stdout == f"fbrt-bench {fbrt_bench.__version__}\n"


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("pre", ["predictions", "predict"]),
        ("run t", sorted([*(f"table{n}" for n in range(1, 9)), "table5-fast", "tiny.yaml"])),
        ("run ./t", []),
        ("table tiny.yaml --only ", ["Plain", "Full"]),
        ("show tiny.yaml --only F", ["Full"]),
        ("table nothing.yaml --only ", []),
        ("run tiny.yaml --profile f", ["fast", "fast-0.5"]),
        ("run tiny.yaml --set train.ep", ["train.epochs="]),
        ("run tiny.yaml --runtime lean", ["lean", "lean-openvino"]),
    ],
)
def test_completion(project, cli, line, offered):
    words = {"COMP_WORDS": f"fbrt-bench {line}", "COMP_CWORD": str(len(line.split(" ")))}
    result = cli("", env=words | {"_FBRT_BENCH_COMPLETE": "complete_bash"}, prog_name="fbrt-bench")
    assert result.stdout.split() == offered


@pytest.mark.parametrize("no_color", ["", "1"])
def test_no_color_takes_the_colour_from_a_terminal(no_color):
    script = (
        "from rich.console import Console; from fbrt_bench.progress import Display\n"
        "with (d := Display(Console(stderr=True), '')).shown(): d.begin('job', 2); d.advance()"
    )
    ours, theirs = pty.openpty()
    variables = os.environ | {"NO_COLOR": no_color, "TERM": "xterm-256color"}
    subprocess.run([sys.executable, "-c", script], stderr=theirs, env=variables, check=True)
    screen = os.read(ours, 2**16).decode()
    assert "50%" in screen
    assert bool(re.search(r"\x1b\[(\d+;)*3\d[;m]", screen)) != bool(no_color)
    os.close(ours)
    os.close(theirs)


def test_a_log_gets_plain_lines_even_where_colour_is_forced():
    now, log = [0.0], io.StringIO()
    display = Display(Console(file=log, force_terminal=True, get_time=lambda: now[0]), "suite")
    with display.shown():
        for _ in range(3):
            display.begin("waiting", 1)
        display.begin("training", 1000)
        for _ in range(130):
            now[0] += 1
            display.advance()
    assert log.getvalue().splitlines() == [
        "waiting",
        "training",
        "training: 6%, about 16 min left",
        "training: 12%, about 15 min left",
    ]


def test_a_training_that_would_learn_little_says_so_once(project, cli):
    line = "run tiny.yaml --measure accuracy"
    told = cli(line, "--set", "model.heads=[16]", "--set", "train.warmup_epochs=1").stderr
    assert told.count("hold no cell's centre at stride 16") == 1
    assert told.count("A training of 2 batches ends within its warm-up of 100") == 1
    told = cli(line, "--only", "Full", "--set", "train.warmup_epochs=0").stderr
    assert "centre" not in told
    assert "warm-up" not in told


def test_an_export_without_its_test_split_or_own_val_split(project, cli):
    file = write_yolo(project / "mine") / "data.yaml"
    file.write_text(
        file.read_text().replace("images/val", "images/train") + "\ntest: ../test/images"
    )
    assert list(json.loads(cli("data check mine --format json").stdout)["splits"]) == [
        "train",
        "val",
    ]
    printed = cli("run tiny.yaml --data mine --only Full --measure accuracy --format json").stdout
    assert "the images that it was trained on, which inflates AP" in printed
