"""Learning curves: AP and the losses by epoch, of all variants together."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from fbrt_bench.report.captions import describe_overrides
from fbrt_bench.report.figures import basis
from fbrt_bench.report.figures.canvas import Drawing, Page, grid_of, tidy
from fbrt_bench.report.figures.colours import Style, styles_of
from fbrt_bench.report.results import Results, RowResult, SeedResult
from fbrt_bench.store.records import USUAL_TERMS

_LOGGED_AP = "AP (%), Ultralytics' log"


class _Curve(NamedTuple):
    """One row's line in one panel."""

    row: str
    seeds: list[dict[int, float]]
    """For each seed: a value by epoch."""
    finished: bool = True


def learning_curves(suites: Sequence[Results]) -> Drawing:
    """The figure of the rows that train or were trained here, or that are Ultralytics' runs."""
    rows = basis.named_rows(suites, lambda row: _has_curves(row) or row.unfinished, "a training")
    done = {name: row for name, row in rows.items() if _has_curves(row)}
    going = [(name, logged) for name, row in rows.items() for logged in row.unfinished.values()]
    protocol = basis.only("protocols", (row.protocol for row in rows.values()))
    panels = {
        f"AP (%), {protocol} protocol": [_Curve(name, _ap(row)) for name, row in done.items()]
        + [_Curve(name, [logged.ap], False) for name, logged in going],
        # Measured in another way, so never on one axis with ours.
        _LOGGED_AP: [
            _Curve(name, [run.logged.ap for run in row.runs if run.logged])
            for name, row in done.items()
        ],
    }
    runs = [run for row in done.values() for run in row.runs if run.training]
    firsts = [epoch for run in runs if run.training for epoch in run.training.epochs[:1]]
    terms = [*USUAL_TERMS.values(), *(t for e in firsts if e.box is not None for t in e.losses)]
    for term in terms:
        curves = [
            _Curve(name, [_loss(run, term) for run in row.runs]) for name, row in done.items()
        ]
        curves += [_Curve(name, [logged.losses.get(term, {})], False) for name, logged in going]
        panels[f"{term.capitalize()} loss"] = curves
    panels = {
        label: own
        for label, curves in panels.items()
        if (own := [c for c in curves if any(c.seeds)])
    }
    if not panels:
        raise basis.nothing_stored(suites, "a training")

    evaluated = [(e, run) for run in runs if run.training for e in run.training.epochs if e.scores]
    notes = [
        basis.describe_accuracy(suites, done.values()) if done else _describe_plan(suites, rows)
    ]
    if runs or going:
        notes.append(
            "AP is that of the averaged weights, and losses are means over the training batches."
        )
    if _LOGGED_AP in panels:
        notes.append("A run folder's AP by epoch is Ultralytics' own, so it has its own panel.")
    if any(row.runs[1:] for row in done.values()):
        notes.append("A line is the mean over seeds, and a band their range.")
    if going:
        notes.append("A thin line that ends in a cross is one seed that has not finished.")
    if any(not epoch.evaluation for epoch, _ in evaluated):
        notes.append("Some trainings did not record which split their earlier AP is of.")
    if any(e.evaluation not in (None, run.entry.evaluation) for e, run in evaluated):
        notes.append("AP that was recorded under other settings is left out.")
    if any(epoch.box is None for epoch in firsts):
        notes.append("A detector with a loss of its own is only in the first panel.")
    note = basis.sentences(*notes, basis.left_out(suites, rows.values(), "for lack of a training"))
    page = Page(basis.joint_title(suites), note)
    return Drawing(page, partial(_draw, panels, styles_of(suites, rows)))


def _describe_plan(suites: Sequence[Results], rows: Mapping[str, RowResult]) -> str:
    data = basis.only("datasets", (str(results.suite.data) for results in suites))
    budget = basis.describe_budget(suites, list(rows.values()))
    about = f"Trainings on the data '{Path(data).name}', for {budget}."
    return basis.sentences(about, describe_overrides(suites[0]))


def _has_curves(row: RowResult) -> bool:
    return bool(row.runs) and all(r.training or (r.logged and r.logged.ap) for r in row.runs)


def _ap(row: RowResult) -> list[dict[int, float]]:
    curves = []
    for run in row.runs:
        if not run.training:
            last = run.logged and run.weights and run.weights.name == "last.pt"
            ap = run.scores[row.protocol].values["ap"] if last else None
            curves.append({run.logged.epochs_done: ap} if run.logged and ap is not None else {})
            continue
        recorded = {
            epoch.epoch: epoch.scores.get(row.protocol, {}).get("ap")
            for epoch in run.training.epochs
            if epoch.evaluation in (None, run.entry.evaluation)
        }
        recorded[run.training.reported_epoch] = run.scores[row.protocol].values["ap"]
        curves.append({epoch: ap for epoch, ap in recorded.items() if ap is not None})
    return curves


def _loss(run: SeedResult, term: str) -> dict[int, float]:
    if run.logged:
        return run.logged.losses.get(term, {})
    epochs = run.training.epochs if run.training else []
    return {e.epoch: e.terms()[term] for e in epochs if e.box is not None and term in e.terms()}


def _draw(panels: dict[str, list[_Curve]], styles: dict[str, Style], page: Page) -> Figure:
    legend = [Line2D([], [], label=name, **style) for name, style in styles.items()]
    across = page.across(len(panels), 1.6)
    figure = page.frame(
        math.ceil(len(panels) / across) * (2 if page.columns > 1 else 1.5), legend, handlelength=3
    )
    for (label, curves), axes in zip(
        panels.items(), grid_of(figure, len(panels), across), strict=True
    ):
        tidy(axes)
        axes.set(title=label, xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        for name, seeds, finished in curves:
            epochs, style = sorted(set(seeds[0]).intersection(*seeds)), styles[name]
            values = np.array([[seed[epoch] for epoch in epochs] for seed in seeds])
            if not finished:
                axes.plot(
                    epochs, values[0], marker="x", markersize=4, markevery=[-1], lw=0.6, **style
                )
                continue
            marker = "o" if len(epochs) <= 15 else ""
            axes.plot(epochs, values.mean(axis=0), marker=marker, markersize=2, **style)
            band = epochs, values.min(axis=0), values.max(axis=0)
            axes.fill_between(*band, color=style["color"], alpha=0.13, linewidth=0)
    return figure
