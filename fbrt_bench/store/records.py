"""What a results folder holds. Every record is one JSON file."""

import re
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from fbrt_bench.files import digest

FORMAT = 2
_WITHOUT_FLOAT16 = re.compile(r"\b(GTX ?16[0-9]0|T(400|500|550|600|1000|1200|2000))\b")

Frame = Literal["fitted", "square", "stretched"]
"""How a detector gets an image: padded to multiples of 32, padded to a square, or stretched."""


class Stored(BaseModel):
    """A value that is kept as JSON."""

    model_config = ConfigDict(
        frozen=True, defer_build=True, ser_json_bytes="base64", val_json_bytes="base64"
    )


class Device(Stored):
    """Where work runs."""

    kind: str
    """`cpu`, `cuda` or `mps`."""
    name: str
    threads: int | None = None
    """Only for a CPU."""

    @property
    def has_mixed_precision(self) -> bool:
        """Whether it trains in float16. The GTX 16 series and its workstation twins give NaN."""
        return self.kind == "cuda" and not _WITHOUT_FLOAT16.search(self.name)

    def __str__(self) -> str:
        threads = f", {self.threads} thread{'s' * (self.threads > 1)}" if self.threads else ""
        return self.name + threads


class Provenance(Stored):
    """What made a record, where and when."""

    time: str
    versions: dict[str, str]
    commit: str | None
    platform: str
    device: Device


class Record(Stored):
    """The result of one piece of work. It is kept in `FOLDER`, under its key."""

    FOLDER: ClassVar[str]
    format: int = FORMAT
    provenance: Provenance
    outdated: bool = Field(default=False, exclude=True)
    """Whether an earlier version stored less. Tables show the record, and `run` makes it again."""


class Cost(Record):
    """A network's size and arithmetic."""

    FOLDER = "cost"
    model: dict[str, Any]
    imgsz: int
    classes: int
    values: dict[str, int | float]
    thop_version: str
    """Empty if no thop was installed."""
    stages: dict[str, dict[str, int | float]] = Field(default_factory=dict)
    """`params` and `gflops` of each stage."""
    size: tuple[int, int] | None = None
    """The width and height of an ONNX graph that has one shape."""
    passes: float | None = None
    """With tiles: the network's mean number of passes over an image, all of which are counted."""
    folded: bool = False
    """Whether it is of an ONNX graph, whose BatchNorm is usually folded."""
    uncounted: list[str] = Field(default_factory=list)
    """That graph's operators whose cost is not known. With any, there are no GFLOPs."""


USUAL_TERMS = {"box": "box", "cls": "class", "dfl": "distribution"}
"""The loss terms that are fields of `Epoch`, with their names for people."""


class Epoch(Stored):
    """One epoch of a training."""

    epoch: int
    """Counted from 1."""
    box: float | None = None
    cls: float | None = None
    dfl: float | None = None
    losses: dict[str, float] = Field(default_factory=dict)
    """Any further terms of our loss, or all terms of another loss."""
    seconds: float
    scores: dict[str, dict[str, float | None]] = Field(default_factory=dict)
    """By protocol, in the epochs that were evaluated."""
    evaluation: str | None = None
    """The digest of the split and the settings behind `scores`."""

    def terms(self) -> dict[str, float]:
        """Its losses, under names for people."""
        ours = {name: getattr(self, key) for key, name in USUAL_TERMS.items()}
        return {name: value for name, value in ours.items() if value is not None} | self.losses


class Training(Record):
    """A finished training."""

    FOLDER = "training"
    model: dict[str, Any]
    train: dict[str, Any]
    seed: int
    precision: str
    weights: str
    """The digest, and so the file name, of the reported weights."""
    reported_epoch: int
    epochs: list[Epoch]
    library: str | None = None
    """The name and version of the library that keeps the model, if it is another's."""
    recipe: dict[str, Any] | None = None
    """The rest of that one's recipe; or else what the data decided, such as an `auto` setting."""
    transferred: float | None = None
    """The share of the parameters that came from initial weights."""


class Predictions(Record):
    """Describes the arrays that are stored beside it."""

    FOLDER = "predictions"
    weights: str
    detections: int
    nms: bool = True
    own_nms: bool = False
    """Whether NMS is inside the network, with thresholds of its own."""
    frame: Frame = "fitted"
    runtime: str = "eager"
    size: tuple[int, int] | None = None
    """The width and height of an ONNX graph that has one shape."""
    precision: str | None = None
    """That of an ONNX graph, unless it is fp32."""
    arrays: str | None = None
    """The digest of their file."""
    classes_assumed: bool = False
    """Whether the weights name no classes, and were taken to have the dataset's."""


class Scores(Record):
    """Some predictions under one protocol."""

    FOLDER = "scores"
    protocol: str
    max_dets: int | None
    values: dict[str, float | None]
    classes: dict[str, dict[str, float | None]]
    threshold: float | None = None
    """The least score that counts towards precision, recall and F1."""


class Analysis(Record):
    """The errors of some predictions, under `coco`'s matching; empty if they have no classes."""

    FOLDER = "analysis"
    errors: dict[str, float] = Field(default_factory=dict)
    """The AP50 that is lost to each kind."""
    counts: dict[str, int] = Field(default_factory=dict)
    threshold: float | None = None
    confusion: list[tuple[int, int, int]] = Field(default_factory=list)
    """At that threshold: each true class, predicted class and count that is not 0. The class after
    the last stands for nothing.
    """


class Curves(Record):
    """What intervals and PR curves need of some scores. Arrays are little-endian float32."""

    FOLDER = "curves"
    draws: str
    """Two records with the same draws were resampled alike."""
    unit: str
    """What was drawn: `image`, `flight` and so on."""
    units: int
    resamples: dict[str, bytes]
    """By metric: its value on each resample."""
    left_out: dict[str, bytes]
    """By metric: its value without each unit in turn."""
    precision: dict[str, bytes]
    """By class: precision at recalls 0, 0.01... 1, at the protocol's first IoU threshold."""


class Timing(Stored):
    """Latencies of one network for a batch, in milliseconds."""

    ROUNDS: ClassVar = 8
    median_ms: float
    p90_ms: float
    p99_ms: float
    samples: int
    rounds_ms: list[float]
    """Each round's median."""
    spread: float
    """The interquartile range of the rounds' medians, over the median."""
    noisy: bool
    stage_shares: dict[str, float]
    """Of `network`, `decode` and `nms`. A CUDA graph joins two, as `network and decode`."""
    peak_memory_bytes: int | None
    """Known only where torch runs the plain network, like `network_shares`."""
    network_shares: dict[str, float] = Field(default_factory=dict)
    """Each stage's share of the network's time."""
    reference_ms: float | None = None
    """On a CPU, the time of a fixed convolution, which shows how fast the machine was then."""


class Speed(Record):
    """A timing. It is comparable with those of the same session, with which it was interleaved."""

    FOLDER = "speed"
    session: str
    end_to_end: bool
    """Whether decoding and NMS on real images are included."""
    imgsz: int
    runtime: str
    precision: str
    batch: int = 1
    size: tuple[int, int] | None = None
    """The width and height of an ONNX graph that has one shape."""
    own_nms: bool = False
    """Whether NMS is inside the network, and so is timed in any case."""
    tile: int | None = None
    """If set, a pass is over a whole image in tiles of this side."""
    timing: Timing

    def conditions(self) -> dict[str, object]:
        """Where and how it was taken."""
        named = {"end_to_end", "imgsz", "runtime", "precision", "batch", "size", "tile"}
        method = self.model_dump(mode="json", include=named, exclude_defaults=True)
        return {"device": str(self.provenance.device), **method}


class JobStatus(Stored):
    """A job that has begun and has no result yet."""

    format: int = FORMAT
    lock: str | None = None
    """The key of the lock that its process holds."""
    host: str | None = None
    device: str | None = None
    threads: int | None = None
    """Those that a training has on a CPU that it shares, and so has again when it is resumed."""
    epoch: int = 0
    """How many are done."""
    epoch_seconds: float | None = None
    loss: float | None = None
    """The last epoch's, as the sum of its terms."""
    ap: float | None = None
    """The last that was measured, after epoch `ap_epoch`."""
    ap_epoch: int | None = None
    epochs_folder: str | None = None
    """Where its epochs are logged, within the results folder."""
    failure: str | None = None
    log: str | None = None
    """Its path within the results folder."""


class SplitFacts(Stored):
    """What a caption needs to know of a split."""

    name: str
    usual: bool
    """Whether it is the split that papers use in its role."""
    digest: str
    """The digest of its labels."""
    pictures: str | None
    """The digest of its images, if they were needed."""
    images: int
    boxes: int
    complete: bool | None
    """Whether it is the whole official split; None if the dataset has no such thing."""
    upright: bool = False
    """Whether polygons or rotated boxes were read as upright boxes."""
    deep: int = 0
    """How many images have more than 8 bits, and were stretched."""
    repeated: int = 0
    """How many objects of a scored split repeat another."""
    copies_left_out: int = 0
    copies_kept: int = 0
    """For a training split: how many of its images are copies of scored ones."""

    def contents(self) -> dict[str, str]:
        """Its digests, under names that tell them from other splits'."""
        digests = {"labels": self.digest, "images": self.pictures}
        return {f"{self.name} {part}": value for part, value in digests.items() if value}


class Dependencies(Stored):
    """One state of what a user's code depends on, besides its own source."""

    format: int = FORMAT
    time: str = ""
    files: dict[str, str] = Field(default_factory=dict)
    """Digests, by path from the directory of the Python file."""
    packages: dict[str, str] = Field(default_factory=dict)
    """Versions, by distribution name."""
    kept_defaults: list[str] = Field(default_factory=list)
    """The constructor parameters that keep their defaults, in place of a slot's arguments."""
    builder: str | None = None
    """The digest of the code of an Ultralytics fork that builds the model."""
    revision: str | None = None
    """What keys contain for this state. None if the results predate version 0.6."""

    def get_state(self) -> str:
        """Return a digest of the dependencies, without their paths."""
        return digest(list(self.files.values()), self.packages, self.kept_defaults, self.builder)


class GraphLimits(Stored):
    """The thresholds that an ONNX graph itself applies. None stands for one that it lacks."""

    conf: float | None = None
    iou: float | None = None
    max_dets: int | None = None
    """The number of rows of an output that holds an image's final detections."""


class CodeAlias(Stored):
    """The digest under which an earlier version stored the results of a user's class."""

    format: int = FORMAT
    name: str
    digest: str


class ManifestEntry(Stored):
    """The records that `run` resolved a row's request to, and the data that they are of."""

    format: int = FORMAT
    time: str = ""
    dataset: str = ""
    """The known dataset that the splits were recognised as, or `custom`."""
    title: str = ""
    named: str | None = None
    """The dataset's name, if it was asked for by name."""
    location: str | None = None
    """Otherwise, a digest of its absolute path."""
    place: str | None = None
    """A digest of its path from the results folder."""
    folder: str | None = None
    """Only in format 1: the last name of that path."""
    classes: int | None = None
    """How many classes the dataset has, if the result depends on nothing else of it."""
    splits: dict[str, SplitFacts] = Field(default_factory=dict)
    """By role: `train` and `eval`."""
    loaded: str | None = None
    """The digest of the weights, initial weights or predictions that were read from a file."""
    file_place: str | None = None
    """A digest of that file's path from the results folder."""
    model: dict[str, Any] | None = None
    """The settings that were found in that file."""
    file_imgsz: int | None = None
    """The image size that the file records, if it differs from the size in the row's settings."""
    imgsz_from_file: bool = False
    """Whether `file_imgsz` was in effect, because the row gave no size of its own."""
    graph_limits: GraphLimits | None = None
    """For an ONNX file."""
    head: str | None = None
    """The value of `eval.head`, for a model that has both heads."""
    kept_detections: int | None = None
    """The number of detections that prediction kept for each image, at most."""
    min_score: float | None = None
    """The lowest score in a file of predictions."""
    edited: list[str] = Field(default_factory=list)
    """The names of the row's revisions."""
    key: str | None = None
    """The record's key. For accuracy, the training's key."""
    scores: dict[str, str] = Field(default_factory=dict)
    """Keys by protocol."""
    curves: dict[str, str] = Field(default_factory=dict)
    """The keys of the curves, by protocol."""
    analysis: str | None = None
    predictions: str | None = None
    """The key of the predictions behind the scores."""
    evaluation: str | None = None
    """The digest of the split and the settings behind the scores, as in an epoch's record."""
    runtime: str | None = None
    """For a timing, the runtime as it was asked for."""
    size: dict[str, float] | None = None
    """For a budget, the row's `params` and `gflops`."""

    def contents(self) -> dict[str, str]:
        """The digests of its splits."""
        return {key: value for s in self.splits.values() for key, value in s.contents().items()}
