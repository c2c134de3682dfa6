"""Building what fills a slot, whether it is a built-in or a user's class."""

import copy
import inspect
import pkgutil
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from fbrt_bench.errors import BadInputError
from fbrt_bench.models import user_code
from fbrt_bench.spec.code import Code
from fbrt_bench.spec.slots import BUILT_IN, Part

_ROWS, _COLUMNS = 16, 24
_SHAPES: dict[str, tuple[int, float]] = {
    "block": (0, 1),
    "attention": (0, 1),
    "upsample": (0, 2),
    "downsample": (1, 0.5),
    "neck_block": (1, 1),
    "tower": (1, 1),
}
"""By slot: which argument is the output's channels, and the factor on the map's sides."""


_CHANNEL_PARAMETER = re.compile(
    r"(n|num|gate|embed|in|inp|input|out|output)?_?"
    r"(c|chs?|chans?|channels?|dims?|planes?|feats?|features?|filters|width)_?(in|out|\d)?"
    r"|inp|oup|ouc|inputs|outputs|moving|resident"
)
_OPTION_PARAMETER = re.compile(r"k|.*(kernel|k_size|ratio|reduction|lambda|eps|groups|gamma).*")
_STAGE_PARAMETER = re.compile(r".*stage.*")
_MAX_AXIS = 3  # a default of `dim` up to this is an axis, and no channel count
_kept_default_recorders: list[set[str]] = []


def build_part(slot: str, part: Part | None, *arguments: int, **context: object) -> Any:
    """Build a part from its slot's arguments, the first of which is the input's channels.

    A builder gets the entries of `context` that it has parameters for; a user's class gets only
    those that it has no default for.
    """
    assert part
    if not isinstance(code := part.name, Code):
        builder = pkgutil.resolve_name(f"{__package__}.{BUILT_IN[slot][code].builder}")
        return builder(*arguments, **_wanted(builder, len(arguments), context) | dict(part.options))
    kind = user_code.find_class(code, nn.Module)
    positional, keywords = _bind_arguments(slot, part, kind, arguments)
    asked = _wanted(kind, len(positional), context, required=True)
    with user_code.blaming(code):
        module = kind(*positional, **asked | keywords | dict(part.options))
    if slot in _SHAPES:
        which, factor = _SHAPES[slot]
        output_channels(part, module, arguments[:1], factor, arguments[which])
    return module


@contextmanager
def record_kept_defaults() -> Iterator[set[str]]:
    """Collect each `CLASS.parameter` that is at an argument's position and does not receive it."""
    names: set[str] = set()
    _kept_default_recorders.append(names)
    try:
        yield names
    finally:
        _kept_default_recorders.pop()


def _bind_arguments(
    slot: str, part: Part, kind: type[nn.Module], arguments: Sequence[int]
) -> tuple[list[int], dict[str, int]]:
    """Return the positional and keyword arguments that pass a slot's `arguments` to `kind`.

    A parameter receives the next argument if it is required, or if its name says that it is for
    that argument. Any other keeps its default or takes an option, as SimAM's `e_lambda` does.
    """
    code = part.name
    assert isinstance(code, Code)
    pending, options = list(enumerate(arguments)), dict(part.options)
    positional: list[int] = []
    keywords: dict[str, int] = {}
    has_skipped = False
    for parameter in list(inspect.signature(kind.__init__).parameters.values())[1:]:
        if parameter.kind == parameter.VAR_POSITIONAL and not has_skipped:
            # `nn.Module.__init__` has this form too, and takes no arguments.
            is_inherited = kind.__init__ is nn.Module.__init__
            return [*positional, *(value for _, value in pending if not is_inherited)], {}
        if not pending or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            break
        is_stage = (slot, pending[0][0]) == ("block", 1)
        is_required = parameter.default is parameter.empty and parameter.name not in options
        is_required &= parameter.kind != parameter.KEYWORD_ONLY
        if is_required and _OPTION_PARAMETER.fullmatch(parameter.name):
            raise BadInputError(
                f"{code.path}: the parameter `{parameter.name}` of {code.name} would receive the "
                f"{'stage number' if is_stage else 'channel count'}. Give it a default, or give "
                f"it as an option: {{name: ..., {parameter.name}: VALUE}}."
            )
        if not (is_required or _is_for_argument(parameter, is_stage=is_stage)):
            has_skipped = True
            for names in _kept_default_recorders:
                names.add(f"{code.name}.{parameter.name}")
        elif has_skipped or parameter.kind == parameter.KEYWORD_ONLY:
            keywords[parameter.name] = pending.pop(0)[1]
        else:
            positional.append(pending.pop(0)[1])
    return positional, keywords


def _is_for_argument(parameter: inspect.Parameter, *, is_stage: bool) -> bool:
    """Return whether an optional `parameter` is for the stage number, or else a channel count."""
    default, name = parameter.default, parameter.name.lower()
    if is_stage:
        return bool(_STAGE_PARAMETER.fullmatch(name))
    is_count = type(default) is int and (name != "dim" or default > _MAX_AXIS)
    is_count |= default is None or default is parameter.empty
    return is_count and bool(_CHANNEL_PARAMETER.fullmatch(name))


def output_channels(
    part: Part, module: Any, inputs: Sequence[int], factor: float = 1, expected: int | None = None
) -> int:
    """Try a user's module on maps of these channels, and check the shape of what it returns."""
    code = part.name
    assert isinstance(code, Code)
    maps = [torch.zeros(2, channels, _ROWS, _COLUMNS) for channels in inputs]
    with user_code.blaming(code), torch.random.fork_rng(devices=[]), torch.no_grad():
        output = copy.deepcopy(module).eval()(*maps)
    shape = tuple(output.shape) if isinstance(output, Tensor) else ()
    channels = expected or (shape[1] if len(shape) > 1 else inputs[-1])
    if shape != (wanted := (2, channels, int(_ROWS * factor), int(_COLUMNS * factor))):
        raise BadInputError(
            f"{code.path}: given {' and '.join(str(tuple(x.shape)) for x in maps)}, {code.name} "
            f"returns {shape or type(output).__name__}. In its place it must return {wanted}."
        )
    return channels


def _wanted(
    builder: Callable[..., object],
    positional: int,
    context: Mapping[str, object],
    *,
    required: bool = False,
) -> dict[str, Any]:
    parameters = (
        list(inspect.signature(builder).parameters.values())[positional:] if context else []
    )
    names = [p.name for p in parameters if p.default is p.empty or not required]
    return {name: context[name] for name in names if name in context}
