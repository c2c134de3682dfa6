"""DOTA: `images/` and `labelTxt/`, whose rotated boxes are read as their upright bounding boxes."""

from pathlib import Path

from fbrt_bench.data.images import list_files
from fbrt_bench.data.layouts import absolute, by_split, subfolders
from fbrt_bench.data.layouts.named_boxes import LabelFile, LabelledImage, NamedBox, open_files
from fbrt_bench.data.problems import Problem
from fbrt_bench.data.split import Dataset
from fbrt_bench.errors import BadInputError

_FORM = "A row is x1 y1 x2 y2 x3 y3 x4 y4 class difficult. Correct or remove it."


def open_path(path: Path) -> Dataset | None:
    """The dataset, given the folder of one split or the folder that holds all."""
    own = _labelled_in(path)
    found = {absolute(path): own} if own else {f: _labelled_in(f) for f in subfolders(path)}
    folders = by_split([folder for folder in found if found[folder]], lambda folder: folder.name)
    splits = {name: found[folder] for name, folder in folders.items()}
    return open_files(path, splits, _read, upright=True) if splits else None


def _labelled_in(folder: Path) -> list[LabelledImage]:
    places = [f for f in subfolders(folder) if f.name.lower().startswith(("labeltxt", "annfiles"))]
    places = [place for place in places if place.name.lower() == "labeltxt"] or places
    if len(places) > 1:
        raise BadInputError(
            f"{folder}: {' and '.join(place.name for place in places)} are versions of its labels. "
            "Rename the right one to `labelTxt`."
        )
    files = (list_files(f, {".txt"}) for place in places for f in (place, place / "labelTxt"))
    images = folder / "images/images" if (folder / "images/images").is_dir() else folder / "images"
    return [LabelledImage(file, images) for file in next(filter(None, files), [])]


def _read(file: Path) -> LabelFile:
    content, text = LabelFile(), file.read_text(encoding="utf-8-sig", errors="replace")
    for number, line in enumerate(text.splitlines(), start=1):
        fields, where = line.replace(",", " ").split(), f"{file}, line {number}"
        if not fields or fields[0].lower().startswith(("imagesource", "gsd", "acquisition")):
            continue
        try:
            xs, ys = ([float(value) for value in fields[start:8:2]] for start in (0, 1))
        except ValueError:
            fields = []
        if len(fields) < 9:
            content.problems.append(Problem(where, f"this is {line[:80]!r}. {_FORM}"))
            continue
        flag = fields.pop() if len(fields) > 9 and fields[-1].isdecimal() else "0"
        xyxy = min(xs), min(ys), max(xs), max(ys)
        content.boxes.append(NamedBox(" ".join(fields[8:]), xyxy, int(flag) > 0, where))
    return content
