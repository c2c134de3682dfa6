"""A suite's stored records, gathered by row."""

import statistics
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import cast

from fbrt_bench.report.conditions import Conditions, build_conditions
from fbrt_bench.report.recall import RowEntries
from fbrt_bench.report.statistics import Difference, Sample, compare, deviation
from fbrt_bench.runner.jobs.base import job_class, request_for
from fbrt_bench.scoring.bootstrap import Resampled
from fbrt_bench.scoring.confusion import Confusion
from fbrt_bench.spec.metrics import ACCURACY, MAIN_METRICS, METRICS, Measure, Metric, metric_of
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.run_folder import LoggedRun, read_run
from fbrt_bench.spec.settings import TrainSettings
from fbrt_bench.spec.suite import Suite, Variant
from fbrt_bench.store import epoch_log, job_status
from fbrt_bench.store.folder import Store
from fbrt_bench.store.packing import unpack
from fbrt_bench.store.records import (
    Analysis,
    Cost,
    Curves,
    JobStatus,
    ManifestEntry,
    Predictions,
    Record,
    Scores,
    Speed,
    Training,
)
from fbrt_bench.store.revisions import DEPENDENCIES


@dataclass(frozen=True, kw_only=True)
class SeedResult:
    """The accuracy of one set of weights."""

    seed: int | None
    entry: ManifestEntry
    scores: dict[str, Scores]
    curves: Curves | None
    """Under the row's protocol."""
    predictions: Predictions | None
    training: Training | None
    weights: Path | None
    logged: LoggedRun | None = None
    """What the Ultralytics run folder of its weights says."""
    read_analysis: Callable[[], Analysis | None] = lambda: None

    @cached_property
    def analysis(self) -> Analysis | None:
        """Its errors, unless it was scored by an earlier version or has no classes."""
        found = self.read_analysis()
        return found if found and found.errors else None


@dataclass(frozen=True, kw_only=True, repr=False)
class RowResult:
    """What is measured of one row."""

    variant: Variant
    records: Mapping[Measure, Record]
    """By measure, for the measures that have one record for each row."""
    runs: list[SeedResult]
    revisions: Mapping[str, str] = field(default_factory=dict)
    """See `store.revisions`."""
    note: str | None = None
    """Why stored accuracy is left out."""
    failures: Mapping[int | None, JobStatus] = field(default_factory=dict)
    """By seed, for the seeds that have no result."""
    unfinished: Mapping[int | None, LoggedRun] = field(default_factory=dict)
    """By seed: the epochs so far of a training that has no result."""

    def __repr__(self) -> str:
        figures = (f"{k}={v:g}" for k in MAIN_METRICS if (v := self.value(k)) is not None)
        return f"RowResult({', '.join([repr(self.variant.name), *figures])})"

    @property
    def cost(self) -> Cost | None:
        """The record of its params and GFLOPs."""
        return cast(Cost | None, self.records.get("cost"))

    @property
    def speed(self) -> Speed | None:
        """The record of its timing."""
        return cast(Speed | None, self.records.get("speed"))

    @property
    def protocol(self) -> str:
        """The protocol that the row is shown under."""
        return self.variant.settings.eval.protocol

    @property
    def labels(self) -> str | None:
        """Return the digest of the split that the row was scored on."""
        return self.runs[0].entry.splits["eval"].digest if self.runs else None

    @cached_property
    def published(self) -> dict[str, float]:
        """The row's published figures, by metric."""
        return self.variant.published.figures() if self.variant.published else {}

    @cached_property
    def conditions(self) -> Conditions:
        """The conditions that were in effect for the row's measurements."""
        return build_conditions(self)

    @cached_property
    def actual_settings(self) -> dict[str, object]:
        """The row's settings by dotted key, corrected where a file or the data overruled them."""
        actual = self.conditions.get_actual_settings()
        return {
            key: actual.get(key, value)
            for key, value in self.variant.shown_settings().items()
            if actual.get(key, True) is not None
        }

    @cached_property
    def settings_in_effect(self) -> dict[str, object]:
        """Like `actual_settings`, with the values that `auto` and null took."""
        train = self.variant.settings.train
        known: dict[str, object] = {"train.ema": "growing", "train.zoom": train.zoom_range}
        known["eval.every"] = self.variant.settings.eval.every or "never"
        known |= dict.fromkeys(("train.split", "eval.split", "eval.max_dets"), "the dataset's")
        if train.batch != "auto" or not (train.crop == "auto" or train.batch_growth):
            known["train.batch"] = train.batch_size
        known |= self.conditions.get_resolved_settings()
        known["train.nominal_batch"] = known.get("train.batch", "auto")
        # Only `coco` takes eval.max_dets, so the cap is always the protocol's.
        settings = self.actual_settings | ({"eval.max_dets": None} if self.runs else {})
        return {k: known.get(k, v) if v in (None, "auto") else v for k, v in settings.items()}

    def value(self, key: str, protocol: str | None = None) -> float | None:
        """A measured metric; accuracy as the mean over seeds."""
        if key in METRICS and key not in ACCURACY:
            record = self.records.get(METRICS[key].measure)
            return METRICS[key].read(record) if record else None
        values = self._by_seed(key, protocol)
        return statistics.fmean(values) if values else None

    def deviation(self, key: str, protocol: str | None = None) -> float | None:
        """An accuracy metric's sample standard deviation over two or more seeds."""
        values = self._by_seed(key, protocol)
        return deviation(values) if len(values) > 1 else None

    def by_class(self) -> dict[str, float | None]:
        """Each class's AP, as the mean over seeds."""
        seeds = [run.scores[self.protocol].classes for run in self.runs]
        found = {
            name: [ap for classes in seeds if (ap := classes[name]["ap"]) is not None]
            for name in (seeds[0] if seeds else ())
        }
        return {name: statistics.fmean(aps) if aps else None for name, aps in found.items()}

    @property
    def threshold(self) -> float | None:
        """The score at which F1 is best, as the mean over seeds."""
        found = [t for run in self.runs if (t := run.scores[self.protocol].threshold) is not None]
        return statistics.fmean(found) if found else None

    @property
    def analyses(self) -> list[Analysis]:
        """The errors of all seeds, or of none."""
        found = [run.analysis for run in self.runs if run.analysis]
        return found if len(found) == len(self.runs) else []

    def errors(self) -> dict[str, float] | None:
        """The AP50 that is lost to each kind of error, as the mean over seeds."""
        seeds = [analysis.errors for analysis in self.analyses]
        return {k: statistics.fmean(own[k] for own in seeds) for k in seeds[0]} if seeds else None

    def confusion(self) -> Confusion | None:
        """The confusion matrix, summed over seeds."""
        cells = [cell for analysis in self.analyses for cell in analysis.confusion]
        return (
            Confusion(list(self.runs[0].scores["coco"].classes), cells) if self.analyses else None
        )

    def samples(self, key: str, draws: str | None) -> dict[int | None, Sample]:
        """By seed: an accuracy metric, with its resamples if they are of these draws."""
        samples = {}
        for run in self.runs:
            curves, resampled = run.curves, None
            if curves and curves.draws == draws and key in curves.resamples:
                resampled = Resampled(unpack(curves.resamples[key]), unpack(curves.left_out[key]))
            if (value := run.scores[self.protocol].values.get(key)) is not None:
                samples[run.seed] = Sample(value, resampled)
        return samples

    def _by_seed(self, key: str, protocol: str | None) -> list[float]:
        """Empty unless every seed has the metric, as one that an earlier version scored may not."""
        if not (metric := metric_of(key)) or metric.measure != "accuracy":
            return []
        scores = (run.scores.get(protocol or self.protocol) for run in self.runs)
        found = [value for s in scores if s and (value := metric.read(s)) is not None]
        return found if len(found) == len(self.runs) else []


@dataclass(frozen=True, kw_only=True, repr=False)
class Results:
    """One suite's table, before it is given a format."""

    suite: Suite
    measures: Collection[Measure]
    rows: list[RowResult]

    @cached_property
    def columns(self) -> list[str]:
        """The suite's columns of the measures that were asked for; if none are, the usual ones."""
        columns = self.suite.columns
        if not any((metric := metric_of(k)) and metric.measure in self.measures for k in columns):
            columns += MAIN_METRICS
        return [k for k in columns if not (own := metric_of(k)) or own.measure in self.measures]

    @cached_property
    def metrics(self) -> list[Metric]:
        """Those of the columns that are measured."""
        return list(filter(None, map(metric_of, self.columns)))

    @cached_property
    def judged(self) -> str | None:
        """The column whose difference from the baseline a table shows."""
        return next((key for key in self.columns if key in ACCURACY), None)

    @cached_property
    def seed_counts(self) -> set[int]:
        """The numbers of seeds that the scored rows have."""
        return {len(row.runs) for row in self.rows if row.runs}

    def __repr__(self) -> str:
        return f"Results({self.suite.name!r}, {self.rows})"

    @cached_property
    def baseline(self) -> RowResult | None:
        """The row that differences are taken from."""
        return next((row for row in self.rows if row.variant.name == self.suite.baseline), None)

    def delta(self, row: RowResult, key: str) -> float | None:
        """A row's figure less the baseline's; for accuracy, only on one split and protocol."""
        base = self.baseline
        if base is None or row is base:
            return None
        alike = key not in ACCURACY or self._scored_alike(row)
        ours, theirs = row.value(key), base.value(key)
        return ours - theirs if alike and ours is not None and theirs is not None else None

    def difference(self, row: RowResult, key: str) -> Difference | None:
        """A delta in accuracy, with its interval and verdict."""
        if not (base := self.baseline) or key not in ACCURACY or self.delta(row, key) is None:
            return None
        if (asked := (row.variant.name, key)) not in self._differences:
            draws = curves.draws if (curves := base.runs[0].curves) else None
            sides = row.samples(key, draws), base.samples(key, draws)
            paired = row.variant.trained and base.variant.trained
            self._differences[asked] = compare(*sides, self.comparisons, paired=paired)
        return self._differences[asked]

    def differences(self) -> list[Difference | None]:
        """Each row's difference in the judged column."""
        return [self.difference(row, self.judged) for row in self.rows] if self.judged else []

    @cached_property
    def _differences(self) -> dict[tuple[str, str], Difference]:
        return {}

    @cached_property
    def comparisons(self) -> int:
        """How many rows can get a verdict. They share a metric's 5% chance of a wrong one."""
        rivals = [row for row in self.rows if row is not self.baseline and len(row.runs) > 1]
        return max(1, sum(map(self._scored_alike, rivals)))

    def _scored_alike(self, row: RowResult) -> bool:
        base = self.baseline
        return base is not None and (row.protocol, row.labels) == (base.protocol, base.labels)

    def like_published(self, row: RowResult, key: str) -> float | None:
        """A row's figure, if it was measured as the published one was."""
        published, measure = row.variant.published, METRICS[key].measure
        if measure == "accuracy":
            alike = self.shows_published_accuracy
            return row.value(key, published.protocol) if published and alike else None
        return row.value(key) if measure != "speed" or self.timed_as_published(row) else None

    def timed_as_published(self, row: RowResult) -> bool:
        """Whether a row was timed at batch 1, with NMS, on the device of the published FPS."""
        if not (speed := row.speed) or speed.batch > 1 or not speed.end_to_end:
            return False
        return self.suite.source.names(speed.provenance.device.name)

    def delta_published(self, row: RowResult, key: str) -> float | None:
        """That figure less the published one."""
        ours = self.like_published(row, key) if key in row.published else None
        return None if ours is None else ours - row.published[key]

    @cached_property
    def shows_published_accuracy(self) -> bool:
        """Whether published AP may stand here: only beside the paper's full data and recipe."""
        if self.suite.profile != "paper":
            return False
        return all(map(self._follows_paper, (row for row in self.rows if row.runs)))

    def _follows_paper(self, row: RowResult) -> bool:
        entry, settings = row.runs[0].entry, row.variant.settings
        same_data = self.suite.published_data in (entry.dataset, self.suite.data)
        if not same_data or not all(s.complete and s.usual for s in entry.splits.values()):
            return False
        recipe = settings.train.reset("split", "imgsz", "precision") == TrainSettings()
        recipe &= not (row.variant.init or row.revisions.keys() - {DEPENDENCIES})
        scoring = settings.eval.changed().keys() & {"conf", "iou"}
        # A row with no published AP is free to differ in its recipe; the footnotes say how.
        unpublished = not row.published.keys() & {"ap", "ap50", "ap75"}
        free = unpublished and not self.suite.overrides
        return not scoring and (recipe or free)


def gather(
    suite: Suite, measures: Collection[Measure], entries: Mapping[str, RowEntries], store: Store
) -> Results:
    """Read the records that the entries of a suite's rows lead to."""
    by_row = [entries.get(variant.name, RowEntries()) for variant in suite.variants]
    keys = [[e.key for e in row.found.get(("speed", None), ()) if e.key] for row in by_row]
    rows = []
    for variant, row, speed in zip(suite.variants, by_row, store.best_session(keys), strict=True):
        first = {asked: found[0] for asked, found in row.found.items() if found}
        for model in [entry.model for entry in first.values() if entry.model is not None][:1]:
            variant = variant.with_model(ModelSettings(**model))
        for imgsz in [entry.file_imgsz for entry in first.values() if entry.file_imgsz][:1]:
            variant = variant.with_file_imgsz(imgsz)
        records = {
            measure: speed
            if measure == "speed"
            else store.get(job_class(measure).RECORD, entry.key)
            for (measure, _), entry in first.items()
            if measure != "accuracy"
        }
        runs, failures, unfinished = [], {}, {}
        for seed in suite.seeds_of(variant) if "accuracy" in measures and not variant.cited else ():
            if entry := first.get(("accuracy", seed)):
                runs.append(_seed_result(store, variant, seed, entry))
                continue
            request = request_for("accuracy", variant, seed, row.revisions)
            if (status := job_status.find(store, request, suite.data)) and status.failure:
                failures[seed] = status
            if status and status.epochs_folder:
                folder, protocol = store.root / status.epochs_folder, variant.settings.eval.protocol
                unfinished[seed] = epoch_log.read_epochs(folder, protocol)
        rows.append(
            RowResult(
                variant=variant,
                records={measure: record for measure, record in records.items() if record},
                runs=[run for run in runs if variant.settings.eval.protocol in run.scores],
                revisions=row.revisions,
                note=row.note,
                failures=failures,
                unfinished={seed: logged for seed, logged in unfinished.items() if logged},
            )
        )
    return Results(suite=suite, measures=measures, rows=rows)


def _seed_result(
    store: Store, variant: Variant, seed: int | None, entry: ManifestEntry
) -> SeedResult:
    scores = {protocol: store.get(Scores, key) for protocol, key in entry.scores.items()}
    training = store.get(Training, entry.key)
    variant = variant.for_seed(seed)
    loaded = variant.file if variant.has_network else None
    return SeedResult(
        seed=seed,
        entry=entry,
        scores={protocol: record for protocol, record in scores.items() if record},
        curves=store.get(Curves, entry.curves.get(variant.settings.eval.protocol)),
        predictions=store.get(Predictions, entry.predictions),
        training=training,
        weights=store.weights_path(training.weights) if training else loaded,
        logged=read_run(variant.run_folder) if variant.run_folder else None,
        read_analysis=partial(store.get, Analysis, entry.analysis),
    )
