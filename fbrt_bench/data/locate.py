"""From a dataset's name or path to the dataset."""

import os
from dataclasses import replace
from pathlib import Path

from fbrt_bench.data import scenes
from fbrt_bench.data.images import other_format
from fbrt_bench.data.known import KNOWN
from fbrt_bench.data.layouts import coco, darknet, dota, subfolders, uavdt, visdrone, voc, yolo
from fbrt_bench.data.split import Dataset
from fbrt_bench.errors import BadInputError
from fbrt_bench.files import datasets_folder, write_atomically
from fbrt_bench.spec.profiles import DEMO_DATA
from fbrt_bench.spec.suite import DataReference

# Original layouts come first: a folder that also holds a conversion has more in the original.
_LAYOUTS = (
    visdrone.open_path,
    uavdt.open_path,
    yolo.open_path,
    coco.open_path,
    yolo.open_any_yaml,
    voc.open_path,
    dota.open_path,
    darknet.open_path,
)
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".xz", ".7z", ".rar")
_UNKNOWN_LAYOUT = (
    "no labels were found here. The supported layouts are COCO JSON, YOLO with its YAML "
    "file, Darknet with its .names file, Pascal VOC, DOTA, VisDrone and UAVDT. Give the folder "
    "that holds one of them, or convert the labels."
)
_YOLO_LABELS = ("labels/*.txt", "labels/*/*.txt", "*/labels/*.txt")
_NO_CLASS_NAMES = (
    "there are text files under `labels`, as in a YOLO dataset, but no file here names the classes "
    "and the splits. Add a data.yaml with the keys `names`, `train` and `val`, or give the folder "
    "that has one."
)
_DEMO_HINT = "or try the suite on generated scenes with `--profile demo`"


def find_dataset(data: DataReference) -> Dataset | None:
    """Return the dataset at a path, if any. A named dataset that is missing has no splits."""
    if data == DEMO_DATA:
        return scenes.open_scenes()
    if isinstance(data, str):
        found = _open_path(location_of(data))
        return found if found and found.name == data else KNOWN[data]
    return _open_path(data)


def open_dataset(data: DataReference) -> Dataset:
    """Like `find_dataset`, but refuse a path that holds no dataset."""
    if dataset := find_dataset(data):
        return dataset
    path = Path(data)
    if not path.exists():
        raise BadInputError(f"{path}: there is no such folder. Check the path; {_DEMO_HINT}.")
    if path.suffix.lower() in _ARCHIVES:
        raise BadInputError(f"{path}: this is an archive. Unpack it, and give the folder.")
    if any(any(path.glob(pattern)) for pattern in _YOLO_LABELS):
        raise BadInputError(f"{path}: {_NO_CLASS_NAMES}")
    raise BadInputError(f"{path}: {other_format(path) or _UNKNOWN_LAYOUT}")


def _open_path(path: Path) -> Dataset | None:
    """Unzipping often adds a folder level, so a folder's only folder is looked into as well."""
    inner = subfolders(path)
    for place in (path, *inner) if len(inner) == 1 else (path,):
        for layout in _LAYOUTS:
            if dataset := layout(place):
                return replace(dataset, location=path)
    return None


def location_of(name: str) -> Path:
    """Where a named dataset is looked for: the place that was remembered, or the usual one."""
    note = _note(name)
    return Path(os.fsdecode(note.read_bytes())) if note.exists() else datasets_folder() / name


def download_folder(name: str) -> Path:
    """Return where to download a dataset: beside its original splits, if some are present."""
    known = location_of(name)
    return known if visdrone.find_splits(known) else datasets_folder() / name


def remember_location(name: str, path: Path) -> None:
    """Look for a named dataset at `path` from now on."""
    write_atomically(_note(name), os.fsencode(path.resolve()))


def _note(name: str) -> Path:
    return datasets_folder() / f"{name}.location"


def how_to_get(dataset: Dataset) -> str:
    """Return advice on how to get a named dataset that is not on this machine."""
    return (
        f"{dataset.title} is not in {location_of(dataset.name)}. "
        f"Get it with `fbrt-bench data get {dataset.name}`; give its folder with `--data PATH`, or "
        f"store that folder with `fbrt-bench data use PATH`; {_DEMO_HINT}."
    )
