"""`fbrt-bench doctor`."""

from typing import Annotated

import typer

from fbrt_bench.cli import common
from fbrt_bench.report.formats import Format


def doctor(
    *,
    device: Annotated[
        str, typer.Option(metavar="NAME", help="auto, cpu, mps, or a GPU's number.")
    ] = "auto",
    compiled: Annotated[
        bool, typer.Option("--compile", help="Check torch.compile too, which takes minutes.")
    ] = False,
    form: common.Form = Format.RICH,
) -> None:
    """Check that this machine computes correctly, and say how fast it is."""
    from fbrt_bench import api

    found = api.doctor(device=device, compiled=compiled)
    common.finish(found.render(form), failed=not found.passed)
