"""Running one set of weights on the split that they are scored on."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from fbrt_bench.data.split import Split
from fbrt_bench.files import digest_bytes, write_atomically
from fbrt_bench.runner.jobs.base import Job, JobContext
from fbrt_bench.runner.jobs.train import TrainJob
from fbrt_bench.runner.run import Run
from fbrt_bench.store.folder import require_whole
from fbrt_bench.store.records import Predictions

if TYPE_CHECKING:
    from fbrt_bench.detectors.weights import Loaded
    from fbrt_bench.inference.predictor import Predictor
    from fbrt_bench.runner.executors.in_worker import WorkerContext


@dataclass(frozen=True, eq=False)
class PredictJob(Job):
    """Predicts on a split. The key needs the weights' digest, which only training gives."""

    of: Run

    RECORD = Predictions
    VERB = "predict"
    USES_WEIGHTS = True

    @property
    def key(self) -> str:
        return self.of.predictions_key(self.of.origin_key)

    @property
    def label(self) -> str:
        return self.of.label

    def needs(self) -> list[Job]:
        return [TrainJob(self.row, self.of)] if self.row.variant.trained else []

    def images(self) -> list[tuple[Split, int]]:
        split, settings = self.of.eval_split, self.of.settings
        return [(split, settings.eval_imgsz)] if split and not settings.eval.tile else []

    def progress(self) -> tuple[str, int, int]:
        pixels = self.of.settings.eval_imgsz**2
        return f"{self.label}: predicting", len(self.of.eval_split or ()), pixels

    def is_stored(self, context: JobContext) -> bool:
        if not (weights := self.of.weights(context.trainings)):
            return False
        key = self.of.predictions_key(weights)
        return context.store.has(Predictions, key) and context.store.arrays_path(key).exists()

    def run(self, context: JobContext, worker: "WorkerContext") -> None:
        from fbrt_bench.predictions import arrays

        split, weights = self.of.eval_split, self.of.weights(context.trainings)
        assert split
        assert weights
        loaded, predictor = self.load(context, worker)
        found = predictor.predict_split(split, worker.advance)
        key, content = self.of.predictions_key(weights), arrays.to_bytes(found, split)
        write_atomically(context.store.arrays_path(key), content)
        record = Predictions(
            weights=weights,
            detections=len(found),
            nms=predictor.network.needs_nms,
            own_nms=loaded.detector.has_own_nms,
            frame=predictor.framing.kind,
            size=predictor.framing.fixed,
            precision=predictor.precision
            if predictor.precision != self.of.settings.speed.precision
            else None,
            arrays=digest_bytes(content),
            runtime=predictor.forward.name,
            classes_assumed=not loaded.named,
            provenance=worker.provenance(),
        )
        context.store.put(key, record)

    def load(
        self, context: JobContext, worker: "WorkerContext", runtime: str | None = None
    ) -> tuple["Loaded", "Predictor"]:
        """Load the weights, and make them ready to predict."""
        from fbrt_bench.detectors.rows import load_row
        from fbrt_bench.inference.predictor import Predictor

        run, path = self.of, self.of.weights_file(context.trainings)
        assert path
        path = run.checked(path) if run.loaded else require_whole(path, path.stem)
        loaded = load_row(self.row.variant, path, run.dataset.classes)
        arguments = loaded.detector, run.settings, run.keep, worker.device
        outputs, stretched = self.row.file and self.row.file.outputs, loaded.stretched
        return loaded, Predictor(
            *arguments,
            outputs=outputs,
            stretched=stretched,
            runtime=runtime,
            calibration=run.calibration,
        )
