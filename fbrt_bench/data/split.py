"""The one annotation type that every dataset is read into."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from fbrt_bench.data.problems import REPEATED, Problem, raise_errors, summarize_warnings
from fbrt_bench.errors import AbsentDataError, BadInputError
from fbrt_bench.files import digest, digest_bytes

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Pixels = NDArray[np.uint8]
"""RGB bytes (rows, columns, 3)."""

NO_CLASS = -1


@dataclass(frozen=True, kw_only=True, eq=False)
class Boxes:
    """Boxes on the images of a split."""

    xywh: Floats = field(default_factory=lambda: np.empty((0, 4)))
    """(n, 4): left, top, width and height in original pixels."""
    label: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """Index into the split's classes, or NO_CLASS."""
    image: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """Index into the split's images."""

    def __len__(self) -> int:
        return len(self.image)

    @property
    def xyxy(self) -> Floats:
        """(n, 4): left, top, right and bottom."""
        return np.hstack([self.xywh[:, :2], self.xywh[:, :2] + self.xywh[:, 2:]])

    @property
    def areas(self) -> Floats:
        """Width times height."""
        return self.xywh[:, 2] * self.xywh[:, 3]

    def starts(self, images: int) -> Ints:
        """If sorted by image: image i has the boxes from `starts[i]` up to `starts[i + 1]`."""
        return np.searchsorted(self.image, np.arange(images + 1))

    def take(self, rows: Mask | Ints | slice) -> Self:
        """Some of the boxes."""
        return replace(self, xywh=self.xywh[rows], label=self.label[rows], image=self.image[rows])

    def by_image(self) -> Self:
        """Sorted by image, and otherwise in their order."""
        in_order = (self.image[1:] >= self.image[:-1]).all()
        return self if in_order else self.take(np.argsort(self.image, kind="stable"))

    def joined(self, other: "Boxes") -> "Boxes":
        """These boxes, then the others."""
        return Boxes(
            xywh=np.concatenate([self.xywh, other.xywh]),
            label=np.concatenate([self.label, other.label]),
            image=np.concatenate([self.image, other.image]),
        )

    @cached_property
    def digest(self) -> str:
        """Return a digest of the boxes' values, whatever their format in the files."""
        return digest([digest_bytes(a.tobytes()) for a in (self.xywh, self.label, self.image)])


def named_levels(codes: Floats, names: Mapping[int, str]) -> NDArray[np.str_]:
    """Return an attribute's codes as text that sorts as they do, such as "1, partial"."""
    found, index = np.unique(codes, return_inverse=True)
    texts = [
        f"{code:g}, {names[code]}" if code in names else f"{code:g}" for code in found.tolist()
    ]
    return np.array(texts, np.str_)[index]


class Pictures(Protocol):
    """A split's images. Scoring rarely needs them."""

    @property
    def sizes(self) -> Ints:
        """(images, 2): width and height in pixels; zeros where they cannot be known."""

    @property
    def digest(self) -> str:
        """Return a digest of the images' contents. Raise if one is missing or unreadable."""

    def read(self, index: int) -> Pixels:
        """One image, upright."""


class SomePictures:
    """Some of a split's images."""

    def __init__(self, whole: Pictures, indices: Ints) -> None:
        self.whole, self.indices = whole, indices

    @cached_property
    def sizes(self) -> Ints:
        return self.whole.sizes[self.indices]

    @cached_property
    def digest(self) -> str:
        return digest(self.whole.digest, self.indices.tolist())

    def read(self, index: int) -> Pixels:
        return self.whole.read(int(self.indices[index]))


@dataclass(frozen=True, kw_only=True, eq=False)
class Split:
    """Labelled images. All boxes are sorted by image, and in file order within one."""

    name: str
    classes: tuple[str, ...]
    stems: tuple[str, ...]
    """Each image's file name without its suffix, and with its folder if another has that name."""
    pictures: Pictures
    objects: Boxes
    """What is trained on and scored."""
    regions: Boxes = field(default_factory=Boxes)
    """Areas that the annotators left out."""
    waived: Boxes = field(default_factory=Boxes)
    """VisDrone's objects of score 0, which only its own protocol looks at."""
    crowds: Boxes = field(default_factory=Boxes)
    """COCO's crowds and ignored objects."""
    areas: Floats | None = None
    """The objects' areas, where the annotations state them."""
    attributes: Mapping[str, NDArray[np.str_]] = field(default_factory=dict)
    """By name, such as `occlusion`: each object's level, where the annotations state them."""
    image_ids: tuple[int | str, ...] | None = None
    category_ids: Mapping[int, int] | None = None
    """The dataset's own class ids, each with its class."""
    unlabelled: tuple[str, ...] = ()
    """Stems of further images, which are neither trained on nor scored."""
    upright: bool = False
    """Whether polygons or rotated boxes were read as their upright bounding boxes."""
    copies_left_out: int = 0
    """How many images a training split has lost, because they are copies of scored ones."""
    copies_kept: int = 0
    """How many copies of scored images a training split keeps, because it has no other objects."""
    problems: Sequence[Problem] = ()
    place: Callable[[int], str] = "object {}".format
    """Returns the file and line of an object."""
    whole: "Split | None" = None
    """The dataset's split, if this is a part of it."""

    def __len__(self) -> int:
        return len(self.stems)

    def __getstate__(self) -> dict[str, object]:
        """Pickle without the fields that only messages use, which hold the files' whole text."""
        unneeded = ("place", "problems", "whole")
        return {name: value for name, value in vars(self).items() if name not in unneeded}

    def part(self, images: Ints, name: str) -> "Split":
        """Some of the images, given in rising order, with their boxes."""

        def own(boxes: Boxes) -> Boxes:
            kept = boxes.take(np.isin(boxes.image, images))
            return replace(kept, image=np.searchsorted(images, kept.image))

        rows = np.flatnonzero(np.isin(self.objects.image, images))
        return replace(
            self,
            name=name,
            stems=tuple(self.stems[image] for image in images),
            pictures=SomePictures(self.pictures, images),
            objects=own(self.objects),
            regions=own(self.regions),
            waived=own(self.waived),
            crowds=own(self.crowds),
            areas=None if self.areas is None else self.areas[rows],
            attributes={name: levels[rows] for name, levels in self.attributes.items()},
            image_ids=self.image_ids and tuple(self.image_ids[image] for image in images),
            place=lambda row: self.place(int(rows[row])),
            whole=self.whole or self,
        )

    def spread(self, most: int) -> list[int]:
        """Images spread evenly over those that have objects and a file."""
        usable = np.intersect1d(self.objects.image, np.flatnonzero(self.pictures.sizes.all(axis=1)))
        count = min(len(usable), most)
        return [int(usable[number * len(usable) // count]) for number in range(count)]

    def with_crowds(self) -> tuple[Boxes, Floats, Mask]:
        """COCO's ground truth: objects and then crowds, their areas, and which are crowds."""
        boxes = self.objects.joined(self.crowds)
        areas = self.objects.areas if self.areas is None else self.areas
        crowds = np.arange(len(boxes)) >= len(self.objects)
        return boxes, np.concatenate([areas, self.crowds.areas]), crowds

    @cached_property
    def repeated(self) -> Mask:
        """Whether each object repeats an earlier one of its image."""
        objects = self.objects
        rows = np.column_stack([objects.xywh, objects.label, objects.image])
        order = np.lexsort(rows.T)
        repeated = np.zeros(len(rows), bool)
        repeated[order[1:]] = (rows[order[1:]] == rows[order[:-1]]).all(axis=1)
        return repeated

    def notes(self, *, scored: bool) -> list[str]:
        """Return a line for each kind of warning, and for a scored split one on repeated boxes."""
        rows = np.flatnonzero(self.repeated).tolist() if scored else []
        repeats = [Problem(self.place(row), REPEATED, "warning") for row in rows]
        return summarize_warnings([*self.problems, *repeats])

    @cached_property
    def unscored(self) -> Boxes:
        """Every area that is annotated as neither object nor background."""
        return self.regions.joined(self.waived).joined(self.crowds).by_image()

    @cached_property
    def labels_digest(self) -> str:
        """Return a digest of everything that scoring reads."""
        kinds = (self.objects, self.regions, self.waived, self.crowds)
        areas = None if self.areas is None else digest_bytes(self.areas.tobytes())
        return digest(len(self), self.classes, [boxes.digest for boxes in kinds], areas)


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """A dataset, whose splits are read on demand."""

    name: str
    """The name that suites know it by; `custom` for anyone's own."""
    title: str
    classes: tuple[str, ...]
    protocols: tuple[str, ...] = ("coco", "yolov8", "ultralytics")
    """The protocols that results are stored under."""
    max_dets: int | None = None
    """`coco`'s customary cap on this dataset."""
    group: str | None = None
    """What the first part of an image's name stands for, such as `flight`, if images are frames."""
    train_split: str = "train"
    eval_split: str = "val"
    official_counts: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """Labelled images and objects of each complete, published split."""
    location: Path | None = None
    readers: Mapping[str, Callable[[], Split]] = field(default_factory=dict)
    """By split. Empty for a dataset that is known by name and is not on this machine."""
    own_title: str | None = None
    """The title to use if the data is not the known dataset. The default is from `location`."""
    notes: Sequence[Problem] = ()
    """Warnings about the dataset as a whole."""
    chosen_split: str | None = None
    """Set if `location` is that of one split."""

    def read_unchecked(self, name: str) -> Split:
        """A split with its problems, and without the rows that have errors."""
        if name not in self.readers:
            raise AbsentDataError(
                f"{self.location or self.title}: there is no split '{name}', only "
                f"{', '.join(self.readers)}. Add it, or name another: with train.split or "
                "eval.split in a suite, or with --split."
            )
        return self.readers[name]()

    def read_split(self, name: str) -> Split:
        """Read a split, and refuse it if it has errors."""
        split = self.read_unchecked(name)
        try:
            raise_errors(split.problems, "; `fbrt-bench data check` lists them")
            if not len(split.objects):
                raise BadInputError(f"{self.location}: split '{name}' has no objects. Use another.")
        except BadInputError as error:
            if split.pictures.sizes.any():
                raise
            raise AbsentDataError(str(error)) from error
        return split

    def is_complete(self, split: Split) -> bool | None:
        """Return whether a split comes from the complete official one, or None if there is none."""
        split = split.whole or split
        if split.name not in self.official_counts:
            return None
        return self.official_counts[split.name] == (len(split), len(split.objects))
