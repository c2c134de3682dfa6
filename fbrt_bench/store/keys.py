"""Keys name work by what determines it: never by a row's name or a file's path.

Raise a version when the code gives another result for the same inputs. Stored results then stay
readable, and `run` makes them anew.
"""

from collections.abc import Mapping

from fbrt_bench.files import digest, digest_bytes
from fbrt_bench.spec.settings import Settings
from fbrt_bench.store.records import Device

RECIPE_VERSION = 1
PREDICTION_VERSION = 1
LIBRARY_RUNTIME_VERSION = 2  # of how ONNX Runtime and OpenVINO are run
GRAPH_INT8_VERSION = 2  # of how an ONNX file is quantized
SCORING_VERSION = 1
CURVES_VERSION = 1
ANALYSIS_VERSION = 1
COST_VERSION = 1
SPEED_VERSION = 1


def cost(structure: str, imgsz: int) -> str:
    """A network's cost at an image size."""
    return digest("cost", COST_VERSION, structure, imgsz)


def training(
    settings: Settings, structure: str, data: str, seed: int, precision: str, chosen_on: str | None
) -> str:
    """A training on the split named `data`; `chosen_on` names what picks its epoch, if anything."""
    recipe = settings.train.reset("split", "precision").changed()
    model = settings.model.changed()
    return digest(
        "training", RECIPE_VERSION, model, recipe, structure, data, seed, precision, chosen_on
    )


def starting_from(training: str, weights: str) -> str:
    """Return the key of a training that starts from initial weights."""
    return digest(training, weights)


def inference(settings: Settings, keep: int) -> str:
    """How a network is run to give its detections."""
    thresholds = settings.eval.conf, settings.eval.iou, keep
    runtime = _runtime(settings)
    # The one-to-one head has the keys of the versions that had no other.
    if settings.model.has_two_heads and settings.eval.head != "one-to-one":
        runtime |= {"head": settings.eval.head}
    return digest(PREDICTION_VERSION, settings.eval_imgsz, thresholds, runtime, *tiling(settings))


def _runtime(settings: Settings) -> dict[str, object]:
    """The runtime and the precision that predict."""
    version = {"version": LIBRARY_RUNTIME_VERSION} if settings.speed.facts.library else {}
    return settings.speed.for_accuracy().changed() | version


def tiling(settings: Settings) -> list[object]:
    """How images are cut into tiles; empty if they are not."""
    how = settings.eval
    return [how.tile, how.tile_overlap, how.tile_whole] if how.tile else []


def predictions(weights: str, structure: str, images: str, inference: str) -> str:
    """Return the key of some weights' detections on some images. The labels are not part of it."""
    return digest("predictions", weights, structure, images, inference)


def scores(
    predictions: str, split: str, protocol: str, max_dets: int | None, evaluator: str
) -> str:
    """Some predictions' AP against a split's labels."""
    return digest("scores", SCORING_VERSION, predictions, split, protocol, max_dets, evaluator)


def curves(scores: str, draws: str) -> str:
    """The curves behind some scores, and their metrics on the resamples that `draws` names."""
    return digest("curves", scores, draws)


def analysis(curves: Mapping[str, str]) -> str:
    """The errors behind the scores that have these curves."""
    return digest("analysis", ANALYSIS_VERSION, curves)


def draws(unit: str, groups: bytes) -> str:
    """The resamples of a split whose images fall into these groups."""
    return digest("resamples", CURVES_VERSION, unit, digest_bytes(groups))


def speed(
    settings: Settings, structure: str, imgsz: int, device: Device, predictions: str | None
) -> str:
    """A timing of the path that gave `predictions`, or of the network alone."""
    asked = settings.speed
    replayed = {"runtime": "auto"} if asked.runtime == "auto" and device.kind == "cuda" else {}
    runtime = (
        _runtime(settings) | asked.model_dump(include={"batch"}, exclude_defaults=True) | replayed
    )
    if predictions and device.kind == "cuda":  # which decoded otherwise up to version 0.4
        runtime |= {"decoding": "fixed shapes"}
    return digest("speed", SPEED_VERSION, structure, imgsz, runtime, str(device), predictions)
