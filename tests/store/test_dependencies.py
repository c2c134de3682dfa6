"""The files and packages that a user's code depends on are part of its results' keys."""

import os
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from helpers import write

from fbrt_bench.models import user_code

pytestmark = pytest.mark.usefixtures("project", "inline")
RUN = "run s.yaml --measure accuracy --allow-code"
GAIN = """
import json
from pathlib import Path

import torch
{imports}
HERE = Path(__file__).parent


class Gain(torch.nn.Module):
    def __init__(self, channels, source=None):
        super().__init__()
        self.source, self.calls = source, 0
        self.gain = {gain}

    def forward(self, x):
        self.calls += 1
        return x * self.gain * {late_gain}
"""


def write_component(gain="1", *, imports="", late_gain="1", options=""):
    write(Path("code/b.py"), GAIN.format(gain=gain, imports=imports, late_gain=late_gain))
    attention = f"{{name: 'code/b.py:Gain', {options}}}"
    variants = f"[{{name: A, model: {{attention: {attention}, attention_stages: [1]}}}}]"
    write(Path("s.yaml"), f"extends: tiny.yaml\nvariants: {variants}")


def write_gain(path, gain):
    if path.suffix == ".safetensors":
        safetensors.torch.save_file({"gain": torch.tensor(gain)}, path)
    else:
        write(path, str(gain))


@pytest.mark.parametrize(
    ("path", "component"),
    [
        ("code/gain.json", {"gain": "json.loads((HERE / 'gain.json').read_text())"}),
        (
            "code/t1.safetensors",
            {
                "imports": "from safetensors.torch import load_file",
                "gain": "float(load_file(f'{HERE}/t{2 - 1}.safetensors')['gain'])",
            },
        ),
        (
            "gain.txt",
            {"late_gain": "(float(Path('gain.txt').read_text()) if self.training else 1)"},
        ),
        (
            "logits/0.txt",
            {
                "options": "source: ./logits",
                "late_gain": "(float(Path(self.source, '0.txt').read_text()) if self.calls > 1 else 1)",  # noqa: E501
            },
        ),
    ],
    ids=["beside the code", "by a native library", "only in training", "given as an option"],
)
def test_an_edit_of_a_file_that_a_component_reads_retrains(rows, trainings, path, component):
    write_component(**component)
    write_gain(Path(path), 1.0)
    first = rows(RUN)["A"]
    assert rows(RUN)["A"] == first
    write_gain(Path(path), 0.5)
    assert rows("table s.yaml")["A"]["ap"] is None
    assert rows(RUN)["A"]["runs"][0]["weights"] != first["runs"][0]["weights"]
    write_gain(Path(path), 1.0)
    assert rows("table s.yaml")["A"]["ap"] == rows(RUN)["A"]["ap"] == first["ap"]
    assert len(trainings) == 2


def test_results_are_found_after_a_move_and_without_the_file(rows, trainings, tmp_path_factory):
    write_component("json.loads((HERE / 'gain.json').read_text())")
    write_gain(Path("code/gain.json"), 1.0)
    expected = rows(RUN)["A"]["ap"]
    os.chdir(shutil.copytree(".", tmp_path_factory.mktemp("moved") / "project"))
    assert rows(RUN)["A"]["ap"] == expected
    Path("code/gain.json").unlink()
    assert rows("table s.yaml")["A"]["ap"] == expected
    assert len(trainings) == 1
    [record] = Path("results/dependencies").glob("*/*.json")
    assert '"gain.json"' in record.read_text()


def test_a_file_that_appears_or_changes_the_structure_is_noticed(rows):
    width = "int((HERE / 'width').read_text()) if (HERE / 'width').exists() else 1"
    write_component(f"1; self.extra = torch.nn.Linear(1, {width}, bias=False)")
    counts = [rows("run s.yaml --measure cost --allow-code")["A"]["params"]]
    for value in (2, 3):
        write(Path("code/width"), str(value))
        counts.append(rows("run s.yaml --measure cost --allow-code")["A"]["params"])
    assert [count - counts[0] for count in counts] == [0, 1, 2]


def test_a_log_that_a_component_writes_retrains_nothing(rows, trainings):
    write_component("1; Path(source).open('a').write('built')", options="source: log.txt")
    assert rows(RUN) == rows(RUN)
    assert len(trainings) == 1


def test_a_file_that_is_first_read_late_in_training_is_refused(cli):
    write_component(late_gain="(float(Path('late').read_text()) if self.calls > 1 else 1)")
    write(Path("late"), "1")
    assert "late, but not in its first forward pass" in " ".join(cli(RUN, status=1).stderr.split())


def test_a_file_that_a_box_loss_reads_counts(rows, trainings):
    write(Path("loss.py"), "def l1(a, b): return (a - b).abs().sum(1) * float(open('k').read())")
    variants = "[{name: A, train: {box_loss: 'loss.py:l1'}}]"
    write(Path("s.yaml"), f"extends: tiny.yaml\nvariants: {variants}")
    for scale in ("0.1", "0.2", "0.2"):
        write(Path("k"), scale)
        rows(RUN)
    assert len(trainings) == 2


def test_an_upgrade_of_an_imported_package_retrains(rows, trainings, monkeypatch):
    def install(name, version):
        write(Path(f"site-packages/{name}.py"), "GAIN = 1")
        metadata = Path(f"site-packages/{name}.dist-info")
        write(metadata / "METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}")
        write(metadata / "top_level.txt", name)

    user_code.unload()  # which restores the `sys.path` of an earlier test
    install("used_gains", "1.0")
    install("unused_gains", "1.0")
    monkeypatch.syspath_prepend(Path("site-packages").absolute())
    write_component("used_gains.GAIN", imports="import used_gains, unused_gains")
    expected = rows(RUN)["A"]["ap"]
    install("unused_gains", "2.0")
    assert rows(RUN)["A"]["ap"] == expected
    assert len(trainings) == 1
    install("used_gains", "2.0")
    assert rows("table s.yaml")["A"]["ap"] is None
    rows(RUN)
    assert len(trainings) == 2
