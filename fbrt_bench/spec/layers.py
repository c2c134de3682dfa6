"""Layers of settings, each value remembering where it was given, and their merging."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

from pydantic import ValidationError

from fbrt_bench.errors import BadInputError, suggest
from fbrt_bench.limits import MATRIX_CELLS
from fbrt_bench.spec import model_yaml
from fbrt_bench.spec.code import names_code
from fbrt_bench.spec.document import Document
from fbrt_bench.spec.model import list_overridden_slots
from fbrt_bench.spec.problems import describe, first_problem
from fbrt_bench.spec.schema import Layer
from fbrt_bench.spec.settings import Settings
from fbrt_bench.spec.slots import SLOT_KEYS, holder_of
from fbrt_bench.spec.yaml_text import parse_yaml


class Given(NamedTuple):
    """A setting's value, and a function that names its place."""

    value: Any
    where: Callable[[], str]
    document: Document | None = None
    """The suite file that gives it, if one does."""


Values = dict[str, Given]
"""Settings by dotted key, such as `train.lr`."""


def from_file(document: Document, layer: Layer, *keys: str | int) -> Values:
    """The settings of a suite or of one of its rows, which stands at `keys`."""
    return {
        f"{group}.{name}": _given(document, f"{group}.{name}", value, *keys, group, name)
        for group in Layer.model_fields
        for name, value in getattr(layer, group).items()
    }


def _given(document: Document, key: str, value: Any, *place: str | int) -> Given:
    """The path of a Python file or a model YAML is relative to the suite that names it."""
    if key in (*SLOT_KEYS, "model.detector") and names_code(value):
        value = str(document.resolve(value))
    elif key in SLOT_KEYS and isinstance(value, dict) and names_code(value.get("name")):
        value = value | {"name": str(document.resolve(value["name"]))}
    elif key == "model.detector" and model_yaml.is_yaml_name(value):
        value = model_yaml.locate(value, document.path.parent)
    return Given(value, partial(document.where, *place), document)


def from_mapping(settings: Mapping[str, object], origin: str) -> Values:
    """Settings that all come from one place."""
    return {key: Given(value, lambda: origin) for key, value in settings.items()}


def from_assignments(assignments: Iterable[str]) -> Values:
    """The settings of `--set KEY=VALUE` options."""
    values: Values = {}
    for assignment in assignments:
        origin = f"--set {assignment}"
        key, _, text = (part.strip() for part in assignment.partition("="))
        if not text:
            raise BadInputError(f"{origin}: give KEY=VALUE, such as train.epochs=100.")
        if key in values:
            raise BadInputError(f"{origin}: {key} is given twice. Keep one of the two.")
        values |= from_mapping({key: parse_yaml(text, origin)[0]}, origin)
    return values


def matrix_cells(document: Document) -> Iterator[Values]:
    """The product of a matrix's axes, the last varying fastest."""
    matrix = document.content.matrix
    if (size := math.prod(map(len, matrix.values()))) > MATRIX_CELLS:
        count = f"{size:,}" if size < 10**12 else "over a trillion"
        raise BadInputError(
            f"{document.where('matrix')}: this matrix has {count} variants, and the limit is "
            f"{MATRIX_CELLS:,}. Shorten its axes."
        )
    axes = [
        [_given(document, key, value, "matrix", key, i) for i, value in enumerate(values)]
        for key, values in matrix.items()
    ]
    for cell in itertools.product(*axes) if axes else ():
        yield dict(zip(matrix, cell, strict=True))


def merge(*layers: Values) -> Values:
    """Merge `layers`, least specific first. A value also replaces those that would override it."""
    merged: Values = {}
    for layer in layers:
        replaced = tuple(_list_replaced_keys(merged, layer))
        merged = {
            key: given
            for key, given in merged.items()
            if key not in replaced and holder_of(key) not in replaced
        } | layer
    return merged


def _list_replaced_keys(base: Values, layer: Values) -> Iterator[str]:
    """Yield the keys of `base` that would take precedence over a value of `layer`."""
    if (preset := layer.get("model.preset")) and preset.value:
        yield from (key for key in base if key.startswith("model.") and key != "model.scale")
    base_model = {key.removeprefix("model."): given.value for key, given in base.items()}
    layer_model = {key.removeprefix("model."): given.value for key, given in layer.items()}
    yield from (f"model.{slot}" for slot in list_overridden_slots(base_model, layer_model))


def validate_value(key: str, given: Given, settings: Settings) -> Any:
    """Return the group of `settings` that `key` is in, with the value `given` validated into it."""
    group = key.partition(".")[0]
    others = {f"{group}.{name}": Given(v, given.where) for name, v in getattr(settings, group)}
    return getattr(_validate(others | {key: given}), group)


def build(values: Values) -> Settings:
    """Validate merged layers, blaming the layer that gave a bad value.

    An option with a key of its own goes to whichever part fills its slot, if that part takes it.
    """
    whole = {key: given for key, given in values.items() if not holder_of(key)}
    settings = _validate(whole)
    for key, given in values.items():
        holder, _, option = key.rpartition(".")
        if key not in whole and settings.takes_option(holder, option):
            options = settings.options_of(holder) | {option: given.value}
            if holder in SLOT_KEYS and (part := settings.part(holder)):
                options = {"name": part.name} | options
            whole[holder] = given._replace(value=options)
            settings = _validate(whole)
    return settings


def _validate(values: Values) -> Settings:
    groups: dict[str, dict[str, Any]] = {}
    for key, given in values.items():
        if key not in _keys():
            raise BadInputError(f"{given.where()}: unknown key '{key}'. {_suggest_key(key)}")
        group, name = key.split(".")
        groups.setdefault(group, {})[name] = given.value
    try:
        return Settings.model_validate(groups)
    except ValidationError as error:
        problem = first_problem(error)
        given = values[".".join(map(str, problem["loc"][:2]))]
        raise BadInputError(f"{given.where()}: {describe(problem)}") from error


@cache
def _keys() -> tuple[str, ...]:
    return tuple(Settings().flat())


def _suggest_key(key: str) -> str:
    group, _, name = key.rpartition(".")
    if elsewhere := [known for known in _keys() if known.endswith(f".{name}")]:
        return f"Did you mean '{elsewhere[0]}'?"
    siblings = [known.partition(".")[2] for known in _keys() if known.startswith(f"{group}.")]
    return suggest(name, siblings) if siblings else suggest(key, _keys())


def show_value(value: object) -> str:
    """A setting's value as a row's name or a caption gives it."""
    if isinstance(value, list | tuple):
        return f"({','.join(map(show_value, value))})"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {show_value(item)}' for key, item in value.items())}}}"
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else f"{value:.12g}" if isinstance(value, float) else str(value)
