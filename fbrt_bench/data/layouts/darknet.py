"""Darknet's layout: YOLO's label files, with the classes in a file of one name a line.

CVAT, Roboflow, Label Studio and LabelImg export it.
"""

from pathlib import Path

from fbrt_bench.data.layouts import SPLIT_WORD, by_split, subfolders
from fbrt_bench.data.layouts.places import as_path, find_place
from fbrt_bench.data.layouts.yolo_labels import open_labels
from fbrt_bench.data.split import Dataset
from fbrt_bench.errors import BadInputError

_NAMES = (
    "[!.]*.names",
    "classes.txt",
    "_darknet.labels",
    "*/_darknet.labels",
    "labels/classes.txt",
)


def open_path(path: Path) -> Dataset | None:
    """The dataset, given its folder or its `.data` file."""
    is_file = path.suffix.lower() == ".data" and path.is_file()
    root, described = (path.parent, [path]) if is_file else (path, [*path.glob("[!.]*.data")])
    names = next(filter(None, (sorted(root.glob(pattern)) for pattern in _NAMES)), [])
    keys = _read_data(described[0]) if len(described) == 1 else {}
    given = {key: _find(value, described[0]) for key, value in keys.items()}
    names = [given["names"]] if "names" in given and given["names"].is_file() else names
    if not names:
        return None
    if len({tuple(_lines(file)) for file in names}) > 1:
        raise BadInputError(
            f"{root}: {names[0]} and {names[-1]} list different classes. Give a .data file as the "
            "data, or remove one."
        )
    classes = _lines(names[0])
    if not classes or keys.get("classes", str(len(classes))) != str(len(classes)):
        stated = f"`classes` is {keys['classes']}, and " if "classes" in keys else ""
        raise BadInputError(f"{names[0]}: {stated}it has {len(classes)} names. Correct that.")
    listed = [
        file for file in sorted(root.glob("*.txt")) if SPLIT_WORD.fullmatch(file.stem.lower())
    ]
    within = root / "images" if (root / "images").is_dir() else root
    folders = [f for f in subfolders(within) if SPLIT_WORD.fullmatch(f.name.lower())]
    sources = by_split(listed or folders or [within], lambda place: place.stem)
    # CVAT names a `valid` list that it may not have written.
    named = [Path(key) for key in given if SPLIT_WORD.fullmatch(key) and given[key].is_file()]
    sources |= {name: given[str(key)] for name, key in by_split(named, str).items()}
    return open_labels(names[0], classes, {name: [place] for name, place in sources.items()}, root)


def _lines(file: Path) -> list[str]:
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    return [line.strip() for line in text.splitlines() if line.strip()]


def _read_data(file: Path) -> dict[str, str]:
    pairs = (line.partition("#")[0].partition("=") for line in _lines(file))
    return {key.strip().lower(): value.strip() for key, equals, value in pairs if equals}


def _find(value: str, file: Path) -> Path:
    """Resolve a `.data` file's path. It starts at Darknet's folder, which has `data` in it."""
    return find_place(as_path(value, file.parent), file, least=1)[0]
