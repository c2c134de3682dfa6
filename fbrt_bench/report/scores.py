"""One set of predictions under several protocols, as a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fbrt_bench.report.condition_text import describe_cap, describe_score_cut, describe_split
from fbrt_bench.report.formats import Format, render
from fbrt_bench.report.table import ABSENT, Column, Displayed, Row, Table
from fbrt_bench.scoring.breakdown import Diagnostics
from fbrt_bench.scoring.curves import Score
from fbrt_bench.scoring.errors import KINDS
from fbrt_bench.spec.metrics import METRICS
from fbrt_bench.store.records import SplitFacts


@dataclass(frozen=True, kw_only=True, repr=False)
class ScoreReport(Displayed):
    """What `score` found."""

    name: str
    dataset: str
    split: SplitFacts
    detections: int
    min_score: float | None = None
    scores: dict[str, Score]
    """By protocol."""
    caps: dict[str, int | None]
    notes: Sequence[str]
    diagnostics: Diagnostics | None = None
    """With `errors`."""

    def tables(self) -> list[Table]:
        found = self.diagnostics
        return [self.to_table(), *([errors_table(found), confusion_table(found)] if found else [])]

    def render(self, form: Format | str = "rich") -> str:
        """JSON is one object, which holds the errors too."""
        tables = self.tables()
        if form == Format.JSON:
            tables = [
                replace(tables[0], payload={k: v for t in tables for k, v in t.payload.items()})
            ]
        return render(tables, form)

    def to_table(self) -> Table:
        """A column for each protocol: its metrics, then its AP for each class."""
        scores = self.scores.values()
        classes = dict.fromkeys(name for score in scores for name in score.classes)
        rows = [(m.heading, [s.values.get(m.key) for s in scores]) for m in METRICS.values()]
        rows += [("At score", [score.threshold for score in scores])]
        rows += [(f"AP, {n}", [s.classes.get(n, {}).get("ap") for s in scores]) for n in classes]
        caps = "; ".join(f"{name}, {describe_cap(name, cap)}" for name, cap in self.caps.items())
        return Table(
            title=f"Scores of {self.name}",
            columns=[Column("Metric", "left"), *map(Column, self.scores)],
            rows=[
                Row([heading, *(ABSENT if v is None else f"{v:.2f}" for v in values)])
                for heading, values in rows
                if any(value is not None for value in values)
            ],
            caption=f"{self.detections:,} detections on {self.dataset}, "
            f"{describe_split(self.split)}. Protocols: {caps}. Precision, recall and F1 are "
            "means over the classes, at the score with the best F1. "
            f"{describe_score_cut(self.min_score)}".rstrip(),
            records=[
                {"protocol": protocol, "max_dets": self.caps[protocol], "class": name, **values}
                | {"threshold": score.threshold}
                for protocol, score in self.scores.items()
                for name, values in [(None, score.values), *score.classes.items()]
            ],
            payload={
                protocol: {
                    **score.values,
                    "threshold": score.threshold,
                    "max_dets": self.caps[protocol],
                    "classes": score.classes,
                }
                for protocol, score in self.scores.items()
            },
        )


def errors_table(found: Diagnostics) -> Table:
    """What each kind of error costs."""
    return Table(
        title="Errors",
        columns=[Column("Kind", "left"), Column("Count"), Column("AP50 lost")],
        rows=[
            Row([name, f"{found.counts[k]:,}", f"{found.errors[k]:.2f}"])
            for k, name in KINDS.items()
        ],
        caption="How far coco's AP50 would rise without each kind alone. They do not add up.",
        records=[
            {"protocol": "coco", "error": kind, "count": found.counts[kind], "ap50_lost": lost}
            for kind, lost in found.errors.items()
        ],
        payload={"errors": found.errors, "error_counts": found.counts},
    )


def confusion_table(found: Diagnostics) -> Table:
    """True classes by predicted ones, which have the numbers of the rows."""
    classes, matrix = found.confusion.classes, found.confusion.matrix()
    names = [*(f"{number} {name}" for number, name in enumerate(classes, start=1)), "no object"]
    headings = [*map(str, range(1, len(classes) + 1)), "missed"]
    passing = (
        "No box is a hit"
        if found.threshold is None
        else f"Boxes that score {found.threshold:.3f} or more"
    )
    return Table(
        title="Confusion matrix",
        columns=[Column("True class", "left"), *map(Column, headings)],
        rows=[Row([name, *map(str, counts)]) for name, counts in zip(names, matrix, strict=True)],
        caption=f"{passing}, by predicted class, at IoU 0.5.",
        records=[{"protocol": "coco", **cell} for cell in found.confusion.named()],
        payload={"confusion": found.confusion.named()},
    )
