"""One module for each layout of a dataset on disk.

Each module has `open_path(path)`, which returns the dataset at that path, or None if the path has
another layout. No module follows a link out of the dataset to find labels or other splits.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path, PurePath

from fbrt_bench.data.split import Dataset
from fbrt_bench.errors import BadInputError

SPLIT_WORD = re.compile(
    r"(?<![a-z])(trainval|train(?:ing)?|test-dev|test(?:ing)?|val(?:idation|idate|id)?)(?![a-z])"
)


def subfolders(path: Path) -> list[Path]:
    """The readable folders in a folder, without hidden ones and `__MACOSX`."""
    folders = (child for child in path.glob("[!._]*") if child.is_dir())
    return sorted(folder for folder in folders if os.access(folder, os.R_OK | os.X_OK))


def absolute(path: Path) -> Path:
    """Return a path from the root, without following links."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def split_name(word: str) -> str:
    """Return our name for a split, such as `val` for `Validation`. Any other word stays."""
    if not SPLIT_WORD.fullmatch(word.lower()):
        return word
    return "val" if word.lower().startswith("val") else word.lower().removesuffix("ing")


def by_split(places: Sequence[Path], name_of: Callable[[Path], str]) -> dict[str, Path]:
    """Name each split's file or folder. A single split with an unusual name is called `val`."""
    found: dict[str, Path] = {}
    for place in places:
        name = split_name(name_of(place))
        name = name if len(places) > 1 or SPLIT_WORD.fullmatch(name) else "val"
        if found.setdefault(name, place) != place:
            raise BadInputError(
                f"{place.parent}: both {found[name].name} and {place.name} could be split "
                f"'{name}'. Rename one, or give one annotation file as the data."
            )
    return found


def with_usual_splits(dataset: Dataset, names: Collection[str]) -> Dataset:
    """Train on `train`, or else `trainval`. Score on the dataset's own split, `val` or `test`."""
    scored = (name for name in (dataset.eval_split, "val", "test") if name in names)
    train = next((n for n in (dataset.train_split, "train", "trainval") if n in names), "train")
    return replace(dataset, train_split=train, eval_split=next(scored, "val"))


def unique_names(paths: Sequence[PurePath]) -> tuple[str, ...]:
    """Name images by their stems, with as many of their folders as it takes to tell them apart."""
    names = [path.stem for path in paths]
    for folders in range(1, 10):
        if len(counts := Counter(names)) == len(names):
            break
        for index in (index for index, name in enumerate(names) if counts[name] > 1):
            names[index] = "/".join([*paths[index].parts[:-1][-folders:], paths[index].stem])
    counts = Counter(names)
    return tuple(n if counts[n] == 1 else path.name for n, path in zip(names, paths, strict=True))
