"""`fbrt-bench compare`."""

from typing import TYPE_CHECKING, Annotated

import typer

from fbrt_bench.cli import common, completion
from fbrt_bench.errors import BadInputError
from fbrt_bench.report.formats import Format

if TYPE_CHECKING:
    from fbrt_bench.spec.suite import Options


def compare(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME",
            help="A suite and two of its rows; or two files of predictions, with --data.",
            autocompletion=completion.suites,
        ),
    ],
    split: common.SplitName = None,
    group_by: Annotated[
        str, typer.Option(metavar="NAME", help="For files: resample by auto, image or prefix.")
    ] = "auto",
    class_ids: common.ClassIds = None,
    image_ids: common.ImageIds = None,
    *,
    options: "Options",
    results: common.Results = common.DEFAULT_RESULTS,
    form: common.Form = Format.RICH,
) -> None:
    """Say where the difference between two detectors comes from."""
    from fbrt_bench import api

    of_files = split or class_ids or image_ids or group_by != "auto"
    of_rows = options.profile or options.only or options.seeds or options.overrides
    if len(names) == 3 and not of_files:
        found = api.compare(*names, options=options, results=results)
    elif len(names) == 2 and options.data and not of_rows:
        numbering = {"class_ids": class_ids, "image_ids": image_ids}
        found = api.compare_files(options.data, *names, split=split, group_by=group_by, **numbering)  # type: ignore[arg-type]
    else:
        raise BadInputError(
            "Give SUITE A B, with the options that `run` had; or two files of predictions, with "
            "--data and any of --split, --group-by, --class-ids and --image-ids."
        )
    common.finish(found.render(form), notes=found.notes)
