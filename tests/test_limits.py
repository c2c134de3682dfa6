"""Input past a limit is refused in little memory, and no name leads out of its folder."""

import json
import os
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import pytest
from helpers import VAL

LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 20))
MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n}: &a{n} {{<<: [{f'*a{n - 1}, ' * 9}]}}\n" for n in range(1, 12)
)
WIDE = """
import torch
class Wide(torch.nn.Sequential):
    def __init__(self, channels, stage):
        super().__init__(*(torch.nn.Linear(10_000, 10_000) for _ in range(100_000)))
"""


def refusal(line):
    """The message of a process that must leave with status 2, having had under 2 GB."""
    # A child's peak starts at the size of what forked it, so a small process stands between.
    script = (
        "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]);"
        "print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", script, sys.executable, "-m", "fbrt_bench", *line.split()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    status, peak = map(int, done.stdout.split()[-2:])
    assert status == 2, done.stderr
    assert peak * (1 if sys.platform == "darwin" else 1024) < 2e9
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title: " + "[" * 100_000, "limit of 32 levels"),
        ("title: " + "[" * 40 + "]" * 40, "limit of 32 levels"),
        ("title: &loop [*loop]", "limit of 32 levels"),
        (LAUGHS, "aliases expand to more than the limit"),
        (MERGES, "aliases expand to more than the limit"),
        (f"matrix: {{train.epochs: &n {[*range(1, 999)]}, train.batch: *n}}", "limit is 10,000"),
    ],
    ids=["brackets", "nesting", "loop", "aliases", "merges", "matrix"],
)
def test_suites(project, text, message):
    Path("bad.yaml").write_text(text)
    assert message in refusal("table bad.yaml")


def test_files_of_many_gigabytes(project):
    for name in ("huge.yaml", "huge.safetensors"):
        Path(name).touch()
        os.truncate(name, 20 * 10**9)
    assert "limit of 1,000,000 bytes" in refusal("run huge.yaml")
    Path("load.yaml").write_text(
        "{extends: tiny.yaml, variants: [{name: A, weights: huge.safetensors}]}"
    )
    assert "it has 20.0 GB, and the limit is 8 GB" in refusal("run load.yaml")


def test_a_models_size(project):
    Path("wide.py").write_text(WIDE)
    message = refusal("run tiny.yaml --only Full --set model.block=wide.py:Wide --allow-code")
    assert "limit of 1,000,000,000 parameters" in message


@pytest.mark.parametrize("side", [13_300, 60_000])
def test_an_images_pixels(project, side):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content))
            + kind
            + content
            + struct.pack(">I", zlib.crc32(kind + content))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes(side * 100)))
    Path(f"data/{VAL}/images/000.jpg").write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")
    )
    assert "000.jpg: this image has more than the limit of 175 megapixels" in refusal(
        "run tiny.yaml"
    )


@pytest.mark.parametrize("name", ["bomb.zip", "bomb.npz", "bomb.pt"])
def test_an_archives_unpacked_size(project, name):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("000.txt", bytes(1000))
        archive.infolist()[0].file_size = 10**11
    row = {"name": "A", "predictions" if name.endswith("zip") else "weights": name}
    Path("load.yaml").write_text(json.dumps({"extends": "tiny.yaml", "variants": [row]}))
    line = f"score --data data --predictions {name}" if "predictions" in row else "run load.yaml"
    assert "unpacks to 100.0 GB, and the limit is 8 GB" in refusal(line)


def test_a_variants_name_leads_to_no_other_folder(project, cli):
    variants = [
        {"name": "../../escaped"},
        {"name": f"{project}/escaped", "train": {"lr": 1e38, "warmup_epochs": 0}},
    ]
    Path("names.yaml").write_text(json.dumps({"extends": "tiny.yaml", "variants": variants}))
    cli("run names.yaml --measure cost,accuracy --results a/b/c", status=1)
    assert list(project.glob("a/b/c/logs/*"))
    assert {path.parent for path in project.parent.rglob("*escaped*")} == {project / "a/b/c/epochs"}
    assert [path.name for path in project.glob("a/*/*")] == ["c"]
