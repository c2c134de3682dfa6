"""Suite files on disk: finding them, parsing them, and naming the line of any key."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import MappingNode, SequenceNode

from fbrt_bench.errors import BadInputError, suggest
from fbrt_bench.spec.problems import describe, first_problem
from fbrt_bench.spec.schema import SuiteFile
from fbrt_bench.spec.yaml_text import as_yaml, parse_yaml, read_yaml

SuiteSource = str | os.PathLike[str] | Mapping[str, Any]
"""A file, a bundled suite's name, or what a file would hold."""

_PACKAGE = Path(__file__).parents[1]


def bundled_suites() -> dict[str, Path]:
    """The suites that ship with the package: inside it in a wheel, beside it in a checkout."""
    folder = _PACKAGE / "suites" if (_PACKAGE / "suites").is_dir() else _PACKAGE.parent / "suites"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"), key=lambda path: path.stem)}


class Document:
    """One validated suite file."""

    def __init__(self, source: Path | Mapping[str, Any]) -> None:
        """A program's dict is read as a file `suite` in the current folder would be."""
        self.path = source if isinstance(source, Path) else Path("suite")
        self._is_file = isinstance(source, Path)
        values, self._root = (
            read_yaml(source)
            if isinstance(source, Path)
            else parse_yaml(as_yaml(dict(source)), "The suite")
        )
        try:
            self.content = SuiteFile.model_validate(values or {})
        except ValidationError as error:
            problem = first_problem(error)
            raise BadInputError(f"{self.where(*problem['loc'])}: {describe(problem)}") from error

    def where(self, *keys: str | int) -> str:
        """Return the file and the line of a nested key, or of its deepest part that exists."""
        if not self._is_file:
            return f"The suite{''.join(f'[{key!r}]' for key in keys)}"
        node, line = self._root, 0
        for key in keys:
            if isinstance(node, SequenceNode):
                children = [(index, child, child) for index, child in enumerate(node.value)]
            elif isinstance(node, MappingNode):
                children = [(name.value, name, child) for name, child in node.value]
            else:
                break
            for name, start, child in children:
                if name == key:
                    node, line = child, start.start_mark.line
        return f"{self.path}, line {line + 1}"

    def resolve(self, path: str) -> Path:
        """A path as this file gives it."""
        return self.path.parent / Path(path).expanduser()


def read_chain(suite: SuiteSource) -> list[Document]:
    """A suite and those that it extends, the oldest ancestor first."""
    own = suite if isinstance(suite, Mapping) else _find(str(suite), Path(suite).expanduser(), "")
    chain = [Document(own)]
    while (parent := (child := chain[0]).content.extends) is not None:
        path = _find(parent, child.resolve(parent), f"{child.where('extends')}: ")
        if any(path.samefile(document.path) for document in chain if document.path.exists()):
            raise BadInputError(
                f"{child.where('extends')}: {path} ends up extending itself. Remove one `extends`."
            )
        chain.insert(0, Document(path))
    return chain


def defining(chain: Sequence[Document], key: str) -> Document:
    """Return the last file that gives a top-level key, or the first file if none does."""
    return next((d for d in reversed(chain) if key in d.content.model_fields_set), chain[0])


def _find(name: str, path: Path, prefix: str) -> Path:
    bundled = bundled_suites()
    if path.is_file():
        return path
    if name in bundled:
        return bundled[name]
    hint = suggest(path.stem, bundled)
    raise BadInputError(f"{prefix}{path} is neither a file nor a bundled suite. {hint}")
