"""`fbrt-bench check`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fbrt_bench.cli import common
from fbrt_bench.errors import BadInputError
from fbrt_bench.report.formats import Format, render

if TYPE_CHECKING:
    from fbrt_bench.spec.suite import Options


class Against(StrEnum):
    """The values of `--against`."""

    BASELINE = "baseline"
    PUBLISHED = "published"


def check(
    suites: common.Suites,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The figures to compare with.")
    ] = None,
    against: Annotated[
        Against, typer.Option(help="What to compare with.", case_sensitive=False)
    ] = Against.BASELINE,
    update: Annotated[bool, typer.Option("--update", help="Write the baseline.")] = False,
    retrain: Annotated[
        bool, typer.Option("--retrain", help="Train anew, as the demo profile always does.")
    ] = False,
    tolerance: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="ap=0.5 in points, or fps=10 in %. Repeatable."),
    ] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write Markdown for a pull request.")
    ] = None,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")
    ] = None,
    *,
    options: "Options",
    results: common.Results = common.DEFAULT_RESULTS,
    measure: common.Measures = None,
    device: common.Device = "auto",
    form: common.Form = Format.RICH,
) -> None:
    """Measure afresh, and fail on a regression from a baseline.

    Options that are not given are taken from the baseline. With --against published, list which
    published figures are reproduced.
    """
    from fbrt_bench import api
    from fbrt_bench.outputs import require_replaceable, write_output
    from fbrt_bench.report.gate.outputs import to_junit, to_markdown

    measures, tolerances = common.split_list(measure or ()), _tolerances(tolerance or [])
    if len(files := [p.resolve() for p in (baseline, markdown, junit) if p]) > len(set(files)):
        raise BadInputError("--baseline, --markdown and --junit each need a file of their own.")
    outputs = (
        (markdown, "a check's Markdown", to_markdown),
        (junit, "a check's JUnit XML", to_junit),
    )
    for path, kind, _ in outputs:
        if path:
            require_replaceable(path, kind)
    if against == Against.PUBLISHED:
        if baseline or update or retrain:
            raise BadInputError("--against published takes no --baseline, --update or --retrain.")
        verdicts = api.check_published(
            *suites, options=options, results=results, measures=measures, tolerances=tolerances
        )
    elif not baseline or len(suites) > 1:
        raise BadInputError("Give one suite with --baseline FILE, or use --against published.")
    else:
        verdict = api.check(
            suites[0],
            baseline,
            options=options,
            results=results,
            measures=measures,
            tolerances=tolerances,
            device=device,
            update=update,
            retrain=retrain,
        )
        if update and not verdict.updated:
            common.say(f"{baseline} is not written, since not every figure could be measured.")
        verdicts = [verdict]
    for path, kind, write in outputs:
        if path:
            write_output(path, kind, write(verdicts).encode())
    tables = [verdict.to_table() for verdict in verdicts]
    common.finish(
        to_markdown(verdicts) if form == Format.MARKDOWN else render(tables, form),
        [problem for verdict in verdicts for problem in verdict.problems],
        failed=not all(verdict.passed for verdict in verdicts),
    )


def _tolerances(assignments: list[str]) -> dict[str, float]:
    tolerances = {}
    for assignment in assignments:
        key, _, value = assignment.lower().partition("=")
        try:
            tolerances[key.strip()] = float(
                value.strip().removesuffix("%" * (key.strip() == "fps"))
            )
        except ValueError as error:
            raise BadInputError(
                f"--tolerance {assignment}: give KEY=NUMBER, as in ap=0.5."
            ) from error
    return tolerances
