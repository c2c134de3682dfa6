"""`fbrt-bench schema`."""

from fbrt_bench.cli import common


def schema() -> None:
    """Print the JSON Schema of suite files."""
    from fbrt_bench.spec.json_schema import schema_text

    common.finish(schema_text())
