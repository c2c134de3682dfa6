"""Ultralytics' model YAMLs: finding and reading them, without importing that library."""

import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from fbrt_bench.errors import BadInputError
from fbrt_bench.spec.libraries import ULTRALYTICS
from fbrt_bench.spec.yaml_text import read_yaml

_STOCK_LAYERS = {
    *("A2C2f", "AConv", "ADown", "AIFI", "Bottleneck", "BottleneckCSP", "C1", "C2", "C2PSA", "C2f"),
    *("C2fCIB", "C2fPSA", "C3", "C3Ghost", "C3TR", "C3k2", "C3x", "CBFuse", "CBLinear", "Concat"),
    *("Conv", "ConvTranspose", "DWConv", "DWConvTranspose2d", "Detect", "ELAN1", "Focus"),
    *("GhostBottleneck", "GhostConv", "HGBlock", "HGStem", "Index", "PSA", "RTDETRDecoder"),
    *("RepC3", "RepNCSPELAN4", "ResNetLayer", "SCDown", "SPP", "SPPELAN", "SPPF", "v10Detect"),
    *("nn.AvgPool2d", "nn.BatchNorm2d", "nn.Conv2d", "nn.ConvTranspose2d", "nn.Identity"),
    *("nn.MaxPool2d", "nn.Upsample", "nn.ZeroPad2d"),
}
_PLAIN_WORDS = {"None", "True", "False", "nc", "nearest", "bilinear", "bicubic"}
_PLAIN_ACTIVATION = re.compile(r"(torch\.)?nn\.(\w*(ELU|eLU|iLU)6?|Mish|Hardswish)\([\d.]*\)")
_KNOWN_KEYS = {"backbone", "head", "scales", "scale", "depth_multiple", "width_multiple"}
_NOT_THE_NETWORK = ("nc", "yaml_file", "ch", "channels", "names")
_OTHER_TASKS = re.compile("Segment|Pose|OBB|Classify|Depth|WorldDetect|YOLOE")
_OTHER_TASKS_FILES = re.compile(r"yoloe|-(cls|seg|pose|obb|world|sem|depth)")
_YAML_1_1_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}
_WITH_SCALE = re.compile(r"(.*yolov?\d+)([nsmlx])(.*)", re.IGNORECASE)
_MOST_REPEATS = 1000
_USUAL_BINS = 16


@dataclass(frozen=True)
class ModelYaml:
    """A network as Ultralytics describes it. It is known by its content alone."""

    text: str
    """The content, as JSON."""
    path: Path | None = field(default=None, compare=False)
    allowed: bool = field(default=False, compare=False)
    """Whether the user has said that what it names may run."""

    @property
    def content(self) -> dict[str, Any]:
        """A new copy of the content."""
        return dict(json.loads(self.text))

    @cached_property
    def layers(self) -> list[str]:
        """Each layer's class, the head last."""
        return [layer[2] for layer in _layers(self.content)]

    @cached_property
    def open_scales(self) -> list[str]:
        """The scales that `model.scale` chooses from; none if the file has settled its scale."""
        return [] if "scale" in (content := self.content) else list(content.get("scales") or ())

    @cached_property
    def has_usual_head(self) -> bool:
        """Whether its head gives what YOLOv8's does, so that our loss fits it."""
        content = self.content
        plain = not content.get("end2end") and content.get("reg_max", _USUAL_BINS) == _USUAL_BINS
        return plain and self.layers[-1] == "Detect"

    @cached_property
    def has_two_heads(self) -> bool:
        """Whether its stock head has a one-to-one branch beside the one-to-many branch."""
        head = self.layers[-1]
        return head == "v10Detect" or (head == "Detect" and bool(self.content.get("end2end")))

    def require_allow_code(self) -> None:
        """Ultralytics evaluates text from the file, so refuse all but stock layers and values."""
        if not self.allowed and (unusual := self._unusual_text):
            raise BadInputError(
                f"{self.path or 'The model YAML in these weights'}: '{unusual[0][:80]}' is neither "
                "a stock layer nor a plain value, and Ultralytics would run it as code, with your "
                "rights. If you trust it, pass --allow-code."
            )

    @cached_property
    def _unusual_text(self) -> list[str]:
        content = self.content
        others = {key: value for key, value in content.items() if key not in _KNOWN_KEYS}
        if _PLAIN_ACTIVATION.fullmatch(str(others.get("activation"))):
            del others["activation"]
        words = _texts([[layer[3] for layer in _layers(content)], others])
        return [
            *(layer for layer in self.layers if layer not in _STOCK_LAYERS),
            *(word for word in words if word not in _PLAIN_WORDS),
        ]

    def __str__(self) -> str:
        return self.path.name if self.path else "a model YAML"


def is_yaml_name(value: object) -> bool:
    """Whether a setting's value names a YAML file."""
    return isinstance(value, str) and value.lower().endswith((".yaml", ".yml"))


def exists(path: Path) -> bool:
    """Whether there is this file, or one that has all scales of it."""
    return _existing(path) is not None


def locate(name: str, folder: Path) -> str:
    """Return the path of a file in `folder`, or else for a bare name that of the library's own."""
    path = folder / Path(name).expanduser()
    if _existing(path) or Path(name).name != name:
        return str(path)
    return str(library_file(path.stem) or path)


def library_file(name: str) -> Path | None:
    """Return the installed library's file of a model, with any scale letter still in its name."""
    files = {path.stem.lower(): path for path in _library_files()}
    if path := files.get(name.lower()):
        return path
    scaled = _WITH_SCALE.fullmatch(name.lower())
    path = files.get(scaled[1] + scaled[3]) if scaled else None
    return path and path.with_stem(_with_scale(path.stem, scaled[2] if scaled else ""))


def library_names() -> list[str]:
    """Return the names of the installed library's detectors, at each of their scales."""
    names = []
    for path in (path for path in _library_files() if not _OTHER_TASKS_FILES.search(path.stem)):
        scales = (read_yaml(path)[0] or {}).get("scales") or ()
        names += [_with_scale(path.stem, s) for s in scales] if len(scales) > 1 else [path.stem]
    return names


def read_model_yaml(path: Path) -> ModelYaml:
    """Read a file. As in Ultralytics, `yolov8s-p2.yaml` may stand for `yolov8-p2.yaml` at s."""
    if not (found := _existing(path)):
        raise ValueError(f"there is no file {path}. Give its path relative to the suite")
    scaled = _WITH_SCALE.fullmatch(path.stem)
    return from_content(read_yaml(found)[0], scaled and scaled[2].lower(), path)


def from_content(given: object, scale: str | None = None, path: Path | None = None) -> ModelYaml:
    """Check the content of a file, a checkpoint or a record. `scale` wins over the content's."""
    parts = ("backbone", "head")
    if not (isinstance(given, dict) and all(isinstance(given.get(k), list) for k in parts)):
        raise ValueError("it is not a model YAML of Ultralytics, which has `backbone` and `head`")
    content = {str(key): value for key, value in given.items() if key not in _NOT_THE_NETWORK}
    for part in parts:
        content[part] = [_checked_layer(part, *numbered) for numbered in enumerate(content[part])]
    if not content["head"] or _OTHER_TASKS.search(head := content["head"][-1][2]):
        raise ValueError(f"its last layer is {head if content['head'] else 'missing'}, not Detect")
    scales, scale = content.get("scales") or {}, scale or content.get("scale")
    if not isinstance(scales, dict) or (scale and scales and str(scale) not in scales):
        raise ValueError(f"its `scales` have no entry for the scale {scale}")
    content.pop("scale", None)
    if scale or len(scales) == 1:
        content["scale"] = scale or next(iter(scales))
    if scales and "scale" in content:  # the other scales are no part of this network
        content["scales"] = {content["scale"]: scales[content["scale"]]}
    return ModelYaml(json.dumps(content, sort_keys=True, default=str), path)


def _checked_layer(part: str, index: int, layer: object) -> list[Any]:
    match layer:
        case [int() | list() as source, int() as repeats, str() as module, list() as values] if (
            1 <= repeats <= _MOST_REPEATS
        ):
            # The library reads YAML 1.1, and we read 1.2.
            return [source, repeats, module, [_YAML_1_1_SWITCHES.get(str(v), v) for v in values]]
    raise ValueError(
        f"entry {index + 1} of its {part} is not [from, repeats, module, [arguments]], with 1 to "
        f"{_MOST_REPEATS:,} repeats"
    )


def _layers(content: dict[str, Any]) -> list[list[Any]]:
    return [*content["backbone"], *content["head"]]


def _texts(value: object) -> list[str]:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in _texts(item)]
    return [value] if isinstance(value, str) else []


def _existing(path: Path) -> Path | None:
    scaled = _WITH_SCALE.fullmatch(path.stem)
    choices = [path, path.with_stem(scaled[1] + scaled[3])] if scaled else [path]
    return next((choice for choice in choices if choice.is_file()), None)


def _with_scale(stem: str, scale: str) -> str:
    return re.sub(r"(?i)yolov?\d+", lambda family: family[0] + scale, stem, count=1)


def _library_files() -> list[Path]:
    folder = ULTRALYTICS.folder
    return sorted(folder.glob("cfg/models/**/*.yaml")) if folder else []
