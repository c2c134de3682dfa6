"""Biases with which an untrained head already predicts the data's box sizes and classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fbrt_bench.data.split import Floats, Split
from fbrt_bench.models.grid import GridDetector
from fbrt_bench.models.head import BINS


def object_sides(split: Split, imgsz: int) -> Floats:
    """Each object's width and height (n, 2), with the images scaled to a long side of `imgsz`."""
    scales = imgsz / split.pictures.sizes.max(axis=1)
    return np.asarray(split.objects.xywh[:, 2:] * scales[split.objects.image, None])


def class_densities(split: Split, imgsz: int) -> Floats:
    """Each class's objects for each pixel, at that scale. None is 0."""
    sizes = split.pictures.sizes
    counts = np.bincount(split.objects.label, minlength=len(split.classes)) + 1
    return np.asarray(counts / (sizes.prod(axis=1) * (imgsz / sizes.max(axis=1)) ** 2).sum())


def head_biases(split: Split, imgsz: int, strides: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
    """For each level, the biases of the box tower (4 x BINS,) and of the class tower (classes,)."""
    objects = split.objects
    half_side = float(np.median(object_sides(split, imgsz))) / 2 if len(objects) else 0
    # Every level starts at the score of the finest, where most cells and most objects are.
    classes = (
        torch.tensor(class_densities(split, imgsz) * strides[0] ** 2).float().clamp(max=0.1).logit()
    )
    biases = []
    for stride in strides:
        distance = max(half_side / stride, 1)
        slope = np.log(distance / (distance + 1))  # of a geometric distribution with that mean
        biases.append((slope * torch.arange(BINS).repeat(4), classes))
    return biases


@torch.no_grad()
def set_head_biases(detector: GridDetector, split: Split, imgsz: int) -> bool:
    """Write those biases into a detector's last layers, and return whether they fit there."""
    biases = [bias for level in head_biases(split, imgsz, detector.strides) for bias in level]
    own: list[Any] = [getattr(layer, "bias", None) for layer in detector.last_layers()]
    if [getattr(bias, "shape", None) for bias in own] != [bias.shape for bias in biases]:
        return False
    torch._foreach_copy_(own, biases)
    return True
