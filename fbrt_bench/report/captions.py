"""Captions for the facts that all rows share, and footnotes for the rows that differ."""

import statistics
import string
from collections.abc import Collection
from typing import NamedTuple

from fbrt_bench.errors import suggest
from fbrt_bench.report import condition_text
from fbrt_bench.report.condition_text import format_assignments
from fbrt_bench.report.conditions import AccuracyConditions
from fbrt_bench.report.notes import origin_notes
from fbrt_bench.report.results import Results, RowResult
from fbrt_bench.report.statistics import CONFIDENCE
from fbrt_bench.report.verdicts import explain_verdicts
from fbrt_bench.spec.metrics import (
    ACCURACY,
    AT_BEST_F1,
    CLASS_AP,
    METRICS,
    Measure,
    Metric,
    protocols_with,
)

SharedFacts = dict[str, tuple[str, RowResult]]
"""By topic: the commonest sentence, and a row that it is true of."""


class Caption(NamedTuple):
    """A table's caption and footnotes."""

    text: str
    footnotes: dict[str, str]
    """Text by mark."""
    marks: dict[str, str]
    """Mark by row name."""
    shared: SharedFacts


def speed_heading(heading: str, rows: Collection[RowResult]) -> str:
    """A speed column's heading, which says so if the device is a CPU."""
    on_cpu = any(row.speed and row.speed.provenance.device.kind == "cpu" for row in rows)
    return f"CPU {heading.replace('Peak', 'peak')}" if on_cpu else heading


def describe_overrides(results: Results) -> str:
    """A sentence on `--set`, if it was given."""
    overrides = results.suite.overrides
    return f"Overrides: {', '.join(overrides)}." if overrides else ""


def write_caption(results: Results) -> Caption:
    """Put each fact's commonest form in the caption, and mark the rows that depart from it."""
    facts = [(_facts(row, results), row) for row in results.rows]
    shared = _commonest(facts)
    timed = any(metric.measure == "speed" for metric in results.metrics)
    footnotes: dict[str, str] = {}
    marks = {}
    for told, row in facts:
        own = {topic: text for topic, text in told.items() if text != shared[topic][0]}
        if "recipe" in own:
            own["recipe"] = _recipe_beside(row, shared["recipe"][1]) or own["recipe"]
        if note := " ".join([*origin_notes(row, timed=timed), *own.values()]):
            marks[row.variant.name] = footnotes.setdefault(note, _mark(len(footnotes)))
    suite = results.suite
    sentences = [
        *filter(None, [suite.caption]),
        *(text for text, _ in shared.values()),
        *filter(None, [describe_overrides(results)]),
        *_about_columns(results),
        *about_published(results),
    ]
    return Caption(
        " ".join(sentences), {mark: note for note, mark in footnotes.items()}, marks, shared
    )


_TOLD_APART = ("split", "holdout", "imgsz", "crop", "epochs", "precision", "checkpoint")
_TOPICS = ("data", "scoring", "inference", "budget", "recipe", "cost", "speed", "published")


def _recipe_beside(row: RowResult, usual: RowResult) -> str:
    """Only the settings in which a row's recipe departs from the table's."""
    theirs = usual.settings_in_effect
    differing = {
        name: value
        for key, value in row.settings_in_effect.items()
        if (name := key.removeprefix("train.")) != key and name not in _TOLD_APART
        if key not in theirs or theirs[key] != value
    }
    return f"Its recipe has {format_assignments(differing)}." if differing else ""


def _commonest(facts: list[tuple[dict[str, str], RowResult]]) -> SharedFacts:
    shared = {}
    for topic in _TOPICS:
        if forms := [(told[topic], row) for told, row in facts if topic in told]:
            commonest = statistics.mode(text for text, _ in forms)
            shared[topic] = next(form for form in forms if form[0] == commonest)
    return shared


def _facts(row: RowResult, results: Results) -> dict[str, str]:
    conditions = row.conditions
    facts = (
        _accuracy_facts(row, conditions.accuracy, results.suite.profile)
        if conditions.accuracy
        else {}
    )
    if conditions.cost:
        facts["cost"] = condition_text.describe_cost(conditions.cost)
    if conditions.speed:
        method = condition_text.describe_speed(conditions.speed)
        facts["speed"] = f"{speed_heading('FPS', [row])}: {method}."
    shown = row.published.keys() & set(ACCURACY) & set(results.columns)
    if (published := row.variant.published) and shown and results.shows_published_accuracy:
        facts["published"] = (
            f"Published AP compares only with AP under the {published.protocol} protocol."
        )
    return facts


def _accuracy_facts(row: RowResult, accuracy: AccuracyConditions, profile: str) -> dict[str, str]:
    settings, training = row.variant.settings, accuracy.training
    facts = {
        "data": f"Accuracy: {condition_text.describe_data(accuracy)}.",
        "scoring": condition_text.describe_scoring(accuracy),
    }
    if accuracy.inference:
        facts["inference"] = condition_text.describe_inference(accuracy.inference)
    if training:
        facts["budget"] = condition_text.describe_training(training, profile)
        if training.is_scored_on_training_images:
            facts["data"] += f" {condition_text.LEAK}"
    if training and not settings.model.has_library_recipe:
        others = settings.train.reset(*_TOLD_APART).shown()
        names = "batch", "head_bias", "zoom", "warmup_epochs"
        others |= {name: training.resolved[name] for name in names if name in training.resolved}
        departures = f" but for {format_assignments(others)}" if others else ""
        facts["recipe"] = f"The recipe is otherwise FBRT-YOLO's{departures}."
    return facts


def _mark(index: int) -> str:
    before, letter = divmod(index, 26)
    return (_mark(before - 1) if before else "") + string.ascii_lowercase[letter]


def _about_columns(results: Results) -> list[str]:
    sentences = []
    if any(len(row.runs) > 1 for row in results.rows):
        sentences.append("Accuracy is the mean ± standard deviation over seeds.")
    sentences += about_metrics(results)
    key = results.judged
    found = list(filter(None, results.differences()))
    if not (key and found and results.baseline):
        return sentences
    sentences.append(f"Δ{METRICS[key].heading} is the difference from {results.suite.baseline}.")
    if (curves := results.baseline.runs[0].curves) and any(d.interval for d in found):
        sentences.append(
            "Its interval covers the choice of seeds (Student's t) and of images (a paired "
            f"bootstrap by {curves.unit}, of which there are {curves.units:,})."
        )
        if (count := results.comparisons) > 1:
            sentences.append(
                f"Intervals and verdicts hold at {CONFIDENCE:.0%} for all {count:,} comparisons "
                "together (Bonferroni)."
            )
    if any(difference.verdict == "not resampled" for difference in found):
        sentences.append("For the missing intervals, `run` again with one eval.group_by.")
    return sentences + explain_verdicts(found)


def about_metrics(results: Results) -> list[str]:
    """Return what the shown metrics need said: their threshold, and why one is empty."""
    scored, sentences = [row for row in results.rows if row.runs], []
    if scored and set(results.columns) & set(AT_BEST_F1):
        sentences.append(
            "Precision, recall and F1 are means over the classes, of the boxes that reach the "
            "score with the best F1 on these images."
        )
    for metric in (m for m in results.metrics if m.measure == "accuracy"):
        for row in (row for row in scored if row.value(metric.key) is None):
            sentences += _why_empty(metric, row)
    return list(dict.fromkeys(sentences))


def _why_empty(metric: Metric, row: RowResult) -> list[str]:
    if metric.key.startswith(CLASS_AP):
        name, classes = metric.key.removeprefix(CLASS_AP), row.by_class()
        if not classes or name.casefold() in map(str.casefold, classes):
            return [] if classes else [f"The {row.protocol} protocol has no classes."]
        return [f"There is no class '{name}'. {suggest(name, classes)}"]
    if row.protocol not in (having := protocols_with(metric.key)):
        return [
            f"The {row.protocol} protocol has no {metric.heading}; "
            f"set eval.protocol to {' or '.join(having)}."
        ]
    earlier = any(metric.key not in run.scores[row.protocol].values for run in row.runs)
    return (
        ["An earlier version stored no precision, recall or F1; `run` adds them."]
        if earlier
        else []
    )


def about_published(results: Results) -> list[str]:
    """Return the source of any published figures, and why some are left out."""
    source, shown = results.suite.source, set(results.columns)
    present: set[Measure] = {
        METRICS[key].measure for row in results.rows for key in row.published if key in shown
    }
    if not present:
        return []
    sentences = [f"Published figures: {source.citation}."] if source.citation else []
    keys = shown & METRICS.keys()
    if any(results.delta_published(row, key) is not None for row in results.rows for key in keys):
        sentences.append("Δ publ. is the measured figure less the published one.")
    if "accuracy" in present and not results.shows_published_accuracy:
        sentences.append("Published AP is left out, since this is not its data and recipe.")
    return sentences
