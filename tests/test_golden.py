"""A release keeps its keys only if it reproduces the values of the probes."""

import pytest
from golden import probes
from torch import nn


def test_every_probe_gives_its_released_values():
    for probe in probes.list_probes():
        expected = probes.get_golden_values(*probe)
        assert expected, f"record {probe} with: nox -s release"
        assert probes.are_close(probes.run_probe(*probe), expected), probe


@pytest.mark.parametrize(
    ("name", "settings", "target", "value"),
    [
        ("data", {}, "cv2.IMREAD_COLOR_RGB", 1),
        ("network", {"scale": "n"}, "torch.nn.SiLU", nn.Hardswish),
        ("training", {}, "fbrt_bench.spec.settings.TrainSettings.gains", (7.6, 0.5, 1.5)),
        ("training", {"optimizer": "muon"}, "fbrt_bench.training.muon.ITERATIONS", 5),
        ("training", probes.FAST_RECIPE, "fbrt_bench.training.crops._MIN_VISIBLE_FRACTION", 0.4),
        ("training", probes.FAST_RECIPE, "fbrt_bench.data.sampling._MARGIN", 1.1),
        ("training", probes.FAST_RECIPE, "fbrt_bench.training.priors.BINS", 15),
        ("training", {}, "fbrt_bench.models.losses.assignment.CELLS_PER_BOX", 13),
        ("training", {}, "fbrt_bench.training.augment.GREY", 0),
        ("training", {}, "fbrt_bench.training.loop.TrainState.step", lambda *_: None),
        (
            "prediction",
            {},
            "fbrt_bench.inference.predictor.suppress",
            lambda b, _, n: b.take(slice(n)),
        ),
        ("tiles", {}, "fbrt_bench.inference.tiles.SAME_OBJECT", 0.3),
        ("scoring", {}, "fbrt_bench.scoring.visdrone.MAX_DETS", 50),
        ("ultralytics", {}, "fbrt_bench.scoring.yolov8.MAX_DETS", 30),
    ],
)
def test_a_probe_detects_a_small_change(name, settings, target, value, monkeypatch):
    before = probes.run_probe(name, settings)
    monkeypatch.setattr(target, value)
    after = probes.run_probe(name, settings)
    assert len(before) == len(after)
    assert not probes.are_close(before, after)


def test_a_probe_that_raises_fails(monkeypatch):
    monkeypatch.setattr("fbrt_bench.inference.predictor.suppress", None)
    with pytest.raises(TypeError):
        probes.run_probe("prediction", {})
