"""Parameters and GFLOPs of an ONNX graph, by the rule that holds for torch's networks."""

import math
from typing import Any, NamedTuple

import torch

from fbrt_bench.inference.engines.onnxruntime import open_graph
from fbrt_bench.inference.onnx_graph import nodes_of
from fbrt_bench.models.onnx_detector import Graph

# By operator: the places of its inputs that may hold parameters. The first is its second factor.
_PRODUCTS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm"), (1, 2)),
    **dict.fromkeys(("MatMul", "MatMulInteger", "ConvInteger"), (1,)),
    "QLinearConv": (3, 8),
    "QLinearMatMul": (3,),
}
_NORMS = ("BatchNormalization", "LayerNormalization", "GroupNormalization", "InstanceNormalization")
_OTHER_PRODUCTS = {"Attention", "DeformConv", "DFT", "Einsum", "GRU", "LSTM", "RNN", "STFT"}


class GraphCost(NamedTuple):
    """The cost of one image."""

    params: int
    gflops: float
    uncounted: list[str]
    """Operators that may multiply, and are left out."""


def count_graph(graph: Graph, size: tuple[int, int]) -> GraphCost:
    """Count on an input of this width and height. The shapes come from running the graph once."""
    import onnx

    model = onnx.load_model_from_string(graph.content)
    nodes, varying = list(model.graph.node), _varying(model.graph)
    products = [node for node in nodes if node.op_type in _PRODUCTS and not node.domain]
    sums = {node.output[0] for node in products if node.op_type == "MatMul"}
    weights = {name for n in products for i in _PRODUCTS[n.op_type] for name in n.input[i : i + 1]}
    weights |= {name for node in nodes if node.op_type in _NORMS for name in node.input[1:3]}
    weights |= {
        name for n in nodes if n.op_type == "Add" and sums & set(n.input) for name in n.input
    }
    wanted = weights | {name for node in products for name in (node.input[0], node.output[0])}
    shapes = _shapes(model, sorted(wanted - {""}), (graph.batch or 1, 3, *size[::-1]))
    operations = sum(
        _multiplications(node, shapes) for node in products if node.output[0] in varying
    )
    inner = (n for n in nodes_of(model.graph, nested_only=True) if n.op_type in _PRODUCTS)
    unknown = (
        n
        for n in nodes_of(model.graph)
        if n.domain not in ("", "ai.onnx") or n.op_type in _OTHER_PRODUCTS
    )
    return GraphCost(
        params=sum(math.prod(shapes[name]) for name in weights - varying - {""}),
        gflops=2 * operations / (graph.batch or 1) / 1e9,
        uncounted=sorted(
            {node.op_type for node in unknown} | {f"{n.op_type} in a branch or loop" for n in inner}
        ),
    )


def _varying(graph: Any) -> set[str]:
    """The names of the tensors that depend on the image."""
    names = {own.name for own in graph.input} - {tensor.name for tensor in graph.initializer}
    for node in graph.node:  # which were sorted when the file was read
        branches = any(attribute.HasField("g") for attribute in node.attribute)
        names.update(node.output if branches or names.intersection(node.input) else ())
    return names


def _shapes(model: Any, names: list[str], input_shape: tuple[int, ...]) -> dict[str, list[int]]:
    from onnx import TensorProto, helper

    del model.graph.output[:]
    for name in names:
        model.graph.node.append(helper.make_node("Shape", [name], [f"shape of {name}"]))
        model.graph.output.append(
            helper.make_tensor_value_info(f"shape of {name}", TensorProto.INT64, None)
        )
    blank = torch.zeros(input_shape)
    found = open_graph(model.SerializeToString(), blank.device)(blank) if names else []
    return {name: shape.tolist() for name, shape in zip(names, found, strict=True)}


def _multiplications(node: Any, shapes: dict[str, list[int]]) -> int:
    given, made = shapes[node.input[0]], shapes[node.output[0]]
    factor = shapes[node.input[_PRODUCTS[node.op_type][0]]]
    if node.op_type == "ConvTranspose":
        return math.prod(given) * math.prod(factor[1:])
    if "Conv" in node.op_type:
        return math.prod(made) * math.prod(factor[1:])
    if node.op_type == "Gemm":
        return made[0] * math.prod(factor)
    return math.prod(made) * given[-1]
