"""The sentences that describe a row's `Conditions`, for every caption and note."""

from collections.abc import Mapping

from fbrt_bench.report.conditions import (
    AccuracyConditions,
    CostConditions,
    InferenceConditions,
    InputShape,
    SpeedConditions,
    TrainingConditions,
)
from fbrt_bench.spec.layers import show_value
from fbrt_bench.spec.settings import EvalSettings
from fbrt_bench.store.records import SplitFacts

LEAK = "These are the images that it was trained on, which inflates AP."
_MIN_REPORTED_CUT = 0.005  # lower scores add almost nothing to AP


def format_assignments(values: Mapping[str, object]) -> str:
    """Return `values` as comma-separated `key=value` pairs."""
    return ", ".join(f"{key}={show_value(value)}" for key, value in values.items())


def describe_split(split: SplitFacts) -> str:
    """A split's name and size, and whatever else a reader needs to know of it."""
    left_out, kept = split.copies_left_out, split.copies_kept
    remarks = {
        "not the complete official split": split.complete is False,
        "polygons and rotated boxes as upright boxes": split.upright,
        f"{split.deep:,} with over 8 bits, each stretched over its own range": split.deep,
        f"after leaving out {left_out:,} for copying scored images": left_out,
        f"{kept:,} of them copying scored images, which inflates AP": kept,
    }
    told = [f"{split.images:,} images", *(remark for remark, holds in remarks.items() if holds)]
    return f"{split.name} ({', '.join(told)})"


def describe_data(accuracy: AccuracyConditions) -> str:
    """Return the dataset and the split that were scored."""
    return f"{accuracy.dataset_title}, {describe_split(accuracy.split)}"


def describe_cap(protocol: str, cap: int | None) -> str:
    """How many detections a protocol looked at."""
    if cap is None:
        return "one class, IoU 0.7, no cap"
    return f"at most {cap:,} detections per image{' and class' * (protocol in ('coco', 'aitod'))}"


def describe_scoring(accuracy: AccuracyConditions) -> str:
    """Return a sentence on the protocol and its cap."""
    return f"Protocol {accuracy.protocol}, {describe_cap(accuracy.protocol, accuracy.max_dets)}."


def describe_score_cut(min_score: float | None, file_name: str = "The file") -> str:
    """Return a sentence on `min_score`, a file's lowest score, if it is high enough to matter."""
    if min_score is None or min_score < _MIN_REPORTED_CUT:
        return ""
    return (
        f"{file_name} has no score under {min_score:.2g}. A score threshold above the usual "
        f"conf={EvalSettings().conf:g} lowers AP."
    )


def describe_profile(profile: str) -> str:
    """A profile's name. In a user's own paper, `paper` would be read as that one."""
    return "a recipe based on FBRT-YOLO's" if profile == "paper" else f"the {profile} profile"


def describe_training(training: TrainingConditions, profile: str) -> str:
    """Return a sentence on the budget, data and precision of a training under `profile`."""
    weights = "the last epoch's weights"
    if training.uses_best_epoch:
        weights = "the best epoch's weights, chosen on the reported split, which inflates AP"
    crops = f"of {training.crop} px crops " if training.crop else ""
    return (
        f"Trained under {describe_profile(profile)} for {describe_epochs(training.epochs)} "
        f"{crops}at {training.imgsz} px on {describe_split(training.split)}, in "
        f"{' and '.join(training.precisions)}; {weights}."
    )


def describe_epochs(count: int) -> str:
    """Return `count` with the word epoch."""
    return "1 epoch" if count == 1 else f"{count} epochs"


def describe_inference(inference: InferenceConditions) -> str:
    """Return a sentence on the input, the precision and the thresholds of prediction."""
    source = f" by {inference.runtime}" if inference.runtime != "eager" else ""
    source += f" with the {inference.head} head" if inference.head else ""
    shape = _describe_shape(inference.shape)
    where = f"at {shape}"
    if inference.tile:
        scaled = _describe_tile_scaling(inference.shape, inference.tile)
        whole = f"and whole at {shape}" if inference.tile_whole else "alone"
        where = (
            f"in tiles of {inference.tile} px that overlap by {inference.tile_overlap:.0%}"
            f"{scaled}, {whole},"
        )
    clauses = [inference.precision]
    if inference.calibration_split:
        clauses[0] += f" that is calibrated on {inference.calibration_split}"
    thresholds = {"conf": inference.conf, "iou": inference.iou}
    clauses += [format_assignments({name: v}) for name, v in thresholds.items() if v is not None]
    if inference.nms == "graph":
        own = "the NMS and the score threshold" if inference.conf is None else "the NMS"
        clauses.append(f"with {own} in its graph")
    elif inference.nms == "none":
        clauses.append("without NMS")
    if inference.tile:
        clauses.append("merged at IoU 0.5")
    if inference.kept_detections:
        clauses.append(f"keeping an image's best {inference.kept_detections:,} boxes")
    return f"Predicted{source} {where} in {', '.join(clauses)}."


def list_caveats(accuracy: AccuracyConditions) -> list[str]:
    """Return the sentences that even a short caption needs: on all that a reader cannot assume."""
    sentences = []
    if training := accuracy.training:
        if training.is_scored_on_training_images:
            sentences.append(LEAK)
        if training.split.complete is False or training.split.copies_kept:
            sentences.append(f"Trained on {describe_split(training.split)}.")
        if training.uses_best_epoch:
            sentences.append("The best epoch is chosen on the reported split, which inflates AP.")
    if (inference := accuracy.inference) and not inference.is_default:
        sentences.append(describe_inference(inference))
    if not accuracy.has_default_max_dets:
        sentences.append(describe_scoring(accuracy))
    return sentences


def describe_cost(cost: CostConditions) -> str:
    """What a cost was counted on."""
    sentences = [f"Params and GFLOPs: {describe_input(cost)}, {cost.class_count} classes."]
    if cost.is_graph:
        sentences.append("They are counted in the ONNX graph, where BatchNorm is usually folded.")
    if operators := ", ".join(cost.uncounted_operators):
        sentences.append(f"There are no GFLOPs, since the cost of {operators} is not known.")
    return " ".join(sentences)


def describe_input(conditions: CostConditions | SpeedConditions) -> str:
    """What one pass of a cost or a timing takes."""
    size = conditions.shape.fixed_size
    shape = _describe_shape(conditions.shape)
    if isinstance(conditions, CostConditions) and (passes := conditions.mean_passes):
        each = f" of {shape}" if size else ""
        return f"a whole image of the scored split, in {passes:.1f} passes{each} on average"
    if isinstance(conditions, SpeedConditions) and (tile := conditions.tile):
        scaled = _describe_tile_scaling(conditions.shape, tile)
        return f"whole images of the scored split, in tiles of {tile} px{scaled}"
    return shape


def describe_speed(speed: SpeedConditions) -> str:
    """How a timing was taken."""
    timed = {
        "ours": "network, decoding and NMS",
        "graph": "the network, with the NMS in its graph",
        "none": "the network alone, without NMS",
    }[speed.nms]
    if speed.nms == "none" and speed.is_end_to_end:
        timed = "network and decoding, without NMS"
    return (
        f"{speed.device}; {speed.runtime} {speed.precision}, batch {speed.batch}, "
        f"{describe_input(speed)}; {timed}"
    )


def _describe_tile_scaling(shape: InputShape, tile: int) -> str:
    """Return a clause on resizing if `shape` has a fixed size other than `tile`."""
    is_scaled = shape.fixed_size not in (None, (tile, tile))
    return f", each scaled to {_describe_shape(shape)}" if is_scaled else ""


def _describe_shape(shape: InputShape) -> str:
    size, is_stretched = shape.fixed_size, shape.frame == "stretched"
    if size and size[0] != size[1]:
        text = f"{size[0]}x{size[1]} px"
    elif size or shape.frame != "fitted":
        text = f"{size[0] if size else shape.imgsz} px square"
    else:
        text = f"{shape.imgsz} px"
    return f"{text}, stretched," if is_stretched else text
