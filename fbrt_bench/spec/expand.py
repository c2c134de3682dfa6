"""A suite file and the command's options into variants."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from fbrt_bench.errors import BadInputError, suggest
from fbrt_bench.outputs import register_inputs
from fbrt_bench.spec import checks, effectiveness, layers
from fbrt_bench.spec.document import Document, SuiteSource, defining, read_chain
from fbrt_bench.spec.layers import Values
from fbrt_bench.spec.metrics import MAIN_METRICS
from fbrt_bench.spec.problems import describe, first_problem
from fbrt_bench.spec.profiles import (
    DATA_SETTINGS,
    DATASET_NAMES,
    DEMO_DATA,
    LEGACY_PROFILES,
    PROFILES,
)
from fbrt_bench.spec.rows import (
    Written,
    ablation_of,
    ablation_rows,
    check_ticks,
    listed_rows,
    matrix_rows,
    to_variant,
    up_to_rows,
)
from fbrt_bench.spec.schema import Seeds
from fbrt_bench.spec.suite import Budget, DataReference, Options, Suite, Variant

_ROW_KEYS = ("ablation", "variants", "matrix")


def load_suite(suite: SuiteSource, options: Options, *, legacy: bool = False) -> Suite:
    """Read a suite by path or bundled name. With `legacy`, a profile has its legacy recipe.

    Later layers win: the suite's `profile`, the suite, the row, `--profile`, `--set`.
    """
    chain = read_chain(suite)
    profile_name = options.profile or defining(chain, "profile").content.profile
    if profile_name not in PROFILES:
        raise BadInputError(f"--profile {profile_name}: unknown. {suggest(profile_name, PROFILES)}")
    profile_name = LEGACY_PROFILES.get(profile_name, profile_name) if legacy else profile_name
    profile = PROFILES[profile_name]
    by_profile = layers.from_mapping(profile.settings, f"--profile {profile_name}")
    by_command = layers.from_assignments(options.overrides)
    over_profile = [] if options.profile else chain[chain.index(defining(chain, "profile")) :]

    def get_profile_values(row: Written) -> Values:
        return _select_profile_values(by_profile, row, over_profile)

    def expand(row: Written) -> Variant:
        variant = to_variant(row, get_profile_values(row), by_command, bool(profile.stand_in_data))
        if options.allow_code:
            return replace(variant, settings=variant.settings.trusted(), allow_code=True)
        return variant

    ablation = ablation_of(chain)
    listed = [*(ablation_rows(chain, ablation) if ablation else ()), *listed_rows(chain)]
    cells, columns = list(matrix_rows(chain)), defining(chain, "columns").content.columns
    register_inputs(path for row in listed for path in (*row.paths, row.init))
    checks.check_names(chain, listed + cells)
    checks.check_options(chain, listed + cells, by_command)
    baseline = _baseline(chain, listed + cells) or (ablation.reference if ablation else None)
    rows = _select(chain, listed + cells, options.only)
    variants = list(map(expand, rows))
    checks.check_differences(chain, rows, variants, {**by_profile, **by_command})
    if ablation:
        checks.check_changes(chain, ablation, variants)
    for row in (row for row in rows if row.changes):
        # A stand-in profile replaces most of the recipe, and its accuracy compares nothing.
        check_ticks(row, {} if profile.stand_in_data else get_profile_values(row), by_command)
    _check_effectiveness(chain, listed + cells, dict(zip(map(id, rows), variants, strict=True)))
    checks.check_lean(chain, variants)
    checks.check_overrides(variants, by_command, every_row=not options.only)

    given = None if options.data is None else data_reference(options.data, Path())
    data = given or _written_data(chain)
    return Suite(
        name=chain[-1].path.stem,
        title=defining(chain, "title").content.title or chain[-1].path.stem,
        caption=defining(chain, "caption").content.caption,
        source=defining(chain, "source").content.source,
        profile=profile_name,
        data=given or profile.stand_in_data or data,
        cost_data=data,
        published_data=_written_data(up_to_rows(chain)),
        seeds=_seeds(chain, options.seeds),
        baseline=baseline if any(variant.name == baseline for variant in variants) else None,
        columns=columns or MAIN_METRICS,
        overrides=tuple(options.overrides),
        variants=tuple(variants),
        families={written.row.name: written.family for written in (*listed, *cells)},
        ablation=ablation,
        budget=_budget(chain, listed, cells, expand, chosen=bool(options.only)),
    )


def _select_profile_values(
    profile: Values, row: Written, over_profile: Sequence[Document]
) -> Values:
    """Return the values of `profile` that no file in `over_profile` overrides for `row`."""
    overridden = {key for key, given in row.values.items() if given.document in over_profile}
    return {k: v for k, v in profile.items() if k not in overridden or k in DATA_SETTINGS}


def _check_effectiveness(
    chain: Sequence[Document], rows: Sequence[Written], selected: Mapping[int, Variant]
) -> None:
    """Reject a setting that has no effect, both as the suite is written and as it is run.

    `selected` maps the `id` of each row that the command keeps to its variant.
    """
    document = defining(chain, "profile")
    profile = layers.from_mapping(PROFILES[document.content.profile].settings, "profile")
    over_profile = chain[chain.index(document) :]

    def list_variants(row: Written) -> Iterator[Variant]:
        yield from [selected[id(row)]] if id(row) in selected else []
        yield to_variant(row, _select_profile_values(profile, row, over_profile), {}, False)

    for row in (row for row in rows if id(row) in selected):
        effectiveness.check_row_settings(row.own_values, partial(list_variants, row))
    effectiveness.check_suite_settings(
        layers.from_file(chain[-1], chain[-1].content),
        lambda: ((row.values, variant) for row in rows for variant in list_variants(row)),
    )


def _budget(
    chain: Sequence[Document],
    listed: Sequence[Written],
    cells: Sequence[Written],
    expand: Callable[[Written], Variant],
    *,
    chosen: bool,
) -> Budget | None:
    document = defining(chain, "budget")
    given = {key: limit for key, limit in document.content.budget or () if limit is not None}
    if given and not cells and document is chain[-1]:
        where = document.where("budget")
        raise BadInputError(f"{where}: a budget filters a `matrix`. Add one, or remove the budget.")
    if not (given and cells):
        return None
    trained = {w.row.name: w for w in (*listed, *cells) if w.row.origin == "trained"}
    for key, limit in given.items():
        if isinstance(limit, str) and limit not in trained:
            raise BadInputError(
                f"{document.where('budget', key)}: budget.{key}: '{limit}' is neither a number "
                f"nor a row that is trained. {suggest(limit, trained)}"
            )
    return Budget(
        limits={k: expand(trained[v]) if isinstance(v, str) else v for k, v in given.items()},
        rows=frozenset(written.row.name for written in cells),
        chosen=chosen,
        where=document.where("budget"),
    )


def _baseline(chain: Sequence[Document], rows: Sequence[Written]) -> str | None:
    document = defining(chain, "baseline")
    name, names = document.content.baseline, [written.row.name for written in rows]
    if name is None or name in names:
        return name
    if chain.index(document) < max(chain.index(defining(chain, k)) for k in _ROW_KEYS):
        return None  # it named a row that a later file replaced
    where = document.where("baseline")
    raise BadInputError(f"{where}: baseline '{name}' is not a row. {suggest(name, names)}")


def _select(chain: Sequence[Document], rows: list[Written], only: Sequence[str]) -> list[Written]:
    names = [written.row.name for written in rows]
    for name in only:
        if name not in names:
            hint = suggest(name, names)
            raise BadInputError(f"--only {name}: {chain[-1].path} has no such row. {hint}")
    return [written for written in rows if not only or written.row.name in only]


def _written_data(chain: Sequence[Document]) -> DataReference:
    document = defining(chain, "data")
    return data_reference(document.content.data, document.path.parent)


def data_reference(data: DataReference, folder: Path) -> DataReference:
    """Return a dataset's name, or else a path. A folder with a dataset's name counts as a path."""
    path = folder / Path(data).expanduser()
    name = data.lower() if isinstance(data, str) else ""
    return name if name == DEMO_DATA or (name in DATASET_NAMES and not path.is_dir()) else path


def _seeds(chain: Sequence[Document], given: Sequence[int] | None) -> tuple[int, ...]:
    if given is None:
        return defining(chain, "seeds").content.seeds
    try:
        return TypeAdapter[tuple[int, ...]](Seeds).validate_python(given)
    except ValidationError as error:
        problem = first_problem(error)
        problem["loc"] = ("--seeds",)
        raise BadInputError(describe(problem)) from error
