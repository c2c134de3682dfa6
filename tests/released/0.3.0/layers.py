from torch import nn

from fbrt_bench.detectors import Conv


def bottleneck(channels):
    return nn.Sequential(Conv(channels, channels // 2, 3), Conv(channels // 2, channels, 1))
