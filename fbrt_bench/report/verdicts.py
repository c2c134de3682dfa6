"""A difference's interval and verdict, as a table writes them."""

from collections.abc import Iterable

from fbrt_bench.report.statistics import CONFIDENCE, Difference
from fbrt_bench.report.table import ABSENT, REAL, UNJUDGED
from fbrt_bench.spec.metrics import Metric

INTERVAL = f"{CONFIDENCE:.0%} interval"
_MOST_SEEDS_NAMED = 100


def format_interval(metric: Metric, difference: Difference | None) -> str:
    """Return an interval. An end that rounds to zero keeps its sign, which the verdict needs."""
    if not (difference and difference.interval):
        return ABSENT
    return f"[{', '.join(f'{end:+.{metric.decimals}f}' for end in difference.interval)}]"


def describe_verdict(difference: Difference | None) -> str:
    """Return a verdict, with what it would take to show a difference of the size seen."""
    if not difference:
        return ABSENT
    if (needed := difference.seeds_needed) is None or not difference.delta:
        return difference.verdict
    if needed == "no number":
        return f"{difference.verdict}; needs more images"
    count = f"over {_MOST_SEEDS_NAMED}" if needed > _MOST_SEEDS_NAMED else f"about {needed}"
    return f"{difference.verdict}; needs {count} seeds"


def explain_verdicts(differences: Iterable[Difference | None]) -> list[str]:
    """Return the sentences that those verdicts need."""
    if not any(d and d.delta and d.seeds_needed == "no number" for d in differences):
        return []
    return [
        "Where a verdict needs more images, no number of seeds would show so small a difference."
    ]


def mark_of(difference: Difference | None) -> str:
    """Return a verdict as a mark. One that is not distinguishable has none."""
    if not difference or difference.verdict == "not distinguishable":
        return ""
    return REAL if difference.verdict in ("better", "worse") else UNJUDGED


def explain_marks(differences: Iterable[Difference | None]) -> list[str]:
    """Return the meaning of those marks."""
    marks = {mark_of(difference) for difference in differences if difference}
    level = f"at {CONFIDENCE:.0%} over seeds and images"
    sentences = []
    if REAL in marks:
        sentences.append(f"{REAL} marks a difference that is significant {level}.")
    elif "" in marks:
        sentences.append(f"No difference is significant {level}.")
    if UNJUDGED in marks:
        sentences.append(
            f"{UNJUDGED} marks a difference that has too few seeds or images to be judged."
        )
    return sentences
