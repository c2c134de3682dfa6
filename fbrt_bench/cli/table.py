"""`fbrt-bench table`."""

from typing import TYPE_CHECKING, Annotated

import typer

from fbrt_bench.cli import common
from fbrt_bench.report.formats import Format, Verdicts

if TYPE_CHECKING:
    from fbrt_bench.spec.suite import Options


def table(
    suites: common.Suites,
    *,
    options: "Options",
    results: common.Results = common.DEFAULT_RESULTS,
    form: common.Form = Format.RICH,
    by_class: Annotated[bool, typer.Option("--by-class", help="AP for each class.")] = False,
    verdict: Annotated[
        Verdicts | None,
        typer.Option(
            help="How to show it. Default: a mark in LaTeX, otherwise a column.",
            case_sensitive=False,
        ),
    ] = None,
    verbose: common.Verbose = False,
) -> None:
    """Print stored results, measuring nothing."""
    from fbrt_bench import api

    report = api.table(*suites, options=options, results=results)
    common.finish(report.render(form, by_class=by_class, verdict=verdict, verbose=verbose))
    for stored in report.suites:
        if not (by_class or any(metric.measure == "accuracy" for metric in stored.metrics)):
            continue
        untried = (row for row in stored.rows if not (row.runs or row.failures or row.note))
        if lacking := [row for row in untried if not row.variant.cited]:
            common.say(
                f"{stored.suite.name}: {results} has no accuracy for {len(lacking)} of the rows "
                "under these options, data and code. Give `table` the options that `run` had, or "
                "`run` again."
            )
