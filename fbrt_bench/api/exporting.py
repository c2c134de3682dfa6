"""`export`."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fbrt_bench.api.models import calibration_split, open_model
from fbrt_bench.api.suites import DEFAULTS
from fbrt_bench.data.scenes import open_scenes
from fbrt_bench.errors import BadInputError, JobError, suggest
from fbrt_bench.files import PathLike
from fbrt_bench.outputs import protect_inputs, require_replaceable, write_output
from fbrt_bench.spec.document import SuiteSource
from fbrt_bench.spec.libraries import ONNX
from fbrt_bench.spec.model import COARSEST_STRIDE
from fbrt_bench.spec.onnx_input import is_onnx
from fbrt_bench.spec.suite import Options

_KIND = "an ONNX model that `export` wrote"
# In each score and in pixels. INT8 is checked before it is quantised.
_TOLERANCES = {"fp32": (1e-3, 0.1), "fp16": (0.05, 4.0), "int8": (1e-3, 0.1)}


class Exported(NamedTuple):
    """A file's input, and how far ONNX Runtime's outputs are from torch's."""

    shape: tuple[int, ...]
    score_error: float
    pixel_error: float


@protect_inputs()
def export(
    model: SuiteSource,
    output: PathLike = "model.onnx",
    *,
    options: Options = DEFAULTS,
    results: PathLike = "results",
    size: Sequence[int] | None = None,
    batch: int = 1,
    precision: str | None = None,
    dynamic: bool = False,
) -> Exported:
    """Write a model as ONNX, if that agrees with torch. `size` is the input's width and height.

    A `dynamic` graph takes any batch, and any sides that 32 divides. `precision` defaults to the
    model's `speed.precision`.
    """
    if not is_onnx(path := Path(output).expanduser()):
        raise BadInputError(f"{path}: end the file's name in .onnx.")
    require_replaceable(path, _KIND)
    if size and (len(size) != 2 or any(s % COARSEST_STRIDE or not 64 <= s <= 4096 for s in size)):
        raise BadInputError("--size: give WIDTHxHEIGHT, in multiples of 32 from 64 to 4096.")
    if precision and precision not in _TOLERANCES:
        raise BadInputError(
            f"There is no precision '{precision}'. {suggest(precision, _TOLERANCES)}"
        )
    ONNX.require()
    import torch

    from fbrt_bench.inference import onnx_graph
    from fbrt_bench.inference.calibration import calibration_inputs
    from fbrt_bench.inference.letterbox import Framing, stretch
    from fbrt_bench.inference.quantizing import quantize
    from fbrt_bench.models.network import for_inference
    from fbrt_bench.models.placement import as_input

    loaded, variant, data = open_model(model, options, results)
    require_replaceable(path, _KIND)  # now that the suite's files are known
    precision, head = precision or variant.settings.speed.precision, variant.settings.eval.head
    if variant.onnx:
        raise BadInputError(
            f"{variant.name} is already an ONNX file. Export the weights that it came from."
        )
    calibration = calibration_split(data, variant) if precision == "int8" else None
    width, height = size or (variant.settings.eval_imgsz,) * 2
    if loaded.detector.needs_square and (width != height or dynamic):
        raise BadInputError(
            "This detector takes only square images of one size. Leave out --size and --dynamic."
        )
    scenes = open_scenes().read_split("val").pictures

    def example(count: int, width: int, height: int) -> torch.Tensor:
        square = (max(width, height),) * 2
        pictures = [stretch(scenes.read(n % 64), square)[:height, :width] for n in range(count)]
        return as_input(torch.from_numpy(np.stack(pictures)), torch.device("cpu")).contiguous()

    images = example(batch, width, height)
    # A dynamic graph is traced at one shape, and checked at another.
    traced = example(batch + 1, width + 64, height + 32) if dynamic else images
    dtype = torch.float16 if precision == "fp16" else torch.float32
    detector = for_inference(loaded.detector, head)
    metadata = {
        "classes": json.dumps(loaded.classes),
        "needs_nms": json.dumps(detector.needs_nms),
        "resize": "stretch" if loaded.stretched else "letterbox",
        "imgsz": json.dumps([height, width]),
    }
    module = onnx_graph.Decoded(detector, dtype)
    content = onnx_graph.to_onnx(module, traced, ["boxes", "scores"], metadata, dynamic=dynamic)
    plain = onnx_graph.Decoded(for_inference(loaded.detector, head))
    errors = onnx_graph.disagreement(content, plain, images)
    if not all(error <= most for error, most in zip(errors, _TOLERANCES[precision], strict=True)):
        raise JobError(
            f"{path} is not written: ONNX Runtime's scores differ from torch's by {errors[0]:.2g}, "
            f"and its boxes by {errors[1]:.2g} px."
        )
    if calibration:
        framing = Framing("stretched" if loaded.stretched else "square", 0, (width, height))
        how = variant.settings.eval
        content = quantize(
            content, partial(calibration_inputs, calibration, framing, how, images.shape)
        )
        errors = onnx_graph.disagreement(content, plain, images)
    write_output(path, _KIND, content)
    return Exported(tuple(images.shape), *errors)
