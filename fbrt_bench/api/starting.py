"""`init` and `schema`, for writing a suite."""

import json
import os
from importlib import resources
from pathlib import Path
from string import Template

from fbrt_bench.data.locate import open_dataset
from fbrt_bench.errors import BadInputError
from fbrt_bench.files import PathLike, write_atomically
from fbrt_bench.spec.expand import data_reference
from fbrt_bench.spec.json_schema import schema_text
from fbrt_bench.spec.json_schema import suite_schema as schema
from fbrt_bench.spec.profiles import DEMO_DATA

__all__ = ["init", "schema"]

_SCHEMA_FILE = "fbrt-bench.schema.json"


def init(file: PathLike, *, data: PathLike | None = None) -> None:
    """Write a suite that runs as it is. Write the schema beside it, unless the schema exists."""
    path = Path(file).expanduser()
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise BadInputError(f"{path}: end the suite's name in .yaml.")
    if os.path.lexists(path):
        raise BadInputError(f"{path} already exists, and was not changed. Give another name.")
    named = DEMO_DATA if data is None else _as_seen_from(path, data)
    template = resources.files("fbrt_bench.spec").joinpath("starter.yaml").read_text("utf-8")
    text = Template(template).safe_substitute(
        file=_SCHEMA_FILE,
        data=json.dumps(named, ensure_ascii=False),
        profile="demo" if named == DEMO_DATA else "fast",
    )
    write_atomically(path, text.encode())
    if not os.path.lexists(beside := path.with_name(_SCHEMA_FILE)):
        write_atomically(beside, schema_text().encode())


def _as_seen_from(suite: Path, data: PathLike) -> str:
    """Return the `data` value by which the suite file finds the dataset that a command names."""
    found = data_reference(data if isinstance(data, str) else Path(data), Path())
    if isinstance(found, str):
        return found
    open_dataset(found)  # refuses what is none
    if found.is_absolute():
        return found.as_posix()
    relative = Path(os.path.relpath(found.resolve(), suite.resolve().parent)).as_posix()
    return relative if "/" in relative else f"./{relative}"  # or it might be read as a name
