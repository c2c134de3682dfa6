"""Any row's detector: ours, another library's or a user's. Users' files import from here."""

from fbrt_bench.models.attention import CBAM, CoordinateAttention, SqueezeExcitation
from fbrt_bench.models.blocks import C3, C2f, Conv, ReducedDownsampler, SeparableConv
from fbrt_bench.models.blocks import FeatureComplementaryMapping as FCM
from fbrt_bench.models.detector import Detector, Outputs, Targets
from fbrt_bench.models.losses.boxes import complete_iou
from fbrt_bench.models.neck import WeightedFusion
from fbrt_bench.models.network import Network
from fbrt_bench.models.resampling import DySample, SpaceToDepthConv
from fbrt_bench.spec.model import ModelSettings

__all__ = [
    "C3",
    "CBAM",
    "FCM",
    "C2f",
    "Conv",
    "CoordinateAttention",
    "Detector",
    "DySample",
    "ModelSettings",
    "Network",
    "Outputs",
    "ReducedDownsampler",
    "SeparableConv",
    "SpaceToDepthConv",
    "SqueezeExcitation",
    "Targets",
    "WeightedFusion",
    "complete_iou",
]
