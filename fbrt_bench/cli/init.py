"""`fbrt-bench init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from fbrt_bench.cli import common


def init(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A .yaml file that is not there yet.")
    ],
    data: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Your dataset. Default: generated scenes."),
    ] = None,
) -> None:
    """Write a suite to start from, and its schema for editors."""
    from fbrt_bench import api

    api.init(file, data=data)
    common.finish(f"{file}\n", notes=[f"Next: fbrt-bench run {shlex.quote(str(file))}"])
