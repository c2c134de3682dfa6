"""`compare`, and what a verdict says that it needs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import VAL, write, write_visdrone

from fbrt_bench import api
from fbrt_bench.report.statistics import Sample, compare
from fbrt_bench.report.verdicts import describe_verdict
from fbrt_bench.scoring.bootstrap import Resampled


@pytest.fixture
def pair(tmp_path, monkeypatch):
    """`a` finds every object. `b` lacks the occluded ones, which are all those of one class."""
    monkeypatch.chdir(tmp_path)
    write_visdrone(Path("data"), (("train", 2), ("val", 24)), large=False)
    for path in Path("data", VAL, "annotations").iterdir():
        rows = [line.split(",")[:6] for line in path.read_text().split()[:-2]]
        path.write_text("".join(f"{','.join(r)},0,{2 * (r[5] == '1')}\n" for r in rows))
        for name, kept in (("a", rows), ("b", [r for r in rows if r[5] != "1"])):
            lines = (f"{','.join(r[:4])},0.9,{r[5]},-1,-1\n" for r in kept)
            write(Path(name, path.name), "".join(lines))
    rows = [{"name": name.upper(), "predictions": name, "class_ids": "from1"} for name in "ab"]
    Path("s.yaml").write_text(json.dumps({"data": "data", "baseline": "A", "variants": rows}))


def parts(text):
    return {(part["group"], part["name"]): part for part in json.loads(text)["parts"]}


def test_a_planted_difference_is_found_where_it_is(pair, cli):
    output = cli("compare a b --data data --class-ids from1 --format json").stdout
    found = parts(output)
    moved = {
        key: (round(p["delta"]), p["verdict"]) for key, p in found.items() if abs(p["delta"]) > 1e-6
    }
    assert moved["AP by class", "pedestrian"] == (-100, "worse")
    assert moved["AP by occlusion", "2, heavy"] == (-100, "worse")
    assert moved["AP50 lost to", "missed object"] == (25, "worse")
    assert {name for group, name in moved if group in ("AP by class", "AP by occlusion")} == {
        "pedestrian",
        "2, heavy",
    }
    assert found["AP50 lost to", "wrong class"]["verdict"] == "not distinguishable"
    lacking = {
        p.stem: p.read_text().count(",2\n") for p in Path("data", VAL, "annotations").iterdir()
    }
    images = json.loads(output)["images"]
    assert [(own["a"], own["b"]) for own in images] == [
        (0, n) for n in sorted(lacking.values())[:-6:-1]
    ]
    assert all(lacking[own["image"]] == own["b"] for own in images)


def test_rows_of_a_suite_compare_as_their_files_do(pair, cli):
    assert "Use `run` first" in cli("compare s.yaml A B", status=2).stderr
    cli("run s.yaml")
    files = cli("compare a b --data data --class-ids from1 --format json").stdout
    assert parts(cli("compare s.yaml A B --format json").stdout) == parts(files)
    assert "for these weights only" in " ".join(cli("compare s.yaml A B").stdout.split())
    for form in ("markdown", "latex", "csv"):
        assert "missed object" in cli("compare s.yaml A B --format", form).stdout


def test_trained_rows_compare_as_their_table_does(project, cli, rows):
    table = rows("run tiny.yaml --measure accuracy --seeds 0,1")
    found = api.compare("tiny.yaml", "Plain", "Full", options=api.Options(seeds=[0, 1]))
    assert found.covers_seeds
    assert found.lines[0].values == pytest.approx([row["ap"] for row in table.values()])
    assert found.lines[0].difference.own_interval == pytest.approx(
        table["Full"]["own_interval"]["ap"], abs=0.01
    )
    shutil.rmtree("results/predictions")
    assert "has no predictions of Plain" in cli("compare tiny.yaml Plain Full", status=2).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a b", "with --data"),
        ("a a --data data --class-ids from1", "two different ones"),
        ("s.yaml A A", "two different ones"),
        ("s.yaml A C", "has no row 'C'"),
        ("s.yaml A B --split val", "Give SUITE A B"),
    ],
)
def test_bad_comparisons(pair, cli, line, message):
    cli("run s.yaml")
    assert message in cli(f"compare {line}", status=2).stderr


def seeds(values, image_error):
    noise = np.random.default_rng(0).normal(0, 1, 1040) * image_error
    return {
        n: Sample(v, Resampled(v + noise[:1000], v + noise[1000:] / 6))
        for n, v in enumerate(values)
    }


def test_the_seeds_that_a_verdict_asks_for_are_just_enough():
    def difference(count, image_error=0.05):
        spread = np.arange(count) - (count - 1) / 2
        ours = seeds(0.5 + spread / spread.std(ddof=1), image_error)
        return compare(ours, seeds([0] * count, 0), 1, paired=True)

    needed = difference(3).seeds_needed
    assert (difference(needed - 1).verdict, difference(needed).verdict) == (
        "not distinguishable",
        "better",
    )
    assert describe_verdict(difference(3)) == f"not distinguishable; needs about {needed} seeds"
    assert describe_verdict(difference(3, 0.4)) == "not distinguishable; needs more images"
    assert difference(500, 0.4).verdict == "not distinguishable"
