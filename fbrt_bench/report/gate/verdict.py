"""What a check found."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from fbrt_bench.report.table import ABSENT, Column, Displayed, Row, Table
from fbrt_bench.spec.metrics import METRICS

State = Literal[
    "ok",
    "improved",
    "regressed",
    "changed",
    "new",
    "missing",
    "failed",
    "not comparable",
    "reproduced",
    "explained",
    "differs",
]


class Judgement(NamedTuple):
    """A figure's state, whether that lets the check pass, and why it is so."""

    state: State
    passed: bool
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One metric of one row."""

    name: str
    metric: str
    reference: float | None
    """The baseline's figure, or the published one."""
    value: float | None
    tolerance: float | None
    judgement: Judgement
    printed: str | None = None
    """A published figure as it was printed."""

    @property
    def state(self) -> State:
        """What became of the figure."""
        return self.judgement.state

    @property
    def passed(self) -> bool:
        """Whether it lets the check pass."""
        return self.judgement.passed

    def cells(self) -> list[str]:
        """Return the cells. Against a baseline, cost has all its digits: any change counts."""
        metric, both = METRICS[self.metric], (self.reference, self.value)
        form = {"params": ",.0f", "gflops": ".6f"}.get(metric.key, ".2f")
        divisor, heading = 1.0, metric.heading
        if self.printed:
            form, divisor, heading = f".{metric.decimals + 1}f", metric.divisor, metric.title
        change = None if both[0] is None or both[1] is None else both[1] - both[0]
        reference, value = (ABSENT if v is None else f"{v / divisor:{form}}" for v in both)
        changed = f"{change / divisor:+z{form}}" if change else ABSENT
        state = self.state if self.passed else f"FAIL: {self.state}"
        return [self.name, heading, self.printed or reference, value, changed, state]


@dataclass(frozen=True, kw_only=True, repr=False)
class Verdict(Displayed):
    """Every finding of a check on one suite, and what could not be done."""

    title: str
    findings: list[Finding]
    problems: Sequence[str] = ()
    against: Literal["baseline", "published"] = "baseline"
    updated: bool = False
    note: str = ""

    @property
    def passed(self) -> bool:
        """Whether the gate lets the change through."""
        return not self.problems and all(finding.passed for finding in self.findings)

    @property
    def summary(self) -> str:
        """The outcome in a line."""
        failing = sum(not finding.passed for finding in self.findings)
        outcome = f"{failing} of {len(self.findings)} figures fail." if failing else "Incomplete."
        if self.passed:
            outcome = "The baseline is written." if self.updated else "The check passes."
        counts = Counter(finding.state for finding in self.findings).most_common()
        states = ", ".join(f"{count} {state}" for state, count in counts)
        return " ".join(filter(None, [outcome, states and f"Figures: {states}.", self.note]))

    def tables(self) -> list[Table]:
        return [self.to_table()]

    def to_table(self) -> Table:
        """The findings as a table."""
        reasons = dict.fromkeys(filter(None, (f.judgement.reason for f in self.findings)))
        marks = {reason: str(number) for number, reason in enumerate(reasons, start=1)}
        figures = ("Baseline", "Now") if self.against == "baseline" else ("Published", "Measured")
        records = [self._record(finding) for finding in self.findings]
        return Table(
            title=self.title,
            columns=[
                *(Column(heading, "left") for heading in ("Model", "Metric")),
                *map(Column, (*figures, "Change")),
                Column("State", "left"),
            ],
            rows=[Row(f.cells(), marks.get(f.judgement.reason, "")) for f in self.findings],
            caption=self.summary,
            footnotes={mark: reason for reason, mark in marks.items()},
            records=records,
            payload={
                "title": self.title,
                "passed": self.passed,
                "summary": self.summary,
                "problems": list(self.problems),
                "findings": records,
            },
        )

    def _record(self, finding: Finding) -> dict[str, Any]:
        return {
            "name": finding.name,
            "metric": finding.metric,
            self.against: finding.reference,
            "value": finding.value,
            **finding.judgement._asdict(),
            "tolerance": finding.tolerance,
        }
