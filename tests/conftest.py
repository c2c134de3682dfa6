import json
import os
from pathlib import Path

import pytest
from helpers import write_project
from processes import InlineWorker, prepare_quick_worker
from typer.testing import CliRunner

from fbrt_bench.cli import app
from fbrt_bench.data.known import VISDRONE
from fbrt_bench.data.layouts import visdrone
from fbrt_bench.data.official import _fingerprints, label_hashes
from fbrt_bench.runner.jobs.train import TrainJob
from fbrt_bench.runner.scheduler import Scheduler
from fbrt_bench.workers import worker


@pytest.fixture(autouse=True, scope="session")
def _private_folders(tmp_path_factory):
    """No test sees the user's cache or datasets, and timings are brief."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FBRT_BENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("FBRT_BENCH_DATA", str(tmp_path_factory.mktemp("datasets")))
        patch.setenv("COLUMNS", "80")
        patch.delenv("FORCE_COLOR", raising=False)
        patch.setattr("fbrt_bench.measure.speed._TURN_SECONDS", 0.001)
        patch.setattr(worker, "_prepare", prepare_quick_worker)
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of reference values and real data, which is not part of the repository."""
    folder = Path(os.environ.get("FBRT_BENCH_REFERENCE", Path(__file__).parents[2] / "shared"))
    if not (folder / "reference").is_dir():
        pytest.skip("the reference data is not here")
    return folder


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder, with `tiny.yaml` and its dataset in VisDrone's layout."""
    monkeypatch.chdir(write_project(tmp_path))
    return tmp_path


@pytest.fixture(scope="session")
def cli():
    """Runs a command line and checks its exit status."""

    def run(line, *more, status=0, **keywords):
        arguments = [*line.split(), *map(str, more)]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False, **keywords)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture(scope="session")
def rows(cli):
    """Runs a command line and returns its JSON rows by name."""

    def run(line, *more, **keywords):
        output = cli(line, *more, "--format", "json", **keywords).stdout
        return {row["name"]: row for row in json.loads(output)["rows"]}

    return run


@pytest.fixture
def inline(monkeypatch):
    """Jobs run in this process, where a test can plant faults in them."""
    monkeypatch.setattr(worker, "Worker", InlineWorker)


@pytest.fixture
def trainings(monkeypatch):
    """The runs that have been trained in this test."""
    trained, finish = [], Scheduler.finish

    def note(scheduler, job):
        trained.extend([job.of] if isinstance(job, TrainJob) else [])
        finish(scheduler, job)

    monkeypatch.setattr(Scheduler, "finish", note)
    return trained


@pytest.fixture
def official(project, monkeypatch):
    """The tiny dataset passes for all of VisDrone, and the tiny recipe for the paper's."""
    from fbrt_bench.spec.settings import TrainSettings

    for name in ("train", "val"):
        split = visdrone.open_path(Path("data")).read_split(name)
        monkeypatch.setitem(VISDRONE.official_counts, name, (len(split), len(split.objects)))
        monkeypatch.setitem(_fingerprints(), f"labels visdrone {name}", label_hashes(split))
    suite = Path("tiny.yaml")
    suite.write_text(suite.read_text().replace("eval: {conf: 0.0}", ""))
    recipe = TrainSettings(epochs=1, nominal_batch=4, optimizer="adamw", lr=0.03, warmup_epochs=0)
    monkeypatch.setattr("fbrt_bench.report.results.TrainSettings", lambda: recipe)
