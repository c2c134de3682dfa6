"""A suite before it runs: each variant's settings, and what is stored or still to do."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rich.filesize import decimal

from fbrt_bench.data.known import title_of
from fbrt_bench.report.table import ABSENT, Column, Row, Table
from fbrt_bench.spec.layers import show_value
from fbrt_bench.spec.pace import describe_seconds
from fbrt_bench.spec.profiles import PROFILES
from fbrt_bench.spec.settings import Settings
from fbrt_bench.spec.suite import Variant
from fbrt_bench.store.records import Training

if TYPE_CHECKING:
    from fbrt_bench.runner.estimate import Estimate
    from fbrt_bench.runner.plan import Plan, Target
    from fbrt_bench.runner.scheduler import Scheduler


def dry_run_tables(plans: Sequence["Plan"], scheduler: "Scheduler") -> list[Table]:
    """The tables of `show` and `run --dry-run`. A training counts for the first row that has it."""
    trainings: set[str] = set()

    def next_step(target: "Target") -> str:
        if not (steps := scheduler.steps[target.job]):
            return "stored"
        if steps[0].RECORD is not Training:
            return steps[0].VERB
        if steps[0].key in trainings:
            return "shared"
        trainings.add(steps[0].key)
        return "resume" if scheduler.resumes(steps[0]) else "train"

    tables = []
    for plan in plans:
        before, steps = len(trainings), defaultdict[tuple[str, str], list[str]](list)
        for target in plan.targets:
            steps[target.row.variant.name, target.measure].append(next_step(target))
        tables.append(_table(plan, steps, len(trainings) - before))
    return tables


def _table(plan: "Plan", steps: Mapping[tuple[str, str], list[str]], trainings: int) -> Table:
    suite, measures = plan.suite, plan.measures
    shared, own = _split_settings(plan)
    rows: list[dict[str, Any]] = [
        {
            "name": variant.name,
            "origin": variant.origin,
            **{m: ", ".join(steps.get((variant.name, m), ())) or None for m in measures},
            "settings": variant.shown_settings(),
        }
        for variant in suite.variants
    ]
    marks = {name: str(n) for n, name in enumerate(filter(own.get, own), start=1)}
    lines = [
        Row([row["name"], *(row[m] or ABSENT for m in measures)], marks.get(row["name"], ""))
        for row in rows
    ]
    missing = " (not on this machine)" if not plan.dataset.readers else ""
    common = f"the profile's, with {shared}" if shared else "the profile's"
    caption = (
        f"{trainings} training{'s' * (trainings != 1)} to do. Profile {suite.profile}; "
        f"data {_title_of_data(plan)}{missing}; seeds {','.join(map(str, suite.seeds))}; "
        f"device {plan.context.device}. Settings of every row: {common}."
    )
    return Table(
        title=suite.title,
        columns=[Column("Model", "left"), *(Column(m.capitalize(), "left") for m in measures)],
        rows=lines,
        caption=caption,
        footnotes={mark: own[name] for name, mark in marks.items()},
        records=[
            {key: value for key, value in row.items() if key != "settings"}
            | {key: show_value(value) for key, value in row["settings"].items()}
            for row in rows
        ],
        payload={
            "title": suite.title,
            "profile": suite.profile,
            "seeds": suite.seeds,
            "trainings": trainings,
            "rows": rows,
        },
    )


def with_estimate(table: Table, estimate: "Estimate", free: tuple[int, int]) -> Table:
    """A dry run's table with the time and disk that the whole command needs."""
    time = "The time is not estimated, since no training of our network can be tried here."
    if estimate.seconds is not None:
        length = describe_seconds(estimate.seconds)
        time = f"Estimated training time: {length}, from a few steps." if estimate.seconds else ""
    disk = (
        f"Estimated disk: {decimal(estimate.results_bytes)} of results ({decimal(free[0])} free) "
        f"and {decimal(estimate.cache_bytes)} of cache ({decimal(free[1])} free)."
    )
    # Without a dataset nothing can be planned, and a size of zero would mislead.
    known = estimate.results_bytes or estimate.cache_bytes
    caption = " ".join(filter(None, [table.caption, time, disk if known else ""]))
    return replace(table, caption=caption, payload=table.payload | {"estimate": estimate._asdict()})


def _title_of_data(plan: "Plan") -> str:
    """Return the data's title. A known dataset's name is used only once the data has been read."""
    if titles := [run.data["title"] for runs in plan.planned_runs.values() for run in runs]:
        return str(titles[0])
    location = plan.dataset.location
    return title_of(location) if location else plan.dataset.title


def _changes(variant: Variant, profile: str, defaults: dict[str, Any]) -> list[str]:
    """List the settings in which a row differs from the profile, except for any without effect."""
    settings = variant.settings
    idle = {f"train.{key}" for key in settings.train.idle(settings.model)}
    of_profile = PROFILES[profile].settings.items() if variant.trained else ()
    usual = defaults | {key: value for key, value in of_profile if key not in idle}
    return [
        f"{key}={show_value(value)}"
        for key, value in settings.flat().items()
        # Unequal values may be one setting, since a profile has a tuple where a row has a list.
        if value != usual[key] and show_value(value) != show_value(usual[key])
    ]


def _split_settings(plan: "Plan") -> tuple[str, dict[str, str]]:
    """Return what all rows change from the profile's settings, and each row's remaining changes."""
    suite, defaults = plan.suite, Settings().flat()
    planned = {row.variant.name: row.variant for row in plan.rows}
    changed = {
        variant.name: _changes(variant, suite.profile, defaults)
        + ([f"starts from {variant.init}"] if variant.init else [])
        + ([plan.unavailable[variant.name]] if variant.name in plan.unavailable else [])
        + ([f"{variant.origin} from {', '.join(map(str, variant.paths))}"] if variant.paths else [])
        for variant in (planned.get(v.name, v) for v in suite.runnable)
    }
    first = next(iter(changed.values()), [])
    shared = [item for item in first if all(item in items for items in changed.values())]
    own = {name: [item for item in items if item not in shared] for name, items in changed.items()}
    return ", ".join(shared), {
        v.name: ", ".join(own.get(v.name, ["cited"])) for v in suite.variants
    }
