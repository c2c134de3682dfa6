"""Timing all of a suite's networks in one session."""

import secrets
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fbrt_bench.data.cache import ImageCache
from fbrt_bench.data.split import Pixels
from fbrt_bench.files import digest
from fbrt_bench.progress import Update
from fbrt_bench.runner.jobs.base import Job, JobContext
from fbrt_bench.runner.jobs.predict import PredictJob
from fbrt_bench.runner.run import Run
from fbrt_bench.spec.execution import Step
from fbrt_bench.spec.suite import Variant
from fbrt_bench.store import keys
from fbrt_bench.store.records import Speed, Timing
from fbrt_bench.store.revisions import revised

if TYPE_CHECKING:
    from fbrt_bench.measure.speed import Subject
    from fbrt_bench.runner.executors.in_worker import WorkerContext
    from fbrt_bench.runner.plan import Plan, RowPlan

_HELD = 64  # images that are timed on, if they cannot come from the cache


@dataclass(frozen=True, eq=False)
class TimeJob(Job):
    """Times all rows. Decoding and NMS are included if every row has weights and real images."""

    suite: str
    first_runs: dict["RowPlan", Run | None]
    """Each row, with the run whose weights it is timed with if the suite has real images."""
    _keys: dict["RowPlan", str] = field(default_factory=dict)
    """The keys that `is_stored` last looked for."""

    RECORD = Speed
    STAGES = ("data", "network", "training", "prediction", "timing")
    USES_WEIGHTS = ALONE = True

    @classmethod
    def for_plan(cls, plan: "Plan") -> Iterator[tuple["RowPlan", int | None, Job]]:
        rows = [row for row in plan.rows if row.variant.has("speed")]
        real = not plan.suite.stand_in and plan.dataset.readers
        runs = {row: plan.runs(row)[0] if real else None for row in rows}
        for job in [cls(row, plan.suite.name, runs) for row in rows[:1]]:
            yield from ((row, None, job) for row in rows)

    @classmethod
    def asked(cls, variant: Variant, seed: int | None) -> list[object]:
        batch = [size] if (size := variant.settings.speed.batch) > 1 else []
        return [variant.cost_imgsz, *variant.settings_behind_accuracy, None, *batch]

    @cached_property
    def key(self) -> str:
        asked = [[row.workload, self.asked(row.variant, None)] for row in self.rows]
        runs = [run and run.predictions_key(run.origin_key) for run in self.first_runs.values()]
        return digest(asked, runs, [row.variant.settings.speed.runtime for row in self.rows])

    @property
    def label(self) -> str:
        return f"The timing of {self.suite}"

    @property
    def rows(self) -> list["RowPlan"]:
        return list(self.first_runs)

    def may_change_after(self, keys: Collection[str]) -> bool:
        return any(run and run.origin_key in keys for run in self.first_runs.values())

    def progress(self) -> tuple[str, int, int]:
        return f"{self.suite}: timing", Timing.ROUNDS, 0

    def tries_graphs(self, step: Step) -> bool:
        return step != "eager" and any(
            r.variant.settings.speed.runtime == "auto" for r in self.rows
        )

    def is_stored(self, context: JobContext) -> bool:
        return self._choose(context)[1]

    def entry(self, context: JobContext, row: "RowPlan") -> dict[str, Any]:
        run, key = self.first_runs[row], self._keys[row]
        data = run.data if run and key != _key(context, row) else row.data
        return data | {"key": key, "runtime": row.variant.settings.speed.runtime}

    def run(self, context: JobContext, worker: "WorkerContext") -> None:
        from fbrt_bench.measure import speed

        end_to_end = self._choose(context)[0]
        rows = {key: row for row, key in self._keys.items()}

        # Rows get only what every row can get, so one that cannot be replayed makes all eager.
        automatic = (
            "cudagraph" if worker.device.type == "cuda" and worker.step != "eager" else "eager"
        )
        subjects = [self._subject(r, context, worker, end_to_end, automatic) for r in rows.values()]
        with worker.timing_lock.exclusive():
            timings = speed.time_together(subjects, lambda: worker.report(Update(advanced=1)))
        session = f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{secrets.token_hex(2)}"
        for (key, row), subject, measured in zip(rows.items(), subjects, timings, strict=True):
            record = Speed(
                session=session,
                end_to_end=end_to_end,
                imgsz=row.variant.cost_imgsz,
                runtime=subject.predictor.forward.name,
                batch=subject.batch,
                precision=subject.predictor.precision,
                size=subject.predictor.framing.fixed,
                own_nms=subject.predictor.network.has_own_nms,
                tile=row.variant.settings.eval.tile,
                timing=measured,
                provenance=worker.provenance(),
            )
            context.store.put_timing(key, record)

    def _choose(self, context: JobContext) -> tuple[bool, bool]:
        """Set `_keys`. Return whether the timings include NMS, and whether they are stored."""

        def stored(predictions: dict["RowPlan", str]) -> bool:
            self._keys.update({row: _key(context, row, predictions.get(row)) for row in self.rows})
            return all(context.store.best_session([[key] for key in self._keys.values()]))

        runs = [run for run in self.first_runs.values() if run]
        found = {r.row: r.predictions_key(w) for r in runs if (w := r.weights(context.trainings))}
        if len(found) == len(self.first_runs):
            is_stored = stored(found)
            if is_stored or all(run.weights_file(context.trainings) for run in runs):
                return True, is_stored
        return False, stored({})

    def _subject(
        self, row: "RowPlan", context: JobContext, worker: "WorkerContext", real: bool, auto: str
    ) -> "Subject":
        from fbrt_bench.detectors import registry
        from fbrt_bench.detectors.rows import load_row
        from fbrt_bench.inference.predictor import Predictor
        from fbrt_bench.measure.speed import Subject, TiledSubject
        from fbrt_bench.models.patches import Patches

        variant, run = row.variant, self.first_runs[row]
        settings, imgsz, split = (
            variant.settings,
            variant.cost_imgsz,
            run.eval_split if real and run else None,
        )
        runtime = auto if settings.speed.runtime == "auto" else None
        with (patches := Patches()).recorded(settings.model):
            if run and split:
                predictor = PredictJob(row, run).load(context, worker, runtime)[1]
            else:  # untrained scores mean nothing, so a lean runtime finds every cell's box
                settings = settings.model_copy(
                    update={"eval": settings.eval.model_copy(update={"conf": 0})}
                )
                network = (
                    load_row(variant, variant.file).detector
                    if variant.onnx and variant.file
                    else registry.untrained(settings.model, row.classes)
                )
                predictor = Predictor(network, settings, 0, worker.device, runtime=runtime)
        if row.tiled_split:
            return TiledSubject(predictor, imgsz, patches=patches, split=row.tiled_split)
        images: Sequence[Pixels] | ImageCache | None = ImageCache(split, imgsz) if split else None
        if split and not predictor.framing.is_plain:
            images = [predictor.framing.scale(split.pictures.read(i)) for i in split.spread(_HELD)]
        return Subject(predictor, imgsz, images, settings.speed.batch, patches)


def _key(context: JobContext, row: "RowPlan", predictions: str | None = None) -> str:
    settings, imgsz = row.variant.settings, row.variant.cost_imgsz
    key = keys.speed(settings, row.workload, imgsz, context.device, predictions)
    return revised(key, row.revisions, "prediction", "timing")
