"""Confining the patches of a user's file to its own row, when rows share a process."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fbrt_bench.models import user_code
from fbrt_bench.spec.model import ModelSettings

_WATCHED = ("fbrt_bench.", "torch.nn", "torchvision.ops")
_UNSET = object()


class Patches:
    """Attributes of our modules and classes, and of torch's, that some code replaced."""

    def __init__(self) -> None:
        self._changes: list[tuple[object, str, object, object]] = []
        self._reload: Callable[[], None] = lambda: None

    @contextmanager
    def recorded(self, model: ModelSettings) -> Iterator[None]:
        """Note what a model's code patches during a block, and undo that at the block's end."""
        before = [(owner, dict(vars(owner))) for owner in (_owners() if model.codes else ())]
        try:
            yield
        finally:
            self._changes = [
                (owner, name, earlier.get(name, _UNSET), value)
                for owner, earlier in before
                for name, value in vars(owner).items()
                # A module gains attributes whenever one of its parts is imported.
                if (name in earlier or isinstance(owner, type))
                and earlier.get(name, _UNSET) is not value
            ]
            self._undo()

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Make the same patches again, for the length of a block."""
        for owner, name, _, value in self._changes:
            setattr(owner, name, value)
        self._reload()  # a forward pass may import one of the user's modules
        try:
            yield
        finally:
            self._undo()

    def _undo(self) -> None:
        self._reload = user_code.unload()
        for owner, name, earlier, _ in self._changes:
            if earlier is _UNSET:
                delattr(owner, name)
            else:
                setattr(owner, name, earlier)


def _owners() -> list[object]:
    modules = [m for name, m in sys.modules.items() if name == "torch" or name.startswith(_WATCHED)]
    values = (value for module in modules for value in vars(module).values())
    return [*modules, *{id(v): v for v in values if issubclass(type(v), type)}.values()]
