"""Real processes, which are signalled, killed and crashed."""

import json
import os
import random
import shutil
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import write_visdrone
from processes import finish, outcome, start, wait_for

from fbrt_bench.measure import timing_lock
from fbrt_bench.store import job_status

RUN = "run tiny.yaml --measure accuracy --device cpu --set train.epochs=3 --set eval.every=2"
KILLS = int(os.environ.get("FBRT_BENCH_KILLS", 4))
BLOCKS = """
import ctypes, os, signal, torch

class Faulty(torch.nn.Module):
    def __init__(self, channels, stage, fault):
        super().__init__()
        self.fault = fault

    def forward(self, x):
        if self.training and self.fault == "crash":
            print("last words")
            ctypes.string_at(0)
        if self.training and self.fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.training and self.fault == "memory":
            torch.empty(2**60, dtype=torch.uint8)
        return x * torch.nan if self.training and self.fault == "nan" else x
"""


@pytest.fixture(autouse=True)
def _one_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def test_a_suite_that_is_killed_at_random_ends_as_an_unbroken_one(project):
    """FBRT_BENCH_KILLS sets how often. Whenever the suite gets through, it starts anew."""
    write_visdrone(project / "data", (("train", 20),))
    process = start(RUN, "--results", "unbroken")
    wait_for(lambda: list(project.glob("unbroken/activity/*.json")))
    began = time.monotonic()
    finish(process)
    span, rng, kills = time.monotonic() - began, random.Random(0), 0
    while kills < KILLS:
        notes, process = (
            {p: p.stat().st_mtime_ns for p in project.glob("results/activity/*.json")},
            start(RUN),
        )
        if rng.random() < 0.85:  # most moments of a start are spent on imports
            wait_for(lambda: process.poll() is not None or at_work(project, notes))  # noqa: B023
        with suppress(subprocess.TimeoutExpired):
            process.wait(rng.uniform(0, 0.7 * span))
        if process.poll() is not None:
            finish(process)
            assert outcome("results") == outcome("unbroken")
            shutil.rmtree("results")
            continue
        number = [signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT][kills % 4]
        with suppress(ProcessLookupError):
            rng.choice([os.killpg, os.killpg, os.kill])(process.pid, number)
        process.communicate(timeout=60)
        kills += 1
    finish(start(RUN))
    assert outcome("results") == outcome("unbroken")


def at_work(project, notes):
    with suppress(FileNotFoundError):
        return any(
            p.stat().st_mtime_ns != notes.get(p) for p in project.glob("results/activity/*.json")
        )


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_saves_and_status_tells(project, rows, cli, request, number, status):
    options = "tiny.yaml --set train.epochs=5000 --set eval.every=null"
    process = start(f"run {options} --measure accuracy --device cpu")
    request.addfinalizer(process.kill)
    wait_for(lambda: rows(f"status {options}")["Plain"]["epoch"])
    plain, full = rows(f"status {options}").values()
    assert (plain["state"], plain["device"], full["state"]) == ("running", "cpu", "waiting")
    assert full["seconds_left"] == pytest.approx(5000 * plain["epoch_seconds"])
    assert "caches stay" in cli("clean --yes --format markdown").stdout
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    log = finish(process, status)[1]
    assert "Stopped" in log
    assert "Traceback" not in log
    assert not list(project.rglob("*.partial"))
    assert not any(map(job_status.is_held, project.glob("results/locks/*")))
    assert rows(f"status {options}")["Plain"]["state"] == "waiting"
    assert rows(f"show {options}")["Plain"]["accuracy"] == "resume"


def test_variants_that_fail_in_any_way_leave_the_others(project, rows, cli):
    (project / "blocks.py").write_text(BLOCKS)
    faults = {
        "crash": "SIGSEGV",
        "nan": "not finite",
        "killed": "memory runs out",
        "memory": "allocate",
    }
    variants = [
        {"name": fault, "model": {"block": "blocks.py:Faulty", "options": {"fault": fault}}}
        for fault in (*faults, "sound")
    ]
    (project / "faults.yaml").write_text(json.dumps({"extends": "tiny.yaml", "variants": variants}))
    log = finish(
        start("run faults.yaml --measure accuracy --device cpu --allow-code --together 2"), 1
    )[1]
    table, states = rows("table faults.yaml"), rows("status faults.yaml")
    assert (table["sound"]["seeds"], states["sound"]["state"]) == (1, "done")
    for fault, reason in faults.items():
        assert (table[fault]["ap"], states[fault]["state"]) == (None, "failed")
        assert reason in table[fault]["note"]
        assert reason in states[fault]["failure"]
        assert states[fault]["log"] in log
    crash = Path(states["crash"]["log"]).read_text()
    assert "last words" in crash
    assert 'blocks.py", line 12' in crash


def test_two_commands_train_each_variant_once(project):
    processes = [start(RUN) for _ in range(2)]
    (first, first_log), (second, second_log) = map(finish, processes)
    assert first == second
    assert (first_log + second_log).count("epoch 1/3") == 2


def test_devices_share_the_work_and_the_timing_comes_last(project):
    line = "run tiny.yaml --device cpu,cpu --seeds 0,1 --measure accuracy,speed"
    output, log = finish(start(line))
    assert [row["seeds"] for row in json.loads(output)["rows"]] == [2, 2]
    assert log.count("epoch 1/1") == 4
    times = {
        kind: [
            json.loads(p.read_text())["provenance"]["time"]
            for p in project.glob(f"results/{kind}/**/*.json")
        ]
        for kind in ("scores", "speed")
    }
    assert max(times["scores"]) < min(times["speed"])
    assert all(row["speed"]["end_to_end"] for row in json.loads(output)["rows"])


def test_workers_that_share_a_device_end_as_they_do_alone(project):
    line = "run tiny.yaml --measure accuracy --seeds 0,1 --set train.epochs=6"
    log = finish(start(line, "--together", "3", "--results", "together"))[1]
    assert log.index("Plain, seed 1: training") < log.index("Plain, seed 0: epoch 6/6")
    finish(start(line, "--results", "alone"))
    assert outcome("together") == outcome("alone")
    assert len(outcome("alone")[1]) == 4


def test_a_timing_pauses_other_work_on_the_machine(monkeypatch):
    monkeypatch.setattr(timing_lock, "_LOOK_SECONDS", 0)
    steps, done = [], threading.Event()

    def train():
        other = timing_lock.TimingLock(lambda: None)
        with other.shared():
            while not done.wait(0.005):
                steps.append(None)
                other.make_way()

    (thread := threading.Thread(target=train)).start()
    timer = timing_lock.TimingLock(lambda: None)
    try:
        with timer.shared():
            for _ in range(2):
                seen = len(steps)
                wait_for(lambda: len(steps) > seen + 3)  # noqa: B023
                with timer.exclusive():
                    seen = len(steps)
                    time.sleep(0.2)
                    assert len(steps) == seen
    finally:
        done.set()
        thread.join()
