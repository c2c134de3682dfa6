import contextlib
import itertools
import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import make_split

from fbrt_bench.data import scenes
from fbrt_bench.data.cache import ImageCache
from fbrt_bench.detectors.registry import build
from fbrt_bench.errors import JobError
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.profiles import PROFILES
from fbrt_bench.spec.settings import EvalSettings, Settings, TrainSettings
from fbrt_bench.store import keys
from fbrt_bench.training import history, loop, time_budget
from fbrt_bench.training.augment import Augmenter
from fbrt_bench.training.batches import Loader
from fbrt_bench.training.loop import Trainer
from fbrt_bench.training.priors import set_head_biases
from fbrt_bench.training.schedule import Rates, average_share, average_span, rates_at
from fbrt_bench.training.state import TrainState

CPU = torch.device("cpu")
NANO = ModelSettings(scale="n")
FAST = PROFILES["fast"].get_train_settings()


@pytest.fixture(scope="module")
def split():
    whole = scenes.open_scenes().read_split("train")
    kept, pictures = whole.objects.image < 10, [whole.pictures.read(index) for index in range(10)]
    arrays = whole.objects.xywh[kept], whole.objects.label[kept], whole.objects.image[kept]
    return make_split(*arrays, pictures=pictures, classes=4)


def trainer(split, folder, *, every=None, evaluate=None, on_epoch=lambda _: None, **train):
    train = {"imgsz": 96, "epochs": 3, "close_mosaic": 1, "warmup_min_iterations": 0} | train
    return Trainer(
        settings=Settings(model=NANO, train=TrainSettings(**train), eval=EvalSettings(every=every)),
        split=split,
        seed=0,
        device=CPU,
        amp=False,
        checkpoint=folder / "state.pt",
        evaluate=evaluate,
        on_epoch=on_epoch,
    )


def first_batch(split, train):
    source = Augmenter(split, ImageCache(split, train.imgsz), train)
    return next(Loader(augmenter=source, strides=NANO.strides, seed=0).epoch(0))


def test_the_papers_schedule():
    paper, length = TrainSettings(), 1618
    assert rates_at(paper, 0, length) == (0, 0.1, 0.8, 1)
    lr = 0.01 * (1 - 0.99 / 300)
    halfway = (lr / 2, (0.1 + lr) / 2, (0.8 + 0.937) / 2, 8)
    assert rates_at(paper, 3 * length // 2, length) == pytest.approx(halfway)
    assert rates_at(paper, 150 * length, length) == pytest.approx((0.00505, 0.00505, 0.937, 16))
    assert rates_at(paper, 300 * length - 1, length).weight_lr == pytest.approx(0.000133)
    assert rates_at(paper, 50, 10).momentum == pytest.approx(0.8685)  # at least 100 iterations


def test_a_cooldown_holds_the_rate_and_then_lowers_it_with_every_batch():
    train = TrainSettings(
        epochs=2, cooldown=0.7, final_lr_fraction=0, warmup_epochs=0, nominal_batch=None
    )
    rates = [rates_at(train, iteration, 50) for iteration in (0, 30, 65, 99)]
    assert [r.weight_lr for r in rates] == pytest.approx([0.01, 0.01, 0.005, 0.01 / 70])
    assert {r.accumulation for r in rates} == {1}


def test_the_average_spans_its_share_of_the_steps():
    span = average_span(TrainSettings(epochs=10, ema=0.05, nominal_batch=8), 400)
    assert [average_share(steps, span) for steps in (0, 9, 99, 1999)] == [1, 0.1, 0.01, 0.01]


@pytest.mark.parametrize(("side", "widths"), [(4, [16, 32]), (128, [62, 59])])
def test_a_head_starts_at_the_datas_sizes_and_frequencies(side, widths):
    """Boxes are halved to 640 px, and each side is at least one stride from its cell."""
    labels = [0] * 799 + [1] * 79
    data = make_split([(0, 0, side, side)] * 878, labels, [0] * 878, images=10, size=(1280, 1280))
    network = build(NANO, 3)
    assert set_head_biases(network, data, 640)
    outputs = network.eval()(torch.zeros(1, 3, 64, 64))
    boxes = network.locate(outputs.boxes[0], torch.arange(80), 64, 64)[[0, -1]]
    assert (boxes[:, 2] - boxes[:, 0]).tolist() == pytest.approx(widths, abs=6)
    per_image = outputs.logits[0, 0].sigmoid() * 80**2
    assert per_image.tolist() == pytest.approx([80, 8, 0.1], rel=0.01)


def test_gains_scale_their_terms(split):
    usual = TrainSettings(imgsz=96)
    other = TrainSettings(imgsz=96, box_gain=15, class_gain=1.5, distribution_gain=0)
    first, second = (
        TrainState(build(NANO, 4), train, CPU, amp=False).loss(first_batch(split, train))
        for train in (usual, other)
    )
    assert [(second[name] / first[name]).item() for name in first] == pytest.approx([2, 3, 0])


def test_golden_loss_curve(split, tmp_path):
    """If this changes on purpose, raise RECIPE_VERSION: stored trainings are then another's."""
    epochs = (
        trainer(split, tmp_path, imgsz=320, nominal_batch=8, lr=0.001).run(build(NANO, 4)).epochs
    )
    curve = [(epoch.box, epoch.cls, epoch.dfl) for epoch in epochs]
    golden = {1: [[6.2725, 4.2997, 4.2326], [6.4323, 4.3218, 4.2241], [6.3583, 4.2982, 4.148]]}
    np.testing.assert_allclose(curve, golden[keys.RECIPE_VERSION], rtol=0.002)


@pytest.mark.parametrize(
    "more", [{"optimizer": "sgd"}, {"optimizer": "adamw", "box_loss": "wiou"}, FAST | {"crop": 64}]
)
def test_a_resumed_training_ends_bit_for_bit_as_an_unbroken_one(split, tmp_path, more):
    # Three batches an epoch and a step after every two: a gradient is pending at the first stop.
    recipe = more | {"epochs": 3, "batch": 4, "nominal_batch": 8, "warmup_epochs": 0, "lr": 0.002}
    unbroken = trainer(split, tmp_path / "a", **recipe).run(build(NANO, 4))

    def stop(_):
        raise KeyboardInterrupt

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            trainer(split, tmp_path / "b", on_epoch=stop, **recipe).run(build(NANO, 4))
    done = []
    resumed = trainer(split, tmp_path / "b", on_epoch=done.append, **recipe).run(build(NANO, 4))
    assert [epoch.epoch for epoch in done] == [3]
    assert [epoch.box for epoch in resumed.epochs] == [epoch.box for epoch in unbroken.epochs]
    states = resumed.network.state_dict(), unbroken.network.state_dict()
    torch.testing.assert_close(*states, rtol=0, atol=0)


@pytest.mark.parametrize(("checkpoint", "reported"), [("last", 3), ("best", 2)])
def test_which_epoch_is_reported(split, tmp_path, checkpoint, reported):
    seen = []

    def evaluate(network):
        seen.append(network.backbone.stem.conv.weight.clone())
        return {"coco": {"ap": [1.0, 5.0, 3.0][len(seen) - 1]}}

    trained = trainer(
        split, tmp_path, every=1, evaluate=evaluate, checkpoint=checkpoint, nominal_batch=4
    ).run(build(NANO, 4))
    assert trained.reported_epoch == reported
    matches = [torch.equal(trained.network.backbone.stem.conv.weight, weight) for weight in seen]
    assert matches == [epoch == reported for epoch in (1, 2, 3)]


def test_scoring_during_a_fast_training_leaves_its_weights_as_they_are(split, tmp_path):
    recipe = FAST | {"crop": 64, "batch": 4, "epochs": 3, "close_crop": 0}
    scored, unscored = (
        trainer(split, tmp_path / str(every), every=every, evaluate=lambda _: {}, **recipe)
        .run(build(NANO, 4))
        .network
        for every in (1, None)
    )
    torch.testing.assert_close(scored.state_dict(), unscored.state_dict(), rtol=0, atol=0)
    assert scored.backbone.stem.bn.num_batches_tracked == 2  # the last epoch's, measured anew


CLOSING = FAST | {"crop": 64, "batch": 2, "epochs": 4, "close_crop": 0.4}
"""Three batches an epoch, of which the last five have one whole image of 96 px."""


def test_the_closing_phase_trains_on_whole_images_with_frozen_statistics(split, tmp_path):
    network, steps = build(NANO, 4), []
    norm = network.backbone.stem.bn

    def record_step(module, inputs):
        if torch.is_grad_enabled():
            steps.append((*inputs[0].shape[::3], norm.training, norm.running_mean.clone()))

    network.register_forward_pre_hook(record_step)
    trained = trainer(split, tmp_path, **CLOSING).run(network).network
    assert [step[:3] for step in steps] == [(2, 64, True)] * 7 + [(1, 96, False)] * 5
    assert torch.equal(trained.backbone.stem.bn.running_mean, steps[7][3])
    assert not torch.equal(trained.backbone.stem.bn.weight, torch.ones_like(norm.weight))


@pytest.mark.parametrize("stop_after", [6, 7, 8, 9])
def test_a_training_resumes_bit_for_bit_around_the_closing_phase(split, tmp_path, stop_after):
    expected = trainer(split, tmp_path / "a", **CLOSING).run(build(NANO, 4)).network
    batch_numbers = itertools.count(1)

    def interrupt(sample_count):
        if sample_count and next(batch_numbers) == stop_after:
            raise KeyboardInterrupt

    context = trainer(split, tmp_path / "b", **CLOSING)
    with pytest.raises(KeyboardInterrupt):
        replace(context, on_images=interrupt).run(build(NANO, 4))
    actual = context.run(build(NANO, 4)).network
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("epoch_seconds", "checkpoint", "save_count", "validation_count"),
    [(1, "last", 20, 2), (60, "last", 299, 29), (1, "best", 20, 30)],
)
def test_checkpoints_and_validation_are_limited_by_time(
    split, tmp_path, monkeypatch, epoch_seconds, checkpoint, save_count, validation_count
):
    """A checkpoint takes 0.3 s and a validation 4 s, on a clock that nothing else advances."""
    durations = []
    monkeypatch.setattr(time_budget, "time", SimpleNamespace(perf_counter=lambda: sum(durations)))
    monkeypatch.setattr(history, "write_atomically", lambda *_: durations.append(0.299))
    settings = {"every": "auto", "epochs": 300, "checkpoint": checkpoint}
    context = trainer(split, tmp_path, evaluate=lambda _: durations.append(4) or {}, **settings)
    epochs, network = history.History(context), torch.nn.Linear(1, 1)
    for _ in range(300):
        epochs.add({"loss": 1.0}, epoch_seconds, network, dict)
    assert (durations.count(0.299), durations.count(4)) == (save_count, validation_count)
    assert checkpoint == "best" or sum(durations) <= 0.05 * 300 * epoch_seconds


def test_bf16_rounds_the_loss_and_keeps_the_weights_in_fp32(split):
    losses = []
    for precision in ("fp32", "bf16"):
        train = TrainSettings(imgsz=64, batch=2, precision=precision)
        state = TrainState(build(NANO, 4), train, CPU, amp=False)
        losses.append(state.learn(first_batch(split, train), Rates(0.01, 0.01, 0.9, 1))["cls"])
        assert {parameter.dtype for parameter in state.learned} == {torch.float32}
    assert 0 < abs(losses[1] / losses[0] - 1) < 0.05


def test_a_diverged_training_fails(split, tmp_path):
    with pytest.raises(JobError, match="not finite"):
        trainer(split, tmp_path, lr=1e30, warmup_epochs=0, nominal_batch=4).run(build(NANO, 4))


def test_one_step_follows_the_recipe(split):
    """Summed gradients, clipped to 10; Nesterov; decay on kernels only; the biases' rate; EMA."""
    train = TrainSettings(imgsz=96, batch=4, nominal_batch=10, weight_decay=0.5)
    state = TrainState(build(NANO, 4), train, CPU, amp=False)
    before = {name: tensor.clone() for name, tensor in state.network.named_parameters()}
    batch, rates = first_batch(split, train), Rates(0.1, 0.3, 0.9, accumulation=2)
    state.learn(batch, rates)
    summed = {name: 2 * tensor.grad for name, tensor in state.network.named_parameters()}
    assert state.steps == 0
    state.learn(batch, rates)

    norm = torch.cat([gradient.flatten() for gradient in summed.values()]).norm()
    assert norm > 10
    averaged, decay = state.ema.state_dict(), 0.9999 * (1 - math.exp(-1 / 2000))
    for name, after in state.network.named_parameters():
        pull = 0.5 * 4 * 2 / 10 * before[name] if after.ndim == 4 else 0
        lr = 0.3 if name.endswith("bias") else 0.1
        expected = before[name] - lr * 1.9 * (summed[name] * 10 / norm + pull)
        torch.testing.assert_close(after, expected, atol=1e-5, rtol=1e-4)
        mixed = decay * before[name] + (1 - decay) * after
        torch.testing.assert_close(averaged[name], mixed, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("optimizer", ["sgd", "muon"])
def test_mixed_precision_skips_overflowed_steps_and_then_learns(split, optimizer):
    train = TrainSettings(imgsz=64, batch=2, optimizer=optimizer)
    state = TrainState(build(NANO, 4), train, CPU, amp=True)
    weight, batch = state.network.backbone.pyramid.enter.conv.weight, first_batch(split, train)
    before = weight.clone()
    state.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**40)
    state.learn(batch, Rates(0.01, 0.01, 0.9, 1))
    assert state.scaler.get_scale() == 2**39
    assert torch.equal(weight, before)
    state.scaler.update(new_scale=1.0)
    state.learn(batch, Rates(0.01, 0.01, 0.9, 1))
    assert 0 < (weight - before).abs().max() < 0.2


def test_a_fourth_loss_term_is_recorded(split, tmp_path, monkeypatch):
    loss = TrainState.loss
    monkeypatch.setattr(TrainState, "loss", lambda *both: loss(*both) | {"more": torch.tensor(2.0)})
    [epoch] = trainer(split, tmp_path, epochs=1).run(build(NANO, 4)).epochs
    assert list(epoch.terms()) == ["box", "class", "distribution", "more"]
    assert epoch.terms()["more"] == 2


def overflowing(network, batches):
    """Some batches overflow in the middle of the network."""
    calls = itertools.count()

    def hook(layer, _, output):
        return output * math.inf if layer.training and next(calls) in batches else None

    network.backbone.stages[1].register_forward_hook(hook)
    return network


@pytest.fixture
def scaled(monkeypatch):
    """Mixed precision's scaler, without float16, in which a CPU is slow."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())


@pytest.mark.usefixtures("scaled")
def test_one_overflow_is_skipped_with_its_statistics(split, tmp_path):
    context = replace(trainer(split, tmp_path, nominal_batch=4, epochs=2), amp=True)
    trained = context.run(overflowing(build(NANO, 4), {1}))
    assert all(tensor.isfinite().all() for tensor in trained.network.state_dict().values())
    assert all(math.isfinite(epoch.box) for epoch in trained.epochs)


@pytest.mark.usefixtures("scaled")
@pytest.mark.parametrize("what", ["loss", "gradient", "weights"])
def test_a_run_of_overflows_or_lost_weights_fail(split, tmp_path, what):
    context = trainer(split, tmp_path, imgsz=64, batch=2, nominal_batch=2, epochs=8)
    network = overflowing(build(NANO, 4), {"loss": range(5, 10), "weights": {4}}.get(what, ()))
    if what == "gradient":
        network.backbone.stem.conv.weight.register_hook(lambda gradient: gradient * math.nan)
    with pytest.raises(JobError, match=f"the {what} (is|are) not finite"):
        replace(context, amp=what != "weights").run(network)


def test_an_epoch_keeps_its_loss_terms_in_few_allocations():
    """A tensor for each batch would fragment the heap by gigabytes over a full dataset's epoch."""
    progress = loop._Part()
    for index in range(1000):
        progress.add({"box": torch.tensor(float(index))})
    assert torch.stack(progress.terms).flatten().tolist() == list(range(1000))
    assert len({terms.untyped_storage().data_ptr() for terms in progress.terms}) <= 128
