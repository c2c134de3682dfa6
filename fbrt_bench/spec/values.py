"""The kinds of value that settings are made of."""

import re
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)
from pydantic_core import ErrorDetails

_MAPPING = "must be keys with values, such as {key: value}"
_LIST = "must be a list, such as [a, b]"
_CAUSES = {
    "model_type": _MAPPING,
    "dict_type": _MAPPING,
    "tuple_type": _LIST,
    "list_type": _LIST,
    "string_type": "must be text. Put it in quotes",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "float_parsing": "must be a number",
    "int_parsing": "must be a whole number",
    "int_from_float": "must be a whole number",
    "too_short": "has too few values",
}


def cause_of(problem: ErrorDetails) -> str:
    """Say what is wrong with a value, in the words of a suite file."""
    return _CAUSES.get(problem["type"]) or re.sub("^(Value error, |Input )", "", problem["msg"])


@cache
def _get_bool_adapter() -> TypeAdapter[bool]:
    return TypeAdapter(bool)


def parse_flag(value: object) -> object:
    """Return `value` as a bool if a boolean setting would accept it, as it does `yes` and `off`."""
    try:
        return _get_bool_adapter().validate_python(value)
    except ValidationError:
        return value


def _refuse_switch(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _auto_or_number(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    """Report one problem for the whole union: the number's, which comes first."""
    try:
        return validate(value.lower() if isinstance(value, str) else value)
    except ValidationError as error:
        problem = error.errors()[0]
        wrong_kind = problem["type"].startswith("int_") or problem["type"] == "value_error"
        cause = "must be a whole number" if wrong_kind else problem["msg"].removeprefix("Input ")
        raise ValueError(f"{cause}, or auto") from error


Auto = Literal["auto"]
AutoOr = WrapValidator(_auto_or_number)
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Whole = Annotated[int, BeforeValidator(_refuse_switch)]
Real = Annotated[float, BeforeValidator(_refuse_switch)]
Fraction = Annotated[Real, Field(ge=0, le=1)]


class Frozen(BaseModel):
    """An immutable value that refuses unknown keys and numbers that are not finite.

    The fields' docstrings are what editors and the reference page show.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        use_attribute_docstrings=True,
    )

    def changed(self) -> dict[str, Any]:
        """The values that differ from the defaults, as JSON."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def shown(self) -> dict[str, Any]:
        """Like `changed`, but with a user's code named by its file."""
        return self.model_dump(mode="json", exclude_defaults=True, context="shown")

    def reset(self, *names: str) -> Self:
        """A copy with the named fields back at their defaults."""
        fields = type(self).model_fields
        off = {n: fields[n].default for n in names if getattr(self, n) != fields[n].default}
        return self.model_copy(update=off) if off else self
