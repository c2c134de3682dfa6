import contextlib
import io

import numpy as np
import obvious
import pytest
from helpers import make_detections, make_split, random_case
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from fbrt_bench.predictions import arrays
from fbrt_bench.scoring import coco, uavdt, visdrone, yolov8
from fbrt_bench.scoring.detections import Detections

EVALUATORS = ["builtin", "pycocotools"]
SEEDS = range(9)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("protocol", [visdrone, uavdt, yolov8], ids=lambda m: m.__name__[19:])
def test_each_protocol_equals_its_obvious_version(protocol, seed, monkeypatch):
    monkeypatch.setattr("fbrt_bench.scoring.matching._PAIRS_AT_ONCE", 7 + 100 * seed)
    case = random_case(seed)
    expected = getattr(obvious, protocol.__name__.rpartition(".")[2])(*case)
    assert expected["ap"] > 0.5
    assert protocol.score(*case).values == pytest.approx(expected, abs=1e-9)


def by_pycocotools(split, detections, cap, sizes):
    """Its own summary, whose first figure needs 100 among the caps."""
    truth = COCO()
    rows = [
        (b, crowd, n)
        for crowd, b in enumerate((split.objects, split.crowds))
        for n in range(len(b))
    ]
    truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(split))],
        "categories": [{"id": label} for label in range(len(split.classes))],
        "annotations": [
            {"id": id_, "image_id": b.image[n], "category_id": b.label[n], "iscrowd": crowd}
            | {"bbox": b.xywh[n].tolist(), "area": b.xywh[n, 2:].prod()}
            for id_, (b, crowd, n) in enumerate(rows, start=1)
        ],
    }
    columns = detections.image, detections.xywh, detections.score, detections.label
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(np.column_stack(columns)), "bbox")
        evaluation.params.maxDets = [cap] * 3
        evaluation.params.areaRng = [[0, 1e10], *sizes]
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    precision = evaluation.eval["precision"][..., 0, 0]
    figures = [precision[precision >= 0].mean(), *evaluation.stats[[1, 2, 3, 4, 5, 8]]]
    return [None if figure < 0 else 100 * figure for figure in figures]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("evaluator", EVALUATORS)
def test_coco_and_aitod_equal_pycocotools(seed, evaluator):
    case, cap = random_case(seed), [500, 5, 100][seed // 3]
    for sizes, keys, ranges in (
        (coco.COCO_SIZES, ("ap_s", "ap_m", "ap_l"), [[0, 1024], [1024, 9216], [9216, 1e10]]),
        (coco.AITOD_SIZES, ("ap_vt", "ap_t", "ap_s"), [[0, 64], [64, 256], [256, 1024]]),
    ):
        values = coco.score(*case, max_dets=cap, evaluator=evaluator, sizes=sizes).values
        ours = [values[key] for key in ("ap", "ap50", "ap75", *keys, "ar")]
        assert ours == pytest.approx(by_pycocotools(*case, cap, ranges), abs=1e-9)


def test_classes_without_objects_have_no_ap_and_those_without_detections_have_zero():
    case = random_case(1)
    for score in (coco.score(*case, max_dets=100), visdrone.score(*case), yolov8.score(*case)):
        ap = [figures["ap"] for figures in score.classes.values()]
        assert ap[2:] == [0, None]
        assert score.values["ap"] == pytest.approx(np.mean(ap[:3]), rel=0.2)


def row_of_perfect_boxes(count):
    xywh, zeros = [(20 * i, 0, 10, 10) for i in range(count)], [0] * count
    detections = make_detections(xywh, np.linspace(1, 0.5, count), zeros, zeros)
    return make_split(xywh, zeros, zeros, images=1), detections


@pytest.mark.parametrize("evaluator", EVALUATORS)
def test_150_perfect_boxes_in_one_image(evaluator):
    case = row_of_perfect_boxes(150)
    values = coco.score(*case, max_dets=500, evaluator=evaluator).values
    assert (values["ap"], values["ap_s"], values["ap_l"]) == pytest.approx((100, 100, None))
    assert coco.score(*case, max_dets=100, evaluator=evaluator).values["ap"] == pytest.approx(
        100 * 67 / 101
    )


def test_each_protocols_own_cap():
    case = row_of_perfect_boxes(600)
    # Precision is 1 up to recall 0.5, and that protocol then draws a line down to (1, 0).
    assert yolov8.score(*case).values["ap"] == pytest.approx(75)
    values = visdrone.score(*case).values
    assert (values["ap"], values["ar100"]) == pytest.approx((100 * 5 / 6, 100 / 6))
    assert uavdt.score(*case).values["ap"] == pytest.approx(100)


@pytest.mark.parametrize("evaluator", EVALUATORS)
def test_no_detections_score_zero(evaluator):
    case = random_case(1)[0], make_detections([], [], [], [])
    scores = (
        coco.score(*case, max_dets=500, evaluator=evaluator),
        *(p.score(*case) for p in (yolov8, visdrone, uavdt)),
    )
    assert [score.values["ap"] for score in scores] == [0] * 4


def test_stored_detections_are_exactly_the_fresh_ones(tmp_path):
    rng = np.random.default_rng(0)
    images = [(rng.random((n, 4)), rng.random(n), np.ones(n)) for n in (3, 0, 2)]
    fresh, split = Detections.from_images(images), make_split([], [], [], images=3)
    (tmp_path / "p").write_bytes(arrays.to_bytes(fresh, split))
    stored = arrays.read_arrays(tmp_path / "p", split)
    assert stored.image.tolist() == [0, 0, 0, 2, 2]
    np.testing.assert_equal(vars(stored), vars(fresh))
