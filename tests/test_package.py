import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_wheel_runs_a_bundled_suite_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    line = "-m fbrt_bench run table5 --only RR --measure cost --format json"
    done = subprocess.run(
        [sys.executable, *line.split()],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        check=True,
        capture_output=True,
    )
    assert json.loads(done.stdout)["rows"][0]["params"] == 9_124_478
    for file in ("suites/table5.yaml", "spec/starter.yaml", "report/templates/page.html.jinja"):
        assert (tmp_path / "site/fbrt_bench" / file).exists()
