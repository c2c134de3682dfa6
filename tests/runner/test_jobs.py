"""Adding a measure, and what the runner and the store may know of one."""

import ast
import json
from pathlib import Path
from unittest import mock

import pytest

import fbrt_bench
from fbrt_bench.spec.metrics import MEASURES, METRICS, Metric, register


@pytest.fixture
def depth(project):
    with mock.patch.dict(MEASURES), mock.patch.dict(METRICS):
        layers = Metric("layers", "Layers", "depth", lambda d: d.layers, decimals=0, gated=True)
        register("depth", "toy_measure:DepthJob", layers)
        Path("s.yaml").write_text("extends: tiny.yaml\ncolumns: [params, layers]")
        yield


def test_a_new_measure_is_stored_reused_tabled_and_gated(depth, cli, rows):
    assert rows("show s.yaml")["Full"]["depth"] == "measure"
    first = cli("run s.yaml --measure depth,cost --format json")
    plain, full = (row["layers"] for row in json.loads(first.stdout)["rows"])
    assert full - plain == 4 * 3  # each FCM's channel gate
    assert ("Full: depth" in first.stderr, len(list(Path("results/depth").iterdir()))) == (True, 2)
    assert cli("run s.yaml --measure depth").stderr == ""
    assert f"| Full | 0.84 | – | – | {full} |" in cli("table s.yaml --format markdown").stdout

    check = "check s.yaml --baseline b.json"
    cli(f"{check} --update --measure depth")
    cli(check)
    Path("b.json").write_text(Path("b.json").read_text().replace(f": {full}", f": {full - 2}"))
    assert "It rose by more than 0" in cli(check, status=1).stdout
    cli(f"{check} --tolerance layers=2")


def test_neither_runner_nor_store_compares_with_a_measures_name():
    package = Path(fbrt_bench.__file__).parent
    files = [path for part in ("runner", "store") for path in (package / part).rglob("*.py")]
    nodes = [node for path in files for node in ast.walk(ast.parse(path.read_text()))]
    tests = [node for node in nodes if isinstance(node, ast.Compare | ast.MatchValue)]
    named = {n.value for test in tests for n in ast.walk(test) if isinstance(n, ast.Constant)}
    assert "slurm" in named
    assert not named & MEASURES.keys()
