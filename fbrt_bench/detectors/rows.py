"""The weights that a row of a suite names."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fbrt_bench.detectors import onnx_files, recognition, registry, weights
from fbrt_bench.detectors.files import read_contents
from fbrt_bench.detectors.initial import transfer
from fbrt_bench.errors import BadInputError
from fbrt_bench.models.onnx_detector import OnnxDetector
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.suite import Variant


def load_row(variant: Variant, path: Path, assumed: Sequence[str] = ()) -> weights.Loaded:
    """A row's detector, with the weights that it was trained to or that it names."""
    if variant.onnx:
        return onnx_files.load(path, variant.onnx, variant.classes)
    contents, model = read_contents(path), variant.settings.model

    def load(found: ModelSettings) -> weights.Loaded:
        if variant.allow_code and not found.codes:  # a record does not hold a class's code
            found = found.trusted()
        return weights.load(path, contents, found, variant.classes, assumed)

    if variant.model_known:
        return weights.load(path, contents, model, variant.classes, assumed)
    known, described = recognition.recognise(contents), recognition.described(contents)
    if known:
        weights.check_agreement(path, known, model, variant.stated)
    if known or not described:
        try:
            return load(known or model)
        except BadInputError:  # it may be a changed model that has kept a known one's name
            if not described:
                raise
    return load(described)


def check_file(variant: Variant, classes: Sequence[str]) -> dict[str, Any]:
    """Check that a row's file fits `classes`, and return the fields of its `FileFacts`."""
    model = variant.settings.model
    if variant.init:
        transfer(variant.init, model, registry.build(model, len(classes)), classes)
        return {}
    assert variant.file
    loaded = load_row(variant, variant.file, classes)
    try:
        outputs = loaded.outputs_for(classes)
    except BadInputError as error:
        raise BadInputError(f"{variant.file}: {error}") from error
    detector = loaded.detector
    graph = detector.graph if isinstance(detector, OnnxDetector) else None
    return {
        "model": loaded.model.changed(),
        "spare_classes": len(loaded.classes) - len(classes),
        "outputs": None if outputs == list(range(len(loaded.classes))) else outputs,
        "imgsz": None if graph and graph.size else loaded.input_imgsz,
        "fixed_size": graph and graph.size,
        "needs_nms": detector.needs_nms,
        "has_own_nms": detector.has_own_nms,
        "graph_limits": graph and graph.limits.model_dump(),
    }
