"""`fbrt-bench data`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fbrt_bench.cli import common
from fbrt_bench.errors import BadInputError, JobError, suggest
from fbrt_bench.report.formats import Format, render

if TYPE_CHECKING:
    from fbrt_bench.spec.suite import Options

_FETCHABLE = "visdrone"


def get(
    name: Annotated[str, typer.Argument(metavar="NAME", help="visdrone, uavdt or aitod.")],
    to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Put it here, and remember the place.")
    ] = None,
) -> None:
    """Download a dataset and print its folder, or say how to fetch it."""
    from fbrt_bench.data import download, known, locate

    if (name := name.lower()) not in known.KNOWN:
        raise BadInputError(f"There is no dataset '{name}'. {suggest(name, known.KNOWN)}")
    usual = locate.download_folder if name == _FETCHABLE else locate.location_of
    folder = to.expanduser() if to else usual(name)
    if name == _FETCHABLE:
        _download(folder)
    elif to or not locate.open_dataset(name).readers:
        advice = download.BY_HAND[name].format(folder=folder)
        raise JobError(f"{advice} To use another folder, give `fbrt-bench data use FOLDER`.")
    common.finish(f"{folder}\n")


def use(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="A copy of VisDrone, UAVDT or AI-TOD.")
    ],
) -> None:
    """Remember where a dataset is, so that suites find it by name."""
    from fbrt_bench import api

    common.say(f"`data: {api.use_data(path)}` now means {path.resolve()}.")


def check(
    data: Annotated[str, typer.Argument(metavar="PATH", help="A dataset's name, folder or file.")],
    split: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this split. Repeatable.")
    ] = None,
    imgsz: Annotated[
        int, typer.Option(min=32, help="The training size at which to count too-small boxes.")
    ] = 640,
    sheet: Annotated[
        Path | None,
        typer.Option("--contact-sheet", "-o", metavar="FILE", help="Draw some labelled images."),
    ] = None,
    form: common.Form = Format.RICH,
) -> None:
    """Validate a dataset and print its statistics."""
    from fbrt_bench import api

    report = api.check_data(data, splits=split or (), imgsz=imgsz, contact_sheet=sheet)
    common.finish(render([report.to_table()], form), failed=bool(report.errors))


def offer_downloads(suites: Sequence[str], options: "Options") -> None:
    """On a terminal, offer to fetch a dataset that suites name and this machine lacks."""
    if not common.is_interactive():
        return
    from fbrt_bench import api
    from fbrt_bench.data.download import TERMS
    from fbrt_bench.data.locate import download_folder, open_dataset

    named = {suite.data for suite in api.load(*suites, options=options) if suite.runnable}
    if _FETCHABLE not in named or open_dataset(_FETCHABLE).readers:
        return
    if typer.confirm(f"{TERMS}\nIt is not on this machine. Download it now?", err=True):
        try:
            _download(download_folder(_FETCHABLE))
        except JobError as error:
            common.say(str(error))


def _download(root: Path) -> None:
    from rich.console import Console

    from fbrt_bench.data import download, locate
    from fbrt_bench.progress import Display

    if archives := download.missing_archives(root):
        sizes = [archive.size for archive in archives if archive.size]
        amount = f"{sum(sizes) / 1e6:,.0f} MB" if len(sizes) == len(archives) else "it"
        common.say(f"{download.TERMS}\nDownloading {amount} to {root}.")
    display = Display(Console(stderr=True), "")
    with display.shown():
        for archive in archives:
            display.begin(f"downloading {archive.split}", archive.size)
            download.fetch(archive, root, display.reach)
    locate.remember_location(_FETCHABLE, root)
