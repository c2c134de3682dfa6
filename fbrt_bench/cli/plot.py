"""`fbrt-bench plot`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fbrt_bench.cli import common, completion
from fbrt_bench.errors import BadInputError

if TYPE_CHECKING:
    from fbrt_bench.spec.suite import Options


def plot(
    suites: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SUITE", help="By default, table1.", autocompletion=completion.suites
        ),
    ] = None,
    tradeoff: Annotated[
        bool, typer.Option("--tradeoff", help="AP against GFLOPs and FPS.")
    ] = False,
    curves: Annotated[bool, typer.Option("--curves", help="Learning curves.")] = False,
    pr: Annotated[bool, typer.Option("--pr", help="Precision-recall curves.")] = False,
    errors: Annotated[
        bool, typer.Option("--errors", help="The AP50 lost to each kind of error.")
    ] = False,
    confusion: Annotated[bool, typer.Option("--confusion", help="Confusion matrices.")] = False,
    stages: Annotated[bool, typer.Option("--stages", help="Cost and time by stage.")] = False,
    matches: Annotated[
        bool, typer.Option("--matches", help="Two rows' hits, misses and false alarms.")
    ] = False,
    heatmaps: Annotated[
        bool, typer.Option("--heatmaps", help="Two rows' detections and heatmaps.")
    ] = False,
    overlay: Annotated[bool, typer.Option("--overlay", help="Two rows' boxes, overlaid.")] = False,
    fig2: Annotated[bool, typer.Option("--fig2", help="The same as --tradeoff.")] = False,
    fig4: Annotated[bool, typer.Option("--fig4", help="The same as --heatmaps.")] = False,
    fig5: Annotated[bool, typer.Option("--fig5", help="The same as --overlay.")] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .png, .pdf or .svg file. Default: a PNG file of the figure's name.",
        ),
    ] = None,
    width: Annotated[
        float, typer.Option(metavar="N", help="In columns of a two-column paper.")
    ] = 2,
    caption: Annotated[
        str | None,
        typer.Option(
            metavar="tex|txt",
            help="Write the title and note to NAME.caption.tex or .txt, and not in the figure.",
        ),
    ] = None,
    x: Annotated[
        list[str] | None,
        typer.Option(
            "--x", metavar="METRICS", help="--tradeoff: a panel for each. Default: gflops,fps."
        ),
    ] = None,
    y: Annotated[str, typer.Option("--y", metavar="METRIC", help="--tradeoff: upwards.")] = "ap",
    size: Annotated[str, typer.Option(metavar="METRIC", help="--tradeoff: the radius.")] = "gflops",
    pareto: Annotated[bool, typer.Option(help="--tradeoff: the Pareto front.")] = True,
    variant: Annotated[
        str | None, typer.Option(metavar="NAME", help="On images: the row beside the baseline.")
    ] = None,
    image: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="On images: an image. Repeatable.")
    ] = None,
    conf: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1,
            help="On images: the least score of a box. Default: 0.25, or the best for F1.",
        ),
    ] = None,
    *,
    options: "Options",
    results: common.Results = common.DEFAULT_RESULTS,
) -> None:
    """Draw figures from stored results."""
    from fbrt_bench import api
    from fbrt_bench.report.figures.points import Scales

    flags = {"tradeoff": tradeoff, "curves": curves, "pr": pr, "errors": errors}
    flags |= {"confusion": confusion, "stages": stages, "matches": matches, "heatmaps": heatmaps}
    flags |= {"overlay": overlay, "fig2": fig2, "fig4": fig4, "fig5": fig5}
    figures = [figure for figure, wanted in flags.items() if wanted]
    if not figures:
        raise BadInputError(f"Say which figure to draw: --{', --'.join(flags)}.")
    if output and len(figures) > 1:
        raise BadInputError("-o names the file of one figure. Draw them one at a time.")
    for figure in figures:
        drawing = api.plot(
            *suites or (),
            figure=figure,
            output=(path := output or Path(f"{figure}.png")),
            options=options,
            results=results,
            width=width,
            caption=caption,
            x=[key.lower() for key in common.split_list(x or ())] or Scales().x,
            y=y.lower(),
            size=size.lower(),
            pareto=pareto,
            variant=variant,
            images=image or (),
            conf=conf,
        )
        common.finish(f"{path}\n", notes=[drawing.note])
