"""Recognising the model in a checkpoint by its layers, because its name can mislead."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import PureWindowsPath
from typing import Any, get_args

from torch import Tensor, nn

from fbrt_bench.detectors import authors
from fbrt_bench.detectors.files import Contents
from fbrt_bench.models.blocks import Normalized
from fbrt_bench.models.network import Network
from fbrt_bench.spec.libraries import DETECTORS
from fbrt_bench.spec.model import ModelSettings, Scale
from fbrt_bench.spec.model_yaml import from_content

# The family's layers as Ultralytics numbers them.
_BLOCKS, _LAST_ENTRY = (2, 4, 6, 8), 7
_KINDS = {
    *("DetectionModel", "Conv", "C2f", "Bottleneck", "SPPF", "Concat", "Detect", "DFL"),
    *("FCM", "FCM_1", "FCM_2", "FCM_3", "Pzconv", "Down", "Channel", "Spatial"),
    *("Module", "Sequential", "ModuleList", "Conv2d", "BatchNorm2d", "SiLU", "Sigmoid"),
    *("Identity", "MaxPool2d", "AdaptiveAvgPool2d", "Upsample"),
}
_GEOMETRY = ("stride", "padding", "dilation", "groups", "eps")


def recognise(contents: Contents) -> ModelSettings | None:
    """Infer the model's settings from a checkpoint's layers. Loading later checks every tensor."""
    if contents.model:
        return contents.model
    if not {type(module).__name__ for module in contents.modules.values()} <= _KINDS:
        return _named_detector(contents.modules[""])
    layers: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in contents.tensors.items():
        if found := authors.NUMBERED.fullmatch(name):
            layers[int(found[1])][found[2]] = tensor
    try:
        return _family_member(layers, contents.modules)
    except (LookupError, ValueError):
        return None


def described(contents: Contents) -> ModelSettings | None:
    """The model of the YAML that a checkpoint of Ultralytics keeps, if it has one."""
    content: Any = getattr(contents.modules.get(""), "yaml", None)
    try:
        # The library takes the first scale of a file whose name gives none.
        first = None if content.get("scale") else next(iter(content.get("scales") or [None]))
        return ModelSettings(detector=from_content(content, first))
    except (ValueError, TypeError, AttributeError):
        return None


def _named_detector(network: Any) -> ModelSettings | None:
    content = vars(network).get("yaml")
    if not isinstance(content, dict):
        return None
    stem = PureWindowsPath(str(content.get("yaml_file"))).stem
    names = (stem + scale + u for scale in ("", str(content.get("scale"))) for u in ("", "u"))
    return next((ModelSettings(detector=name) for name in names if name in DETECTORS), None)


def _family_member(
    layers: dict[int, dict[str, Tensor]], modules: Mapping[str, Any]
) -> ModelSettings:
    scales = {ModelSettings(scale=scale).channels(64): scale for scale in get_args(Scale)}
    blocks, entry = [layers[number] for number in _BLOCKS], layers[_LAST_ENTRY]
    found: dict[str, Any] = {
        "scale": scales[len(layers[0]["conv.weight"])],
        "rr": "conv4.conv.weight" in layers[3],
        "fcm": "conv123.conv.weight" in blocks[0],
        "mkp": "conv1.weight" in entry,
    }
    if found["mkp"]:
        found["kernels"] = [
            entry[name].shape[-1] for name in sorted(entry) if re.fullmatch(r"conv\d\.weight", name)
        ]
    if found["fcm"]:
        found |= {
            "alpha": [len(b["conv1.conv.weight"]) / len(b["conv123.conv.weight"]) for b in blocks],
            "channel_mapping": "channel.dwconv.weight" in blocks[0],
            "spatial_mapping": "spatial.conv1.weight" in blocks[0],
            "fcm_projection": "conv3.conv.weight" in blocks[-1],
        }
    head = modules.get(f"model.{max(layers)}")
    if isinstance(strides := getattr(head, "stride", None), Tensor):
        found["heads"] = [int(stride) for stride in strides.tolist()]
    return ModelSettings.model_validate(found).effective()


def departures(modules: Mapping[str, Any], network: Network) -> Iterator[str]:
    """Yield each way in which a pickled network differs from ours that its tensors do not show."""
    ours = dict(network.named_modules())
    # Only layers that have weights take part in the numbering.
    weighty = {
        ".".join(name.split(".")[:2]) for name, m in modules.items() if vars(m).get("_parameters")
    }
    inside = (name for name in modules if ".".join(name.split(".")[:2]) in weighty)
    renamed = authors.translate({f"{name}.x": name for name in inside}, network)
    counterparts = {name: ours.get(own.removesuffix(".x")) for own, name in renamed.items()}
    for name, theirs in modules.items():
        own = counterparts.get(name)
        if (kind := type(theirs).__name__) not in _KINDS:
            yield f"{name} is a {kind}"
        if isinstance(own, nn.Conv2d | nn.BatchNorm2d):
            yield from _differing(
                name, theirs, {k: v for k, v in vars(own).items() if k in _GEOMETRY}
            )
        activation = type(modules.get(f"{name}.act")).__name__
        if isinstance(own, Normalized) and activation not in (
            "NoneType",
            type(own.activation).__name__,
        ):
            yield f"{name}.act is a {activation}"
        if kind == "Bottleneck":
            yield from _differing(name, theirs, {"add": int(name.split(".")[1]) in _BLOCKS})
        elif kind in ("MaxPool2d", "Upsample", "SPPF"):
            usual = {"kernel_size": 5, "mode": "nearest", "scale_factor": 2, "n": 3, "add": False}
            yield from _differing(name, theirs, usual)
    yield from _misrouted(modules, network)


def _misrouted(modules: Mapping[str, Any], network: Network) -> Iterator[str]:
    # After SPPF, which is layer 9, each step of the neck has three layers, and the second joins.
    residents = [_BLOCKS[stage] for stage in reversed(network.backbone.tapped)]
    finest = 9 + 3 * len(residents)
    residents += range(finest - 3, 8, -3)
    sources = {11 + 3 * step: [-1, resident] for step, resident in enumerate(residents)}
    numbers = [int(name[6:]) for name in modules if re.fullmatch(r"model\.\d+", name)]
    steps_up = (round(math.log2(stride / network.neck.levels[0])) for stride in network.strides)
    sources[max(numbers, default=0)] = [finest + 3 * steps for steps in steps_up]
    for number in numbers:
        given = vars(modules[f"model.{number}"]).get("f")
        # A source is counted from the start, or back from this layer.
        read, wanted = (
            [n % max(number, 1) for n in (f if isinstance(f, list) else [f])]
            for f in (given or -1, sources.get(number, -1))
        )
        if given is not None and read != wanted:
            yield f"model.{number} reads layers {given}"


def _differing(name: str, module: Any, expected: Mapping[str, object]) -> Iterator[str]:
    for key, value in expected.items():
        if (found := vars(module).get(key, value)) != value:
            yield f"{name} has {key} {found}"


def restore_sppf_activations(modules: Mapping[str, Any], built: nn.Module) -> None:
    """Give the first convolution of each SPPF in `built` the activation that it was trained with.

    Versions of Ultralytics differ in whether the same YAML gives that convolution an activation.
    """
    for name, module in built.named_modules():
        pickled = type(modules.get(f"{name}.cv1.act")).__name__
        if type(module).__name__ == "SPPF" and pickled in ("Identity", "SiLU"):
            module.get_submodule("cv1").act = getattr(nn, pickled)()


def library_departures(modules: Mapping[str, Any], built: nn.Module) -> Iterator[str]:
    """Yield each way in which a pickled network differs from the one that its library builds."""
    own = dict(built.named_modules(remove_duplicate=False))
    for name, module in modules.items():
        if (kind := type(module).__name__) != type(own.get(name)).__name__:
            yield f"{name} is a {kind}"
        else:
            settings = {k: v for k, v in vars(own[name]).items() if k in (*_GEOMETRY, "f", "add")}
            yield from _differing(
                name, module, {k: v for k, v in settings.items() if not isinstance(v, Tensor)}
            )
