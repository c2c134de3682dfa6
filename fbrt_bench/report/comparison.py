"""Where the difference between two detectors comes from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from fbrt_bench.report.formats import Format, render
from fbrt_bench.report.statistics import Difference, Sample, compare, compare_weights
from fbrt_bench.report.table import Column, Displayed, Row, Table
from fbrt_bench.report.verdicts import INTERVAL, describe_verdict, explain_verdicts, format_interval
from fbrt_bench.scoring.breakdown import BY_ERROR, Breakdown
from fbrt_bench.spec.metrics import METRICS

_IMAGES = 5
_OPPOSITE = {"better": "worse", "worse": "better"}


class Side(NamedTuple):
    """One of the two detectors."""

    name: str
    seeds: Mapping[int | None, Breakdown]


class Line(NamedTuple):
    """One part of the AP, on both sides."""

    group: str
    name: str
    values: tuple[float, float]
    difference: Difference
    """The second side's figure less the first's. Its verdict is of the second side."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Comparison(Displayed):
    """Two detectors on one split."""

    sides: tuple[Side, Side]
    paired: bool
    about: str
    """The data, and whatever guards against a misreading."""
    unit: str
    """What was resampled."""
    stems: Sequence[str]
    notes: Sequence[str] = ()

    @property
    def covers_seeds(self) -> bool:
        """Whether both sides have several seeds. Otherwise the intervals are of these weights."""
        return all(len(side.seeds) > 1 for side in self.sides)

    @cached_property
    def lines(self) -> list[Line]:
        """Every part. The intervals of a group hold together."""
        parts, lines = list(next(iter(self.sides[0].seeds.values())).figures), []
        for part in parts:
            first, second = (
                {seed: Sample(*own.figures[part]) for seed, own in side.seeds.items()}
                for side in self.sides
            )
            count = sum(other[0] == part[0] for other in parts)
            if self.covers_seeds:
                found = compare(second, first, count, paired=self.paired)
            else:
                found = compare_weights(second, first, count)
            if part[0] == BY_ERROR:  # of which less is better
                found = found._replace(verdict=_OPPOSITE.get(found.verdict, found.verdict))  # type: ignore[arg-type]
            means = (fmean(sample.value for sample in side.values()) for side in (first, second))
            lines.append(Line(*part, (next(means), next(means)), found))
        return lines

    @cached_property
    def images(self) -> list[tuple[str, float, float]]:
        """The images whose mistakes differ most in number, with each side's mean over seeds."""
        first, second = (
            np.mean([own.passing.mistakes_by_image() for own in side.seeds.values()], axis=0)
            for side in self.sides
        )
        most = np.argsort(-abs(second - first), kind="stable")[:_IMAGES].tolist()
        return [
            (self.stems[i], float(first[i]), float(second[i]))
            for i in most
            if first[i] != second[i]
        ]

    def render(self, form: Format | str = "rich") -> str:
        """JSON holds everything in one object, and CSV the parts."""
        return render(self.tables()[: 1 if form in (Format.JSON, Format.CSV) else None], form)

    def tables(self) -> list[Table]:
        first, second = (side.name for side in self.sides)
        records, rows, group = [], [], None
        for line in self.lines:
            found, metric = line.difference, METRICS["ap"]
            if line.group != group:
                rows.append(Row([group := line.group, *[""] * 5], bold=[0]))
            figures = [*map(metric.format, line.values), metric.format(found.delta, "+")]
            rows.append(
                Row(
                    [
                        f"  {line.name}",
                        *figures,
                        format_interval(metric, found),
                        describe_verdict(found),
                    ]
                )
            )
            low, high = found.interval or (None, None)
            records.append(
                {"group": line.group, "name": line.name, "a": line.values[0], "b": line.values[1]}
                | {"delta": found.delta, "low": low, "high": high, "verdict": found.verdict}
                | {"seeds_needed": found.seeds_needed}
            )
        headings = [first, second, "Δ", INTERVAL]
        images = [{"image": stem, "a": a, "b": b} for stem, a, b in self.images]
        thresholds = [[own.threshold for own in side.seeds.values()] for side in self.sides]
        parts = Table(
            title=f"{second} against {first}",
            columns=[Column("", "left"), *map(Column, headings), Column("Verdict", "left")],
            rows=rows,
            caption=self._caption(),
            records=records,
            payload={"a": first, "b": second, "caption": self._caption()}
            | {"covers_seeds": self.covers_seeds, "thresholds": thresholds}
            | {"parts": records, "images": images},
        )
        stated = (", ".join("none" if t is None else f"{t:.3f}" for t in own) for own in thresholds)
        differing = Table(
            title="The images on which they differ most",
            columns=[Column("Image", "left"), Column(first), Column(second)],
            rows=[Row([stem, f"{a:.0f}", f"{b:.0f}"]) for stem, a, b in self.images],
            caption="False alarms plus objects not found, at the threshold of each one's best F1 "
            f"({' against '.join(stated)}).",
        )
        return [parts, differing] if self.images else [parts]

    def _caption(self) -> str:
        chance = f"cover the choice of seeds and of images (by {self.unit})"
        if not self.covers_seeds:
            chance = (
                f"cover the choice of images (by {self.unit}), so they hold for these weights "
                "only, not for another training"
            )
        told = [f"{self.about} Intervals {chance}. Those of a group hold together."]
        told.append("A better detector can lose more to a kind of error, as it has more to lose.")
        return " ".join(told + explain_verdicts(line.difference for line in self.lines))
