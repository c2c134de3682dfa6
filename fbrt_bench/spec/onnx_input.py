"""What a row says of an ONNX file that does not say it itself."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from fbrt_bench.spec.values import AnyCase, Frozen, Real

Layout = Literal["fbrt-bench", "ultralytics", "end-to-end", "yolov5", "mmdeploy"]
_Positive = Annotated[Real, Field(gt=0)]


def is_onnx(path: str | Path) -> bool:
    """Whether a file of weights is an ONNX graph."""
    return Path(path).suffix.lower() == ".onnx"


class OnnxInput(Frozen):
    """A row's `onnx`. Each key stands in for what the file's metadata says."""

    layout: Annotated[Layout, AnyCase] | None = None
    """What the outputs hold, if their names and shapes leave a doubt."""
    resize: Annotated[Literal["letterbox", "corner", "stretch"], AnyCase] | None = None
    """How an image is fitted to the input: scaled and centred, scaled into the top left corner, or
    stretched.
    """
    pad: Annotated[Real, Field(ge=0, le=255)] | Literal["mean"] | None = None
    """The grey level around a scaled image. `mean` is for padding with 0 after normalising."""
    channels: Annotated[Literal["rgb", "bgr"], AnyCase] | None = None
    """The order of the input's channels."""
    mean: tuple[Real, Real, Real] | None = None
    """Subtracted from pixels of 0 to 255, in that order."""
    std: tuple[_Positive, _Positive, _Positive] | None = None
    """What they are then divided by."""
