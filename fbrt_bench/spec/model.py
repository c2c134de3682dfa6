"""The settings of a network, whose defaults give FBRT-YOLO-S and must never change."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, ValidationInfo, WithJsonSchema, field_validator, model_validator

from fbrt_bench.spec.code import Code, Keywords
from fbrt_bench.spec.detector_names import YOLOV5, DetectorName
from fbrt_bench.spec.libraries import DETECTORS, ULTRALYTICS, Library
from fbrt_bench.spec.model_yaml import ModelYaml
from fbrt_bench.spec.presets import PRESETS, PresetName
from fbrt_bench.spec.slots import Part, Slot, WithParts
from fbrt_bench.spec.values import AnyCase, Real, Whole, parse_flag

COARSEST_STRIDE = 32
STAGES = 4
Scale = Literal["n", "s", "m", "l", "x"]


class Multipliers(NamedTuple):
    """What a scale stands for."""

    depth: float
    width: float
    cap: int
    """The most channels that a layer has, before `width` multiplies them."""


_SCALES = {
    "n": Multipliers(0.33, 0.25, 1024),
    "s": Multipliers(0.33, 0.50, 1024),
    "m": Multipliers(0.67, 0.75, 768),
    "l": Multipliers(1.00, 1.00, 512),
    "x": Multipliers(1.00, 1.25, 512),
}

_STRIDES = (4, 8, 16, 32)
_EVERY_STAGE = tuple(range(1, STAGES + 1))
_SWITCHES = {
    "downsample": ("rr", Part("conv"), Part("rr")),
    "block": ("fcm", Part("c2f"), Part("fcm")),
    "tower": ("separable_head", Part("conv"), Part("separable")),
}
"""By slot: the switch that chooses its part if the slot is not given, when off and when on."""

_STAGE_CHANNELS = (64, 128, 256, 512, 1024)

_MOST_CHANNELS = 2048
_Channels = Annotated[Whole, Field(ge=1, le=_MOST_CHANNELS)]
_Stages = Annotated[tuple[Annotated[Whole, Field(ge=1, le=STAGES)], ...], Field(min_length=1)]


def list_overridden_slots(base: Mapping[str, Any], override: Mapping[str, Any]) -> list[str]:
    """Return the slots of `base` that contradict a boolean flag of `override`, such as `fcm`.

    Both map the names of model settings to values that are not validated yet.
    """
    slots = []
    for slot, (flag, _, enabled_part) in _SWITCHES.items():
        part = base.get(slot)
        name = str(part.get("name") if isinstance(part, dict) else part).lower()
        stages = override.get("block_stages", base.get("block_stages")) if slot == "block" else None
        is_in_every_stage = not isinstance(stages, list | tuple) or len(stages) >= STAGES
        is_enabled = name == enabled_part.name
        is_contradicted = part and flag in override and parse_flag(override[flag]) != is_enabled
        if is_contradicted and is_in_every_stage:
            slots.append(slot)
    return slots


def _list_schema(items: Mapping[str, object], length: int) -> WithJsonSchema:
    """Return the JSON Schema of a list of exactly this length."""
    return WithJsonSchema({"type": "array", "items": items, "minItems": length, "maxItems": length})


# For editors. The validators below check these with better messages, and against other settings.
_SHARE = {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}
_COUNT = {"type": "integer", "minimum": 1, "maximum": _MOST_CHANNELS}
_ALPHA_SCHEMA = _list_schema(_SHARE, STAGES)
_STAGE_CHANNELS_SCHEMA = _list_schema(_COUNT, 1 + STAGES)
_NECK_CHANNELS_SCHEMA = _list_schema(_COUNT, len(_STRIDES))
_KERNEL_SCHEMA = WithJsonSchema(
    {"type": "integer", "minimum": 1, "maximum": 63, "not": {"multipleOf": 2}}
)
_STRIDE_SCHEMA = WithJsonSchema({"enum": list(_STRIDES)})


class ModelSettings(WithParts):
    """A member of the family of YOLOv8 and every ablation of FBRT-YOLO; or a `detector`."""

    preset: PresetName | None = None
    """A named model. It replaces every model setting but `scale` from less specific places, such
    as the suite's `model` for a row. Settings beside it, or in more specific places, win over it.
    """
    scale: Annotated[Scale, AnyCase] = "s"
    """The network's size, which sets its depth, width and cap on channels."""
    depth: Annotated[Real, Field(gt=0, le=2)] | None = None
    """Multiplies the repeats of C2f and C3. By default the scale's: 0.33, 0.33, 0.67, 1 or 1."""
    width: Annotated[Real, Field(gt=0, le=2)] | None = None
    """Multiplies each channel count, which is then rounded up to a multiple of 8. By default the
    scale's: 0.25, 0.5, 0.75, 1 or 1.25.
    """
    stage_channels: Annotated[tuple[_Channels, ...], _STAGE_CHANNELS_SCHEMA] = _STAGE_CHANNELS
    """The channels of the stem and of the four stages, before `width` multiplies them. With `mkp`,
    stage 4 keeps the channels of stage 3.
    """
    neck_channels: Annotated[tuple[_Channels, ...], _NECK_CHANNELS_SCHEMA] | None = None
    """The channels of the neck at strides 4, 8, 16 and 32, before `width` multiplies them. By
    default they are those of the backbone at the same stride.
    """
    head_channels: _Channels | None = None
    """The channels of the head's hidden layers, before `width` multiplies them. By default they
    follow the finest level that detects, and a box tower has at least 64, as in YOLOv8.
    """
    rr: bool = True
    """Downsample by a grouped 3x3 and a 1x1 convolution (eq. 9), in place of one full 3x3."""
    fcm: bool = True
    """Use the Feature Complementary Mapping module in place of C2f in the backbone."""
    mkp: bool = True
    """Replace the last downsampler by the Multi-Kernel Perception unit, dropping stride 32."""
    alpha: Annotated[tuple[Real, ...], _ALPHA_SCHEMA] = (0.75, 0.75, 0.25, 0.25)
    """The share of each stage's channels that goes through FCM's 3x3 branch (eq. 1). Both branches
    need a channel.
    """
    kernels: tuple[Annotated[Whole, _KERNEL_SCHEMA], ...] = Field(default=(3, 5, 7), max_length=16)
    """MKP's depthwise kernel sizes, which are odd. `[]` puts the identity in its place."""
    channel_mapping: bool = True
    """FCM's channel gate (eq. 4)."""
    spatial_mapping: bool = True
    """FCM's spatial gate (eq. 5)."""
    fcm_projection: bool = False
    """A 1x1 convolution after the last FCM, as in the authors' released configuration."""
    heads: tuple[Annotated[Whole, _STRIDE_SCHEMA], ...] | None = None
    """The strides that detect. By default 8 and 16 with `mkp`, and 8, 16 and 32 without."""
    bottom_up: bool = True
    """The neck's bottom-up path. Without it, the head reads the maps of the top-down path."""
    head_depth: Annotated[Whole, Field(ge=1, le=4)] = 2
    """The number of hidden layers in each of the head's towers."""
    shared_head: bool = False
    """One tower on each level for both boxes and classes, in place of one for each."""
    separable_head: bool = False
    """A depthwise 3x3 and a 1x1 convolution in place of each full 3x3 in the head."""
    block: Annotated[Part | None, Slot("block")] = None
    """The block of the backbone's stages, in place of the one that `fcm` chooses."""
    block_stages: _Stages = _EVERY_STAGE
    """The stages that have that block."""
    attention: Annotated[Part | None, Slot("attention")] = None
    """A module that is added after the block of some stages."""
    attention_stages: _Stages = _EVERY_STAGE
    """Those stages."""
    downsample: Annotated[Part | None, Slot("downsample")] = None
    """What halves a map after stage 1 and in the neck, in place of what `rr` chooses."""
    upsample: Annotated[Part, Slot("upsample", Part("nearest"))] = Part("nearest")
    """What doubles a map in the neck."""
    fusion: Annotated[Part, Slot("fusion", Part("concat"))] = Part("concat")
    """How the neck joins two maps."""
    neck_block: Annotated[Part, Slot("neck_block", Part("c2f"))] = Part("c2f")
    """The block after each of the neck's fusions."""
    tower: Annotated[Part | None, Slot("tower")] = None
    """The hidden layers of the head's towers, in place of what `separable_head` chooses."""
    detector: DetectorName | None = None
    """Another detector: a name such as `yolov5l` or `yolo11s`, an Ultralytics model YAML, or your
    own class. The settings above then have no effect, except for `scale` on a YAML.
    """
    options: Keywords = ()
    """Keyword arguments for your own block or detector."""

    @model_validator(mode="before")
    @classmethod
    def _expand_preset(cls, given: object) -> object:
        """Put a preset's settings in place of its name, so that no key or record holds the name."""
        if isinstance(given, dict) and (name := str(given.get("preset")).lower()) in PRESETS:
            scale = str(given.get("scale", cls.model_fields["scale"].default)).lower()
            preset = PRESETS[name].at(scale)
            overridden = list_overridden_slots(preset, given)
            return (
                {k: v for k, v in preset.items() if k not in overridden} | given | {"preset": None}
            )
        return given

    @field_validator("block_stages", "attention_stages")
    @classmethod
    def _order_stages(cls, stages: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(stages)))

    @field_validator("stage_channels")
    @classmethod
    def _check_stage_channels(cls, channels: tuple[int, ...]) -> tuple[int, ...]:
        if len(channels) != 1 + STAGES:
            example = list(_STAGE_CHANNELS)
            raise ValueError(f"needs five values, for the stem and each stage, such as {example}")
        return channels

    @field_validator("neck_channels")
    @classmethod
    def _check_neck_channels(cls, channels: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if channels is not None and len(channels) != len(_STRIDES):
            example = list(_STAGE_CHANNELS[1:])
            raise ValueError(f"needs four values, for strides 4, 8, 16 and 32, such as {example}")
        return channels

    @field_validator("alpha")
    @classmethod
    def _check_alpha(cls, alpha: tuple[float, ...], info: ValidationInfo) -> tuple[float, ...]:
        if len(alpha) != STAGES:
            raise ValueError("needs four values, one a stage, such as [0.75, 0.75, 0.25, 0.25]")
        widths = cls.model_construct(**info.data).stage_widths
        for stage, (share, width) in enumerate(zip(alpha, widths, strict=True), start=1):
            if not (0 < share < 1 and 0 < round(share * width) < width):
                raise ValueError(
                    f"{share:g} leaves one branch of stage {stage} with none of its {width} "
                    f"channels. Use a value from {1 / width:.3g} to {1 - 1 / width:.3g}"
                )
        return alpha

    @field_validator("kernels")
    @classmethod
    def _check_kernels(cls, kernels: tuple[int, ...]) -> tuple[int, ...]:
        if any(size % 2 == 0 or not 1 <= size <= 63 for size in kernels):
            raise ValueError("each size must be an odd number from 1 to 63")
        return kernels

    @field_validator("heads")
    @classmethod
    def _check_heads(cls, heads: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if heads is None:
            return None
        if not heads or len(set(heads)) < len(heads) or not set(heads) <= set(_STRIDES):
            raise ValueError("list one or more of the strides 4, 8, 16 and 32, each once")
        return tuple(sorted(heads))

    @field_validator("detector")
    @classmethod
    def _check_scale(cls, detector: object, info: ValidationInfo) -> object:
        scales = detector.open_scales if isinstance(detector, ModelYaml) else ()
        if scales and info.data.get("scale") not in scales:
            raise ValueError(f"its scales are {', '.join(scales)}. Give one as model.scale")
        return detector

    @property
    def multipliers(self) -> Multipliers:
        """The scale's, with any depth and width that are given."""
        depth, width, cap = _SCALES[self.scale]
        return Multipliers(self.depth or depth, self.width or width, cap)

    @property
    def preset_name(self) -> str | None:
        """The preset that this network is at its scale, however it was written."""
        return _preset_names(self.scale).get(self.effective())

    def channels(self, nominal: int) -> int:
        """Scale a channel count, up to a multiple of 8."""
        _, width, cap = self.multipliers
        return math.ceil(min(nominal, cap) * width / 8) * 8

    def repeats(self, nominal: int) -> int:
        """Scale a number of repeats."""
        return max(1, round(nominal * self.multipliers.depth))

    @property
    def stage_widths(self) -> tuple[int, ...]:
        """Channels of the four backbone stages."""
        *first, last = self.stage_channels[1:]
        return tuple(map(self.channels, (*first, first[-1] if self.mkp else last)))

    def neck_width(self, stride: int) -> int:
        """Return the channels of the neck's maps at a stride."""
        level = _STRIDES.index(stride)
        if self.neck_channels:
            return self.channels(self.neck_channels[level])
        return self.stage_widths[level]

    @property
    def levels(self) -> tuple[int, ...]:
        """Strides of the backbone's maps that the neck joins, finest first."""
        if self.mkp:
            return (4, 8, 16)
        return _STRIDES if 4 in self.strides else (8, 16, 32)

    @property
    def strides(self) -> tuple[int, ...]:
        """Strides that detect, finest first."""
        return self.heads or ((8, 16) if self.mkp else (8, 16, 32))

    @property
    def top_down_strides(self) -> tuple[int, ...]:
        """Strides of the maps that the neck's top-down path makes, in its order."""
        finest = self.levels[0] if self.bottom_up else self.strides[0]
        return tuple(stride for stride in self.levels[-2::-1] if stride >= finest)

    @property
    def bottom_up_strides(self) -> tuple[int, ...]:
        """Strides of the maps that the neck then makes by downsampling.

        With MKP the backbone ends at stride 16, so a head at 32 always needs one such map.
        """
        start = self.levels[0] if self.bottom_up else self.levels[-1]
        return tuple(stride for stride in _STRIDES if start < stride <= self.strides[-1])

    def part(self, slot: str) -> Part | None:
        """Return what fills a slot, whether that is given or a switch chooses it."""
        given: Part | None = getattr(self, slot)
        if given is None and slot in _SWITCHES:
            switch, off, on = _SWITCHES[slot]
            return on if getattr(self, switch) else off
        if slot == "block" and given and isinstance(given.name, Code):
            return Part(given.name, tuple(sorted(dict(self.options + given.options).items())))
        return given

    def block_of(self, stage: int) -> Part:
        """Return the block of a stage, counted from 1."""
        given = self.part("block") if stage in self.block_stages else None
        return given or Part("fcm" if self.fcm else "c2f")

    @property
    def library(self) -> Library | None:
        """The library that builds this detector, if it is another's."""
        if not self.detector or isinstance(self.detector, Code) or self.detector in YOLOV5:
            return None
        return DETECTORS.get(str(self.detector), ULTRALYTICS)

    @property
    def has_our_loss(self) -> bool:
        """Whether our assignment and loss train it."""
        if isinstance(self.detector, ModelYaml):
            return self.detector.has_usual_head
        return self.detector.is_network if isinstance(self.detector, Code) else not self.detector

    @property
    def has_two_heads(self) -> bool:
        """Whether it has a one-to-many and a one-to-one head, as YOLOv10 and YOLO26 do."""
        if isinstance(self.detector, ModelYaml):
            return self.detector.has_two_heads
        return isinstance(self.detector, str) and self.detector.startswith(("yolov10", "yolo26"))

    @property
    def has_library_recipe(self) -> bool:
        """Whether its library's recipe trains it, and not the row's `train` settings."""
        return bool(self.library) and not self.has_our_loss

    def trusted(self) -> Self:
        """A copy whose code may run."""
        if isinstance(self.detector, ModelYaml):
            return self.model_copy(update={"detector": replace(self.detector, allowed=True)})
        return self.with_codes(Code.trusted)

    def require_allow_code(self) -> None:
        """Refuse unless all the code that it names may run."""
        for named in [self.detector] if isinstance(self.detector, ModelYaml) else self.codes:
            named.require_allow_code()

    def idle(self) -> list[str]:
        """The settings that have no effect, given the others."""
        if self.detector:
            kept = ["detector", "options"] if isinstance(self.detector, Code) else ["detector"]
            if isinstance(self.detector, ModelYaml) and self.detector.open_scales:
                kept.append("scale")
            return [key for key in type(self).model_fields if key not in kept]
        with_fcm = [stage for stage in _EVERY_STAGE if self.block_of(stage) == Part("fcm")]
        idle_when = {
            "block_stages": not self.block,
            "options": not (self.block and isinstance(self.block.name, Code)),
            "attention_stages": not self.attention,
            "fcm": self.block and self.block_stages == _EVERY_STAGE,
            "rr": self.downsample,
            "separable_head": self.tower,
            "fcm_projection": STAGES not in with_fcm,
            "kernels": not self.mkp,
            **dict.fromkeys(("alpha", "channel_mapping", "spatial_mapping"), not with_fcm),
        }
        return [key for key, idle in idle_when.items() if idle]

    def effective(self) -> Self:
        """The same network in the one form that keys hold, without settings that have no effect."""
        of_scale = _SCALES[self.scale]
        usual = [key for key in ("depth", "width") if getattr(self, key) == getattr(of_scale, key)]
        if self.strides == self.reset("heads").strides:
            usual.append("heads")
        if all(self.neck_width(s) == self.reset("neck_channels").neck_width(s) for s in _STRIDES):
            usual.append("neck_channels")
        if self.stage_widths == self.reset("stage_channels").stage_widths and (
            self.stage_channels[0] == _STAGE_CHANNELS[0]
        ):
            usual.append("stage_channels")
        model = self._with_switches()
        if (block := model.part("block")) and isinstance(block.name, Code) and not model.detector:
            model = model.model_copy(update={"block": Part(block.name), "options": block.options})
        return model.reset(*model.idle(), *usual)

    def _with_switches(self) -> Self:
        """With a switch in place of each part that one can choose, so that both share results."""
        update: dict[str, object] = {}
        for slot, (switch, off, on) in _SWITCHES.items():
            given = getattr(self, slot)
            everywhere = slot != "block" or self.block_stages == _EVERY_STAGE
            if given in (off, on) and (everywhere or (given == on) == self.fcm):
                update |= {slot: None, switch: given == on}
        return self.model_copy(update=update) if update else self


@cache
def _preset_names(scale: Scale) -> dict[ModelSettings, str]:
    models = {n: ModelSettings.model_validate({"preset": n, "scale": scale}) for n in PRESETS}
    return {model.effective(): name for name, model in models.items()}
