"""Slots: the settings that take a part, which is a built-in's name or FILE.py:NAME, with options.

A new built-in is one class and one entry of `BUILT_IN`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, SerializationInfo, TypeAdapter, ValidationError
from pydantic_core import core_schema

from fbrt_bench.errors import suggest
from fbrt_bench.spec.code import CODE_SCHEMA, Code, read_code, read_keywords, write_code
from fbrt_bench.spec.values import Fraction, Frozen, Real, Whole, cause_of


@dataclass(frozen=True)
class Option:
    """An option of a built-in part."""

    default: object
    kind: Any
    """The type that its values are checked against."""

    @cached_property
    def _checker(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.kind, config={"allow_inf_nan": False})

    def checked(self, name: str, value: object) -> object:
        """Return a value in the option's type."""
        try:
            return self._checker.validate_python(value)
        except ValidationError as error:
            raise ValueError(f"{name} {cause_of(error.errors()[0])}") from error


class BuiltIn(NamedTuple):
    """A part that ships with the package."""

    builder: str
    """`MODULE:NAME` within `fbrt_bench.models`. It is called as a user's class is."""
    options: Mapping[str, Option] = {}


def _odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError("must be odd")
    return size


_Count = Annotated[Whole, Field(ge=1, le=1024)]
_Kernel = Annotated[Whole, Field(ge=1, le=63), AfterValidator(_odd)]
_Positive = Annotated[Real, Field(gt=0)]
_REPEATS = {"repeats": Option(None, Annotated[Whole, Field(ge=1, le=32)] | None)}

BUILT_IN: dict[str, dict[str, BuiltIn]] = {
    "block": {
        "c2f": BuiltIn("backbone:c2f_stage", _REPEATS),
        "c3": BuiltIn("backbone:c3_stage", _REPEATS),
        "fcm": BuiltIn("backbone:fcm_stage"),
    },
    "neck_block": {
        "c2f": BuiltIn("blocks:C2f", _REPEATS),
        "c3": BuiltIn("blocks:C3", _REPEATS),
        "fcm": BuiltIn(
            "neck:fcm_merge", {"alpha": Option(0.5, Annotated[Real, Field(ge=0.125, le=0.875)])}
        ),
    },
    "attention": {
        "se": BuiltIn("attention:SqueezeExcitation", {"ratio": Option(16, _Count)}),
        "cbam": BuiltIn(
            "attention:CBAM", {"ratio": Option(16, _Count), "kernel": Option(7, _Kernel)}
        ),
        "coordinate": BuiltIn("attention:CoordinateAttention", {"ratio": Option(32, _Count)}),
    },
    "downsample": {
        "conv": BuiltIn("resampling:strided_conv"),
        "rr": BuiltIn("blocks:ReducedDownsampler"),
        "spd": BuiltIn("resampling:SpaceToDepthConv", {"kernel": Option(3, _Kernel)}),
    },
    "upsample": {
        "nearest": BuiltIn("resampling:nearest"),
        "bilinear": BuiltIn("resampling:bilinear"),
        "dysample": BuiltIn(
            "resampling:DySample",
            {"groups": Option(4, Literal[1, 2, 4, 8]), "dynamic_scope": Option(False, bool)},
        ),
    },
    "fusion": {
        "concat": BuiltIn("neck:concatenation"),
        "weighted": BuiltIn("neck:WeightedFusion"),
    },
    "tower": {
        "conv": BuiltIn("head:full_conv"),
        "separable": BuiltIn("blocks:SeparableConv"),
    },
    "box_loss": {
        "ciou": BuiltIn("losses.boxes:CompleteIouLoss"),
        "giou": BuiltIn("losses.boxes:GeneralizedIouLoss"),
        "siou": BuiltIn(
            "losses.boxes:ScyllaIouLoss",
            {"theta": Option(4, Annotated[Real, Field(ge=1, le=16)])},
        ),
        "wiou": BuiltIn(
            "losses.boxes:WiseIouLoss",
            {
                "version": Option(3, Literal[1, 2, 3]),
                "alpha": Option(1.9, Annotated[Real, Field(gt=1)]),
                "delta": Option(3, _Positive),
                "momentum": Option(0.01, Annotated[Real, Field(gt=0, le=1)]),
            },
        ),
        "nwd": BuiltIn(
            "losses.boxes:WassersteinLoss",
            {"constant": Option(12.8, _Positive), "iou_share": Option(0, Fraction)},
        ),
    },
}

SLOT_KEYS = {f"{'train' if slot == 'box_loss' else 'model'}.{slot}": slot for slot in BUILT_IN}
"""Each slot, by its dotted key."""
OPTION_HOLDERS = (*SLOT_KEYS, "model.options", "train.library")
"""The settings whose options have dotted keys of their own, such as `model.attention.ratio`."""


def holder_of(key: str) -> str | None:
    """Return the setting that a dotted key is an option of, if it is one."""
    holder, _, option = key.rpartition(".")
    return holder if holder in OPTION_HOLDERS and option.isidentifier() else None


@dataclass(frozen=True)
class Part:
    """What fills a slot."""

    name: str | Code
    options: tuple[tuple[str, Any], ...] = ()
    """Sorted pairs. A built-in lists only those that are off their defaults."""

    def options_in_effect(self, slot: str) -> dict[str, Any]:
        """Return its options, with a built-in's defaults."""
        known = {} if isinstance(self.name, Code) else BUILT_IN[slot][self.name].options
        return {name: option.default for name, option in known.items()} | dict(self.options)


@dataclass(frozen=True)
class Slot:
    """Annotates a setting that takes a part. Null stands for `default`."""

    name: str
    default: Part | None = field(default=None, compare=False)

    def __get_pydantic_core_schema__(self, *_: object) -> core_schema.CoreSchema:
        writer = core_schema.plain_serializer_function_ser_schema(_write_part, info_arg=True)
        return core_schema.no_info_plain_validator_function(self._read, serialization=writer)

    def __get_pydantic_json_schema__(self, *_: object) -> dict[str, Any]:
        names = [{"enum": list(BUILT_IN[self.name])}, CODE_SCHEMA]
        with_options = {
            "type": "object",
            "title": "{name: …, OPTION: …}",
            "properties": {"name": {"anyOf": names}},
            "required": ["name"],
        }
        return {"anyOf": [*names, with_options, {"type": "null"}]}

    def _read(self, value: object) -> Part | None:
        if isinstance(value, Part):
            return value
        options = dict(value) if isinstance(value, dict) else {"name": value}
        if "name" not in options:
            raise ValueError("give the part's name beside its options, as in {name: se, ratio: 8}")
        name, known = options.pop("name"), BUILT_IN[self.name]
        if (name is None or str(name).lower() == "none") and not options:
            return self.default
        if isinstance(name, Code) or {".", ":", "@"} & set(str(name)):
            return Part(read_code(name), read_keywords(options))
        if (name := str(name).lower()) not in known:
            hint = suggest(name, known)
            raise ValueError(f"there is no such built-in. {hint} For your own, give FILE.py:NAME")
        return Part(name, _changed_options(name, known[name].options, options))


def _changed_options(
    part: str, known: Mapping[str, Option], given: dict[str, Any]
) -> tuple[tuple[str, Any], ...]:
    for name in given.keys() - known.keys():
        hint = suggest(str(name), known) if known else "It has none."
        raise ValueError(f"{part} has no option '{name}'. {hint}")
    values = {name: known[name].checked(name, value) for name, value in given.items()}
    return tuple(sorted((k, v) for k, v in values.items() if v != known[k].default))


def _write_part(part: Part | None, info: SerializationInfo) -> object:
    if part is None:
        return None
    name = write_code(part.name, info)
    return {"name": name, **dict(part.options)} if part.options else name


class WithParts(Frozen):
    """A group of settings, some of which can name a user's code."""

    def part(self, slot: str) -> Part | None:
        """Return what fills one of the group's slots."""
        found: Part | None = getattr(self, slot)
        return found

    @property
    def codes(self) -> tuple[Code, ...]:
        """The user's classes and functions that it names."""
        return tuple(self._codes().values())

    def with_codes(self, change: Callable[[Code], Code]) -> Self:
        """Return a copy with another `Code` in place of each."""
        update = {
            key: replace(part, name=change(code))
            if isinstance(part := getattr(self, key), Part)
            else change(code)
            for key, code in self._codes().items()
        }
        return self.model_copy(update=update) if update else self

    def without_codes(self) -> Self:
        """Return a copy in which the settings that name code are at their defaults."""
        return self.reset(*self._codes())

    def _codes(self) -> dict[str, Code]:
        named = ((k, v.name if isinstance(v, Part) else v) for k, v in vars(self).items())
        return {key: value for key, value in named if isinstance(value, Code)}
