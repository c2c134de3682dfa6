import json
import shutil

import pytest

from fbrt_bench.inputs import Inputs
from fbrt_bench.measure.cost import count_size
from fbrt_bench.spec.model import ModelSettings

SUITE = """\
extends: tiny.yaml
baseline: Base
variants: [{name: Base}, {name: Large, model: {width: 0.3}}]
matrix: {model.width: [0.125, 0.25, 0.375]}
"""
NARROW, EQUAL, WIDE = (f"width={width}" for width in (0.125, 0.25, 0.375))


@pytest.fixture
def budgeted(project):
    return lambda budget: (project / "b.yaml").write_text(f"{SUITE}budget: {budget}\n")


@pytest.mark.parametrize(
    ("budget", "kept"),
    [
        ("{gflops: Base}", [NARROW, EQUAL]),
        ("{params: 0.8M}", [NARROW]),
        ("{params: 839216}", [NARROW, EQUAL]),
        ("{params: 839215, gflops: 1G}", [NARROW]),
        ("{params: 9M, gflops: 0.06}", [NARROW]),
        ("{gflops: 100}", [NARROW, EQUAL, WIDE]),
        ("{}", [NARROW, EQUAL, WIDE]),
    ],
)
def test_only_a_matrix_is_filtered(project, budgeted, rows, budget, kept):
    budgeted(budget)
    assert list(rows("show b.yaml")) == ["Base", "Large", *kept]
    assert not (project / "results").exists()


def test_nothing_over_the_budget_trains_and_a_table_needs_no_count(
    project, budgeted, rows, cli, trainings, monkeypatch
):
    budgeted("{gflops: Base}")
    line = "b.yaml --set eval.conf=0.1"
    assert WIDE in rows(f"table {line}")
    found = rows(f"run {line} --measure accuracy")
    assert [run.settings.model.width for run in trainings] == [None, 0.3, 0.125]
    shutil.rmtree(project / "data")
    monkeypatch.delattr(Inputs, "size")
    assert list(rows(f"table {line}")) == list(found) == ["Base", "Large", NARROW, EQUAL]
    caption = json.loads(cli(f"table {line} --format json").stdout)["caption"]
    assert "The matrix has 1 more row, over 0.0659" in caption


@pytest.mark.parametrize("model", [{"separable_head": True}, {"detector": "yolo26n"}])
def test_a_budget_counts_what_the_table_shows(project, rows, model):
    settings = ModelSettings(**model)
    if settings.library and not settings.library.installed:
        pytest.skip(f"needs {settings.library.title}")
    suite = {"data": "data", "eval": {"imgsz": 128}, "variants": [{"name": "A", "model": model}]}
    (project / "s.yaml").write_text(json.dumps(suite))
    row = rows("run s.yaml --measure cost")["A"]
    assert count_size(settings, 10, 128) == {key: row[key] for key in ("params", "gflops")}


@pytest.mark.parametrize(
    ("budget", "options", "message"),
    [
        ("{gflops: Bass}", "", "line 5: budget.gflops: 'Bass' is neither a number nor a row"),
        ("{gflops: -1}", "", "line 5: budget.gflops is -1: should be greater than 0"),
        ("{params: 0.9}", "", "add the unit, as in 0.9M"),
        ("{gflop: 3}", "", "Did you mean 'gflops'?"),
        ("{gflops: Base}", f"--only {WIDE}", f"line 5: the row '{WIDE}' has 0.1"),
        ("{params: 1K}\nvariants: []\nbaseline: null", "", f"even the smallest row '{NARROW}'"),
    ],
)
def test_a_budget_that_cannot_be_met_is_refused(project, cli, budget, options, message):
    suite = SUITE if "variants" not in budget else f"extends: tiny.yaml\n{SUITE.splitlines()[-1]}\n"
    (project / "b.yaml").write_text(f"{suite}budget: {budget}\n")
    assert message in cli(f"run b.yaml {options}", status=2).stderr


def test_a_budget_needs_a_matrix(project, cli):
    (project / "b.yaml").write_text("extends: tiny.yaml\nbudget: {gflops: 1}")
    assert "a budget filters a `matrix`" in cli("show b.yaml", status=2).stderr
