"""A detector's output on a split, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from fbrt_bench.data.split import Boxes, Floats, Ints, Mask
from fbrt_bench.files import digest, digest_bytes


@dataclass(frozen=True, kw_only=True, eq=False)
class Detections(Boxes):
    """One row a detection, in any order. NO_CLASS stands for a category that is not scored."""

    score: Floats
    classless: bool = False
    """Whether the file gave no classes at all."""

    @classmethod
    def from_images(cls, images: Sequence[tuple[np.ndarray, ...]]) -> "Detections":
        """Join a network's (xywh, score, label) of each image, at the precision that is stored."""
        xywh, score, label = (np.concatenate(column) for column in zip(*images, strict=True))
        return cls(
            xywh=xywh.astype(np.float32).astype(np.float64),
            score=score.astype(np.float32).astype(np.float64),
            label=label.astype(np.int64),
            image=np.repeat(np.arange(len(images)), [len(found[1]) for found in images]),
        )

    def take(self, rows: Mask | Ints | slice) -> Self:
        """Some of the detections."""
        return replace(super().take(rows), score=self.score[rows])

    def ranked(self, cap: int | None = None) -> "Detections":
        """By image, and each image's `cap` best by falling score; ties keep their order."""
        found = self.by_image()
        starts = found.starts(int(found.image.max(initial=0)) + 1)
        falling = (found.score[1:] <= found.score[:-1]) | (found.image[1:] > found.image[:-1])
        if falling.all():
            return found if cap is None else found.where(found.rank < cap)
        # Many short sorts stay in the cache, and so are much quicker than one of everything.
        orders = [
            start + np.argsort(-found.score[start:stop], kind="stable")[:cap]
            for start, stop in pairwise(starts.tolist())
        ]
        return found.take(np.concatenate(orders))

    @property
    def rank(self) -> Ints:
        """Return each detection's rank within its image. The detections must be `ranked`."""
        counts = np.bincount(self.image)
        return np.arange(len(self)) - (np.cumsum(counts) - counts)[self.image]

    @property
    def min_score(self) -> float | None:
        """The lowest score, or None if there are no detections."""
        return float(self.score.min()) if len(self) else None

    def where(self, kept: Mask) -> "Detections":
        """Those that pass a test, without a copy if all do."""
        return self if kept.all() else self.take(kept)

    @cached_property
    def contents(self) -> str:
        """Return a digest of the detections, which does not depend on their file's format."""
        return digest(self.digest, digest_bytes(self.score.tobytes()), self.classless)
