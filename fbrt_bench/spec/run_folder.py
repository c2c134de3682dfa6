"""The folder of a training by Ultralytics: its weights, `args.yaml` and `results.csv`."""

import csv
import math
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from fbrt_bench.errors import BadInputError
from fbrt_bench.spec.yaml_text import read_yaml

RECIPE_KEYS = (
    *("optimizer", "lr0", "lrf", "cos_lr", "momentum", "weight_decay", "nbs"),
    *("warmup_epochs", "warmup_momentum", "warmup_bias_lr", "box", "cls", "cls_pw", "dfl"),
    *("hsv_h", "hsv_s", "hsv_v", "degrees", "translate", "scale", "shear", "perspective"),
    *("flipud", "fliplr", "mosaic", "close_mosaic", "mixup", "cutmix", "multi_scale"),
)
"""Ultralytics' arguments for the optimiser, the loss and the augmentation."""

_BUDGET_KEYS = ("epochs", "imgsz", "batch", "patience", "fraction", "freeze", "seed")
_WEIGHTS_SUFFIXES = (".onnx", ".pt", ".pth", ".safetensors", ".npz")
_LOSSES = {"train/box_loss": "box", "train/cls_loss": "class", "train/dfl_loss": "distribution"}
_AP = "metrics/mAP50-95(B)"


class LoggedRun(NamedTuple):
    """What a training has logged."""

    recipe: dict[str, Any]
    """Its arguments, without paths. `init` has the name of any weights that it started from."""
    ap: dict[int, float]
    """By epoch, in percent, as its trainer measured it."""
    losses: dict[str, dict[int, float]]
    """By term and epoch."""

    @property
    def epochs_done(self) -> int:
        """The last epoch that is logged, or 0."""
        return max((epoch for own in (self.ap, *self.losses.values()) for epoch in own), default=0)


def weights_in(path: Path, *, missing_is_run: bool = True) -> Path:
    """Return the weights of a run folder, which need not be here; and any other path as it is.

    `best.pt` was chosen on the validation split, so `last.pt` comes first. A missing path may
    also be a folder that transformers saved, which only the caller can tell.
    """
    last, best = (path / "weights" / name for name in ("last.pt", "best.pt"))
    if path.exists():
        is_run = last.parent.is_dir() or (path / "args.yaml").exists()
    else:
        is_run = missing_is_run and path.suffix.lower() not in _WEIGHTS_SUFFIXES
    return path if not is_run else best if best.exists() and not last.exists() else last


def read_run(folder: Path) -> LoggedRun:
    """Read whichever of the two files are there."""
    rows = _logged_epochs(log) if (log := folder / "results.csv").exists() else []
    shift = 1 if rows and rows[0]["epoch"] == 0 else 0  # early versions count from 0

    def column(name: str, factor: float = 1) -> dict[int, float]:
        values = {int(row["epoch"]) + shift: factor * row[name] for row in rows if name in row}
        return {epoch: value for epoch, value in values.items() if math.isfinite(value)}

    losses = {term: column(name) for name, term in _LOSSES.items()}
    return LoggedRun(_recipe(folder / "args.yaml"), column(_AP, 100), losses)


def _recipe(path: Path) -> dict[str, Any]:
    arguments = read_yaml(path)[0] if path.exists() else {}
    if not isinstance(arguments, dict):
        raise BadInputError(
            f"{path}: it does not list a training's arguments. Remove or correct it."
        )
    recipe = {key: arguments[key] for key in (*_BUDGET_KEYS, *RECIPE_KEYS) if key in arguments}
    # A resumed run names its own checkpoint as its model, and no longer says where it began.
    starts = [arguments.get("pretrained"), not arguments.get("resume") and arguments.get("model")]
    names = [PureWindowsPath(s).name for s in starts if isinstance(s, str) and s.endswith(".pt")]
    return recipe | ({"init": names[0]} if names else {})


def _logged_epochs(path: Path) -> list[dict[str, float]]:
    wanted = ("epoch", _AP, *_LOSSES)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = csv.DictReader(file, skipinitialspace=True)
            rows = [{key: float(line[key]) for key in wanted if line.get(key)} for line in lines]
        if not all(math.isfinite(row["epoch"]) for row in rows if row):
            raise ValueError("an epoch is not a number")
    except (ValueError, KeyError, csv.Error) as error:
        raise BadInputError(
            f"{path}: not a log that Ultralytics wrote ({error!r}). Correct it, or give the row "
            "the "
            "weights file in place of the folder."
        ) from error
    return [row for row in rows if row]
