"""The tensor names of the authors' FBRT-YOLO and of YOLOv8, which number their layers."""

import re
from collections.abc import Mapping

from fbrt_bench.models import blocks
from fbrt_bench.models.head import Head
from fbrt_bench.models.network import Network

NUMBERED = re.compile(r"model\.(\d+)\.(.+)")
_REDUNDANT = ("dfl.", "channel.dconv.")  # the constant bins, and a second name of one tensor

# For each kind of layer: a pattern for the start of their name, and ours in its place.
_RENAMES: dict[type, dict[str, str]] = {
    blocks.ReducedDownsampler: {"conv2": "grouped", "conv4": "expand"},
    blocks.FeatureComplementaryMapping: {
        "conv1": "semantic.0",
        "conv12": "semantic.1",
        "conv123": "semantic.2",
        "conv2": "spatial",
        "conv3": "projection",
        r"channel\.dwconv": "channel_gate.0",
        r"spatial\.conv1": "spatial_gate.conv",
        r"spatial\.bn": "spatial_gate.bn",
    },
    blocks.MultiKernelPerception: {f"conv{index + 1}": f"chain.{index}" for index in range(5)},
    blocks.C2f: {
        "cv1": "enter",
        "cv2": "merge",
        r"m\.(\d+)\.cv1": r"bottlenecks.\1.0",
        r"m\.(\d+)\.cv2": r"bottlenecks.\1.1",
    },
    blocks.SpatialPyramidPooling: {"cv1": "enter", "cv2": "merge"},
    Head: {"cv2": "box_towers", "cv3": "class_towers"},
}


def translate[T](tensors: Mapping[str, T], network: Network) -> dict[str, T]:
    """Give numbered tensors our names. Those with no counterpart in `network` keep theirs."""
    numbers = sorted({int(found[1]) for name in tensors if (found := NUMBERED.fullmatch(name))})
    counterparts = dict(zip(numbers, _layers(network), strict=False))
    translated = {}
    for name, tensor in tensors.items():
        found = NUMBERED.fullmatch(name)
        if not found or int(found[1]) not in counterparts:
            translated[name] = tensor
        elif not found[2].startswith(_REDUNDANT):
            layer, kind = counterparts[int(found[1])]
            translated[f"{layer}.{_rename(found[2], kind)}"] = tensor
    return translated


def _layers(network: Network) -> list[tuple[str, type]]:
    """The outermost blocks, in the order that data flows through them."""
    layers: list[tuple[str, type]] = []
    for name, module in network.named_modules():
        inside = layers and name.startswith(f"{layers[-1][0]}.")
        if not inside and isinstance(module, (blocks.Conv, *_RENAMES)):
            layers.append((name, type(module)))
    return layers


def _rename(name: str, kind: type) -> str:
    for theirs, ours in _RENAMES.get(kind, {}).items():
        renamed, count = re.subn(rf"^{theirs}(?=\.)", ours, name)
        if count:
            return renamed
    return name
