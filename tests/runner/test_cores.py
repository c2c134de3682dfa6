"""Small trainings share a CPU's cores without being asked to."""

from pathlib import Path

import pytest

from fbrt_bench.inputs import Inputs
from fbrt_bench.runner.executors import cores, local
from fbrt_bench.runner.jobs.train import TrainJob
from fbrt_bench.store.records import Device

RUN = "run tiny.yaml --measure accuracy --only Full"


@pytest.fixture
def started(project, inline, monkeypatch):
    """On a CPU of two cores: the threads of each training, and of what ran when it began."""
    found, running, start = {}, [], local._Slot.start

    def note(slot, job, gflops, threads):
        running[:] = [(other, busy) for other, busy in running if other.call]
        if isinstance(job, TrainJob):
            found[job.of.seed] = threads, sum(busy for _, busy in running)
            if Path(f"stop{job.of.seed}").exists():
                raise KeyboardInterrupt
        running.append((slot, threads))
        start(slot, job, gflops, 1)

    monkeypatch.setattr(local._Slot, "start", note)
    monkeypatch.setattr(
        Inputs, "device", lambda *_, **__: Device(kind="cpu", name="two", threads=2)
    )
    monkeypatch.setattr(cores, "_free_memory", lambda: 8e9)
    return found


@pytest.mark.parametrize(
    ("jobs", "workers", "threads"),
    [(1, 1, [8]), (3, 3, [2, 2, 2]), (10, 8, [1] * 8 + [4, 4]), (4, 2, [4] * 4)],
)
def test_a_last_round_takes_all_cores(jobs, workers, threads):
    assert cores.threads_in_turn(jobs, workers, 8) == threads


def test_two_trainings_run_side_by_side_and_the_third_alone(started, cli):
    cli(f"{RUN} --seeds 0,1,2")
    assert started == {0: (1, 0), 1: (1, 1), 2: (2, 0)}


@pytest.mark.parametrize("more", ["--together 1", "--set train.batch=256"])
def test_large_steps_and_the_option_keep_one_worker(started, cli, more):
    cli(f"{RUN} --seeds 0,1 {more}")
    assert started == {0: (2, 0), 1: (2, 0)}


def test_little_memory_keeps_one_worker(started, cli, monkeypatch):
    monkeypatch.setattr(cores, "_free_memory", lambda: 1.5e9)
    cli(f"{RUN} --seeds 0,1")
    assert started == {0: (2, 0), 1: (2, 0)}


def test_a_stopped_suite_goes_on_with_the_threads_that_it_began_with(started, cli):
    Path("stop1").touch()
    cli(f"{RUN} --seeds 0,1", status=130)
    Path("stop1").unlink()
    cli(f"{RUN} --seeds 1")
    assert started[1][0] == 1
    cli(f"{RUN} --seeds 1 --force")
    assert started[1][0] == 2
