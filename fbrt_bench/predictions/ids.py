"""Matching a file's images and classes to a split's. An uncertain match is an error."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import PureWindowsPath

import numpy as np

from fbrt_bench.data.known import UNSCORED_CLASSES, VISDRONE, plain
from fbrt_bench.data.split import NO_CLASS, Ints, Split
from fbrt_bench.errors import BadInputError
from fbrt_bench.predictions.fit import check_numbering
from fbrt_bench.scoring.detections import Detections
from fbrt_bench.spec.settings import ClassIds

UNLABELLED = -1
"""In place of an image's index, for a frame that the dataset has but did not label."""

Where = Callable[[int], str]


def image_finder(split: Split) -> Callable[[str], int | None]:
    """Return a function from an image's name, with any of its folders, to its index."""
    counts = Counter(split.stems)
    index = {stem: number for number, stem in enumerate(split.stems) if counts[stem] == 1}
    index = dict.fromkeys(split.unlabelled, UNLABELLED) | index

    def find(name: str) -> int | None:
        parts = name.replace("\\", "/").split("/")
        ends = ("/".join(parts[start:]) for start in range(len(parts)))
        spellings = (spelt for end in ends for spelt in (end, end.rpartition(".")[0]))
        return next((index[spelt] for spelt in spellings if spelt in index), None)

    return find


def unknown_image(where: str, name: object, split: Split) -> BadInputError:
    """The error for an image that cannot be found."""
    bare = PureWindowsPath(str(name)).name
    alike = [s for s in split.stems if s.rpartition("/")[2] in (bare, bare.rpartition(".")[0])]
    if len(alike) > 1:
        return BadInputError(
            f"{where}: several images are named {name!r}. Name it with its folder, as {alike[0]!r}."
        )
    return BadInputError(
        f"{where}: split '{split.name}' has no image {name!r} (its first is {split.stems[0]!r}). "
        "Give the data and the split that the predictions were made on."
    )


def class_schemes(split: Split) -> dict[ClassIds, Mapping[int, int]]:
    """Each way in which a file may number the classes: its ids, with the class of each."""
    own = split.category_ids or {label: label for label in range(len(split.classes))}
    every = [own[id_] for id_ in sorted(own)]  # tools count in the order of the ids
    labels = [label for label in every if label != NO_CLASS]
    schemes: dict[ClassIds, Mapping[int, int]] = {
        "from0": dict(enumerate(labels)),
        "from1": dict(enumerate(labels, start=1)),
    }
    if split.category_ids:
        schemes["dataset"] = split.category_ids
    if labels != every:
        schemes |= {"all0": dict(enumerate(every)), "all1": dict(enumerate(every, start=1))}
    return schemes


def submission_schemes(split: Split) -> dict[ClassIds, Mapping[int, int]]:
    """As `class_schemes`, but on VisDrone 1 is always its first class, and 0 and 11 may occur."""
    schemes = class_schemes(split)
    if split.classes != VISDRONE.classes:
        return schemes
    unscored = dict.fromkeys((0, len(split.classes) + 1), NO_CLASS)
    labels = range(len(split.classes))
    return {"from1": unscored | dict(enumerate(labels, start=1)), "from0": dict(enumerate(labels))}


def ids_by_label(scheme: Mapping[int, int], split: Split) -> Ints:
    """Invert a scheme, to get the id to write for each label."""
    by_label = {label: id_ for id_, label in scheme.items()}
    if missing := [name for label, name in enumerate(split.classes) if label not in by_label]:
        raise BadInputError(f"Split '{split.name}' has no id for '{missing[0]}'. Add the category.")
    return np.array([by_label[label] for label in range(len(split.classes))])


def match_classes(
    found: Detections,
    split: Split,
    schemes: Mapping[ClassIds, Mapping[int, int]],
    where: Where,
    chosen: Collection[ClassIds] = (),
) -> Detections:
    """Turn the class ids in `found.label` into labels, under the only chosen scheme that fits."""
    if unknown := [name for name in chosen if name not in schemes]:
        raise BadInputError(
            f"--class-ids {unknown[0]}: use {' or '.join(schemes)} with this dataset."
        )
    ids, (used, inverse) = found.label, np.unique(found.label, return_inverse=True)
    readings = {name: [schemes[name].get(i) for i in used.tolist()] for name in chosen or schemes}
    fitting = {name: labels for name, labels in readings.items() if None not in labels}
    if not fitting:
        known = {name: np.isin(ids, list(schemes[name])) for name in readings}
        best = max(known, key=lambda name: known[name].sum())
        row = int(np.argmin(known[best]))
        raise BadInputError(
            f"{where(row)}: there is no class {ids[row]}; the dataset's are "
            f"{_span(schemes[best])}. Give predictions that were made for this dataset's classes."
        )
    # A detector seldom has an output for a category that is no class. Only VisDrone's submissions
    # provide for one, and they count from 1.
    likely = {n: labels for n, labels in fitting.items() if NO_CLASS not in labels or n == "from1"}
    fitting = likely or fitting
    if len({tuple(labels) for labels in fitting.values()}) > 1:
        raise BadInputError(
            f"{where(0)}: the class ids ({_span(used.tolist())}) fit more than one numbering, and "
            f"a guess could shift every class. Pass --class-ids {' or '.join(fitting)} "
            "(`class_ids:` in a suite's row). Ultralytics counts from 0 in 8.0 and from 1 in 8.4."
        )
    name, labels = next(iter(fitting.items()))
    if len(found):
        others = {n: s for n, s in schemes.items() if set(used.tolist()) <= s.keys()}
        check_numbering(found, split, schemes[name], others, where(0))
    return replace(found, label=np.array(labels, np.int64)[inverse])


def match_names(names: Sequence[str], split: Split, where: Where) -> Ints:
    """Return the label of each class name. An unknown name is an error, and its id is not tried."""
    exact = {name: label for label, name in enumerate(split.classes)}
    loose = dict.fromkeys(UNSCORED_CLASSES, NO_CLASS) | {plain(k): v for k, v in exact.items()}
    labels = {name: exact.get(name, loose.get(plain(name))) for name in dict.fromkeys(names)}
    for name in (name for name, label in labels.items() if label is None):
        raise BadInputError(
            f"{where(names.index(name))}: the dataset has no class '{name}'. Give predictions for "
            "its classes, or go by their ids with --class-ids (`class_ids:` in a suite's row)."
        )
    return np.array([labels[name] for name in names], np.int64)


def _span(ids: Sequence[int] | Mapping[int, int]) -> str:
    return f"{min(ids)} to {max(ids)}"
