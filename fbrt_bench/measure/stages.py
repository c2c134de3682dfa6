"""Dividing a running total, such as time or operations, among a detector's stages."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from torch import Tensor, nn

from fbrt_bench.models.detector import Detector

REST = "other"


def parts_of(detector: Detector) -> dict[str, list[nn.Module]]:
    """The modules of each stage."""
    return {k: v if isinstance(v, list) else [v] for k, v in detector.stages().items()}


def by_stage(detector: Detector, image: Tensor, meter: Callable[[], float]) -> dict[str, float]:
    """Return how much `meter` rises in each stage of one pass, and under REST elsewhere."""
    stages = parts_of(detector) | {REST: [detector]}
    used = dict.fromkeys(stages, 0.0)

    def note(name: str, sign: int, *_: object) -> None:
        used[name] += sign * meter()

    with ExitStack() as hooks:
        for name, modules in stages.items():
            for module in modules:
                hooks.enter_context(module.register_forward_pre_hook(partial(note, name, -1)))
                hooks.enter_context(module.register_forward_hook(partial(note, name, +1)))
        detector(image)
    used[REST] -= sum(used.values()) - used[REST]
    return used
