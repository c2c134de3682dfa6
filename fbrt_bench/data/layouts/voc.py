"""Pascal VOC: an XML file for each image, with splits as lists or as folders."""

from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from fbrt_bench.data.images import list_files
from fbrt_bench.data.layouts import SPLIT_WORD, absolute, by_split, split_name, subfolders
from fbrt_bench.data.layouts.named_boxes import LabelFile, LabelledImage, NamedBox, open_files
from fbrt_bench.data.problems import Problem
from fbrt_bench.data.split import Dataset

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def open_path(path: Path) -> Dataset | None:
    """The dataset, given the folder that holds its annotations, or its splits' folders."""
    if not (own := _labelled(*_places(path))):
        inner = _split_folders(path)
        if not any(SPLIT_WORD.fullmatch(folder.name.lower()) for folder in inner):
            return None
        splits = {name: inner[f] for name, f in by_split(list(inner), lambda f: f.name).items()}
    elif lists := _lists(path):
        labels, images = own[0].file.parent, own[0].images
        named = by_split(list(lists), lambda file: file.stem).items()
        splits = {
            name: [LabelledImage(labels / f"{n}.xml", (images / n).parent) for n in lists[file]]
            for name, file in named
        }
    else:
        splits = dict.fromkeys(by_split([absolute(path)], lambda folder: folder.name), own)
    return open_files(path, splits, _read)


def _places(folder: Path) -> tuple[Path, Path]:
    """Return where a folder keeps its labels and its images."""
    inner = {child.name.lower(): child for child in subfolders(folder)}
    return inner.get("annotations", folder), inner.get("jpegimages", inner.get("images", folder))


def _split_folders(root: Path) -> dict[Path, list[LabelledImage]]:
    """Find the labels in `<split>/annotations`, or else in `annotations/<split>`."""
    found = {folder: _labelled(*_places(folder)) for folder in subfolders(root)}
    if not any(found.values()):
        labels, images = _places(root)
        of_split = {split_name(folder.name): folder for folder in subfolders(images)}
        found = {
            folder: _labelled(folder, of_split.get(split_name(folder.name), images))
            for folder in subfolders(labels)
        }
    return {folder: files for folder, files in found.items() if files}


def _labelled(labels: Path, images: Path) -> list[LabelledImage]:
    files = list_files(labels, {".xml"})
    if (
        not files
        or b"<annotation" not in (start := files[0].read_bytes()[:2000])
        or b"<annotations" in start
    ):
        return []
    return [LabelledImage(file, images) for file in files]


def _lists(root: Path) -> dict[Path, Sequence[str]]:
    """Find the lists of splits, skipping lists of single classes such as `car_train.txt`."""
    files = list_files(root / "ImageSets/Main", {".txt"}) or list_files(
        root / "ImageSets", {".txt"}
    )
    stems = {file.stem for file in files}
    splits = (f for f in files if "_" not in f.stem or f.stem.rpartition("_")[2] not in stems)
    texts = {file: file.read_text(encoding="utf-8-sig", errors="replace") for file in splits}
    lists = {f: [line.strip() for line in t.splitlines() if line.strip()] for f, t in texts.items()}
    return {file: list(dict.fromkeys(names)) for file, names in lists.items() if names}


def _read(file: Path) -> LabelFile:
    try:
        root = ElementTree.parse(file).getroot()
    except FileNotFoundError:
        cause = "a split's list names this file, which is not there. Add it, or remove that line."
        return LabelFile(problems=[Problem(str(file), cause)])
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        return LabelFile(problems=[Problem(str(file), f"this is not whole XML ({error}).")])
    content = LabelFile(image_name=PureWindowsPath(root.findtext("filename", "").strip()).name)
    sides = [root.findtext(f"size/{side}", "").strip() for side in ("width", "height")]
    if all(side.isdecimal() for side in sides):
        content.size = int(sides[0]), int(sides[1])
    for number, element in enumerate(root.findall("object"), start=1):
        where, name = f"{file}, object {number}", element.findtext("name", "").strip()
        try:
            xyxy = [float(element.findtext(f"bndbox/{corner}", "")) for corner in _CORNERS]
        except ValueError:
            name = ""
        if name:
            difficult, occluded, truncated = (
                element.findtext(flag, "").strip().lower() in ("1", "true")
                for flag in ("difficult", "occluded", "truncated")
            )
            content.boxes.append(NamedBox(name, xyxy, difficult, where, occluded, truncated))
        else:
            cause = f"it needs a name, and a bndbox of the numbers {', '.join(_CORNERS)}."
            content.problems.append(Problem(where, cause))
    return content
