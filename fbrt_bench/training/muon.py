"""Muon (Jordan et al., 2024): momentum whose matrices are made orthogonal before each step.

torch's own takes only 2D parameters, one at a time and in bfloat16, which most CPUs emulate. This
one works in float32, on batches of blocks of rows, so that it costs a small part of a step.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

BLOCK_ROWS = 64
ITERATIONS = 3
_QUINTIC = 3.4445, -4.775, 2.0315
_ADAMW_STEP = 0.2  # about the root mean square of AdamW's update (Liu et al., 2025)


class MuonWithAdamW(torch.optim.AdamW):
    """Groups that have a `muon_ratio` take Muon's steps, at that multiple of their rate.

    It is one optimiser, so that mixed precision skips an overflowed step for all weights at once.
    """

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        groups = self.param_groups
        self.param_groups = [group for group in groups if "muon_ratio" not in group]
        try:
            super().step()
        finally:
            self.param_groups = groups
        for group in (group for group in groups if "muon_ratio" in group):
            self._muon_step(group)

    def _muon_step(self, group: dict[str, Any]) -> None:
        by_shape: dict[tuple[int, int], list[Tensor]] = defaultdict(list)
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            by_shape[len(weight), weight[0].numel()].append(weight)
        if not by_shape:
            return
        rate, share = group["lr"] * group["muon_ratio"], 1 - group["betas"][0]
        overflowed = getattr(self, "found_inf", None)  # which a GradScaler sets
        if overflowed is not None:
            rate, share = rate * (overflowed == 0), share * (overflowed == 0)
        weights = [weight for alike in by_shape.values() for weight in alike]
        directions = []
        for alike in by_shape.values():
            gradients = torch.stack([_matrix(w.grad) for w in alike if w.grad is not None])
            if overflowed is not None:
                gradients.nan_to_num_(0, 0, 0)
            for weight in (weight for weight in alike if not self.state[weight]):
                # AdamW wants a `step` in every state that it loads.
                self.state[weight] = {"step": weight.new_zeros(()), "mean": 0 * gradients[0]}
            for weight, gradient in zip(alike, gradients, strict=True):
                mean = self.state[weight]["mean"].lerp_(gradient, share)
                gradient.lerp_(mean, 1 - share)  # Nesterov's look ahead
            directions.append(gradients)
        stacks = orthogonalize(directions, _ADAMW_STEP * rate)
        updates = (update for stack in stacks for update in stack)
        steps = [
            update.reshape(weight.movedim(1, -1).shape).movedim(-1, 1)
            for update, weight in zip(updates, weights, strict=True)
        ]
        torch._foreach_mul_(weights, 1 - rate * group["weight_decay"])
        torch._foreach_sub_(weights, steps)


def _matrix(weight: Tensor) -> Tensor:
    """(outputs, everything else), which needs no copy in the channels-last layout."""
    return weight.movedim(1, -1).flatten(1)


def orthogonalize(stacks: Sequence[Tensor], size: float | Tensor = 1) -> Iterable[Tensor]:
    """Give each block of each matrix about equal singular values, and entries of about `size`.

    A stack is (matrices, rows, columns). Blocks divide a matrix's shorter side.
    """
    blocks = [_blocks(stack.mT if _is_tall(stack) else stack) for stack in stacks]
    whiteners: dict[int, Tensor] = {}
    for rows in {block.shape[1] for block in blocks}:
        alike = {i: block for i, block in enumerate(blocks) if block.shape[1] == rows}
        roots = _inverse_root(torch.cat([block @ block.mT for block in alike.values()]))
        whiteners |= zip(alike, roots.split([len(block) for block in alike.values()]), strict=True)
    for index, (stack, block) in enumerate(zip(stacks, blocks, strict=True)):
        whitened = (whiteners[index] * (size * block.shape[2] ** 0.5)) @ block
        yield whitened.view(stack.mT.shape).mT if _is_tall(stack) else whitened.view(stack.shape)


def _is_tall(stack: Tensor) -> bool:
    return stack.shape[1] > stack.shape[2]


def _blocks(stack: Tensor) -> Tensor:
    rows = next(rows for rows in range(BLOCK_ROWS, 0, -1) if stack.shape[1] % rows == 0)
    return stack.reshape(-1, rows, stack.shape[2])


def _inverse_root(gram: Tensor) -> Tensor:
    """Newton and Schulz's iteration, on X Xᵀ alone: the matrices whose product with X it gives."""
    largest = gram.abs().sum(dim=2, keepdim=True).amax(dim=1, keepdim=True) + 1e-30
    gram = gram / largest  # now no eigenvalue is above 1, and the squares below cannot underflow
    norm = torch.linalg.matrix_norm(gram, keepdim=True).clamp(1e-3, 1)
    gram, root = gram / norm, None
    for left in reversed(range(ITERATIONS)):
        factor = torch.baddbmm(gram, gram, gram, beta=_QUINTIC[1], alpha=_QUINTIC[2])
        factor.diagonal(dim1=1, dim2=2).add_(_QUINTIC[0])
        root = factor if root is None else factor @ root
        gram = factor @ gram @ factor if left else gram
    assert root is not None
    return root * torch.rsqrt(largest * norm)
