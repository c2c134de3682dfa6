"""`python -m fbrt_bench`."""

from fbrt_bench.cli import app

app(prog_name="fbrt-bench")
