"""Faults of other devices and systems, as far as they can be planted here."""

import os
import pickle
import sys
import tomllib
from pathlib import Path
from unittest import mock

import pytest
import torch
from helpers import IMAGES, named

from fbrt_bench import files
from fbrt_bench.data import scenes
from fbrt_bench.data.cache import ImageCache
from fbrt_bench.detectors import registry
from fbrt_bench.inference import compiling
from fbrt_bench.inference.engines import build_engine
from fbrt_bench.inference.half_sampling import InFloat32, safe_grid_sample
from fbrt_bench.inference.predictor import Predictor
from fbrt_bench.measure import conventions, cost
from fbrt_bench.models import placement
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.settings import Settings, TrainSettings
from fbrt_bench.store.records import Device
from fbrt_bench.training.loop import Trainer

CPU, MPS, CUDA = map(torch.device, ("cpu", "mps", "cuda"))
NANO = ModelSettings(scale="n")


def test_only_cuda_gets_copies_that_are_not_waited_for():
    tensor = mock.Mock()
    for device in (MPS, CUDA):
        placement.to_device(tensor, device)
    assert [call.kwargs["non_blocking"] for call in tensor.to.mock_calls] == [False, True]
    package = Path(placement.__file__).parents[1]
    unguarded = [
        path.name for path in package.rglob("*.py") if "non_blocking=True" in path.read_text()
    ]
    assert unguarded == ["graphs.py"]  # which only CUDA has


def test_mps_and_cuda_on_windows_go_without_channels_last(monkeypatch):
    assert placement.layout_for(CUDA) == torch.channels_last != placement.layout_for(MPS)
    monkeypatch.setattr(sys, "platform", "win32")
    assert placement.layout_for(CPU) == torch.channels_last != placement.layout_for(CUDA)
    monkeypatch.undo()
    monkeypatch.setattr(placement, "layout_for", lambda _: torch.contiguous_format)
    network = placement.place(registry.build(NANO, 2), CPU)
    images = placement.as_input(torch.zeros(2, 64, 64, 3, dtype=torch.uint8), CPU)
    assert all(level.is_contiguous() for level in network.backbone(images))


def test_mps_is_seeded_and_put_back(monkeypatch):
    calls = mock.Mock()
    for name in ("manual_seed", "get_rng_state", "set_rng_state"):
        monkeypatch.setattr(torch.mps, name, getattr(calls, name))
    with placement.seeded(7, MPS):
        calls.manual_seed.assert_called_once_with(7)
    assert calls.set_rng_state.call_args.args[0] is calls.get_rng_state.return_value


@pytest.mark.parametrize(
    ("name", "mixed"),
    [
        *(
            (n, False)
            for n in ("GeForce GTX 1650 Ti", "NVIDIA T400 4GB", "Quadro T2000 with Max-Q")
        ),
        *((n, True) for n in ("Tesla T4", "NVIDIA RTX A2000", "GeForce GTX 1060 6GB")),
    ],
)
def test_cards_without_sound_float16(name, mixed):
    assert Device(kind="cuda", name=name).has_mixed_precision == mixed


def test_a_loaders_process_is_not_sent_the_images():
    cache = ImageCache(scenes.open_scenes().read_split("val"), 96)
    sent = pickle.dumps(cache)
    assert len(sent) < cache.bytes.size / 100
    assert (pickle.loads(sent)[5] == cache[5]).all()


def test_loader_threads_follow_the_affinity(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {4, 5, 6}, raising=False)
    monkeypatch.setattr("fbrt_bench.training.loop.TrainState", mock.Mock())
    context = {"seed": 0, "amp": False, "checkpoint": tmp_path, "evaluate": dict, "device": MPS}
    split, settings = (
        scenes.open_scenes().read_split("val"),
        Settings(train=TrainSettings(imgsz=64)),
    )
    assert Trainer(settings=settings, split=split, **context).setup(None)[1].threads == 3


def test_a_network_is_frozen_whenever_it_is_compiled(monkeypatch):
    frozen = []

    def backend(graph, _):
        frozen.append(torch._inductor.config.freezing)
        return graph

    monkeypatch.setattr(compiling, "BACKEND", backend)
    engine = build_engine("compiled", torch.nn.Conv2d(3, 3, 1), IMAGES)
    engine(IMAGES.contiguous(memory_format=torch.channels_last))
    assert frozen == [True, True]


def test_sampling_in_float16_gives_the_values_of_float32():
    source = torch.randn(400, 8, 32, generator=torch.Generator().manual_seed(0)).half()
    source, grid = source.permute(1, 2, 0).unflatten(2, (20, 20)), torch.rand(8, 30, 4, 2).half()
    with safe_grid_sample(source):
        found = torch.nn.functional.grid_sample(source, grid, align_corners=False)
    expected = torch.nn.functional.grid_sample(source.float(), grid.float(), align_corners=False)
    assert torch.equal(found, expected.half())


def test_only_the_chosen_functions_compute_in_float32():
    large, weight = torch.full((1, 1, 1, 1), 60000).half(), torch.full((1, 1, 1, 1), 2).half()
    with InFloat32(torch.nn.functional.conv2d):
        convolved = torch.nn.functional.conv2d(large, weight, -large.flatten())
        by_hand = large * weight - large
    assert (convolved.dtype, convolved.item(), by_hand.item()) == (torch.float16, 60000, torch.inf)


def test_rt_detr_is_finite_in_float16():
    settings = Settings(speed={"precision": "fp16"}, eval={"imgsz": 192})
    predictor = Predictor(registry.untrained(named("rtdetr-r18"), 3), settings, 9, CPU)
    pictures = scenes.open_scenes().read_split("val").pictures
    [(_, scores, _)] = predictor.predict(
        [predictor.framing.scale(pictures.read(0))], pictures.sizes[:1], "a scene"
    )
    assert len(scores) == 9


@pytest.mark.parametrize("method", ["replace", "unlink"])
def test_windows_waits_for_a_reader_to_close_a_file(monkeypatch, tmp_path, method):
    (path := tmp_path / "record").write_bytes(b"old")
    real, refusals = getattr(Path, method), [PermissionError(13, "in use")] * 2

    def busy(*arguments, **keywords):
        if refusals:
            raise refusals.pop()
        return real(*arguments, **keywords)

    monkeypatch.setattr(Path, method, busy)
    monkeypatch.setattr(sys, "platform", "win32")
    files.write_atomically(path, b"new") if method == "replace" else files.remove(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"new"] * (method == "replace")


def test_thop_is_an_extra_whose_count_is_added_once_it_is_there(inline, project, rows, monkeypatch):
    needs = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert not any("thop" in requirement for requirement in needs["dependencies"])
    pytest.importorskip("thop")
    line = "run tiny.yaml --only Full --measure cost"
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "thop", None)
        without = rows(line)["Full"]
    assert without["gflops_thop"] is None
    assert rows(line)["Full"]["gflops_thop"] >= without["gflops"] > 0


def test_our_count_with_batch_norm_is_the_original_thops():
    if not cost.thop_version().startswith("0.1"):
        pytest.skip("needs the original thop")
    network, image = registry.untrained(NANO, 10), IMAGES[:1]
    ours = cost.count_gflops(network, image) + conventions.added_by_thop(network, image)
    assert ours == pytest.approx(cost.thop_gflops(network, image), rel=1e-6)
