"""`fbrt-bench predictions`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fbrt_bench.cli import common

if TYPE_CHECKING:
    from fbrt_bench.spec.suite import Options


def predictions(
    suite: common.OneSuite,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help=".json for COCO results, .zip for VisDrone's."
        ),
    ],
    *,
    options: "Options",
    results: common.Results = common.DEFAULT_RESULTS,
) -> None:
    """Write one row's stored predictions for other programs."""
    from fbrt_bench import api

    api.write_predictions(suite, output, options=options, results=results)
    common.finish(f"{output}\n")
