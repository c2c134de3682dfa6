"""A suite with everything resolved, and the options that choose it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from fbrt_bench.spec.ablation import Ablation
from fbrt_bench.spec.code import Code
from fbrt_bench.spec.libraries import TRANSFORMERS
from fbrt_bench.spec.metrics import Measure
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.onnx_input import OnnxInput
from fbrt_bench.spec.profiles import PROFILES
from fbrt_bench.spec.run_folder import weights_in
from fbrt_bench.spec.schema import Published, Source
from fbrt_bench.spec.settings import EvalSettings, Numbering, Origin, Settings, TrainSettings
from fbrt_bench.spec.slots import OPTION_HOLDERS, SLOT_KEYS
from fbrt_bench.spec.yaml_text import as_yaml

DataReference = str | Path
"""A known dataset's name, or a folder."""


def is_pickle(path: Path) -> bool:
    """Whether a weights file is one that `torch.save` wrote."""
    return path.suffix.lower() in (".pt", ".pth")


def as_sequence[T](given: Iterable[T]) -> tuple[T, ...]:
    """Return a list that the API takes. One text or number stands for a list of it."""
    return (cast(T, given),) if isinstance(given, str | int) else tuple(given)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options that choose results. They mean the same wherever they are taken."""

    profile: str | None = None
    """By default the suite's."""
    data: DataReference | None = None
    """A dataset's name or folder, in place of the suite's."""
    only: Sequence[str] = ()
    """Names of the rows to keep."""
    seeds: Sequence[int] | None = None
    overrides: Sequence[str] = ()
    """Settings as `--set` takes them: `train.epochs=100`. A dict is turned into these."""
    allow_code: bool = False
    """Whether the Python files that a suite names may run."""

    def __post_init__(self) -> None:
        given: Any = self.overrides
        plain = {
            "only": as_sequence(self.only),
            "seeds": None if self.seeds is None else as_sequence(self.seeds),
            "overrides": as_sequence(_assignments(given) if isinstance(given, Mapping) else given),
        }
        vars(self).update(plain)


def _assignments(settings: Mapping[str, object]) -> Iterator[str]:
    """Keys are dotted, or are groups with their settings."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and "." not in key:
            yield from _assignments({f"{key}.{name}": own for name, own in value.items()})
        else:
            plain = isinstance(value, str) and re.fullmatch(r"[\w./-]+", value)
            yield f"{key}={value if plain else as_yaml(value)}"


@dataclass(frozen=True, kw_only=True)
class Variant:
    """One row of a table."""

    name: str
    family: str
    settings: Settings
    """With every layer applied, and those that have no effect at their defaults."""
    cost_imgsz: int
    """The image size of cost and speed, which a stand-in dataset does not change."""
    origin: Origin = "trained"
    paths: tuple[Path, ...] = ()
    """The weights of a loaded row, or the predictions of a scored one: one path for each seed."""
    classes: tuple[str, ...] | None = None
    """Names for the outputs of its weights."""
    onnx: OnnxInput | None = None
    """Set if its weights are ONNX graphs, to which no model setting applies."""
    stated: tuple[str, ...] = ()
    """The model settings that the row itself gives."""
    model_from_file: bool = False
    """Whether its weights say which model they are."""
    model_known: bool = True
    """False while those weights are unread."""
    init: Path | None = None
    """The weights that its training starts from."""
    numbering: Numbering
    published: Published | None = None
    cite: str | None = None
    unused_overrides: tuple[str, ...] = ()
    """The keys of `--set` that have no effect on this row."""
    allow_code: bool = False
    """Whether a model YAML inside its weights may name code."""
    has_cost: bool = True
    """False for tiles on a stand-in dataset, whose images say nothing of the real cost."""
    own_keys: tuple[str, ...] = ()
    """The dotted keys of the settings that the row itself gives."""
    imgsz_from_file: bool = False
    """Whether it is evaluated at the image size that its weights record, if they record one."""
    requested_imgsz: tuple[int, int] | None = None
    """The sizes of accuracy and of cost in its settings, if the file's size has replaced them."""

    @property
    def file(self) -> Path | None:
        """The file of its first seed."""
        if not self.paths:
            return None
        if not self.has_network:
            return self.paths[0]
        return weights_in(self.paths[0], missing_is_run=self.settings.model.library != TRANSFORMERS)

    @property
    def run_folder(self) -> Path | None:
        """The Ultralytics run that this file is taken from, if any."""
        return self.paths[0] if self.paths and self.paths[0] != self.file else None

    def for_seed(self, seed: int | None) -> "Variant":
        """The row with only one of its files. A list's seeds are its places, counted from 0."""
        return replace(self, paths=(self.paths[seed or 0],)) if len(self.paths) > 1 else self

    @property
    def trained(self) -> bool:
        """Whether the row's weights come from our trainer."""
        return self.origin == "trained"

    @property
    def cited(self) -> bool:
        """Whether the row has nothing but published figures."""
        return self.origin == "cited"

    @property
    def has_network(self) -> bool:
        """Whether there is a network whose cost and speed can be measured."""
        return self.origin in ("trained", "loaded")

    @cached_property
    def settings_behind_accuracy(self) -> list[object]:
        """The training, evaluation and runtime settings that decide the row's accuracy, as JSON."""
        settings = self.settings
        shown_only = ["every", "protocol"] if settings.train.checkpoint == "last" else []
        # A manifest entry names its head, because the default head has changed.
        evaluation = settings.eval.reset(*shown_only, "head")
        groups = settings.train, evaluation, settings.speed.for_accuracy()
        return [group.changed() for group in groups]

    def with_model(self, model: ModelSettings) -> "Variant":
        """The row once its file has been read."""
        if self.onnx:
            return self
        model = model.trusted() if self.allow_code else model
        return replace(self, settings=self.settings.with_model(model), model_known=True)

    def with_file_imgsz(self, imgsz: int | None) -> "Variant":
        """Return the row at `imgsz`, the size that its weights record, unless it has its own."""
        if not (imgsz and self.imgsz_from_file):
            return self
        requested = self.requested_imgsz or (self.settings.eval_imgsz, self.cost_imgsz)
        return replace(self._resize(imgsz, imgsz), requested_imgsz=requested)

    def without_file_imgsz(self) -> "Variant":
        """Return the row as it was before `with_file_imgsz`."""
        return self._resize(*self.requested_imgsz) if self.requested_imgsz else self

    def _resize(self, eval_imgsz: int, cost_imgsz: int) -> "Variant":
        settings = self.settings.model_copy(update={"train": TrainSettings(imgsz=eval_imgsz)})
        return replace(self, settings=settings, cost_imgsz=cost_imgsz, requested_imgsz=None)

    def has(self, measure: Measure) -> bool:
        """Whether the row has something that this measure can be taken of."""
        return not self.cited if measure == "accuracy" else self.has_network and self.has_cost

    def shown_settings(self) -> dict[str, Any]:
        """Each setting that has an effect on the row, under its dotted key, with its real value."""
        settings = self.settings
        of_model = settings.model.idle() if self.model_known else ModelSettings.model_fields
        idle = {f"model.{key}" for key in of_model}
        trainer = (
            settings.train.idle(settings.model) if self.trained else TrainSettings.model_fields
        )
        idle |= {f"train.{key}" for key in trainer}
        idle |= {"speed.batch"} if settings.eval.tile else {"eval.tile_overlap", "eval.tile_whole"}
        if not settings.model.has_two_heads and (self.model_known or self.onnx):
            idle.add("eval.head")
        derived: dict[str, Any] = {
            "model.preset": settings.model.preset_name,
            "model.depth": settings.model.multipliers.depth,
            "model.width": settings.model.multipliers.width,
            "model.heads": list(settings.model.strides),
            "eval.imgsz": settings.eval_imgsz,
        }
        derived |= {key: str(part.name) for key in SLOT_KEYS if (part := settings.part(key))}
        for holder in (holder for holder in OPTION_HOLDERS if holder not in idle):
            derived |= {f"{holder}.{k}": v for k, v in settings.options_of(holder).items()}
        flat = {} if self.cited else settings.flat() | derived
        if not self.has_network:
            idle |= {key for key in flat if not key.startswith("eval.")}
            idle |= {f"eval.{key}" for key in EvalSettings.OF_A_NETWORK}
        return {key: value for key, value in flat.items() if key not in idle}


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The most that the rows of a matrix may cost."""

    limits: Mapping[str, float | Variant]
    """By metric: a number, or the row whose figure is the limit."""
    rows: frozenset[str]
    """The names of the matrix's rows."""
    chosen: bool
    """Whether the suite's rows were each asked for by name."""
    where: str


@dataclass(frozen=True, kw_only=True)
class Suite:
    """The rows of one table, and what they share."""

    name: str
    title: str
    caption: str | None
    source: Source
    profile: str
    data: DataReference
    """The data behind accuracy."""
    cost_data: DataReference
    """The data whose classes and images are behind cost and speed."""
    published_data: DataReference
    """The data that was given where the published figures were written."""
    seeds: tuple[int, ...]
    baseline: str | None
    columns: tuple[str, ...]
    overrides: tuple[str, ...]
    variants: tuple[Variant, ...]
    families: Mapping[str, str] = field(default_factory=dict)
    """The family of every row by its name, also of those that `--only` leaves out."""
    ablation: Ablation | None = None
    budget: Budget | None = None
    cost_classes: int | None = None
    """The number of classes to count with if `cost_data` is absent, as a baseline records it."""

    @property
    def stand_in(self) -> bool:
        """Whether accuracy comes from other images than cost and speed."""
        return PROFILES[self.profile].stand_in_data is not None

    @property
    def runnable(self) -> list[Variant]:
        """The rows that are not merely cited."""
        return [variant for variant in self.variants if not variant.cited]

    def require_allow_code(self) -> None:
        """Refuse unless all the code that its rows name may run."""
        for variant in self.runnable:
            variant.settings.require_allow_code()

    def with_code(self, change: Callable[[Code], Code]) -> "Suite":
        """Return the suite with another `Code` in place of each one that its rows name."""

        def changed(row: Variant) -> Variant:
            settings = row.settings
            return replace(row, settings=settings.with_codes(change)) if settings.codes else row

        if budget := self.budget:
            limits = {
                k: changed(v) if isinstance(v, Variant) else v for k, v in budget.limits.items()
            }
            budget = replace(budget, limits=limits)
        return replace(self, variants=tuple(map(changed, self.variants)), budget=budget)

    def data_behind(self, variant: Variant, *, per_seed: bool) -> DataReference:
        """The data behind a row's measure. With tiles, even the cost depends on the images."""
        return self.data if per_seed or variant.settings.eval.tile else self.cost_data

    def seeds_of(self, variant: Variant) -> tuple[int | None, ...]:
        """One entry for each set of weights that a row has; None stands for those of one file."""
        if len(variant.paths) > 1:
            return tuple(range(len(variant.paths)))
        return self.seeds if variant.trained else (None,)
