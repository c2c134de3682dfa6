"""The splits that rows learn from and are scored on, and what is stored about them."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from fbrt_bench.data.copies import find_copies
from fbrt_bench.data.holdout import Parts, hold_out
from fbrt_bench.data.images import count_deep
from fbrt_bench.data.locate import find_dataset, open_dataset
from fbrt_bench.data.official import identify
from fbrt_bench.data.split import Dataset, Split
from fbrt_bench.errors import AbsentDataError, BadInputError
from fbrt_bench.spec.settings import GroupBy, Settings
from fbrt_bench.spec.suite import DataReference, Suite, Variant
from fbrt_bench.store.records import SplitFacts


class Datasets:
    """Datasets and their splits, each read once for a command."""

    def __init__(self) -> None:
        self._datasets: dict[DataReference, Dataset | None] = {}
        self._splits: dict[tuple[DataReference, str], Split] = {}
        self._divided: dict[tuple[Split, float, GroupBy], Parts] = {}
        self._without_copies: dict[tuple[Split, Split], Split] = {}
        self._contents: dict[object, dict[str, object]] = {}
        self._described: dict[object, dict[str, Any]] = {}

    def find(self, data: DataReference) -> Dataset | None:
        """Return the dataset that a suite refers to, or None for a path that holds none."""
        if data not in self._datasets:
            self._datasets[data] = find_dataset(data)
        return self._datasets[data]

    def dataset(self, data: DataReference) -> Dataset:
        """Return the dataset that a suite refers to, and refuse a path that holds none."""
        return self.find(data) or open_dataset(data)

    def cost_classes(self, suite: Suite) -> int:
        """Return the number of classes behind a suite's cost and speed."""
        if suite.cost_classes and not self.find(suite.cost_data):
            return suite.cost_classes
        return len(self.dataset(suite.cost_data).classes)

    def split(self, data: DataReference, name: str) -> Split | None:
        """Return a split of the dataset, or None if the dataset is not on this machine."""
        dataset = self.dataset(data)
        if dataset.readers and (data, name) not in self._splits:
            self._splits[data, name] = dataset.read_split(name)
        return self._splits.get((data, name))

    def for_training(self, data: DataReference, settings: Settings) -> Split | None:
        """Return a row's training split, without copies of the images that the row is scored on."""
        split = self.split(data, settings.train.split or self.dataset(data).train_split)
        if split and settings.train.holdout:
            split = self._parts(data, split, settings).train
        if not (split and (scored := self.for_scoring(data, settings))):
            return split
        if (split, scored) not in self._without_copies:
            self._without_copies[split, scored] = _without_copies(self.dataset(data), split, scored)
        return self._without_copies[split, scored]

    def for_calibration(self, data: DataReference, variant: Variant) -> Split | None:
        """What a row in INT8 is calibrated on: training images, and never the scored ones."""
        if variant.settings.speed.precision != "int8":
            return None
        split, scored = (
            read(data, variant.settings) for read in (self.for_training, self.for_scoring)
        )
        if split and scored and split.pictures.digest == scored.pictures.digest:
            raise BadInputError(
                f"Row '{variant.name}': int8 would be calibrated on the images that it is scored "
                "on. Score another split."
            )
        return split

    def for_scoring(self, data: DataReference, settings: Settings) -> Split | None:
        """Return the split that a row is scored on. A holdout never reads the reported split."""
        if not settings.train.holdout:
            return self.split(data, settings.eval.split or self.dataset(data).eval_split)
        split = self.split(data, settings.train.split or self.dataset(data).train_split)
        return split and self._parts(data, split, settings).eval

    def describe(self, data: DataReference, variant: Variant) -> dict[str, Any]:
        """Return the `dataset`, `title` and `splits` of a manifest entry for a row's accuracy."""
        learns = variant.trained or variant.settings.speed.precision == "int8"
        train = self.for_training(data, variant.settings) if learns else None
        key = train, self.for_scoring(data, variant.settings), variant.has_network, data
        if key not in self._described:
            splits = {role: s for role, s in zip(("train", "eval"), key[:2], strict=True) if s}
            self._described[key] = describe(self.dataset(data), splits, variant.has_network)
        return self._described[key]

    def contents(self, data: DataReference, variant: Variant, role: str) -> dict[str, object]:
        """Return the digests that identify a split, for those of its files that are present."""
        settings = variant.settings
        key = (
            data,
            role,
            variant.has_network,
            settings.train.split,
            settings.eval.split,
            settings.train.holdout,
        )
        if (asked := (*key, settings.eval.group_by)) not in self._contents:
            found: dict[str, object] = {}
            read = self.for_training if role == "train" else self.for_scoring
            with suppress(AbsentDataError):
                if self.find(data) and (split := read(data, settings)):
                    found["digest"] = split.labels_digest
                    found["repeated"] = int(split.repeated.sum()) if role == "eval" else 0
                    found |= {"pictures": split.pictures.digest} if variant.has_network else {}
            self._contents[asked] = found
        return self._contents[asked]

    def _parts(self, data: DataReference, split: Split, settings: Settings) -> Parts:
        key = split, settings.train.holdout, settings.eval.group_by
        if key not in self._divided:
            self._divided[key] = hold_out(self.dataset(data), *key)
        return self._divided[key]


def _without_copies(dataset: Dataset, split: Split, scored: Split) -> Split:
    """Drop copies of scored images, unless the split is official or would have no objects left."""
    if identify(dataset, [split, scored]).name != "custom" or split is scored:
        return split
    if split.pictures.digest == scored.pictures.digest:
        return split
    copies = np.unique(find_copies(scored, split)[:, 1])
    if not len(copies):
        return split
    rest = split.part(np.setdiff1d(np.arange(len(split)), copies), split.name)
    if not len(rest.objects):
        return replace(split, copies_kept=len(copies))
    return replace(rest, copies_left_out=len(copies))


def describe(dataset: Dataset, splits: dict[str, Split], pictures: bool) -> dict[str, Any]:
    """Name a dataset by its contents, and give the facts of its splits by role."""
    dataset = identify(dataset, list(splits.values()))
    usual = {"train": dataset.train_split, "eval": dataset.eval_split}
    facts = {
        role: SplitFacts(
            name=split.name,
            usual=split.name == usual[role],
            digest=split.labels_digest,
            pictures=split.pictures.digest if pictures else None,
            images=len(split),
            boxes=len(split.objects),
            complete=dataset.is_complete(split),
            upright=split.upright,
            deep=count_deep(split) if pictures else 0,
            repeated=int(split.repeated.sum()) if role == "eval" else 0,
            copies_left_out=split.copies_left_out,
            copies_kept=split.copies_kept,
        )
        for role, split in splits.items()
    }
    return {"dataset": dataset.name, "title": dataset.title, "splits": facts}
