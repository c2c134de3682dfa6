"""Write the reference pages from the code: nox -s reference."""

import json
from pathlib import Path

import typer

from fbrt_bench.cli import app
from fbrt_bench.spec.json_schema import suite_schema
from fbrt_bench.spec.profiles import PROFILES

NOTICE = "<!-- Generated from the code by docs/reference/generate.py. -->"
SHARED = ("profile", "data", "only", "seeds", "overrides", "allow_code", "results")
KINDS = {
    "integer": "a whole number",
    "number": "a number",
    "string": "text",
    "boolean": "`true`, `false`",
    "object": "keys with values",
}
BOUNDS = {
    "minimum": "from",
    "exclusiveMinimum": "above",
    "maximum": "up to",
    "exclusiveMaximum": "under",
    "multipleOf": "in steps of",
}


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    cells = ([" ".join(c.split()).replace("|", "\\|") for c in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def page(title, *paragraphs):
    return "\n\n".join([f"# {title}", NOTICE, *filter(None, paragraphs)]) + "\n"


def commands(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def placeholder(parameter):
    choices = getattr(type(parameter.default), "__members__", {}).values()
    return parameter.metavar or "|".join(choices) or "N"


def options_table(parameters):
    rows = []
    for option in parameters:
        spelt = ", ".join(option.opts + option.secondary_opts)
        if option.param_type_name == "argument":
            spelt = placeholder(option)
        elif not option.is_flag:
            spelt += f" {placeholder(option)}"
        default = option.opts[0] if option.default is True else option.default
        shown = "required" if option.required else f"`{default}`" if default else ""
        rows.append([f"`{spelt}`", shown, option.help])
    return table(["argument", "default", "meaning"], rows) if rows else ""


def commands_page():
    root = typer.main.get_command(app)
    found, sections = dict(commands(root)), []
    for name, command in found.items():
        chooses = any(parameter.name == "profile" for parameter in command.params)
        own = [p for p in command.params if not (chooses and p.name in SHARED)]
        arguments = [
            ("{}" if p.required else "[{}]").format(placeholder(p) + "..." * (p.nargs < 0))
            for p in own
            if p.param_type_name == "argument"
        ]
        sections += [f"## {name}", f"`{' '.join([name, *arguments])}`", command.help]
        sections += [options_table(own), "Also the [shared options](#shared-options)." * chooses]
    summaries = [
        [f"[`{name}`](#{name.replace(' ', '-')})", command.help.partition("\n")[0]]
        for name, command in found.items()
    ]
    return page(
        "Commands and options",
        "[The guide](../guides/usage.md) has exit status, logs, completion and Python.",
        table(["command", "does"], summaries),
        "Before any command, and beside `--help`:",
        options_table(root.params),
        "## Shared options",
        "These choose results, so give the other commands the ones that `run` had.",
        options_table(p for p in found["table"].params if p.name in SHARED),
        *sections,
    )


def values(node):
    """What a key takes, in words; nothing for a spelling that its meaning covers."""
    if "$ref" in node:
        title = SECTIONS[node["$ref"].rpartition("/")[2]][0]
        return f"[see below](#{title.lower().replace(' ', '-')})"
    if "anyOf" in node:
        return "; ".join(filter(None, map(values, node["anyOf"])))
    if "const" in node:
        return f"`{node['const']}`"
    if "enum" in node:
        return (
            ", ".join(f"`{word}`" for word in node["enum"]) if len(node["enum"]) < 9 else "a name"
        )
    if "pattern" in node or "title" in node:
        return f"`{node['title']}`" if "title" in node else ""
    if (
        isinstance(node.get("additionalProperties"), dict)
        and "$ref" in node["additionalProperties"]
    ):
        return f"names, each with a mapping: {values(node['additionalProperties'])}"
    if node["type"] == "array":
        length = node.get("maxItems")
        count = f"{'' if node.get('minItems') == length else 'up to '}{length}" if length else ""
        each = values(node.get("items") or node["prefixItems"][0])
        return f"a list{count and ' of '}{count}, each: {each}"
    kind = node["type"][0] if isinstance(node["type"], list) else node["type"]
    bounds = [f"{word} {node[key]:,}" for key, word in BOUNDS.items() if key in node]
    return " ".join([KINDS.get(kind, ""), *bounds])


def as_code(value):
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def keys_table(node, prefix=""):
    rows = []
    for key, setting in node["properties"].items():
        default = "" if setting.get("default") is None else as_code(setting["default"])
        default = "required" if key in node.get("required", ()) else default
        rows.append([f"`{prefix}{key}`", values(setting), default, setting["description"]])
    return table(["key", "takes", "default", "meaning"], rows)


SECTIONS = {
    "AblationPlan": ("The ablation", "ablation."),
    "Change": ("A change", ""),
    "SuiteRow": ("A row", ""),
    "OnnxInput": ("An ONNX file", "onnx."),
    "Published": ("Published figures", "published."),
    "Source": ("Their source", "source."),
    "Limits": ("The budget", "budget."),
    "ModelSettings": ("Model settings", "model."),
    "TrainSettings": ("Train settings", "train."),
    "EvalSettings": ("Eval settings", "eval."),
    "SpeedSettings": ("Speed settings", "speed."),
}


def suite_page():
    schema, sections = suite_schema(), []
    for name, (title, prefix) in SECTIONS.items():
        sections += [f"## {title}", keys_table(schema["$defs"][name], prefix)]
    profiles = {name: profile.settings for name, profile in PROFILES.items() if profile.settings}
    replaced = [
        [f"`{key}`", *(as_code(given[key]) if key in given else "" for given in profiles.values())]
        for key in schema["properties"]["matrix"]["properties"]
        if any(key in given for given in profiles.values())
    ]
    return page(
        "Keys of a suite",
        "[Write a suite](../guides/suites.md) explains how they combine, and "
        "[Models and recipes](models.md) the network and the recipe.",
        keys_table(schema),
        *sections,
        "## What profiles replace",
        table(["key", *(f"`{name}`" for name in profiles)], replaced),
    )


PAGES = {"commands.md": commands_page, "suite-keys.md": suite_page}

if __name__ == "__main__":
    for file, write in PAGES.items():
        Path(__file__).with_name(file).write_text(write(), "utf-8")
