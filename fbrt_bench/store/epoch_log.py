"""A training's epochs as CSV, written as they end, for people and other programs."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from fbrt_bench.files import write_atomically
from fbrt_bench.spec.run_folder import LoggedRun
from fbrt_bench.store.records import Epoch

FOLDER, FILE = "epochs", "epochs.csv"
_LOSS = "loss/"


def folder_name(row: str, seed: int, key: str) -> str:
    """Name a training's folder within the results. TensorBoard shows that name."""
    plain = re.sub(r"[^A-Za-z0-9+=]+", "-", row).strip("-=+")[:60]
    return f"{FOLDER}/{plain or 'row'}_seed{seed}_{key[:8]}"


def figures_of(epoch: Epoch) -> dict[str, float]:
    """An epoch's seconds, losses and scores, under the names of the columns."""
    losses = {f"{_LOSS}{term}": value for term, value in epoch.terms().items()}
    scores = {
        f"{protocol}/{key}": value
        for protocol, values in epoch.scores.items()
        for key, value in values.items()
        if value is not None
    }
    return {"seconds": epoch.seconds, **losses, **scores}


def write_epochs(folder: Path, epochs: Sequence[Epoch]) -> None:
    """Write all epochs so far, so that a resumed training repeats none."""
    rows = [{"epoch": epoch.epoch, **figures_of(epoch)} for epoch in epochs]
    columns, text = dict.fromkeys(key for row in rows for key in row), io.StringIO()
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_atomically(folder / FILE, text.getvalue().encode())


def read_epochs(folder: Path, protocol: str) -> LoggedRun | None:
    """Return the AP and the losses so far, unless there is no whole file."""
    try:
        rows = list(csv.DictReader((folder / FILE).read_text("utf-8").splitlines()))
        columns = {
            name: {int(row["epoch"]): float(row[name]) for row in rows if row[name]}
            for name in rows[0]
        }
    except (OSError, ValueError, LookupError):  # it is only a log, and anybody may edit it
        return None
    losses = {k.removeprefix(_LOSS): v for k, v in columns.items() if k.startswith(_LOSS)}
    return LoggedRun({}, columns.get(f"{protocol}/ap", {}), losses)
