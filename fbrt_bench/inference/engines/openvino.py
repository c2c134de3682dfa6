"""OpenVINO, on the CPU."""

import io
import sys
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from fbrt_bench.errors import JobError
from fbrt_bench.inference.devices import release_cores
from fbrt_bench.inference.engines import Engine, Samples
from fbrt_bench.inference.onnx_graph import to_channels_last_onnx
from fbrt_bench.inference.quantizing import channels_last, quantize_with_nncf


def import_openvino() -> ModuleType:
    """Import OpenVINO with its telemetry package blocked, so that it sends no usage report."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino  # type: ignore[no-any-return]


def read_graph(content: bytes, samples: Samples | None) -> Any:
    """Return an ONNX graph in OpenVINO's form, in INT8 if there are samples to calibrate on."""
    # Unlike `read_model`, converting joins the sigmoid and the product of each SiLU. The SiLU can
    # then run as part of its convolution, and NNCF does not quantise between its halves.
    graph = import_openvino().convert_model(io.BytesIO(content))
    return quantize_with_nncf(graph, samples) if samples else graph


def open_graph(
    content: bytes, device: torch.device, samples: Samples | None = None, precision: str = "f32"
) -> Engine:
    """A request in this precision, where by default some CPUs would get bfloat16."""
    library = import_openvino()
    settings = {
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,  # or torch's threads would stay pinned too
        "PERFORMANCE_HINT": "LATENCY",
    }
    compiled = library.Core().compile_model(read_graph(content, samples), "CPU", settings)
    if compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name() != precision:
        raise JobError("on this CPU, OpenVINO would compute in fp32. Set speed.precision to that")
    request = compiled.create_infer_request()

    def run(images: Tensor) -> list[Tensor]:
        release_cores()
        outputs = request.infer([images.numpy()], share_inputs=True, share_outputs=True)
        return [torch.from_numpy(output) for output in outputs.to_tuple()]

    return run


def build(network: nn.Module, images: Tensor, samples: Samples | None = None) -> Engine:
    """Run a network in the precision of its input."""
    content, precision = (
        to_channels_last_onnx(network, images),
        "f32" if images.dtype == torch.float32 else "f16",
    )
    run = open_graph(content, images.device, samples and channels_last(samples), precision)
    return lambda images: run(images.permute(0, 2, 3, 1).contiguous())
