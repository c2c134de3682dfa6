"""`check`: against a baseline, or against published figures."""

import tempfile
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from rich.console import Console

from fbrt_bench.api.suites import DEFAULTS, choose_measures, run_loaded, table
from fbrt_bench.data.locate import open_dataset
from fbrt_bench.errors import BadInputError
from fbrt_bench.files import PathLike
from fbrt_bench.inputs import Inputs
from fbrt_bench.report.gate import regression
from fbrt_bench.report.gate.baseline import Baseline, take_baseline
from fbrt_bench.report.gate.published import compare_published
from fbrt_bench.report.gate.tolerances import BY_PROFILE, PUBLISHED, SAME_WEIGHTS, checked
from fbrt_bench.report.gate.verdict import Verdict
from fbrt_bench.spec.document import SuiteSource
from fbrt_bench.spec.execution import ExecutionOptions
from fbrt_bench.spec.expand import load_suite
from fbrt_bench.spec.metrics import MEASURES
from fbrt_bench.spec.profiles import LEGACY_PROFILES
from fbrt_bench.spec.suite import Options, Suite, Variant
from fbrt_bench.store.folder import Store, read_json, write_json

_UPGRADE = (
    "This baseline has the legacy profile {profile}, so that recipe was used. To switch to the "
    "current one, give --update without --only or --measure."
)


def check(
    suite: SuiteSource,
    baseline: PathLike,
    *,
    options: Options = DEFAULTS,
    results: PathLike = "results",
    measures: Collection[str] | None = None,
    tolerances: Mapping[str, float] | None = None,
    device: str = "auto",
    update: bool = False,
    retrain: bool = False,
    progress: bool = True,
) -> Verdict:
    """Measure afresh and compare with a baseline, which supplies the options that are not given."""
    path = Path(baseline).expanduser()
    if not path.exists() and not update:
        raise BadInputError(f"{path}: there is no such baseline. Write it with --update.")
    old = read_json(path, Baseline).migrated() if path.exists() else None
    only = options.only
    options = old.complete(options, path) if old else options
    chosen = choose_measures(measures or (old.measures if old else MEASURES))
    is_legacy = bool(old and old.profile != old.current_profile)
    upgrades = update and not only and old and set(chosen) >= set(old.measures)
    loaded = load_suite(suite, options, legacy=is_legacy and not upgrades)
    if not loaded.runnable:
        raise BadInputError(f"{suite}: every row is cited, so there is nothing to check.")
    allowed = BY_PROFILE.get(loaded.profile, SAME_WEIGHTS)
    if old and old.profile == loaded.profile:
        allowed = checked(old.tolerances, path)
    elif old and loaded.profile == old.current_profile:  # the user's own tolerances stay
        defaults = BY_PROFILE.get(old.profile, SAME_WEIGHTS)
        own = checked(old.tolerances, path).items() - defaults.items()
        allowed = allowed | dict(sorted(own))
    allowed = allowed | checked(tolerances or {}, "--tolerance")

    loaded = replace(loaded, cost_classes=old.classes if old and loaded.stand_in else None)
    weights_from = None if retrain or loaded.stand_in else Store(results)
    # Fresh work goes to a scratch folder, so stored results neither hide it nor are lost to it.
    with tempfile.TemporaryDirectory(prefix="fbrt-bench-", ignore_cleanup_errors=True) as scratch:
        arguments = [loaded], chosen, Store(scratch), ExecutionOptions(device=device)
        report = run_loaded(*arguments, weights_from=weights_from, progress=progress)
    new = take_baseline(report.suites[0], options, allowed, path)
    earlier = (old or new.model_copy(update={"rows": {}})).model_copy(
        update={"tolerances": allowed}
    )
    findings = list(regression.compare(earlier, new, only, report.failures))
    updated = update and not report.problems
    if updated:
        new = earlier.updated_with(new, every_row=not only) if old else new
        write_json(path, new)
        findings = list(map(regression.accept, findings))
    notes = [(new if updated else earlier).blind_spots]
    if loaded.profile in LEGACY_PROFILES.values() and "accuracy" in chosen:
        notes.append(_UPGRADE.format(profile=loaded.profile))
    return Verdict(
        title=loaded.title,
        findings=findings,
        problems=report.problems,
        updated=updated,
        note=" ".join(filter(None, notes)),
    )


def check_published(
    *suites: SuiteSource,
    options: Options = DEFAULTS,
    results: PathLike = "results",
    measures: Collection[str] | None = None,
    tolerances: Mapping[str, float] | None = None,
) -> list[Verdict]:
    """Compare with published figures: cost counted afresh, and accuracy and speed as stored."""
    chosen = choose_measures(measures or MEASURES)
    allowed = PUBLISHED | checked(tolerances or {}, "--tolerance")
    with Inputs(Store(results), Console(stderr=True)) as inputs:
        verdicts = [
            compare_published(
                replace(s, measures=chosen), partial(_counts, inputs, s.suite), allowed
            )
            for s in table(*suites, options=options, results=results).suites
        ]
    if not any(verdict.findings for verdict in verdicts):
        raise BadInputError(
            f"{', '.join(map(str, suites))}: no row that is measured has published figures of "
            f"{' or '.join(chosen)}. Add `published` to a row, or choose another --measure."
        )
    return [verdict for verdict in verdicts if verdict.findings]


def _counts(inputs: Inputs, suite: Suite, variant: Variant) -> dict[str, dict[str, float]]:
    model, classes = variant.settings.model, inputs.datasets.cost_classes(suite)
    inputs.trace_dependencies(variant, classes)
    if variant.file and (file := inputs.read_file(variant, open_dataset(suite.data).classes)):
        model, classes = variant.with_model(file.model).settings.model, classes + file.spare_classes
    call = "measure.conventions:count_every_way", model, classes, variant.cost_imgsz
    return dict(inputs.ask("sizes", ["every way", *call[2:]], *call, model=model))
