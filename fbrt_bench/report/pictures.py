"""Boxes drawn on an image, at its own size."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import util
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from fbrt_bench.data.split import Floats, Ints, Pixels
from fbrt_bench.outputs import DRAWN_BY_US

# From Paul Tol's bright and light schemes, which colour-blind readers tell apart.
_CLASS_COLOURS = (
    *("#66CCEE", "#EE6677", "#EEDD88", "#44BB99", "#FFAABB"),
    *("#4477AA", "#EE8866", "#BBCC33", "#AA3377", "#FFFFFF"),
)


def class_colour(label: int) -> str:
    """The colour of a class's boxes."""
    return _CLASS_COLOURS[label % len(_CLASS_COLOURS)]


def legend_of(width: int, texts: Mapping[int, str]) -> Pixels:
    """A strip with a text in the colour of each class."""
    size = max(12, width // 80)
    entries: list[tuple[tuple[int, int], str, str]] = []
    x = y = size // 2
    for label, words in texts.items():
        text = f"■ {words}   "
        length = int(_font(size).getlength(text))
        x, y = (x, y) if x + length <= width or not entries else (size // 2, y + size * 3 // 2)
        entries.append(((x, y), text, class_colour(label)))
        x += length
    legend = Image.new("RGB", (width, y + size * 2))
    for place, text, colour in entries:
        ImageDraw.Draw(legend).text(place, text, colour, _font(size))
    return np.asarray(legend)


def outline_boxes(bgr: Pixels, xywh: Floats, labels: Ints) -> None:
    """Draw on a picture, with the first boxes on top."""
    thickness = min(max(1, round(bgr.shape[1] / 900)), 3)
    for box, label in zip(
        xywh.round().astype(int).tolist()[::-1], labels.tolist()[::-1], strict=True
    ):
        cv2.rectangle(bgr, box, ImageColor.getrgb(class_colour(label))[::-1], thickness)


def draw_boxes(image: Pixels, xywh: Floats, labels: Ints, classes: Sequence[str]) -> bytes:
    """A JPEG file. Names would hide small objects, so the classes are in a legend underneath."""
    counts = sorted(Counter(labels.tolist()).items())
    legend = legend_of(
        image.shape[1], {label: f"{classes[label]} {count}" for label, count in counts}
    )
    picture = np.vstack([image, legend])
    cv2.cvtColor(picture, cv2.COLOR_RGB2BGR, picture)
    outline_boxes(picture[: len(image)], xywh, labels)
    content = cv2.imencode(".jpg", picture)[1].tobytes()
    comment = b"\xff\xfe" + (len(DRAWN_BY_US) + 2).to_bytes(2) + DRAWN_BY_US
    header = 4 + int.from_bytes(content[4:6])  # the start marker, and JFIF's segment
    return content[:header] + comment + content[header:]


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Load matplotlib's font without importing matplotlib, which is slow."""
    found = util.find_spec("matplotlib")
    assert found
    return ImageFont.truetype(
        Path(str(found.origin)).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size
    )
