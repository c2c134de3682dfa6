import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torchvision.ops import complete_box_iou_loss

from fbrt_bench import api
from fbrt_bench.detectors import Targets, registry
from fbrt_bench.measure.cost import count_gflops, count_params
from fbrt_bench.spec.libraries import ONNX
from fbrt_bench.spec.model import ModelSettings

NANO = ModelSettings(detector="yolov5n")


@pytest.mark.parametrize(
    ("scale", "params", "gflops"),
    [
        ("n", 1_872_157, 4.5),
        ("s", 7_235_389, 16.5),
        ("m", 21_190_557, 49.0),
        ("l", 46_563_709, 109.1),
        ("x", 86_749_405, 205.7),
    ],
)
def test_costs_are_the_published_ones(scale, params, gflops):
    detector = registry.for_counting(ModelSettings(detector=f"yolov5{scale}"), 80)
    assert count_params(detector) == params
    image = torch.zeros(1, 3, 640, 640, device="meta")
    assert count_gflops(detector, image) == pytest.approx(gflops, rel=0.01)


def decoded(raw, column, row, stride, anchor):
    x, y, w, h = raw[:4].sigmoid()
    x, y = (2 * x - 0.5 + column) * stride, (2 * y - 0.5 + row) * stride
    w, h = (2 * w) ** 2 * anchor[0], (2 * h) ** 2 * anchor[1]
    return torch.stack([x - w / 2, y - h / 2, x + w / 2, y + h / 2])


def obvious_loss(levels, anchors, targets):
    totals = {"box": 0, "objectness": 0, "class": 0}
    for level, stride, own, weight in zip(levels, (8, 16, 32), anchors, (4, 1, 0.4), strict=True):
        present, boxes, classes = torch.zeros(level.shape[:4]), [], []
        for box, label, image in zip(*targets, strict=True):
            x, y = ((box[:2] + box[2:]) / 2 / stride).tolist()
            cells = [(int(x), int(y))]
            cells += [(int(x) + (-1 if x % 1 < 0.5 else 1), int(y))]
            cells += [(int(x), int(y) + (-1 if y % 1 < 0.5 else 1))]
            for index, anchor in enumerate(own):
                ratios = (box[2:] - box[:2]) / anchor
                for column, row in cells if ratios.min() > 1 / 4 and ratios.max() < 4 else ():
                    if 0 <= row < level.shape[1] and 0 <= column < level.shape[2]:
                        raw = level[place := (image, row, column, index)]
                        boxes.append(
                            complete_box_iou_loss(decoded(raw, column, row, stride, anchor), box)
                        )
                        present[place] = max(present[place], 1 - boxes[-1])
                        classes.append(cross_entropy(raw[5:], torch.eye(3)[label]))
        totals["box"] += 0.05 * np.mean(boxes)
        totals["class"] += 0.5 * 3 / 80 * np.mean(classes)
        totals["objectness"] += 96 * 128 / 640**2 * weight * cross_entropy(level[..., 4], present)
    return totals


@torch.no_grad()
def test_loss_boxes_and_scores_agree_with_plain_loops():
    random = torch.Generator().manual_seed(0)
    detector, images = registry.build(NANO, 3), torch.rand(2, 3, 96, 128, generator=random)
    sides = 2 * 45 ** torch.rand(60, 2, generator=random)
    corners = torch.rand(60, 2, generator=random) * (torch.tensor([128, 96]) - sides)
    targets = Targets(
        torch.cat([corners, corners + sides], 1), *(torch.arange(60) % n for n in (3, 2))
    )
    levels = detector.levels(images)
    expected = obvious_loss(levels, detector.anchors, targets)
    for name, term in detector.loss(images, targets).items():
        assert term.item() == pytest.approx(float(expected[name]), rel=1e-4)
    assert detector.loss(images, Targets(*(part[:0] for part in targets)))["box"] == 0

    place, raw = torch.tensor([3 * (12 * 16 + 2 * 8 + 5) + 1]), levels[1][0, 2, 5, 1]
    geometry, logits = detector(images)
    box = detector.locate(geometry[0, place], place, 96, 128)[0]
    torch.testing.assert_close(box, decoded(raw, 5, 2, 16, (62, 45)))
    torch.testing.assert_close(logits[0, place[0]].sigmoid(), raw[4].sigmoid() * raw[5:].sigmoid())


def test_anchors_are_fitted_only_to_boxes_that_they_miss():
    detector, rng = registry.build(NANO, 3), np.random.default_rng(0)
    usual = np.exp(rng.uniform(math.log(8), math.log(300), (500, 1)) + rng.normal(0, 0.2, (500, 2)))
    assert detector.fit_anchors(usual) is None
    assert detector.fit_anchors(usual[:0]) is None
    fitted = np.array(detector.fit_anchors(usual / 7))
    ratios = usual[:, None] / 7 / fitted
    assert (np.maximum(ratios, 1 / ratios).max(axis=2).min(axis=1) < 4).mean() > 0.99
    assert detector.state_dict()["anchors"].flatten().tolist() == pytest.approx(fitted.ravel())


def test_yolov5_learns_the_demo(project, rows):
    suite = {"profile": "demo", "variants": [{"name": "A", "model": {"detector": "yolov5n"}}]}
    Path("s.yaml").write_text(json.dumps(suite))
    row = rows("run s.yaml --measure accuracy --set train.epochs=3")["A"]
    assert row["ap50"] > 80
    assert "YOLOv5's own assignment and loss" in row["note"]
    if ONNX.installed:
        assert api.export(row["runs"][0]["weights"]).score_error < 1e-3
