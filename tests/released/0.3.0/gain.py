import torch


class Gain(torch.nn.Module):
    def __init__(self, channels, stage):
        super().__init__()
        self.gamma = torch.nn.Parameter(torch.ones(channels, 1, 1))

    def forward(self, x):
        return x * self.gamma
