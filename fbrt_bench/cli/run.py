"""`fbrt-bench run`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from fbrt_bench.cli import common
from fbrt_bench.cli.data import offer_downloads
from fbrt_bench.report.formats import Format, render

if TYPE_CHECKING:
    from fbrt_bench.spec.suite import Options


def run(
    suites: common.Suites,
    *,
    options: "Options",
    results: common.Results = common.DEFAULT_RESULTS,
    measure: common.Measures = None,
    device: common.Device = "auto",
    runtime: common.Runtime = None,
    compiled: Annotated[
        bool, typer.Option("--compile", help="Compile the training step with torch.compile.")
    ] = False,
    eager: Annotated[
        bool, typer.Option("--eager", help="Train without CUDA graphs, as for debugging.")
    ] = False,
    together: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            help="Workers on each device. Default: 1, or one for each core if trainings are small.",
        ),
    ] = None,
    executor: Annotated[str, typer.Option(metavar="NAME", help="local or slurm.")] = "local",
    slurm: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="An option of sbatch. Repeatable.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the work and estimate its time, but do nothing.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Redo stored work, training too.")] = False,
    form: common.Form = Format.RICH,
    verbose: common.Verbose = False,
) -> None:
    """Train or load each variant, measure it and print the table."""
    from fbrt_bench import api
    from fbrt_bench.spec.metrics import MEASURES

    options = common.with_runtime(options, runtime)
    measures = common.split_list(measure or list(MEASURES))
    shared: dict[str, Any] = {"options": options, "results": results, "measures": measures}
    shared |= {"device": device, "force": force, "together": together, "executor": executor}
    if dry_run:
        common.finish(render(api.plan(*suites, **shared, estimate=True), form))
        return
    if "accuracy" in measures:
        offer_downloads(suites, options)
    report = api.run(*suites, **shared, compiled=compiled, eager=eager, slurm=slurm or ())
    common.finish(report.render(form, verbose=verbose), report.problems)
