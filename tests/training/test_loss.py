import numpy as np
import pytest
import torch

from fbrt_bench.models.detector import Outputs
from fbrt_bench.models.head import cell_grid
from fbrt_bench.models.losses.assignment import assign, list_pairs, padded_size
from fbrt_bench.models.losses.detection import complete_iou, detection_loss

CPU = torch.device("cpu")
SIDE, STRIDES = 64, (4, 8, 16)


def test_reference_case(shared):
    case = np.load(shared / "reference/loss_case.npz")
    maps = [torch.tensor(case[key]).float().requires_grad_() for key in ("stride8", "stride16")]
    raw = torch.cat([level.flatten(2) for level in maps], dim=2).transpose(1, 2)
    pairs = list_pairs(case["xyxy"].astype(float), case["label"], case["image"], 160, (8, 16))
    grid = cell_grid((8, 16), 160, 160, CPU)
    terms = detection_loss(Outputs(raw[..., :64], raw[..., 64:]), pairs, grid)
    total = terms.sum() * 3
    total.backward()
    np.testing.assert_allclose(terms.detach(), case["box_cls_dfl"], rtol=1e-4)
    assert total.item() == pytest.approx(case["total"], rel=1e-4)
    for level, expected in zip(maps, (case["grad8"], case["grad16"]), strict=True):
        np.testing.assert_allclose(level.grad, expected, rtol=1e-3, atol=1e-6 * abs(expected).max())


def crowded_boxes(rng, count):
    """Whole-pixel boxes, so that edges fall on cell centres; some tiny, and one repeated."""
    corner = rng.integers(0, SIDE - 4, (count, 2))
    xyxy = np.hstack([corner, np.minimum(corner + rng.integers(1, 36, (count, 2)), SIDE)])
    xyxy[-1] = xyxy[-2]
    return xyxy.astype(float)


def obvious_targets(xyxy, label, image, centres, predicted, scores):
    """The recipe's words as loops: {(image, cell): (box, target)}."""
    overlap, alignment, takers = {}, {}, {}
    for box, (left, top, right, bottom) in enumerate(xyxy):
        inside = [c for c, (x, y) in enumerate(centres) if left < x < right and top < y < bottom]
        for cell in inside:
            truth = torch.tensor(xyxy[box : box + 1]).float()
            overlap[box, cell] = max(
                0, complete_iou(predicted[image[box], cell][None], truth).item()
            )
            score = scores[image[box], cell, label[box]].item()
            alignment[box, cell] = score**0.5 * overlap[box, cell] ** 6
        for cell in sorted(inside, key=lambda cell: -alignment[box, cell])[:10]:
            if alignment[box, cell] > 0:
                takers.setdefault((image[box], cell), []).append(box)
    owners = {}
    for (picture, cell), boxes in takers.items():
        holding = [b for b in range(len(xyxy)) if image[b] == picture and (b, cell) in overlap]
        contested = len(boxes) > 1
        owners[picture, cell] = (
            max(holding, key=lambda b: overlap[b, cell]) if contested else boxes[0]
        )
    targets = {}
    for (picture, cell), box in owners.items():
        own = [(box, other) for (_, other), owner in owners.items() if owner == box]
        scale = max(overlap[pair] for pair in own) / (max(alignment[pair] for pair in own) + 1e-9)
        targets[picture, cell] = box, alignment[box, cell] * scale
    return targets


@pytest.mark.parametrize("seed", range(6))
def test_assignment_equals_the_obvious_version(seed):
    rng = np.random.default_rng(seed)
    xyxy, label = crowded_boxes(rng, 24), rng.integers(3, size=24)
    image = np.repeat([0, 2], 12)
    grid = cell_grid(STRIDES, SIDE, SIDE, CPU)
    reach = torch.tensor(rng.uniform(1, 18, (3, len(grid), 4))).float()
    predicted = torch.cat([grid[:, :2] - reach[..., :2], grid[:, :2] + reach[..., 2:]], dim=2)
    scores = torch.tensor(rng.random((3, len(grid), 3))).float()

    pairs = list_pairs(xyxy, label, image, SIDE, STRIDES)
    ciou = complete_iou(predicted[pairs.image, pairs.cell], pairs.xyxy)
    slot, score = pairs.image * len(grid) + pairs.cell, scores[pairs.image, pairs.cell, pairs.label]
    target = assign(pairs, slot, 3 * len(grid), score, ciou)

    expected = obvious_targets(xyxy, label, image, grid[:, :2].tolist(), predicted, scores)
    won = target.nonzero().flatten().tolist()
    assert len(won) == len(expected) > 50
    for row in won:
        box, value = expected[pairs.image[row].item(), pairs.cell[row].item()]
        assert (pairs.xyxy[row].tolist(), pairs.label[row]) == (xyxy[box].tolist(), label[box])
        assert target[row].item() == pytest.approx(value, rel=1e-4)


def test_padding_drops_none_of_902_boxes():
    corner = np.column_stack(np.divmod(np.arange(902), 40)) * 16.0
    xyxy, zeros = np.hstack([corner, corner + 15]), np.zeros(902, int)
    pairs = list_pairs(xyxy, zeros, zeros, 640, (8, 16))
    assert (pairs.rank == 0).sum() == 902
    assert (pairs.rank >= 0).sum() == 902 * 5


def test_padded_sizes_are_few_and_large_enough():
    sizes = [padded_size(count) for count in range(20_000)]
    assert all(size >= count for count, size in enumerate(sizes))
    assert len(set(sizes)) == 14


def test_a_batch_without_boxes_teaches_only_background():
    grid = cell_grid(STRIDES, SIDE, SIDE, CPU)
    sides, logits = torch.zeros(2, len(grid), 64, requires_grad=True), torch.zeros(2, len(grid), 3)
    pairs = list_pairs(np.empty((0, 4)), np.empty(0, int), np.empty(0, int), SIDE, STRIDES)
    terms = detection_loss(Outputs(sides, logits), pairs, grid)
    terms.sum().backward()
    assert terms.tolist() == pytest.approx([0, 0.5 * logits.numel() * np.log(2), 0])
    assert not sides.grad.any()


def test_ignored_cells_get_no_gradient_unless_assigned():
    grid, zero = cell_grid((8,), SIDE, SIDE, CPU), np.zeros(1, int)
    logits = torch.zeros(1, len(grid), 3, requires_grad=True)
    sides = torch.zeros(1, len(grid), 4, 16)
    sides[..., 1] = 9
    pairs = list_pairs(np.array([[32.0, 32, 40, 40]]), zero, zero, SIDE, (8,))
    ignored = list_pairs(np.array([[24.0, 24, 48, 64]]), zero - 1, zero, SIDE, (8,))
    detection_loss(Outputs(sides.flatten(2), logits), pairs, grid, ignored).sum().backward()
    expected = torch.ones(8, 8, dtype=bool)
    expected[3:, 3:6] = False
    expected[4, 4] = True
    assert torch.equal(logits.grad[0].all(dim=1).reshape(8, 8), expected)


def listed(pairs):
    real = pairs.rank >= 0
    return set(zip(pairs.image[real].tolist(), pairs.cell[real].tolist(), strict=True))


@pytest.mark.parametrize("strides", [(8, 16), (4, 8), (16,)])
def test_nearest_adds_the_closest_cells_to_boxes_that_hold_no_centre(strides):
    rng = np.random.default_rng(0)
    corner = rng.uniform(0, SIDE - 1, (300, 2))
    xyxy = np.hstack([corner, np.minimum(corner + rng.uniform(0.5, 20, (300, 2)), SIDE)])
    boxes = xyxy, np.zeros(300, int), np.arange(300), SIDE, strides  # each on an image of its own
    centres = np.arange(strides[0] / 2, SIDE, strides[0])

    def lines(low, high):
        inside = [n for n, centre in enumerate(centres) if low < centre < high]
        return inside or [abs(centres - (low + high) / 2).argmin()]

    finest = {
        (box, row * len(centres) + column)
        for box, (left, top, right, bottom) in enumerate(xyxy)
        for row in lines(top, bottom)
        for column in lines(left, right)
    }
    usual, nearest = listed(list_pairs(*boxes)), listed(list_pairs(*boxes, nearest=True))
    assert nearest == usual | finest
    assert len({box for box, _ in usual}) < len({box for box, _ in nearest}) == 300


@pytest.mark.parametrize("nearest", [False, True])
def test_a_box_between_the_centres_is_background_unless_it_gets_the_nearest_cell(nearest):
    grid = cell_grid((8,), SIDE, SIDE, CPU)
    geometry = torch.zeros(1, 64, 4, 16)
    geometry[..., :2] = 20  # half a stride to each side
    logits = torch.zeros(1, 64, 1, requires_grad=True)
    box = np.array([[12.5, 12.5, 18.0, 18.0]]), np.array([0]), np.array([0])
    pairs = list_pairs(*box, SIDE, (8,), nearest=nearest)
    terms = detection_loss(Outputs(geometry.flatten(2), logits), pairs, grid)
    terms.sum().backward()
    assert terms.isfinite().all()
    assert (logits.grad.flatten() < logits.grad.max()).nonzero().flatten().tolist() == [9] * nearest
