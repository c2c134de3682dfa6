"""How much of each metric may be lost: points of accuracy, and a percentage of FPS."""

import math
from collections.abc import Mapping

from fbrt_bench.errors import BadInputError, suggest
from fbrt_bench.spec.metrics import ACCURACY, METRICS

# The same weights differ only by rounding between machines, whereas training anew amplifies
# rounding into a difference like that between seeds.
SAME_WEIGHTS = {"ap": 0.2, "ap50": 0.2, "ap75": 0.2, "fps": 20.0}
BY_PROFILE = {
    "demo": SAME_WEIGHTS | {"ap": 5.0, "ap50": 1.0, "ap75": 5.0},
    "demo-0.4": SAME_WEIGHTS | {"ap": 13.0, "ap50": 2.0, "ap75": 22.0},
}
PUBLISHED = SAME_WEIGHTS | {"ap": 0.5, "ap50": 0.5, "ap75": 0.5}


def checked(tolerances: Mapping[str, float], where: object) -> dict[str, float]:
    """Refuse a tolerance that would be ignored, or would let everything through."""
    keys = [key for key, m in METRICS.items() if key in ACCURACY or (m.gated and not m.exact)]
    for key, value in tolerances.items():
        if key in METRICS and METRICS[key].exact:
            raise BadInputError(f"{where}: {key} takes no tolerance, since it is exact. Remove it.")
        if key not in keys:
            raise BadInputError(f"{where}: there is no tolerance '{key}'. {suggest(key, keys)}")
        if not (math.isfinite(value) and 0 <= value < 100):
            raise BadInputError(f"{where}: give {key} a tolerance of 0 or more and under 100.")
    return dict(tolerances)
