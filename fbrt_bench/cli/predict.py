"""`fbrt-bench predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fbrt_bench.cli import common
from fbrt_bench.report.formats import Format, render

if TYPE_CHECKING:
    from fbrt_bench.spec.suite import Options


def predict(
    model: common.Model,
    sources: Annotated[
        list[Path], typer.Argument(metavar="IMAGE", help="Images, videos or folders.")
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="For the boxes and pictures.")
    ] = Path("predicted"),
    conf: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="The score that a box must exceed. Default: 0.25."),
    ] = None,
    draw: Annotated[bool, typer.Option(help="Whether to write pictures.")] = True,
    *,
    options: "Options",
    results: common.Results = common.DEFAULT_RESULTS,
    device: common.Device = "auto",
    runtime: common.Runtime = None,
    form: common.Form = Format.RICH,
) -> None:
    """Detect on images and videos, and write the boxes and drawn pictures."""
    from fbrt_bench import api

    options = common.with_runtime(options, runtime)
    predicted = api.predict(
        model,
        *sources,
        output=output,
        options=options,
        results=results,
        conf=conf,
        draw=draw,
        device=device,
    )
    common.finish(
        render([predicted.to_table()], form), predicted.problems, notes=[f"Written to {output}."]
    )
