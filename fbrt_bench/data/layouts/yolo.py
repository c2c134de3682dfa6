"""YOLO's layout: a YAML file, and for each image under `images/` a file under `labels/`."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fbrt_bench.data.layouts import SPLIT_WORD, absolute, split_name
from fbrt_bench.data.layouts.places import as_path, find_place
from fbrt_bench.data.layouts.yolo_labels import open_labels
from fbrt_bench.data.problems import Problem
from fbrt_bench.data.split import Dataset
from fbrt_bench.errors import BadInputError
from fbrt_bench.spec.yaml_text import read_yaml

_USUAL_NAMES = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml")
_NOT_SPLITS = (
    *("path", "names", "nc", "channels", "kpt_shape", "kpt_names", "flip_idx"),
    *("download", "roboflow", "yaml_file"),
)


def open_path(path: Path) -> Dataset | None:
    """The dataset, given its YAML file, the folder that holds it, or the folder of one split."""
    if path.is_file():
        return _open(path, path) if path.suffix.lower() in (".yaml", ".yml") else None
    like_a_split = (path / "labels").is_dir() or "images" in absolute(path).parts[-2:]
    for folder in (path, *absolute(path).parents[: 2 if like_a_split else 0]):
        for file in (folder / name for name in _USUAL_NAMES):
            if file.is_file() and ((dataset := _open(file, path)).chosen_split or folder is path):
                return dataset
    return None


def open_any_yaml(path: Path) -> Dataset | None:
    """The dataset of a folder whose YAML file has another name."""
    files = sorted(file for file in path.glob("[!.]*.[yY]*[mM][lL]") if _names_classes(file))
    if len(files) > 1:
        raise BadInputError(
            f"{path}: {' and '.join(file.name for file in files)} each describe a dataset. "
            "Give one of these files as the data."
        )
    return _open(files[0], path) if files else None


def _names_classes(file: Path) -> bool:
    with suppress(BadInputError):
        content = read_yaml(file)[0]
        return (
            isinstance(content, dict)
            and bool({"names", "nc"} & content.keys())
            and "backbone" not in content
        )
    return False


def _open(given: Path, location: Path) -> Dataset:
    content = read_yaml(given)[0]
    names, file = _names(given, content), given.parent.resolve() / given.name
    root, notes = as_path(str(content.get("path") or "."), file.parent), []
    sources: dict[str, list[Path]] = {}
    for key, value in content.items():
        if key in _NOT_SPLITS or not value:
            continue
        name, entries = split_name(str(key)), value if isinstance(value, list) else [value]
        found = [_find(str(entry), root, file) for entry in entries if not isinstance(entry, dict)]
        places = [place for place, _ in found]
        # Roboflow's exports name a test split whether or not they have one.
        if name not in ("train", "val") and not any(map(_holds_images, places)):
            cause = "none of its images exist, so it is not used as a split."
            notes.append(Problem(f"{given}, {key}", cause, "warning"))
        elif sources.setdefault(name, places) != places:
            raise BadInputError(f"{given}: two keys give the split '{name}'. Remove `{key}`.")
        notes += [warning for _, warnings in found for warning in warnings]
    if not any(sources.values()):
        raise BadInputError(f"{given}: it names no images. Add `train:` and `val:`.")
    here = location.resolve() if location.is_dir() and file.parent == location.resolve() else None
    spellings = {absolute(location), location.resolve()} if not here else {here}
    inside = [
        name
        for name, paths in sources.items()
        if all(any(map(path.is_relative_to, spellings)) for path in paths)
    ]
    dataset = open_labels(
        given, names, sources, _home(file, sources), keypoints="kpt_shape" in content
    )
    return replace(
        dataset,
        chosen_split=inside[0] if len(inside) == 1 else None,
        notes=list(dict.fromkeys(notes)),
    )


def _names(file: Path, content: Any) -> list[str]:
    names, count = map((content if isinstance(content, dict) else {}).get, ("names", "nc"))
    if count is not None and not (str(count).isdecimal() and 0 < int(count) < 10**5):
        raise BadInputError(f"{file}: `nc` must be the number of classes, and is {count}.")
    if names is None and count:
        return [f"class_{number}" for number in range(int(count))]  # as Ultralytics calls them
    if isinstance(names, dict):
        by_number = {str(number): name for number, name in names.items()}
        names = [by_number.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or not names or None in names:
        raise BadInputError(f"{file}: `names` must list the classes, or number them from 0.")
    if count and int(count) != len(names):
        raise BadInputError(f"{file}: `nc` is {count}, and `names` has {len(names)}. Correct one.")
    return [str(name) for name in names]


def _find(entry: str, root: Path, file: Path) -> tuple[Path, list[Problem]]:
    """Resolve a split's path. Roboflow's stray leading `../` is accepted without a warning."""
    entry = entry.replace("\\", "/")
    own = Path(entry.removeprefix("../"))
    least = 0 if as_path(entry, Path()).is_absolute() else len(own.parts)
    place, warnings = find_place(as_path(entry, root), file, least)
    return place, [] if entry.startswith("../") and root == file.parent else warnings


def _holds_images(place: Path) -> bool:
    return os.path.isdir(place) or (place.suffix == ".txt" and os.path.isfile(place))  # noqa: PTH112, PTH113


def _home(file: Path, sources: dict[str, list[Path]]) -> Path:
    """Return the folder that the dataset is named after: that of its images, not of its YAML."""
    places = [place for paths in sources.values() for place in paths]
    if any(place.is_relative_to(file.parent) for place in places):
        return file.parent
    home = places[0].parent
    while home.name.lower() == "images" or SPLIT_WORD.fullmatch(home.name.lower()):
        home = home.parent
    return home
