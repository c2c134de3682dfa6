"""The gate's baseline: a suite's figures, with the options that gave them."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from fbrt_bench.data.locate import find_dataset
from fbrt_bench.errors import BadInputError
from fbrt_bench.report.results import Results, RowResult
from fbrt_bench.spec.metrics import MEASURES, METRICS, Measure
from fbrt_bench.spec.profiles import DATASET_NAMES, LEGACY_PROFILES
from fbrt_bench.spec.suite import Options
from fbrt_bench.store.records import FORMAT, Provenance, Stored


class Figures(Stored):
    """One row's figures."""

    values: dict[str, int | float | None]
    conditions: dict[Measure, dict[str, object]]
    """For each measure, what has to be the same for two figures to be compared."""
    rounds_ms: list[float] = Field(default_factory=list)
    noisy: bool = False
    reference_ms: float | None = None

    def updated_with(self, new: "Figures", measures: Collection[Measure]) -> "Figures":
        """Return these figures, with the new ones in place of those of some measures."""
        kept = {
            k: v
            for k, v in self.values.items()
            if k in METRICS and METRICS[k].measure not in measures
        }
        conditions = {m: found for m, found in self.conditions.items() if m not in measures}
        timed = new if "speed" in measures else self
        merged = {"values": kept | new.values, "conditions": conditions | new.conditions}
        return timed.model_copy(update=merged)


class Baseline(Stored):
    """A baseline file."""

    format: int = FORMAT
    suite: str
    profile: str
    profile_of_suite: bool = False
    """Whether the suite chose the profile. The suite's own settings then win over it."""
    demo_recipe: int = 1
    """1 if it was written while `demo` had its recipe in `LEGACY_PROFILES`."""
    fast_recipe: int = 1
    """The same for `fast`."""
    classes: int | None = None
    """The number of classes for cost and speed, so that a demo gate needs no dataset."""
    data: str | None
    """As `--data` gave it: a name, or a path relative to this file."""
    seeds: tuple[int, ...]
    only: tuple[str, ...]
    overrides: tuple[str, ...]
    measures: tuple[Measure, ...]
    tolerances: dict[str, float]
    """What each metric may lose. It may be edited, and `--update` keeps it."""
    rows: dict[str, Figures]
    provenance: Provenance | None = None

    def migrated(self) -> "Baseline":
        """Return it with its profile under today's name."""
        if {"demo": self.demo_recipe, "fast": self.fast_recipe}.get(self.profile) != 1:
            return self
        renamed = self.model_copy(update={"profile": LEGACY_PROFILES[self.profile]}, deep=True)
        for row in (row for row in renamed.rows.values() if "accuracy" in row.conditions):
            row.conditions["accuracy"]["profile"] = renamed.profile
        return renamed

    @property
    def current_profile(self) -> str:
        """The profile that has replaced `profile` if that is a legacy one, or else `profile`."""
        return next((k for k, v in LEGACY_PROFILES.items() if v == self.profile), self.profile)

    def complete(self, given: Options, path: Path) -> Options:
        """Return a command's options, with the missing ones filled in from the baseline."""
        data: str | Path | None = self.data
        if self.data and self.data not in DATASET_NAMES:
            data = Path(os.path.normpath(path.resolve().parent / self.data))
        profile = self.current_profile  # `check` chooses between it and its legacy recipe
        return replace(
            given,
            profile=given.profile or (None if self.profile_of_suite else profile),
            data=given.data or data,
            only=given.only or self.only,
            seeds=given.seeds or self.seeds,
            overrides=given.overrides or self.overrides,
        )

    @property
    def blind_spots(self) -> str:
        """Return a sentence for each kind of figure whose regression a later check could miss."""
        low = [
            name
            for name, row in self.rows.items()
            if (ap := row.values.get("ap")) is not None and ap <= self.tolerances.get("ap", 0)
        ]
        noisy = [name for name, row in self.rows.items() if row.noisy]
        told = {
            "These rows cannot fail the AP check, because their baseline AP is within the "
            "tolerance of zero": low,
            "These rows fail the speed check only on a large loss, until --update times them "
            "without noise": noisy,
        }
        return " ".join(f"{text}: {', '.join(names)}." for text, names in told.items() if names)

    def updated_with(self, new: "Baseline", *, every_row: bool) -> "Baseline":
        """Return the baseline after `--update`, in which whatever was not measured stays."""
        options = {"profile", "data", "seeds", "overrides"}
        same_options = self.model_dump(include=options) == new.model_dump(include=options)
        kept = [measure for measure in self.measures if measure not in new.measures]
        added = [measure for measure in new.measures if measure not in self.measures]
        if not every_row and (added or not same_options):
            raise BadInputError(
                "--update --only would mix rows that were measured with different options. "
                "Update every row, or write another baseline."
            )
        if kept and not same_options:
            raise BadInputError(
                f"--update would keep the baseline's {' and '.join(kept)}, which had other "
                "options. Leave out --measure, or write another baseline."
            )
        rows = {} if every_row else dict(self.rows)
        for name, figures in new.rows.items():
            rows[name] = self.rows.get(name, figures).updated_with(figures, new.measures)
        measures = tuple(m for m in MEASURES if m in (*self.measures, *new.measures))
        only = new.only if every_row else self.only and tuple(rows)
        return new.model_copy(update={"rows": rows, "measures": measures, "only": only})


def take_baseline(
    results: Results, options: Options, tolerances: dict[str, float], path: Path
) -> Baseline:
    """The baseline that some results would make at `path`."""
    suite, data = results.suite, None
    if options.data is not None and isinstance(suite.data, Path):
        relative = Path(os.path.relpath(suite.data.resolve(), path.resolve().parent))
        data = f"./{relative.as_posix()}"
    elif options.data is not None:
        data = str(suite.data)
    scores = (score for row in results.rows for run in row.runs for score in run.scores.values())
    records = [*scores, *(record for row in results.rows for record in row.records.values())]
    gated = list(
        dict.fromkeys([*(key for key, metric in METRICS.items() if metric.gated), *tolerances])
    )
    return Baseline(
        provenance=next((record.provenance for record in records if record), None),
        suite=suite.name,
        profile=suite.profile,
        demo_recipe=2,
        fast_recipe=2,
        profile_of_suite=options.profile is None,
        classes=len(dataset.classes)
        if (dataset := find_dataset(suite.cost_data))
        else suite.cost_classes,
        data=data,
        seeds=suite.seeds,
        only=tuple(options.only),
        overrides=suite.overrides,
        measures=tuple(results.measures),
        tolerances=tolerances,
        rows={
            r.variant.name: _figures(r, results, gated) for r in results.rows if not r.variant.cited
        },
    )


def _expected(key: str, row: RowResult, results: Results) -> bool:
    """Whether a row should have a figure. A protocol may have no AP50, and a file has no cost."""
    measure = METRICS[key].measure
    if measure not in results.measures:
        return False
    if measure != "accuracy":
        return row.variant.has("cost")
    return not row.runs or key in row.runs[0].scores[row.protocol].values


def _figures(row: RowResult, results: Results, gated: list[str]) -> Figures:
    conditions: dict[Measure, dict[str, object]] = {}
    if row.runs:
        first = row.runs[0]
        conditions["accuracy"] = {
            "profile": results.suite.profile,
            **first.entry.contents(),
            "protocol": row.protocol,
            "max_dets": first.scores[row.protocol].max_dets,
            "imgsz": row.variant.settings.eval_imgsz,
            "seeds": [run.seed for run in row.runs],
        }
        if (
            row.variant.settings.model.has_two_heads
            and row.variant.settings.eval.head != "one-to-one"
        ):
            conditions["accuracy"]["head"] = row.variant.settings.eval.head
    if row.speed:
        conditions["speed"] = row.speed.conditions()
    return Figures(
        values={key: row.value(key) for key in gated if _expected(key, row, results)},
        conditions=conditions,
        rounds_ms=row.speed.timing.rounds_ms if row.speed else [],
        noisy=bool(row.speed and row.speed.timing.noisy),
        reference_ms=row.speed.timing.reference_ms if row.speed else None,
    )
