"""Reading weights files of every format, as tensors and metadata."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from fbrt_bench.detectors import pickles
from fbrt_bench.errors import BadInputError
from fbrt_bench.limits import check_size
from fbrt_bench.spec.libraries import TRANSFORMERS
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.onnx_input import is_onnx
from fbrt_bench.spec.suite import is_pickle
from fbrt_bench.spec.values import Frozen

# One entry, since safetensors writes several in an arbitrary order and files are named by content.
_METADATA_KEY = "fbrt_bench"
_FORMAT = 1


class _Description(Frozen):
    format: int
    model: ModelSettings
    classes: tuple[str, ...]
    imgsz: int | None = None


@dataclass(frozen=True, kw_only=True)
class Contents:
    """What a file holds."""

    tensors: dict[str, Tensor]
    model: ModelSettings | None = None
    classes: Sequence[str] | None = None
    imgsz: int | None = None
    """The image size that the weights were trained at."""
    modules: Mapping[str, Any] = field(default_factory=dict)
    """A pickled network's modules, by dotted name."""
    stretched: bool = False
    """Whether it was trained on images that are stretched to a square."""


def serialize(
    detector: nn.Module, model: ModelSettings, classes: Sequence[str], imgsz: int
) -> bytes:
    """A safetensors file that also says which model and classes it holds."""
    layout = torch.contiguous_format
    tensors = {k: v.cpu().clone(memory_format=layout) for k, v in detector.state_dict().items()}
    description = {
        "format": _FORMAT,
        "model": model.changed(),
        "classes": list(classes),
        "imgsz": imgsz,
    }
    return safetensors.torch.save(tensors, {_METADATA_KEY: json.dumps(description)})


def read_contents(path: Path) -> Contents:
    """Read a file in the format that its suffix names, or a folder that transformers saved."""
    if path.is_dir():
        return _read_folder(path)
    check_size(path)
    if is_onnx(path):
        raise BadInputError(f"{path}: a training cannot start from an ONNX file. Give its weights.")
    if is_pickle(path):
        return _read_checkpoint(path)
    try:
        if path.suffix.lower() == ".npz":
            with np.load(path, allow_pickle=False) as arrays:
                return Contents(tensors={name: torch.from_numpy(arrays[name]) for name in arrays})
        with safetensors.safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            text = (file.metadata() or {}).get(_METADATA_KEY)
        if not text:
            return Contents(tensors=tensors)
        if json.loads(text)["format"] > _FORMAT:
            raise BadInputError(f"{path}: written by a newer fbrt-bench. Upgrade to read it.")
        said = _Description.model_validate_json(text)
    except (safetensors.SafetensorError, zipfile.BadZipFile, EOFError, ValueError) as error:
        raise BadInputError(
            f"{path}: not a readable weights file ({error}). "
            "Give a whole .safetensors or .pt file, or an .npz file of named tensors."
        ) from error
    return Contents(tensors=tensors, model=said.model, classes=said.classes, imgsz=said.imgsz)


def _read_folder(folder: Path) -> Contents:
    TRANSFORMERS.require()
    from fbrt_bench.detectors.rtdetr import read_pretrained

    tensors, classes = read_pretrained(folder)
    return Contents(tensors=tensors, classes=classes, stretched=True)


def _read_checkpoint(path: Path) -> Contents:
    """Ultralytics' format, with the averaged weights if it has them; or a bare `state_dict`."""
    content = pickles.read_pickle(path)
    entries = content if isinstance(content, dict) else {"model": content}
    if entries and all(isinstance(value, Tensor) for value in entries.values()):
        return Contents(tensors=dict(entries))
    networks = (entries.get(key) for key in ("ema", "model"))
    network = next((n for n in networks if "_modules" in getattr(n, "__dict__", ())), None)
    if network is None:
        raise BadInputError(
            f"{path}: it has no network under `ema` or `model`. Give a checkpoint in Ultralytics' "
            "format, or a state_dict."
        )
    try:
        names, arguments = vars(network).get("names"), entries.get("train_args")
        names = [names[label] for label in range(len(names))] if names else None
        imgsz = arguments.get("imgsz") if isinstance(arguments, dict) else None
        return Contents(
            tensors=pickles.tensors_of(network),
            classes=names and list(map(str, names)),
            imgsz=imgsz if isinstance(imgsz, int) else None,
            modules=dict(pickles.modules_of(network)),
            stretched=type(network).__name__ == "RTDETRDetectionModel",
        )
    except (RecursionError, TypeError, LookupError, AttributeError) as error:
        raise BadInputError(
            f"{path}: its network is damaged ({error!r}). Save it again."
        ) from error
