"""Results as a pandas DataFrame."""

from collections.abc import Sequence

import pandas as pd

from fbrt_bench.report.result_tables import results_table
from fbrt_bench.report.results import Results
from fbrt_bench.report.rows import SEED_CONTEXT, seed_rows
from fbrt_bench.spec.metrics import ACCURACY, CLASS_AP, METRICS

_FORMS = ("{}", "published_{}", "{}_std", "{}_yolov8", "{}_delta", "{}_delta_low", "{}_delta_high")


def to_dataframe(suites: Sequence[Results], *, by_seed: bool) -> pd.DataFrame:
    """Figures are floats, and NaN where they are not measured."""
    tables = [results_table(results, for_programs=True) for results in suites]
    rows = [pair for s in tables for pair in zip(s.payload["rows"], s.records, strict=True)]
    if by_seed:
        records = [record for nested, flat in rows for record in seed_rows(nested, flat)]
        frame = pd.DataFrame(records, columns=["name", "seed", *ACCURACY, *SEED_CONTEXT])
        frame = frame.astype({"seed": "Int64"})
    else:
        frame = pd.DataFrame([flat | _typed_settings(nested, flat) for nested, flat in rows])
    figures = {form.format(key) for key in METRICS for form in (*_FORMS, "{}_delta_published")}
    prefixes = CLASS_AP, "errors_", "threshold"
    return frame.astype({k: float for k in frame.columns if k in figures or k.startswith(prefixes)})


def _typed_settings(
    nested: dict[str, dict[str, object]], flat: dict[str, object]
) -> dict[str, object]:
    """The settings that are columns, as switches, numbers and tuples in place of text."""
    settings = {key.removeprefix("model."): value for key, value in nested["settings"].items()}
    return {k: tuple(v) if isinstance(v, list) else v for k, v in settings.items() if k in flat}
