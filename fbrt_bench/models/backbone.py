"""The backbone: a stem, four stages and SPPF."""

from torch import Tensor, nn

from fbrt_bench.models import blocks
from fbrt_bench.models.parts import build_part
from fbrt_bench.spec.model import STAGES, ModelSettings

_REPEATS = (3, 6, 6, 3)


class Backbone(nn.Module):
    """Maps images to the model's `levels`, whose channels are `widths`."""

    def __init__(self, model: ModelSettings) -> None:
        super().__init__()
        widths = (model.channels(model.stage_channels[0]), *model.stage_widths)
        self.stem = blocks.Conv(3, widths[0], 3, 2)
        self.stages = nn.ModuleList(
            _stage(model, stage, widths[stage - 1], widths[stage]) for stage in range(1, STAGES + 1)
        )
        self.pyramid = blocks.SpatialPyramidPooling(widths[-1])
        self.tapped = tuple((4, 8, 16).index(stride) for stride in model.levels[:-1])
        self.widths = (*(model.stage_widths[stage] for stage in self.tapped), widths[-1])

    def forward(self, images: Tensor) -> list[Tensor]:
        x = self.stem(images)
        levels = []
        for index, stage in enumerate(self.stages):
            x = stage(x)
            if index in self.tapped:
                levels.append(x)
        return [*levels, self.pyramid(x)]


def _stage(model: ModelSettings, stage: int, inputs: int, width: int) -> nn.Sequential:
    """Stages are counted from 1."""
    layers = nn.Sequential()
    layers.add_module("entry", _entry(model, stage, inputs, width))
    context = {"repeats": model.repeats(_REPEATS[stage - 1]), "model": model}
    layers.add_module("block", build_part("block", model.block_of(stage), width, stage, **context))
    if model.attention and stage in model.attention_stages:
        layers.add_module("attention", build_part("attention", model.attention, width, stage=stage))
    return layers


def _entry(model: ModelSettings, stage: int, inputs: int, outputs: int) -> nn.Module:
    if stage == 1:
        return blocks.Conv(inputs, outputs, 3, 2)
    if stage == STAGES and model.mkp:
        kernels = model.kernels
        return blocks.MultiKernelPerception(inputs, kernels) if kernels else nn.Identity()
    downsampler: nn.Module = build_part("downsample", model.part("downsample"), inputs, outputs)
    return downsampler


def c2f_stage(channels: int, stage: int, repeats: int) -> nn.Module:
    """YOLOv8's block of a stage."""
    return blocks.C2f(channels, channels, repeats, shortcuts=True)


def c3_stage(channels: int, stage: int, repeats: int) -> nn.Module:
    """YOLOv5's block of a stage."""
    return blocks.C3(channels, channels, repeats, shortcuts=True)


def fcm_stage(channels: int, stage: int, model: ModelSettings) -> nn.Module:
    """FBRT-YOLO's block of a stage."""
    return blocks.FeatureComplementaryMapping(
        channels,
        model.alpha[stage - 1],
        channel_mapping=model.channel_mapping,
        spatial_mapping=model.spatial_mapping,
        projection=model.fcm_projection and stage == STAGES,
    )
