"""Shell completion of arguments. The shell offers files if a function returns nothing."""

from contextlib import suppress
from pathlib import Path

import typer

from fbrt_bench.errors import BadInputError


def suites(incomplete: str) -> list[str]:
    """Bundled suites and suite files here. A path into a folder is left to the shell."""
    from fbrt_bench.spec.document import bundled_suites

    files = [path.name for path in Path().glob("[!.]*") if path.suffix in (".yaml", ".yml")]
    return [] if "/" in incomplete else [*bundled_suites(), *sorted(files)]


def rows(ctx: typer.Context) -> list[str]:
    """The rows of the suites that are already on the line."""
    from fbrt_bench.spec.expand import load_suite
    from fbrt_bench.spec.suite import Options

    names = []
    for suite in filter(
        None, [*(ctx.params.get("suites") or ()), ctx.params.get("suite"), *ctx.args]
    ):
        with suppress(BadInputError):
            names += [variant.name for variant in load_suite(suite, Options()).variants]
    return names


def settings() -> list[str]:
    """The keys of `--set`."""
    from fbrt_bench.spec.settings import Settings

    return [f"{key}=" for key in Settings().flat()]


def profiles() -> list[str]:
    """The values of `--profile`."""
    from fbrt_bench.spec.profiles import PROFILES

    return list(PROFILES)


def runtimes() -> list[str]:
    """The values of `--runtime`."""
    from fbrt_bench.spec.runtimes import RUNTIMES

    return list(RUNTIMES)


def measures() -> list[str]:
    """The values of `--measure`."""
    from fbrt_bench.spec.metrics import MEASURES

    return list(MEASURES)
