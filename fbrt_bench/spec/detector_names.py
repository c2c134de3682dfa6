"""What `model.detector` takes: a name, an Ultralytics model YAML, or a user's class."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator, SerializationInfo, WithJsonSchema

from fbrt_bench.errors import BadInputError, suggest
from fbrt_bench.spec import model_yaml
from fbrt_bench.spec.code import CODE_SCHEMA, Code, read_code, write_code
from fbrt_bench.spec.libraries import DETECTORS, ULTRALYTICS
from fbrt_bench.spec.model_yaml import ModelYaml

YOLOV5 = tuple(f"yolov5{scale}" for scale in "nsmlx")
"""The anchor-based models, which are our own."""

_LIKE_ULTRALYTICS = re.compile(r"(yolo|rtdetr-)[\w-]+(\.yaml)?")


class UnknownDetectorError(BadInputError, ValueError):
    """Arises in a setting's validation, or later for a name that only newer versions have."""


def named_yaml(name: str) -> ModelYaml:
    """Read the installed Ultralytics' file of a model's name."""
    path = model_yaml.library_file(name) or model_yaml.library_file(name.removesuffix("u"))
    if not path or (found := model_yaml.read_model_yaml(path)).open_scales:
        names = [*YOLOV5, *(n for n in DETECTORS if n != name), *model_yaml.library_names()]
        raise UnknownDetectorError(
            f"there is no detector {name}, here or in Ultralytics {ULTRALYTICS.version}. "
            f"{suggest(name, names)}"
        )
    return found


def _read(value: object) -> str | Code | ModelYaml:
    if isinstance(value, ModelYaml):
        return value
    if isinstance(value, dict):
        return model_yaml.from_content(value)
    is_yaml = model_yaml.is_yaml_name(value)
    if not (isinstance(value, str) and (is_yaml or not {".", ":", "@"} & set(value))):
        return read_code(value)
    name = Path(value).name.lower() if is_yaml else value.lower()
    if name in (*YOLOV5, *DETECTORS):
        return name
    if not ULTRALYTICS.installed and not (is_yaml and model_yaml.exists(Path(value))):
        if _LIKE_ULTRALYTICS.fullmatch(name):
            return name  # its row says how to install the library
        if not is_yaml:
            raise ValueError(f"there is no such detector. {suggest(name, [*YOLOV5, *DETECTORS])}")
    if is_yaml:
        return model_yaml.read_model_yaml(Path(model_yaml.locate(value, Path())))
    named_yaml(name)
    return name


def _write(value: str | Code | ModelYaml, info: SerializationInfo) -> object:
    if isinstance(value, ModelYaml):
        return str(value) if info.context == "shown" else value.content
    return write_code(value, info)


_FORMS = [
    {"enum": [*YOLOV5, *DETECTORS]},
    {"type": "string", "pattern": r"^(yolo|rtdetr-)[\w-]+$"},
    {"title": "FILE.yaml", "type": "string", "pattern": r"\.ya?ml$"},
    CODE_SCHEMA,
]
DetectorName = Annotated[
    str | Code | ModelYaml,
    PlainValidator(_read),
    PlainSerializer(_write),
    WithJsonSchema({"anyOf": _FORMS}),
]
