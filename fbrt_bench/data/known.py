"""The datasets that suites know by name, and the conventions that go with their classes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fbrt_bench.data.split import NO_CLASS, Dataset

VISDRONE = Dataset(
    name="visdrone",
    title="VisDrone2019-DET",
    classes=(
        *("pedestrian", "people", "bicycle", "car", "van"),
        *("truck", "tricycle", "awning-tricycle", "bus", "motor"),
    ),
    protocols=("coco", "visdrone", "yolov8", "ultralytics"),
    max_dets=500,
    group="flight",
    official_counts={"train": (6471, 343_205), "val": (548, 38_759), "test-dev": (1610, 75_102)},
)
UAVDT = Dataset(
    name="uavdt",
    title="UAVDT",
    classes=("car", "truck", "bus"),
    protocols=("coco", "uavdt", "yolov8", "ultralytics"),
    max_dets=500,
    group="sequence",
    eval_split="test",
    # Of the 24,143 training frames, the last 314 of M0207 have no labels.
    official_counts={"train": (23_829, 422_911), "test": (16_592, 375_884)},
)
AITOD = Dataset(
    name="aitod",
    title="AI-TOD",
    classes=(
        *("airplane", "bridge", "storage-tank", "ship"),
        *("swimming-pool", "vehicle", "person", "wind-mill"),
    ),
    protocols=("coco", "aitod", "yolov8", "ultralytics"),
    max_dets=1500,
    train_split="trainval",
    eval_split="test",
    official_counts={"trainval": (14_018, 353_004), "test": (14_018, 347_617)},
)
KNOWN = {dataset.name: dataset for dataset in (VISDRONE, UAVDT, AITOD)}

UNSCORED_CLASSES = frozenset({"ignoredregions", "ignoredregion", "ignored", "others", "other"})
"""VisDrone's categories 0 and 11, as conversions name them."""


_SIGNS = r"[+#<>=%]|(?<![^\W_])-(?=\d)|-$|(?<=\d)\.(?=\d)"


def plain(name: str) -> str:
    """A class name without its case and punctuation: `Storage tank` is `storage-tank`.

    Signs stay, so `tilt -30` is not `tilt 30`.
    """
    return "".join(re.findall(rf"[^\W_]|{_SIGNS}", name.casefold().strip())) or name


def labels_by_name(dataset: Dataset) -> dict[str, int]:
    """Return each class's label by its plain name. Categories that are not classes get NO_CLASS."""
    unscored = UNSCORED_CLASSES if dataset.name == VISDRONE.name else ()
    labels = {plain(name): label for label, name in enumerate(dataset.classes)}
    return dict.fromkeys(unscored, NO_CLASS) | labels


def describe(names: Sequence[str], location: Path) -> Dataset:
    """Return the known dataset that these classes suggest, which `official.identify` then checks.

    A conversion lacks the ignored regions, so it does not get the `visdrone` protocol.
    """
    found = {plain(name) for name in names}
    if found == set(map(plain, AITOD.classes)):
        return replace(AITOD, own_title=title_of(location))
    if found - UNSCORED_CLASSES == set(map(plain, VISDRONE.classes)):
        title = f"{VISDRONE.title}, converted"
        return replace(
            VISDRONE, title=title, protocols=Dataset.protocols, own_title=title_of(location)
        )
    return Dataset(name="custom", title=title_of(location), classes=tuple(names))


def title_of(location: Path) -> str:
    """Return the name that captions give to a user's own dataset: that of its folder."""
    folder = location.resolve().parent if location.is_file() else location.resolve()
    return folder.parent.name if folder.name == "annotations" else folder.name
