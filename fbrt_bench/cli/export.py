"""`fbrt-bench export`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fbrt_bench.cli import common

if TYPE_CHECKING:
    from fbrt_bench.spec.suite import Options


def export(
    model: common.Model,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="An .onnx file.")
    ] = Path("model.onnx"),
    size: Annotated[
        str | None, typer.Option(metavar="WIDTHxHEIGHT", help="Default: the model's square.")
    ] = None,
    batch: Annotated[int, typer.Option(min=1, max=256, help="Images in one input.")] = 1,
    precision: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="fp32, fp16, or int8, which needs training images. "
            "Default: the model's speed.precision.",
        ),
    ] = None,
    dynamic: Annotated[bool, typer.Option("--dynamic", help="Take any batch and size.")] = False,
    *,
    options: "Options",
    results: common.Results = common.DEFAULT_RESULTS,
) -> None:
    """Write a model as ONNX, after checking it against torch."""
    from fbrt_bench import api

    sides = (
        None
        if size is None
        else [int(s) if s.strip().isdecimal() else 0 for s in re.split("[xX×]", size)]
    )
    shape, score, pixels = api.export(
        model,
        output,
        options=options,
        results=results,
        size=sides,
        batch=batch,
        precision=precision and precision.lower(),
        dynamic=dynamic,
    )
    taken = f"any shape, checked at {shape}" if dynamic else shape
    apart = f"scores differ by {score:.1g} and boxes by {pixels:.2g} px"
    note = f"Input {taken}. Against torch, {apart}."
    common.finish(f"{output}\n", notes=[note])
