"""Running commands as processes of their own, and jobs without one."""

import json
import signal
import subprocess
import sys
import time
from concurrent.futures import Future
from pathlib import Path
from queue import SimpleQueue

from fbrt_bench.workers import worker


def prepare_quick_worker(*arguments):
    """A real worker, whose timings are brief."""
    worker._prepare(*arguments)
    from fbrt_bench.measure import pace, speed

    speed._TURN_SECONDS, pace._SECONDS = 0.001, 0.01


class InlineWorker:
    output = ()

    def __init__(self):
        worker._updates = SimpleQueue()

    def submit(self, function, *arguments):
        future = Future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    def updates(self):
        while not worker._updates.empty():
            yield worker._updates.get()

    def result(self, future):
        return future.result()

    @staticmethod
    def close_all(_):
        pass


def imported_by(*arguments):
    """A command's output, and the top-level modules that it imports, in a new process."""
    command = [sys.executable, "-X", "importtime", "-m", "fbrt_bench", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return done.stdout, {line.split("|")[-1].strip() for line in done.stderr.splitlines()}


def start(line, *more):
    command = [sys.executable, "-m", "fbrt_bench", *line.split(), *more, "--format", "json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # Tests that run in the background would pass on that Ctrl-C is ignored.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, start_new_session=True, **pipes)
    finally:
        signal.signal(signal.SIGINT, earlier)


def finish(process, status=0):
    output, log = process.communicate(timeout=300)
    assert process.returncode == status, log
    return output, log


def outcome(folder):
    """All that a finished run has measured, bit for bit."""
    scores = {
        p.name: json.loads(p.read_text())["values"] for p in Path(folder).glob("scores/[!.]*")
    }
    records = {p.name: json.loads(p.read_text()) for p in Path(folder).glob("training/[!.]*")}
    curves = {
        name: [r["weights"], *([e["box"], e["scores"]] for e in r["epochs"])]
        for name, r in records.items()
    }
    assert curves
    return scores, curves


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found
