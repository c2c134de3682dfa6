"""Results as tables: measured figures, with published ones beside them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from fbrt_bench.report.brief import describe_effects, write_brief
from fbrt_bench.report.captions import speed_heading, write_caption
from fbrt_bench.report.effects import effect, has_effects
from fbrt_bench.report.formats import Verdicts
from fbrt_bench.report.results import Results, RowResult
from fbrt_bench.report.rows import changes_of, flat_row, nested_effects, nested_row
from fbrt_bench.report.statistics import CONFIDENCE, Difference
from fbrt_bench.report.table import ABSENT, CROSS, TICK, Column, Row, Table
from fbrt_bench.report.verdicts import (
    INTERVAL,
    describe_verdict,
    explain_marks,
    format_interval,
    mark_of,
)
from fbrt_bench.spec.layers import show_value
from fbrt_bench.spec.metrics import ACCURACY, AT_BEST_F1, CLASS_AP, METRICS, Metric, metric_of
from fbrt_bench.spec.slots import holder_of

_HEADINGS = {
    "model.rr": "RR",
    "model.fcm": "FCM",
    "model.mkp": "MKP",
    "model.alpha": "Split ratio α",
    "model.kernels": "Kernel sizes",
    "train.box_loss": "Box loss",
}


class _Filled(NamedTuple):
    """A column with its cells, and the rows that have its best figure."""

    column: Column
    cells: list[str]
    best: Sequence[int] = ()


def results_table(
    results: Results, *, for_programs: bool = False, verdict: Verdicts = Verdicts.COLUMN
) -> Table:
    """Build a suite's table. `for_programs` adds every metric's interval, which takes longer."""
    caption = write_caption(results)
    columns = list(_columns(results, verdict))
    marks = explain_marks(results.differences()) if verdict == Verdicts.MARK else []
    rows = [nested_row(row, results, caption) for row in results.rows] if for_programs else []
    return Table(
        title=results.suite.title,
        label=results.suite.name,
        columns=[filled.column for filled in columns],
        rows=[
            Row(
                [filled.cells[index] for filled in columns],
                caption.marks.get(row.variant.name, ""),
                [place for place, filled in enumerate(columns) if index in filled.best],
                row.variant.cite,
            )
            for index, row in enumerate(results.rows)
        ],
        caption=" ".join([caption.text, *marks]),
        brief=write_brief(results, caption.shared, verdict),
        footnotes=caption.footnotes,
        records=[
            flat_row(*pair, results, caption) for pair in zip(rows, results.rows, strict=False)
        ],
        payload={
            "title": results.suite.title,
            "suite": results.suite.name,
            "profile": results.suite.profile,
            "overrides": results.suite.overrides,
            "baseline": results.suite.baseline,
            "caption": caption.text,
            "published_accuracy_comparable": results.shows_published_accuracy
            and any(row.runs for row in results.rows),
            "rows": rows,
            "effects": nested_effects(results) if for_programs else [],
        },
    )


def differences_table(results: Results) -> Table:
    """Every shown metric's difference from the baseline."""
    lines = []
    for row in results.rows:
        for metric in (m for m in results.metrics if m.key in METRICS):
            if (delta := results.delta(row, metric.key)) is not None:
                found = results.difference(row, metric.key)
                cells = [metric.format(delta, "+"), format_interval(metric, found)]
                lines.append(
                    Row(
                        [row.variant.name, _title(metric, results), *cells, describe_verdict(found)]
                    )
                )
    headings = [Column("Model", "left"), Column("Metric", "left"), Column("Δ"), Column(INTERVAL)]
    title = f"Differences from {results.suite.baseline}"
    columns, count = [*headings, Column("Verdict", "left")], results.comparisons
    together = f"Each metric's {count:,} comparisons hold at {CONFIDENCE:.0%} together."
    return Table(title=title, columns=columns, rows=lines, caption=together if count > 1 else "")


def effects_table(results: Results, verdict: Verdicts = Verdicts.COLUMN) -> Table:
    """What each change of an ablation does. It has no rows if there is nothing to say."""
    ablation, metrics = results.suite.ablation, [m for m in results.metrics if m.key in METRICS]
    if not (ablation and has_effects(results)):
        return Table(title="", columns=[], rows=[])
    effects = {m: [effect(results, change, m.key) for change in ablation.changes] for m in metrics}
    judged = next((m for m in metrics if m.key in ACCURACY and any(effects[m])), None)
    columns = [_Filled(Column("Change", "left"), list(ablation.changes))]
    differences = [one and one.difference for one in effects[judged]] if judged else []
    for metric, found in effects.items():
        if metric is judged:
            columns += _difference_columns(metric, differences, verdict, apart=False)
        elif any(found):
            deltas = [_formatted(metric, one.delta if one else None, "+") for one in found]
            columns.append(_Filled(Column(f"Δ{_title(metric, results)}"), deltas))
    lines = zip(*(filled.cells for filled in columns), strict=True) if columns[1:] else ()
    caption = describe_effects(results, differences, verdict)
    return Table(
        title=f"{results.suite.title}: the effect of each change",
        label=f"{results.suite.name} effects",
        columns=[filled.column for filled in columns],
        rows=[Row(list(cells)) for cells in lines],
        caption=" ".join(caption),
        brief=caption,
    )


def classes_table(results: Results, *, for_programs: bool = False) -> Table:
    """Each scored row's AP, overall and for each class."""
    rows = [replace(row, records={}) for row in results.rows if row.runs]
    classes = dict.fromkeys(name for row in rows for name in row.by_class())
    columns = ["ap", *(CLASS_AP + name for name in classes)]
    table = _other_view(replace(results, rows=rows), columns, "AP by class", for_programs)
    named = [c._replace(heading=c.heading.removeprefix("AP, ")) for c in table.columns]
    return replace(table, columns=named)


def further_table(results: Results) -> Table:
    """The metrics that reviewers ask for, and that the suite's own columns lack."""
    wanted = [key for key in (*AT_BEST_F1, "size_mb", "memory_mb") if key not in results.columns]
    columns = [key for key in wanted if any(row.value(key) is not None for row in results.rows)]
    rows = [row for row in results.rows if columns and not row.variant.cited]
    return _other_view(replace(results, rows=rows), columns, "further metrics", False)


def _other_view(results: Results, columns: Sequence[str], name: str, for_programs: bool) -> Table:
    """The rows with other columns, and with no differences and no published figures."""
    rows = [replace(row, variant=replace(row.variant, published=None)) for row in results.rows]
    suite = replace(
        results.suite, columns=tuple(columns), baseline=None, ablation=None, caption=None
    )
    view = replace(results, suite=suite, rows=rows)
    table = results_table(view, for_programs=for_programs, verdict=Verdicts.NONE)
    return replace(table, title=f"{suite.title}: {name}", label=f"{suite.name} {name}")


def _columns(results: Results, verdict: Verdicts) -> Iterator[_Filled]:
    rows = results.rows
    yield _Filled(Column("Model", "left"), [row.variant.name for row in rows])
    for change in ablation.changes if (ablation := results.suite.ablation) else ():
        having = (changes_of(row, results) for row in rows)
        ticks = [ABSENT if own is None else TICK if change in own else CROSS for own in having]
        yield _Filled(Column(change, "center"), ticks)
    at_threshold = [key for key in results.columns if key in AT_BEST_F1]
    for key in results.columns:
        if not (metric := metric_of(key)):
            plain = key.removeprefix("model.").replace("_", " ")
            heading = _HEADINGS.get(key) or (plain.replace(".", " ") if holder_of(key) else plain)
            column = Column(heading[0].upper() + heading[1:], "center")
            yield _Filled(column, [_setting(key, row) for row in rows])
            continue
        yield _measured(metric, results)
        yield from _published_columns(metric, results)
        if key == results.judged:
            found = results.differences()
            yield from _difference_columns(metric, found, verdict, apart=verdict == Verdicts.COLUMN)
        if [key] == at_threshold[-1:]:
            thresholds = [ABSENT if r.threshold is None else f"{r.threshold:.3f}" for r in rows]
            yield _Filled(Column("At score"), thresholds)
    # Otherwise the caption gives the one number.
    counted = len(results.seed_counts) > 1 or (results.seed_counts and verdict == Verdicts.COLUMN)
    if counted and any(metric.measure == "accuracy" for metric in results.metrics):
        yield _Filled(Column("Seeds"), [str(len(row.runs) or ABSENT) for row in rows])


def _title(metric: Metric, results: Results) -> str:
    return speed_heading(metric.title, results.rows) if metric.measure == "speed" else metric.title


def _setting(key: str, row: RowResult) -> str:
    value = row.settings_in_effect.get(key, ABSENT)
    if value is None or isinstance(value, bool):
        return TICK if value else CROSS
    return show_value(value)


def _formatted(metric: Metric, value: float | None, sign: str = "") -> str:
    return ABSENT if value is None else metric.format(value, sign)


def _measured(metric: Metric, results: Results, protocol: str | None = None) -> _Filled:
    means, cells = [], []
    for row in results.rows:
        means.append(_formatted(metric, row.value(metric.key, protocol)))
        deviation = row.deviation(metric.key, protocol)
        cells.append(means[-1] + ("" if deviation is None else f"±{metric.format(deviation)}"))
    scored_on = {(protocol or row.protocol, row.labels) for row in results.rows if row.runs}
    comparable = metric.measure != "accuracy" or len(scored_on) == 1
    rivals = zip(results.rows, means, strict=True)
    comparable &= all(mean != ABSENT for row, mean in rivals if row.variant.has(metric.measure))
    column = Column(_title(metric, results), companion=protocol)
    best = _best(metric, means) if comparable else []
    if metric.measure == "accuracy" and not _has_significant_lead(best, results):
        best = []
    return _Filled(column, cells, best)


def _has_significant_lead(best: Sequence[int], results: Results) -> bool:
    """Return False if the table's verdicts cannot distinguish the rows `best` from the baseline.

    If the baseline is among them, it must be distinguishable from every row that has a verdict.
    """
    differences = results.differences()
    verdicts = {difference.verdict for difference in differences if difference}
    if "not distinguishable" in verdicts and verdicts.isdisjoint(("better", "worse")):
        return False
    if not any(results.rows[index] is results.baseline for index in best):
        differences = [d for index, d in enumerate(differences) if index in best]
    return all(d.verdict != "not distinguishable" for d in differences if d)


def _best(metric: Metric, figures: Sequence[str]) -> list[int]:
    """Return the rows with the best printed figure, or none if all figures print the same."""
    values = {index: float(text) for index, text in enumerate(figures) if text != ABSENT}
    if len(set(values.values())) < 2:
        return []
    choose: Callable[..., float] = max if metric.higher_is_better else min
    best = choose(values.values())
    return [index for index, value in values.items() if value == best]


def _published_columns(metric: Metric, results: Results) -> Iterator[_Filled]:
    rows, accuracy = results.rows, metric.measure == "accuracy"
    given = [row.variant.published if metric.key in row.published else None for row in rows]
    protocols = sorted({published.protocol for published in given if published})
    if not protocols or (accuracy and not results.shows_published_accuracy):
        return
    for protocol in protocols if accuracy else ():
        if any(row.runs and row.protocol != protocol for row in rows):
            yield _measured(metric, results, protocol)
    column = Column(metric.title, companion="published")
    if metric.measure == "speed":  # from another device, so never under the measured figure
        device = results.suite.source.device
        column = Column(f"Published {metric.title}" + (f", {device}" if device else ""))
    cells = [published.text(metric.key) if published else ABSENT for published in given]
    yield _Filled(column, cells, () if accuracy and len(protocols) > 1 else _best(metric, cells))
    deltas = [_formatted(metric, results.delta_published(row, metric.key), "+") for row in rows]
    if set(deltas) != {ABSENT}:
        yield _Filled(Column(metric.title, companion="Δ publ."), deltas)


def _difference_columns(
    metric: Metric, found: Sequence[Difference | None], verdict: Verdicts, *, apart: bool
) -> Iterator[_Filled]:
    if not any(found):
        return
    deltas = [_formatted(metric, d.delta if d else None, "+") for d in found]
    if verdict == Verdicts.MARK:
        deltas = [delta + mark_of(d) for delta, d in zip(deltas, found, strict=True)]
    yield _Filled(Column(f"Δ{metric.heading}", apart=apart), deltas)
    if verdict != Verdicts.COLUMN:
        return
    if any(difference and difference.interval for difference in found):
        yield _Filled(Column(INTERVAL, apart=apart), [format_interval(metric, d) for d in found])
    yield _Filled(Column("Verdict", "left", apart=apart), list(map(describe_verdict, found)))
