"""Every setting of a variant. The defaults are FBRT-YOLO-S under the paper's recipe.

Stored work is keyed by the settings that differ from these defaults, so a default must never
change, and a new setting's default must be the behaviour from before it existed.
"""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    WithJsonSchema,
    field_validator,
)

from fbrt_bench.errors import BadInputError, suggest
from fbrt_bench.spec.code import Code, Keywords
from fbrt_bench.spec.detector_names import YOLOV5
from fbrt_bench.spec.model import (
    COARSEST_STRIDE,
    ModelSettings,
)
from fbrt_bench.spec.runtimes import RUNTIMES, Runtime
from fbrt_bench.spec.slots import BUILT_IN, SLOT_KEYS, Part, Slot, WithParts
from fbrt_bench.spec.values import AnyCase, Auto, AutoOr, Fraction, Frozen, Real, Whole

ProtocolName = Literal["coco", "visdrone", "aitod", "uavdt", "yolov8", "ultralytics"]
ClassIds = Literal["from0", "from1", "all0", "all1", "dataset"]
GroupBy = Literal["auto", "image", "prefix"]
Origin = Literal["trained", "loaded", "scored", "cited"]
"""Where a row's accuracy comes from: our trainer, a weights file, a predictions file or a paper."""


ImageSize = Annotated[Whole, Field(ge=64, le=4096, multiple_of=COARSEST_STRIDE)]
_BATCH_PIXELS = 512**2
_AUTO_INTERVAL = 10
_FIRST_ZOOM_EPOCHS = 12


class TrainSettings(WithParts):
    """The training recipe."""

    SHARED: ClassVar = (
        "split",
        "holdout",
        "imgsz",
        "epochs",
        "batch",
        "precision",
        "checkpoint",
        "library",
    )
    """The settings that also apply to another library's recipe."""
    OF_OUR_HEAD: ClassVar = (
        "assignment",
        "ignored_regions",
        "head_bias",
        "box_loss",
        "box_gain",
        "class_gain",
        "distribution_gain",
    )
    """What a detector with a loss of its own goes without."""

    split: str | None = None
    """The split to learn from; by default the dataset's usual one."""
    holdout: Real = Field(default=0, ge=0, le=0.5)
    """This share of the split is left out of training, in whole groups of `eval.group_by`, and is
    scored in place of `eval.split`.
    """
    imgsz: ImageSize = 640
    """The long side that images are scaled to, in pixels. Without `crop`, samples are squares of
    this side.
    """
    crop: Annotated[ImageSize | Auto | None, AutoOr] = None
    """Learn from square crops of this side, or of `imgsz` if that is less. `auto` is the smallest
    side that has room for the data's large objects.
    """
    crop_focus: Fraction = 0.95
    """The share of crops that lie around an object. The others lie anywhere."""
    crop_seeding: Annotated[Literal["sample", "epoch"], AnyCase] = "sample"
    """Whether each crop or each epoch seeds a random generator. The crops have one distribution
    either way, and `epoch` is faster.
    """
    close_crop: Real = Field(default=0, ge=0, le=0.5)
    """This last fraction of the steps trains on squares as high as the images, with frozen
    BatchNorm statistics and without class balance, zoom or mosaic, as prediction sees them.
    """
    class_balance: Fraction = 0
    """An object's chance of a crop is divided by its class's count to this power. At 1, classes
    get about equally many crops.
    """
    epochs: Whole = Field(default=300, ge=1)
    """Passes over the split. With `crop`, an epoch has a quarter of the split's pixels."""
    batch: Annotated[Annotated[Whole, Field(ge=1)] | Auto, AutoOr] = 4
    """Samples in one forward pass. `auto` is as many as hold the pixels of a 512 px square, and at
    least 4.
    """
    batch_growth: Fraction = 0
    """With `crop`, an `auto` batch is multiplied by the training's total pixels over 500 million,
    to this power, if that exceeds 1. So is `warmup_epochs`, which keeps the warm-up's steps.
    """
    nominal_batch: Annotated[Whole, Field(ge=1)] | None = 64
    """Gradients are summed over about this many samples before each step. If null, every batch is
    a step.
    """
    optimizer: Annotated[Literal["sgd", "adamw", "muon"], AnyCase] = "sgd"
    """SGD with Nesterov's momentum, or AdamW. `muon` is Muon for the weights of hidden layers, and
    AdamW for the rest.
    """
    lr: Real = Field(default=0.01, gt=0)
    """The initial learning rate. Under `muon`, it is AdamW's."""
    muon_lr: Real = Field(default=0.004, gt=0)
    """Muon's initial rate, scaled so that its steps are as long as AdamW's at the same rate."""
    final_lr_fraction: Fraction = 0.01
    """The rate falls, by epoch, towards this share of `lr`."""
    schedule: Annotated[Literal["linear", "cosine"], AnyCase] = "linear"
    """The shape of that fall."""
    cooldown: Annotated[Real, Field(gt=0, le=1)] | None = None
    """If set, the rate holds at first, and falls batch by batch over this last share of the
    training.
    """
    momentum: Real = Field(default=0.937, gt=0, lt=1)
    """The momentum of SGD and Muon, and AdamW's first beta."""
    weight_decay: Real = Field(default=0.0005, ge=0)
    """Decay of convolution weights, for a step of `nominal_batch` samples."""
    warmup_epochs: Real = Field(default=3.0, ge=0)
    """Length of the warm-up; 0 for none."""
    warmup_min_iterations: Whole = Field(default=100, ge=0)
    """A warm-up lasts at least this many batches, unless `warmup_epochs` is 0."""
    warmup_momentum: Real = Field(default=0.8, gt=0, lt=1)
    """SGD's momentum at the start of the warm-up."""
    warmup_bias_lr: Real = Field(default=0.1, ge=0)
    """The biases' rate at the start of the warm-up."""
    ema: Annotated[Real, Field(gt=0, le=1)] | None = None
    """If set, the reported weights are a moving average over about this share of all steps.
    Otherwise its span grows with the steps, up to 10,000.
    """
    head_bias: Annotated[Literal["fixed", "data"], AnyCase] = "fixed"
    """With `data`, the head starts at the split's box sizes and class frequencies, and not at
    fixed biases.
    """
    box_loss: Annotated[Part, Slot("box_loss", Part("ciou"))] = Part("ciou")
    """The loss of a predicted box. Assignment goes by CIoU whatever this is."""
    box_gain: Real = Field(default=7.5, ge=0)
    """The weight of the box loss."""
    class_gain: Real = Field(default=0.5, ge=0)
    """The weight of the class loss."""
    distribution_gain: Real = Field(default=1.5, ge=0)
    """The weight of the distribution focal loss."""
    mosaic: bool = True
    """Join four images, or four smaller crops, into each sample."""
    close_mosaic: Whole = Field(default=10, ge=0)
    """This many last epochs have no mosaic."""
    zoom: Annotated[Annotated[Real, Field(ge=0, lt=1)] | Auto, AutoOr] = 0.5
    """Samples are scaled by 1 ± this. `auto` is 0 below 12 epochs, and 0.1 more at each doubling of
    the epochs, up to 0.5.
    """
    translate: Real = Field(default=0.1, ge=0, le=0.5)
    """Samples are shifted by up to this share of their side."""
    hsv: tuple[Fraction, Fraction, Fraction] = (0.015, 0.7, 0.4)
    """Hue, saturation and value are multiplied by 1 ± these."""
    flip: Fraction = 0.5
    """The chance of a left-right flip."""
    assignment: Annotated[Literal["inside", "nearest"], AnyCase] = "inside"
    """Which cells a box may take: those whose centre is inside it, and with `nearest` also the
    closest one if it lies between the centres.
    """
    ignored_regions: Annotated[Literal["background", "exclude"], AnyCase] = "background"
    """Whether cells in ignored regions are taught as background, or left out of the loss."""
    precision: Annotated[Literal["auto", "fp32", "amp", "bf16"], AnyCase] = "auto"
    """`auto` is mixed precision (`amp`) on CUDA, and `fp32` elsewhere and on the GTX 16 series and
    T400 to T2000. `bf16` is mixed precision on a CPU that has bfloat16 instructions.
    """
    checkpoint: Annotated[Literal["last", "best"], AnyCase] = "last"
    """Which epoch's averaged weights are reported. `best` chooses on the scored split, which
    inflates AP, and the caption says so.
    """
    library: Keywords = ()
    """Changes to the recipe of another library's detector."""

    @property
    def side(self) -> int:
        """The side of a sample, once `data.sampling.resolve_recipe` has replaced `crop: auto`."""
        assert self.crop != "auto"
        return min(self.crop or self.imgsz, self.imgsz)

    @property
    def batch_size(self) -> int:
        """`batch` as a number."""
        return max(4, _BATCH_PIXELS // self.side**2) if self.batch == "auto" else self.batch

    @property
    def zoom_range(self) -> float:
        """`zoom` as a number."""
        if self.zoom != "auto":
            return self.zoom
        return min((self.epochs // _FIRST_ZOOM_EPOCHS).bit_length(), 5) / 10

    @property
    def step_size(self) -> int:
        """`nominal_batch` as a number."""
        return self.nominal_batch or self.batch_size

    @property
    def gains(self) -> tuple[float, float, float]:
        """The weights of the box, class and distribution losses."""
        return self.box_gain, self.class_gain, self.distribution_gain

    def resize_batch(self, batch_size: int) -> Self:
        """Return a copy with `batch_size`, and with a warm-up of as many steps as before."""
        warmup_epochs = self.warmup_epochs * batch_size / self.batch_size
        return self.model_copy(update={"batch": batch_size, "warmup_epochs": warmup_epochs})

    def idle(self, model: ModelSettings | None = None) -> list[str]:
        """The settings that have no effect, given the others and the model."""
        if model and model.has_library_recipe:
            return [key for key in type(self).model_fields if key not in self.SHARED]
        idle = ["library"]
        if model and not model.has_our_loss:
            kept = ["head_bias"] if model.detector in YOLOV5 else []
            idle += [key for key in self.OF_OUR_HEAD if key not in kept]
        idle += ["translate"] if self.crop else ["crop_focus", "crop_seeding", "close_crop"]
        if not (self.crop and self.batch == "auto"):
            idle.append("batch_growth")
        if not (self.crop and self.crop_focus):
            idle.append("class_balance")
        if self.optimizer != "muon":
            idle.append("muon_lr")
        if not self.mosaic:
            idle.append("close_mosaic")
        if self.optimizer != "sgd":
            idle.append("warmup_momentum")
        if not self.warmup_epochs:
            idle += ["warmup_min_iterations", "warmup_momentum", "warmup_bias_lr"]
        return idle


class EvalSettings(Frozen):
    """How predictions are made and scored."""

    OF_A_NETWORK: ClassVar = (
        "imgsz",
        "conf",
        "iou",
        "head",
        "every",
        "tile",
        "tile_overlap",
        "tile_whole",
    )

    split: str | None = None
    """The split to score; by default the one that papers report."""
    imgsz: ImageSize | None = None
    """Long side of the images, in pixels; by default the training's, which for `weights` is the
    size that the file records.
    """
    protocol: Annotated[ProtocolName, AnyCase] = "coco"
    """The protocol that tables show. Every one that applies is stored."""
    conf: Real = Field(default=0.001, ge=0, lt=1)
    """A class at a cell is a candidate above this score."""
    iou: Real = Field(default=0.7, gt=0, le=1)
    """NMS drops a box that overlaps a better one of its class by more than this."""
    head: Annotated[Literal["one-to-many", "one-to-one"], AnyCase] = "one-to-many"
    """Which head of YOLOv10 or YOLO26 predicts. `one-to-many` is followed by NMS, and is
    Ultralytics' default. `one-to-one` needs no NMS.
    """
    tile: ImageSize | None = None
    """Predict on overlapping tiles of this side, at the image's own resolution. Cost and speed are
    then those of a whole image of the scored split.
    """
    tile_overlap: Real = Field(default=0.2, ge=0, le=0.75)
    """Neighbouring tiles share at least this part of their side."""
    tile_whole: bool = True
    """Whether the whole image is also predicted on, at `imgsz`, for objects larger than a tile."""
    max_dets: Annotated[Whole, Field(ge=1, le=30_000)] | None = None
    """`coco`'s cap on detections for each image and class; by default the dataset's."""
    every: Annotated[Annotated[Whole, Field(ge=1)] | Auto | None, AutoOr] = 10
    """Record AP during training every this many epochs; never if null. `auto` is every 10 epochs,
    as far as that takes under 3% of the training's time. Changing it retrains nothing.
    """
    evaluator: Annotated[Literal["builtin", "pycocotools"], AnyCase] = "builtin"
    """What computes `coco` and `aitod`. pycocotools gives the same figures much more slowly."""
    group_by: Annotated[GroupBy, AnyCase] = "auto"
    """What intervals resample and `train.holdout` keeps whole: single images, or all whose names
    agree up to the first `_`. `auto` is a flight of VisDrone or a sequence of UAVDT. On your own
    data it is a directory, or else the images whose names differ only in a frame number.
    """

    @property
    def interval(self) -> int | None:
        """`every` as a number: the epochs between validations, if none is skipped."""
        return _AUTO_INTERVAL if self.every == "auto" else self.every


class SpeedSettings(Frozen):
    """How the network is run, both for its timing and for the predictions behind its AP."""

    runtime: Annotated[str, AnyCase, WithJsonSchema({"enum": list(RUNTIMES)})] = "auto"
    """What runs the network, for its timing and for the predictions behind its AP. `auto` is
    `eager`, but a GPU is timed by `cudagraph`.
    """
    precision: Annotated[Literal["fp32", "fp16", "int8"], AnyCase] = "fp32"
    """The type of weights and activations, likewise for both. ONNX Runtime and OpenVINO have
    `int8`, which is calibrated on training images.
    """
    batch: Whole = Field(default=1, ge=1, le=1024)
    """Images in each timed pass. Above 1, FPS is throughput."""

    @field_validator("runtime")
    @classmethod
    def _check_runtime(cls, runtime: str) -> str:
        if runtime not in RUNTIMES:
            raise ValueError(f"there is no such runtime. {suggest(runtime, RUNTIMES)}")
        return runtime

    @property
    def facts(self) -> Runtime:
        """What the runtime is and needs."""
        return RUNTIMES[self.runtime]

    def require(self, device: str, where: str) -> None:
        """Refuse a device or a precision that the runtime lacks, and say how to get its library."""
        self.facts.require(device, where)
        if self.precision != "int8":
            return
        if not self.facts.quantiser or device != "cpu":
            names = [name for name, runtime in RUNTIMES.items() if runtime.quantiser]
            raise BadInputError(
                f"{where}: int8 needs a CPU and one of these runtimes: {', '.join(names)}."
            )
        self.facts.quantiser.require()

    def for_accuracy(self) -> Self:
        """Return a copy with the defaults for the settings that do not affect predictions."""
        return self.reset("batch", "runtime") if self.runtime == "eager" else self.reset("batch")


class Numbering(Frozen):
    """How a file of predictions numbers its classes and images, if the file is ambiguous."""

    class_ids: Annotated[ClassIds, AnyCase] | None = None
    """How `predictions` numbers classes, if that is in doubt: from 0, from 1, or by the dataset's
    ids. `all0` and `all1` also count the categories that are no classes.
    """
    image_ids: Annotated[Literal["name", "dataset"], AnyCase] | None = None
    """What `image_id` is in `predictions`, if that is in doubt: a file's name, or the dataset's id.
    """


class Settings(Frozen):
    """All four groups."""

    model: ModelSettings = Field(default_factory=ModelSettings)
    train: TrainSettings = Field(default_factory=TrainSettings)
    eval: EvalSettings = Field(default_factory=EvalSettings)
    speed: SpeedSettings = Field(default_factory=SpeedSettings)

    @property
    def eval_imgsz(self) -> int:
        """The long side of images at inference."""
        return self.eval.imgsz or self.train.imgsz

    def effective(self, origin: Origin) -> "Settings":
        """The same variant, with every setting that has no effect on it at its default."""
        if origin == "scored":
            return Settings(eval=self.eval.reset(*EvalSettings.OF_A_NETWORK))
        train = self.train.reset(*self.train.idle(self.model))
        train = train if origin == "trained" else TrainSettings(imgsz=self.eval_imgsz)
        idle = ["imgsz"] if self.eval_imgsz == train.imgsz else []
        if train.holdout:
            idle.append("split")
        idle += [] if self.eval.tile else ["tile_overlap", "tile_whole"]
        return Settings(
            model=self.model.effective(),
            train=train,
            eval=self.eval.reset(*idle),
            speed=self.speed.reset("batch") if self.eval.tile else self.speed,
        )

    def with_model(self, model: ModelSettings) -> "Settings":
        """A copy with another model."""
        return self.model_copy(update={"model": model})

    @property
    def codes(self) -> tuple[Code, ...]:
        """The user's classes and functions that it names."""
        return self.model.codes + self.train.codes

    def with_codes(self, change: Callable[[Code], Code]) -> "Settings":
        """A copy with another `Code` in place of each."""
        groups = {"model": self.model.with_codes(change), "train": self.train.with_codes(change)}
        return self.model_copy(update=groups)

    def trusted(self) -> "Settings":
        """A copy whose code may run."""
        return self.with_codes(Code.trusted).with_model(self.model.trusted())

    def require_allow_code(self) -> None:
        """Refuse unless all the code that it names may run."""
        self.model.require_allow_code()
        for code in self.train.codes:
            code.require_allow_code()

    def part(self, key: str) -> Part | None:
        """Return what fills the slot with this dotted key."""
        return (self.train if key.startswith("train.") else self.model).part(SLOT_KEYS[key])

    def options_of(self, holder: str) -> dict[str, Any]:
        """Return the options that one of `OPTION_HOLDERS` has, with a built-in's defaults."""
        if holder not in SLOT_KEYS:
            return dict(self.model.options if holder == "model.options" else self.train.library)
        part = self.part(holder)
        return part.options_in_effect(SLOT_KEYS[holder]) if part else {}

    def takes_option(self, holder: str, option: str) -> bool:
        """Whether an option could have an effect. Only a built-in's options are known."""
        if holder not in SLOT_KEYS:
            return True
        if not (part := self.part(holder)):
            return False
        slot = SLOT_KEYS[holder]
        return isinstance(part.name, Code) or option in BUILT_IN[slot][part.name].options

    def flat(self) -> dict[str, Any]:
        """Every setting under its dotted key, as JSON."""
        groups = self.model_dump(mode="json", context="shown")
        return {f"{group}.{key}": value for group in groups for key, value in groups[group].items()}
