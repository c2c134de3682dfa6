"""A model's cost as we count it, and in the other ways that lie behind published figures."""

from functools import cache

import torch
from torch import Tensor, nn

from fbrt_bench.detectors import registry
from fbrt_bench.measure.cost import blank_image, count_gflops, count_params
from fbrt_bench.models.network import for_inference
from fbrt_bench.spec.model import ModelSettings

_COCO_CLASSES = 80
_COCO = f"with COCO's {_COCO_CLASSES} classes"
_THOP = "with BatchNorm included, as thop does"


@cache
def count_every_way(model: ModelSettings, classes: int, imgsz: int) -> dict[str, dict[str, float]]:
    """Return `params` and `gflops` under each way of counting. Our own way has the empty name."""
    if model.detector or model.codes:
        return _count_another(model, classes, imgsz)
    networks = {"": (model, classes)}
    if not (model.rr or model.fcm or model.mkp):
        networks[_COCO] = model, _COCO_CLASSES
    if model.fcm and not model.fcm_projection:
        released = model.model_copy(update={"fcm_projection": True})
        networks["with fcm_projection, as in the authors' released code"] = released, classes
    counts = {}
    for way, arguments in networks.items():
        network = registry.for_counting(*arguments)
        image = blank_image(network, imgsz)
        counts[way] = {"params": count_params(network), "gflops": count_gflops(network, image)}
        by_thop = {"gflops": counts[way]["gflops"] + added_by_thop(network, image)}
        counts[f"{way}, and {_THOP}" if way else _THOP] = counts[way] | by_thop
    return counts


def added_by_thop(network: nn.Module, image: Tensor) -> float:
    """The GFLOPs beyond ours that the original thop counts. No thop need be installed."""
    operations = 0

    def count(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        nonlocal operations
        if isinstance(layer, nn.BatchNorm2d):
            operations += 4 * output.numel()
        elif isinstance(layer, nn.Upsample):
            operations += output.numel()
        elif isinstance(layer, nn.AdaptiveAvgPool2d):
            operations += inputs[0].numel() + output.numel()

    with nn.modules.module.register_module_forward_hook(count), torch.no_grad():
        network(image)
    return 2 * operations / 1e9


def _count_another(model: ModelSettings, classes: int, imgsz: int) -> dict[str, dict[str, float]]:
    counts, image = {}, torch.zeros(1, 3, imgsz, imgsz)
    for way, number in {"": classes, _COCO: _COCO_CLASSES}.items():
        plain = registry.untrained(model, number)
        for how, detector in {
            way: plain,
            f"{way} once folded".strip(): for_inference(plain),
        }.items():
            counts[how] = {
                "params": count_params(detector),
                "gflops": count_gflops(detector, image),
            }
    return counts
