"""Where each run of a suite stands, and about how long the rest will take."""

import itertools
import statistics
from collections import Counter
from typing import Any

from fbrt_bench.data.sampling import EPOCH_SHARE
from fbrt_bench.report.results import Results, RowResult
from fbrt_bench.report.table import ABSENT, Column, Row, Table
from fbrt_bench.runner.jobs.base import request_for
from fbrt_bench.spec.pace import describe_seconds, seconds_for
from fbrt_bench.store import job_status
from fbrt_bench.store.folder import Store

STATES = ("done", "running", "failed", "waiting")
_LATEST = {"epoch", "epoch_seconds", "loss", "ap", "ap_epoch"}


def status_table(results: Results, store: Store) -> Table:
    """A line for each row and seed."""
    rows = [row for row in results.rows if not row.variant.cited]
    costed = all(row.cost and not row.cost.passes for row in rows if row.variant.trained)
    entries = [
        (row, _entry(results, row, seed, store))
        for row in rows
        for seed in results.suite.seeds_of(row.variant)
    ]
    paces = [(_work(row, costed), e["epoch_seconds"]) for row, e in entries if e["epoch_seconds"]]
    for row, entry in entries:
        if entry["state"] in ("running", "waiting") and entry["epochs"] and paces:
            pace = entry["epoch_seconds"] or seconds_for(_work(row, costed), paces)
            entry["seconds_left"] = pace * (entry["epochs"] - entry["epoch"])
    records = [entry for _, entry in entries]
    counts = {state: Counter(record["state"] for record in records)[state] for state in STATES}
    left = [record["seconds_left"] for record in records if record["seconds_left"]]
    total = max(sum(left) / max(1, counts["running"]), *left) if left else None
    sentences = [", ".join(f"{count} {state}" for state, count in counts.items()) + "."]
    if total:
        at_once = max(1, counts["running"])
        sentences.append(
            f"About {describe_seconds(total)} of training left, at {at_once} at a time."
        )
    elif any(r["epochs"] and r["state"] in ("running", "waiting") for r in records) and not paces:
        sentences.append("The time left is known once an epoch has ended.")
    networks = [row for row in rows if row.variant.has("cost")]
    measured = {
        "cost": sum(bool(r.cost) for r in networks),
        "speed": sum(bool(r.speed) for r in networks),
    }
    sentences += [f"{m.capitalize()}: {n} of {len(networks)} models." for m, n in measured.items()]
    numbers = itertools.count(1)
    marks = [str(next(numbers)) if record["failure"] else "" for record in records]
    headings = [
        Column("Model", "left"),
        Column("Seed"),
        Column("State", "left"),
        Column("Epoch"),
        Column("Loss"),
        Column("AP"),
        Column("Left"),
        Column("Where", "left"),
    ]
    return Table(
        title=results.suite.title,
        columns=headings,
        rows=[Row(_cells(record), mark) for record, mark in zip(records, marks, strict=True)],
        caption=" ".join(sentences),
        footnotes={
            m: f"{r['failure']}. Its log is {r['log']}."
            for m, r in zip(marks, records, strict=True)
            if m
        },
        records=records,
        payload={
            "title": results.suite.title,
            **counts,
            "seconds_left": total,
            **measured,
            "rows": records,
        },
    )


def _entry(results: Results, row: RowResult, seed: int | None, store: Store) -> dict[str, Any]:
    request = request_for("accuracy", row.variant, seed, row.revisions)
    note = job_status.find(store, request, results.suite.data)
    result = next((run for run in row.runs if run.seed == seed), None)
    if result and result.entry.key and store.redo_path(result.entry.key).exists():
        result = None  # --force has asked for it again
    epochs = row.variant.settings.train.epochs if row.variant.trained else None
    entry = dict.fromkeys(
        (
            "loss",
            "ap",
            "ap_epoch",
            "epoch_seconds",
            "seconds_left",
            "host",
            "device",
            "failure",
            "log",
        )
    )
    entry = {
        "name": row.variant.name,
        "seed": seed,
        "state": "waiting",
        "epoch": 0,
        "epochs": epochs,
    } | entry
    if note and note.lock and job_status.is_held(store.lock_path(note.lock)):
        entry |= {"state": "running", "host": note.host, "device": note.device}
    elif result:
        seconds = result.training and statistics.median(e.seconds for e in result.training.epochs)
        entry |= {"ap": result.scores[row.protocol].values["ap"], "ap_epoch": epochs}
        entry |= {"loss": result.training and sum(result.training.epochs[-1].terms().values())}
        return entry | {"state": "done", "epoch": epochs or 0, "epoch_seconds": seconds}
    elif note and note.failure:
        entry |= {
            "state": "failed",
            "failure": note.failure,
            "log": str(store.root / (note.log or "")),
        }
    return entry | (note.model_dump(include=_LATEST) if note else {})


def _work(row: RowResult, costed: bool) -> float:
    """What an image costs, relative to the other rows'."""
    per_pixel = row.cost.values["gflops"] / row.cost.imgsz**2 if costed and row.cost else 1
    train = row.variant.settings.train
    return per_pixel * train.imgsz**2 * (EPOCH_SHARE if train.crop else 1)


def _cells(record: dict[str, Any]) -> list[str]:
    earlier = "" if record["ap_epoch"] in (None, record["epoch"]) else f" (at {record['ap_epoch']})"
    return [
        record["name"],
        ABSENT if record["seed"] is None else str(record["seed"]),
        record["state"],
        f"{record['epoch']}/{record['epochs']}" if record["epochs"] else ABSENT,
        ABSENT if record["loss"] is None else f"{record['loss']:.3f}",
        ABSENT if record["ap"] is None else f"{record['ap']:.1f}{earlier}",
        describe_seconds(record["seconds_left"]) if record["seconds_left"] else ABSENT,
        f"{record['host']} {record['device']}" if record["host"] else ABSENT,
    ]
