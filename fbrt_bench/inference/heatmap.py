"""Where in an image a network finds its evidence."""

import numpy as np
import torch
from torch.nn import functional

from fbrt_bench.data.split import Floats, Pixels
from fbrt_bench.inference.letterbox import Framing, padded_sizes
from fbrt_bench.models.network import Network
from fbrt_bench.models.placement import as_input


def heatmap(network: Network, image: Pixels) -> Floats:
    """LayerCAM on the maps that feed the head, over a scaled image, from 0 to its maximum at 1.

    The gradient is that of each cell's best class, weighted by its score. Unlike Grad-CAM, LayerCAM
    does not average it over the image, which would lose small objects.
    """
    size = np.array(image.shape[1::-1])
    padded = padded_sizes(size)
    pixels = as_input(
        torch.from_numpy(Framing("fitted", 0).pad(image, padded))[None], torch.device("cpu")
    )
    with torch.no_grad():
        levels = network.neck(network.backbone(pixels))
    with torch.enable_grad():
        best = network.head([level.requires_grad_() for level in levels]).logits.amax(dim=2)
        gradients = torch.autograd.grad((best.detach().sigmoid() * best).sum(), levels)
    heat = torch.zeros(pixels.shape[2:])
    for level, gradient in zip(levels, gradients, strict=True):
        evidence = (gradient.relu() * level.detach()).sum(dim=1, keepdim=True).relu()
        heat += functional.interpolate(evidence, heat.shape, mode="bilinear")[0, 0]
    left, top = (padded - size) // 2
    heat = heat[top : top + size[1], left : left + size[0]]
    return np.asarray(heat / heat.max().clamp(min=1e-30), np.float64)
