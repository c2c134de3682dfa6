"""The ways to run a network, by the names that `speed.runtime` takes."""

from typing import NamedTuple

from fbrt_bench.errors import BadInputError
from fbrt_bench.spec.libraries import NNCF, ONNX, OPENVINO, Library


class Runtime(NamedTuple):
    """What a runtime is, and what it needs."""

    engine: str
    """The module of `fbrt_bench.inference.engines` that runs the network."""
    devices: tuple[str, ...] = ("cpu", "cuda", "mps")
    library: Library | None = None
    square: bool = False
    """Whether it has one shape, so that every image is padded to the square."""
    replayed: bool = False
    """Whether a GPU replays it as a CUDA graph, together with the decoding."""
    lean: bool = False
    """Whether the network is rewritten to do less, which only our family's can be."""
    quantiser: Library | None = None
    """What gives it `int8`."""

    def require(self, device: str, where: str) -> None:
        """Refuse a kind of device that it does not run on, and say how to get its library."""
        if device not in self.devices:
            raise BadInputError(
                f"{where}: its runtime needs {' or '.join(self.devices)}, and the device is "
                f"{device}. Choose another --runtime or --device."
            )
        if self.library:
            self.library.require()


RUNTIMES = {
    "auto": Runtime("eager"),
    "eager": Runtime("eager"),
    "compiled": Runtime("compiled", ("cpu", "cuda"), square=True, replayed=True),
    "cudagraph": Runtime("eager", ("cuda",), square=True, replayed=True),
    "onnxruntime": Runtime("onnxruntime", ("cpu", "cuda"), ONNX, quantiser=ONNX),
    "openvino": Runtime("openvino", ("cpu",), OPENVINO, quantiser=NNCF),
    "lean": Runtime("fused", lean=True),
    "lean-openvino": Runtime("openvino", ("cpu",), OPENVINO, lean=True, quantiser=NNCF),
}
