import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from helpers import write_suite

from fbrt_bench import api
from fbrt_bench.report.statistics import Sample, compare, compare_pairs
from fbrt_bench.scoring.bootstrap import Resampled

YOLOV8 = {"scale": "n", "rr": False, "fcm": False, "mkp": False}
CHANGES = {
    "P2": {"model": {"heads": [4, 8, 16]}},
    "SE": {"model": {"attention": {"name": "se", "ratio": 4}}},
    "NWD": {"train": {"box_loss": "nwd", "box_loss.constant": 8}},
}


def write_ablation(design, changes=CHANGES, *rows, **more):
    write_suite(*rows, model=YOLOV8, ablation={"design": design, "changes": changes}, **more)


@pytest.mark.parametrize(
    ("design", "names", "reference"),
    [
        ("cumulative", "P2,P2+SE,P2+SE+NWD", "Baseline"),
        ("single", "P2,SE,NWD", "Baseline"),
        ("leave-one-out", "All,Without P2,Without SE,Without NWD", "All"),
        ("full", "P2,SE,NWD,P2+SE,P2+NWD,SE+NWD,P2+SE+NWD", "Baseline"),
    ],
)
def test_a_designs_rows_have_the_settings_that_they_tick(project, cli, design, names, reference):
    write_ablation(design, CHANGES, {"name": "Other", "model": {"mkp": True}})
    jsonschema.validate(json.loads(Path("s.yaml").read_text()), api.schema())
    table = json.loads(cli("table s.yaml --format json").stdout)
    *rows, other = table["rows"]
    assert [row["name"] for row in rows] == ["Baseline", *names.split(",")]
    assert (table["baseline"], other["changes"]) == (reference, None)
    lines = cli("table s.yaml --format markdown").stdout.splitlines()[4:]
    for row, line in zip(rows, lines, strict=False):
        settings = row["settings"]
        has = 4 in settings["model.heads"], "model.attention.ratio" in settings
        has += (settings.get("train.box_loss.constant") == 8,)
        assert has == tuple(change in row["changes"] for change in CHANGES)
        assert line.split(" | ")[1:4] == ["✓" if ticked else "✗" for ticked in has]
    assert api.dataframe("s.yaml")["with_SE"].sum() == sum("SE" in row["changes"] for row in rows)


def test_a_new_change_trains_only_its_rows_and_each_change_gets_an_effect(project, cli, trainings):
    recipe = {"imgsz": 64, "epochs": 1, "nominal_batch": 4, "optimizer": "adamw", "lr": 0.03}
    more = {"seeds": [0, 1], "train": recipe | {"warmup_epochs": 0}}
    write_ablation("full", {"SE": CHANGES["SE"]}, **more)
    cli("run s.yaml --measure accuracy")
    trainings.clear()
    write_ablation("full", {"NWD": CHANGES["NWD"], "SE": CHANGES["SE"]}, **more)
    table = json.loads(cli("run s.yaml --measure cost,accuracy --format json").stdout)
    assert sorted(run.row.variant.name for run in trainings) == ["NWD", "NWD", "NWD+SE", "NWD+SE"]

    plain, nwd, se, both = table["rows"]
    of_nwd, of_se = table["effects"]
    expected = (se["ap"] - plain["ap"] + both["ap"] - nwd["ap"]) / 2
    assert of_se["delta"]["ap"] == pytest.approx(expected) != 0
    assert of_se["interval"]["ap"][0] < expected < of_se["interval"]["ap"][1]
    assert (of_nwd["delta"]["params"], of_se["delta"]["params"]) == (0, se["delta"]["params"])
    assert "the effect of each change" in cli("table s.yaml --format latex").stdout
    assert "effect of each" not in cli("table s.yaml --only SE --only Baseline").stdout
    cli("report s.yaml -o report.html")
    assert "within the 2 pairs of rows" in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("design", "changes", "message"),
    [
        ("single", {"A": {"model": {"rr": False}}}, "'A' makes no difference"),
        ("single", {"A": {"model": {"kernels": [3]}}}, "'A' makes no difference"),
        (
            "full",
            {"A": {"model": {"rr": True}}, "B": {"model": {"downsample": "spd"}}},
            "'B' and 'A+B'",
        ),
        ("single", {"A": {"attention": "se"}}, "belongs under `model`"),
        ("single", {"A": {"modle": {}}}, "Did you mean 'model'?"),
        ("single", {"Baseline": CHANGES["SE"]}, "cannot be named 'Baseline'"),
        ("ful", CHANGES, "should be 'cumulative'"),
        ("single", {}, "too few values"),
        ("full", dict.fromkeys(range(14), CHANGES["SE"]), "past the limit of 10,000 rows"),
    ],
)
def test_bad_ablations(project, cli, design, changes, message):
    write_ablation(design, changes)
    assert message in " ".join(cli("table s.yaml", status=2).stderr.split())


def samples(values):
    """With no spread over images."""
    return {
        seed: Sample(value, Resampled(np.full(4, value), np.full(4, value)))
        for seed, value in enumerate(values)
    }


def test_one_pair_has_the_interval_of_its_two_rows():
    pair = samples([3, 4, 6]), samples([1, 3, 2])
    assert compare_pairs([[pair]], 2).interval == pytest.approx(compare(*pair, 2).interval)
    assert compare_pairs([[pair, pair]], 2).interval == pytest.approx(compare(*pair, 2).interval)


@pytest.mark.parametrize("seeds", [1, 2, 3])
def test_an_effects_interval_covers_and_beats_one_pair_with_many_more_seeds(seeds):
    """Eight pairs, whose rows differ in their noise and share each seed's luck."""
    rng, covered, widths, of_one_pair = np.random.default_rng(seeds), [], [], []
    for _ in range(400):
        noise = rng.uniform(0.7, 1.3, (8, 2, 1)) * rng.normal(size=(8, 2, seeds))
        values = noise + rng.normal(size=seeds) + rng.normal(0, 3, (8, 1, 1)) + [[1], [0]]
        low, high = compare_pairs([[tuple(map(samples, pair))] for pair in values], 1).interval
        covered.append(low < 1 < high)
        widths.append(high - low)
        of_one_pair.append(np.ptp(compare(*map(samples, rng.normal(size=(2, 6 * seeds)))).interval))
    assert 0.92 < np.mean(covered) < 0.98
    assert np.mean(widths) < np.mean(of_one_pair)
