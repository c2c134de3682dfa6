"""Choosing a device, describing it, and waiting for it."""

import ctypes
import platform
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import cache

import torch

from fbrt_bench.errors import BadInputError
from fbrt_bench.store.records import Device

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
_OMP_PAUSE_SOFT = 1  # from omp.h


def choose_device(name: str) -> torch.device:
    """`auto` is CUDA, else MPS, else the CPU. A bare number is that CUDA device."""
    gpus, mps = torch.cuda.device_count(), torch.backends.mps.is_available()
    present = [*(f"cuda:{index}" for index in range(gpus)), *(["mps"] if mps else []), "cpu"]
    aliases = {"auto": present[0], "cuda": "cuda:0"}
    wanted = re.sub(r"^(?=\d+$)", "cuda:", aliases.get(name.lower(), name.lower()))
    if wanted not in present:
        raise BadInputError(
            f"--device {name}: there is no such device here. Use auto or {' or '.join(present)}."
        )
    if (device := torch.device(wanted)).type == "cuda":
        _require_usable(device)
    return device


def _require_usable(device: torch.device) -> None:
    """torch counts a GPU even if it cannot start its driver, or has no kernels for it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(2, device=device).add_(1).sum().item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().splitlines()[0].partition(". ")[0].rstrip(".")
        built = f"torch {torch.__version__} is built for CUDA {torch.version.cuda}"
        advice = "Check it with nvidia-smi"
        if "no kernel image" in cause:
            major, minor = torch.cuda.get_device_capability(device)
            advice = (
                f"{built}, without kernels for its compute capability {major}.{minor}. Install "
                f"torch's build for CUDA {'12.6' if major < 8 else '12.8 or later'}"
            )
        elif "driver" in cause.lower():
            advice = (
                f"{built}. Update the NVIDIA driver, or install torch's build for the CUDA "
                "version that nvidia-smi shows"
            )
        raise BadInputError(
            f"The GPU {device} cannot be used ({cause}). {advice}; or pass --device cpu."
        ) from error


def describe_device(device: torch.device) -> Device:
    """The device as records name it."""
    if device.type == "cuda":
        return Device(kind="cuda", name=torch.cuda.get_device_name(device))
    name = str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())
    if device.type == "mps":
        return Device(kind="mps", name=f"{name} GPU")
    return Device(kind="cpu", name=name, threads=torch.get_num_threads())


def describe_first(names: Sequence[str], threads: int | None) -> dict[str, object]:
    """Describe the first of some devices, which must be of one kind, and each GPU another."""
    torch.set_num_threads(threads or torch.get_num_threads())
    first, *others = devices = [choose_device(name) for name in names]
    if any(other.type != first.type for other in others):
        raise BadInputError(f"--device {','.join(names)}: give devices of one kind, such as 0,1.")
    if first.type != "cpu" and len(set(devices)) < len(devices):
        raise BadInputError(
            f"--device {','.join(names)}: give each GPU's number once. --together shares one."
        )
    return describe_device(first).model_dump()


def prepare_device(device: torch.device) -> None:
    """Make the process-wide choices that our measurements on a device assume."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = False  # or what is labelled fp32 would be TF32
    elif platform.libc_ver()[0] == "glibc":
        # glibc returns each large tensor to the kernel, which zeroes its pages again for the next
        # one. That costs a quarter of a training step, and makes timings unsteady.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_cores() -> None:
    """End torch's idle threads, before a library with threads of its own runs on the CPU.

    After each operator, GNU OpenMP's threads spin for some milliseconds. That would take a quarter
    of a small network's time from the library. torch starts its threads again when it needs them.
    """
    if pause := _openmp_pause():
        pause(_OMP_PAUSE_SOFT)


@cache
def _openmp_pause() -> Callable[[int], int] | None:
    if sys.platform != "linux":  # elsewhere torch has another OpenMP
        return None
    return getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None)


def synchronize(device: torch.device) -> None:
    """Wait until the device has done all that it was given."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
