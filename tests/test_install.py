"""The manual's ways to install, each in a new environment. `nox -s install` runs these."""

import json
import os
import shutil
import subprocess

import pytest
from manual import ROOT, installs

import fbrt_bench

PYTHONS = list(filter(None, os.environ.get("FBRT_BENCH_PYTHONS", "").split(os.pathsep)))
FROM_CLONE, FROM_WHEEL, FROM_GIT = installs(ROOT / "docs/guides/usage.md")
RUN_DEMO, RUN_TESTS = installs(ROOT / "README.md")


def shell(line, folder, *programs):
    """With nothing on the path but `programs` and what the system has."""
    path = os.pathsep.join([*map(str, programs), os.defpath])
    own = {"PATH": path, "URL": ROOT.as_uri(), "FBRT_BENCH_CACHE": str(folder / "cache")}
    done = subprocess.run(
        line, shell=True, cwd=folder, env=os.environ | own, capture_output=True, text=True
    )
    assert not done.returncode, done.stderr
    return done.stdout


def check_demo(folder, programs):
    rows = json.loads(
        shell("fbrt-bench table table5 --profile demo --format json", folder, programs)
    )
    assert [row["ap50"] > 90 and row["fps"] > 0 for row in rows["rows"]] == [True] * 4
    assert shell("fbrt-bench --version", folder, programs).split()[1] == fbrt_bench.__version__
    shell("fbrt-bench init mine.yaml && fbrt-bench report table5 --profile demo", folder, programs)


@pytest.fixture
def clone(tmp_path):
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    yield tmp_path / "clone"
    shutil.rmtree(tmp_path)  # an environment takes gigabytes


@pytest.mark.parametrize("line", [FROM_WHEEL, FROM_GIT], ids=["wheel", "git"])
@pytest.mark.parametrize("python", PYTHONS)
def test_an_install_runs_the_demo_without_a_clone(python, line, clone, tmp_path):
    subprocess.run([python, "-m", "venv", tmp_path / "venv"], check=True)
    shell(line, clone, programs := tmp_path / "venv/bin")
    shutil.rmtree(clone)
    shell("fbrt-bench run table5 --profile demo", tmp_path, programs)
    check_demo(tmp_path, programs)


@pytest.mark.parametrize("python", PYTHONS[:1])
def test_the_readmes_first_command(python, clone):
    shell(RUN_DEMO, clone, os.path.dirname(shutil.which(python)))  # noqa: PTH120
    check_demo(clone, clone / ".venv/bin")


def test_the_other_lines_are_parts_of_that_command_and_of_ci():
    assert FROM_CLONE in RUN_DEMO
    script = (ROOT / ".ci/run").read_text()
    for part in ("python3 -m venv", '-e ".[dev]"', "bin/nox"):
        assert part in RUN_TESTS
        assert part in script
