"""INT8 graphs, by the quantisers of ONNX Runtime and OpenVINO."""

import logging
import sys
import tempfile
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from fbrt_bench.inference.engines import Samples
from fbrt_bench.inference.onnx_graph import import_onnxruntime

_REARRANGING_TYPES = ("Reshape", "Transpose")
_LAYER_TYPES = ("Convolution", "GroupConvolution", "MatMul")


def channels_last(samples: Samples) -> Samples:
    """Return the samples as (batch, rows, columns, 3)."""
    return lambda: (images.permute(0, 2, 3, 1).contiguous() for images in samples())


def quantize(content: bytes, samples: Samples) -> bytes:
    """Return an ONNX graph whose convolutions and matrix products are in INT8."""
    import_onnxruntime()
    import onnx
    from onnxruntime import quantization

    model = onnx.load_model_from_string(content)
    feeds = ({model.graph.input[0].name: images.numpy()} for images in samples())
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        logging.disable(logging.WARNING)  # it advises on every call
        try:
            quantization.quantize_static(
                model,
                path := Path(folder, "int8.onnx"),
                SimpleNamespace(get_next=lambda: next(feeds, None)),
                per_channel=True,
                # Without VNNI, x86 would overflow in sums of 8-bit weights.
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                op_types_to_quantize=["Conv"],
                nodes_to_exclude=_last_products(model.graph),
            )
        finally:
            logging.disable(logging.NOTSET)
        return path.read_bytes()


def _last_products(graph: Any) -> list[str]:
    """The convolutions that give scores and boxes, for which 256 levels are too few.

    The convolution that takes DFL's expectation is one of them, and so is the one before it.
    """
    feeding, names, probabilities = set[str](), [], set[str]()
    for node in graph.node:
        is_rearranged = node.op_type in _REARRANGING_TYPES and node.input[0] in probabilities
        probabilities.update(node.output if node.op_type == "Softmax" or is_rearranged else ())
    for number, node in reversed(list(enumerate(graph.node))):
        node.name = node.name or f"node {number}"
        feeds = not feeding.isdisjoint(node.output)
        if node.op_type == "Conv" and not feeds:
            names.append(node.name)
        if feeds or (node.op_type == "Conv" and node.input[0] not in probabilities):
            feeding.update(node.input)
    return names


def quantize_with_nncf(graph: Any, samples: Samples) -> Any:
    """Return OpenVINO's graph in INT8. Import OpenVINO first, which switches off usage reports."""
    # NNCF imports this module, which warns if there is no CUDA.
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr):
        import nncf

        nncf.set_log_level(logging.ERROR)
        inputs = [images.numpy() for images in samples()]
        return nncf.quantize(
            graph,
            nncf.Dataset(inputs),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(inputs),
            ignored_scope=nncf.IgnoredScope(names=_list_decoding_operations(graph), validate=False),
        )


def _list_decoding_operations(graph: Any) -> list[str]:
    """Return the operations of an OpenVINO graph that decode boxes or scores from its last layers.

    They mix pixel coordinates with scores, for which 256 levels are too few. DFL's expectation is
    among them, although some exporters write it as a convolution or a matrix product.
    """
    feeds_layer, names = set[str](), []
    for operation in reversed(graph.get_ordered_ops()):
        sources = [value.get_node() for value in operation.input_values()]
        is_layer = operation.get_type_name() in _LAYER_TYPES and not _follows_softmax(sources[0])
        if is_layer or operation.get_name() in feeds_layer:
            feeds_layer.update(source.get_name() for source in sources)
        else:
            names.append(operation.get_friendly_name())
    return names


def _follows_softmax(operation: Any) -> bool:
    """Return whether `operation` is a softmax, or only rearranges the output of one."""
    while operation.get_type_name() in _REARRANGING_TYPES:
        operation = operation.input_value(0).get_node()
    return bool(operation.get_type_name() == "Softmax")
