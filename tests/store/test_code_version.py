"""Editing the package's own code in a checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import write_project
from processes import finish, start, wait_for

import fbrt_bench
from fbrt_bench import api
from fbrt_bench.spec.code_sources import SourceFile, imports_in, parse
from fbrt_bench.store.code_version import CodeVersion, is_unstaged, read_package_sources
from fbrt_bench.store.stages import STAGE_MODULES

RUN = "run s.yaml --measure cost,accuracy"
SUITE = """
extends: tiny.yaml
variants: [{name: A, model: {kernels: [3, 9]}}, {name: B, model: {mkp: false}}]
"""
VARIANTS = {
    "FBRT": {},
    "YOLOv8": {"model": {"preset": "yolov8"}},
    "CBAM": {"model": {"attention": "cbam"}},
    "NWD": {"train": {"box_loss": "nwd"}},
    "Muon": {"train": {"optimizer": "muon"}},
    "Tiles": {"eval": {"tile": 320}},
    "YOLOv5": {"model": {"detector": "yolov5n"}},
    "Loaded": {"weights": "w.safetensors"},
    "Scored": {"predictions": "p.json"},
}
WITH_NETWORK = VARIANTS.keys() - {"Scored"}
TRAINED = WITH_NETWORK - {"Loaded"}


def get_edited_stages(module, old, new, variants=VARIANTS):
    """Return the edited stages of each row that has any, after one replacement in `module`."""
    sources = read_package_sources()
    assert old in sources[module].text
    sources[module] = sources[module]._replace(text=sources[module].text.replace(old, new, 1))
    [suite] = api.load({"variants": [{"name": name, **row} for name, row in variants.items()]})
    version = CodeVersion(sources)
    return {v.name: set(stages) for v in suite.variants if (stages := version.get_revisions(v))}


def test_every_module_is_listed_with_its_stage_or_with_none():
    modules = read_package_sources().keys()
    staged = {module for names in STAGE_MODULES.values() for module in names}
    unlisted = {module for module in modules - staged if not is_unstaged(module)}
    assert not unlisted, "list each in fbrt_bench/store/stages.py"
    assert staged <= modules
    assert not any(map(is_unstaged, staged))


def test_the_trainer_imports_only_modules_whose_edits_retrain():
    sources = read_package_sources()
    upstream = {module for s in ("data", "network", "training") for module in STAGE_MODULES[s]}
    for module in (name for name in upstream if name.startswith(("training.", "models.losses."))):
        targets = imports_in(parse(sources[module].text), module, sources[module])
        names = {
            ".".join(t[1:end]) for _, t in targets if t[0] == "fbrt_bench" for end in (-1, None)
        }
        assert all(name in upstream or is_unstaged(name) for name in names & sources.keys()), module


def test_the_code_is_recorded_as_released():
    assert CodeVersion(read_package_sources()).is_released, "record it with: nox -s release"


def test_comments_docstrings_and_formatting_need_no_release():
    sources = {
        module: source._replace(text=f'"""New."""\n# A comment.\n\n{source.text}\n\n')
        for module, source in read_package_sources().items()
    }
    blocks = sources["models.blocks"]
    text = blocks.text.replace("YOLOv8's block", "A block").replace("x + self", "x  +  self")
    assert CodeVersion(sources | {"models.blocks": blocks._replace(text=text)}).is_released


@pytest.mark.parametrize(
    ("edit", "rows", "stages"),
    [
        (
            ("data.cache", "resize(image, size)", "resize(image, size, interpolation=0)"),
            VARIANTS,
            "data",
        ),
        (("data.images", "IMREAD_COLOR_RGB", "IMREAD_COLOR_BGR"), VARIANTS, "data"),
        (
            ("inference.tiles", "SAME_OBJECT = 0.5", "SAME_OBJECT = 0.1"),
            ["Tiles"],
            "prediction counting",
        ),
        (("inference.boxes", "30_000", "300"), WITH_NETWORK, "prediction"),
        (
            ("models.blocks", "x + self.chain(x)", "x"),
            WITH_NETWORK - {"YOLOv8", "YOLOv5"},
            "network",
        ),
        (("models.blocks", "gated + xs", "gated"), WITH_NETWORK - {"YOLOv8", "YOLOv5"}, "network"),
        (("models.blocks", "nn.SiLU()", "nn.ReLU()"), WITH_NETWORK, "network"),
        (("models.blocks", "self.bypass(x)]", "x]"), ["YOLOv5"], "network"),
        (
            ("models.attention", "class CBAM(nn.Module)", "class CBAM(nn.Sequential)"),
            ["CBAM"],
            "network",
        ),
        (("models.resampling", "0.25)", "0.5)"), [], ""),
        (("models.blocks", "class C2f", "import math\nclass New: ...\nclass C2f"), [], ""),
        (
            ("models.attention", "class CBAM", "nn.SiLU = nn.ReLU\nclass CBAM"),
            WITH_NETWORK,
            "network",
        ),
        (("models.losses.boxes", "12.8", "6.4"), ["NWD"], "training"),
        (("models.losses.detection", "target * misfit", "misfit"), TRAINED, "training"),
        (("training.muon", "ITERATIONS = ", "ITERATIONS = 1 + "), ["Muon"], "training"),
        (("scoring.visdrone", "MAX_DETS = 500", "MAX_DETS = 50"), VARIANTS, "scoring"),
        (("measure.cost", "/ 1e9", "/ 2e9"), WITH_NETWORK, "counting"),
        (("measure.speed", "import torch", "import torch\nEDITED = 1"), WITH_NETWORK, "timing"),
        (("report.latex", "280", "300"), [], ""),
    ],
)
def test_an_edit_changes_the_stages_of_only_the_rows_that_use_the_code(edit, rows, stages):
    assert get_edited_stages(*edit) == {name: set(stages.split()) for name in rows}


def test_a_block_counts_for_a_users_component_that_imports_it(tmp_path):
    (tmp_path / "a.py").write_text("from fbrt_bench.detectors import CBAM as Gate")
    (tmp_path / "b.py").write_text("from fbrt_bench.detectors import SqueezeExcitation as Gate")
    variants = {name: {"model": {"attention": f"{tmp_path}/{name}.py:Gate"}} for name in "ab"}
    edit = "models.attention", "class CBAM(nn.Module)", "class CBAM(nn.Sequential)"
    assert get_edited_stages(*edit, variants) == {"a": {"network"}}


def test_an_unlisted_module_counts_once_the_network_uses_it():
    [suite] = api.load({"variants": [{"name": "A"}]})

    def get_revisions(gain, is_used):
        sources = read_package_sources()
        sources["models.added"] = SourceFile(Path("added.py"), f"GAIN = {gain}")
        text = sources["models.blocks"].text + "\nfrom fbrt_bench.models.added import GAIN\n"
        text = text.replace("x + self.chain(x)", "GAIN * x") if is_used else text
        sources["models.blocks"] = sources["models.blocks"]._replace(text=text)
        return CodeVersion(sources).get_revisions(suite.variants[0])

    assert get_revisions(1, is_used=False) == {}
    assert get_revisions(1, is_used=True) != get_revisions(2, is_used=True)


@pytest.fixture(scope="module")
def _trained(tmp_path_factory, cli):
    directory = write_project(tmp_path_factory.mktemp("trained"))
    (directory / "s.yaml").write_text(SUITE)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        cli(RUN)
    return directory


@pytest.fixture
def edit_checkout(_trained, tmp_path, monkeypatch):
    """Enter a project that the release has trained, and return a function that edits a copy."""
    monkeypatch.chdir(shutil.copytree(_trained, tmp_path / "project"))
    shutil.copytree(Path(fbrt_bench.__file__).parent, tmp_path / "checkout/fbrt_bench")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "checkout"))

    def edit(file, old, new):
        path = tmp_path / "checkout/fbrt_bench" / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new, 1))

    return edit


def run_in_checkout(line):
    """Return the rows of a command in the checkout, and the names of those that it trained."""
    words = [sys.executable, "-m", "fbrt_bench", *line.split(), "--format", "json"]
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ)
    assert done.returncode == 0, done.stderr
    rows = {row["name"]: row for row in json.loads(done.stdout)["rows"]}
    return rows, [name for name in rows if f"{name}, seed 0: training" in done.stderr]


def test_an_edit_of_a_block_retrains_only_the_rows_that_have_it(edit_checkout, rows):
    before = rows("table s.yaml")
    edit_checkout("models/blocks.py", "x + self.chain(x)", "x + 2 * self.chain(x)")
    stored = run_in_checkout("table s.yaml")[0]
    assert (stored["A"]["ap"], stored["A"]["params"]) == (None, None)
    assert stored["B"]["ap"] == before["B"]["ap"]
    after, trained = run_in_checkout(RUN)
    assert trained == ["A"]
    assert after["A"]["runs"] != before["A"]["runs"]
    assert "edited code of fbrt-bench: its network" in after["A"]["note"]
    edit_checkout("models/blocks.py", "2 * self.chain(x)", "2 * self.chain(x)  # a comment")
    assert run_in_checkout(RUN) == (after, [])
    assert rows("table s.yaml") == before  # the release still has its own


def test_an_edit_of_decoding_does_not_reuse_the_image_cache(edit_checkout, rows):
    before = rows("table s.yaml")["A"]
    edit_checkout("data/images.py", "IMREAD_COLOR_RGB", "IMREAD_COLOR_BGR")
    after, trained = run_in_checkout(f"{RUN} --only A")
    assert trained == ["A"]
    assert after["A"]["runs"][0]["weights"] != before["runs"][0]["weights"]


def test_an_edit_while_a_command_runs_is_not_stored_under_the_earlier_code(edit_checkout):
    """A block's row ends its worker, so the next row gets one that reads the source again."""
    Path("mine.py").write_text("from torch.nn import Identity")
    rows = "[{name: A, model: {block: 'mine.py:Identity'}}, {name: B}]"
    Path("s.yaml").write_text(f"extends: tiny.yaml\ntrain: {{epochs: 9}}\nvariants: {rows}")
    process = start("run s.yaml --measure accuracy --allow-code")
    wait_for(lambda: list(Path("results").glob("activity/*.json")))
    edit_checkout("models/resampling.py", "scale_factor=2)", 'scale_factor=2, mode="bilinear")')
    assert "B, seed 0 failed: fbrt-bench's own code was edited" in finish(process, 1)[1]
