"""The commands as functions. Bad input raises `fbrt_bench.errors.BadInputError`."""

from fbrt_bench.api.checks import check, check_published
from fbrt_bench.api.comparing import compare, compare_files
from fbrt_bench.api.datasets import check_data, score, use_data
from fbrt_bench.api.diagnosis import doctor
from fbrt_bench.api.exporting import export
from fbrt_bench.api.figures import plot, report
from fbrt_bench.api.models import predict
from fbrt_bench.api.starting import init, schema
from fbrt_bench.api.suites import Report, dataframe, load, plan, run, table, write_predictions
from fbrt_bench.api.upkeep import find_leftovers, status
from fbrt_bench.spec.suite import Options

__all__ = [
    "Options",
    "Report",
    "check",
    "check_data",
    "check_published",
    "compare",
    "compare_files",
    "dataframe",
    "doctor",
    "export",
    "find_leftovers",
    "init",
    "load",
    "plan",
    "plot",
    "predict",
    "report",
    "run",
    "schema",
    "score",
    "status",
    "table",
    "use_data",
    "write_predictions",
]
