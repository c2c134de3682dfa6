"""One COCO annotation file, read into a split."""

from collections import Counter
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, NotRequired, TypedDict

import numpy as np
from pydantic import AliasChoices, Field, FiniteFloat, TypeAdapter, ValidationError

from fbrt_bench.data import known
from fbrt_bench.data.images import ImageFiles
from fbrt_bench.data.json_files import BoxFile, faults_of, spell
from fbrt_bench.data.layouts import absolute, split_name, subfolders, unique_names
from fbrt_bench.data.problems import Problem, list_errors
from fbrt_bench.data.split import NO_CLASS, Boxes, Dataset, Floats, Split
from fbrt_bench.errors import BadInputError

Id = Annotated[int, Field(ge=-(2**62), le=2**62)]


class _Image(TypedDict):
    id: int | str
    file_name: NotRequired[
        Annotated[str, Field(validation_alias=AliasChoices("file_name", "filename"))]
    ]
    width: NotRequired[FiniteFloat | None]
    height: NotRequired[FiniteFloat | None]


class _Annotation(TypedDict):
    image_id: int | str
    category_id: Id
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    area: NotRequired[FiniteFloat | None]
    iscrowd: NotRequired[bool | None]
    ignore: NotRequired[bool | None]


class _Category(TypedDict):
    id: Id
    name: str
    supercategory: NotRequired[Any]


class _Content(TypedDict):
    images: list[_Image]
    annotations: Annotated[
        list[Any], Field(validation_alias=AliasChoices("annotations", "annotation"))
    ]
    categories: list[_Category]


_COLUMNS = {"image_id": object, "category_id": np.int64, "bbox": float, "area": float}
_COLUMNS |= {"iscrowd": bool, "ignore": bool}


@cache
def _shapes() -> tuple[TypeAdapter[_Content], TypeAdapter[list[_Annotation]]]:
    return TypeAdapter(_Content), TypeAdapter(list[_Annotation])


class CocoFile:
    """An annotation file, parsed when it is first needed."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def _parsed(self) -> tuple[_Content, dict[str, Any], list[Problem]]:
        """Parse the file into images, categories, columns of valid annotations, and faults."""
        file = BoxFile(self.path, _shapes()[1], _COLUMNS)
        try:
            content = _shapes()[0].validate_python(file.content)
        except ValidationError as error:
            found = [(spell(place).lstrip("."), cause) for place, cause in faults_of(error)]
            faults = [
                Problem(f"{self.path}, {p}" if p else str(self.path), f"{c}.") for p, c in found
            ]
            if isinstance(file.content, dict) and isinstance(file.content.get("annotations"), list):
                faults += file.read(file.content["annotations"], "annotations")[1]
            raise BadInputError(
                f"{list_errors(faults)}\nIt must hold COCO's images, annotations and categories."
            ) from error
        entries, content["annotations"] = content["annotations"], []
        return content, *file.read(entries, "annotations")

    @cached_property
    def _categories(self) -> dict[int, str | None]:
        """Return the names by rising id, with None for Roboflow's parent and for a background."""
        content, columns, _ = self._parsed
        used = set(np.unique(columns["category_id"]).tolist())
        categories = sorted(content["categories"], key=lambda category: category["id"])

        def is_class(own: _Category) -> bool:
            children = (
                c for c in categories if c is not own and c.get("supercategory") == own["name"]
            )
            parent = own.get("supercategory") == "none" and any(children)
            background = own["name"].lower() in ("__background__", "_background_")
            return own["id"] in used or not (parent or background)

        names = {c["id"]: c["name"] if is_class(c) else None for c in categories}
        plain = [known.plain(name) for name in names.values() if name is not None]
        if len(names) < len(categories) or len(set(plain)) < len(plain):
            raise BadInputError(f"{self.path}: two categories share an id or a name. Merge them.")
        return names

    def class_names(self) -> list[str]:
        """Return the names of the categories that can be classes."""
        return [name for name in self._categories.values() if name is not None]

    def read_split(self, name: str, dataset: Dataset) -> Split:
        """Read the file as a split of a dataset."""
        content, entries, faults = self._parsed
        # In the order of their ids, in which pycocotools breaks ties between scores.
        images = sorted(content["images"], key=lambda i: (isinstance(i["id"], str), i["id"]))
        ids = tuple(image["id"] for image in images)
        index, classes = {id_: n for n, id_ in enumerate(ids)}, self._classes_by_id(dataset)
        problems = faults + [
            Problem(f"{self.path}, images", f"{count} images have the id {id_!r}. Renumber them.")
            for id_, count in Counter(ids).items()
            if count > 1
        ]
        boxes = Boxes(
            xywh=entries["bbox"],
            label=np.array([classes.get(c, -2) for c in entries["category_id"].tolist()], np.int64),
            image=np.array([index.get(id_, -1) for id_ in entries["image_id"]], np.int64),
        )
        path, positions = self.path, entries["position"]

        def where(entry: int) -> str:
            return f"{path}, annotations[{positions[entry]}]"

        negative = boxes.xywh[:, 2:].min(1) < 0
        broken = {
            "its image_id is not among the images": boxes.image < 0,
            "its category_id is not among the categories": boxes.label < NO_CLASS,
            "a side of its bbox, which is [x, y, width, height], is negative": negative,
        }
        for cause, bad in broken.items():
            problems += [
                Problem(where(n), f"{cause}. Correct or remove it.")
                for n in np.flatnonzero(bad).tolist()
            ]
        order = np.argsort(boxes.image, kind="stable")
        order = order[((boxes.label >= 0) & ~np.any(list(broken.values()), axis=0))[order]]
        crowd = (entries["iscrowd"] | entries["ignore"])[order]
        objects = order[~crowd]
        areas, warnings = _areas(boxes.take(objects), entries["area"][objects])
        problems += [Problem(where(objects[row]), cause, "warning") for row, cause in warnings]
        names = [i.get("file_name", f"image-{i['id']}").replace("\\", "/") for i in images]
        declared = [(image.get("width") or 0, image.get("height") or 0) for image in images]
        return Split(
            name=name,
            classes=dataset.classes,
            stems=unique_names([PurePosixPath(name) for name in names]),
            pictures=ImageFiles(
                _image_paths(self.path, name, names), np.array(declared, np.int64).reshape(-1, 2)
            ),
            objects=boxes.take(objects),
            crowds=boxes.take(order[crowd]),
            areas=areas,
            image_ids=ids,
            category_ids=classes,
            problems=problems,
            place=lambda row: where(objects[row]),
        )

    def _classes_by_id(self, dataset: Dataset) -> dict[int, int]:
        """Map category ids to classes by name, because splits may number categories differently."""
        index = known.labels_by_name(dataset)
        if strange := [name for name in self.class_names() if known.plain(name) not in index]:
            raise BadInputError(
                f"{self.path}: category '{strange[0]}' is not in the dataset's other split, which "
                f"has {', '.join(dataset.classes)}. Give every split the same categories."
            )
        named = self._categories.items()
        return {id_: NO_CLASS if n is None else index[known.plain(n)] for id_, n in named}


def _areas(boxes: Boxes, stated: Floats) -> tuple[Floats, list[tuple[int, str]]]:
    """Keep each stated area that fits in its box, as a mask's does. Otherwise use the box's."""
    most = 1.1 * (boxes.xywh[:, 2:] + 2).prod(axis=1)  # a mask's pixels may overhang the box
    impossible = (stated > most) | ((stated > 0) & (stated <= 1) & (boxes.areas >= 100))
    warnings = []
    for row in np.flatnonzero(impossible)[:1].tolist():
        size, others = "{:g}x{:g}".format(*boxes.xywh[row, 2:]), int(impossible.sum()) - 1
        more = f" The same holds for {others:,} more." if others else ""
        cause = f"an area of {stated[row]:,g} cannot be a {size} box's."
        warnings.append((row, f"{cause} Areas decide AP by size, so the box's own is used.{more}"))
    return np.where((stated > 0) & ~impossible, stated, boxes.areas), warnings


def _image_paths(file: Path, split: str, names: list[str]) -> list[Path]:
    """Find the images, in whichever usual folder holds most of a sample of their names."""
    roots = (file.parent, absolute(file).parent.parent)
    words = [file.stem.rpartition("_")[2], split, f"{known.VISDRONE.title}-{split}"]
    words += [file.stem.removeprefix("instances_")]
    inner = (f for root in roots for place in (root, root / "images") for f in subfolders(place))
    words += [folder.name for folder in inner if split_name(folder.name) == split]
    parts = [p for word in dict.fromkeys(words) for p in (f"images/{word}", f"{word}/images", word)]
    folders = [root / part for part in (*parts, "images", "") for root in roots]
    folders += [file.parent / "data"]  # FiftyOne's
    # Label Studio writes the paths that the images have on its server.
    bare = [name.rpartition("/")[2] for name in names]
    ways = [
        (f, n)
        for n in ([names, bare] if len(set(bare)) == len(set(names)) else [names])
        for f in folders
    ]
    step = len(names) // 8 + 1
    folder, names = max(ways, key=lambda way: sum((way[0] / n).exists() for n in way[1][::step]))
    return [folder / name for name in names]
