import json
import shutil
from pathlib import Path

import pytest
import torch
from helpers import write, write_suite
from torch import nn

from fbrt_bench.detectors import Conv, registry
from fbrt_bench.models import grid
from fbrt_bench.models.folding import fold_batch_norms
from fbrt_bench.models.losses import detection
from fbrt_bench.models.patches import Patches
from fbrt_bench.spec.model import ModelSettings

EXAMPLES = Path(__file__).parents[2] / "examples"
BLOCK = """\
import pathlib, torch
pathlib.Path("ran").touch()
print("hello")

class Gain(torch.nn.Module):
    def __init__(self, channels, stage, start=1.0):
        super().__init__()
        self.gamma = torch.nn.Parameter(torch.tensor(start))
        self.drop = torch.nn.Dropout(0.1)

    def forward(self, x):
        return self.drop(x) * self.gamma
"""
DETECTOR = """\
import torch
from fbrt_bench.detectors import Conv, Detector, Outputs

class Centres(Detector):
    '''A box of fixed size at each cell.'''

    def __init__(self, classes, side=12):
        super().__init__()
        self.side = side
        layers = Conv(3, 16, 5, 2), Conv(16, 32, 5, 2), torch.nn.Conv2d(32, classes, 3, padding=1)
        self.layers = torch.nn.Sequential(*layers)

    def forward(self, images):
        logits = self.layers(images) - 3
        y, x = torch.meshgrid(*(4 * torch.arange(n) + 2.0 for n in logits.shape[2:]), indexing="ij")
        centres = torch.stack([x, y], -1).flatten(0, 1).expand(len(images), -1, -1)
        boxes = torch.cat([centres - self.side / 2, centres + self.side / 2], 2)
        return Outputs(boxes, logits.flatten(2).transpose(1, 2))

    def loss(self, images, targets):
        logits = self(images).logits
        x, y = ((targets.xyxy[:, :2] + targets.xyxy[:, 2:]) / 8).long().T
        wanted = torch.zeros_like(logits)
        wanted[targets.image, y * (images.shape[3] // 4) + x, targets.label] = 1
        return {"centres": 100 * torch.nn.BCEWithLogitsLoss()(logits, wanted)}
"""
RUN = "run s.yaml --allow-code --measure cost,accuracy"


@pytest.fixture
def block(project):
    Path("mine.py").write_text(BLOCK)
    write_suite({"name": "A", "model": {"scale": "n", "block": "mine.py:Gain"}})


def test_the_worked_example(project, rows, cli):
    shutil.copytree(EXAMPLES, "elsewhere")
    options = "elsewhere/coordinate_gate.yaml --data data --set train.epochs=1 --set train.imgsz=64"
    table = rows(f"run {options} --allow-code")
    assert all(row["seeds"] == 1 and row["fps"] for row in table.values())
    gates = sum(width * width + width for width in (32, 64, 128, 128))
    assert table["Gate"]["params"] - table["No gate"]["params"] == gates
    deep = table["Gate, deep stages"]["stages"]
    assert (deep["stage 2"], deep["stage 3"]) == (
        table["FCM"]["stages"]["stage 2"],
        table["Gate"]["stages"]["stage 3"],
    )
    assert rows(f"table {options}") == table
    cli(f"plot {options} --fig4 --allow-code")


def test_code_runs_only_with_the_flag(block, cli):
    for line in ("run s.yaml", "show s.yaml", "check s.yaml --baseline b.json --update"):
        assert "--allow-code" in cli(line, status=2).stderr
    cli("table s.yaml")
    cli("report s.yaml")
    assert not Path("ran").exists()
    assert "hello" not in cli(RUN).stdout
    assert Path("ran").exists()
    cli("check s.yaml --baseline b.json --update --measure cost --allow-code")
    for line in (
        "run s.yaml",
        "check s.yaml --baseline b.json",
        "predict s.yaml data",
        "export s.yaml",
    ):
        assert "--allow-code" in cli(line, status=2).stderr


def test_the_source_is_in_the_key_and_its_place_is_not(block, rows, trainings):
    first = rows(RUN)["A"]
    Path("moved.py").write_bytes(b"\xef\xbb\xbf" + BLOCK.replace("\n", "\r\n").encode())
    write_suite({"name": "A", "model": {"scale": "n", "block": "moved.py:Gain"}})
    assert rows(RUN)["A"]["runs"] == first["runs"]
    Path("moved.py").write_text(BLOCK.replace("* self.gamma", "/ self.gamma"))
    assert rows("table s.yaml")["A"]["ap"] is None
    assert rows(RUN)["A"]["runs"] != first["runs"]
    assert len(trainings) == 2
    assert not any("moved.py" in path.read_text() for path in Path("results").rglob("*.json"))


def test_editing_a_module_that_a_block_imports_is_another_model(project, rows, trainings):
    write(Path("code/parts.py"), "from torch import nn\ndef body(c): return nn.Conv2d(c, c, 1)\n")
    block = "import torch\nfrom parts import body\nfrom . import parts\n"
    block += "class B(torch.nn.Sequential):\n    def __init__(s, c, _): super().__init__(body(c))\n"
    write(Path("code/mine.py"), block)
    write_suite({"name": "A", "model": {"scale": "n", "block": "code/mine.py:B"}})
    first = rows(RUN)["A"]
    Path("code/mine.py").write_text(f"# A comment.\n{block}class Unused: ...\n")
    assert (rows("table s.yaml")["A"], rows(RUN)["A"], len(trainings)) == (first, first, 1)
    Path("code/parts.py").write_text(Path("code/parts.py").read_text().replace("1)", "3, 1, 1)"))
    assert rows("table s.yaml")["A"]["params"] is None
    more = sum(8 * width**2 for width in (32, 64, 128, 128))
    assert (rows(RUN)["A"]["params"], len(trainings)) == (first["params"] + more, 2)


def test_an_import_that_only_running_shows_is_refused(block, cli):
    write(Path("lib/deep/hidden.py"), "")
    hide = "import sys\nfolder = 'lib/deep'\nsys.path.append(folder)\nimport hidden\n"
    Path("mine.py").write_text(hide + BLOCK)
    assert "would go unnoticed" in cli(RUN, status=2).stderr


PATCH = """
import fbrt_bench.models.grid as grid, time
from fbrt_bench.detectors import Conv
loss, forward = grid.detection_loss, Conv.forward
grid.detection_loss = lambda *arguments: loss(*arguments) ** 2
Conv.forward = lambda self, x: forward(self, x if self.training else time.sleep(0.001) or x)
"""


def test_what_a_rows_file_patches_reaches_no_other_row(project, rows):
    Path("late.py").write_text("")
    Path("mine.py").write_text(BLOCK.replace("return self", "import late; return self") + PATCH)
    own = {"name": "A", "model": {"block": "mine.py:Gain"}}
    Path("s.yaml").write_text(
        json.dumps({"extends": "tiny.yaml", "variants": [own, {"name": "Full"}]})
    )
    both = rows("run s.yaml --allow-code")
    alone = rows("run tiny.yaml --only Full --results alone --measure accuracy")["Full"]
    assert both["Full"]["ap"] == alone["ap"] > 0
    assert len({Path(row["runs"][0]["weights"]).name for row in (alone, both["Full"])}) == 1
    assert both["A"]["latency_ms"] > 30  # its own patch holds, and sleeps in each of its layers


def test_patches_hold_only_in_their_own_rows_turn_of_a_timing(project):
    Path("mine.py").write_text(BLOCK + PATCH)
    model, usual = ModelSettings(scale="n", block="mine.py:Gain").trusted(), Conv.forward
    with (patches := Patches()).recorded(model):
        registry.build(model, 2)
        patched = Conv.forward
    assert Conv.forward is usual is not patched
    with patches.applied():
        assert Conv.forward is patched
    assert (Conv.forward, grid.detection_loss) == (usual, detection.detection_loss)


def test_any_parameter_is_trained_and_dropout_is_seeded(block, rows):
    from fbrt_bench.detectors.files import read_contents

    line = f"{RUN} --set train.nominal_batch=4 --set train.warmup_epochs=0"
    weights = rows(line)["A"]["runs"][0]["weights"]
    assert read_contents(Path(weights)).tensors["backbone.stages.0.block.gamma"] != 1
    torch.rand(1)
    assert rows(line, "--force")["A"]["runs"][0]["weights"] == weights


def test_a_matrix_ablates_a_block_and_its_options(block, rows):
    matrix = {"model.block": [None, "mine.py:Gain"], "model.options": [{}, {"start": 2.0}]}
    write_suite(matrix=matrix)
    assert list(rows("table s.yaml")) == [
        "block=null",
        "block=mine.py:Gain, options={}",
        "block=mine.py:Gain, options={start: 2}",
    ]


def test_a_users_detector_learns(project, rows):
    Path("mine.py").write_text(DETECTOR)
    write_suite({"name": "A", "model": {"detector": "mine.py:Centres"}})
    row = rows("run s.yaml --allow-code --profile demo")["A"]
    assert row["ap50"] > 20
    assert row["stages"].keys() == {"other"}


@pytest.mark.parametrize(
    ("key", "source", "message"),
    [
        ("block", None, "cannot be read"),
        ("block", "def (", "mine.py, line 1: Gain raised SyntaxError"),
        ("block", BLOCK.replace("Gain", "Gian"), "Did you mean 'Gian'?"),
        ("block", BLOCK.replace("self.drop(x)", "y"), "line 12: Gain raised NameError"),
        ("block", BLOCK.replace("stage, start=1.0", "*, start"), "Gain raised TypeError"),
        ("block", BLOCK.replace("self.drop(x)", "x[:, :3]"), "Gain returns (2, 3, 16, 24)"),
        ("detector", BLOCK, "no Detector class 'Gain'"),
        (
            "detector",
            DETECTOR.replace("Centres", "Gain").replace("Outputs(boxes,", "("),
            "must return",
        ),
    ],
)
def test_faults_in_code_are_named_before_any_training(project, cli, key, source, message):
    source and Path("mine.py").write_text(source)
    write_suite({"name": "A", "model": {key: "mine.py:Gain"}})
    assert message in cli(RUN, status=2).stderr


def test_only_a_batch_norm_that_alone_reads_its_convolution_is_folded():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.convs = nn.ModuleList(nn.Conv2d(3, 3, 1) for _ in range(4))
            self.norms = nn.ModuleList(nn.BatchNorm2d(3, momentum=1) for _ in range(4))

        def forward(self, x):
            (a, b, c, d), (e, f, g, h) = self.convs, self.norms
            shared = b(e(a(x)))
            return h(d(g(c(c(f(shared) + shared)))).relu_())

    network, images = Mixed(), torch.rand(2, 3, 8, 8)
    network(images)
    expected = network.eval()(images)
    fold_batch_norms(network)
    assert [type(norm) is nn.Identity for norm in network.norms] == [True, False, False, False]
    torch.testing.assert_close(network(images), expected, atol=1e-4, rtol=1e-4)


SUBCLASSES = """
from fbrt_bench import detectors
from fbrt_bench.detectors import ModelSettings, Outputs


class Base(detectors.Network):
    def __init__(self, classes):
        super().__init__(ModelSettings(scale="n"), classes)


class Same(Base):
    def forward(self, images):
        outputs = super().forward(images)
        return Outputs(boxes=outputs.boxes, logits=outputs.logits)

    def loss(self, images, targets):
        xyxy, label, image = targets
        return {**super().loss(images, targets), "extra": 0 * xyxy.sum()}
"""


def test_a_subclass_of_our_network_gets_our_loss_with_the_rows_recipe(project, rows):
    from fbrt_bench.detectors.files import read_contents

    Path("mine.py").write_text(SUBCLASSES)
    both = {"name": "Ours"}, {"name": "Same", "model": {"detector": "mine.py:Same"}}
    train = {"imgsz": 128, "epochs": 2, "box_loss": "wiou"}
    write_suite(*both, model={"scale": "n"}, profile="fast", train=train)
    table = rows("run s.yaml --allow-code --measure accuracy --together 1")
    ours, same = (read_contents(Path(r["runs"][0]["weights"])).tensors for r in table.values())
    torch.testing.assert_close(ours, same, atol=0, rtol=0)
    assert table["Same"]["note"] is None
