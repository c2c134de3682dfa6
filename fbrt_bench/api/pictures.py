"""Running a model on image files, and writing what it finds."""

import json
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
from PIL import Image, ImageOps
from rich.console import Console

from fbrt_bench.api import videos
from fbrt_bench.api.videos import DRAWN_VIDEO, VIDEO_BOXES, VideoResult
from fbrt_bench.data.images import SUFFIXES, VIDEOS, ImageFiles, other_format
from fbrt_bench.data.split import Pixels
from fbrt_bench.errors import BadInputError
from fbrt_bench.inference.predictor import Predictor
from fbrt_bench.inference.tiles import Found
from fbrt_bench.outputs import KINDS, require_replaceable, write_output
from fbrt_bench.progress import Display
from fbrt_bench.report.pictures import draw_boxes
from fbrt_bench.report.table import Column, Displayed, Row, Table
from fbrt_bench.spec.settings import EvalSettings

BOXES_FILE = "predictions.json"
_AT_ONCE, _PIXELS_AT_ONCE = 8, 50_000_000
_BOXES = "results that fbrt-bench wrote"
_DRAWN = "a picture that `predict` drew"


@dataclass(frozen=True, repr=False)
class Predicted(Displayed):
    """By image: its xywh boxes in pixels, their scores, and their indices into `classes`."""

    classes: Sequence[str]
    conf: float
    """The score that a box had to exceed."""
    found: dict[str, Found] = field(default_factory=dict)
    videos: dict[str, VideoResult] = field(default_factory=dict)
    """Only counts, since their boxes go straight to a file."""
    problems: list[str] = field(default_factory=list)

    def results(self) -> list[dict[str, Any]]:
        """The boxes as COCO results."""
        return [
            {"image_id": Path(name).stem, "file_name": name}
            | videos.box_fields(xywh, score, label, self.classes)
            for name, found in self.found.items()
            for xywh, score, label in zip(*(column.tolist() for column in found), strict=True)
        ]

    def tables(self) -> list[Table]:
        return [self.to_table()]

    def to_table(self) -> Table:
        """The number of boxes in each image and video."""
        images = [{"image": name, "boxes": len(found[1])} for name, found in self.found.items()]
        films = [
            {"video": name, "frames": own.frames, "boxes": own.boxes}
            for name, own in self.videos.items()
        ]
        rows = [Row([name, str(len(found[1]))]) for name, found in self.found.items()]
        rows += [
            Row([f"{name}, {own.frames:,} frames", str(own.boxes)])
            for name, own in self.videos.items()
        ]
        default_conf = EvalSettings().conf
        is_cut = self.conf > default_conf
        advice = f" To measure AP, predict with --conf {default_conf:g}." if is_cut else ""
        return Table(
            title="Predictions",
            columns=[Column("Image", "left"), Column("Boxes")],
            rows=rows,
            caption=f"Boxes that score above {self.conf:g}.{advice}",
            records=[*images, *films],
            payload={
                "conf": self.conf,
                "images": images,
                "videos": films,
                "problems": self.problems,
            },
        )


def find_images(
    given: Sequence[Any], output: Path | None, *, draw: bool
) -> dict[str, Path | Pixels]:
    """Image files by their name under their source, and arrays by their place among the sources.

    Refuses to replace any but our own files.
    """
    sources = [Path(own).expanduser() for own in given if isinstance(own, str | os.PathLike)]
    held = {
        f"array{n}": own for n, own in enumerate(given) if not isinstance(own, str | os.PathLike)
    }
    images: dict[str, Path] = {}
    for source in sources:
        if not source.exists():
            raise BadInputError(f"{source}: there is no such image or folder.")
        if output and source.resolve().is_relative_to(output.resolve()):
            raise BadInputError(
                f"-o {output} holds {source}, which could be overwritten. Give another folder."
            )
        for name, path in _images_in(source, output):
            if not images.setdefault(name, path).samefile(path):
                raise BadInputError(
                    f"{images[name]} and {path} have the same name. Give the folder that holds "
                    "both."
                )
    if not (images or held):
        others = (f"{p}: {why}" for s in sources for p in s.rglob("*") if (why := other_format(p)))
        suffixes = ", ".join([*sorted(SUFFIXES), *VIDEOS])
        usual = f"Give images or videos, or folders that hold some ({suffixes})."
        raise BadInputError(next(others, usual))
    found: dict[str, Path | Pixels] = {
        **images,
        **{name: as_pixels(own, name) for name, own in held.items()},
    }
    written: dict[Path, str] = {}
    for name, image in found.items() if output else ():
        assert output
        kinds = {output / BOXES_FILE: _BOXES}
        kinds |= {_drawn_path(output, name): _DRAWN} if draw else {}
        if is_video(image):
            boxes, drawn = videos.video_outputs(output, name)
            kinds = {boxes: VIDEO_BOXES} | ({drawn: DRAWN_VIDEO} if draw else {})
        for path, kind in kinds.items():
            if path not in written:
                require_replaceable(path, kind)
            elif path.name != BOXES_FILE:
                raise BadInputError(
                    f"{written[path]} and {name} would both be drawn to {path}. Rename one."
                )
            written[path] = name
    if not output and any(map(is_video, found.values())):
        raise BadInputError("A video's boxes are written as they are found. Give an output folder.")
    return found


def is_video(source: Path | Pixels) -> TypeGuard[Path]:
    """Whether a source is a video file."""
    return isinstance(source, Path) and source.suffix.lower() in VIDEOS


def as_pixels(image: object, name: str) -> Pixels:
    """Return an array or a PIL image as RGB pixels."""
    if not isinstance(image, Image.Image):
        array = np.asarray(image)
        if (
            array.dtype != np.uint8
            or not array.size
            or array.shape[2:] not in ((), (3,), (4,))
            or array.ndim < 2
        ):
            raise BadInputError(
                f"{name}: give an image as uint8, shaped (height, width, 3) in RGB order. "
                f"This is {array.dtype}, shaped {array.shape}."
            )
        image = Image.fromarray(array)
    return np.array(ImageOps.exif_transpose(image).convert("RGB"))


def _images_in(source: Path, output: Path | None) -> Iterator[tuple[str, Path]]:
    """Find the images in a folder, skipping hidden files and the output of an earlier run."""
    if not source.is_dir():
        yield source.name, source
    for path in sorted(source.rglob("*")):
        name = path.relative_to(source).as_posix()
        if (
            path.suffix.lower() in (*SUFFIXES, *VIDEOS)
            and "/." not in f"/{name}"
            and path.is_file()
        ):
            within = output and path.resolve().is_relative_to(output.resolve())
            if not (within and KINDS[DRAWN_VIDEO if is_video(path) else _DRAWN](path)):
                yield name, path


def _drawn_path(output: Path, name: str) -> Path:
    """Append a suffix to the image's whole name, so that a.png and a.jpg stay apart."""
    return output / (name if name.endswith(".jpg") else f"{name}.jpg")


def predict_images(
    predictor: Predictor,
    classes: Sequence[str],
    images: dict[str, Path | Pixels],
    output: Path | None,
    *,
    draw: bool,
) -> Predicted:
    """An image or video that cannot be read is named among the problems, and the others go on."""
    stills = {name: source for name, source in images.items() if not is_video(source)}
    predicted, display = Predicted(classes, predictor.min_score), Display(Console(stderr=True), "")
    with display.shown():
        display.begin("Images", len(stills), logged=False)
        _predict_stills(predictor, predicted, stills, output if draw else None, display)
        if output and stills:
            lines = ",\n".join(map(json.dumps, predicted.results()))
            write_output(output / BOXES_FILE, _BOXES, f"[\n{lines}\n]\n".encode())
        for name, path in images.items():
            if output and is_video(path):
                boxes, drawn = videos.video_outputs(output, name)
                result = videos.predict_video(
                    predictor, classes, path, (boxes, drawn if draw else None), display
                )
                predicted.videos.update({name: result} if result.frames else {})
                predicted.problems.extend(filter(None, [result.problem]))
    return predicted


def _predict_stills(
    predictor: Predictor,
    predicted: Predicted,
    images: dict[str, Path | Pixels],
    drawn_to: Path | None,
    display: Display,
) -> None:
    names = list(images)
    files = ImageFiles([image for image in images.values() if isinstance(image, Path)])
    at_once = int(np.clip(_PIXELS_AT_ONCE // files.sizes.prod(axis=1).max(initial=1), 1, _AT_ONCE))

    def read(index: int) -> Pixels | str:
        image = images[names[index]]
        try:
            return files.read(index) if isinstance(image, Path) else image  # files come first
        except (BadInputError, OSError):
            return f"{files.paths[index]} is left out: {files.fault(index)}"

    def write(name: str, image: Pixels) -> None:
        assert drawn_to
        xywh, _, labels = predicted.found[name]
        write_output(
            _drawn_path(drawn_to, name), _DRAWN, draw_boxes(image, xywh, labels, predicted.classes)
        )

    with ThreadPoolExecutor(at_once) as pool:
        for start in range(0, len(names), at_once):
            done, indices = {}, range(len(names))[start : start + at_once]
            for index, pixels in zip(indices, list(pool.map(read, indices)), strict=True):
                if isinstance(pixels, str):
                    predicted.problems.append(pixels)
                else:
                    predicted.found[names[index]] = predictor.detect(pixels, names[index])
                    done[names[index]] = pixels
                display.advance()
            list(pool.map(write, done, done.values()) if drawn_to else ())
