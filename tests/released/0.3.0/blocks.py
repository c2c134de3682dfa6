import sys
from pathlib import Path

from torch import nn

sys.path.insert(0, str(Path(__file__).parent))
from layers import bottleneck


class Residual(nn.Module):
    def __init__(self, channels, stage):
        super().__init__()
        self.body = bottleneck(channels)

    def forward(self, x):
        return x + self.body(x)
