"""`fbrt-bench score`."""

from pathlib import Path
from typing import Annotated

import typer

from fbrt_bench.cli import common
from fbrt_bench.report.formats import Format


def score(
    data: Annotated[str, typer.Option(metavar="PATH", help="A dataset's name, folder or file.")],
    predictions: Annotated[
        Path, typer.Option(metavar="PATH", help="A folder or zip of text files, or a JSON file.")
    ],
    split: common.SplitName = None,
    protocol: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="coco, visdrone, aitod, uavdt, yolov8 or ultralytics. Repeatable. Default: all "
            "that apply.",
        ),
    ] = None,
    max_dets: Annotated[
        int | None, typer.Option(metavar="N", help="coco's cap for each image and class.")
    ] = None,
    evaluator: Annotated[
        str, typer.Option(metavar="NAME", help="builtin or pycocotools.")
    ] = "builtin",
    class_ids: common.ClassIds = None,
    image_ids: common.ImageIds = None,
    errors: Annotated[
        bool, typer.Option("--errors", help="Add the kinds of error and the confusion matrix.")
    ] = False,
    form: common.Form = Format.RICH,
) -> None:
    """Score any detector's output under each protocol."""
    from fbrt_bench import api

    report = api.score(
        data,
        predictions,
        split=split,
        protocols=common.split_list(protocol or ()),
        max_dets=max_dets,
        evaluator=evaluator,
        class_ids=class_ids,
        image_ids=image_ids,
        errors=errors,
    )
    common.finish(report.render(form), notes=report.notes)
