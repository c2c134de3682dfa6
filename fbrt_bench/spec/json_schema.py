"""The JSON Schema of suite files, for editors and for the reference page."""

import json
import re
from collections.abc import Iterable
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from fbrt_bench.spec.schema import Layer, SuiteFile, column_names
from fbrt_bench.spec.settings import Settings
from fbrt_bench.spec.slots import OPTION_HOLDERS

Schema = dict[str, Any]

# pydantic leaves a bound under its own name if it is checked after a validator.
_KEYWORDS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
}


class _WithoutTitles(GenerateJsonSchema):
    """Generates a schema without titles, which would only repeat the keys."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def suite_schema() -> Schema:
    """What one file may hold. Only `show` and `run` see how settings fit together."""
    suite, settings = (
        model.model_json_schema(schema_generator=_WithoutTitles) for model in (SuiteFile, Settings)
    )
    # A file's groups are validated once they are merged, so its own model leaves them open.
    parts, keys = suite["$defs"] | settings["$defs"], suite["properties"]
    defaults, axes = Settings().flat(), {}
    for group in Layer.model_fields:
        reference = settings["properties"][group]
        for layer in (keys, parts["SuiteRow"]["properties"], parts["Change"]["properties"]):
            described = {"description": layer[group]["description"]}
            layer[group] = {"anyOf": [reference, {"type": "null"}], **described}
        section = parts[reference["$ref"].rpartition("/")[2]]
        own = [key.removeprefix(f"{group}.") for key in OPTION_HOLDERS if key.startswith(group)]
        section |= {"patternProperties": {_option_pattern(own): {}}} if own else {}
        for name, setting in section["properties"].items():
            setting["default"] = defaults[key := f"{group}.{name}"]
            values = {"$ref": f"{reference['$ref']}/properties/{name}"}
            axes[key] = {"type": "array", "minItems": 1, "items": values}
            axes[key]["description"] = setting["description"]
    keys["matrix"] |= {"properties": axes, "additionalProperties": False}
    keys["matrix"]["patternProperties"] = {_option_pattern(OPTION_HOLDERS): {"type": "array"}}
    holders = [name for name, key in column_names().items() if key in OPTION_HOLDERS]
    option = {"type": "string", "pattern": f"{_option_pattern(holders)}|^ap[.]."}
    keys["columns"]["anyOf"][0]["items"] = {"anyOf": [{"enum": list(column_names())}, option]}
    whole = {
        "$schema": _WithoutTitles.schema_dialect,
        **suite,
        "title": "A suite of fbrt-bench",
        "description": "The rows of one table, and what they share.",
        "$defs": parts,
    }
    mended: Schema = json.loads(json.dumps(whole), object_hook=_mend)
    return mended


def _option_pattern(holders: Iterable[str]) -> str:
    """Matches the dotted keys of some settings' options."""
    return rf"^({'|'.join(holders).replace('.', '[.]')})[.]\w+$"


def _mend(node: Schema) -> Schema:
    """Give bounds their standard names, and let a choice of words accept any letter case."""
    node = {_KEYWORDS.get(key, key): value for key, value in node.items()}
    if (words := node.get("enum")) and isinstance(words[0], str):
        pattern = re.sub("[a-z]", lambda c: f"[{c[0]}{c[0].upper()}]", "|".join(words))
        any_case = {"type": "string", "pattern": f"^({pattern.replace('.', '[.]')})$"}
        node["anyOf"] = [{"enum": node.pop("enum")}, any_case]
    return node


def schema_text() -> str:
    """The schema as a file's contents."""
    return json.dumps(suite_schema(), indent=1) + "\n"
