"""`fbrt-bench report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fbrt_bench.cli import common

if TYPE_CHECKING:
    from fbrt_bench.spec.suite import Options


def report(
    suites: common.Suites,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="An .html file.")
    ] = Path("report.html"),
    images: Annotated[
        bool,
        typer.Option(help="Whether to include the figures that show the dataset's images."),
    ] = True,
    *,
    options: "Options",
    results: common.Results = common.DEFAULT_RESULTS,
) -> None:
    """Write tables, figures and provenance as one HTML page."""
    from fbrt_bench import api

    absent = api.report(*suites, output=output, options=options, results=results, images=images)
    common.finish(f"{output}\n", notes=[f"Not shown. {why}" for why in absent])
