"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import gc
from typing import Annotated

import typer

import fbrt_bench
from fbrt_bench.cli import (
    check,
    clean,
    compare,
    data,
    doctor,
    export,
    init,
    listing,
    plot,
    predict,
    predictions,
    report,
    run,
    schema,
    score,
    show,
    status,
    table,
)
from fbrt_bench.cli.common import as_command

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"fbrt-bench {fbrt_bench.__version__}")
        raise typer.Exit


@app.callback()
def _main(
    _: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Benchmark and ablate real-time aerial detectors."""
    gc.set_threshold(200_000)  # at Python's own, collecting takes a quarter of a large table's time


for _function in (
    *(init.init, run.run, table.table, plot.plot, report.report, check.check, show.show),
    *(status.status, score.score, predictions.predictions, predict.predict, export.export),
    *(compare.compare, clean.clean, doctor.doctor, schema.schema),
):
    app.command()(as_command(_function))
app.command("list")(as_command(listing.list_suites))

_data = typer.Typer(help="Work with datasets.", no_args_is_help=True)
for _subcommand in (data.get, data.use, data.check):
    _data.command()(as_command(_subcommand))
app.add_typer(_data, name="data")
