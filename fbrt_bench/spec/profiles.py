"""Profiles: named budgets, each a few settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field

DEMO_DATA = "demo"
DATASET_NAMES = ("visdrone", "uavdt", "aitod", DEMO_DATA)
LEGACY_PROFILES = {"demo": "demo-0.4", "fast": "fast-0.5"}
"""By profile: the name of its recipe up to that version, under which results and baselines open."""
DATA_SETTINGS = ("train.split", "eval.split", "eval.protocol")
"""Settings that describe a suite's dataset. A profile that replaces the dataset replaces these."""


@dataclass(frozen=True)
class Profile:
    """Settings that win over a suite's own under `--profile`, and lose under its `profile` key."""

    settings: Mapping[str, object] = field(default_factory=dict)
    stand_in_data: str | None = None
    """Data that replaces the suite's for accuracy only. Cost and speed then ignore the profile."""

    def get_train_settings(self) -> dict[str, object]:
        """Return the settings under `train`, by their names within that group."""
        items = self.settings.items()
        return {k.removeprefix("train."): v for k, v in items if k.startswith("train.")}


_QUICK_MUON = {
    "train.nominal_batch": None,
    "train.optimizer": "muon",
    "train.lr": 0.004,
    "train.muon_lr": 0.01,
    "train.final_lr_fraction": 0,
    "train.cooldown": 0.7,
    "train.momentum": 0.9,
    "train.weight_decay": 0.05,
    "train.warmup_epochs": 0.25,
    "train.warmup_bias_lr": 0,
    "train.ema": 0.05,
    "train.head_bias": "data",
    "train.mosaic": False,
    "train.close_mosaic": 0,  # or a row that turns the mosaic on would have it in no epoch
}
_FAST_0_5 = _QUICK_MUON | {
    "train.crop": "auto",
    "train.class_balance": 0.6,
    "train.epochs": 6,
    "train.batch": "auto",
    "train.warmup_min_iterations": 30,
    "train.class_gain": 1,
    "train.zoom": 0.2,
    "train.hsv": (0.004, 0.2, 0.15),
    "train.assignment": "nearest",
    "train.ignored_regions": "exclude",
}
_ON_SCENES = {
    "train.split": None,
    "train.imgsz": 96,
    "train.batch": 8,
    "eval.split": None,
    "eval.protocol": "coco",
    "eval.imgsz": None,
    "eval.every": 1,
}

PROFILES = {
    "paper": Profile(),
    "short": Profile(
        {
            "train.optimizer": "adamw",
            "train.lr": 0.002,
            "train.momentum": 0.9,
            "train.epochs": 12,
            "train.nominal_batch": 4,
            "train.warmup_epochs": 1,
            "train.warmup_bias_lr": 0,
            "train.close_mosaic": 2,
        }
    ),
    "fast": Profile(
        _FAST_0_5
        | {
            "train.crop_seeding": "epoch",
            "train.close_crop": 0.1,
            "train.class_balance": 0.3,
            "train.batch_growth": 0.5,
            "train.weight_decay": 0.1,
            "train.ema": 0.02,
            "train.class_gain": 2,
            "train.zoom": "auto",
            "eval.every": "auto",
        }
    ),
    "demo": Profile(
        _QUICK_MUON
        | _ON_SCENES
        | {
            "train.epochs": 2,
            "train.warmup_min_iterations": 0,
            "train.zoom": 0,
            "train.translate": 0.05,
            "train.hsv": (0, 0, 0),
        },
        stand_in_data=DEMO_DATA,
    ),
    "fast-0.5": Profile(_FAST_0_5),
    "demo-0.4": Profile(
        _ON_SCENES
        | {
            "train.optimizer": "adamw",
            "train.lr": 0.005,
            "train.momentum": 0.9,
            "train.epochs": 4,
            "train.nominal_batch": 8,
            "train.warmup_epochs": 0.5,
            "train.warmup_min_iterations": 0,
            "train.warmup_bias_lr": 0.2,
            "train.close_mosaic": 1,
            "train.zoom": 0.2,
            "train.hsv": (0.015, 0.2, 0.2),
        },
        stand_in_data=DEMO_DATA,
    ),
}
