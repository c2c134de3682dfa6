"""One training or file of a variant, and the keys of the results that come from it."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fbrt_bench.data.groups import Groups, group_images
from fbrt_bench.data.sampling import resolve_recipe, samples_in_epoch
from fbrt_bench.data.split import Dataset, Split
from fbrt_bench.errors import JobError
from fbrt_bench.files import digest, digest_path
from fbrt_bench.predictions.files import ReadPredictions
from fbrt_bench.scoring.protocols import Scorer, detections_to_keep, scorers
from fbrt_bench.spec.settings import Settings, TrainSettings
from fbrt_bench.store import keys
from fbrt_bench.store.folder import Store
from fbrt_bench.store.records import Training
from fbrt_bench.store.revisions import revised

if TYPE_CHECKING:
    from fbrt_bench.runner.plan import RowPlan


@dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    """One set of a row's weights or predictions."""

    row: "RowPlan"
    seed: int | None
    dataset: Dataset
    structure: str
    precision: str
    train_split: Split | None
    """None unless the row is trained and the dataset is here."""
    eval_split: Split | None
    """None if the dataset is missing."""
    calibration: Split | None = None
    """The images that INT8 is calibrated on."""
    given: ReadPredictions | None = None
    """The predictions of a scored row."""
    data: dict[str, Any] = field(default_factory=dict)
    """What a manifest entry says of the splits."""

    @property
    def settings(self) -> Settings:
        """The row's settings."""
        return self.row.variant.settings

    @property
    def label(self) -> str:
        """The run as messages name it."""
        return self.row.variant.name + ("" if self.seed is None else f", seed {self.seed}")

    @property
    def loaded(self) -> str | None:
        """The digest of the file that stands in for a training."""
        return self.row.file.digest if self.row.file and not self.row.variant.trained else None

    @property
    def origin_key(self) -> str:
        """Return the key of the weights' file or training, which is known before training."""
        return self.loaded or self.training_key

    def weights(self, trainings: Store) -> str | None:
        """Return the digest of the weights, if they are loaded or were trained."""
        training = None if self.loaded else trainings.get(Training, self.training_key)
        return training.weights if training else self.loaded

    def weights_file(self, trainings: Store) -> Path | None:
        """Return the weights' file, which a results folder that is kept in git does not have."""
        weights = self.weights(trainings)
        path = self.row.variant.file or (trainings.weights_path(weights) if weights else None)
        return path if path and path.exists() else None

    def checked(self, path: Path) -> Path:
        """Return the row's file, and raise if it has changed since the keys were made."""
        if not self.row.file or digest_path(path) != self.row.file.digest:
            raise JobError(f"{path} has changed since this command began. Run it again")
        return path

    @cached_property
    def recipe(self) -> TrainSettings:
        """The training's settings, with a number for any automatic crop."""
        train = self.settings.train
        return resolve_recipe(train, self.train_split) if self.train_split else train.reset("crop")

    @cached_property
    def samples(self) -> int:
        """The samples in an epoch of the training."""
        return samples_in_epoch(self.recipe, self.train_split) if self.train_split else 0

    @cached_property
    def keep(self) -> int:
        """Detections kept for each image."""
        split = self.eval_split
        return detections_to_keep(self.dataset, split, self.settings.eval) if split else 0

    @cached_property
    def scorers(self) -> dict[str, Scorer]:
        """The protocols that apply."""
        if not self.eval_split:
            return {}
        settings = self.settings.eval
        classless = bool(self.given and self.given.detections.classless)
        applicable = scorers(
            self.dataset, self.eval_split, settings, [settings.protocol], classless=classless
        )
        # A protocol's AP would be too low on fewer detections than its cap.
        return {
            name: scorer
            for name, scorer in applicable.items()
            if self.given or (scorer.max_dets or 0) <= self.keep
        }

    @cached_property
    def training_key(self) -> str:
        """The key of the training."""
        settings = self.settings
        data = settings.train.split or ""
        if split := self.train_split:
            ignored = settings.train.ignored_regions == "exclude" and split.unscored.digest
            data = digest(split.pictures.digest, split.classes, split.objects.digest, ignored)
        chosen_on = None
        if settings.train.checkpoint == "best" and self.eval_split:
            scoring = self.score_keys("")[settings.eval.protocol]
            chosen_on = digest(scoring, settings.eval.interval)
        key = keys.training(
            settings, self.structure, data, self.seed or 0, self.precision, chosen_on
        )
        key = revised(key, self.row.revisions, "data", "training")
        return keys.starting_from(key, self.row.file.digest) if self.row.file else key

    def predictions_key(self, weights: str) -> str:
        """The key of the predictions that the weights with this digest make."""
        if self.given:
            return self.given.detections.contents
        images = self.eval_split.pictures.digest if self.eval_split else ""
        return keys.predictions(weights, self.structure, images, self._inference)

    @cached_property
    def _inference(self) -> str:
        key = revised(
            keys.inference(self.settings, self.keep), self.row.revisions, "data", "prediction"
        )
        key = digest(key, self.calibration.pictures.digest) if self.calibration else key
        if self.calibration and self.row.variant.onnx:
            key = digest(key, keys.GRAPH_INT8_VERSION)
        return (
            digest(key, self.row.file.outputs) if self.row.file and self.row.file.outputs else key
        )

    def score_keys(self, weights: str) -> dict[str, str]:
        """The keys of those predictions' scores, by protocol."""
        predictions = revised(self.predictions_key(weights), self.row.revisions, "data", "scoring")
        split = self.eval_split.labels_digest if self.eval_split else ""
        return {
            name: keys.scores(predictions, split, name, scorer.max_dets, scorer.evaluator)
            for name, scorer in self.scorers.items()
        }

    @cached_property
    def evaluation(self) -> str:
        """Return a digest of the split and the settings that weights are scored with."""
        assert self.eval_split
        cap = self.scorers["coco"].max_dets if "coco" in self.scorers else None
        return digest(self.predictions_key(""), self.eval_split.labels_digest, cap)

    @cached_property
    def groups(self) -> Groups:
        """The units that resamples of the split are drawn in."""
        assert self.eval_split
        return group_images(self.dataset, self.eval_split, self.settings.eval.group_by)

    @cached_property
    def draws(self) -> str:
        """Return the key of the split's resamples."""
        return keys.draws(self.groups.unit, self.groups.of_image.tobytes())

    def curves_keys(self, weights: str) -> dict[str, str]:
        """The keys of the curves behind the scores, by protocol."""
        return {
            name: keys.curves(key, self.draws) for name, key in self.score_keys(weights).items()
        }
