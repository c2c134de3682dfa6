import copy

import pytest
import torch
from torch import nn

from fbrt_bench.detectors.registry import build
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.settings import TrainSettings
from fbrt_bench.training import muon
from fbrt_bench.training.optimizers import build_optimizer


def plain_orthogonalize(matrix):
    """The iteration as its authors write it, on the matrix itself."""
    x = matrix.double()
    x = x / min((x @ x.T).norm(), (x @ x.T).abs().sum(dim=1).max()).sqrt()
    for _ in range(muon.ITERATIONS):
        gram = x @ x.T
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return x * x.shape[1] ** 0.5


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_blocks_are_orthogonalized_as_by_the_plain_iteration(scale):
    torch.manual_seed(0)
    uneven = torch.logspace(0, -1, 128)[:, None] * torch.randn(2, 128, 300)
    stacks = [uneven, torch.randn(1, 96, 24), torch.randn(3, 64, 64)]
    wide, tall, square = muon.orthogonalize([scale * stack for stack in stacks])
    expected = torch.cat([plain_orthogonalize(block) for block in uneven[1].chunk(2)])
    torch.testing.assert_close(wide[1].double(), expected, atol=2e-3, rtol=0)
    torch.testing.assert_close(
        tall[0].double(), plain_orthogonalize(stacks[1][0].T).T, atol=2e-3, rtol=0
    )
    torch.testing.assert_close(
        square[2].double(), plain_orthogonalize(stacks[2][2]), atol=1e-2, rtol=0
    )
    values = torch.linalg.svdvals(wide[0, :64]) / 300**0.5
    assert 0.6 < values.min() < values.max() < 1.3


def test_gradients_of_rank_one_or_zero_give_bounded_steps():
    torch.manual_seed(0)
    stack = torch.stack([torch.randn(64, 1) * torch.randn(1, 576), torch.zeros(64, 576)])
    [found] = muon.orthogonalize([stack])
    assert 0.6 < torch.linalg.svdvals(found[0])[0] / 24 < 1.3
    assert not found[1].any()


def test_steps_point_as_those_of_torchs_muon_do_and_are_as_long():
    torch.manual_seed(0)
    ours = nn.Parameter(torch.randn(32, 16, 3, 3).to(memory_format=torch.channels_last))
    theirs, start = nn.Parameter(ours.detach().flatten(1).clone()), ours.detach().flatten(1).clone()
    group = {"params": [ours], "muon_ratio": 2, "weight_decay": 0.1}
    optimizers = (
        muon.MuonWithAdamW([group], 0.01, betas=(0.9, 0.99), fused=True),
        torch.optim.Muon([theirs], 0.02, 0.1, 0.9, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(8):
        ours.grad = torch.randn_like(ours)
        theirs.grad = ours.grad.flatten(1).clone()
        for optimizer in optimizers:
            optimizer.step()
    moved = [(weight.flatten(1) - start).flatten() for weight in (ours, theirs)]
    assert torch.cosine_similarity(*moved, dim=0) > 0.98
    assert moved[0].norm().item() == pytest.approx(moved[1].norm().item(), rel=0.15)


def test_hidden_layers_take_muon_with_or_without_a_bias_and_the_others_adamw():
    network = build(ModelSettings(scale="n"), 10)
    network.backbone.own = nn.Sequential(nn.Linear(16, 8), nn.Conv2d(8, 8, 3))
    optimizer = build_optimizer(network, TrainSettings(optimizer="muon"))
    *plain, hidden = (set(group["params"]) for group in optimizer.param_groups)
    names = {name for name, tensor in network.named_parameters() if tensor in hidden}
    assert {
        "backbone.own.0.weight",
        "backbone.own.1.weight",
        "head.box_towers.0.1.conv.weight",
    } < names
    for part in ("stem", "grouped", "gate", "towers.0.2", "towers.1.2", "bn", "bias"):
        assert not [name for name in names if part in name]
    assert set().union(hidden, *plain) == set(network.parameters())

    twin = copy.deepcopy(network.backbone.stem.conv.weight)
    adamw = torch.optim.AdamW([twin], 0.01, (0.937, 0.99), weight_decay=0.0005)
    twin.grad = network.backbone.stem.conv.weight.grad = torch.randn_like(twin)
    optimizer.step()
    adamw.step()
    torch.testing.assert_close(network.backbone.stem.conv.weight, twin)
