"""`nox` runs the usual checks, in the environment that it is installed in."""

import os
import sys
import tempfile

import nox

nox.options.default_venv_backend = "none"


def python(session: nox.Session, *arguments: str, **variables: str) -> None:
    session.run(sys.executable, *arguments, env=variables)


@nox.session
def lint(session: nox.Session) -> None:
    """Style of all code, and the layering of imports."""
    python(session, "-m", "ruff", "check", ".")
    python(session, "-m", "ruff", "format", "--check", ".")
    python(session, "-c", "from importlinter.cli import lint_imports_command as run; run()")


@nox.session
def types(session: nox.Session) -> None:
    """Strict mypy on the package."""
    python(session, "-m", "mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """pytest. Tests that need a GPU, a TeX engine or the reference data skip without them."""
    # Small networks gain little from threads, so each core gets tests of its own.
    workers = ("--numprocesses", "auto", "--maxprocesses", "8", "--dist", "loadfile")
    python(session, "-m", "pytest", *workers, *session.posargs, OMP_NUM_THREADS="1")


@nox.session
def older_ultralytics(session: nox.Session) -> None:
    """The tests of model YAMLs with Ultralytics 8.3, on which most forks are built."""
    with tempfile.TemporaryDirectory() as folder:
        only = ("--quiet", "--no-deps", "--no-compile", "--target", folder)
        python(session, "-m", "pip", "install", *only, "ultralytics==8.3.*")
        tests = ("tests/detectors/test_model_yamls.py", "--numprocesses", "2")
        python(session, "-m", "pytest", *tests, PYTHONPATH=folder, OMP_NUM_THREADS="1")


@nox.session
def gate(session: nox.Session) -> None:
    """Every bundled model's cost, and Table 5 trained anew on the demo scenes."""
    for suite, baseline in (("table1", "table1-cost"), ("table5", "table5-demo")):
        check = ("check", f"suites/{suite}.yaml", "--baseline", f"results/{baseline}.json")
        python(session, "-m", "fbrt_bench", *check, "--device", "cpu")


@nox.session(default=False)
def reference(session: nox.Session) -> None:
    """Write the reference pages from the code. A test fails while they are out of date."""
    python(session, "docs/reference/generate.py")


@nox.session(default=False)
def release(session: nox.Session) -> None:
    """Record the source as released if it computes the same. A test fails while that is due."""
    python(session, "tools/record_release.py", *session.posargs)


@nox.session(default=False)
def install(session: nox.Session) -> None:
    """Install in each way and run the demo: nox -s install -- python3.14 python3.15."""
    pythons = os.pathsep.join(session.posargs or [sys.executable])
    python(session, "-m", "pytest", "tests/test_install.py", FBRT_BENCH_PYTHONS=pythons)


@nox.session(default=False)
def kills(session: nox.Session) -> None:
    """Kill a suite 50 times, where the usual tests do so 4 times."""
    python(
        session,
        "-m",
        "pytest",
        "tests/runner/test_survival.py",
        "-k",
        "killed",
        FBRT_BENCH_KILLS="50",
    )


@nox.session(default=False)
def slurm(session: nox.Session) -> None:
    """Start a Slurm of one node and run a suite on it. It needs root, slurm-wlm and munge."""
    python(
        session,
        "-m",
        "pytest",
        "tests/runner/test_slurm.py",
        *session.posargs,
        FBRT_BENCH_SLURM="1",
    )


@nox.session(default=False)
def benchmarks(session: nox.Session) -> None:
    """Time us and Ultralytics alternately: nox -s benchmarks -- VISDRONE_FOLDER WEIGHTS."""
    python(session, "benchmarks/peer.py", *session.posargs)


@nox.session(default=False)
def gpu(session: nox.Session) -> None:
    """`doctor`, the GPU tests, then the benchmarks: nox -s gpu -- VISDRONE_FOLDER WEIGHTS."""
    python(session, "-m", "fbrt_bench", "doctor", "--device", "cuda")
    python(session, "-m", "pytest", "tests/test_gpu.py", "--numprocesses", "4")
    python(session, "benchmarks/peer.py", *session.posargs, "--device", "cuda", "--rounds", "1")
