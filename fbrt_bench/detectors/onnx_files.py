"""Reading an ONNX file: its layout, classes and preprocessing. None of them is guessed."""

import ast
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import torch

from fbrt_bench.data.cache import GREY
from fbrt_bench.detectors.weights import Loaded
from fbrt_bench.errors import BadInputError
from fbrt_bench.inference.engines.onnxruntime import open_graph
from fbrt_bench.inference.onnx_graph import nodes_of, sort_nodes
from fbrt_bench.limits import check_size
from fbrt_bench.models.onnx_detector import Graph, OnnxDetector
from fbrt_bench.spec.libraries import ONNX
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.onnx_input import Layout, OnnxInput
from fbrt_bench.store.records import GraphLimits

_OF_YOLOS = {
    "resize": "letterbox",
    "pad": GREY,
    "channels": "rgb",
    "mean": (0,) * 3,
    "std": (255,) * 3,
}
_QUANTISED = {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}
_VALUE_PRESERVING = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_COMPARISONS = ("Greater", "GreaterOrEqual")
_TRIED_SIDE = 320  # of the input that shows the outputs' shapes, if the graph takes any
_ELSE = "Score its own output with `predictions:`"


def load(path: Path, given: OnnxInput, classes: Sequence[str] | None) -> Loaded:
    """Return a file as a detector. What a row gives stands in for the metadata."""
    ONNX.require()
    check_size(path)
    try:
        model = _parse(path)
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        batch, size = _input_shape(model)
        named, said = _described(metadata)
        if not (names := tuple(classes or named)):
            raise ValueError(
                "it names no classes. Give the row `classes:`, in the order of its outputs"
            )
        if named and len(named) != len(names):
            raise ValueError(f"it has {len(named)} classes, and `classes` lists {len(names)}")
        how = _complete(OnnxInput(**said | given.changed()))
        precision, content = _precision(model), _with_float_input(model)
        blank = torch.zeros(batch or 1, 3, *(size or (_TRIED_SIDE,) * 2)[::-1])
        shapes = [tuple(found.shape) for found in open_graph(content, blank.device)(blank)]
        outputs = dict(zip((output.name for output in model.graph.output), shapes, strict=True))
        layout = _layout(outputs, len(names), how.layout)
    except ValueError as error:
        raise BadInputError(f"{path}: {error}.") from error
    needs_nms = layout in ("ultralytics", "yolov5") or metadata.get("needs_nms") == "true"
    graph = Graph(
        content=content,
        layout=layout,
        input=how,
        classes=len(names),
        size=size,
        batch=batch,
        needs_nms=needs_nms,
        has_own_nms=any(node.op_type == "NonMaxSuppression" for node in nodes_of(model.graph)),
        limits=_read_limits(model.graph, layout),
        precision=precision,
    )
    imgsz = metadata.get("imgsz", "").strip("[]").split(",")
    return Loaded(
        detector=OnnxDetector(graph),
        model=ModelSettings(),
        classes=names,
        imgsz=max(size or [int(side) for side in imgsz if side.strip().isdecimal()] or [0]) or None,
        stretched=how.resize == "stretch",
    )


def _parse(path: Path) -> Any:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError as error:
        raise ValueError("not a whole ONNX file. Export it again") from error
    if any(tensor.external_data for tensor in model.graph.initializer):
        raise ValueError(
            "its weights are in another file. Join them, by `onnx.save(onnx.load(FILE), FILE)`"
        )
    sort_nodes(model.graph)
    return model


def _input_shape(model: Any) -> tuple[int | None, tuple[int, int] | None]:
    """Its batch, and its width and height; None where it takes any."""
    inputs = _inputs(model)
    sides = [
        side.dim_value or None for own in inputs[:1] for side in own.type.tensor_type.shape.dim
    ]
    if len(inputs) != 1 or len(sides) != 4 or sides[1] not in (3, None):
        names = ", ".join(own.name for own in inputs) or "nothing"
        raise ValueError(
            f"it takes {names}, and not one input of (batch, 3, height, width). {_ELSE}"
        )
    return sides[0], (sides[3], sides[2]) if sides[2] and sides[3] else None


def _inputs(model: Any) -> list[Any]:
    weights = {tensor.name for tensor in model.graph.initializer}
    return [own for own in model.graph.input if own.name not in weights]


def _described(metadata: Mapping[str, str]) -> tuple[Sequence[str], dict[str, Any]]:
    """The classes and the preprocessing of a file that we, Ultralytics or YOLOv5 wrote."""
    if {"classes", "needs_nms", "resize"} <= metadata.keys():
        return json.loads(metadata["classes"]), _OF_YOLOS | {"resize": metadata["resize"]}
    if not {"names", "stride"} <= metadata.keys():
        return (), {}
    if (
        metadata.get("task", "detect") != "detect"
        or "detr" in metadata.get("description", "").lower()
    ):
        raise ValueError(f"this is not one of Ultralytics' YOLO detectors. {_ELSE}")
    try:
        names = ast.literal_eval(metadata["names"])
        names = [str(names[label]) for label in range(len(names))]
    except (SyntaxError, ValueError, LookupError, TypeError) as error:
        raise ValueError("the `names` in its metadata cannot be read. Export it again") from error
    layout = "yolov5"
    if "task" in metadata:
        suppressed = metadata.get("end2end") == "True" or "'nms': True" in metadata.get("args", "")
        layout = "end-to-end" if suppressed else "ultralytics"
    return names, _OF_YOLOS | {"layout": layout}


def _complete(how: OnnxInput) -> OnnxInput:
    needed = ["resize", "channels", "mean", "std", *([] if how.resize == "stretch" else ["pad"])]
    if lacking := [key for key in needed if getattr(how, key) is None]:
        raise ValueError(
            f"it does not say how its images are prepared. Give {', '.join(lacking)} under the "
            "row's `onnx:`, as in its test pipeline"
        )
    return how


def _layout(outputs: Mapping[str, tuple[int, ...]], classes: int, said: Layout | None) -> Layout:
    fitting = [layout for layout in _fitting(outputs, classes) if said in (None, layout)]
    if len(fitting) == 1:
        return cast(Layout, fitting[0])
    listed = ", ".join(f"{name} {shape}" for name, shape in outputs.items())
    if fitting:
        raise ValueError(
            f"its output {listed} could be {' or '.join(fitting)}. Give the row's `onnx.layout`"
        )
    which = f"the {said} layout" if said else "a layout that is known"
    raise ValueError(
        f"its outputs are {listed}, which is not {which} with {classes} classes. {_ELSE}"
    )


def _fitting(outputs: Mapping[str, tuple[int, ...]], classes: int) -> Iterator[str]:
    names, ends = list(outputs), [shape[2:] for shape in outputs.values()]
    if names == ["boxes", "scores"] and ends == [(4,), (classes,)]:
        yield "fbrt-bench"
    if names == ["dets", "labels"] and ends == [(5,), ()]:
        yield "mmdeploy"
    if len(names) == 1 and len(shape := outputs[names[0]]) == 3:
        yield from ["ultralytics"] if shape[1] == 4 + classes else []
        yield from ["yolov5"] if shape[2] == 5 + classes else []
        yield from ["end-to-end"] if shape[2] == 6 else []


def _read_limits(graph: Any, layout: Layout) -> GraphLimits:
    """Return the thresholds of the graph's own NMS, and the length of its list of detections."""
    from onnx import numpy_helper

    nodes, tensors = list(nodes_of(graph)), {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {n.output[0]: n.attribute[0].t for n in nodes if n.op_type == "Constant"}
    for node in nodes:  # exporters often reshape or cast a constant
        if node.op_type in _VALUE_PRESERVING and node.input[0] in tensors:
            tensors[node.output[0]] = tensors[node.input[0]]

    def read_fractions(op_types: Sequence[str], index: int) -> list[float]:
        """Return the constants between 0 and 1 that are input `index` of these operators."""
        names = (name for n in nodes if n.op_type in op_types for name in n.input[index:][:1])
        arrays = (
            numpy_helper.to_array(tensors[name])
            for name in names
            if name in tensors and tensors[name].data_type
        )
        return [float(str(a.flat[0])) for a in arrays if a.size == 1 and 0 < a.flat[0] < 1]

    if layout not in ("end-to-end", "mmdeploy"):
        return GraphLimits()
    # Ultralytics filters by score before NMS, and leaves that operator's threshold out.
    scores = read_fractions(["NonMaxSuppression"], 4) + read_fractions(_COMPARISONS, 1)
    dimensions = graph.output[0].type.tensor_type.shape.dim
    return GraphLimits(
        conf=max(scores, default=None),
        iou=min(read_fractions(["NonMaxSuppression"], 3), default=None),
        max_dets=(dimensions[1].dim_value or None) if len(dimensions) > 1 else None,
    )


def _precision(model: Any) -> str:
    from onnx import TensorProto

    if _QUANTISED & {node.op_type for node in nodes_of(model.graph)}:
        return "int8"
    return (
        "fp16"
        if any(t.data_type == TensorProto.FLOAT16 for t in model.graph.initializer)
        else "fp32"
    )


def _with_float_input(model: Any) -> bytes:
    """So that every graph is fed alike, one that takes float16 gets a cast."""
    from onnx import TensorProto, helper

    [images] = _inputs(model)
    if (kind := images.type.tensor_type.elem_type) == TensorProto.FLOAT16:
        model.graph.node.insert(
            0, helper.make_node("Cast", [f"{images.name} as float"], [images.name], to=kind)
        )
        images.name, images.type.tensor_type.elem_type = (
            f"{images.name} as float",
            TensorProto.FLOAT,
        )
    elif kind != TensorProto.FLOAT:
        raise ValueError(
            f"its input is {TensorProto.DataType.Name(kind)}, and not a float. {_ELSE}"
        )
    return bytes(model.SerializeToString())
