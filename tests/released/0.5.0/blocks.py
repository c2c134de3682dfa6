import json
from pathlib import Path

import torch
from scipy.special import expit

from fbrt_bench.detectors import Conv, complete_iou


class Residual(torch.nn.Module):
    def __init__(self, channels, stage):
        super().__init__()
        self.conv = Conv(channels, channels, 3)

    def forward(self, x):
        return x + self.conv(x)


class Gain(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        logit = json.loads(Path(__file__).with_name("gain.json").read_text())
        self.gain = float(expit(logit))

    def forward(self, x):
        return x * self.gain


class Shift(torch.nn.Module):
    def __init__(self, offset=0.01):
        super().__init__()
        self.offset = offset

    def forward(self, x):
        return x + self.offset


def compute_squared_loss(predicted, target):
    return (1 - complete_iou(predicted, target)) ** 2
