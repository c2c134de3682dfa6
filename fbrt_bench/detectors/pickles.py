"""Reading a pickled checkpoint without running anything that it names."""

import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fbrt_bench.errors import BadInputError

_DILL_TYPES = "dill._dill._load_type"


class Inert:
    """Stands in for any class or function. It keeps the attributes that it is given."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


def read_pickle(path: Path) -> Any:
    """A checkpoint's contents, through torch's weights-only loader."""
    try:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        # dill writes a built-in type as a call that returns it, and then calls the result.
        stand_ins: list[Any] = [
            (
                (lambda _: Inert)
                if name == _DILL_TYPES
                else type(name.rpartition(".")[2], (Inert,), {}),
                name,
            )
            for name in names
        ]
        with torch.serialization.safe_globals([Inert, *stand_ins]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (
        pickle.UnpicklingError,
        zipfile.BadZipFile,
        RuntimeError,
        ValueError,
        EOFError,
        TypeError,
        LookupError,
        AttributeError,
    ) as error:
        # torch's own message advises loading the file unsafely.
        cause = str(error).partition("WeightsUnpickler error:")[2].strip() or str(error)
        raise BadInputError(
            f"{path}: not a whole checkpoint that can be read without running its code "
            f"({cause.splitlines()[0][:200] if cause else 'it ends early'}). "
            "Save its state_dict as safetensors."
        ) from error


def modules_of(module: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """A pickled network's modules by dotted name, as `named_modules` would give them."""
    yield name, module
    for key, child in vars(module).get("_modules", {}).items():
        if child is not None:
            yield from modules_of(child, f"{name}.{key}".lstrip("."))


def tensors_of(network: Any) -> dict[str, Tensor]:
    """Return a pickled network's `state_dict`."""
    return {
        f"{name}.{key}".lstrip("."): tensor.detach()
        for name, module in modules_of(network)
        for kind in ("_parameters", "_buffers")
        for key, tensor in vars(module).get(kind, {}).items()
        if isinstance(tensor, Tensor)
    }
