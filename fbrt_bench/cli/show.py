"""`fbrt-bench show`."""

from typing import TYPE_CHECKING

from fbrt_bench.cli import common
from fbrt_bench.report.formats import Format, render

if TYPE_CHECKING:
    from fbrt_bench.spec.suite import Options


def show(
    suite: common.OneSuite,
    *,
    options: "Options",
    results: common.Results = common.DEFAULT_RESULTS,
    form: common.Form = Format.RICH,
) -> None:
    """Expand a suite: each variant's settings, and what is stored."""
    from fbrt_bench import api

    common.finish(render(api.plan(suite, options=options, results=results), form))
