"""Which edits of a user's files make another class of it."""

import ast
from pathlib import Path

import pytest
from helpers import write

from fbrt_bench.spec.code import read_code
from fbrt_bench.spec.code_digest import _plain

FILES = {
    "mine.py": '''
import torch
import layers as parts
from kit.gates import Gate
from constants import *

RATIO = 2

class Block(torch.nn.Module):
    """A block."""
    def __init__(self, channels, stage):
        self.body = parts.body(channels // RATIO), Gate(), DEPTH

    def forward(self, x):
        from late import finish
        return finish(x)

class Other:
    width = 11
''',
    "layers.py": "def body(c):\n    return inner(c)+12\ndef inner(c):\n    return 13\nSPARE = 14",
    "kit/gates.py": "from .base import Base\nclass Gate(Base):\n    size = 15\n",
    "kit/base.py": "class Base:\n    size = 16\nclass Unused:\n    size = 17\n",
    "constants.py": "DEPTH = 18\nHEIGHT = 19\n",
    "late.py": "def finish(x):\n    return x + 20\n",
}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        write(tmp_path / "code" / name, text)


def changes(name, old, new):
    before, path = read_code("code/mine.py:Block"), Path("code", name)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    return read_code("code/mine.py:Block") != before


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("mine.py", "RATIO = 2", "RATIO = 4"),
        ("mine.py", "RATIO = 2", "RATIO = 2.0"),
        ("mine.py", "import torch", "import paddle as torch"),
        ("mine.py", "class Other", "torch.nn.SiLU = torch.nn.ReLU\nclass Other"),
        ("mine.py", "class Other", "@register\nclass Other"),
        ("layers.py", "12", "0"),
        ("layers.py", "13", "0"),
        ("layers.py", "SPARE", "patch()\nSPARE"),
        ("layers.py", "SPARE = 14", "SPARE = ("),
        ("kit/gates.py", "15", "0"),
        ("kit/base.py", "16", "0"),
        ("constants.py", "18", "0"),
        ("late.py", "20", "0"),
    ],
)
def test_an_edit_of_anything_that_the_class_reaches_counts(name, old, new):
    assert changes(name, old, new)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("mine.py", "RATIO = 2", "RATIO  =  (2)  # a comment\n\n"),
        ("mine.py", "A block.", "My block."),
        ("mine.py", "11", "0"),
        ("mine.py", "class Other", "import math\nclass New:\n    pi = math.pi\nclass Other"),
        ("mine.py", "import torch", "import os, torch"),
        ("mine.py", "class Other", "if __name__ == '__main__':\n    print(1)\nclass Other"),
        ("layers.py", "14", "0"),
        ("kit/base.py", "17", "0"),
        ("constants.py", "19", "0"),
    ],
)
def test_other_edits_do_not(name, old, new):
    assert not changes(name, old, new)


@pytest.mark.parametrize("use", ["globals()[name]", "getattr(parts, name)"])
def test_a_definition_that_is_looked_up_by_name_counts(use):
    changes("mine.py", "Gate()", use)
    assert changes("layers.py", "14", "0")


@pytest.mark.parametrize("way", ["PYTHONPATH", "sys.path"])
def test_modules_elsewhere_count(way, tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    Path("code/layers.py").rename("lib/layers.py")
    if way == "sys.path":
        changes("mine.py", "import torch", "sys.path.append(str(HERE.parent / 'lib'))")
    else:
        monkeypatch.syspath_prepend(tmp_path / "lib")
    assert changes("../lib/layers.py", "13", "0")


def test_the_digest_is_the_same_in_every_release_and_version_of_python():
    changes("mine.py", "finish(x)", "f'{x:>{RATIO}} {x!r}', [y for y in x if y], lambda *a, b=1: a")
    assert read_code("code/mine.py:Block").digest == "d826fc5f3d0c8dcd138fb1e6"


def test_the_lazy_field_of_python_3_15_counts_only_when_it_is_set():
    kind = type("Import", (ast.AST,), {"_fields": ("names", "is_lazy")})
    [plain] = ast.parse("import torch").body
    eager, lazy = (_plain(kind(names=plain.names, is_lazy=flag)) for flag in (0, 1))
    assert eager == _plain(plain) == ["Import", {"names": [["alias", {"name": "torch"}]]}] != lazy
