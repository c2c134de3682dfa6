"""The default path on CUDA, on a simulated GPU. It holds launches and waits, and claims no time."""

import gc
import json
import random
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import VAL, write_suite
from simulated_cuda import CUDA, simulated_cuda

from fbrt_bench import api
from fbrt_bench.data import scenes
from fbrt_bench.detectors import registry
from fbrt_bench.inference import graphs, lean
from fbrt_bench.inference.predictor import Predictor
from fbrt_bench.measure import diagnosis, pace
from fbrt_bench.models.blocks import MultiKernelPerception
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.profiles import PROFILES
from fbrt_bench.spec.settings import Settings, TrainSettings
from fbrt_bench.training import proof
from fbrt_bench.training.history import History
from fbrt_bench.training.schedule import Rates

NANO = ModelSettings(scale="n")
FAST = PROFILES["fast"].get_train_settings()
TINY = {"scale": "n", "width": 0.125}


@pytest.fixture
def gpu(monkeypatch, tmp_path, request):
    monkeypatch.setenv("FBRT_BENCH_CACHE", str(tmp_path / "cache"))  # which remembers the device
    with simulated_cuda(monkeypatch, *getattr(request, "param", ())) as simulated:
        yield simulated


def test_the_simulation_refuses_what_a_gpu_would(gpu):
    there = torch.ones(3, device="cuda")
    assert (there + 1).device == CUDA != there.cpu().device
    with pytest.raises(RuntimeError, match="same device"):
        there + torch.ones(3)
    with pytest.raises(TypeError, match="to numpy"):
        there.numpy()
    gpu.reset()
    there[there > 0].sum().item()
    assert (gpu.launches.total(), gpu.waits.total()) == (3, 2)


def set_up(step, **train):
    settings = Settings(model=NANO, train=TrainSettings(**train | {"imgsz": 64, "batch": 4}))
    trainer = pace.trainer_on_scenes(settings, CUDA, amp=True, step=step)
    state, loader = trainer.setup(registry.build(NANO, 4))
    return state, next(loader.epoch(0))


@pytest.mark.parametrize(
    ("step", "recipe", "accumulation", "most"),
    [("replayed", {}, 1, 16), ("replayed", FAST, 1, 22), ("eager", {}, 16, 860)],
    ids=["paper", "fast", "eager"],
)
def test_a_batch_has_few_launches_and_no_wait(gpu, step, recipe, accumulation, most):
    state, batch = set_up(step, **recipe)
    for _ in range(graphs.WARM_UPS + 2):
        gpu.reset()
        state.learn(batch, Rates(0.001, 0.001, state.recipe.momentum, accumulation))
    assert not gpu.waits
    assert gpu.launches.total() <= most
    assert gpu.launches["a graph"] == (2 if step == "replayed" else 0)
    assert gpu.launches["add_"] < 80  # of over 190 parameters


def test_the_closing_phase_is_verified_and_replayed(gpu, tmp_path, monkeypatch):
    recipe = FAST | {"imgsz": 96, "crop": 64, "batch": 5, "epochs": 1, "close_crop": 0.5}
    settings = Settings(model=ModelSettings(**TINY), train=TrainSettings(**recipe))
    trainer = pace.trainer_on_scenes(settings, CUDA, amp=True, step="replayed")
    verified, prove = [], proof.prove

    def record_verification(state, batches):
        prove(state, batches)
        verified.append((state, state.side, state.has_frozen_bn))

    monkeypatch.setattr(proof, "prove", record_verification)
    replace(trainer, checkpoint=tmp_path / "state.pt").run(registry.build(settings.model, 4))
    assert [entry[1:] for entry in verified] == [(64, False), (96, True)]
    assert verified[1][0].gradient_graph.replays > proof.BATCHES / 2


@torch.inference_mode()
def test_an_image_is_decoded_inside_the_graph_to_the_cpus_boxes(gpu):
    network, pictures = registry.untrained(NANO, 4), scenes.open_scenes().read_split("val").pictures
    settings = Settings(eval={"imgsz": 96, "conf": 0.0005}, speed={"runtime": "cudagraph"})
    ours = Predictor(network, settings, 1000, CUDA)
    plain = Predictor(network, settings, 1000, torch.device("cpu"), runtime="eager")
    for index in range(2):
        asked = [pictures.read(index)], pictures.sizes[:1], ""
        gpu.reset()
        [found], [expected] = ours.predict(*asked), plain.predict(*asked)
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
        assert 0 < len(found[0]) < 180 * 4
    assert gpu.waits.total() == 4  # for its finiteness, its candidates, NMS and its boxes
    assert gpu.launches.total() <= 24
    images = ours.prepare(asked[0])
    gpu.reset()
    ours.decode(images, ours.forward(images))
    assert (gpu.launches, gpu.waits) == ({"copy_": 1, "a graph": 1}, {"tolist": 1})


def test_the_default_path_trains_resumes_predicts_and_times(gpu, project, cli, monkeypatch):
    write_suite({"name": "A"}, model=TINY, profile="fast", eval={"conf": 0.0, "every": 1})
    add = History.add

    def interrupted(history, *arguments):
        add(history, *arguments)
        if history.context.device == CUDA:  # and so not in a probe of our code
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(History, "add", interrupted)
        cli("run s.yaml", status=130)
    result = cli("run s.yaml --format json")
    table = json.loads(result.stdout)
    [row] = table["rows"]
    assert "resuming after epoch 1" in result.stderr
    assert "eagerly" not in result.stderr
    assert "in amp" in table["caption"]
    assert (row["speed"]["device"], row["speed"]["runtime"]) == ("Simulated GPU", "cudagraph")
    assert list(row["speed"]["stage_shares"]) == ["network and decode", "nms"]

    monkeypatch.setattr(lean, "Trunk", lambda _: pytest.fail("lean launches more kernels"))
    gpu.reset()
    assert len(api.predict("s.yaml", Path("data", VAL), output=None, conf=0).found) == 4
    assert gpu.launches["convolution"] + gpu.launches["conv2d"] > 50


def test_bf16_is_rejected_on_a_gpu(gpu, project, cli):
    write_suite({"name": "A"}, model=TINY, train={"precision": "bf16"})
    assert "bf16 needs a CPU" in cli("run s.yaml", status=2).stderr


def in_block(monkeypatch, act):
    forward = MultiKernelPerception.forward

    def changed(self, x):
        if x.is_cuda:
            act(self, x)
        return forward(self, x)

    monkeypatch.setattr(MultiKernelPerception, "forward", changed)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("wait", "waits for the GPU"),
        ("random", "random numbers on the host"),
        ("counter", "attributes"),
        ("capture", "when stream is capturing"),
    ],
)
def test_what_cannot_be_replayed_goes_on_eagerly(gpu, project, cli, monkeypatch, fault, cause):
    faults = {
        "wait": lambda _, x: x.sum().item(),
        "random": lambda *_: random.random(),
        "counter": lambda block, _: setattr(block, "calls", getattr(block, "calls", 0) + 1),
        "capture": lambda *_: gpu.tape and torch.cuda.synchronize(),
    }
    in_block(monkeypatch, faults[fault])
    timed = fault in ("wait", "capture")
    write_suite({"name": "A"}, model=TINY, seeds=[0, 1], train={"imgsz": 64, "epochs": 1})
    result = cli("run s.yaml --format json --measure", "accuracy,speed" if timed else "accuracy")
    said, [row] = " ".join(result.stderr.split()), json.loads(result.stdout)["rows"]
    assert said.count("The training of A goes on eagerly") == 1
    assert cause in said
    assert row["seeds"] == 2
    assert not timed or row["speed"]["runtime"] == "eager"


def test_a_sticky_error_fails_its_own_row_alone(gpu, project, rows, monkeypatch):
    in_block(monkeypatch, lambda *_: setattr(gpu, "error", "CUDA error: device-side assert"))
    both = {"name": "Bad"}, {"name": "Good", "model": {"kernels": []}}
    write_suite(*both, model=TINY, train={"imgsz": 64, "epochs": 1})
    table = rows("run s.yaml --measure accuracy --eager", status=1)
    assert "device-side assert" in table["Bad"]["note"]
    assert table["Good"]["seeds"] == 1


def test_nothing_is_collected_while_a_graph_is_recorded(gpu):
    collecting = []
    replayed = graphs.Replayed(lambda x: collecting.append(gc.isenabled()) or x + 1)
    for _ in range(graphs.WARM_UPS + 2):
        replayed(torch.ones(1))
    assert [*collecting, gc.isenabled()] == [True, True, False, True]


@pytest.mark.parametrize("gpu", [["NVIDIA GeForce GTX 1660 SUPER"]], indirect=True)
def test_a_card_without_sound_float16_trains_in_fp32(gpu, project, cli):
    write_suite({"name": "A"}, model=TINY, train={"imgsz": 64, "epochs": 1})
    line = "run s.yaml --measure accuracy --eager --format json"
    assert "in fp32; the last" in cli(line).stdout
    assert "GTX 16 series" in cli(line, "--set", "train.precision=amp", status=2).stderr


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("The NVIDIA driver on your system is too old (found 11040). Please", "Update the NVIDIA"),
        ("CUDA error: no kernel image is available for execution\nCUDA kernel", "capability 8.6"),
    ],
)
def test_an_unusable_gpu_gets_advice(gpu, project, cli, monkeypatch, error, advice):
    def fail():
        raise RuntimeError(error)

    monkeypatch.setattr(gpu, "check", fail)
    said = cli("run tiny.yaml", status=2).stderr
    assert advice in said
    assert (said.count("\n"), "--device cpu" in said) == (1, True)
    [check] = json.loads(cli("doctor --format json", status=1).stdout)["checks"]
    assert advice in check["detail"]


def test_doctor_passes_a_sound_gpu_and_names_what_is_wrong_with_another(gpu, cli, monkeypatch):
    for library in ("onnxruntime", "openvino"):
        monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.setattr(pace, "seconds_per_image", lambda *_: 0.004)
    monkeypatch.setattr(diagnosis, "frames_per_second", lambda *_: 500.0)
    report = json.loads(cli("doctor --format json").stdout)
    states = {check["name"]: check["state"] for check in report["checks"]}
    assert {"graph replay", "runtime cudagraph, fp32", "loss in mixed precision"} < states.keys()
    assert [name for name in states if states[name] != "passed"] == ["runtime compiled, fp32"]
    assert report["speed"]["table5_seconds"] == pytest.approx(4 * 300 * 6471 * 0.004, rel=0.15)

    in_block(monkeypatch, lambda _, x: x.data.mul_(-1))
    failed = {check.name for check in api.doctor().checks if check.state == "failed"}
    assert {"loss", "step", "runtime eager, fp32"} <= failed
