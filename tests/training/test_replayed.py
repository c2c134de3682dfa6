"""The GPU's way to train, as far as it can be seen without one."""

import gc
import weakref

import pytest
import torch
from taping import imitate_graphs

from fbrt_bench.data import scenes
from fbrt_bench.data.cache import ImageCache
from fbrt_bench.detectors.registry import build
from fbrt_bench.inference import compiling, graphs
from fbrt_bench.models.head import cell_grid
from fbrt_bench.models.losses.assignment import padded_size
from fbrt_bench.models.losses.detection import detection_loss
from fbrt_bench.models.placement import place
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.settings import TrainSettings
from fbrt_bench.training import proof
from fbrt_bench.training.augment import Augmenter
from fbrt_bench.training.batches import Loader
from fbrt_bench.training.gpu_augment import BatchParams, paint
from fbrt_bench.training.replayed import ReplayedTrainState, outputs_of
from fbrt_bench.training.schedule import Rates
from fbrt_bench.training.state import TrainState

CPU, NANO, SIDE = torch.device("cpu"), ModelSettings(scale="n"), 64


def feed(train, least=256):
    """The cache, and an epoch's batches as params."""
    split = scenes.open_scenes().read_split("val")
    images = ImageCache(split, SIDE)
    source = Augmenter(split, images, train)
    loader = Loader(augmenter=source, strides=NANO.strides, seed=0, paints=False, least_pairs=least)
    return torch.tensor(images.bytes).view(-1, 3), list(loader.epoch(0))


def whole_step(network, batch, cache, grid, amp=False):
    outputs = outputs_of(network, batch.pixels, cache, SIDE, amp)
    return detection_loss(outputs, batch.pairs, grid, batch.ignored)


@pytest.fixture
def replayed(monkeypatch):
    imitate_graphs(monkeypatch)
    monkeypatch.setattr(compiling, "compile_static", lambda function: function)


def test_padding_keeps_every_pair_in_few_sizes():
    sizes = [padded_size(count, 12_800) for count in range(0, 200_000, 97)]
    assert set(sizes) == {12_800, 51_200, 204_800}
    assert all(size >= 97 * index for index, size in enumerate(sizes))


def test_the_step_is_one_graph_of_fixed_shapes(monkeypatch):
    traced = []
    monkeypatch.setattr(compiling, "BACKEND", lambda graph, _: traced.append(graph) or graph)
    cache, batches = feed(TrainSettings(imgsz=SIDE, ignored_regions="exclude"), least=1024)
    network, grid = place(build(NANO, 4), CPU), cell_grid(NANO.strides, SIDE, SIDE, CPU)
    step = compiling.compile_static(whole_step)
    for batch in batches[:3]:
        expected = whole_step(network, batch, cache, grid)
        torch.testing.assert_close(step(network, batch, cache, grid), expected)
    [graph] = traced
    values = [node.meta.get("example_value") for node in graph.graph.nodes]
    sides = [side for value in values if isinstance(value, torch.Tensor) for side in value.shape]
    assert set(map(type, sides)) == {int}


def test_the_step_runs_on_the_meta_device():
    """That has no values, so any synchronisation or data-dependent shape raises."""
    meta, (cache, [batch, *_]) = torch.device("meta"), feed(TrainSettings(imgsz=SIDE))
    batch = batch._replace(
        pixels=BatchParams(*(t.to(meta) for t in batch.pixels)), pairs=batch.pairs.to(meta)
    )
    network, grid = place(build(NANO, 4), meta), cell_grid(NANO.strides, SIDE, SIDE, meta)
    whole_step(network, batch, cache.to(meta), grid).sum().backward()
    assert torch.nn.utils.clip_grad_norm_(network.parameters(), 10).device == meta


@pytest.mark.usefixtures("replayed")
@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
def test_replayed_steps_learn_what_eager_ones_do(optimizer):
    """With changing rates, two sizes of padding, a short batch, and a resumption midway."""
    train = TrainSettings(imgsz=SIDE, batch=3, optimizer=optimizer, momentum=0.9)
    (cache, small), (_, large) = feed(train), feed(train, least=2048)
    batches = [*small[:4], *large[4:8], small[-1], *small[8:16]]
    assert batches[8].size < 3
    eager = TrainState(build(NANO, 4), train, CPU, amp=False)
    quick = ReplayedTrainState(build(NANO, 4), train, CPU, amp=False, cache=cache)
    for number, batch in enumerate(batches):
        rates = Rates(
            1e-4 * (1 + number), 1e-3 / (1 + number), 0.9 if number else 0.8, 1 + number // 12
        )
        if number == 2:
            state, quick = (
                quick.snapshot(),
                ReplayedTrainState(build(NANO, 4), train, CPU, amp=False, cache=cache),
            )
            quick.restore(state)
        expected = eager.learn(batch._replace(pixels=paint(cache, batch.pixels, SIDE)), rates)
        torch.testing.assert_close(quick.learn(batch, rates), expected, rtol=1e-3, atol=0)
        states = [[state.network.state_dict(), state.ema.state_dict()] for state in (quick, eager)]
        torch.testing.assert_close(*states, rtol=1e-4, atol=1e-6)
        eager.network.load_state_dict(states[0][0])  # or rounding would grow from step to step
    assert quick.gradient_graph.replays >= 10
    assert quick.step_graph.replays > 8


def plant(fault, state):
    def halved(*arguments):
        terms = detection_loss(*arguments)
        return terms / 2 + terms.detach() / 2

    def stale(graph, index):
        """An argument stays as it was when the graph was recorded."""
        calls = []

        def call(*arguments):
            calls.append(arguments[index])
            old = calls[min(graphs.WARM_UPS, len(calls) - 1)]
            return graph(*arguments[:index], old, *arguments[index + 1 :])

        return call

    if fault == "halved gradient":
        state._loss_of = halved
    elif fault == "stale rate":
        state.step_graph = stale(state.step_graph, 0)
    else:
        state.gradient_graph = stale(
            state.gradient_graph, ["stale pixels", "stale boxes"].index(fault)
        )


@pytest.mark.usefixtures("replayed")
@pytest.mark.parametrize(("amp", "compiled"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("fault", ["halved gradient", "stale pixels", "stale boxes", "stale rate"])
def test_a_planted_fault_fails_the_proof(fault, amp, compiled):
    train = TrainSettings(imgsz=SIDE, batch=2)
    cache, batches = feed(train, least=1024)
    state = ReplayedTrainState(build(NANO, 4), train, CPU, amp=amp, cache=cache, compiled=compiled)
    plant(fault, state)
    with pytest.raises(graphs.NotReplayableError, match="away from the eager one"):
        proof.prove(state, batches[:3])


@pytest.mark.usefixtures("replayed")
@pytest.mark.parametrize(("optimizer", "amp"), [("sgd", True), ("adamw", False), ("muon", True)])
def test_a_sound_step_passes_the_proof_which_leaves_no_trace(optimizer, amp):
    train = TrainSettings(imgsz=SIDE, batch=2, optimizer=optimizer, box_loss="wiou")
    cache, batches = feed(train, least=1024)
    states = [ReplayedTrainState(build(NANO, 4), train, CPU, amp=amp, cache=cache) for _ in "ab"]
    for state in states:
        state.scaler.load_state_dict(state.scaler.state_dict() | {"scale": 8.0})
    proof.prove(states[0], batches[:3])
    for state in states:
        for batch in batches[:2]:
            state.learn(batch, Rates(0.01, 0.01, train.momentum, 1))
    torch.testing.assert_close(*(state.moving() for state in states), atol=0, rtol=0)
    assert not torch.equal(states[0].network.backbone.stem.bn.bias, torch.zeros(16))


@pytest.mark.usefixtures("replayed")
def test_a_state_and_its_graphs_are_freed_without_the_collector():
    cache, batches = feed(train := TrainSettings(imgsz=SIDE, batch=2), least=1024)
    state = ReplayedTrainState(build(NANO, 4), train, CPU, amp=False, cache=cache)
    for batch in batches[:3]:
        state.learn(batch, Rates(0.01, 0.01, train.momentum, 1))
    graph = weakref.ref(state.gradient_graph)
    gc.disable()
    try:
        del state
        assert graph() is None
    finally:
        gc.enable()


@pytest.mark.usefixtures("replayed")
def test_mixed_precision_is_replayed_with_its_changing_scale():
    train = TrainSettings(imgsz=SIDE, batch=2, momentum=0.9)
    cache, batches = feed(train)
    state = ReplayedTrainState(build(NANO, 4), train, CPU, amp=True, cache=cache)
    state.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**40, backoff_factor=2.0**-10)
    weight = state.network.backbone.stem.conv.weight
    moved, before = [], weight.clone()
    for batch in batches[:5]:
        state.learn(batch, Rates(0.01, 0.01, 0.9, 1))
        moved.append(not torch.equal(weight, before))
    assert (moved[:3], moved[-1]) == ([False] * 3, True)
    assert weight.isfinite().all()


def test_compile_is_not_part_of_a_trainings_key(inline, project, rows, trainings, monkeypatch):
    traced = []
    monkeypatch.setattr(compiling, "BACKEND", lambda graph, _: traced.append(graph) or graph)
    line = "run tiny.yaml --measure accuracy --only Full"
    assert rows(line, "--compile") == rows(line)
    assert (len(trainings), bool(traced)) == (1, True)
