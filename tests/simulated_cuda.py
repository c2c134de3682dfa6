"""A GPU, simulated on the CPU's values.

Its tensors report `cuda`, and refuse to be mixed with the host's or to be read by numpy. Kernel
launches and waits are counted. Graphs are those of `taping`. It says nothing of real kernels.
"""

import contextlib
import types
from collections import Counter

import torch
import torch.utils._device
from processes import InlineWorker
from taping import Tape, tensors
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from fbrt_bench.workers import worker

CUDA, CPU = torch.device("cuda:0"), torch.device("cpu")
_WAITING = {"_local_scalar_dense", "nonzero", "_unique2", "equal", "masked_select", "nms"}
_WAITING |= {"is_nonzero", "item"}  # which inference mode does not take apart
_NO_KERNEL = {
    "empty",
    "empty_like",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
    "lift_fresh",
}
_NO_KERNEL |= {"_unsafe_view", "_local_scalar_dense", "set_", "_record_function_enter_new"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


def on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "on_gpu", False)


def _mark(tree, name="on_gpu", value=True):
    with torch._C.DisableTorchFunction():
        for tensor in tensors(tree):
            setattr(tensor.untyped_storage(), name, value)
    return tree


def _is_cuda(device):
    return isinstance(device, str | torch.device) and str(device).startswith("cuda")


class Gpu:
    """Its counters and its state."""

    def __init__(self, name="Simulated GPU"):
        self.name, self.launches, self.waits = name, Counter(), Counter()
        self.inside = False  # whether a call that has tensors of the GPU is making its own
        self.copying = self.replaying = False
        self.strictness, self.tape, self.error, self.workers = 0, None, None, 0

    def reset(self):
        self.launches.clear()
        self.waits.clear()

    def wait(self, cause):
        if self.tape:
            self.error = "CUDA error: operation not permitted when stream is capturing"
        self.check()
        if self.strictness in (2, "error"):
            raise RuntimeError(f"called a synchronizing CUDA operation: {cause}")
        self.waits[cause] += 1

    def check(self):
        """As in CUDA, an error stays for the life of the process."""
        if self.error:
            raise RuntimeError(self.error)


class _Kernels(TorchDispatchMode):
    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        gpu, name, given = self.gpu, func.overloadpacket.__name__, tensors((args, kwargs))
        there = list(map(on_gpu, given))
        result = func(*args, **(kwargs or {}))
        if gpu.copying or gpu.replaying or not (any(there) or (gpu.inside and not given)):
            return result
        if name == "_has_compatible_shallow_copy_type":
            return result
        gpu.check()
        if any(tensor.ndim and not own for tensor, own in zip(given, there, strict=True)):
            if name not in _INDEXING or not there[0]:
                raise RuntimeError(f"{func}: expected all tensors to be on the same device")
            gpu.wait("an index from the host")
        masked = name in _INDEXING and any(t.dtype == torch.bool for t in tensors(args[1]))
        if name in _WAITING or masked:
            gpu.wait(name)
        if not (func.is_view or name in _NO_KERNEL or gpu.tape):
            gpu.launches[name] += 1
        return _mark(result)


class _Devices(TorchFunctionMode):
    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__":
            answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            asked = getattr(func.__self__, "__name__", "")
            return answers[asked] if asked in answers and on_gpu(args[0]) else func(*args)
        if name in ("to", "cpu", "cuda"):
            return self._move(name, args[0], args[1:], kwargs)
        if name == "copy_" and on_gpu(args[0]) != on_gpu(args[1]):
            later = kwargs.get("non_blocking") and on_gpu(args[0])
            return self._copy(lambda: func(*args), later)
        if name == "_parse_to":
            return func(*args, **kwargs)
        given = any(map(on_gpu, tensors(args[:1] if name == "__deepcopy__" else (args, kwargs))))
        if given and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if given and name == "tolist":
            self.gpu.wait(name)
        if given and name == "__deepcopy__":
            return _mark(self._copy(lambda: func(*args, **kwargs), later=True))
        wanted = _is_cuda(kwargs.get("device")) or (given and kwargs.get("device") is None)
        if _is_cuda(kwargs.get("device")):
            kwargs["device"] = CPU
        if wanted and name in ("tensor", "as_tensor", "new_tensor"):
            return _mark(self._copy(lambda: func(*args, **kwargs), later=False))
        before, self.gpu.inside = self.gpu.inside, wanted
        try:
            result = func(*args, **kwargs)
        finally:
            self.gpu.inside = before
        return result if wanted or not given else _mark(result, value=False)

    def _move(self, name, tensor, args, kwargs):
        copied = kwargs.pop("copy", False)
        if name != "to":
            args = (name,)
        elif args and isinstance(args[0], Tensor):
            args = (CUDA if on_gpu(args[0]) else CPU, args[0].dtype)
        device, dtype, later, layout = torch._C._nn._parse_to(*args, **kwargs)
        form = {"dtype": dtype or tensor.dtype, "memory_format": layout or torch.preserve_format}
        if device is not None and device.type == "meta":
            return tensor.to(device, **form)
        if device is None or _is_cuda(device) == on_gpu(tensor):
            return tensor.to(**form, copy=copied)
        moved = self._copy(lambda: tensor.to(**form, copy=True), later and _is_cuda(device))
        return _mark(moved, value=_is_cuda(device))

    def _copy(self, work, later):
        gpu = self.gpu
        gpu.check()
        if not later:
            gpu.wait("a copy")
        gpu.launches["a copy"] += 1
        gpu.copying = True
        try:
            return work()
        finally:
            gpu.copying = False


class _Graph:
    def __init__(self, gpu):
        self.gpu, self.tape = gpu, Tape(refuses=False)

    @contextlib.contextmanager
    def recording(self):
        self.gpu.tape = self.tape
        try:
            with self.tape:
                yield
        finally:
            self.gpu.tape = None
        with self._uncounted():
            self.tape.undo()

    def replay(self):
        self.gpu.check()
        self.gpu.launches["a graph"] += 1
        with self._uncounted():
            self.tape.replay()

    @contextlib.contextmanager
    def _uncounted(self):
        with torch._C.DisableTorchFunction(), torch.utils._python_dispatch._disable_current_modes():
            yield


@contextlib.contextmanager
def simulated_cuda(patch, name="Simulated GPU"):
    """Put a GPU in this thread, where jobs then run too, and yield it. `patch` is a MonkeyPatch."""
    gpu, empty, group = Gpu(name), torch.empty, torch._C._group_tensors_by_device_and_dtype
    torch.utils._device._device_constructors()  # which must remember the real `torch.empty`
    nothing = lambda *_, **__: None  # noqa: E731
    properties = types.SimpleNamespace(name=name, total_memory=2**33, major=8, minor=6)
    functions = {
        **dict.fromkeys(("set_device", "Stream", "graph_pool_handle", "set_rng_state"), nothing),
        **dict.fromkeys(("manual_seed", "manual_seed_all", "get_rng_state", "_lazy_init"), nothing),
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_device_name": lambda _: name,
        "get_device_properties": lambda _: properties,
        "get_device_capability": lambda _: (properties.major, properties.minor),
        "mem_get_info": lambda _: (2**33, 2**33),
        "is_current_stream_capturing": lambda: bool(gpu.tape),
        "synchronize": lambda *_: gpu.wait("synchronize"),
        "get_sync_debug_mode": lambda: gpu.strictness,
        "set_sync_debug_mode": lambda mode: setattr(gpu, "strictness", mode),
        "stream": lambda _: contextlib.nullcontext(),
        "CUDAGraph": lambda: _Graph(gpu),
        "graph": lambda graph, *_: graph.recording(),
    }
    for key, function in functions.items():
        patch.setattr(torch.cuda, key, function)
    patch.setattr(torch.accelerator, "synchronize", functions["synchronize"])
    stream = types.SimpleNamespace(is_capturing=functions["is_current_stream_capturing"])
    patch.setattr(torch.accelerator, "current_stream", lambda: stream)
    patch.setattr(torch.backends.cudnn, "version", lambda: 9)
    patch.setattr(Tensor, "pin_memory", lambda tensor: tensor.clone())
    patch.setattr(torch, "empty", lambda *sides, pin_memory=False, **more: empty(*sides, **more))

    def group_by_device(lists, with_indices=False):
        there = any(tensor is not None and on_gpu(tensor) for tensor in lists[0])
        groups = group(lists, with_indices).items()
        return {(CUDA if there else device, kind): found for (device, kind), found in groups}

    patch.setattr(torch._C, "_group_tensors_by_device_and_dtype", group_by_device)

    class Worker(InlineWorker):
        def __init__(self):
            super().__init__()
            gpu.error = None  # as in a fresh process
            gpu.workers += 1

    patch.setattr(worker, "Worker", Worker)
    with _Kernels(gpu), _Devices(gpu):
        yield gpu
