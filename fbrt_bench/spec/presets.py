"""Presets: named members of our family of networks. A released preset must never change."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

PresetName = Literal["fbrt-yolo", "yolov8", "wide-yolo", "slim-yolo"]


@dataclass(frozen=True)
class Preset:
    """A named model, at every scale."""

    settings: Mapping[str, object]
    """The model settings that differ from FBRT-YOLO's."""
    widths: Mapping[str, float] = field(default_factory=dict)
    """By scale: its `width`, where that is not the scale's own."""

    def at(self, scale: str) -> Mapping[str, object]:
        """Return its model settings at one scale."""
        width = {"width": self.widths[scale]} if scale in self.widths else {}
        return {**self.settings, **width}


_ONE_HEAD = {
    "rr": False,
    "block": {"name": "c2f", "repeats": 1},
    "bottom_up": False,
    "heads": [8],
    "shared_head": True,
    "head_depth": 1,
}

PRESETS: Mapping[str, Preset] = {
    "fbrt-yolo": Preset({}),
    "yolov8": Preset({"rr": False, "fcm": False, "mkp": False}),
    "wide-yolo": Preset(
        _ONE_HEAD | {"stage_channels": [96, 192, 384, 544, 576], "head_channels": 384},
        widths={"s": 0.45, "m": 0.7},  # The scales' own widths would exceed FBRT-YOLO's GFLOPs.
    ),
    "slim-yolo": Preset(
        _ONE_HEAD | {"stage_channels": [64, 128, 320, 448, 448], "head_channels": 320}
    ),
}
