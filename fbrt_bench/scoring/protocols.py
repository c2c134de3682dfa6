"""The protocols by name, where each applies, and the caps that they use."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fbrt_bench.data.known import AITOD, KNOWN
from fbrt_bench.data.split import Dataset, Split
from fbrt_bench.errors import BadInputError, suggest
from fbrt_bench.scoring import coco, uavdt, ultralytics, visdrone, yolov8
from fbrt_bench.scoring.bootstrap import Bootstrap
from fbrt_bench.scoring.curves import Score
from fbrt_bench.scoring.detections import Detections
from fbrt_bench.scoring.operating_point import with_operating_point
from fbrt_bench.spec.settings import EvalSettings

_NEED_ORIGINALS = ("visdrone", "uavdt")


class Scorer(NamedTuple):
    """A protocol with its options chosen."""

    score: Callable[[Split, Detections, Bootstrap | None], Score]
    max_dets: int | None
    evaluator: str = ""
    """Goes into the scores' key, to tell ways of computing them apart."""

    def score_fully(self, split: Split, detections: Detections, bootstrap: Bootstrap) -> Score:
        """Score with precision, recall and F1 as well."""
        return with_operating_point(self.score(split, detections, bootstrap), split, bootstrap)


def scorers(
    dataset: Dataset,
    split: Split,
    settings: EvalSettings,
    required: Sequence[str] = (),
    *,
    classless: bool = False,
) -> dict[str, Scorer]:
    """The `required` protocols, each refused if it does not apply, and all others that do."""

    def like_coco(cap: int | None, sizes: coco.Sizes) -> Scorer:
        assert cap
        score = partial(coco.score, max_dets=cap, evaluator=settings.evaluator, sizes=sizes)
        return Scorer(score, cap, settings.evaluator)

    known = {
        "coco": like_coco(settings.max_dets or _usual_cap(dataset, split), coco.COCO_SIZES),
        "visdrone": Scorer(visdrone.score, visdrone.MAX_DETS),
        "aitod": like_coco(AITOD.max_dets, coco.AITOD_SIZES),
        "uavdt": Scorer(uavdt.score, None),
        "yolov8": Scorer(yolov8.score, yolov8.MAX_DETS, "unique" if split.repeated.any() else ""),
        "ultralytics": Scorer(ultralytics.score, ultralytics.get_max_dets(split)),
    }
    for name in required:
        if name not in known:
            raise BadInputError(f"There is no protocol '{name}'. {suggest(name, known)}")
        if name in _NEED_ORIGINALS and name not in dataset.protocols:
            raise BadInputError(
                f"The {name} protocol needs {KNOWN[name].title} in its original layout, with its "
                f"ignored regions, and the data is {dataset.title}. "
                f"Give the original, or use {' or '.join(dataset.protocols)}."
            )
        if classless and name != "uavdt":
            raise BadInputError(
                f"The {name} protocol needs classes, and detections in the UAVDT toolkit's form "
                "have none. Use the uavdt protocol, or give COCO results."
            )
    names = {"uavdt"} if classless else {*dataset.protocols, *required}
    return {name: scorer for name, scorer in known.items() if name in names}


def detections_to_keep(dataset: Dataset, split: Split, settings: EvalSettings) -> int:
    """Return how many detections to keep for an image. A lower cap needs no new predictions."""
    # The cap of `ultralytics` follows the data, and counts only if it is the row's protocol.
    caps = [
        scorer.max_dets or 0
        for name, scorer in scorers(dataset, split, settings, [settings.protocol]).items()
        if name != "ultralytics" or name == settings.protocol
    ]
    return max(_usual_cap(dataset, split), *caps)


def _usual_cap(dataset: Dataset, split: Split) -> int:
    """Return the dataset's customary cap, or else the most objects of one class in one image."""
    if dataset.max_dets:
        return dataset.max_dets
    groups = split.objects.image * len(split.classes) + split.objects.label
    return int(np.unique(groups, return_counts=True)[1].max(initial=100))
