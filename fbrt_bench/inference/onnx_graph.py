"""A detector as an ONNX graph, checked against torch."""

import copy
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout
from graphlib import TopologicalSorter
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fbrt_bench.errors import JobError
from fbrt_bench.inference.half_sampling import InFloat32
from fbrt_bench.models.detector import Detector


class Decoded(nn.Module):
    """A detector that gives every place's xyxy box and scores."""

    def __init__(self, detector: Detector, dtype: torch.dtype = torch.float32) -> None:
        """The network computes in `dtype`. Its input and the decoding stay in float32."""
        super().__init__()
        self.detector, self.dtype = detector.to(dtype), dtype

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        geometry, logits = (part.float() for part in self.detector(images.to(self.dtype)))
        places = torch.arange(geometry.shape[1]).repeat(geometry.shape[0])
        boxes = self.detector.locate(geometry.flatten(0, 1), places, *images.shape[2:])
        return boxes.unflatten(0, geometry.shape[:2]), logits.sigmoid()


class _ChannelsLast(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.module(images.permute(0, 3, 1, 2)))


def import_onnxruntime() -> ModuleType:
    """Import ONNX Runtime with its usage reports switched off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime  # type: ignore[no-any-return]


def to_channels_last_onnx(module: nn.Module, images: Tensor) -> bytes:
    """The graph of a module on any device, for inputs (batch, rows, columns, 3)."""
    with torch.inference_mode(False):
        example = images.permute(0, 2, 3, 1).cpu().contiguous().clone()
        return to_onnx(_ChannelsLast(copy.deepcopy(module).cpu()), example, None, {})


def to_onnx(
    module: nn.Module,
    images: Tensor,
    outputs: list[str] | None,
    metadata: Mapping[str, str],
    *,
    dynamic: bool = False,
) -> bytes:
    """The graph of a module that is on the CPU, with its weights inside."""
    free = {0: "batch", 2: "height", 3: "width"}
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr), torch.no_grad():
            # On most CPUs, convolutions in float16 are many times slower.
            with InFloat32(functional.conv2d, functional.grid_sample):
                module(images)  # fills caches, which must not be filled with the tracer's tensors
            program = torch.onnx.export(
                module.eval(),
                (images,),
                input_names=["images"],
                output_names=outputs,
                dynamic_shapes=(free,) if dynamic else None,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise JobError(f"the model cannot be written as ONNX: {cause}") from error
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.model.metadata_props.update(metadata)
    return bytes(program.model_proto.SerializeToString())


def nodes_of(graph: Any, *, nested_only: bool = False) -> Iterator[Any]:
    """Yield an ONNX graph's nodes, with those of its branches and loops."""
    for node in graph.node:
        yield from () if nested_only else (node,)
        for attribute in node.attribute:
            yield from nodes_of(attribute.g) if attribute.HasField("g") else ()


def sort_nodes(graph: Any) -> None:
    """Sort the nodes of `graph` topologically, as the format requires and some exporters omit."""
    nodes = list(graph.node)
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    predecessors = {}
    for index, node in enumerate(nodes):
        subgraphs = (attribute.g for attribute in node.attribute if attribute.HasField("g"))
        readers = [node, *(inner for subgraph in subgraphs for inner in nodes_of(subgraph))]
        predecessors[index] = [producers[n] for r in readers for n in r.input if n in producers]
    if any(other > index for index, others in predecessors.items() for other in others):
        ordered = [copy.copy(nodes[i]) for i in TopologicalSorter(predecessors).static_order()]
        del graph.node[:]
        graph.node.extend(ordered)


def disagreement(content: bytes, module: Decoded, images: Tensor) -> tuple[float, float]:
    """The largest difference of ONNX Runtime's scores from torch's, and of its boxes in pixels."""
    session = import_onnxruntime().InferenceSession(content, providers=["CPUExecutionProvider"])
    theirs = map(torch.from_numpy, session.run(None, {"images": np.ascontiguousarray(images)}))
    with torch.no_grad():
        ours = module(images)
    worst = torch.zeros(2)
    for boxes, scores, their_boxes, their_scores in zip(*ours, *theirs, strict=True):
        if not module.detector.needs_nms and len(boxes) < 1000:
            # Queries are chosen by score, so rounding may swap two.
            own, other = (
                torch.cat([b, 100 * s], dim=1)
                for b, s in ((boxes, scores), (their_boxes, their_scores))
            )
            nearest = torch.cdist(own, other, p=float("inf")).argmin(dim=1)
            their_boxes, their_scores = their_boxes[nearest], their_scores[nearest]
        errors = (scores - their_scores).abs().max(), (boxes - their_boxes).abs().max()
        worst = worst.maximum(torch.stack(errors))
    return float(worst[0]), float(worst[1])
