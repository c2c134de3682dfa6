"""Precision, recall and F1, at the one threshold on the score that gives the best F1."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fbrt_bench.data.split import NO_CLASS, Floats, Ints, Split
from fbrt_bench.scoring.bootstrap import Bootstrap, Outcomes
from fbrt_bench.scoring.curves import Score

KEYS = ("precision", "recall", "f1")


def with_operating_point(score: Score, split: Split, bootstrap: Bootstrap) -> Score:
    """Add the three figures to the score that filled a bootstrap, and their resamples to that.

    Each is a mean over the classes that have objects. Resamples keep the whole split's threshold.
    """
    classes = bootstrap.outcomes
    if not classes:
        return replace(score, values=score.values | dict.fromkeys(KEYS))
    # Lowering the threshold helps only by taking in a hit, so the best one is a hit's score.
    thresholds = np.unique(np.concatenate([own.hit_scores for own in classes.values()]))[::-1]
    totals = np.sum([_at(own, thresholds)[2] for own in classes.values()], axis=0)
    best = float(thresholds[totals.argmax()]) if len(thresholds) else None
    chosen = np.array([np.inf if best is None else best])
    figures = {label: 100 * _at(own, chosen)[:, 0] for label, own in classes.items()}
    if bootstrap.draws:
        for own in classes.values():
            _resample(own, chosen[0], bootstrap.draws.count, bootstrap)

    def named(values: Floats | None) -> dict[str, float | None]:
        return dict(zip(KEYS, [None] * 3 if values is None else values.tolist(), strict=True))

    labels = {name: label for label, name in enumerate(split.classes)}
    return Score(
        score.values | named(np.mean(list(figures.values()), axis=0)),
        {k: v | named(figures.get(labels.get(k, NO_CLASS))) for k, v in score.classes.items()},
        threshold=best,
    )


def _at(own: Outcomes, thresholds: Floats) -> Floats:
    """(3, thresholds): a class's figures from the detections that score each threshold or more."""
    hits, alarms = (
        len(scores) - np.searchsorted(np.sort(scores), thresholds)
        for scores in (own.hit_scores, own.alarm_scores)
    )
    return _figures(hits, alarms, np.array(len(own.object_images)))


def _figures(hits: np.ndarray, alarms: np.ndarray, objects: np.ndarray) -> Floats:
    """A class with no detection has a precision of 0."""
    found = hits + alarms
    return np.array(
        [hits / found.clip(1), hits / objects.clip(1), 2 * hits / (found + objects).clip(1)]
    )


def _resample(
    own: Outcomes, threshold: float, count: Callable[[Ints], Floats], bootstrap: Bootstrap
) -> None:
    hits = count(own.hit_images[own.hit_scores >= threshold])
    alarms = count(own.alarm_images[own.alarm_scores >= threshold])
    objects = count(own.object_images)
    for key, values in zip(KEYS, _figures(hits, alarms, objects), strict=True):
        bootstrap.add_metric(key, values, (objects > 0).astype(np.float64))
