"""ONNX Runtime, which reads and writes torch's tensors where they are."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fbrt_bench.errors import JobError, MissingError
from fbrt_bench.inference.devices import release_cores, synchronize
from fbrt_bench.inference.engines import Engine, Samples
from fbrt_bench.inference.onnx_graph import import_onnxruntime, to_channels_last_onnx
from fbrt_bench.inference.quantizing import channels_last, quantize


def _session(content: bytes, device: torch.device, samples: Samples | None) -> Any:
    """A session with torch's number of threads, which does not spin while torch needs them."""
    library = import_onnxruntime()
    provider: tuple[str, dict[str, object]] = "CPUExecutionProvider", {}
    if device.type == "cuda":
        provider = "CUDAExecutionProvider", {"device_id": device.index, "use_tf32": 0}
    options = library.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    options.add_session_config_entry("session.force_spinning_stop", "1")
    content = quantize(content, samples) if samples else content
    try:
        session = library.InferenceSession(content, options, [provider])
    except Exception as error:  # its errors have no class in common
        raise ValueError(
            f"ONNX Runtime cannot run it ({str(error).rpartition(' : ')[2].strip()})"
        ) from error
    if provider[0] not in session.get_providers():  # it falls back to the CPU with a mere warning
        raise MissingError("ONNX Runtime cannot use the GPU. Install onnxruntime-gpu in its place")
    session.disable_fallback()  # or an error in a later call would move it to the CPU
    return session


def open_graph(content: bytes, device: torch.device, samples: Samples | None = None) -> Engine:
    """Run a graph through the host's memory, since its outputs' shapes may vary."""
    session = _session(content, device, samples)
    name = session.get_inputs()[0].name

    def run(images: Tensor) -> list[Tensor]:
        release_cores()
        return list(map(torch.from_numpy, session.run(None, {name: images.cpu().numpy()})))

    return run


def build(network: nn.Module, images: Tensor, samples: Samples | None = None) -> Engine:
    """Run a network on tensors where they are."""
    if (device := images.device).type == "cpu" and images.dtype != torch.float32:
        raise JobError("on a CPU, ONNX Runtime would compute in fp32. Set speed.precision to that")
    session = _session(
        to_channels_last_onnx(network, images), device, samples and channels_last(samples)
    )
    binding, outputs = session.io_binding(), [part.contiguous() for part in network(images)]

    def place_of(tensor: Tensor) -> tuple[object, ...]:
        kind = np.float32 if tensor.dtype == torch.float32 else np.float16
        return device.type, device.index or 0, kind, tuple(tensor.shape), tensor.data_ptr()

    for described, output in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_output(described.name, *place_of(output))

    def run(images: Tensor) -> list[Tensor]:
        pixels = images.permute(0, 2, 3, 1).contiguous()
        binding.bind_input("images", *place_of(pixels))
        synchronize(device)  # it has a stream of its own
        release_cores()
        session.run_with_iobinding(binding)
        return outputs

    return run
