"""A confusion matrix, kept as its filled cells because a dataset may have a thousand classes."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fbrt_bench.data.split import Ints


class Confusion(NamedTuple):
    """Counts of true classes by predicted ones. The class after the last stands for nothing."""

    classes: Sequence[str]
    cells: Sequence[tuple[int, int, int]]
    """A true class, a predicted class and a count. Cells at one place add up."""

    @classmethod
    def of(cls, classes: Sequence[str], true: Ints, predicted: Ints) -> "Confusion":
        """Count pairs of classes."""
        counts = Counter(zip(true.tolist(), predicted.tolist(), strict=True))
        return cls(classes, [(*pair, count) for pair, count in sorted(counts.items())])

    def matrix(self) -> Ints:
        """Return the counts, with a row for each true class."""
        matrix = np.zeros((len(self.classes) + 1,) * 2, np.int64)
        true, predicted, counts = np.array(self.cells, np.int64).reshape(-1, 3).T
        np.add.at(matrix, (true, predicted), counts)
        return matrix

    def named(self) -> list[dict[str, object]]:
        """Return the filled cells for JSON, with None for nothing."""
        names, matrix = [*self.classes, None], self.matrix()
        return [
            {"true": names[true], "predicted": names[found], "count": int(matrix[true, found])}
            for true, found in np.argwhere(matrix).tolist()
        ]
