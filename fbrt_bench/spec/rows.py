"""A suite's rows as its files give them, and each as a variant under a command's options."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fbrt_bench.errors import BadInputError
from fbrt_bench.limits import MATRIX_CELLS
from fbrt_bench.spec import layers
from fbrt_bench.spec.ablation import ALL, BASELINE, Ablation
from fbrt_bench.spec.document import Document, defining
from fbrt_bench.spec.effectiveness import check_change_is_applied, check_change_keeps_model
from fbrt_bench.spec.layers import Values
from fbrt_bench.spec.libraries import TRANSFORMERS
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.onnx_input import OnnxInput, is_onnx
from fbrt_bench.spec.run_folder import weights_in
from fbrt_bench.spec.schema import SuiteRow
from fbrt_bench.spec.settings import Numbering, Settings
from fbrt_bench.spec.slots import SLOT_KEYS, holder_of
from fbrt_bench.spec.suite import Variant, is_pickle


@dataclass(frozen=True)
class Written:
    """A row as its files give it, before any profile or option."""

    row: SuiteRow
    values: Values
    settings: Settings
    paths: tuple[Path, ...] = ()
    init: Path | None = None
    own_values: Values = field(default_factory=dict)
    """Those of `values` that its entry in `variants`, or its changes, give."""
    changes: Mapping[str, Values] = field(default_factory=dict)
    """The values of each of its changes, if it is a row of an ablation."""

    @property
    def family(self) -> str:
        """By default, its name before the last hyphen."""
        return self.row.family or self.row.name.rpartition("-")[0] or self.row.name


def _defaults(chain: Sequence[Document]) -> Values:
    return layers.merge(*(layers.from_file(document, document.content) for document in chain))


def up_to_rows(chain: Sequence[Document]) -> Sequence[Document]:
    """The files that were in force where `variants` was written."""
    return chain[: chain.index(defining(chain, "variants")) + 1]


def listed_rows(chain: Sequence[Document]) -> Iterator[Written]:
    """The entries of `variants`."""
    document = defining(chain, "variants")
    defaults, defaults_as_published = _defaults(chain), _defaults(up_to_rows(chain))
    for index, row in enumerate(document.content.variants):
        own = layers.from_file(document, row, "variants", index)
        settings = layers.build(values := layers.merge(defaults, own))
        if row.published and row.origin in ("trained", "loaded"):
            as_published = layers.build(layers.merge(defaults_as_published, own))
            if not _same_detector(as_published, settings):
                row = row.model_copy(update={"published": None})
        paths = tuple(map(document.resolve, row.predictions or row.weights or ()))
        _check_effect(own, settings)
        init = None if row.init is None else document.resolve(row.init)
        yield Written(row, values, settings, paths, init, own_values=own)


def _check_effect(own: Values, settings: Settings) -> None:
    """Refuse a row's setting that has no effect on the row's detector."""
    model = settings.model
    unused = [f"model.{key}" for key in model.idle() if model.detector or key == "options"]
    idle = settings.train.idle(model)
    ours = [key for key in settings.train.OF_OUR_HEAD if key != "ignored_regions"]
    unused += [f"train.{k}" for k in idle if model.has_library_recipe or k in ("library", *ours)]
    for key in (key for key in own if (holder_of(key) or key) in unused):
        of_recipe = key.startswith("train.") and key.split(".")[1] not in ours
        way_out = (
            "Give it under train.library" if model.has_library_recipe and of_recipe else "Remove it"
        )
        raise BadInputError(
            f"{own[key].where()}: {key} has no effect on {model.detector or 'this model'}. "
            f"{way_out}."
        )


def matrix_rows(chain: Sequence[Document]) -> Iterator[Written]:
    """The matrix's distinct variants, each named by the axes that have an effect on it."""
    defaults = _defaults(chain)
    groups: dict[Settings, list[tuple[Values, Settings]]] = {}
    for cell in layers.matrix_cells(defining(chain, "matrix")):
        settings = layers.build(layers.merge(defaults, cell))
        groups.setdefault(settings.effective("trained"), []).append((cell, settings))
    for alike in groups.values():
        cell, settings = alike[0]
        labels = [_labels(*other) for other in alike]
        telling = [key for key in cell if all(other[key] == labels[0][key] for other in labels)]
        name = ", ".join(
            f"{key.removeprefix('model.')}={labels[0][key]}" for key in telling or cell
        )
        yield Written(SuiteRow(name=name, family=name), layers.merge(defaults, cell), settings)


def _labels(cell: Values, settings: Settings) -> dict[str, str]:
    """A cell's value on each axis, as its row's name gives it."""
    flat, labels = settings.flat(), {}
    for key, given in cell.items():
        value = given.value if key == "model.preset" else flat.get(key, given.value)
        if key in SLOT_KEYS and value:  # the options of other axes are named there
            options = dict(given.value) if isinstance(given.value, dict) else {}
            options.pop("name", None)
            value = value["name"] if isinstance(value, dict) else value
            value += f" {layers.show_value(options)}" if options else ""
        labels[key] = layers.show_value(value)
    return labels


def ablation_of(chain: Sequence[Document]) -> Ablation | None:
    """The suite's design, if it has one."""
    document = defining(chain, "ablation")
    if not (plan := document.content.ablation):
        return None
    if plan.design == "full" and 2 ** len(plan.changes) > MATRIX_CELLS:
        raise BadInputError(
            f"{document.where('ablation', 'design')}: the full design of {len(plan.changes)} "
            f"changes is past the limit of {MATRIX_CELLS:,} rows. Choose another design."
        )
    for name in (name for name in plan.changes if name in (BASELINE, ALL) or "+" in name[1:-1]):
        raise BadInputError(
            f"{document.where('ablation', 'changes', name)}: rows are named {BASELINE}, {ALL}, or "
            f"by their changes joined with +, so a change cannot be named '{name}'. Rename it."
        )
    return Ablation.of(plan.design, list(plan.changes))


def ablation_rows(chain: Sequence[Document], ablation: Ablation) -> Iterator[Written]:
    """The design's rows. Together, a row's changes are one layer over the suite's settings."""
    document, defaults = defining(chain, "ablation"), _defaults(chain)
    assert document.content.ablation
    changes = document.content.ablation.changes
    values = {
        n: layers.from_file(document, c, "ablation", "changes", n) for n, c in changes.items()
    }
    for change in changes:
        check_change_keeps_model(change, values[change], defaults)
    for name, chosen in ablation.rows.items():
        own = {key: given for change in chosen for key, given in values[change].items()}
        settings = layers.build(merged := layers.merge(defaults, own))
        _check_effect(own, settings)
        inits = {document.resolve(init) for change in chosen if (init := changes[change].init)}
        presets = [change for change in chosen if changes[change].model.get("preset")]
        if len(inits) > 1 or len(presets) > 1:
            raise BadInputError(
                f"{document.where('ablation', 'changes')}: the row '{name}' would have ticks for "
                f"two changes that each give {'model.preset' if presets[1:] else 'init'}. To "
                "compare alternatives, use `design: single` or `variants`."
            )
        yield Written(
            SuiteRow(name=name, family=name),
            merged,
            settings,
            init=next(iter(inits), None),
            own_values=own,
            changes={change: values[change] for change in chosen},
        )


def check_ticks(written: Written, profile: Values, command: Values) -> None:
    """Reject an ablation row that lacks one of its changes under `profile` and `command`."""
    settings = layers.build(layers.merge(written.values, profile, command))
    for change, values in written.changes.items():
        check_change_is_applied(change, values, written.row.name, settings)


def _same_detector(a: Settings, b: Settings) -> bool:
    """Return whether two rows are the same detector, so that they share published figures."""
    same_size = (a.train.imgsz, a.eval_imgsz) == (b.train.imgsz, b.eval_imgsz)
    same_size &= a.eval.tile == b.eval.tile
    return same_size and a.model.effective() == b.model.effective()


def for_onnx(settings: Settings, where: str) -> Settings:
    """Return a row's settings as they hold for an ONNX file."""
    runtime = "onnxruntime" if settings.speed.runtime == "auto" else settings.speed.runtime
    if runtime not in ("onnxruntime", "openvino"):
        raise BadInputError(f"{where}: an ONNX file needs the runtime onnxruntime or openvino.")
    if settings.speed.precision == "fp16":
        raise BadInputError(
            f"{where}: an ONNX file has its own precision. Use `export --precision fp16`."
        )
    speed = settings.speed.model_copy(update={"runtime": runtime})
    return Settings(train=settings.train, eval=settings.eval, speed=speed)


def _stated(row: SuiteRow) -> tuple[str, ...]:
    """Return the model settings that a row gives. A preset gives all of them but the scale."""
    if row.model.get("preset"):
        return tuple(k for k in ModelSettings.model_fields if k != "scale" or k in row.model)
    return tuple(key for key in row.model if "." not in key)


def to_variant(written: Written, profile: Values, command: Values, stand_in: bool) -> Variant:
    """Apply a profile and `--set` to a row. Drop its published figures if the detector changes."""
    row = written.row
    settings = layers.build(values := layers.merge(written.values, profile, command))
    real = layers.build(layers.merge(written.values, command)) if stand_in else settings
    if settings.train.holdout and row.origin in ("loaded", "scored"):
        given = (written.values | command)["train.holdout"]
        raise BadInputError(
            f"{given.where()}: train.holdout cannot apply to '{row.name}', which is not trained "
            "here and may have learned from the held-out images. Leave that row out."
        )
    pickled = row.origin == "loaded" and all(is_pickle(weights_in(p)) for p in written.paths)
    may_be_run = settings.model.library != TRANSFORMERS
    model_from_file = pickled and not (settings.model.detector or settings.model.codes)
    onnx = (row.onnx or OnnxInput()) if any(map(is_onnx, row.weights or ())) else None
    settings = for_onnx(settings, f"Row '{row.name}'") if onnx else settings
    # The suite's train.imgsz is the size of the rows that it trains.
    sizes = (values.get("eval.imgsz"), (written.own_values | command).get("train.imgsz"))
    variant = Variant(
        onnx=onnx,
        name=row.name,
        family=written.family,
        settings=settings.effective(row.origin),
        cost_imgsz=real.eval_imgsz,
        has_cost=not (stand_in and settings.eval.tile),
        origin=row.origin,
        paths=written.paths,
        own_keys=tuple(written.own_values),
        imgsz_from_file=row.origin == "loaded" and not any(size and size.value for size in sizes),
        classes=row.classes,
        stated=_stated(row),
        model_from_file=model_from_file,
        model_known=not (model_from_file or onnx),
        init=written.init and weights_in(written.init, missing_is_run=may_be_run),
        numbering=Numbering(class_ids=row.class_ids, image_ids=row.image_ids),
        published=row.published,
        cite=row.cite,
    )
    if command and not variant.cited:
        used = {*variant.shown_settings(), *(["train.imgsz"] if variant.has_network else [])}
        variant = replace(variant, unused_overrides=tuple(k for k in command if k not in used))
    if not variant.has_network or _same_detector(written.settings, real):
        return variant
    return replace(variant, published=None)
