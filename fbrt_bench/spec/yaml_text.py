"""YAML 1.2, in which `1e-2` is a number, within limits on its size and shape."""

import json
import os
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from fbrt_bench import limits
from fbrt_bench.errors import BadInputError

# Text that is pasted from a web page has no-break spaces, where YAML's structure needs plain ones.
_PASTED_GAP = re.compile(rb"(?m)(?:^|(?<=[:,-]))(?: |\xc2\xa0)+")


def read_yaml(path: Path) -> tuple[Any, Any]:
    """A file's values, and the nodes that know their lines."""
    with path.open("rb") as file:
        text = file.read(limits.YAML_BYTES + 1)
    if len(text) > limits.YAML_BYTES:
        raise BadInputError(
            f"{path}: it is larger than the limit of {limits.YAML_BYTES:,} bytes for a YAML file. "
            "Check that it is the right file."
        )
    return parse_yaml(_PASTED_GAP.sub(lambda gap: gap[0].replace(b"\xc2\xa0", b" "), text), path)


def as_yaml(value: object) -> str:
    """Return a program's value as text. Paths, ranges and NumPy's values become plain ones."""

    def plain(other: Any) -> object:
        if isinstance(other, os.PathLike | range):
            return list(other) if isinstance(other, range) else os.fspath(other)
        if not hasattr(other, "tolist"):
            raise BadInputError(f"A setting cannot hold {other!r}. Give text, numbers and lists.")
        return other.tolist()

    return json.dumps(value, default=plain, ensure_ascii=False)


def parse_yaml(text: str | bytes, origin: object) -> tuple[Any, Any]:
    """Like `read_yaml`, for a file's bytes or an option's text."""
    parser = YAML(typ="safe", pure=True)
    try:
        if (root := parser.compose(text)) is None:
            return None, None
        if _measure(root, 1, {}) > limits.YAML_EXPANDED:
            raise BadInputError(
                f"{origin}: its aliases expand to more than the limit of "
                f"{limits.YAML_EXPANDED:,} characters. Use fewer of them."
            )
        return parser.constructor.construct_document(root), root
    except RecursionError as error:
        raise BadInputError(
            f"{origin}: it is nested deeper than the limit of {limits.YAML_DEPTH} levels. "
            "Check its brackets and aliases."
        ) from error
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if isinstance(text, bytes) else ""
        if isinstance(error, DuplicateKeyError):
            cause = f"{str(error.problem).partition(' with value')[0]}. Keep one of the two."
        else:
            cause = f"not valid YAML: {error.problem}. Check the indentation (spaces, never tabs), "
            cause += "the brackets and the quotes here and just before."
        raise BadInputError(f"{origin}{line}: {cause}") from error
    except (YAMLError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise BadInputError(f"{origin}: not YAML text ({cause}). Save it as UTF-8 YAML.") from error


def _measure(node: Any, depth: int, known: dict[tuple[int, int], int]) -> int:
    """About how long a node is with its aliases written out."""
    if depth > limits.YAML_DEPTH:
        raise RecursionError
    if isinstance(node, ScalarNode):
        return len(node.value) + 2
    if (id(node), depth) not in known:
        pairs = isinstance(node, MappingNode)
        children = [part for pair in node.value for part in pair] if pairs else node.value
        known[id(node), depth] = 2 + sum(_measure(child, depth + 1, known) for child in children)
    return known[id(node), depth]
