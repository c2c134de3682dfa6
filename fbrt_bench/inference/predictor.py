"""A network made ready for inference, and its predictions on a whole split."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fbrt_bench.data.cache import ImageCache
from fbrt_bench.data.split import Ints, Pixels, Split
from fbrt_bench.errors import JobError
from fbrt_bench.inference import tiles
from fbrt_bench.inference.boxes import Ranked, ScoredBoxes, decode, rank, suppress
from fbrt_bench.inference.calibration import calibration_inputs
from fbrt_bench.inference.letterbox import Framing
from fbrt_bench.inference.runtime import RankedOutputs, Runner
from fbrt_bench.inference.tiles import Found
from fbrt_bench.models.detector import Detector, Outputs
from fbrt_bench.models.network import for_inference
from fbrt_bench.models.onnx_detector import OnnxDetector
from fbrt_bench.models.placement import as_input, place
from fbrt_bench.scoring.detections import Detections
from fbrt_bench.spec.settings import Settings

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "int8": torch.float32}


class _Decoder(NamedTuple):
    """Apart from the predictor, since a graph that held that would be in a cycle with it."""

    network: Detector
    outputs: Tensor | None
    conf: float

    def inputs(
        self, images: Tensor, found: Outputs
    ) -> tuple[Tensor, Tensor, Callable[..., Tensor]]:
        geometry, logits = found
        logits = logits if self.outputs is None else logits.index_select(2, self.outputs)
        height, width = images.shape[2:]
        return geometry, logits, partial(self.network.locate, height=height, width=width)

    def rank(self, images: Tensor, found: Outputs) -> Ranked:
        return rank(*self.inputs(images, found), self.conf)


class Predictor:
    """The folded detector with its thresholds. Timing and AP both go through these methods."""

    def __init__(
        self,
        detector: Detector,
        settings: Settings,
        keep: int,
        device: torch.device,
        *,
        outputs: Sequence[int] | None = None,
        stretched: bool = False,
        runtime: str | None = None,
        calibration: Split | None = None,
    ) -> None:
        """`outputs` has the detector's output for each class, if they are not simply in order.

        A `runtime` stands in for that of the settings, on the same frames. INT8 is calibrated on
        the images of `calibration`, or else on noise, which serves only for a timing.
        """
        self.device, self.settings = device, settings.eval
        self.dtype = _DTYPES[settings.speed.precision]
        self.network = place(for_inference(detector, settings.eval.head), device, self.dtype)
        self.conf, self.iou, self.keep = settings.eval.conf, settings.eval.iou, keep
        self._facts, self.imgsz = settings.speed.facts, settings.eval_imgsz
        self.framing = Framing.of(
            detector, self.imgsz, square=self._facts.square, stretched=stretched
        )
        self.outputs = None if outputs is None else torch.tensor(outputs, device=device)
        self._decoder = _Decoder(self.network, self.outputs, self.conf)
        ranker = self._decoder.rank if keep else None  # with none to keep, the network runs alone
        runtime = runtime or settings.speed.runtime
        quantised = settings.speed.precision == "int8" and runtime != "eager"
        samples = (
            partial(calibration_inputs, calibration, self.framing, settings.eval)
            if quantised
            else None
        )
        self.forward = Runner(self.network, runtime, self.conf, ranker, samples)
        self.precision: str = settings.speed.precision
        if isinstance(detector, OnnxDetector) and not quantised:
            self.precision = detector.graph.precision

    @property
    def min_score(self) -> float:
        """The score that a detection must exceed: `conf`, or a graph's own higher threshold."""
        graph = self.network.graph if isinstance(self.network, OnnxDetector) else None
        return max(self.conf, (graph and graph.limits.conf) or 0)

    def prepare(self, frames: list[Pixels]) -> Tensor:
        """Letterboxed images of one shape as the network's input."""
        return as_input(torch.from_numpy(np.stack(frames)), self.device, self.dtype)

    def decode(self, images: Tensor, outputs: Outputs) -> list[ScoredBoxes]:
        """Each image's candidates."""
        if isinstance(outputs, RankedOutputs):
            return outputs.ranked.candidates()
        if self.device.type == "cuda":
            return self._decoder.rank(images, outputs).candidates()
        geometry, logits, locate = self._decoder.inputs(images, outputs)
        return [decode(*raw, locate, self.conf) for raw in zip(geometry, logits, strict=True)]

    def suppress(self, candidates: list[ScoredBoxes]) -> list[ScoredBoxes]:
        """Each image's detections."""
        if not self.network.needs_nms:
            return [boxes.take(slice(self.keep)) for boxes in candidates]
        return [suppress(boxes, self.iou, self.keep) for boxes in candidates]

    def detect(self, image: Pixels, name: str) -> Found:
        """Detect on an image at its original size, in tiles if the settings say so."""
        size = np.array([image.shape[1::-1]])
        if not self.settings.tile:
            return self.predict([self.framing.scale(image)], size, name)[0]
        areas, found = tiles.tiles_of(size[0].tolist(), self.settings), []
        framing, sizes = self.framing.for_tiles(self.settings.tile), areas[:, 2:] - areas[:, :2]
        for batch in self._batches(framing.frames_of_originals(sizes)):
            scaled = [framing.scale(image[y0:y1, x0:x1]) for x0, y0, x1, y1 in areas[batch]]
            found += self.predict(scaled, sizes[batch], name, framing)
        if self.settings.tile_whole:
            found += self.predict([self.framing.scale(image)], size, name)
            areas = np.vstack([areas, [0, 0, *size[0]]])
        return tiles.merge(found, areas, self.iou, self.keep)

    def predict(
        self, scaled: Sequence[Pixels], sizes: Ints, name: str, framing: Framing | None = None
    ) -> list[Found]:
        """Detect on scaled images of one frame, whose originals have `sizes`."""
        inner, framing = np.array([image.shape[1::-1] for image in scaled]), framing or self.framing
        frame = framing.frames(inner)[0]
        with torch.inference_mode():
            images = self.prepare([framing.pad(image, frame) for image in scaled])
            outputs = self.forward(images)
            if not self.keep:  # the network is timed alone
                return [(np.empty((0, 4)), np.empty(0), np.empty(0, np.int64))] * len(scaled)
            boxes, logits = (tensor.sum(dtype=torch.float32) for tensor in outputs)
            if not (boxes + logits).isfinite():
                advice = ". Set speed.precision to fp32" if self.dtype == torch.float16 else ""
                raise JobError(f"the network's output on {name} is not finite{advice}")
            detected = self.suppress(self.decode(images, outputs))
            rows = torch.cat([torch.column_stack(boxes) for boxes in detected]).cpu().numpy()
        each = np.split(rows, np.cumsum([len(boxes.score) for boxes in detected])[:-1])
        return [
            (framing.restore(own[:, :4], frame, *both), own[:, 4], own[:, 5].astype(np.int64))
            for own, *both in zip(each, inner, sizes, strict=True)
        ]

    def predict_split(
        self, split: Split, on_images: Callable[[int], None] = lambda _: None
    ) -> Detections:
        """Detect on every image, each padded by its own shape."""
        found: dict[int, Found] = {}
        pictures, framing = split.pictures, self.framing
        cache = (
            ImageCache(split, self.imgsz) if framing.is_plain and not self.settings.tile else None
        )
        for batch in self._batches(framing.frames_of_originals(pictures.sizes)):
            if self.settings.tile:
                each = [self.detect(pictures.read(index), split.stems[index]) for index in batch]
            else:
                scaled = [cache[i] if cache else framing.scale(pictures.read(i)) for i in batch]
                each = self.predict(scaled, pictures.sizes[batch], split.stems[batch[0]])
            found.update(zip(batch, each, strict=True))
            on_images(len(batch))
        return Detections.from_images([found[index] for index in range(len(split))])

    def _batches(self, frames: Ints) -> Iterator[list[int]]:
        """Images of one frame size, as many at once as suits the device."""
        pixels = 640 * 640 * (3 if self.device.type == "cpu" else 8)
        if self._facts.square or self._facts.library:  # each shape would have to be built
            pixels = 0
        by_size = defaultdict(list)
        for index, (width, height) in enumerate(frames.tolist()):
            by_size[width, height].append(index)
        for (width, height), indices in by_size.items():
            step = max(1, pixels // (width * height))
            yield from (indices[start : start + step] for start in range(0, len(indices), step))
