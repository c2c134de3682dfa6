"""Validation errors in the words of a suite file."""

import json
from collections.abc import Iterable

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from fbrt_bench.errors import suggest
from fbrt_bench.spec.schema import (
    AblationPlan,
    Change,
    Limits,
    Published,
    Source,
    SuiteFile,
    SuiteRow,
)
from fbrt_bench.spec.settings import Settings
from fbrt_bench.spec.values import Frozen, cause_of

_SECTIONS: dict[str, type[Frozen]] = {
    "variants": SuiteRow,
    "published": Published,
    "source": Source,
    "budget": Limits,
    "ablation": AblationPlan,
}


def first_problem(error: ValidationError) -> ErrorDetails:
    """Choose the problem to report. An unknown key comes first, as a typo also causes others."""
    return min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")


def describe(problem: ErrorDetails) -> str:
    """Return a message with the key, what is wrong, and what to do."""
    names = [part for part in problem["loc"] if isinstance(part, str)]
    names = names[:2] if names[:1] == ["budget"] else names  # then come its unions' types
    if problem["type"] == "extra_forbidden":
        section = _SECTIONS.get(names[-2], SuiteFile) if len(names) > 1 else SuiteFile
        section = Change if names[:2] == ["ablation", "changes"] else section
        return unknown_key(names[-1], section.model_fields)
    key = ".".join(names) or "the file"
    if problem["type"] == "missing":
        named = isinstance(problem["loc"][-1], str)
        return f"'{names[-1]}' is missing. Add it." if named else f"{key} has too few values."
    cause = cause_of(problem)
    cause = cause if cause.endswith((".", "?")) else f"{cause}."
    if isinstance(problem["input"], dict):
        return f"{key}: {cause}"
    return f"{key} is {_brief(problem['input'])}: {cause}"


def unknown_key(key: str, choices: Iterable[str]) -> str:
    """Say that a key is unknown here, and where it belongs or what it misspells."""
    if homes := [known for known in Settings().flat() if known.endswith(f".{key}") or known == key]:
        group, name = homes[0].split(".")
        return f"unknown key '{key}' here. It belongs under `{group}`, as `{group}: {{{name}: …}}`."
    return f"unknown key '{key}'. {suggest(key, choices)}"


def _brief(value: object) -> str:
    """Return the start of a value as text, without formatting the whole of a huge value."""
    text = ""
    for piece in json.JSONEncoder(ensure_ascii=False, default=str, skipkeys=True).iterencode(value):
        text += piece
        if len(text) > 60:
            return f"{text[:60]}…"
    return text
