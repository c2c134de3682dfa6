"""What fills the slots: built-ins, and users' classes."""

import json
from pathlib import Path

import pytest
import torch
from helpers import IMAGES, write_suite
from torch.nn import functional

from fbrt_bench import api, detectors
from fbrt_bench.detectors import registry
from fbrt_bench.inference.runtime import Runner
from fbrt_bench.measure.cost import cost_by_stage, count_params, measure_cost
from fbrt_bench.models.network import for_inference
from fbrt_bench.models.placement import place
from fbrt_bench.spec.libraries import ONNX
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.runtimes import RUNTIMES
from fbrt_bench.spec.slots import BUILT_IN

YOLOV8 = {"scale": "n", "rr": False, "fcm": False, "mkp": False}
OF_NETWORKS = [(slot, name) for slot in BUILT_IN if slot != "box_loss" for name in BUILT_IN[slot]]
MIXES = [
    dict(zip(BUILT_IN, names.split(), strict=True))
    for names in (
        "c2f c2f se conv nearest concat separable ciou",
        "c3 c2f cbam rr bilinear concat conv giou",
        "fcm fcm coordinate spd dysample concat conv siou",
        "c2f c3 se conv nearest weighted conv wiou",
        "c2f c2f se conv nearest concat conv nwd",
    )
]
"""Five rows that have every built-in between them."""


def network_of(mix):
    return {"scale": "n", "mkp": False} | {k: v for k, v in mix.items() if k != "box_loss"}


@pytest.mark.parametrize(("slot", "name"), OF_NETWORKS)
def test_a_built_in_gets_gradients_and_is_counted(slot, name):
    model = ModelSettings(scale="n", **{slot: name})
    network = registry.build(model, 3)
    sum(part.square().sum() for part in network(IMAGES)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    counted = registry.for_counting(model, 3)
    values, stages = measure_cost(counted, 64), cost_by_stage(counted, 64)
    assert values["params"] == count_params(network)
    assert sum(stage["gflops"] for stage in stages.values()) == pytest.approx(values["gflops"])
    assert "other" not in stages


def test_no_two_different_parts_share_a_structure():
    models = {ModelSettings(scale="n", **{slot: name}).effective() for slot, name in OF_NETWORKS}
    assert len({registry.structure(model, 3) for model in models}) == len(models) == 14


@pytest.mark.parametrize(
    ("parts", "switches"),
    [
        ({"block": "c2f", "downsample": "conv"}, {"fcm": False, "rr": False}),
        ({"block": "FCM", "fcm": False, "block_stages": [1, 2, 3, 4]}, {}),
        ({"block": "fcm", "block_stages": [2], "downsample": "rr", "rr": False}, {}),
        ({"tower": "separable", "upsample": None, "attention": "none"}, {"separable_head": True}),
        ({"attention": {"name": "se", "ratio": 16}, "attention_stages": [4, 3, 2, 1]}, None),
    ],
)
def test_a_part_that_a_switch_can_choose_has_the_switchs_key(parts, switches):
    expected = {"attention": "se"} if switches is None else switches
    assert ModelSettings(**parts).effective().changed() == expected


def test_attention_and_blocks_go_to_their_stages():
    model = ModelSettings(block="c3", block_stages=[2], attention="cbam", attention_stages=[3, 4])
    with torch.device("meta"):
        stages = registry.build(model, 3).backbone.stages
    assert [type(stage.block) is detectors.C3 for stage in stages] == [False, True, False, False]
    assert [hasattr(stage, "attention") for stage in stages] == [False, False, True, True]


@pytest.mark.parametrize("mkp", [False, True])
@pytest.mark.parametrize("heads", [[4], [32], [4, 32], [4, 8, 16], [16, 32], [4, 8, 16, 32]])
def test_any_heads_and_no_layer_that_none_needs(mkp, heads):
    network = registry.build(ModelSettings(scale="n", mkp=mkp, heads=heads), 3)
    outputs = network(IMAGES)
    assert outputs.logits.shape[1] == sum(128 * 160 // stride**2 for stride in heads)
    sum(part.square().sum() for part in outputs).backward()
    assert all(parameter.grad is not None for parameter in network.parameters())


def test_dysample_is_bilinear_sampling_at_shifted_points():
    module, x = detectors.DySample(8, groups=2), torch.rand(2, 8, 5, 7)
    torch.nn.init.zeros_(module.shift.weight)
    plain = functional.interpolate(x, scale_factor=2, mode="bilinear")
    torch.testing.assert_close(module(x), plain)
    module.shift.bias.data[:4] = 2  # the first group's points move half a cell to the right
    torch.testing.assert_close(module(x)[:, :4, :, :-1], plain[:, :4, :, 1:])
    torch.testing.assert_close(module(x)[:, 4:], plain[:, 4:])


def test_gates_follow_their_papers():
    x = torch.randn(1, 32, 3, 5)
    se, cbam = detectors.SqueezeExcitation(32, 4), detectors.CBAM(32, 4, 3)
    first, _, second = se.gate
    hidden = (first.weight.flatten(1) @ x[0].mean((1, 2)) + first.bias).relu()
    gate = (second.weight.flatten(1) @ hidden + second.bias).sigmoid()
    torch.testing.assert_close(se(x), x * gate[:, None, None])

    pools = functional.adaptive_avg_pool2d(x, 1), functional.adaptive_max_pool2d(x, 1)
    gated = x * sum(map(cbam.channel_gate, pools)).sigmoid()
    maps = torch.stack([gated.mean(1), gated.max(1).values], dim=1)
    torch.testing.assert_close(cbam(x), gated * cbam.spatial_gate(maps).sigmoid())

    module = detectors.CoordinateAttention(32).eval()
    for row, column in ((0, 4), (2, 1)):
        means = x[:, :, row].mean(2)[..., None, None], x[:, :, :, column].mean(2)[..., None, None]
        across, down = map(module.squeeze, means)
        gates = module.row_gate(across).sigmoid() * module.column_gate(down).sigmoid()
        torch.testing.assert_close(module(x)[0, :, row, column], (x * gates)[0, :, row, column])


def test_weighted_fusion_has_shares_that_are_never_negative():
    module, (a, b) = detectors.WeightedFusion(4, 4), torch.rand(2, 1, 4, 2, 2)
    module.weights.data = torch.tensor([3.0, 1.0])
    torch.testing.assert_close(module(a, b), (3 * a + b) / 4.0001)
    module.weights.data[0] = -1
    torch.testing.assert_close(module(a, b), b / 1.0001)


@pytest.mark.parametrize("runtime", ["lean", "onnxruntime", "openvino"])
@pytest.mark.parametrize(
    "mix",
    [MIXES[1] | {"tower": "separable", "fusion": "weighted"}, MIXES[2] | {"block": "c2f"}],
    ids=["a", "b"],
)
def test_runtimes_agree_on_every_built_in(mix, runtime):
    if (library := RUNTIMES[runtime].library) and not library.installed:
        pytest.skip(f"needs {library.title}")
    plain = registry.untrained(ModelSettings(**network_of(mix)), 3)
    folded = place(for_inference(plain), torch.device("cpu"))
    with torch.inference_mode():
        found, expected = Runner(folded, runtime, 0)(IMAGES[:1]), plain(IMAGES[:1])
    assert all((a - b).norm() < 1e-3 * b.norm() for a, b in zip(found, expected, strict=True))


def test_every_built_in_learns_the_demo_and_can_be_drawn_and_exported(project, cli, rows):
    assert all({mix[slot] for mix in MIXES} == names.keys() for slot, names in BUILT_IN.items())
    variants = [
        {"name": str(turn), "model": network_of(mix), "train": {"box_loss": mix["box_loss"]}}
        for turn, mix in enumerate(MIXES)
    ]
    Path("s.yaml").write_text(json.dumps({"profile": "demo", "variants": variants}))
    assert all(row["ap50"] > 80 for row in rows("run s.yaml --measure accuracy").values())
    cli("plot s.yaml --fig4 --variant 2 -o heat.png")
    if ONNX.installed:
        assert api.export("s.yaml", options=api.Options(only=["2"])).score_error < 1e-3


OWN = """
import torch
from torch import nn

from fbrt_bench.detectors import C2f, Conv, complete_iou


class Block(C2f):
    def __init__(self, channels, stage, repeats):
        super().__init__(channels, channels, repeats, shortcuts=True)


class Down(Conv):
    def __init__(self, inputs, outputs, kernel=3):
        super().__init__(inputs, outputs, kernel, 2)


class Layer(Conv):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs, 3)


class Up(nn.Upsample):
    def __init__(self, channels):
        super().__init__(scale_factor=2)


class Join(nn.Module):
    def __init__(self, moving, resident):
        super().__init__()

    def forward(self, moving, resident):
        return torch.cat([moving, resident], 1)


def loss(predicted, target, weight=1):
    return weight * (1 - complete_iou(predicted, target))
"""
OTHER = """
from torch import nn

from fbrt_bench.detectors import C2f


class Nothing(nn.Identity):
    def __init__(self, channels, stage):
        super().__init__()
        assert stage in (1, 2, 3, 4)
"""


def test_users_parts_that_copy_yolov8_train_to_its_very_weights(project, cli, rows):
    Path("own.py").write_text(OWN)
    Path("other.py").write_text(OTHER)
    own = {"block": "Block", "downsample": "Down", "tower": "Layer", "upsample": "Up"}
    own = {slot: f"own.py:{name}" for slot, name in (own | {"fusion": "Join"}).items()}
    own |= {"attention": "other.py:Nothing", "neck_block": "other.py:C2f"}
    mine = {"name": "Mine", "model": own, "train": {"box_loss": "own.py:loss"}}
    write_suite({"name": "Plain"}, mine, model=YOLOV8)
    assert "pass --allow-code" in cli("run s.yaml", status=2).stderr
    table = rows("run s.yaml --allow-code --together 1 --measure accuracy,speed")
    plain, copied = (
        detectors.files.read_contents(Path(row["runs"][0]["weights"])).tensors
        for row in table.values()
    )
    for ours, theirs in zip(
        *(sorted(t.sum().item() for t in w.values()) for w in (plain, copied)), strict=True
    ):
        assert ours == pytest.approx(theirs, abs=1e-3)
    assert "box_loss=own.py:loss" in table["Mine"]["note"]

    Path("own.py").write_text(OWN.replace("weight=1", "weight=2"))
    assert [row["seeds"] for row in rows("table s.yaml").values()] == [1, 0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": {"attention": "sq"}}, "no such built-in"),
        ({"model": {"attention": {"name": "se", "ration": 4}}}, "Did you mean 'ratio'?"),
        ({"model": {"attention": {"ratio": 4}}}, "give the part's name"),
        ({"model": {"attention": {"name": "cbam", "kernel": 4}}}, "kernel must be odd"),
        ({"model": {"attention": "se", "attention.kernel": 3}}, "has the option kernel"),
        ({"model": {"downsample": "own.py:Layer"}}, "it must return (2, 64, 8, 12)"),
        ({"model": {"upsample": {"name": "own.py:Up", "size": 1}}}, "unexpected keyword"),
        ({"train": {"box_loss": "own.py:complete_ios"}}, "there is no Module class"),
        ({"train": {"box_loss": "own.py:pooled"}}, "one loss for each pair"),
        ({"model": {"detector": "yolov5n"}, "train": {"box_loss": "nwd"}}, "has no effect"),
    ],
)
def test_bad_parts(project, cli, settings, message):
    Path("own.py").write_text(f"{OWN}\ndef pooled(a, b):\n    return (a - b).mean()")
    write_suite({"name": "A", **settings}, model={"scale": "n"})
    assert message in " ".join(cli("run s.yaml --allow-code", status=2).stderr.split())


def test_columns_a_matrix_and_set_reach_options(project, cli):
    matrix = {
        "model.attention": [None, "se", {"name": "cbam", "kernel": 3}],
        "model.attention.ratio": [4, 16],
    }
    columns = ["attention", "attention.ratio", "downsample", "box_loss.constant"]
    write_suite(matrix=matrix, columns=columns, model={"rr": False})
    line = "table s.yaml --format markdown --set train.box_loss=nwd --set train.box_loss.constant=9"
    lines = cli(line).stdout.splitlines()
    assert lines[2].startswith("| Model | Attention | Attention ratio | Downsample |")
    assert [line.split(" | ")[:5] for line in lines[4:9]] == [
        ["| attention=null", "✗", "–", "conv", "9"],
        ["| attention=se, attention.ratio=4", "se", "4", "conv", "9"],
        ["| attention=se, attention.ratio=16", "se", "16", "conv", "9"],
        ["| attention=cbam {kernel: 3}, attention.ratio=4", "cbam", "4", "conv", "9"],
        ["| attention=cbam {kernel: 3}, attention.ratio=16", "cbam", "16", "conv", "9"],
    ]
    assert (
        "no effect on any row"
        in cli("table tiny.yaml --set model.upsample.groups=2", status=2).stderr
    )
