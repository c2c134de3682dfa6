"""A block to ablate against FCM. See coordinate_gate.yaml."""

from torch import Tensor, nn

from fbrt_bench.detectors import Conv


class CoordinateGate(nn.Module):
    """A residual bottleneck whose output is gated by the means of its row and of its column.

    A block is built with its stage's channels and number, from 1 to 4, and the row's
    `model.options`. It keeps the shape of its input.
    """

    def __init__(self, channels: int, stage: int, ratio: float = 0.5, gated: bool = True) -> None:
        super().__init__()
        hidden = round(channels * ratio)
        self.body = nn.Sequential(Conv(channels, hidden, 3), Conv(hidden, channels, 1))
        self.gate = nn.Sequential(nn.Conv2d(channels, channels, 1), nn.Sigmoid()) if gated else None

    def forward(self, x: Tensor) -> Tensor:
        y = self.body(x)
        if self.gate is not None:
            y = y * self.gate(y.mean(2, keepdim=True)) * self.gate(y.mean(3, keepdim=True))
        return x + y
