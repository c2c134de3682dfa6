"""Running a model on a video, frame by frame, in constant memory."""

import json
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from fbrt_bench.data.split import Pixels
from fbrt_bench.errors import BadInputError
from fbrt_bench.inference.predictor import Predictor
from fbrt_bench.inference.tiles import Found
from fbrt_bench.outputs import DRAWN_BY_US, open_output
from fbrt_bench.progress import Display
from fbrt_bench.report.pictures import legend_of, outline_boxes

VIDEO_BOXES, DRAWN_VIDEO = "the boxes of a video", "a video that `predict` drew"
_USUAL_RATE = 30


class VideoResult(NamedTuple):
    """What was found in a video."""

    frames: int
    boxes: int
    problem: str | None = None


def video_outputs(output: Path, name: str) -> tuple[Path, Path]:
    """Return where a video's boxes go, and its drawn copy."""
    return output / f"{name}.jsonl", output / (name if name.endswith(".mp4") else f"{name}.mp4")


def predict_video(
    predictor: Predictor,
    classes: Sequence[str],
    path: Path,
    outputs: tuple[Path, Path | None],
    display: Display,
) -> VideoResult:
    """Write a line of JSON for each frame, and any drawn copy. Decoding and drawing overlap it."""
    with ExitStack() as stack:
        capture = cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG)
        stack.callback(capture.release)
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        rate, stated = capture.get(cv2.CAP_PROP_FPS), int(capture.get(cv2.CAP_PROP_FRAME_COUNT))

        def read() -> tuple[Pixels | None, float]:
            found, frame = capture.read()
            return np.asarray(frame) if found else None, capture.get(cv2.CAP_PROP_POS_MSEC) / 1000

        frame, seconds = read()
        if frame is None:
            return VideoResult(0, 0, f"{path} is left out: it is not a video that can be decoded.")
        lines_path = stack.enter_context(open_output(outputs[0], VIDEO_BOXES))
        lines = stack.enter_context(lines_path.open("wb"))
        draw = outputs[1] and stack.enter_context(_drawn_video(outputs[1], frame, rate, classes))
        pool = stack.enter_context(ThreadPoolExecutor(2))
        display.begin(path.name, stated if stated > 0 else None)
        frames = boxes = 0
        drawing: Future[None] | None = None
        while frame is not None:
            upcoming = pool.submit(read)
            found = predictor.detect(
                np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)), f"frame {frames}"
            )
            lines.write(_line(frames, seconds, found, classes))
            if drawing:
                drawing.result()
            drawing = pool.submit(draw, frame, found) if draw else None
            frames, boxes = frames + 1, boxes + len(found[1])
            display.advance()
            frame, seconds = upcoming.result()
        if drawing:
            drawing.result()
    # Some containers give only an estimate of their length.
    short = f"{path}: only {frames:,} of its {stated:,} frames can be decoded."
    return VideoResult(frames, boxes, short if frames < 0.98 * stated - 2 else None)


def _line(frame: int, seconds: float, found: Found, classes: Sequence[str]) -> bytes:
    rows = zip(*(column.tolist() for column in found), strict=True)
    boxes = [box_fields(xywh, score, label, classes) for xywh, score, label in rows]
    line = json.dumps({"frame": frame, "seconds": round(seconds, 4), "boxes": boxes})
    return f"{line}\n".encode()


def box_fields(
    xywh: Sequence[float], score: float, label: int, classes: Sequence[str]
) -> dict[str, object]:
    """Return a box as COCO results have it."""
    return {
        "category_id": label + 1,
        "category_name": classes[label],
        "bbox": [round(side, 2) for side in xywh],
        "score": round(score, 5),
    }


@contextmanager
def _drawn_video(
    path: Path, first: Pixels, rate: float, classes: Sequence[str]
) -> Iterator[Callable[[Pixels, Found], None]]:
    """Gives a function that draws on a BGR frame and appends it."""
    height, width = first.shape[:2]
    legend = legend_of(width, dict(list(enumerate(classes))[:20]))[..., ::-1]
    size = width + width % 2, (height + len(legend) + 1) // 2 * 2  # MPEG-4 has even sides
    canvas = np.zeros((*size[::-1], 3), np.uint8)
    canvas[height : height + len(legend), :width] = legend

    def draw(frame: Pixels, found: Found) -> None:
        outline_boxes(frame, found[0], found[2])
        canvas[:height, :width] = frame
        writer.write(canvas)

    with open_output(path, DRAWN_VIDEO, ".mp4") as partial:
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        writer = cv2.VideoWriter(
            str(partial.resolve()), cv2.CAP_FFMPEG, codec, rate if rate > 0 else _USUAL_RATE, size
        )
        if not writer.isOpened():
            raise BadInputError(
                f"{path}: a video of {width}x{height} px cannot be written. Use --no-draw."
            )
        try:
            yield draw
        finally:
            writer.release()
        with partial.open("ab") as file:  # a box that players skip, by which we know our own file
            file.write((8 + len(DRAWN_BY_US)).to_bytes(4) + b"free" + DRAWN_BY_US)
