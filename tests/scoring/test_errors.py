"""Kinds of error, the operating point and the confusion matrix, against slower versions."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from helpers import iou, make_boxes, make_detections, make_split, random_case

from fbrt_bench import api
from fbrt_bench.data.locate import open_dataset
from fbrt_bench.scoring import coco
from fbrt_bench.scoring.bootstrap import Bootstrap, Draws
from fbrt_bench.scoring.breakdown import break_down
from fbrt_bench.scoring.errors import KINDS, Errors, Matching
from fbrt_bench.scoring.operating_point import KEYS, with_operating_point
from fbrt_bench.scoring.protocols import scorers
from fbrt_bench.spec.metrics import ACCURACY, protocols_with
from fbrt_bench.spec.settings import EvalSettings


def plain_case(seed):
    """Without crowds, and without ties in score or overlap."""
    (split, found), rng = random_case(seed), np.random.default_rng(seed)
    found = replace(
        found, score=rng.random(len(found)), xywh=found.xywh + rng.random((len(found), 4))
    )
    objects = replace(split.objects, xywh=split.objects.xywh + rng.random((len(split.objects), 4)))
    return replace(split, objects=objects, crowds=make_boxes([], [], [])), found.where(
        found.label >= 0
    )


def match_in_loops(split, found, least, *, confused=False):
    """By detection: its object or None. With `confused`, a second pass ignores the classes."""
    objects, boxes = split.objects, found.xyxy.tolist()
    order = [d for d in np.argsort(-found.score).tolist() if found.score[d] >= least]
    matches, truth = dict.fromkeys(order), objects.xyxy.tolist()
    for any_class in (False, True)[: 1 + confused]:
        for d in (d for d in order if matches[d] is None):
            free = [
                (iou(boxes[d], truth[o]), o)
                for o in np.flatnonzero(objects.image == found.image[d]).tolist()
                if o not in matches.values() and (any_class or objects.label[o] == found.label[d])
            ]
            if free and max(free)[0] >= 0.5:
                matches[d] = max(free)[1]
    return matches


def figures_in_loops(split, found, matches, least):
    rows = []
    for label, objects in Counter(split.objects.label.tolist()).items():
        own = [o for d, o in matches.items() if found.label[d] == label and found.score[d] >= least]
        hits = sum(o is not None for o in own)
        precision, recall = hits / len(own) if own else 0, hits / objects
        rows.append(
            [precision, recall, 2 * precision * recall / (precision + recall) if hits else 0]
        )
    return 100 * np.mean(rows, axis=0)


@pytest.mark.parametrize("seed", range(1, 5))
def test_precision_recall_and_f1_agree_with_plain_loops(seed):
    split, found = plain_case(seed)
    score = coco.score(split, found, bootstrap := Bootstrap(), max_dets=1000)
    score, matches = with_operating_point(score, split, bootstrap), match_in_loops(split, found, 0)
    each = {
        least: figures_in_loops(split, found, matches, least) for least in sorted(found.score)[::-1]
    }
    best = max(each, key=lambda least: each[least][2])
    assert score.threshold == best > found.score.min()
    assert [score.values[key] for key in KEYS] == pytest.approx(each[best])
    assert min(each[best]) > 5


@pytest.mark.parametrize("seed", range(1, 5))
def test_the_confusion_matrix_agrees_with_plain_loops(seed):
    split, found = plain_case(seed)
    matches, expected = match_in_loops(split, found, 0.4, confused=True), np.zeros((5, 5), int)
    for d, o in matches.items():
        expected[4 if o is None else split.objects.label[o], found.label[d]] += 1
    for o in set(range(len(split.objects))) - set(matches.values()):
        expected[split.objects.label[o], 4] += 1
    assert (
        Matching.of(split, found, 1000).above(0.4).confusion().matrix().tolist()
        == expected.tolist()
    )
    assert np.trace(expected) > 0 < expected[2, :4].sum()


def test_each_kind_of_error_is_told_from_the_others():
    objects = [[100 * n, 0, 10, 10] for n in range(5)]
    split = make_split(objects, [0] * 5, [0] * 5, images=1, size=(500, 500))
    boxes = {
        "hit": ([0, 0, 10, 10], 0),
        "dupe": ([0, 1, 10, 10], 0),
        "cls": ([100, 0, 10, 10], 1),
        "loc": ([205, 0, 10, 10], 0),
        "both": ([305, 0, 10, 10], 1),
        "bkg": ([0, 300, 10, 10], 0),
    }
    xywh, labels = zip(*boxes.values(), strict=True)
    errors = Errors(
        Matching.of(split, make_detections(xywh, -np.arange(6) / 9 + 1, labels, [0] * 6), 9)
    )
    assert {kind: mask.argmax() for kind, mask in errors.detections.items()} == {
        kind: place for place, kind in enumerate(boxes) if place
    }
    assert list(errors.counts().values()) == [1, 1, 1, 1, 1, 2, 5, 4]
    assert errors.ap50_lost()["false_neg"] == pytest.approx(100 - 100 * 21 / 101)


@pytest.mark.parametrize("name", ["detections/val137", "detections/val137-leaf-n"])
def test_the_breakdown_holds_the_reference(shared, cli, name):
    expected = json.loads((shared / "reference/errors.json").read_text())[name]
    line = "score --errors --format json --data"
    found = json.loads(
        cli(line, shared / "data/visdrone", "--predictions", shared / "data" / name).stdout
    )
    assert found["errors"] == pytest.approx(expected["errors"], abs=0.05)
    counts = {kind: found["error_counts"][kind] for kind in expected["counts"]}
    assert counts == pytest.approx(expected["counts"], abs=5)
    assert sum(cell["count"] for cell in found["confusion"] if cell["true"]) == len(
        open_dataset(shared / "data/visdrone").read_split("val").objects
    )


def test_no_detection_at_all_scores_zero_and_has_no_threshold(project):
    (project / "none.json").write_text("[]")
    report = api.score("data", "none.json", protocols="coco", errors=True)
    assert [report.scores["coco"].values[key] for key in KEYS] == [0, 0, 0]
    assert report.diagnostics.threshold is None
    assert "No box is a hit" in repr(report)


def test_a_resample_of_the_breakdown_is_that_of_a_split_without_the_group():
    split, found = plain_case(2)
    draws = Draws(np.arange(len(split)))
    whole = break_down(split, found, 1000, coco.COCO_SIZES, draws).figures
    kept = replace(split, objects=split.objects.take(split.objects.image != 3))
    lost = Errors(Matching.of(kept, found.where(found.image != 3), 1000)).ap50_lost()
    left_out = {
        k: whole["AP50 lost to", name][1].left_out[draws.group[3]] for k, name in KINDS.items()
    }
    assert left_out == pytest.approx(lost, abs=0.6)
    assert max(lost.values()) > 10


def test_the_table_of_protocols_says_which_metrics_each_has(project):
    dataset = replace(
        open_dataset(project / "data"), protocols=("coco", "aitod", "visdrone", "uavdt", "yolov8")
    )
    split, found = random_case(1)
    for protocol, scorer in scorers(dataset, split, EvalSettings()).items():
        values = scorer.score_fully(split, found, Bootstrap()).values
        assert set(values) == {key for key in ACCURACY if protocol in protocols_with(key)}
        assert 0 < values["f1"] <= max(values["precision"], values["recall"]) <= 100
