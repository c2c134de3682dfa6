"""Box losses against torchvision's, or against their papers' formulas one pair at a time."""

import math

import pytest
import torch
from helpers import iou
from torchvision import ops

from fbrt_bench.models.parts import build_part
from fbrt_bench.spec.settings import TrainSettings
from fbrt_bench.training.schedule import rates_at

RANDOM = torch.Generator().manual_seed(0)
CORNERS, SIDES = (20 * torch.rand(2, 40, 2, generator=RANDOM).double() + 1 for _ in range(2))
PREDICTED, TARGET = torch.cat([CORNERS, CORNERS + SIDES], dim=2)
EVERY = torch.ones(40, dtype=torch.bool)


def built(name, **options):
    return build_part("box_loss", TrainSettings(box_loss={"name": name, **options}).box_loss)


def parts(a, b):
    centres = [((box[0] + box[2]) / 2, (box[1] + box[3]) / 2) for box in (a, b)]
    sides = [(box[2] - box[0], box[3] - box[1]) for box in (a, b)]
    hull = max(a[2], b[2]) - min(a[0], b[0]), max(a[3], b[3]) - min(a[1], b[1])
    return centres, sides, hull


def siou(a, b):
    (ours, theirs), sides, hull = parts(a, b)
    rise = abs(ours[1] - theirs[1]) / math.dist(ours, theirs)
    gamma = 2 - (1 - 2 * math.sin(math.asin(rise) - math.pi / 4) ** 2)
    distance = sum(1 - math.exp(-gamma * ((ours[i] - theirs[i]) / hull[i]) ** 2) for i in (0, 1))
    shape = sum((1 - math.exp(-abs(p - q) / max(p, q))) ** 4 for p, q in zip(*sides, strict=True))
    return 1 - iou(a, b) + (distance + shape) / 2


def wiou_v1(a, b):
    centres, _, hull = parts(a, b)
    return math.exp(math.dist(*centres) ** 2 / (hull[0] ** 2 + hull[1] ** 2)) * (1 - iou(a, b))


def nwd(a, b):
    centres, sides, _ = parts(a, b)
    gaussians = ([*c, s[0] / 2, s[1] / 2] for c, s in zip(centres, sides, strict=True))
    return 1 - math.exp(-math.dist(*gaussians) / 12.8)


def by_pair(formula):
    return list(map(formula, PREDICTED.tolist(), TARGET.tolist()))


@pytest.mark.parametrize(
    ("name", "theirs"),
    [("ciou", ops.complete_box_iou_loss), ("giou", ops.generalized_box_iou_loss)],
)
def test_losses_and_gradients_are_torchvisions(name, theirs):
    predicted = PREDICTED.clone().requires_grad_()
    both = built(name)(predicted, TARGET, EVERY), theirs(predicted, TARGET)
    torch.testing.assert_close(*both, atol=1e-5, rtol=0)
    gradients = (torch.autograd.grad(loss.sum(), predicted) for loss in both)
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("name", "options", "formula"),
    [("siou", {}, siou), ("wiou", {"version": 1}, wiou_v1), ("nwd", {}, nwd)],
)
def test_losses_are_their_papers(name, options, formula):
    found = built(name, **options)(PREDICTED, TARGET, EVERY)
    assert found.tolist() == pytest.approx(by_pair(formula), abs=1e-5)


def test_nwd_mixes_with_ciou():
    mixed, ciou = (
        loss(PREDICTED, TARGET, EVERY) for loss in (built("nwd", iou_share=0.25), built("ciou"))
    )
    assert (mixed - ciou / 4).tolist() == pytest.approx([0.75 * v for v in by_pair(nwd)], abs=1e-5)


@pytest.mark.parametrize("version", [2, 3])
def test_wiou_weighs_a_box_against_the_running_mean_of_assigned_ones(version):
    loss, assigned, mean = built("wiou", version=version, momentum=0.3), torch.arange(40) < 9, 1
    plain = [1 - overlap for overlap in by_pair(iou)]
    loss(PREDICTED, TARGET, ~EVERY)
    for _ in range(3):
        found = loss(PREDICTED, TARGET, assigned)
        mean = 0.7 * mean + 0.3 * sum(plain[:9]) / 9
    betas = [value / mean for value in plain]
    gains = [beta**0.5 if version == 2 else beta / (3 * 1.9 ** (beta - 3)) for beta in betas]
    expected = [gain * value for gain, value in zip(gains, by_pair(wiou_v1), strict=True)]
    assert found.tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", ["ciou", "giou", "siou", "wiou", "nwd"])
def test_an_exact_box_and_an_empty_one_have_finite_gradients(name):
    predicted = torch.tensor([[1.0, 2, 5, 9], [3, 3, 3, 3]], requires_grad=True)
    losses = built(name)(predicted, predicted.detach()[[0, 0]], EVERY[:2])
    assert losses[0].item() == pytest.approx(0, abs=1e-4)
    assert torch.autograd.grad(losses.sum(), predicted)[0].isfinite().all()


def test_the_cosine_schedule_is_torchs():
    train = TrainSettings(schedule="cosine", epochs=7, warmup_epochs=0)
    optimizer = torch.optim.SGD([torch.zeros(1)], train.lr)
    theirs = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 7, train.lr / 100)
    for epoch in range(7):
        assert rates_at(train, 5 * epoch + 3, 5).weight_lr == pytest.approx(theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()
