"""The options that commands share, and how a command ends."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fbrt_bench.cli import completion
from fbrt_bench.errors import BadInputError, JobError
from fbrt_bench.report.formats import Format
from fbrt_bench.stopping import Stopped

if TYPE_CHECKING:
    from fbrt_bench.spec.suite import Options

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

SUITE_HELP = "A suite file, or a bundled suite's name."
Suites = Annotated[
    list[str], typer.Argument(metavar="SUITE", help=SUITE_HELP, autocompletion=completion.suites)
]
OneSuite = Annotated[
    str, typer.Argument(metavar="SUITE", help=SUITE_HELP, autocompletion=completion.suites)
]
Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="A weights file, or a suite with --only NAME.")
]
Profile = Annotated[
    str | None,
    typer.Option(
        "--profile",
        metavar="NAME",
        help="paper, short, fast or demo. Default: the suite's, or paper.",
        autocompletion=completion.profiles,
    ),
]
Data = Annotated[
    str | None, typer.Option("--data", metavar="PATH", help="A dataset in place of the suite's.")
]
Results = Annotated[Path, typer.Option("--results", metavar="DIR", help="The results folder.")]
Only = Annotated[
    list[str] | None,
    typer.Option(
        "--only", metavar="NAME", help="Keep this row. Repeatable.", autocompletion=completion.rows
    ),
]
Seeds = Annotated[
    str | None, typer.Option("--seeds", metavar="0,1,2", help="Seeds in place of the suite's.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="A setting for every row, such as train.epochs=100. Repeatable.",
        autocompletion=completion.settings,
    ),
]
Measures = Annotated[
    list[str] | None,
    typer.Option(
        "--measure",
        metavar="LIST",
        help="Of cost,speed,accuracy. Default: all.",
        autocompletion=completion.measures,
    ),
]
Device = Annotated[
    str,
    typer.Option(
        "--device", metavar="NAME", help="cpu, mps, cuda or GPUs' numbers. auto takes the best."
    ),
]
Runtime = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Short for --set speed.runtime=NAME.",
        autocompletion=completion.runtimes,
    ),
]
AllowCode = Annotated[
    bool, typer.Option("--allow-code", help="Run the Python files that the suite names.")
]
Form = Annotated[Format, typer.Option("--format", help="How to print.", case_sensitive=False)]
Verbose = Annotated[bool, typer.Option("--verbose", help="Give a table's whole caption.")]
SplitName = Annotated[
    str | None, typer.Option(metavar="NAME", help="Default: the one that papers report.")
]
ClassIds = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The file's class ids: from0, from1, all0, all1 or dataset."),
]
ImageIds = Annotated[
    str | None, typer.Option(metavar="name|dataset", help="What a JSON file's image_id is.")
]
DEFAULT_RESULTS = Path("results")


def _options(
    *,
    profile: Profile = None,
    data: Data = None,
    only: Only = None,
    seeds: Seeds = None,
    overrides: Overrides = None,
    allow_code: AllowCode = False,
) -> "Options":
    """The options that choose results."""
    from fbrt_bench.spec.suite import Options

    try:
        numbers = None if seeds is None else [int(seed) for seed in split_list([seeds])]
    except ValueError as error:
        raise BadInputError(f"--seeds {seeds}: give whole numbers, such as 0,1,2.") from error
    return Options(
        profile=profile,
        data=data,
        only=only or (),
        seeds=numbers,
        overrides=overrides or (),
        allow_code=allow_code,
    )


def with_runtime(options: "Options", runtime: str | None) -> "Options":
    """Add the `--set` that `--runtime` stands for to the options."""
    added = [f"speed.runtime={runtime}"] if runtime else []
    return replace(options, overrides=[*options.overrides, *added])


def split_list(values: Sequence[str]) -> list[str]:
    """Split the values of a repeatable option at their commas."""
    return [item for value in values for item in value.replace(",", " ").split()]


def is_interactive() -> bool:
    """Return whether the command runs on a terminal, where it can ask a question."""
    return sys.stdin.isatty() and sys.stderr.isatty()


def say(message: str) -> None:
    """Tell the user something that is not the result."""
    print(message, file=sys.stderr)


def finish(
    output: str, problems: Sequence[str] = (), *, notes: Sequence[str] = (), failed: bool = False
) -> None:
    """Print the result as UTF-8, then what could not be done, and set the exit status."""
    typer.echo(output.encode(), nl=False)
    for message in (*notes, *problems):
        say(message)
    if problems or failed:
        raise typer.Exit(FAILED)


def as_command(function: Callable[..., None]) -> Callable[..., None]:
    """Adapt a function for typer: expand `options` into flags, and print errors as messages."""
    parameters = dict(inspect.signature(function).parameters)
    shared = inspect.signature(_options).parameters if parameters.pop("options", None) else {}

    @functools.wraps(function)
    def command(**arguments: Any) -> None:
        try:
            if shared:
                arguments["options"] = _options(**{name: arguments.pop(name) for name in shared})
            function(**arguments)
        except (BadInputError, JobError, OSError) as error:
            say(f"Error: {error}")
            raise typer.Exit(BAD_INPUT if isinstance(error, BadInputError) else FAILED) from error
        except KeyboardInterrupt as stop:
            say("Stopped. What was finished or saved is kept.")
            raise typer.Exit(stop.status if isinstance(stop, Stopped) else INTERRUPTED) from stop

    listed = [*parameters.values(), *shared.values()]
    command.__signature__ = inspect.Signature(listed)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in listed}
    return command
