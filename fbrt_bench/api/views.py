"""Gathering what the figures of images show: stored boxes, the dataset's images, and heatmaps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fbrt_bench.api.stored import detections_of, scored_split, two_rows
from fbrt_bench.data.cache import scale_image
from fbrt_bench.data.split import Floats, Pixels, Split
from fbrt_bench.errors import BadInputError
from fbrt_bench.predictions.ids import UNLABELLED, image_finder
from fbrt_bench.report.figures import basis
from fbrt_bench.report.figures.canvas import Drawing, Page
from fbrt_bench.report.figures.matches import MatchedScene, Outcome, draw_matches
from fbrt_bench.report.figures.views import Scene, Scenes, View, draw_fig4, draw_fig5
from fbrt_bench.report.results import Results, RowResult
from fbrt_bench.scoring.errors import Matching
from fbrt_bench.store.folder import Store

_USUAL_SCORE = 0.25
_MOST_DIFFERENT = 3


@dataclass(frozen=True, kw_only=True)
class Choice:
    """What a figure of images shows."""

    variant: str | None = None
    """The row to set beside the baseline; by default the last one."""
    images: Sequence[str] = ()
    """File names, in place of the figure's own choice."""
    conf: float | None = None
    """The least score of a box that is drawn, in place of the figure's own."""


def boxes_on_images(results: Results, store: Store, choice: Choice, *, heatmaps: bool) -> Drawing:
    """Figs. 4 and 5: two rows' first seeds on some images of the split that they were scored on."""
    rows = two_rows(results, choice.variant)
    about, split = basis.describe_accuracy([results], rows), scored_split(results, rows[0])[1]
    shown = [_index(split, name) for name in choice.images] or split.spread(3 if heatmaps else 4)
    pixels, least = _read(split, shown), _USUAL_SCORE if choice.conf is None else choice.conf
    views = []
    for row in rows:
        found = detections_of(row, row.runs[0], split, store)
        found = found.take((found.score >= least) & (found.label >= 0))
        heat = _heatmaps(row, split, pixels) if heatmaps else [None] * len(shown)
        views.append(
            [View(found.take(found.image == i), h) for i, h in zip(shown, heat, strict=True)]
        )
    notes = [about, f"Boxes that score {least:g} or more{_of_seeds(rows)}."]
    if not choice.images:
        notes.append("The images are spread evenly over the split, not chosen.")
    if heatmaps:
        notes.append(
            "Heatmaps are LayerCAM on the maps that feed the head, each scaled to its own maximum."
        )
    scenes = Scenes(
        names=(rows[0].variant.name, rows[1].variant.name),
        classes=split.classes,
        scenes=[
            Scene(split.stems[i], p, (a, b))
            for i, p, a, b in zip(shown, pixels, *views, strict=True)
        ],
    )
    page = Page(results.suite.title, basis.sentences(*notes))
    return Drawing(page, partial(draw_fig4 if heatmaps else draw_fig5, scenes))


def matches_on_images(results: Results, store: Store, choice: Choice) -> Drawing:
    """Two rows' first seeds against the labels, by default where they differ most."""
    rows = two_rows(results, choice.variant)
    about, split = basis.describe_accuracy([results], rows), scored_split(results, rows[0])[1]
    matchings, scores = {}, []
    for row in rows:
        found, coco = detections_of(row, row.runs[0], split, store), row.runs[0].scores.get("coco")
        if not (coco and coco.max_dets):
            raise BadInputError(
                f"Hits need classes, and the boxes of {row.variant.name} have none."
            )
        least = next(s for s in (choice.conf, coco.threshold, _USUAL_SCORE) if s is not None)
        matchings[row.variant.name] = Matching.of(split, found, coco.max_dets).above(least)
        scores.append(f"{least:.3g} for {row.variant.name}")
    first, second = (matching.mistakes_by_image() for matching in matchings.values())
    most = np.argsort(-abs(first - second), kind="stable")[:_MOST_DIFFERENT].tolist()
    shown = [_index(split, name) for name in choice.images] or most
    scenes = [
        MatchedScene(
            split.stems[i], pixels, {n: Outcome.of(own, i) for n, own in matchings.items()}
        )
        for i, pixels in zip(shown, _read(split, shown), strict=True)
    ]
    at_best = choice.conf is None and all(
        row.runs[0].scores["coco"].threshold is not None for row in rows
    )
    note = basis.sentences(
        about,
        f"Boxes{_of_seeds(rows)} count from a score of {' and '.join(scores)}"
        f"{', where F1 is best' if at_best else ''}.",
        "A hit has an object's class, and an IoU of 0.5 with it.",
        ""
        if choice.images
        else "These are the images on which the two differ most, and not typical ones.",
        "An inset enlarges the white frame, where they differ most.",
    )
    return Drawing(Page(results.suite.title, note), partial(draw_matches, scenes))


def _of_seeds(rows: Sequence[RowResult]) -> str:
    seeds = dict.fromkeys(str(row.runs[0].seed) for row in rows if row.runs[0].seed is not None)
    return f" of seed {' and '.join(seeds)}" if seeds else ""


def _read(split: Split, shown: Sequence[int]) -> list[Pixels]:
    if not (shown and split.pictures.sizes[list(shown)].all()):
        raise BadInputError(f"This figure needs the images of {split.name}. Add them.")
    return [split.pictures.read(index) for index in shown]


def _index(split: Split, name: str) -> int:
    if (index := image_finder(split)(name)) is not None and index != UNLABELLED:
        return index
    raise BadInputError(f"--image {name}: {split.name} has no such image. One is {split.stems[0]}.")


def _heatmaps(row: RowResult, split: Split, images: list[Pixels]) -> list[Floats]:
    weights, settings = row.runs[0].weights, row.variant.settings
    if not (weights and weights.exists()):
        raise BadInputError(
            f"A heatmap needs weights, and those of {row.variant.name} are not here. Use --matches."
        )
    from fbrt_bench.detectors import Network
    from fbrt_bench.detectors.rows import load_row
    from fbrt_bench.inference.heatmap import heatmap
    from fbrt_bench.models.patches import Patches

    with Patches().recorded(settings.model):  # so that the other row is not run with them
        loaded = None if settings.model.library else load_row(row.variant, weights, split.classes)
        if not (loaded and isinstance(network := loaded.detector, Network)):
            raise BadInputError(
                f"A heatmap needs our neck and head, which {row.variant.name} lacks. Use --matches."
            )
        return [heatmap(network, scale_image(image, settings.eval_imgsz)) for image in images]
