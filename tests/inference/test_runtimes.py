import subprocess
import sys

import numpy as np
import pytest
import torch
from taping import imitate_graphs

from fbrt_bench.detectors.registry import untrained
from fbrt_bench.inference import compiling, graphs, lean
from fbrt_bench.inference.engines import openvino
from fbrt_bench.inference.onnx_graph import to_onnx
from fbrt_bench.inference.predictor import Predictor
from fbrt_bench.inference.runtime import Runner
from fbrt_bench.models.blocks import Conv, depthwise
from fbrt_bench.models.network import for_inference
from fbrt_bench.models.placement import place
from fbrt_bench.spec.libraries import DETECTORS
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.runtimes import RUNTIMES
from fbrt_bench.spec.settings import Settings
from fbrt_bench.store import keys
from fbrt_bench.store.records import Device

CPU = torch.device("cpu")


def folded(**model):
    return place(for_inference(untrained(ModelSettings(**model), 3)), CPU)


def pictures(seed, shape=(2, 3, 96, 128)):
    images = torch.rand(shape, generator=torch.Generator().manual_seed(seed))
    return images.contiguous(memory_format=torch.channels_last)


def need(library):
    if library and not library.installed:
        pytest.skip(f"needs {library.title}")


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (2, 2), (7, 12)])
def test_window_sums_give_the_channel_gate(shape):
    torch.manual_seed(0)
    conv, x = depthwise(6, 3), torch.randn(2, 6, *shape)
    expected = conv(x).mean(dim=(2, 3), keepdim=True).sigmoid()
    torch.testing.assert_close(lean.WindowGate(conv)(x), expected)


@pytest.mark.parametrize(
    "model",
    [
        {},
        {"rr": False, "fcm": False, "mkp": False},
        {"separable_head": True, "heads": (4, 8)},
        {"head_depth": 1},
        {"head_depth": 3, "head_channels": 96},
        {"shared_head": True, "bottom_up": False},
    ],
)
@pytest.mark.parametrize("share", [0, 0.01, 0.08, 1])
@torch.inference_mode()
def test_lean_finds_the_box_of_every_cell_that_passes(model, share):
    network, images = folded(scale="n", **model), pictures(0)
    geometry, logits = network(images)
    best = logits.amax(dim=2).sigmoid()
    conf = float(best.quantile(1 - share)) * (1.01 if share == 0 else 0.9999)
    found, passing = Runner(network, "lean", conf)(images), best > conf
    assert passing.float().mean() == pytest.approx(share, abs=0.01)
    torch.testing.assert_close(found.logits, logits, atol=2e-3, rtol=0)
    torch.testing.assert_close(found.boxes[passing], geometry[passing], atol=2e-3, rtol=0)
    assert (found.boxes != 0).any(dim=2).float().mean() <= share + 0.25


@pytest.mark.parametrize(
    "runtime", ["compiled", "cudagraph", "onnxruntime", "openvino", "lean-openvino"]
)
@torch.inference_mode()
def test_a_runtime_gives_eager_outputs_for_each_new_input(runtime, monkeypatch):
    need(RUNTIMES[runtime].library)
    imitate_graphs(monkeypatch)
    monkeypatch.setattr(compiling, "BACKEND", "eager")  # inductor takes minutes; see test_gpu.py
    network = folded(scale="n")
    runner = Runner(network, runtime, 0)
    for images in map(pictures, range(3)):
        torch.testing.assert_close(runner(images), network(images), atol=2e-3, rtol=0)


@pytest.mark.parametrize("name", ["yolo11n", "yolov10n", "rtdetr-r18"])
@torch.inference_mode()
def test_other_libraries_detectors_can_be_replayed(name, monkeypatch):
    need(DETECTORS[name])
    imitate_graphs(monkeypatch)
    network = folded(detector=name)
    runner = Runner(network, "cudagraph", 0)
    for images in (pictures(seed, (1, 3, 64, 64)) for seed in range(2)):
        torch.testing.assert_close(runner(images), network(images))


def test_a_network_that_needs_the_host_is_not_replayed(monkeypatch):
    imitate_graphs(monkeypatch)
    network = folded(scale="n")
    network.neck.register_forward_hook(lambda _, __, levels: levels if levels[0].sum() else None)
    with pytest.raises(graphs.NotReplayableError):
        Runner(network, "cudagraph", 0)(pictures(0))


def test_a_runtime_of_one_shape_predicts_on_the_square(monkeypatch):
    imitate_graphs(monkeypatch)
    settings = Settings(eval={"imgsz": 96}, speed={"runtime": "cudagraph"})
    predictor = Predictor(untrained(ModelSettings(scale="n"), 3), settings, 5, CPU)
    for shape in ((32, 96, 3), (96, 50, 3)):
        predictor.predict([np.zeros(shape, np.uint8)], np.array([shape[1::-1]]), "")
    assert list(predictor.forward._engines) == [(1, 3, 96, 96)]


def test_a_gpu_timing_by_default_is_not_taken_for_an_eager_one():
    def key(runtime, kind):
        return keys.speed(
            Settings(speed={"runtime": runtime}), "", 640, Device(kind=kind, name=""), None
        )

    assert key("auto", "cpu") == key("eager", "cpu") == key("eager", "cuda") != key("auto", "cuda")


def test_runtimes_stand_side_by_side(project, rows, cli, trainings):
    need(RUNTIMES["onnxruntime"].library)
    (project / "ways.yaml").write_text(
        "{extends: tiny.yaml, variants: [], matrix: {speed.runtime: [eager, lean, onnxruntime]}}"
    )
    found = rows("run ways.yaml")
    assert [row["speed"]["runtime"] for row in found.values()] == ["eager", "lean", "onnxruntime"]
    assert len({row["gflops"] for row in found.values()}) == len(trainings) == 1
    assert "Predicted by lean" in found["speed.runtime=lean"]["note"]
    assert rows("table ways.yaml") == found
    note = " ".join(cli("plot ways.yaml --fig2").stderr.split())
    assert (note.count("Timed on"), note.count("speed.runtime=lean: lean fp32")) == (1, 1)
    cli("plot ways.yaml --stages -o stages.png")


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("table1 --runtime lean", 2, "cannot be in a table with"),
        ("tiny.yaml --runtime cudagraph --device cpu", 2, "needs cuda, and the device is cpu"),
        ("tiny.yaml --runtime openvin", 2, "Did you mean 'openvino'?"),
        ("tiny.yaml --runtime onnxruntime --set speed.precision=fp16 --device cpu", 1, "in fp32"),
    ],
)
def test_a_runtime_that_would_mislead_is_refused(project, cli, options, status, message):
    need(RUNTIMES["onnxruntime"].library if status == 1 else None)
    line = f"run {options} --measure speed --only {'Full' if 'tiny' in options else 'YOLOv9-M'}"
    more = ["--only", "FBRT-YOLO-N"] * ("table1" in options)
    assert message in cli(line, *more, status=status).stderr


def test_openvino_quantises_after_silu_and_not_inside_it():
    need(RUNTIMES["openvino"].library)
    network, images = torch.nn.Sequential(Conv(3, 8), Conv(8, 8)).eval(), torch.rand(1, 3, 8, 8)
    graph = openvino.read_graph(to_onnx(network, images, None, {}), lambda: iter([images]))
    readers = [
        target.get_node().get_type_name()
        for node in graph.get_ops()
        if node.get_type_name() == "FakeQuantize"
        for target in node.output(0).get_target_inputs()
    ]
    assert readers == ["Convolution", "Convolution"]


@pytest.mark.skipif(sys.platform != "linux", reason="is about GNU OpenMP")
def test_releasing_the_cores_ends_idle_threads_and_keeps_their_number():
    script = (
        "import psutil, time, torch; from fbrt_bench.inference.devices import release_cores; "
        "torch.set_num_threads(3); work = lambda: torch.ones(10**6).exp(); "
        "count = psutil.Process().num_threads; work(); before = count(); release_cores(); "
        "time.sleep(0.2); paused = count(); work(); print(before - paused, count() - paused)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["2", "2"]


def test_openvino_is_imported_without_its_telemetry():
    need(RUNTIMES["openvino"].library)
    script = (
        "import sys; from fbrt_bench.inference.engines.openvino import import_openvino as i; i();"
        "print(sys.modules['openvino.tools.ovc'].telemetry.__module__)"
    )
    assert "telemetry_stub" in subprocess.check_output([sys.executable, "-c", script], text=True)
