import itertools
import json

import numpy as np
import pytest
import safetensors.torch
import torch

from fbrt_bench.data.known import VISDRONE
from fbrt_bench.detectors import weights
from fbrt_bench.detectors.files import read_contents, serialize
from fbrt_bench.detectors.registry import build, for_counting, structure, untrained
from fbrt_bench.errors import BadInputError
from fbrt_bench.measure.cost import cost_by_stage, count_gflops, measure_cost
from fbrt_bench.models.head import BINS, cell_grid, decode_boxes
from fbrt_bench.models.network import Network, for_inference
from fbrt_bench.spec.model import ModelSettings

CPU = torch.device("cpu")
NANO = ModelSettings(scale="n")
RELEASED = ModelSettings(scale="n", fcm_projection=True)


def load_network(path, model, classes):
    return weights.load(path, read_contents(path), model, assumed=classes).detector


def outline_cost(classes=10, **settings):
    with torch.device("meta"):
        network, image = Network(ModelSettings(**settings), classes), torch.empty(1, 3, 640, 640)
    return sum(p.numel() for p in network.parameters()), count_gflops(network.eval(), image)


def test_every_reference_cost(shared):
    expected = json.loads((shared / "reference/costs.json").read_text())
    assert len(expected) == 25
    for row in expected:
        params, gflops = outline_cost(**row["model"])
        assert params == row["params"], row["name"]
        assert gflops == pytest.approx(row["gflops"], abs=0.0006), row["name"]


def test_yolov8_at_80_classes_has_its_published_cost():
    params, gflops = outline_cost(80, rr=False, fcm=False, mkp=False)
    assert (round(params / 1e6, 1), round(gflops, 1)) == (11.2, 28.6)


def test_thop_gives_the_papers_gflops_and_leaves_the_network_alone():
    network = build(NANO, 10)
    names = list(network.state_dict())
    cost = measure_cost(network, 640)
    assert cost["gflops_thop"] == pytest.approx(6.7, abs=0.05)
    assert cost["gflops"] < cost["gflops_fvcore"] < cost["gflops_thop"]
    assert list(network.state_dict()) == names


SWITCHES = [
    dict(zip(("rr", "fcm", "mkp"), on, strict=True))
    for on in itertools.product((False, True), repeat=3)
]
OTHERS = [
    {"kernels": []},
    {"kernels": [1]},
    {"kernels": [3, 5, 7, 9]},
    {"alpha": [0.03, 0.97, 0.33, 0.5]},
    {"channel_mapping": False, "spatial_mapping": False},
    {"heads": [4]},
    {"heads": [16, 4]},
    {"mkp": False, "heads": [16]},
]


@pytest.mark.parametrize("settings", SWITCHES + OTHERS, ids=str)
def test_each_variant_uses_all_its_weights_and_folds_exactly(settings):
    model = ModelSettings(scale="n", **settings)
    network = untrained(model, 3)
    images = torch.rand(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))
    outputs = network(images)
    cells = len(cell_grid(model.strides, 64, 96, CPU))
    assert (outputs.boxes.shape, outputs.logits.shape) == ((2, cells, 64), (2, cells, 3))
    (outputs.boxes.sum() + outputs.logits.sum()).backward()
    assert all(parameter.grad is not None for parameter in network.parameters())
    folded = for_inference(network)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in folded.modules())
    torch.testing.assert_close(folded(images), outputs, atol=5e-3, rtol=1e-3)


def test_fingerprints_tell_structures_apart():
    variants = [(ModelSettings(scale="n", **settings), 3) for settings in SWITCHES + OTHERS]
    variants.append((NANO, 4))
    assert len({structure(*variant) for variant in variants}) == len(variants)


def test_released_weights_give_the_authors_outputs(shared):
    network = load_network(shared / "reference/released_n_weights.npz", RELEASED, VISDRONE.classes)
    case = np.load(shared / "reference/released_n_case.npz")
    raw = np.concatenate([case[key].reshape(74, -1) for key in ("stride8", "stride16")], axis=1)
    for form in (network, for_inference(network)):
        with torch.no_grad():
            sides, logits = (output[0] for output in form(torch.tensor(case["image"]) / 255))
        np.testing.assert_allclose(torch.cat([sides, logits], 1).T, raw, atol=1e-3)
        bins = sides.unflatten(1, (4, BINS)).softmax(2)
        xyxy = decode_boxes(bins, cell_grid((8, 16), 64, 96, CPU))
        decoded = [(xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2], logits.sigmoid()]
        np.testing.assert_allclose(torch.cat(decoded, 1).T, case["decoded"][0], atol=1e-3)


@pytest.mark.parametrize("other", [NANO, ModelSettings(fcm_projection=True)])
def test_released_weights_are_refused_for_another_model(shared, other):
    with pytest.raises(BadInputError, match="weights of another model"):
        load_network(shared / "reference/released_n_weights.npz", other, VISDRONE.classes)


def test_weights_survive_a_file(tmp_path):
    network, path = untrained(NANO, 2), tmp_path / "w.safetensors"
    path.write_bytes(serialize(network, NANO, "ab", 64))
    torch.testing.assert_close(load_network(path, NANO, "ab").state_dict(), network.state_dict())
    with pytest.raises(BadInputError, match=r"file has \{scale: n\} and the row has \{scale: s\}"):
        load_network(path, ModelSettings(), "ab")


def test_weights_with_nan_are_refused(tmp_path):
    state = build(NANO, 2).state_dict()
    state["backbone.stem.conv.weight"][0] = torch.nan
    safetensors.torch.save_file(state, tmp_path / "w.safetensors")
    with pytest.raises(BadInputError, match=r"stem\.conv\.weight holds NaN"):
        load_network(tmp_path / "w.safetensors", NANO, "ab")


@pytest.mark.parametrize("name", ["w.safetensors", "w.npz", "w.pt"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short", b"some text"])
def test_other_files_are_not_weights(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(BadInputError, match=r"not a (readable weights file|whole checkpoint)"):
        load_network(tmp_path / name, NANO, "ab")


def test_a_separable_head_costs_what_its_factors_do():
    plain, separable = (outline_cost(scale="n", separable_head=on) for on in (False, True))
    # Each of two towers has two layers of 64 channels. The levels have 64 and 128.
    saved = {
        cells: 2 * sum(9 * inputs * 64 - 9 * inputs - inputs * 64 for inputs in (width, 64))
        for cells, width in ((80**2, 64), (40**2, 128))
    }
    assert plain[0] - separable[0] == sum(saved.values())
    assert plain[1] - separable[1] == pytest.approx(sum(2e-9 * c * n for c, n in saved.items()))


def conv_params(inputs, outputs, kernel):
    return inputs * outputs * kernel**2 + 2 * outputs


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("shared", [False, True])
def test_a_head_has_the_layers_that_its_settings_name(depth, shared):
    model = ModelSettings(scale="n", head_channels=160, head_depth=depth, shared_head=shared)
    hidden = sum(conv_params(n, 40, 3) + (depth - 1) * conv_params(40, 40, 3) for n in (64, 128))
    last = 2 * (40 + 1) * (64 + 10)
    counted = sum(p.numel() for p in build(model, 10).head.parameters())
    assert counted == hidden * (1 if shared else 2) + last


@pytest.mark.parametrize("heads", [(4,), (8,), (16,), (4, 16), (8, 32), (4, 8, 16, 32)])
@pytest.mark.parametrize("mkp", [False, True])
@pytest.mark.parametrize("bottom_up", [False, True])
def test_every_layer_of_a_neck_with_its_own_channels_leads_to_a_head(heads, mkp, bottom_up):
    channels = {"stage_channels": (32, 64, 96, 128, 160), "neck_channels": (96, 192, 224, 256)}
    model = ModelSettings(scale="n", heads=heads, mkp=mkp, bottom_up=bottom_up, **channels)
    network = build(model, 3)
    assert model.stage_widths == (16, 24, 32, 32 if mkp else 40)
    made = {4: 24, 8: 48, 16: 56, 32: 64}
    if not bottom_up:
        made[model.levels[-1]] = model.stage_widths[-1]
    assert network.neck.widths == [made[stride] for stride in heads]
    boxes, logits = network(torch.rand(2, 3, 64, 64))
    assert logits.shape == (2, sum((64 // stride) ** 2 for stride in heads), 3)
    (boxes.sum() + logits.sum()).backward()
    assert all(parameter.grad is not None for parameter in network.parameters())


def test_channels_that_are_spelled_out_share_results_with_the_defaults():
    spelled = {"stage_channels": (64, 128, 256, 512, 512), "neck_channels": (128, 256, 512, 512)}
    assert ModelSettings(scale="n", **spelled).effective() == NANO
    assert ModelSettings(scale="n", mkp=False, **spelled).effective().stage_channels[-1] == 512


def test_depth_and_width_stand_in_for_a_scales():
    c2f = {"fcm": False}
    assert outline_cost(scale="n", width=0.5, **c2f) == outline_cost(scale="s", **c2f)
    assert outline_cost(scale="l", width=1.25, **c2f) == outline_cost(scale="x", **c2f)
    deep = build(ModelSettings(scale="n", depth=0.67, **c2f), 1)
    assert [len(stage.block.bottlenecks) for stage in deep.backbone.stages] == [2, 4, 4, 2]
    assert ModelSettings(scale="n", width=0.3).stage_widths == (40, 80, 160, 160)
    assert ModelSettings(scale="n", width=0.25, depth=0.33).effective() == NANO
    assert build(ModelSettings(width=0.001), 1)(torch.zeros(2, 3, 64, 64)).logits.shape == (
        2,
        80,
        1,
    )


@pytest.mark.parametrize("more", [{}, {"mkp": False, "fcm": False, "separable_head": True}])
def test_shapes_alone_give_every_count_that_real_weights_do(more):
    model = ModelSettings(scale="n", **more)
    outline, real = for_counting(model, 3), untrained(model, 3)
    assert len(counts := measure_cost(outline, 96)) == 4
    assert (counts, cost_by_stage(outline, 96)) == (measure_cost(real, 96), cost_by_stage(real, 96))
