"""The commands that take suites."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from fbrt_bench.data.locate import how_to_get
from fbrt_bench.errors import BadInputError, suggest
from fbrt_bench.files import PathLike, cache_folder, free_bytes
from fbrt_bench.inputs import Inputs
from fbrt_bench.outputs import protect_inputs
from fbrt_bench.predictions import files
from fbrt_bench.predictions.arrays import read_stored
from fbrt_bench.report.dry_run import dry_run_tables, with_estimate
from fbrt_bench.report.formats import Format, Verdicts, render
from fbrt_bench.report.recall import Recall, RowEntries
from fbrt_bench.report.result_tables import classes_table, effects_table, results_table
from fbrt_bench.report.results import Results, gather
from fbrt_bench.report.table import Displayed, Table
from fbrt_bench.runner.budget import within_budget
from fbrt_bench.runner.jobs.base import JobContext
from fbrt_bench.runner.plan import Plan
from fbrt_bench.runner.scheduler import Scheduler
from fbrt_bench.runner.suites import run_plans
from fbrt_bench.spec.budget import apply_budget
from fbrt_bench.spec.document import SuiteSource
from fbrt_bench.spec.execution import ExecutionOptions
from fbrt_bench.spec.expand import load_suite
from fbrt_bench.spec.failure import JobFailure
from fbrt_bench.spec.metrics import MEASURES, Measure
from fbrt_bench.spec.profiles import LEGACY_PROFILES
from fbrt_bench.spec.suite import Options, Suite, as_sequence
from fbrt_bench.store import migration
from fbrt_bench.store.folder import Store, require_whole
from fbrt_bench.store.records import Predictions

if TYPE_CHECKING:
    import pandas

DEFAULTS = Options()


@dataclass(frozen=True, repr=False)
class Report(Displayed):
    """The results of some suites, and whatever could not be done."""

    suites: list[Results]
    failures: Sequence[JobFailure] = ()

    @property
    def problems(self) -> list[str]:
        """One message for each thing that could not be done."""
        return list(dict.fromkeys(map(str, self.failures)))

    def tables(
        self,
        *,
        by_class: bool = False,
        verdict: Verdicts = Verdicts.COLUMN,
        for_programs: bool = False,
    ) -> list[Table]:
        if by_class:
            return [classes_table(found, for_programs=for_programs) for found in self.suites]
        tables = []
        for found in self.suites:
            tables.append(results_table(found, for_programs=for_programs, verdict=verdict))
            if not for_programs and (effects := effects_table(found, verdict)).rows:
                tables.append(effects)
        return tables

    def render(
        self,
        form: Format | str = "rich",
        *,
        by_class: bool = False,
        verdict: Verdicts | str | None = None,
        verbose: bool = False,
    ) -> str:
        """The tables as `--format` gives them. By default a verdict is a mark only in LaTeX."""
        shown = Verdicts(verdict or (Verdicts.MARK if form == Format.LATEX else Verdicts.COLUMN))
        for_programs = form in (Format.CSV, Format.JSON)
        tables = self.tables(by_class=by_class, verdict=shown, for_programs=for_programs)
        return render([replace(table, brief=()) for table in tables] if verbose else tables, form)

    def to_dataframe(self, *, by_seed: bool = False) -> "pandas.DataFrame":
        """A row for each variant, with the columns of `--format csv`; or one for each seed."""
        from fbrt_bench.report.frames import to_dataframe

        return to_dataframe(self.suites, by_seed=by_seed)


def run(
    *suites: SuiteSource,
    options: Options = DEFAULTS,
    results: PathLike = "results",
    measures: Collection[str] = MEASURES,
    device: str = "auto",
    force: bool = False,
    progress: bool = True,
    compiled: bool = False,
    eager: bool = False,
    together: int | None = None,
    executor: str = "local",
    slurm: Sequence[str] = (),
) -> Report:
    """Train or load each variant, and measure and store whatever is not yet stored."""
    loaded, chosen = load(*suites, options=options), choose_measures(measures)
    execution = ExecutionOptions(
        device=device,
        compiled=compiled,
        eager=eager,
        together=together,
        executor=executor,
        slurm=as_sequence(slurm),
    )
    return run_loaded(loaded, chosen, Store(results), execution, force=force, progress=progress)


def plan(
    *suites: SuiteSource,
    options: Options = DEFAULTS,
    results: PathLike = "results",
    measures: Collection[str] = MEASURES,
    device: str = "auto",
    force: bool = False,
    together: int | None = None,
    executor: str = "local",
    estimate: bool = False,
) -> list[Table]:
    """Return what `run` would do with the same arguments, and write nothing to `results`.

    With `estimate`, the last table also gives the total time and disk. That takes a few seconds.
    """
    execution = ExecutionOptions(device=device, together=together, executor=executor)
    loaded, chosen, store = (
        load(*suites, options=options),
        choose_measures(measures),
        Store(results),
    )
    with Inputs(store, Console(stderr=True)) as inputs:
        plans = plan_loaded(loaded, chosen, inputs, execution)
        targets, context = [t for found in plans for t in found.targets], plans[0].context
        tables = dry_run_tables(plans, Scheduler(targets, context, force=force))
        if estimate:
            from fbrt_bench.runner.estimate import estimate as estimated

            possible = [t for found in plans for t in found.targets if not found.lacks_data(t)]
            needed = estimated(Scheduler(possible, context, force=force), inputs, execution)
            free = free_bytes(store.root), free_bytes(cache_folder())
            tables[-1] = with_estimate(tables[-1], needed, free)
    return tables


def table(
    *suites: SuiteSource, options: Options = DEFAULTS, results: PathLike = "results"
) -> Report:
    """Read stored results. If the dataset is present, only results on its contents are shown."""
    found = stored_results(load(*suites, options=options), Store(results))
    if any(now.suite.profile in LEGACY_PROFILES and not _has_accuracy(now) for now in found):
        earlier = stored_results(_load(suites, options, legacy=True), Store(results))
        found = [max(both, key=_has_accuracy) for both in zip(found, earlier, strict=True)]
    return Report(found)


def stored_results(suites: Sequence[Suite], store: Store) -> list[Results]:
    """Read the stored results of suites that are already expanded."""
    found = []
    with Inputs(store, Console(stderr=True)) as inputs:
        recall = Recall(store, inputs.datasets, inputs.revisions)
        for loaded in suites:
            suite = migration.with_earlier_code(loaded, store)
            suite = apply_budget(suite, partial(recall.size, suite))
            found.append(gather(suite, tuple(MEASURES), recall.rows(suite), store))
    return found


def _has_accuracy(results: Results) -> bool:
    """Return whether a trained row has accuracy. A library's recipe can be in both profiles."""
    trained = [row for row in results.rows if row.variant.trained]
    native = [row for row in trained if not row.variant.settings.model.has_library_recipe]
    return any(row.runs for row in native or trained)


def dataframe(
    *suites: SuiteSource,
    options: Options = DEFAULTS,
    results: PathLike = "results",
    by_seed: bool = False,
) -> "pandas.DataFrame":
    """Stored results as a pandas DataFrame."""
    return table(*suites, options=options, results=results).to_dataframe(by_seed=by_seed)


@protect_inputs()
def write_predictions(
    suite: SuiteSource,
    output: PathLike,
    *,
    options: Options = DEFAULTS,
    results: PathLike = "results",
) -> None:
    """Write one run's stored predictions as COCO results (.json) or VisDrone's (.zip)."""
    path = Path(output).expanduser()
    loaded = load_suite(suite, options)
    files.check_writable(path)
    with Inputs(store := Store(results), Console(stderr=True)) as inputs:
        [found] = plan_loaded([loaded], ["accuracy"], inputs, ExecutionOptions())
        runs = [run for row in found.rows for run in found.runs(row)]
    runs = [run for run in runs if not options.seeds or run.seed in (None, *options.seeds)]
    if not found.dataset.readers:
        raise BadInputError(how_to_get(found.dataset))
    if len(runs) != 1 or not runs[0].row.variant.has_network:
        raise BadInputError(
            f"{found.suite.name}: choose one model with --only, and one seed with --seeds."
        )
    [run] = runs
    weights = run.weights(store)
    stored = store.arrays_path(run.predictions_key(weights)) if weights else None
    if not (stored and stored.exists() and run.eval_split):
        raise BadInputError(
            f"{store.root} has no predictions of {run.label}. "
            "Use `run` first, with the same options."
        )
    record = store.get(Predictions, stored.stem)
    detections = read_stored(require_whole(stored, record.arrays if record else None))[0]
    files.write_predictions(detections, run.eval_split, path)


def load(*suites: SuiteSource, options: Options = DEFAULTS) -> list[Suite]:
    """Expand suites. With several, `only` keeps the named rows of whichever suites have them."""
    return _load(suites, options, legacy=False)


def _load(suites: Sequence[SuiteSource], options: Options, *, legacy: bool) -> list[Suite]:
    expand = partial(load_suite, legacy=legacy)
    if not suites:
        raise BadInputError("Name a suite: a file, or a bundled one such as table5.")
    if len(suites) == 1 or not options.only:
        return [expand(suite, options) for suite in suites]
    names = [[v.name for v in load_suite(suite, Options()).variants] for suite in suites]
    everywhere = [name for of_suite in names for name in of_suite]
    for name in options.only:
        if name not in everywhere:
            raise BadInputError(
                f"--only {name}: no suite has this row. {suggest(name, everywhere)}"
            )
    kept = [[name for name in options.only if name in of_suite] for of_suite in names]
    return [expand(s, replace(options, only=k)) for s, k in zip(suites, kept, strict=True) if k]


def choose_measures(names: Collection[str]) -> tuple[Measure, ...]:
    """The measures that `--measure` names."""
    names = as_sequence(names)
    for name in names or [""]:
        if name not in MEASURES:
            raise BadInputError(f"--measure: '{name}' is not a measure. {suggest(name, MEASURES)}")
    return tuple(measure for measure in MEASURES if measure in names)


def plan_loaded(
    suites: Sequence[Suite],
    measures: Sequence[Measure],
    inputs: Inputs,
    execution: ExecutionOptions,
    *,
    writing_to: Store | None = None,
    may_train: bool = True,
) -> list[Plan]:
    """Plan suites that are already expanded. Look for trainings in the store of `inputs`."""
    for suite in suites:
        suite.require_allow_code()  # now, since the next steps take seconds
    store = writing_to or inputs.store
    if execution.executor == "slurm":
        from fbrt_bench.runner.executors.slurm import device_of_nodes

        device = device_of_nodes(store, execution)
    else:
        device = inputs.device(execution.devices)
    context = JobContext(
        store=store,
        trainings=inputs.store,
        device=device,
        source=inputs.source,
        may_train=may_train,
    )
    suites = [migration.with_earlier_code(suite, inputs.store, writing_to) for suite in suites]
    suites = [within_budget(suite, writing_to, inputs) for suite in suites]
    return [Plan(suite=s, measures=measures, context=context, inputs=inputs) for s in suites]


def run_loaded(
    suites: list[Suite],
    measures: Sequence[Measure],
    store: Store,
    execution: ExecutionOptions,
    *,
    weights_from: Store | None = None,
    force: bool = False,
    progress: bool = True,
) -> Report:
    """Run suites that are already expanded. With `weights_from`, nothing is trained."""
    console, title = Console(stderr=True, quiet=not progress), " ".join(s.name for s in suites)
    with Inputs(weights_from or store, console, title) as inputs:
        plans = plan_loaded(
            suites, measures, inputs, execution, writing_to=store, may_train=not weights_from
        )
        entries, failures = run_plans(plans, execution, force=force)
    found = []
    for planned, by_target in zip(plans, entries, strict=True):
        rows = {row.variant.name: RowEntries(row.revisions) for row in planned.rows}
        for target, entry in by_target.items():
            rows[target.row.variant.name].found[target.measure, target.seed] = [entry]
        found.append(gather(planned.suite, measures, rows, store))
    return Report(found, failures)
