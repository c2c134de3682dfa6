"""The state of a training, and the step that advances it without waiting for the device."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from fbrt_bench.models.detector import Detector, Targets
from fbrt_bench.models.grid import Criterion, GridDetector, TargetsWithRegions
from fbrt_bench.models.losses.detection import TERMS
from fbrt_bench.models.placement import as_input, place, to_device
from fbrt_bench.spec.settings import TrainSettings
from fbrt_bench.training.batches import Batch
from fbrt_bench.training.optimizers import build_optimizer
from fbrt_bench.training.overflow import Statistics
from fbrt_bench.training.schedule import Rates, average_share

MAX_GRADIENT_NORM = 10.0

Number = float | Tensor


class TrainState:
    """A network with its optimiser and the moving average (`ema`) of its weights."""

    def __init__(
        self,
        network: Detector,
        train: TrainSettings,
        device: torch.device,
        *,
        amp: bool,
        max_gradient_norm: float = MAX_GRADIENT_NORM,
        average_span: float | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.device = device
        self.amp, self.dtype = amp, dtype
        self.recipe = train
        self.side = train.side
        """The side of the samples that are being trained on."""
        self.has_frozen_bn = False
        self.average_span = average_span
        self.max_gradient_norm = max_gradient_norm
        self.network = place(network, device, dtype).train()
        self.ema = copy.deepcopy(self.network).eval().requires_grad_(False)
        self.criterion = Criterion.of(train, device)
        if isinstance(network, GridDetector):
            network.criterion = self.criterion
        self.box_loss = nn.ModuleList(filter(None, [self.criterion.box_loss]))
        self.optimizer = build_optimizer(self.network, train)
        self.scaler = torch.amp.GradScaler(device.type, enabled=amp)
        self.statistics = Statistics(self.network, guarded=amp)
        self.steps = 0
        self.pending = 0  # batches whose gradients wait for the next step
        self.keeps_gradients = False  # whether they are zeroed where they are, and not freed
        self._parameters = list(self.network.parameters())
        self.learned = [parameter for parameter in self._parameters if parameter.requires_grad]
        self._current, self._averaged = _floats(self.network), _floats(self.ema)

    def begin_closing_phase(self, side: int) -> None:
        """Train on samples of `side` px from now on, with fixed BatchNorm statistics."""
        self.side, self.has_frozen_bn = side, True
        for module in self.network.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()

    def reset_ema(self) -> None:
        """Set the moving average to the network's current weights and statistics."""
        torch._foreach_copy_(self._averaged, self._current)

    def learn(self, batch: Batch, rates: Rates) -> dict[str, Tensor]:
        """Add a batch's gradient and step if one is due. Returns the loss terms, on the device."""
        terms = self.accumulate(batch)
        self.pending += 1
        if self.pending >= rates.accumulation:
            self.step(rates)
            self.steps += 1
            self.pending = 0
        return terms

    def accumulate(self, batch: Batch) -> dict[str, Tensor]:
        """Add a batch's gradient."""
        with self.statistics.kept_finite():
            terms = self.loss(batch)
            self.backward(torch.stack(list(terms.values())).sum() * batch.size)
        return {name: term.detach() for name, term in terms.items()}

    def backward(self, loss: Tensor) -> None:
        """Add a loss's gradient in one kernel, where autograd would launch one for each weight."""
        sums = {weight: weight.grad for weight in self.learned if weight.grad is not None}
        for weight in sums:
            weight.grad = None
        self.scaler.scale(loss).backward()
        if new := {weight: weight.grad for weight in sums if weight.grad is not None}:
            torch._foreach_add_([sums[weight] for weight in new], list(new.values()))
        for weight, total in sums.items():
            weight.grad = total

    def loss(self, batch: Batch) -> Mapping[str, Tensor]:
        """Compute the loss terms of an augmented batch."""
        assert isinstance(batch.pixels, Tensor)
        images, network = as_input(batch.pixels, self.device, self.dtype), self.network
        is_bf16 = self.recipe.precision == "bf16"
        autocast_dtype = torch.bfloat16 if is_bf16 else torch.float16
        with torch.autocast(self.device.type, autocast_dtype, enabled=self.amp or is_bf16):
            if not (batch.pairs and isinstance(network, GridDetector)):
                return network.loss(images, self._targets(batch))
            outputs = network(images)
        grid = network.grid(images.shape[2], images.shape[3], self.device)
        ignored = batch.ignored and batch.ignored.to(self.device)
        terms = self.criterion(outputs, batch.pairs.to(self.device), grid, ignored)
        return dict(zip(TERMS, terms, strict=True))

    def _targets(self, batch: Batch) -> Targets:
        tensors = [to_device(tensor, self.device) for tensor in batch.targets]
        if not batch.regions:
            return Targets(*tensors)
        targets = TargetsWithRegions(*tensors)
        targets.regions = batch.regions
        return targets

    def step(self, rates: Rates) -> None:
        """Move the weights and their average."""
        share = average_share(self.steps, self.average_span)
        self._update(rates.weight_lr, rates.bias_lr, rates.momentum, share)

    def moving(self) -> list[Tensor]:
        """Return the tensors that a step changes."""
        return [*self._current, *self._averaged]

    def _update(self, weight_lr: Number, bias_lr: Number, momentum: float, share: Number) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = bias_lr if group["biases"] else weight_lr
            if "momentum" in group:
                group["momentum"] = momentum
            else:
                group["capturable"] = isinstance(share, Tensor) and share.is_cuda
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self._parameters, self.max_gradient_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad(set_to_none=not self.keeps_gradients)
        if isinstance(share, Tensor):  # which lerp would read back to the host
            gaps = torch._foreach_sub(self._current, self._averaged)
            torch._foreach_mul_(gaps, share)
            torch._foreach_add_(self._averaged, gaps)
        else:
            torch._foreach_lerp_(self._averaged, self._current, share)

    def snapshot(self) -> dict[str, Any]:
        """Return everything that `restore` needs to resume exactly."""
        return {
            "network": self.network.state_dict(),
            "ema": self.ema.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            "box_loss": self.box_loss.state_dict(),
            "gradients": [parameter.grad for parameter in self._parameters],
            "steps": self.steps,
            "pending": self.pending,
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Load a saved state."""
        self.network.load_state_dict(state["network"])
        self.ema.load_state_dict(state["ema"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.scaler.load_state_dict(state["scaler"])
        self.box_loss.load_state_dict(state.get("box_loss", {}))
        for parameter, gradient in zip(self._parameters, state["gradients"], strict=True):
            parameter.grad = (
                None if gradient is None else torch.empty_like(parameter).copy_(gradient)
            )
        self.steps, self.pending = state["steps"], state["pending"]


def _floats(network: Detector) -> list[Tensor]:
    """Return the floating-point tensors of a network, each once even if two layers share it."""
    tensors = (*network.parameters(), *network.buffers())
    return [tensor.detach() for tensor in tensors if tensor.is_floating_point()]
