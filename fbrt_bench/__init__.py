"""Benchmark and ablate real-time aerial detectors. The Python interface is `fbrt_bench.api`."""

__version__ = "0.6.0"
