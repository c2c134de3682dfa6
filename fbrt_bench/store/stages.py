"""The stage that each module of the package belongs to, and the code that a variant uses.

A stage is a step of the computation whose results are stored. Names are relative to the package.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from fbrt_bench.spec.code import Code
from fbrt_bench.spec.code_sources import imports_in, parse
from fbrt_bench.spec.detector_names import YOLOV5
from fbrt_bench.spec.libraries import TRANSFORMERS, ULTRALYTICS
from fbrt_bench.spec.model import STAGES as BACKBONE_STAGES
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.slots import BUILT_IN, Part
from fbrt_bench.spec.suite import Variant


def _list_modules(**packages: str) -> tuple[str, ...]:
    """Return the dotted name of each space-separated module of each package."""
    return tuple(
        f"{package}.{name}" for package, names in packages.items() for name in names.split()
    )


STAGE_MODULES: Mapping[str, tuple[str, ...]] = {
    "data": _list_modules(data="cache deep_images images scenes split"),
    "network": _list_modules(
        spec="model model_yaml onnx_input",
        models="attention backbone blocks detector grid head neck network onnx_detector parts "
        "placement resampling user_code yolov5",
        detectors="__init__ authors files onnx_files pickles recognition registry rows rtdetr "
        "weights yolo yolo_import",
    ),
    "training": _list_modules(
        spec="settings",
        data="cells sampling",
        models="losses.anchors losses.assignment losses.boxes losses.detection",
        training="augment batches crops gpu_augment history loop muon optimizers overflow priors "
        "proof replayed schedule state time_budget",
        inference="compiling devices graphs",
        detectors="initial yolo_training",
        runner="jobs.train",
    ),
    "prediction": _list_modules(
        spec="runtimes settings",
        models="folding",
        inference="boxes calibration compiling devices engines.__init__ engines.compiled "
        "engines.cudagraph engines.eager engines.fused engines.onnxruntime engines.openvino graphs "
        "half_sampling lean letterbox onnx_graph predictor quantizing runtime tiles",
        predictions="arrays",
        scoring="detections",
        runner="jobs.predict",
    ),
    "scoring": _list_modules(
        data="groups known",
        scoring="bootstrap breakdown coco confusion curves detections errors matching "
        "operating_point protocols reference uavdt ultralytics visdrone yolov8",
        predictions="arrays coco files ids save_txt text",
        runner="jobs.score",
    ),
    "counting": _list_modules(
        inference="letterbox tiles", measure="cost onnx_cost stages", runner="jobs.cost"
    ),
    "timing": _list_modules(models="patches", measure="memory speed stages", runner="jobs.time"),
}
"""The modules whose code determines each stage's results."""

UNSTAGED_MODULES = (
    *("__init__", "__main__", "errors", "files", "inputs", "limits", "machine", "outputs"),
    *("progress", "stopping", "api.*", "cli.*", "report.*", "store.*", "workers.*"),
    *_list_modules(
        spec="__init__ ablation budget checks code code_digest code_sources detector_names "
        "document effectiveness execution expand failure fork fork_builder json_schema layers "
        "libraries metrics pace presets problems profiles rows run_folder schema slots suite "
        "values yaml_text",
        data="__init__ copies datasets download holdout inspection json_files layouts.* "
        "locate official problems text_rows",
        predictions="__init__ fit",
        scoring="__init__",
        models="__init__ file_tracing losses.__init__",
        inference="__init__ heatmap",
        training="__init__ tensorboard",
        detectors="tracing",
        measure="__init__ conventions diagnosis pace timing_lock",
        runner="__init__ advice budget estimate executors.* jobs.__init__ jobs.base plan run "
        "scheduler suites",
    ),
)
"""Patterns of the modules that compute no stored result, or whose output is itself in the keys.

For example, a key contains the settings that a suite expands to and the labels that were parsed.
"""

COMPONENT_MODULES = frozenset(
    _list_modules(
        models="attention backbone blocks head losses.boxes neck network resampling yolov5",
        detectors="__init__",
    )
)
"""Modules that count definition by definition: only those that a variant's code refers to."""


class CodeUsage(NamedTuple):
    """The part of the package that a variant can execute."""

    stages: tuple[str, ...]
    excluded: tuple[str, ...]
    """Modules and definitions that the variant's settings never execute."""
    components: tuple[tuple[str, str], ...]
    """The slot and name of each built-in component."""
    imported: tuple[str, ...]
    """The absolute names that a user's code imports from the package."""


def get_code_usage(variant: Variant) -> CodeUsage:
    """Return the code that `variant` can execute. It is the same before its weights are read."""
    if not variant.has_network:
        return CodeUsage(("data", "scoring"), (), (), ())
    settings = variant.settings
    model = None if variant.model_from_file else settings.model
    imported = sorted(
        ".".join(target).removesuffix(".*")
        for code in settings.codes
        for module, source in code.sources.items()
        for _, target in imports_in(parse(source.text), module, source)
        if target[0] == "fbrt_bench"
    )
    if model and isinstance(model.detector, Code) and imported:
        model = None  # it can build a `Network` from any settings
    components = set(_list_components(model))
    if variant.trained and isinstance(loss := settings.train.box_loss.name, str):
        components.add(("box_loss", loss))
    conditions = _get_model_conditions(model) | _get_variant_conditions(variant, model)
    return CodeUsage(
        stages=tuple(stage for stage in STAGE_MODULES if variant.trained or stage != "training"),
        excluded=tuple(name for name, is_used in conditions.items() if not is_used),
        components=tuple(sorted(components)),
        imported=tuple(imported),
    )


def _list_components(model: ModelSettings | None) -> Iterator[tuple[str, str]]:
    """Yield the slot and name of each built-in of `model`, or of any model if it is None."""
    for slot in BUILT_IN.keys() - {"box_loss"}:
        parts: list[Part | None]
        if model is None:
            parts = [Part(name) for name in BUILT_IN[slot]]
        elif model.detector:
            parts = []
        elif slot == "block":
            parts = [model.block_of(stage + 1) for stage in range(BACKBONE_STAGES)]
        else:
            parts = [model.part(slot)]
        yield from ((slot, part.name) for part in parts if part and isinstance(part.name, str))


def _get_model_conditions(model: ModelSettings | None) -> dict[str, object]:
    """Map the code that only some models use to whether `model` does. None can be any model."""
    if model is None:
        return {}
    is_ultralytics = model.library == ULTRALYTICS
    return {
        "models.network.Network": not model.detector,
        "models.blocks.MultiKernelPerception": model.mkp and model.kernels,
        "models.yolov5.YoloV5": model.detector in YOLOV5,
        "models.losses.anchors": model.detector in YOLOV5,
        "detectors.rtdetr": model.library == TRANSFORMERS,
        "detectors.yolo_training": is_ultralytics and model.has_library_recipe,
        **dict.fromkeys(
            _list_modules(detectors="yolo yolo_import", spec="model_yaml"), is_ultralytics
        ),
    }


def _get_variant_conditions(variant: Variant, model: ModelSettings | None) -> dict[str, object]:
    """Map the code that only some recipes, files and runtimes use to whether `variant` does."""
    settings, runtime = variant.settings, variant.settings.speed.facts
    has_library_recipe = model is not None and model.has_library_recipe
    conditions = {
        ("models.user_code", "models.patches"): settings.codes,
        ("training.muon",): settings.train.optimizer == "muon" or has_library_recipe,
        ("training.crops",): settings.train.crop or has_library_recipe,
        _list_modules(detectors="authors pickles recognition"): variant.paths or variant.init,
        _list_modules(
            spec="onnx_input", models="onnx_detector", detectors="onnx_files", measure="onnx_cost"
        ): variant.onnx,
        ("inference.tiles",): settings.eval.tile,
        ("inference.lean", "inference.engines.fused"): runtime.lean,
        ("inference.engines.compiled",): runtime.engine == "compiled",
        ("inference.engines.openvino",): runtime.engine == "openvino",
        ("inference.engines.onnxruntime", "inference.onnx_graph"): runtime.library,
        ("inference.calibration", "inference.quantizing"): settings.speed.precision == "int8",
    }
    return {name: is_used for names, is_used in conditions.items() for name in names}
