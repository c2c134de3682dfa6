"""`fbrt-bench status`."""

from typing import TYPE_CHECKING

from fbrt_bench.cli import common
from fbrt_bench.report.formats import Format, render

if TYPE_CHECKING:
    from fbrt_bench.spec.suite import Options


def status(
    suites: common.Suites,
    *,
    options: "Options",
    results: common.Results = common.DEFAULT_RESULTS,
    form: common.Form = Format.RICH,
) -> None:
    """Show how far each run has come, and the time left."""
    from fbrt_bench import api

    common.finish(render(api.status(*suites, options=options, results=results), form))
