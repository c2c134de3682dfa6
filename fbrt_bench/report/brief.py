"""A table's short caption: one sentence, and then the notes that guard against a misreading."""

from collections.abc import Sequence
from dataclasses import replace

from fbrt_bench.report import captions, condition_text
from fbrt_bench.report.captions import SharedFacts
from fbrt_bench.report.conditions import TrainingConditions
from fbrt_bench.report.formats import Verdicts
from fbrt_bench.report.results import Results
from fbrt_bench.report.statistics import CONFIDENCE, Difference
from fbrt_bench.report.verdicts import explain_marks, explain_verdicts
from fbrt_bench.spec.metrics import METRICS


def write_brief(results: Results, shared: SharedFacts, verdict: Verdicts) -> list[str]:
    """Return the summary and the notes of a suite's table. Footnotes hold what rows differ in."""
    suite, key = results.suite, results.judged
    notes = [
        *_conditions(results, shared),
        *filter(None, [suite.caption]),
        *captions.about_metrics(results),
    ]
    found = results.differences()
    if key and any(found):
        notes.append(f"Δ{METRICS[key].heading} is the difference from {suite.baseline}.")
        notes += _about_verdicts(found, verdict)
    if published := shared.get("published"):
        notes.append(published[0])
    return notes + captions.about_published(results)


def describe_effects(
    results: Results, differences: Sequence[Difference | None], verdict: Verdicts
) -> list[str]:
    """Return the summary and the notes of an ablation's effects."""
    ablation = results.suite.ablation
    assert ablation
    count = len(ablation.changes)
    what = "the difference between a change's row and the row above it"
    if ablation.design == "full":
        what = (
            f"the mean difference within the {2 ** (count - 1):,} pairs of rows that differ in "
            "this change alone"
        )
    shared = captions.write_caption(results).shared
    sentences = [
        f"Each figure is {what}.",
        *filter(None, _conditions(results, shared, spread=False)),
    ]
    if verdict == Verdicts.COLUMN and any(d and d.interval for d in differences):
        sentences.append(
            f"Intervals cover the choice of seeds and of images, and hold at {CONFIDENCE:.0%} for "
            f"all {count} changes together."
        )
    return sentences + _about_verdicts(differences, verdict)


def _about_verdicts(found: Sequence[Difference | None], verdict: Verdicts) -> list[str]:
    if verdict == Verdicts.MARK:
        return explain_marks(found)
    return explain_verdicts(found) if verdict == Verdicts.COLUMN else []


def _conditions(results: Results, shared: SharedFacts, *, spread: bool = True) -> list[str]:
    """The sentence on what is measured and how, which may be empty, and then the warnings."""
    shown = {metric.measure for metric in results.metrics}
    by_topic = {topic: row.conditions for topic, (_, row) in shared.items()}
    scored = {topic: own.accuracy for topic, own in by_topic.items() if own.accuracy}
    clauses, warnings = [], []
    if "accuracy" in shown and "data" in scored:
        # Each topic has the row whose conditions are the most common ones.
        training = scored["budget"].training if "budget" in scored else None
        inference = scored["inference"].inference if "inference" in scored else None
        common = replace(scored["scoring"], training=training, inference=inference)
        budget = _describe_budget(training, results.suite.profile) if training else ""
        clauses.append(
            f"Accuracy on {condition_text.describe_data(scored['data'])}, under the "
            f"{common.protocol} protocol{budget}"
        )
        warnings = condition_text.list_caveats(common)
        if inference and not (training and training.imgsz == inference.shape.imgsz):
            warnings.append(shared["inference"][0])  # no other clause gives the image size
        warnings += _about_seeds(results) if spread else []
    if "cost" in shown and "cost" in by_topic and (cost := by_topic["cost"].cost):
        taken = condition_text.describe_input(cost).removesuffix(" square")
        preposition = "of" if cost.mean_passes else "at"
        clauses.append(f"cost {preposition} {taken} with {cost.class_count} classes")
    if "speed" in shown and "speed" in by_topic and (speed := by_topic["speed"].speed):
        details = f", batch {speed.batch}" if speed.batch > 1 else ""
        details += f", for {condition_text.describe_input(speed)}" if speed.tile else ""
        runtime = f" by {speed.runtime}" if speed.runtime != "eager" else ""
        clauses.append(
            f"speed on {speed.device}{runtime} in {speed.precision}{details}, "
            f"{'without' if speed.nms == 'none' else 'with'} NMS"
        )
    warnings += filter(None, [captions.describe_overrides(results)])
    summary = "; ".join(clauses)
    return [summary and f"{summary[0].upper()}{summary[1:]}.", *dict.fromkeys(warnings)]


def _describe_budget(training: TrainingConditions, profile: str) -> str:
    epochs = condition_text.describe_epochs(training.epochs)
    return f", after {epochs} of {condition_text.describe_profile(profile)} at {training.imgsz} px"


def _about_seeds(results: Results) -> list[str]:
    counts = results.seed_counts
    if counts == {1}:
        trained = any(row.runs and row.variant.trained for row in results.rows)
        return ["Each row has one seed."] if trained else []
    count = f"{min(counts)} " if len(counts) == 1 else ""
    return [f"Accuracy is the mean ± standard deviation over {count}seeds."]
