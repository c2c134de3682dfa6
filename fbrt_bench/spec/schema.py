"""What a suite file may hold. The groups of settings are checked once they are merged."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from fbrt_bench.errors import suggest
from fbrt_bench.spec.ablation import Design
from fbrt_bench.spec.metrics import CLASS_AP, METRICS
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.onnx_input import OnnxInput, is_onnx
from fbrt_bench.spec.settings import Numbering, Origin, ProtocolName, Settings
from fbrt_bench.spec.slots import holder_of
from fbrt_bench.spec.values import AnyCase, Frozen, Real, Whole

_WITH_UNIT = re.compile(r"(\d+(?:\.\d+)?)\s*([A-Za-z])")
_TEXT = {"type": "string"}
_MAX_SEED = 2**32 - 1
_SEED_SCHEMA = {"type": "integer", "minimum": 0, "maximum": _MAX_SEED}
_SEEDS_SCHEMA = {"type": "array", "items": _SEED_SCHEMA, "minItems": 1, "uniqueItems": True}


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    if not line or any(ord(character) < 32 for character in line):
        raise ValueError("must be text that can be printed")
    return line


def _citation_keys(text: str) -> str:
    keys = [key.strip() for key in text.split(",")]
    if not all(re.fullmatch(r"[\w:./+-]+", key) for key in keys):
        raise ValueError("give BibTeX keys of letters, digits and _:./+-, with commas between them")
    return ",".join(keys)


def _check_count(params: float) -> int:
    if params < 1000 or params % 1:
        raise ValueError(f"give a count, or add the unit, as in {params:g}M")
    return int(params)


def _distinct_seeds(seeds: tuple[int, ...]) -> tuple[int, ...]:
    if not seeds or len(set(seeds)) < len(seeds) or not all(0 <= s <= _MAX_SEED for s in seeds):
        raise ValueError(f"give one or more different whole numbers from 0 to {_MAX_SEED}")
    return seeds


def _unit_schema(units: str) -> WithJsonSchema:
    text = {"type": "string", "pattern": rf"^\d+(\.\d+)?\s*[{units}{units.lower()}]$"}
    return WithJsonSchema(
        {
            "anyOf": [
                {"type": "number", "exclusiveMinimum": 0},
                text,
            ]
        }
    )


def _units(**factors: int) -> BeforeValidator:
    """Reads a number with a unit after it, as papers print them."""

    def read(value: object) -> object:
        found = _WITH_UNIT.fullmatch(value.strip()) if isinstance(value, str) else None
        if found and found[2].upper() in factors:
            return float(Decimal(found[1]) * factors[found[2].upper()])
        return value

    return BeforeValidator(read)


Text = Annotated[str, AfterValidator(_one_line)]
Seeds = Annotated[tuple[Whole, ...], AfterValidator(_distinct_seeds), WithJsonSchema(_SEEDS_SCHEMA)]
Percent = Annotated[Real, Field(ge=0, le=100)]
Params = Annotated[
    Real, _units(K=10**3, M=10**6, B=10**9), AfterValidator(_check_count), _unit_schema("KMB")
]
Gflops = Annotated[Real, Field(gt=0), _units(G=1), _unit_schema("G")]
Files = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
    Field(min_length=1),
    WithJsonSchema({"anyOf": [_TEXT, {"type": "array", "items": _TEXT, "minItems": 1}]}),
]
Group = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]


class Published(Frozen):
    """Figures that somebody published for a row."""

    ap: Percent | None = None
    """In percent."""
    ap50: Percent | None = None
    """In percent."""
    ap75: Percent | None = None
    """In percent."""
    params: Params | None = None
    """A count, or with a unit, as in `11.2M`."""
    gflops: Gflops | None = None
    """At the row's image size."""
    fps: Annotated[Real, Field(gt=0)] | None = None
    """On the device that `source` names."""
    protocol: Annotated[ProtocolName, AnyCase] = "yolov8"
    """The protocol behind the published AP."""
    causes: (
        dict[Annotated[Literal["ap", "ap50", "ap75", "params", "gflops", "fps"], AnyCase], Text]
        | None
    ) = None
    """By metric: why a figure is known not to reproduce."""
    _written: dict[str, str] = PrivateAttr(default_factory=dict)

    @model_validator(mode="wrap")
    @classmethod
    def _keep_digits(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        """Keep the digits as they were printed, because 2.90M is more precise than 2.9M."""
        published = validate(given)
        for key, unit in (("params", "M"), ("gflops", "G")) if isinstance(given, dict) else ():
            found = _WITH_UNIT.fullmatch(str(given.get(key)).strip())
            if found and found[2].upper() == unit and "." in found[1]:
                published._written[key] = found[1]
        return published

    def figures(self) -> dict[str, float]:
        """The figures that were given, by metric."""
        return {key: value for key, value in self if key in METRICS and value is not None}

    def text(self, key: str) -> str:
        """A figure in its metric's unit, with no more decimals than it was given."""
        metric = METRICS[key]
        text = self._written.get(key) or f"{getattr(self, key) / metric.divisor:.12g}"
        return text if "." in text or metric.measure == "speed" else f"{text}.0"


class Layer(Frozen):
    """Some settings, which win over those of the layers below."""

    model: Group = Field(default_factory=dict)
    """Settings of the network."""
    train: Group = Field(default_factory=dict)
    """Settings of the training."""
    eval: Group = Field(default_factory=dict)
    """Settings of prediction and scoring."""
    speed: Group = Field(default_factory=dict)
    """Settings of how the network is run."""


class SuiteRow(Layer, Numbering):
    """An entry of `variants`."""

    name: Text
    """Different from every other row's."""
    family: Text | None = None
    """Rows of one family are joined in Fig. 2. By default, the name before its last hyphen."""
    weights: Files | None = None
    """Weights to load in place of training: a file or an Ultralytics run folder, or a list of them
    with one for each seed.
    """
    classes: Annotated[tuple[Text, ...], Field(min_length=1)] | None = None
    """Names for the outputs of `weights`, in place of any in the file."""
    onnx: OnnxInput | None = None
    """How an ONNX file among `weights` takes its images, if its metadata does not say."""
    init: str | None = None
    """Weights that the training starts from."""
    predictions: Files | None = None
    """A file of predictions to score in place of running a model, or a list with one for each seed.
    The row has no cost or speed.
    """
    published: Published | None = None
    """Figures that somebody published for the row. They are dropped if `extends` or `--set` changes
    its model or image size.
    """
    cite: Annotated[str, AfterValidator(_citation_keys)] | None = None
    """A BibTeX key, or several with commas, that a LaTeX table cites after the row's name."""
    cited: bool = False
    """Whether the row has only published figures, and is never run."""

    @property
    def origin(self) -> Origin:
        """Where the row's accuracy comes from."""
        if self.predictions is not None:
            return "scored"
        return "cited" if self.cited else "trained" if self.weights is None else "loaded"

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        of_a_network = any((self.weights, self.init, self.model, self.train, self.speed))
        if self.origin == "cited" and not (self.published and self.published.figures()):
            raise ValueError("a cited row needs `published` figures")
        if self.origin == "cited" and (of_a_network or self.eval):
            raise ValueError("a cited row is never run. Remove its settings, or remove `cited`")
        if self.origin == "scored" and of_a_network:
            raise ValueError(
                "no network runs for `predictions`. Remove weights, init, model, train, speed"
            )
        if self.init and self.weights:
            raise ValueError("`weights` are measured, and `init` is trained from. Keep one")
        if (graphs := list(map(is_onnx, self.weights or ()))) and any(graphs) != all(graphs):
            raise ValueError("`weights` mixes ONNX files with others. Give each kind a row")
        if self.onnx and not any(graphs):
            raise ValueError("`onnx` describes an ONNX file in `weights`. Remove it")
        if any(graphs) and self.model:
            raise ValueError("an ONNX file holds its own model. Remove `model`")
        if self.classes and not self.weights:
            raise ValueError("`classes` describes a `weights` file. Remove it")
        if self.origin != "scored" and (self.class_ids or self.image_ids):
            raise ValueError("class_ids and image_ids describe a `predictions` file. Remove them")
        return self


class Change(Layer):
    """One change of an ablation."""

    init: str | None = None
    """Weights that the training starts from."""


class AblationPlan(Frozen):
    """Changes to the suite's settings, and which of them are combined."""

    design: Annotated[Design, AnyCase] = "cumulative"
    """`cumulative` adds the changes in turn, `single` tries each alone, `leave-one-out` takes each
    away from all of them, and `full` has every combination.
    """
    changes: dict[Annotated[Text, BeforeValidator(str)], Change] = Field(min_length=1)
    """The settings of each change, under the heading of its column."""


class Source(Frozen):
    """Where a suite's published figures come from."""

    citation: Text | None = None
    """Where they are from, for the caption."""
    device: Text | None = None
    """The device behind the published FPS."""

    def names(self, device: str) -> bool:
        """Whether a device is the one behind the published FPS. An RTX 3080 Ti is no RTX 3080."""
        return bool(self.device) and f" {device}".casefold().endswith(f" {self.device}".casefold())


class Limits(Frozen):
    """The most that a row of a matrix may cost."""

    params: Annotated[Params | Text, Field(union_mode="left_to_right")] | None = None
    """A count, such as `0.9M`, or the name of a row whose count is the limit."""
    gflops: Annotated[Gflops | Text, Field(union_mode="left_to_right")] | None = None
    """A number, or the name of a row whose GFLOPs are the limit."""


def column_names() -> dict[str, str]:
    """Metric keys and dotted setting keys, by what `columns` may call them."""
    known = {key: key for key in (*METRICS, *Settings().flat())}
    known |= {key: f"model.{key}" for key in ModelSettings.model_fields}
    return known | {"box_loss": "train.box_loss"}


class SuiteFile(Layer):
    """One suite file, before anything is inherited."""

    extends: str | None = None
    """A file or bundled suite to inherit from. The four groups of settings are merged key by key;
    any other key replaces the parent's.
    """
    title: Text | None = None
    """The table's title; by default the file's name."""
    caption: Text | None = None
    """Text that goes before the generated caption."""
    source: Source = Field(default_factory=Source)
    """Where the published figures come from."""
    data: str = "visdrone"
    """`visdrone`, `uavdt`, `aitod`, `demo`, or the path of a dataset."""
    profile: Annotated[Literal["paper", "short", "fast", "demo", "fast-0.5"], AnyCase] = "paper"
    """The profile of commands that have no `--profile`. Settings in this file, and in files that
    extend it, win over the profile's.
    """
    seeds: Seeds = (0,)
    """Each trained row is trained once for each."""
    baseline: Text | None = None
    """The name of the row that differences are taken from. An `ablation` has one by default."""
    columns: tuple[str, ...] | None = None
    """Metrics, a class's AP such as `ap.car`, and settings such as `alpha`, `attention.ratio` or
    `train.lr`. By default `ap`, `ap50`, `ap75`, `params`, `gflops` and `fps`.
    """
    ablation: AblationPlan | None = None
    """Rows that are made from named changes, with a baseline row first."""
    variants: tuple[SuiteRow, ...] = ()
    """The rows."""
    matrix: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    """More rows: the product of these axes, each a dotted setting with a list of values."""
    budget: Limits | None = None
    """Rows of the matrix that cost more are left out."""

    @field_validator("columns")
    @classmethod
    def _check_columns(cls, columns: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return columns and tuple(dict.fromkeys(map(_column_key, columns)))


def _column_key(column: str) -> str:
    if column.lower().startswith(CLASS_AP) and (name := column[len(CLASS_AP) :].strip()):
        return CLASS_AP + name
    known, (setting, _, option) = column_names(), column.rpartition(".")
    if holder_of(key := f"{known.get(setting.lower())}.{option}"):
        return key
    if column.lower() not in known:
        raise ValueError(f"there is no column '{column}'. {suggest(column, known)}")
    return known[column.lower()]
