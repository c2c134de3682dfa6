"""COCO JSON with any ids, which is also AI-TOD's layout."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from fbrt_bench.data import known
from fbrt_bench.data.layouts import SPLIT_WORD, absolute, by_split, split_name
from fbrt_bench.data.layouts.coco_file import CocoFile
from fbrt_bench.data.split import Dataset

_PLACES = (
    "*.json",
    "annotations/*.json",
    "*/_annotations.coco.json",
    "*/annotations.json",
    "*/labels.json",
)
_NOT_BOXES = ("captions_", "person_keypoints_", "image_info_", "stuff_", "panoptic_", ".")


def open_path(path: Path) -> Dataset | None:
    """The dataset, given its folder or one split's file, whose siblings are then found by name."""
    if path.is_file() and path.suffix.lower() == ".json":
        chosen: str | None = _split_name(path) or "val"
        paths = _siblings(path) | {str(chosen): path}
    elif paths := _find_files(path):
        chosen = None
    else:
        return None
    files = {name: CocoFile(file) for name, file in paths.items()}
    usual = [file for name, file in files.items() if SPLIT_WORD.fullmatch(name)] or files.values()
    first = files[chosen] if chosen else min(usual, key=lambda file: file.path.stat().st_size)
    dataset = known.describe(first.class_names(), path)
    if dataset.name == known.AITOD.name and "v2" in first.path.name.lower():
        dataset = replace(dataset, title="AI-TOD-v2", official_counts={})
    if dataset.name == "custom" and chosen and not chosen.startswith("train"):
        dataset = replace(dataset, eval_split=chosen)
    readers = {name: partial(file.read_split, name, dataset) for name, file in files.items()}
    return replace(dataset, readers=readers, chosen_split=chosen)


def _split_name(file: Path) -> str | None:
    """The split that a file's name mentions, or else that its folder is named after."""
    folder = SPLIT_WORD.fullmatch(absolute(file).parent.name.lower().rstrip("0123456789"))
    words: list[str] = SPLIT_WORD.findall(file.stem.lower()) or ([folder[1]] if folder else [])
    return split_name(words[-1]) if words else None


def _siblings(file: Path) -> dict[str, Path]:
    """Files whose path differs from this one's only in the split's name."""

    def pattern(path: Path) -> str:
        return SPLIT_WORD.sub("*", f"{absolute(path).parent.name}/{path.name}".lower())

    around = [*file.parent.glob("*.json"), *absolute(file).parent.parent.glob(f"*/{file.name}")]
    alike = (other for other in sorted(around) if pattern(other) == pattern(file))
    return {name: other for other in alike if (name := _split_name(other))}


def _find_files(root: Path) -> dict[str, Path]:
    """A file whose name is no usual split's is a split under that name, if it holds annotations."""
    files = sorted({file for place in _PLACES for file in root.glob(place)})
    files = [f for f in files if not f.name.startswith(_NOT_BOXES) and _holds_annotations(f)]

    def name_of(file: Path) -> str:
        inner = file.parent.name not in (root.name, "annotations")
        own = file.parent.name if inner else file.stem.removeprefix("instances_")
        return _split_name(file) or ("val" if own == "annotations" else own)

    return by_split(files, name_of)


def _holds_annotations(file: Path) -> bool:
    """Return whether a JSON file holds annotations, and not results or Label Studio's notes."""
    with file.open("rb") as stream:
        if stream.read(200).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"["):
            return False
    if _split_name(file) or file.name == "annotations.json":
        return True
    content = file.read_bytes()
    return b'"images"' in content and b'"annotation' in content
