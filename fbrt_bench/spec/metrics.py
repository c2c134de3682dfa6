"""The one table of measures and metrics. It drives `run`, the tables, the plots and the gate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Measure = str
"""A name that `--measure` takes."""


@dataclass(frozen=True)
class Metric:
    """A measured quantity: how it is read, shown and gated."""

    key: str
    heading: str
    measure: Measure
    read: Callable[[Any], float | None]
    """Reads it from a record of its measure."""
    higher_is_better: bool = False
    decimals: int = 1
    unit: str = ""
    divisor: float = 1
    gated: bool = False
    """Whether every baseline holds it."""
    exact: bool = False
    """Whether the gate fails on any change. Otherwise it may get worse by its tolerance."""

    @property
    def title(self) -> str:
        """The heading with its unit."""
        return f"{self.heading} ({self.unit})" if self.unit else self.heading

    def format(self, value: float, sign: str = "") -> str:
        """A measured value in the metric's unit."""
        return f"{value / self.divisor:{sign}z.{self.decimals}f}"


MEASURES: dict[Measure, str] = {}
"""The class of each measure's job, as `module:Class`."""
METRICS: dict[str, Metric] = {}


def register(measure: Measure, job: str, *metrics: Metric) -> None:
    """Add a measure, with the metrics that its records hold."""
    MEASURES[measure] = job
    METRICS.update({metric.key: metric for metric in metrics})


def _count(key: str, heading: str, **more: Any) -> Metric:
    return Metric(key, heading, "cost", lambda cost: cost.values.get(key), exact=True, **more)


def _size(key: str, kind: str, width: int) -> Metric:
    """The bytes of the parameters, without a file's own."""
    return Metric(
        key,
        "Size",
        "cost",
        lambda cost: cost.values["params"] * width / 1e6 if cost.values else None,
        unit=f"MB, {kind}",
        exact=True,
    )


def _memory(speed: Any) -> float | None:
    peak: int | None = speed.timing.peak_memory_bytes
    return None if peak is None else peak / 1e6


def _score(key: str) -> Metric:
    heading = key.capitalize() if key in AT_BEST_F1 else key[:2].upper() + key[2:].lstrip("_")
    gated = key in ("ap", "ap50", "ap75")
    return Metric(key, heading, "accuracy", lambda s: s.values.get(key), True, gated=gated)


register(
    "cost",
    "fbrt_bench.runner.jobs.cost:CostJob",
    _count("params", "Params", decimals=2, unit="M", divisor=1e6, gated=True),
    _count("gflops", "GFLOPs", gated=True),
    _size("size_mb", "FP32", 4),
    _size("size_fp16_mb", "FP16", 2),
    _count("gflops_fvcore", "GFLOPs", unit="fvcore"),
    _count("gflops_thop", "GFLOPs", unit="thop"),
)
register(
    "speed",
    "fbrt_bench.runner.jobs.time:TimeJob",
    Metric("fps", "FPS", "speed", lambda s: 1000 * s.batch / s.timing.median_ms, True, gated=True),
    Metric("latency_ms", "Latency", "speed", lambda s: s.timing.median_ms, decimals=2, unit="ms"),
    Metric("memory_mb", "Peak memory", "speed", _memory, unit="MB"),
)
AT_BEST_F1 = ("precision", "recall", "f1")
ACCURACY = (
    *("ap", "ap50", "ap75", "ap_vt", "ap_t", "ap_s", "ap_m", "ap_l"),
    *("ar", "ar1", "ar10", "ar100", "ar500", "ar_vt", "ar_t", "ar_s", "ar_m", "ar_l"),
    *AT_BEST_F1,
)
CLASS_AP = "ap."
"""Starts a column of one class's AP, as in `ap.car`."""
register("accuracy", "fbrt_bench.runner.jobs.score:ScoreJob", *map(_score, ACCURACY))

MAIN_METRICS = ("ap", "ap50", "ap75", "params", "gflops", "fps")


def metric_of(key: str) -> Metric | None:
    """Return the metric that a column shows, unless the column is a setting."""
    if not key.startswith(CLASS_AP):
        return METRICS.get(key)
    name = key.removeprefix(CLASS_AP)

    def read(scores: Any) -> float | None:
        folded = {own.casefold(): values for own, values in scores.classes.items()}
        ap: float | None = (scores.classes.get(name) or folded.get(name.casefold(), {})).get("ap")
        return ap

    return Metric(key, f"AP, {name}", "accuracy", read, higher_is_better=True)


def protocols_with(key: str) -> list[str]:
    """Return the protocols that have an accuracy metric."""
    having = {
        "coco": key not in ("ap_vt", "ap_t", "ar_vt", "ar_t", "ar1", "ar10", "ar100", "ar500"),
        "aitod": key not in ("ap_l", "ar_l", "ar1", "ar10", "ar100", "ar500"),
        "visdrone": "_" not in key and key != "ar",
        **dict.fromkeys(("yolov8", "ultralytics"), "_" not in key and not key.startswith("ar")),
        "uavdt": key in ("ap", "ar", *AT_BEST_F1),
    }
    return [protocol for protocol, has in having.items() if has]


def metric_keys() -> list[str]:
    """Return every metric in the order of JSON and CSV, which have accuracy first."""
    return list(dict.fromkeys([*ACCURACY, *METRICS]))
