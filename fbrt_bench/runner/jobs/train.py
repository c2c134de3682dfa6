"""Training one seed of a row."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fbrt_bench.data.split import Split
from fbrt_bench.errors import BadInputError, MissingError
from fbrt_bench.files import remove
from fbrt_bench.progress import Update
from fbrt_bench.runner.jobs.base import Job, JobContext
from fbrt_bench.runner.run import Run
from fbrt_bench.scoring.curves import Values
from fbrt_bench.spec.execution import Step
from fbrt_bench.store import epoch_log
from fbrt_bench.store.records import Epoch, Training

if TYPE_CHECKING:
    from fbrt_bench.models.detector import Detector
    from fbrt_bench.runner.executors.in_worker import WorkerContext

_PASSES = 3  # forward, and backward for the inputs and for the weights


@dataclass(frozen=True, eq=False)
class TrainJob(Job):
    """A training, from its start or from its checkpoint."""

    of: Run

    RECORD = Training
    VERB = "train"
    USES_WEIGHTS = True

    @property
    def key(self) -> str:
        return self.of.training_key

    @property
    def label(self) -> str:
        return self.of.label

    def images(self) -> list[tuple[Split, int]]:
        return [(self.of.train_split, self.of.settings.train.imgsz)] if self.of.train_split else []

    def progress(self) -> tuple[str, int, int]:
        train = self.of.recipe
        return f"{self.label}: training", self.of.samples * train.epochs, _PASSES * train.side**2

    def tries_graphs(self, step: Step) -> bool:
        return step != "eager"

    def check(self, context: JobContext) -> None:
        has_bf16 = context.device.kind == "cpu" and not self.of.settings.model.has_library_recipe
        if self.of.precision == "bf16" and not has_bf16 and context.may_train:
            raise BadInputError(
                f"Row '{self.row.variant.name}': train.precision=bf16 needs a CPU and the trainer "
                "of fbrt-bench, not that of another library. Set it to auto."
            )
        if (
            self.of.precision == "amp"
            and not context.device.has_mixed_precision
            and context.may_train
        ):
            raise BadInputError(
                f"Row '{self.row.variant.name}': mixed precision needs CUDA, on a card other than "
                f"the GTX 16 series and T400 to T2000, and the device is {context.device}. Set "
                "train.precision to fp32."
            )

    def is_stored(self, context: JobContext) -> bool:
        return self.of.weights_file(context.trainings) is not None

    def run(self, context: JobContext, worker: "WorkerContext") -> None:
        if not context.may_train:
            raise MissingError("its weights are missing. Train it with `run`, or pass --retrain")
        self.check(context)  # a Slurm node's GPU is known only now
        from fbrt_bench.detectors import registry
        from fbrt_bench.detectors.files import serialize
        from fbrt_bench.detectors.initial import initialize
        from fbrt_bench.inference.predictor import Predictor
        from fbrt_bench.training.loop import Trainer
        from fbrt_bench.training.tensorboard import Events

        run, settings = self.of, self.of.settings
        assert run.train_split
        assert run.seed is not None
        images, checkpoint = run.samples, context.trainings.checkpoint_path(self.key)

        logged = epoch_log.folder_name(self.row.variant.name, run.seed, self.key)
        events = Events(context.store.root / logged)

        def resumed(epochs: int) -> None:
            message = f"{run.label}: resuming after epoch {epochs}"
            worker.report(Update(message=message, skipped=epochs * images, noted={"epoch": epochs}))

        def finished(epoch: Epoch) -> None:
            terms = "".join(f"{name} {value:.3f}, " for name, value in epoch.terms().items())
            title = f"{run.label}: epoch {epoch.epoch}/{settings.train.epochs}"
            unit = "crops" if settings.train.crop else "images"
            status = title, f"{terms}{images / epoch.seconds:.1f} {unit}/s"
            noted: dict[str, Any] = {"epoch": epoch.epoch, "epoch_seconds": epoch.seconds}
            noted |= {"loss": sum(epoch.terms().values()), "epochs_folder": logged}
            if epoch.scores:
                noted |= {"ap": epoch.scores[settings.eval.protocol]["ap"], "ap_epoch": epoch.epoch}
            worker.report(Update(status=status, noted=noted))

        def log(epochs: Sequence[Epoch]) -> None:
            epoch_log.write_epochs(context.store.root / logged, epochs)
            events.write(epochs)

        def evaluate(network: "Detector") -> dict[str, Values]:
            assert run.eval_split
            predictor = Predictor(network, settings, run.keep, worker.device, runtime="eager")
            found = predictor.predict_split(run.eval_split, lambda _: worker.advance(0))
            return {p: s.score(run.eval_split, found, None).values for p, s in run.scorers.items()}

        if not checkpoint.exists():
            worker.report(
                Update(noted={"epoch": 0} | dict.fromkeys(("loss", "ap", "epochs_folder")))
            )
        model, classes, init = settings.model, run.dataset.classes, self.row.variant.init
        start = init and run.checked(init)
        detector, transferred, decided = initialize(settings, run.train_split, run.seed, start)
        trainer = Trainer(
            settings=settings,
            split=run.train_split,
            seed=run.seed,
            device=worker.device,
            amp=run.precision == "amp",
            checkpoint=checkpoint,
            evaluate=evaluate,
            evaluation=run.evaluation,
            step=worker.step,
            on_images=worker.advance,
            on_resume=resumed,
            on_epoch=finished,
            on_history=log,
        )
        with closing(events):
            trained = registry.train(trainer, detector)
        weights = serialize(trained.network, model, classes, settings.train.imgsz)
        record = Training(
            model=model.changed(),
            train=settings.train.changed(),
            seed=run.seed,
            precision=run.precision,
            weights=context.trainings.put_weights(weights),
            reported_epoch=trained.reported_epoch,
            epochs=trained.epochs,
            library=model.library and f"{model.library.title} {model.library.version}",
            recipe=(trained.recipe or {}) | decided or None,
            transferred=transferred,
            provenance=worker.provenance(),
        )
        context.trainings.put(self.key, record)
        remove(context.store.redo_path(self.key))  # while it could still resume
        remove(checkpoint)
