"""Scoring one set of predictions under every protocol that applies."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fbrt_bench.data.split import NO_CLASS
from fbrt_bench.files import digest
from fbrt_bench.progress import Update
from fbrt_bench.runner.jobs.base import Job, JobContext
from fbrt_bench.runner.jobs.predict import PredictJob
from fbrt_bench.runner.run import Run
from fbrt_bench.scoring.bootstrap import Bootstrap, Draws
from fbrt_bench.scoring.breakdown import diagnose
from fbrt_bench.spec.suite import Variant
from fbrt_bench.store import keys
from fbrt_bench.store.folder import require_whole
from fbrt_bench.store.packing import pack
from fbrt_bench.store.records import Analysis, Curves, Predictions, Scores

if TYPE_CHECKING:
    from fbrt_bench.runner.executors.in_worker import WorkerContext
    from fbrt_bench.runner.plan import Plan, RowPlan


@dataclass(frozen=True, eq=False)
class ScoreJob(Job):
    """Scores and resamples a run's predictions. This is the job of the `accuracy` measure."""

    of: Run

    RECORD = Scores
    VERB = "score"
    STAGES = ("data", "network", "training", "prediction", "scoring")
    USES_WEIGHTS = PER_SEED = True

    @classmethod
    def for_plan(cls, plan: "Plan") -> Iterator[tuple["RowPlan", int | None, Job]]:
        runs = (run for row in plan.rows for run in plan.runs(row))
        return ((run.row, run.seed, cls(run.row, run)) for run in runs)

    @classmethod
    def asked(cls, variant: Variant, seed: int | None) -> list[object]:
        return [*variant.settings_behind_accuracy, seed]

    @cached_property
    def key(self) -> str:
        return digest(self.of.predictions_key(self.of.origin_key), self.of.curves_keys(""))

    @property
    def label(self) -> str:
        return self.of.label

    @property
    def rows(self) -> list["RowPlan"]:
        return []

    def needs(self) -> list[Job]:
        return [PredictJob(self.row, self.of)] if self.row.variant.has_network else []

    def progress(self) -> tuple[str, int, int]:
        return f"{self.label}: scoring", 1, 0

    def is_stored(self, context: JobContext) -> bool:
        store, weights = context.store, self.of.weights(context.trainings)
        required = self.of.score_keys(weights or "")
        if self.of.settings.eval.protocol != "ultralytics":  # versions before 0.6 did not store it
            required.pop("ultralytics", None)
        if not weights or not all(store.has(Scores, key) for key in required.values()):
            return False
        curves = self.of.curves_keys(weights)
        if store.has(Analysis, keys.analysis(curves)) and all(
            store.has(Curves, k) for k in curves.values()
        ):
            return True
        # Those are worth scoring or predicting again, but never a new training.
        predicted = all(job.is_stored(context) for job in self.needs())
        return not (predicted or self.of.weights_file(context.trainings))

    def entry(self, context: JobContext, row: "RowPlan") -> dict[str, Any]:
        run, weights = self.of, self.of.weights(context.trainings)
        assert weights
        scores = {p: k for p, k in run.score_keys(weights).items() if context.store.has(Scores, k)}
        curves = {p: key for p, key in run.curves_keys(weights).items() if p in scores}
        return run.data | {
            "key": None if run.loaded else run.training_key,
            "scores": scores,
            "curves": curves,
            "analysis": keys.analysis(curves),
            "predictions": run.predictions_key(weights),
            "evaluation": run.evaluation,
            "kept_detections": None if run.given else run.keep,
            "min_score": run.given.detections.min_score if run.given else None,
        }

    def run(self, context: JobContext, worker: "WorkerContext") -> None:
        from fbrt_bench.predictions.arrays import read_stored

        run, split, weights = self.of, self.of.eval_split, self.of.weights(context.trainings)
        assert split
        assert weights
        path = context.store.arrays_path(key := run.predictions_key(weights))
        if record := context.store.get(Predictions, key):
            require_whole(path, record.arrays)
        detections = run.given.detections if run.given else read_stored(path)[0]
        draws, made = Draws(run.groups.of_image), worker.provenance()
        names = {NO_CLASS: "any class", **dict(enumerate(split.classes))}
        analysis = Analysis(provenance=made)
        for protocol, scorer in run.scorers.items():
            score = scorer.score_fully(split, detections, bootstrap := Bootstrap(draws))
            resampled = {key: v for key, v in bootstrap.values().items() if key in score.values}
            curves = Curves(
                draws=run.draws,
                unit=run.groups.unit,
                units=int(run.groups.of_image.max()) + 1,
                resamples={key: pack(values.drawn) for key, values in resampled.items()},
                left_out={key: pack(values.left_out) for key, values in resampled.items()},
                precision={names[c]: pack(curve) for c, curve in bootstrap.precision.items()},
                provenance=made,
            )
            figures: dict[str, Any] = vars(score)
            scores = Scores(protocol=protocol, max_dets=scorer.max_dets, provenance=made, **figures)
            context.store.put(run.curves_keys(weights)[protocol], curves)
            context.store.put(run.score_keys(weights)[protocol], scores)
            if protocol == run.settings.eval.protocol:
                worker.report(
                    Update(message=f"{run.label}: {protocol} AP {score.values['ap']:.1f}")
                )
            if protocol == "coco" and scorer.max_dets:
                found = diagnose(split, detections, scorer.max_dets, score.threshold)
                fields: dict[str, Any] = found._asdict() | {"confusion": found.confusion.cells}
                analysis = Analysis(provenance=made, **fields)
        context.store.put(keys.analysis(run.curves_keys(weights)), analysis)
