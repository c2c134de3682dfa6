"""Parameters and GFLOPs of the plain, unfolded network."""

import copy
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from fbrt_bench.detectors import registry
from fbrt_bench.measure.onnx_cost import count_graph
from fbrt_bench.measure.stages import REST, by_stage, parts_of
from fbrt_bench.models.detector import Detector
from fbrt_bench.models.onnx_detector import OnnxDetector
from fbrt_bench.spec.model import ModelSettings

_GFLOPS_PER_MAC = 2e-9


@torch.no_grad()
def measure_cost(network: nn.Module, imgsz: int) -> dict[str, int | float]:
    """Every cost metric of a network, for one square image."""
    image = blank_image(network, imgsz)
    network.eval()
    values = {"params": count_params(network), "gflops": count_gflops(network, image)}
    for key, counter in (("gflops_fvcore", _fvcore_gflops), ("gflops_thop", thop_gflops)):
        with suppress(Exception):  # not every network can be traced or copied, and these are extras
            values[key] = counter(network, image)
    return values


def cost_fields(
    detector: Detector, frame: tuple[int, int], passes: Mapping[tuple[int, int], float] | None
) -> dict[str, Any]:
    """Return the counts of a cost record: for one frame, or for so many passes of each size."""
    if isinstance(detector, OnnxDetector):
        counts = [
            (count_graph(detector.graph, size), n) for size, n in (passes or {frame: 1}).items()
        ]
        params, _, uncounted = counts[0][0]
        gflops = {} if uncounted else {"gflops": sum(own.gflops * n for own, n in counts)}
        return {"values": {"params": params, **gflops}, "folded": True, "uncounted": uncounted}
    if not passes:
        return {
            "values": measure_cost(detector, frame[0]),
            "stages": cost_by_stage(detector, frame[0]),
        }
    blank = next(detector.parameters()).new_zeros
    total = sum(count_gflops(detector, blank(1, 3, *size[::-1])) * n for size, n in passes.items())
    return {"values": {"params": count_params(detector), "gflops": total}}


def count_size(model: ModelSettings, classes: int, imgsz: int) -> dict[str, float]:
    """Return only a model's params and GFLOPs, since the other counters take longer."""
    detector = registry.for_counting(model, classes)
    gflops = count_gflops(detector, blank_image(detector, imgsz))
    return {"params": count_params(detector), "gflops": gflops}


def blank_image(network: nn.Module, imgsz: int) -> Tensor:
    """Return a square input on the device of the network's weights."""
    return next(network.parameters()).new_zeros(1, 3, imgsz, imgsz)


def count_gflops(network: nn.Module, image: Tensor) -> float:
    """Twice the multiply-accumulates of convolutions and matrix products, in billions."""
    with _counting() as count:
        network(image)
        return count() / 1e9


def cost_by_stage(detector: Detector, imgsz: int) -> dict[str, dict[str, int | float]]:
    """The params and GFLOPs of each stage, and of the rest if there is any."""
    with _counting() as count:
        flops = by_stage(detector, blank_image(detector, imgsz), count)
    params = {
        name: count_params(nn.ModuleList(parts)) for name, parts in parts_of(detector).items()
    }
    params[REST] = count_params(detector) - sum(params.values())
    return {
        name: {"params": params[name], "gflops": flops[name] / 1e9}
        for name in params
        if name != REST or params[name] or flops[name]
    }


def count_params(network: nn.Module) -> int:
    """The learned parameters."""
    return sum(parameter.numel() for parameter in network.parameters())


@contextmanager
def _counting() -> Iterator[Callable[[], float]]:
    """Count operations during a block. Yield a function that returns the count so far."""
    fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # fused attention would go uncounted
    try:
        with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as mode:
            yield lambda: int(mode.get_total_flops())
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)


def thop_version() -> str:
    """Which thop is there, if any: the original (0.1) or `ultralytics-thop` (2 and up)."""
    with warnings.catch_warnings(action="ignore"), suppress(ImportError):
        import thop

        return str(thop.__version__)
    return ""


def _fvcore_gflops(network: nn.Module, image: Tensor) -> float:
    if image.is_meta:  # which its tracer cannot follow
        network = copy.deepcopy(network).to_empty(device="cpu")
        torch._foreach_zero_(list(network.state_dict().values()))
        image = blank_image(network, image.shape[2])
    with warnings.catch_warnings(action="ignore"):
        # Importing fvcore scripts its losses, and torch 2.16 has no `torch.jit.script`.
        with mock.patch.object(torch.jit, "script", lambda loss: loss, create=True):
            from fvcore.nn import FlopCountAnalysis

        analysis = FlopCountAnalysis(network, image)
        return (
            float(analysis.unsupported_ops_warnings(False).uncalled_modules_warnings(False).total())
            * _GFLOPS_PER_MAC
        )


def thop_gflops(network: nn.Module, image: Tensor) -> float:
    """Twice what thop counts, which includes BatchNorm."""
    with warnings.catch_warnings(action="ignore"):
        import thop

        # thop leaves its counters in the model as buffers.
        macs = thop.profile(copy.deepcopy(network), (image,), verbose=False)[0]
    return float(macs) * _GFLOPS_PER_MAC
