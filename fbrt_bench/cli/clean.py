"""`fbrt-bench clean`."""

from typing import Annotated

import typer

from fbrt_bench.cli import common
from fbrt_bench.report.formats import Format, render


def clean(
    results: common.Results = common.DEFAULT_RESULTS,
    caches: Annotated[bool, typer.Option(help="Whether the user's caches go too.")] = True,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Remove without asking.")] = False,
    form: common.Form = Format.RICH,
) -> None:
    """List caches and orphaned files, and offer to remove them."""
    from fbrt_bench import api

    found = api.find_leftovers(results=results, caches=caches)
    common.finish(render([found.to_table()], form))
    if not found.files:
        return
    if yes or (common.is_interactive() and typer.confirm("Remove these?", err=True)):
        found.remove()
        common.say("Removed.")
    else:
        common.say("Nothing is removed. To remove these, add --yes.")
