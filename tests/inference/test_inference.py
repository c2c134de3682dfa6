import numpy as np
import pytest
import torch
from helpers import iou, make_split

from fbrt_bench.detectors.registry import untrained
from fbrt_bench.errors import JobError
from fbrt_bench.inference.boxes import MAX_CANDIDATES, ScoredBoxes, decode, suppress
from fbrt_bench.inference.letterbox import Framing, padded_sizes
from fbrt_bench.inference.predictor import Predictor
from fbrt_bench.models.head import cell_grid, locate_in_grid
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.settings import EvalSettings, Settings

CPU = torch.device("cpu")


def locating(grid):
    return lambda geometry, places: locate_in_grid(geometry, grid[places])


@pytest.mark.parametrize("keep", [1, 10, 40, 1000])
@pytest.mark.parametrize("seed", range(3))
def test_nms_equals_the_obvious_version(seed, keep):
    rng = np.random.default_rng(seed)
    corner = rng.uniform(-20, 20, (400, 2))
    xyxy = torch.tensor(np.hstack([corner, corner + rng.uniform(25, 40, (400, 2))])).float()
    score, label = torch.linspace(1, 0, 400), torch.tensor(rng.integers(3, size=400))
    boxes, kept = xyxy.tolist(), []
    for index, box in enumerate(boxes):
        if all(label[k] != label[index] or iou(boxes[k], box) <= 0.5 for k in kept):
            kept.append(index)
    assert 40 < len(kept) < 200
    assert torch.equal(
        suppress(ScoredBoxes(xyxy, score, label), 0.5, keep).score, score[kept[:keep]]
    )


def test_every_class_above_the_threshold_is_a_candidate():
    grid = cell_grid((8,), 32, 32, CPU)
    sides, logits = torch.zeros(16, 4, 16), torch.full((16, 3), -20.0)
    sides[5, range(4), [1, 0, 2, 3]] = 50
    logits[5] = torch.tensor([0.0, -20, 2])
    found = decode(sides.flatten(1), logits, locating(grid), 0.001)
    assert found.label.tolist() == [2, 0]
    assert found.xyxy.tolist() == [pytest.approx([4, 12, 28, 36])] * 2
    assert not len(suppress(decode(sides.flatten(1), logits, locating(grid), 0.99), 0.7, 10).score)


def test_only_the_best_candidates_are_kept():
    logits = torch.linspace(-3, 3, 6400 * 5).reshape(6400, 5)
    found = decode(torch.zeros(6400, 64), logits, locating(cell_grid((8,), 640, 640, CPU)), 0.001)
    assert torch.equal(found.score, logits.flatten().sigmoid().flip(0)[:MAX_CANDIDATES])


def test_boxes_go_back_to_original_pixels():
    original, scaled = np.array([1920, 1080]), np.array([640, 360])
    frame = padded_sizes(scaled)
    framed = Framing("fitted", 640).pad(np.zeros((360, 640, 3), np.uint8), frame)
    assert framed[:, 0, 0].tolist() == [114] * 12 + [0] * 360 + [114] * 12
    boxes = np.array([[10.0, 22, 30, 62], [630, 0, 700, 20]])
    restored = Framing("fitted", 640).restore(boxes, frame, scaled, original)
    assert restored.tolist() == [[30, 30, 60, 120], [1890, 0, 30, 24]]


def predict(pictures, network=None):
    split = make_split([], [], [], pictures=pictures)
    network = network or untrained(ModelSettings(scale="n"), 3)
    predictor = Predictor(network, Settings(eval=EvalSettings(conf=0, imgsz=96)), 20, CPU)
    return predictor.predict_split(split)


def test_an_images_detections_do_not_depend_on_the_other_images():
    rng = np.random.default_rng(0)
    shapes = [(60, 200), (200, 200), (60, 200), (200, 90)]
    pictures = [rng.integers(256, size=(*shape, 3), dtype=np.uint8) for shape in shapes]
    together = predict(pictures)
    for index, picture in enumerate(pictures):
        alone = predict([picture])
        assert len(alone.score) == 20
        np.testing.assert_allclose(together.score[together.image == index], alone.score, rtol=1e-3)


def test_a_network_that_gives_nan_fails_instead_of_scoring_zero():
    network = untrained(ModelSettings(scale="n"), 3)
    network.head.class_towers[0][2].bias.data[0] = torch.nan
    with pytest.raises(JobError, match="not finite"):
        predict([np.zeros((64, 64, 3), np.uint8)], network)


def test_released_weights_score_their_reference_ap(shared, rows, tmp_path):
    weights = shared / "reference/released_n_weights.npz"
    (tmp_path / "released.yaml").write_text(
        f"variants: [{{name: N, model: {{scale: n, fcm_projection: true}}, weights: '{weights}'}}]"
    )
    places = ("--data", shared / "data/visdrone", "--results", tmp_path)
    row = rows("run --measure accuracy", tmp_path / "released.yaml", *places)["N"]
    assert (row["ap"], row["ap50"], row["ap75"]) == pytest.approx((2.97, 6.38, 2.60), abs=0.1)
    facts = row["data"]["splits"]["eval"]
    assert (facts["images"], facts["boxes"], facts["complete"]) == (137, 10122, False)
