"""Putting detectors, images and random numbers on a device, in the way that is right for it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from fbrt_bench.models.detector import Detector


def layout_for(device: torch.device) -> torch.memory_format:
    """Channels-last is quickest, but is not safe everywhere.

    On MPS its BatchNorm has wrong gradients (pytorch#175189), and Ultralytics avoids it with CUDA
    on Windows (ultralytics#26105).
    """
    unsafe = device.type == "mps" or (device.type == "cuda" and sys.platform == "win32")
    return torch.contiguous_format if unsafe else torch.channels_last


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Only CUDA is not waited for. MPS would read the memory after it is freed (pytorch#139550)."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def place(detector: Detector, device: torch.device, dtype: torch.dtype = torch.float32) -> Detector:
    """Move a detector to a device, with its 2D convolutions in that device's layout."""
    detector.to(device, dtype)
    for module in detector.modules():
        if isinstance(module, nn.Conv2d):
            module.to(memory_format=layout_for(device))
    return detector


def as_input(pixels: Tensor, device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    """RGB bytes (batch, rows, columns, 3) as the network's input."""
    images = to_device(pixels, device).permute(0, 3, 1, 2)
    return images.to(dtype, memory_format=layout_for(device)).div_(255)


def input_sides(images: Tensor) -> Tensor:
    """Width and height, twice. It is made on the device, since a CUDA graph cannot copy to it."""
    sides = [images.shape[3], images.shape[2]] * 2
    return torch.stack([torch.full((), side, device=images.device) for side in sides])


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Fix torch's random numbers for a block, and leave the caller's state as it was."""
    gpus = [device] if device and device.type in ("cuda", "mps") else []
    with torch.random.fork_rng(devices=gpus, device_type=gpus[0].type if gpus else "cuda"):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.get_device_module(gpu).manual_seed(seed)
        yield
