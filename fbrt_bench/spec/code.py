"""A class in a user's Python file, and options for it. Reading one runs nothing."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, SerializationInfo, WithJsonSchema

from fbrt_bench.errors import BadInputError
from fbrt_bench.files import DIGEST_LENGTH
from fbrt_bench.spec.code_digest import derives_from, digest_class
from fbrt_bench.spec.code_sources import SourceFile, read_sources

CODE_SCHEMA = {"title": "FILE.py:NAME", "type": "string", "pattern": r"\.py:\s*\w+$"}
_WRITTEN = re.compile(r"(.+\.py):\s*(\w+)", re.IGNORECASE)
_STORED = re.compile(rf"(\w+)@([0-9a-f]{{{DIGEST_LENGTH}}})")


@dataclass(frozen=True)
class Code:
    """A user's class, identified by its name and its code. One read from a record cannot run."""

    name: str
    digest: str
    path: Path | None = field(default=None, compare=False)
    sources: Mapping[str, SourceFile] = field(default_factory=dict, compare=False, repr=False)
    """Its file, and the user's other modules that the file imports."""
    allowed: bool = field(default=False, compare=False)
    """Whether the user has said that it may run."""

    @cached_property
    def is_network(self) -> bool:
        """Whether it is a subclass of our `Network`, and so takes the settings of our loss."""
        return derives_from(self.name, "Network", self.sources)

    def trusted(self) -> "Code":
        """Return a copy that may run."""
        return replace(self, allowed=True)

    def require_allow_code(self) -> None:
        """Refuse unless the user has said that it may run."""
        if not self.allowed:
            raise BadInputError(
                f"{self.path or self.name}: the suite names this code, which would run with your "
                "rights. Read it, then pass --allow-code."
            )

    def __str__(self) -> str:
        return f"{self.path.name}:{self.name}" if self.path else self.name


def names_code(value: object) -> bool:
    """Whether a setting's value has the form FILE.py:CLASS."""
    return isinstance(value, str) and bool(_WRITTEN.fullmatch(value))


def read_code(value: object) -> Code:
    """From FILE.py:CLASS, or from the form that keys and records hold."""
    if isinstance(value, Code):
        return value
    if stored := _STORED.fullmatch(str(value)):
        return Code(stored[1], stored[2])
    if not (written := _WRITTEN.fullmatch(str(value))):
        raise ValueError("give a Python file and a class in it, as in blocks.py:MyBlock")
    path = Path(written[1]).expanduser()
    try:
        sources = read_sources(path)
    except (OSError, SyntaxError, UnicodeDecodeError) as error:
        raise ValueError(f"it cannot be read ({error}). Give it relative to the suite") from error
    return Code(written[2], digest_class(written[2], sources), path, sources)


def write_code(value: Code | str, info: SerializationInfo) -> str:
    """Serialise a `Code`. The file's name is included only under the context "shown"."""
    stored = isinstance(value, Code) and info.context != "shown"
    return f"{value.name}@{value.digest}" if isinstance(value, Code) and stored else str(value)


def _freeze(value: object) -> object:
    if isinstance(value, list | tuple):
        return tuple(map(_freeze, value))
    if value is not None and not isinstance(value, bool | int | float | str):
        raise ValueError("each value must be a number, a switch, text or a list of those")
    return value


def read_keywords(value: object) -> tuple[tuple[str, Any], ...]:
    """Return a mapping of plain values as sorted pairs."""
    pairs = dict(value) if isinstance(value, tuple) else {} if value is None else value
    if not isinstance(pairs, dict) or not all(str(key).isidentifier() for key in pairs):
        raise ValueError("give names with values, as in {ratio: 4}")
    return tuple(sorted((str(key), _freeze(item)) for key, item in pairs.items()))


Keywords = Annotated[
    tuple[tuple[str, Any], ...],
    PlainValidator(read_keywords),
    PlainSerializer(lambda pairs: dict(pairs)),
    WithJsonSchema({"type": ["object", "null"]}),
]
"""A mapping, kept as sorted pairs so that settings can be hashed."""
