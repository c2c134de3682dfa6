"""The optimiser that a recipe asks for, and which parameters each of its groups has."""

import torch
from torch import nn

from fbrt_bench.models.detector import Detector
from fbrt_bench.spec.settings import TrainSettings
from fbrt_bench.training.muon import MuonWithAdamW
from fbrt_bench.training.schedule import full_accumulation

_COLOURS = 3


def build_optimizer(network: Detector, train: TrainSettings) -> torch.optim.Optimizer:
    """Build a fused optimiser, because only those can skip an overflowed step without the host."""
    hidden = _hidden_weights(network) if train.optimizer == "muon" else {}
    named = [(name, t) for name, t in network.named_parameters() if t not in hidden]
    biases = [tensor for name, tensor in named if name.endswith("bias")]
    others = [tensor for name, tensor in named if not name.endswith("bias")]
    kernels, scales = ([t for t in others if (t.ndim > 1) == wide] for wide in (True, False))
    decay = train.weight_decay * train.batch_size * full_accumulation(train) / train.step_size
    groups = [
        {"params": kernels, "weight_decay": decay, "biases": False},
        {"params": scales, "weight_decay": 0.0, "biases": False},
        {"params": biases, "weight_decay": 0.0, "biases": True},
    ]
    if train.optimizer == "muon":
        groups.append(groups[0] | {"params": list(hidden), "muon_ratio": train.muon_lr / train.lr})
        return MuonWithAdamW(groups, train.lr, betas=(train.momentum, 0.99), fused=True)
    if train.optimizer == "adamw":
        return torch.optim.AdamW(groups, train.lr, betas=(train.momentum, 0.999), fused=True)
    sgd = torch.optim.SGD(groups, train.lr, train.momentum, nesterov=True, fused=True)
    # Fused SGD allocates these uninitialised and fills them in its first step, which mixed
    # precision usually skips.
    for _, tensor in named:
        sgd.state[tensor]["momentum_buffer"] = torch.zeros_like(tensor)
    return sgd


def _hidden_weights(network: Detector) -> dict[torch.Tensor, None]:
    """Those of full convolutions and linear layers that neither read the image nor give outputs."""
    last, learned = set(network.last_layers()), set(network.parameters())
    return dict.fromkeys(
        layer.weight
        for layer in network.modules()
        if isinstance(layer, nn.Conv2d | nn.Linear)
        and getattr(layer, "groups", 1) == 1
        and min(layer.weight.shape[:2]) > _COLOURS
        and layer not in last
        and layer.weight in learned  # it is not, if it is computed from other parameters
    )
