"""What `doctor` found, as tables."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from fbrt_bench.report.formats import Format, render
from fbrt_bench.report.table import Column, Row, Table
from fbrt_bench.spec.pace import describe_seconds


@dataclass(frozen=True)
class Check:
    """One comparison."""

    name: str
    state: Literal["passed", "failed", "skipped"]
    detail: str
    error: float | None = None
    """As a share of the CPU's result."""
    tolerance: float | None = None


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """A machine's facts, checks and speed."""

    machine: dict[str, Any]
    libraries: dict[str, str]
    checks: list[Check]
    speed: dict[str, Any] = field(default_factory=dict)
    """`images_per_second`, `fps` and `table5_seconds`, with how they were taken."""

    @property
    def passed(self) -> bool:
        """Whether no check failed."""
        return all(check.state != "failed" for check in self.checks)

    def render(self, form: Format | str = "rich") -> str:
        """The report as `--format` gives it."""
        facts = {key: value for key, value in self.machine.items() if value is not None}
        versions = ", ".join(f"{name} {version}" for name, version in self.libraries.items())
        about = [Row([key.replace("_", " "), str(value)]) for key, value in facts.items()]
        machine = Table(
            title="This machine",
            columns=[Column("What", "left"), Column("Is", "left")],
            rows=about,
            caption=f"Libraries: {versions}.",
        )
        long = [check for check in self.checks if check.state == "failed" and check.error is None]
        marks = {check.name: str(number) for number, check in enumerate(long, start=1)}
        checks = Table(
            title="Checks",
            columns=[Column(heading, "left") for heading in ("Check", "Result", "Detail")],
            rows=[
                Row([c.name, c.state, "" if c in long else c.detail], marks.get(c.name, ""))
                for c in self.checks
            ],
            caption=self._about_speed(),
            footnotes={marks[check.name]: check.detail for check in long},
            records=list(map(asdict, self.checks)),
            payload={"passed": self.passed, **asdict(self)},
        )
        return render([checks] if form in (Format.CSV, Format.JSON) else [machine, checks], form)

    def _about_speed(self) -> str:
        if not (speed := self.speed):
            return ""
        return (
            f"FBRT-YOLO-S at 640 px trains at {speed['images_per_second']:.1f} images/s (batch 4, "
            f"{speed['precision']}, {speed['step']}), and runs at {speed['fps']:.1f} FPS "
            f"({speed['runtime']} fp32, the network alone). At that pace the four trainings of "
            f"Table 5 would take about {describe_seconds(speed['table5_seconds'])} for each seed."
        )
