import io
import itertools

import pytest
import torch
from rich.console import Console

from fbrt_bench.detectors.registry import untrained
from fbrt_bench.inference.predictor import Predictor
from fbrt_bench.measure.memory import peak_memory
from fbrt_bench.measure.speed import ROUNDS, Subject, time_together
from fbrt_bench.progress import Display
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.settings import Settings


class Stopwatch:
    """A clock that moves only when a network runs."""

    def __init__(self):
        self.now, self.calls = 0.0, []

    def subject(self, name, latencies):
        network = untrained(ModelSettings(scale="n"), 2)
        predictor = Predictor(network, Settings(), 0, torch.device("cpu"))

        def tick(*_):
            self.now += next(latencies)
            self.calls.append(name)

        predictor.network.register_forward_hook(tick)
        return Subject(predictor, 64)


def test_rounds_are_interleaved_and_warm_up_is_not_counted():
    watch = Stopwatch()
    steady = watch.subject("a", itertools.chain([9.0], itertools.repeat(0.02)))
    drifting = watch.subject("b", itertools.count(0.01, 0.01))
    a, b = time_together([steady, drifting], clock=lambda: watch.now)
    assert (a.median_ms, a.p99_ms, a.spread) == pytest.approx((20, 20, 0), abs=1e-6)
    assert (a.noisy, b.noisy, a.samples) == (False, True, 2 * ROUNDS)
    assert (b.median_ms, b.p90_ms) == pytest.approx((105, 165))
    assert "".join(watch.calls[4:12]) == "aabbbbaa"


def test_throughput_stands_beside_latency_and_shares_its_accuracy(project, rows, cli, trainings):
    (project / "batches.yaml").write_text(
        "{extends: tiny.yaml, variants: [], matrix: {speed.batch: [1, 3]}}"
    )
    one, three = rows("run batches.yaml").values()
    assert (one["speed"]["batch"], three["speed"]["batch"]) == (1, 3)
    assert three["fps"] == pytest.approx(3000 / three["latency_ms"])
    assert "batch 3" in three["note"]
    assert (len(trainings), len(list(project.glob("results/predictions/*.json")))) == (1, 1)
    assert list(rows("table batches.yaml").values()) == [one, three]


def test_peak_memory_counts_what_is_held_at_once():
    layer, image = torch.nn.Linear(10, 10, bias=False), torch.zeros(1000)

    def run():
        for _ in range(5):
            (image + 1).view(10, 100) * 2

    assert peak_memory(layer, image, run) == 4 * (100 + 3 * 1000)


def test_a_terminal_shows_time_left_for_the_job_and_the_suite():
    now, screen = [0.0], io.StringIO()
    screen.isatty = lambda: True
    console = Console(
        file=screen, force_terminal=True, force_interactive=True, get_time=lambda: now[0]
    )
    display = Display(console, "suite")
    display.expect(1000)
    display.begin("[red]row", 100, worth=2)
    for _ in range(20):
        now[0] += 1
        display.advance()
    console.print(display._bars)
    job, suite = screen.getvalue().splitlines()
    assert "[red]row" in job
    assert "0:01:20" in job
    assert "0:08:00" in suite
