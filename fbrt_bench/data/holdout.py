"""Dividing a training split by flight, so that models are chosen without the reported split."""

import re
from typing import NamedTuple

import numpy as np

from fbrt_bench.data.groups import group_images
from fbrt_bench.data.split import Dataset, Split
from fbrt_bench.errors import BadInputError
from fbrt_bench.files import digest
from fbrt_bench.spec.settings import GroupBy


class Parts(NamedTuple):
    """The images that a row learns from, and those that it is scored on."""

    train: Split
    eval: Split


def hold_out(dataset: Dataset, split: Split, share: float, group_by: GroupBy) -> Parts:
    """Hold out whole groups that have about `share` of the images, chosen by names and sizes."""
    groups = group_images(dataset, split, group_by)
    sizes = np.bincount(groups.of_image).tolist()
    order = sorted(range(len(sizes)), key=lambda group: digest(groups.names[group]))
    taken, wanted = [], share * len(split)
    for group in order:
        if sizes[group] < 2 * wanted:  # with it, the part comes closer to its share
            taken.append(group)
            wanted -= sizes[group]
    held = np.isin(groups.of_image, taken or [min(order, key=sizes.__getitem__)])
    held_name = f"the {100 * share:g}% held out by {groups.unit}"
    parts = Parts(
        split.part(np.flatnonzero(~held), f"{split.name} without {held_name}"),
        split.part(np.flatnonzero(held), f"{held_name} from {split.name}"),
    )
    if not all(len(part.objects) for part in parts):
        unit = re.sub("y$", "ie", groups.unit) + "s" if len(sizes) > 1 else groups.unit
        raise BadInputError(
            f"train.holdout is {share:g}: split '{split.name}' has {len(sizes):,} "
            f"{unit}, and one of its two parts would have no "
            "objects. Hold out another share, or change eval.group_by."
        )
    return parts
