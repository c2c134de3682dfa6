"""Optional libraries, and their detectors by the names that `model.detector` takes."""

import re
from importlib import metadata, util
from pathlib import Path
from typing import NamedTuple

from fbrt_bench.errors import MissingError


class Library(NamedTuple):
    """An optional dependency."""

    title: str
    module: str
    requirement: str
    companions: tuple[str, ...] = ()
    """Further packages that it is used with."""

    @property
    def installed(self) -> bool:
        """Whether it can be imported."""
        return all(map(util.find_spec, (self.module, *self.companions)))

    @property
    def advice(self) -> str:
        """What a row that needs it says when it is missing."""
        packages = " ".join([f'"{self.requirement}"', *self.companions])
        return f"It needs {self.title}: pip install {packages}"

    def require(self) -> None:
        """Say how to get it, unless it is installed."""
        if not self.installed:
            raise MissingError(self.advice)

    @property
    def folder(self) -> Path | None:
        """Where its package is, if it is installed."""
        spec = util.find_spec(self.module) if self.installed else None
        return Path(spec.origin).parent if spec and spec.origin else None

    @property
    def distributions(self) -> list[metadata.Distribution]:
        """Those that provide it. Ultralytics has two names."""
        names = dict.fromkeys((self.module, self.requirement.partition(">")[0]))
        return [found for name in names for found in metadata.distributions(name=name)]

    @property
    def version(self) -> str:
        """As its package states it, since a copy on PYTHONPATH has no distribution of its own."""
        text = (self.folder / "__init__.py").read_text("utf-8") if self.folder else ""
        if stated := re.search(r"""(?m)^__version__ = ["'](.+?)["']""", text):
            return stated[1]
        return ", ".join(dict.fromkeys(found.version for found in self.distributions))


ULTRALYTICS = Library("Ultralytics", "ultralytics", "ultralytics-opencv-headless>=8.4.190,<8.5")
TRANSFORMERS = Library("transformers", "transformers", "transformers>=5.27,<6")
ONNX = Library("ONNX Runtime", "onnxruntime", "onnxruntime>=1.22", ("onnx", "onnxscript"))
OPENVINO = Library("OpenVINO", "openvino", "openvino>=2025.3", ("onnx", "onnxscript"))
NNCF = Library("NNCF", "nncf", "nncf>=2.18")
TENSORBOARD = Library("TensorBoard", "tensorboard", "tensorboard>=2.18")
SUBMITIT = Library("submitit", "submitit", "submitit>=1.5.2")

_YOLO_SIZES = {
    "yolov5{}u": "nsmlx",
    "yolov8{}": "nsmlx",
    "yolov9{}": "tsmce",
    "yolov10{}": "nsmblx",
    "yolo11{}": "nsmlx",
    "yolo26{}": "nsmlx",
}
DETECTORS = {
    **{form.format(size): ULTRALYTICS for form, sizes in _YOLO_SIZES.items() for size in sizes},
    **{f"rtdetr-r{depth}": TRANSFORMERS for depth in (18, 34, 50)},
}
