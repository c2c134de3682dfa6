"""A detector made ready for inference, and run by one of the runtimes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from fbrt_bench.errors import JobError
from fbrt_bench.inference import graphs, lean
from fbrt_bench.inference.boxes import Ranked
from fbrt_bench.inference.engines import Engine, build_engine, cudagraph, open_engine
from fbrt_bench.inference.half_sampling import safe_grid_sample
from fbrt_bench.models.detector import Detector, Outputs
from fbrt_bench.models.network import Network
from fbrt_bench.models.onnx_detector import OnnxDetector
from fbrt_bench.spec.runtimes import RUNTIMES

Ranker = Callable[[Tensor, Outputs], Ranked]
"""Decodes the outputs of some images, with fixed shapes."""


Calibration = Callable[[torch.Size], Iterator[Tensor]]
"""Gives training images as inputs of a shape."""


class RankedOutputs(Outputs):
    """Outputs that a graph has decoded as well."""

    ranked: Ranked


class Runner:
    """Maps images to outputs whose boxes hold wherever a score is above `conf`."""

    def __init__(
        self,
        detector: Detector,
        runtime: str,
        conf: float,
        rank: Ranker | None = None,
        calibration: Calibration | None = None,
    ) -> None:
        """`detector` is folded, and on its device. A graph also does `rank`, if that is given.

        With a `calibration`, it computes in INT8.
        """
        self._calibration = calibration
        self.name = "eager" if runtime == "auto" else runtime
        self._detector, self._facts, self._conf, self._rank = (
            detector,
            RUNTIMES[runtime],
            conf,
            rank,
        )
        self._module: nn.Module = detector
        if self._facts.lean:
            assert isinstance(detector, Network)
            self._module = lean.Trunk(detector)
        self._engines: dict[torch.Size, Engine] = {}

    def __call__(self, images: Tensor) -> Outputs:
        if images.shape not in self._engines:
            self._engines[images.shape] = self._build(images)
        with safe_grid_sample(images):
            found = self._engines[images.shape](images)
        if self._facts.lean:
            assert isinstance(self._detector, Network)
            return lean.add_boxes(self._detector, found, self._conf)
        if len(found) == len(Outputs._fields):
            return Outputs(*found)
        outputs = RankedOutputs(*found[:2])
        outputs.ranked = Ranked(*found[2:])
        return outputs

    def _build(self, images: Tensor) -> Engine:
        if isinstance(self._detector, OnnxDetector):
            return self._of_graph(self._detector, images)
        samples = self._calibration and partial(self._calibration, images.shape)
        engine, rank = build_engine(self._facts.engine, self._module, images, samples), self._rank
        if not (self._facts.replayed and graphs.can_record(images.device)):
            return engine

        def with_decoding(images: Tensor) -> Sequence[Tensor]:
            outputs = Outputs(*engine(images))
            return (*outputs, *rank(images, outputs)) if rank else outputs

        return cudagraph.build(with_decoding, images)

    def _of_graph(self, detector: OnnxDetector, images: Tensor) -> Engine:
        """One session serves every shape."""
        calibration, graph = self._calibration, detector.graph
        if self._engines:
            return next(iter(self._engines.values()))
        if calibration and graph.precision != "fp32":
            raise JobError(f"its file is already in {graph.precision}. Remove speed.precision")
        shape = torch.Size([graph.batch or 1, *images.shape[1:]])

        def normalized() -> Iterator[Tensor]:
            return map(detector.normalize, calibration(shape) if calibration else ())

        samples = normalized if calibration else None
        return partial(
            detector.run, open_engine(self._facts.engine, graph.content, images.device, samples)
        )
