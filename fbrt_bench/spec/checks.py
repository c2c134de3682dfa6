"""Refusing suites whose rows are each valid, but would mislead together."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from fbrt_bench.errors import BadInputError, suggest
from fbrt_bench.spec import layers
from fbrt_bench.spec.ablation import Ablation
from fbrt_bench.spec.code import Code
from fbrt_bench.spec.document import Document, defining
from fbrt_bench.spec.layers import Values
from fbrt_bench.spec.rows import (
    Written,
)
from fbrt_bench.spec.settings import Settings
from fbrt_bench.spec.slots import holder_of
from fbrt_bench.spec.suite import Variant


def check_names(chain: Sequence[Document], rows: Sequence[Written]) -> None:
    """Refuse a suite without rows, or with two of one name."""
    if not rows:
        raise BadInputError(
            f"{chain[-1].path}: there are no rows. Add `ablation`, `variants` or `matrix`."
        )
    document = defining(chain, "variants")
    listed = [row.name for row in document.content.variants]
    for name, count in Counter(written.row.name for written in rows).items():
        if count > 1:
            where = document.where("variants", listed.index(name) if name in listed else 0, "name")
            raise BadInputError(f"{where}: two rows are named '{name}'. Rename one.")


def check_options(chain: Sequence[Document], rows: Sequence[Written], command: Values) -> None:
    """Refuse the dotted key of an option that no row's part has, as a misspelt one would be."""
    document = defining(chain, "columns")
    places = {key: partial(document.where, "columns") for key in document.content.columns or ()}
    given = {key: value.where for row in rows for key, value in row.values.items()}
    for key, where in (places | given).items():
        if holder := holder_of(key):
            built = (layers.build(layers.merge(row.values, command)) for row in rows)
            known = dict.fromkeys(
                name for settings in built for name in settings.options_of(holder)
            )
            if (option := key.rpartition(".")[2]) not in known:
                hint = suggest(option, known) if known else "Remove it."
                raise BadInputError(f"{where()}: no row's {holder} has the option {option}. {hint}")


def check_changes(
    chain: Sequence[Document], ablation: Ablation, variants: Sequence[Variant]
) -> None:
    """Refuse a change that makes no difference to a row, whose tick would be untrue."""
    trained = {variant.name: (variant.settings, variant.init) for variant in variants}
    for change in ablation.changes:
        for row, other in ablation.pairs(change):
            if row in trained and trained[row] == trained.get(other):
                where = defining(chain, "ablation").where("ablation", "changes", change)
                raise BadInputError(
                    f"{where}: the change '{change}' makes no difference between the rows "
                    f"'{other}' and '{row}'. Its settings are already in force there, are "
                    "overridden or have no effect. Correct it, or choose another design."
                )


def check_differences(
    chain: Sequence[Document], rows: list[Written], variants: list[Variant], overrides: Values
) -> None:
    """Refuse overrides under which two different rows would be one variant under two names."""
    seen: dict[tuple[Settings, object], Written] = {}
    for written, variant in zip(rows, variants, strict=True):
        if variant.cited:
            continue
        first = seen.setdefault((variant.settings, variant.paths or variant.init), written)
        a, b = (w.settings.effective(variant.origin) for w in (first, written))
        if a != b:
            keys = [key for key, value in a.flat().items() if value != b.flat()[key]]
            causes = [overrides[key] for key in keys if key in overrides] or overrides.values()
            raise BadInputError(
                f"{chain[-1].path}: {list(causes)[-1].where()} erases the difference between the "
                f"rows '{first.row.name}' and '{written.row.name}' ({', '.join(keys)}). "
                "Leave it out, or choose one of the rows with --only."
            )


def check_overrides(variants: Sequence[Variant], overrides: Values, *, every_row: bool) -> None:
    """Refuse a `--set` that would have no effect on a user's detector, or on any row."""
    runnable = [variant for variant in variants if not variant.cited]
    for key, given in overrides.items():
        unaffected = [variant for variant in runnable if key in variant.unused_overrides]
        for variant in unaffected:
            model = variant.settings.model
            if key.startswith("model.") and isinstance(model.detector, Code):
                raise BadInputError(
                    f"{given.where()}: {key} has no effect on {model.detector}, the detector of "
                    f"'{variant.name}'. Pass it a value through model.options, or leave that row "
                    "out with --only."
                )
        if every_row and unaffected and len(unaffected) == len(runnable):
            raise BadInputError(f"{given.where()}: {key} has no effect on any row. Leave it out.")


def check_lean(chain: Sequence[Document], variants: Sequence[Variant]) -> None:
    """Refuse a `lean` runtime unless every row of the table could use it."""
    lean = next((v for v in variants if v.settings.speed.facts.lean), None)
    other = next((v for v in variants if v.settings.model.detector), None)
    if lean and other:
        raise BadInputError(
            f"{chain[-1].path}: the runtime {lean.settings.speed.runtime} rewrites only our own "
            f"networks, so it cannot be in a table with '{other.name}'. Choose another runtime, "
            "or leave that row out with --only."
        )
