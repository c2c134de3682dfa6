"""The conditions that were in effect for a row's measurements, as opposed to those requested.

Columns, captions, figures' notes and `compare` all describe a row from this one record.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from fbrt_bench.spec.settings import EvalSettings
from fbrt_bench.store.records import Cost, Frame, GraphLimits, Record, Speed, SplitFacts

if TYPE_CHECKING:
    from fbrt_bench.report.results import RowResult

_FP16_WEIGHTS = "fp32 with fp16 weights"


@dataclass(frozen=True, kw_only=True)
class InputShape:
    """The input of one forward pass."""

    imgsz: int
    fixed_size: tuple[int, int] | None = None
    """The width and height of an ONNX graph that has one shape. It replaces `imgsz`."""
    frame: Frame = "square"


@dataclass(frozen=True, kw_only=True)
class InferenceConditions:
    """How the predictions behind a row's accuracy were made."""

    runtime: str
    precision: str
    calibration_split: str | None
    shape: InputShape
    tile: int | None
    tile_overlap: float
    tile_whole: bool
    head: str | None
    """The value of `eval.head`, for a model that has both heads."""
    nms: Literal["ours", "graph", "none"]
    conf: float | None
    """The score threshold. None if a graph has one that was not recorded."""
    iou: float | None
    """The threshold of NMS. None if there is no NMS, or if a graph's was not recorded."""
    kept_detections: int | None
    """The most detections that were kept for an image, if that was recorded."""
    is_default: bool
    """Whether a reader would assume these conditions if a caption left them out."""


@dataclass(frozen=True, kw_only=True)
class TrainingConditions:
    """How a row was trained here."""

    split: SplitFacts
    epochs: int
    imgsz: int
    crop: int | None
    precisions: list[str]
    """Seeds can differ, if they ran on different devices."""
    uses_best_epoch: bool
    is_scored_on_training_images: bool
    resolved: dict[str, Any]
    """The settings that the data or a library decided, by their name under `train`."""


@dataclass(frozen=True, kw_only=True)
class AccuracyConditions:
    """The data and the protocol behind a row's accuracy."""

    dataset_title: str
    split: SplitFacts
    protocol: str
    max_dets: int | None
    has_default_max_dets: bool
    min_score: float | None
    """The lowest score in a row's files of predictions."""
    inference: InferenceConditions | None
    training: TrainingConditions | None


@dataclass(frozen=True, kw_only=True)
class CostConditions:
    """What params and GFLOPs were counted on."""

    shape: InputShape
    class_count: int
    mean_passes: float | None
    """With tiles: the mean number of forward passes over an image."""
    is_graph: bool
    uncounted_operators: list[str]


@dataclass(frozen=True, kw_only=True)
class SpeedConditions:
    """How a row was timed."""

    device: str
    runtime: str
    precision: str
    batch: int
    shape: InputShape
    tile: int | None
    is_end_to_end: bool
    nms: Literal["ours", "graph", "none"]


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """The conditions of each of a row's measurements. One that is not stored is None."""

    accuracy: AccuracyConditions | None
    cost: CostConditions | None
    speed: SpeedConditions | None

    def get_actual_settings(self) -> dict[str, object]:
        """Return the settings that a file or the data can overrule, by dotted key.

        None stands for a setting that was not in effect.
        """
        inference = self.accuracy and self.accuracy.inference
        training = self.accuracy and self.accuracy.training
        settings: dict[str, object] = {}
        shapes = (part.shape for part in (inference, self.cost, self.speed) if part)
        if size := next((shape.fixed_size for shape in shapes if shape.fixed_size), None):
            settings["eval.imgsz"] = size[0] if size[0] == size[1] else "{}x{}".format(*size)
        if executed := inference or self.speed:
            settings["speed.precision"] = executed.precision
        if inference:
            settings |= {"eval.conf": inference.conf, "eval.iou": inference.iou}
        if training and "head_bias" in training.resolved:
            settings["train.head_bias"] = training.resolved["head_bias"]
        return settings

    def get_resolved_settings(self) -> dict[str, object]:
        """Return the values that settings of `auto` or null took, by dotted key."""
        settings: dict[str, object] = {}
        if executed := self.speed or (self.accuracy and self.accuracy.inference):
            settings["speed.runtime"] = executed.runtime
        if accuracy := self.accuracy:
            settings |= {"eval.split": accuracy.split.name, "eval.max_dets": accuracy.max_dets}
        if accuracy and (training := accuracy.training):
            settings |= {f"train.{name}": value for name, value in training.resolved.items()}
            settings["train.split"] = training.split.name
            settings["train.precision"] = " and ".join(training.precisions)
        return settings


def build_conditions(row: "RowResult") -> Conditions:
    """Return the conditions that the records of `row` were measured under."""
    accuracy = _build_accuracy_conditions(row) if row.runs else None
    return Conditions(
        accuracy=accuracy,
        cost=_build_cost_conditions(row.cost) if row.cost else None,
        speed=_build_speed_conditions(row, row.speed) if row.speed else None,
    )


def _build_accuracy_conditions(row: "RowResult") -> AccuracyConditions:
    first, settings = row.runs[0], row.variant.settings
    min_scores = [run.entry.min_score for run in row.runs if run.entry.min_score is not None]
    return AccuracyConditions(
        dataset_title=first.entry.title,
        split=first.entry.splits["eval"],
        protocol=row.protocol,
        max_dets=first.scores[row.protocol].max_dets,
        has_default_max_dets=not (settings.eval.max_dets and row.protocol == "coco"),
        min_score=max(min_scores, default=None),
        inference=_build_inference_conditions(row) if row.variant.has_network else None,
        training=_build_training_conditions(row) if first.training else None,
    )


def _build_inference_conditions(row: "RowResult") -> InferenceConditions:
    first, variant = row.runs[0], row.variant
    settings, record, limits = variant.settings, first.predictions, first.entry.graph_limits
    evaluation, nms = settings.eval, _get_nms(row)
    conf: float | None = max(evaluation.conf, (limits and limits.conf) or 0)
    iou = {"ours": evaluation.iou, "graph": limits.iou if limits else None, "none": None}[nms]
    if nms == "graph" and not limits:  # versions before 0.6 did not read a graph's thresholds
        conf = None
    precision = (record and record.precision) or settings.speed.precision
    is_calibrated = settings.speed.precision == "int8"
    defaults = EvalSettings()
    is_default = (conf, evaluation.iou, precision) == (defaults.conf, defaults.iou, "fp32")
    is_default &= not (evaluation.tile or evaluation.imgsz or variant.onnx)
    return InferenceConditions(
        runtime=record.runtime if record else "eager",
        precision=_get_actual_precision(row, precision, record),
        calibration_split=first.entry.splits["train"].name if is_calibrated else None,
        shape=InputShape(
            imgsz=settings.eval_imgsz,
            fixed_size=record.size if record else None,
            frame=record.frame if record else "fitted",
        ),
        tile=evaluation.tile,
        tile_overlap=evaluation.tile_overlap,
        tile_whole=evaluation.tile_whole,
        head=evaluation.head if settings.model.has_two_heads else None,
        nms=nms,
        conf=conf,
        iou=iou,
        kept_detections=_get_kept_detections(row, limits),
        is_default=is_default and evaluation.head == defaults.head,
    )


def _get_nms(row: "RowResult") -> Literal["ours", "graph", "none"]:
    """Return what suppressed the duplicates among the predictions of `row`."""
    record = row.runs[0].predictions if row.runs else None
    if (record and record.own_nms) or (row.speed and row.speed.own_nms):
        return "graph"
    return "none" if record and not record.nms else "ours"


def _get_actual_precision(row: "RowResult", precision: str, record: Record | None) -> str:
    """Return the precision of the arithmetic. On a CPU, a float16 ONNX file is run in float32."""
    is_on_cpu = record is not None and record.provenance.device.kind == "cpu"
    return _FP16_WEIGHTS if precision == "fp16" and row.variant.onnx and is_on_cpu else precision


def _get_kept_detections(row: "RowResult", limits: GraphLimits | None) -> int | None:
    first, evaluation = row.runs[0], row.variant.settings.eval
    kept = first.entry.kept_detections
    if not (kept or evaluation.max_dets):  # before 0.6, it was the highest cap of any protocol
        kept = max((scores.max_dets or 0 for scores in first.scores.values()), default=0) or None
    if kept and limits and limits.max_dets and not evaluation.tile:
        return min(kept, limits.max_dets)
    return kept


def _build_training_conditions(row: "RowResult") -> TrainingConditions:
    first, train = row.runs[0], row.variant.settings.train
    resolved, splits = (first.training and first.training.recipe) or {}, first.entry.splits
    if train.zoom == "auto":
        resolved = resolved | {"zoom": train.zoom_range}
    if train.batch_growth and "batch" in resolved:
        base = train.model_copy(update={"crop": resolved.get("crop", train.crop)})
        warmup_epochs = base.resize_batch(resolved["batch"]).warmup_epochs
        resolved = resolved | {"warmup_epochs": round(warmup_epochs, 2)}
    return TrainingConditions(
        split=splits["train"],
        epochs=train.epochs,
        imgsz=train.imgsz,
        crop=resolved.get("crop") if train.crop == "auto" else train.crop and train.side,
        precisions=sorted({run.training.precision for run in row.runs if run.training}),
        uses_best_epoch=train.checkpoint == "best",
        is_scored_on_training_images=splits["train"].pictures == splits["eval"].pictures,
        resolved=resolved,
    )


def _build_cost_conditions(cost: Cost) -> CostConditions:
    return CostConditions(
        shape=InputShape(imgsz=cost.imgsz, fixed_size=cost.size),
        class_count=cost.classes,
        mean_passes=cost.passes,
        is_graph=cost.folded,
        uncounted_operators=cost.uncounted,
    )


def _build_speed_conditions(row: "RowResult", speed: Speed) -> SpeedConditions:
    return SpeedConditions(
        device=str(speed.provenance.device),
        runtime=speed.runtime,
        precision=_get_actual_precision(row, speed.precision, speed),
        batch=speed.batch,
        shape=InputShape(imgsz=speed.imgsz, fixed_size=speed.size),
        tile=speed.tile,
        is_end_to_end=speed.end_to_end,
        nms=_get_nms(row) if speed.end_to_end or speed.own_nms else "none",
    )
