"""The figures of a suite that has run, and the page that holds them."""

import base64
import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import NAME, VAL, write_visdrone
from matplotlib.colors import to_hex

from fbrt_bench import api
from fbrt_bench.data.known import VISDRONE
from fbrt_bench.inference.heatmap import heatmap
from fbrt_bench.predictions.arrays import read_stored
from fbrt_bench.report.figures.views import BLUE, RED

SUITE = {
    "title": NAME,
    "data": "data",
    "model": {"scale": "n"},
    "train": {"imgsz": 64, "epochs": 2, "nominal_batch": 4},
    "eval": {"conf": 0.0, "every": 1},
    "seeds": [0, 1],
    "baseline": "_base",
    "variants": [{"name": "_base", "model": {"kernels": []}}, {"name": NAME}],
}


@pytest.fixture(scope="module")
def _finished(tmp_path_factory, cli):
    folder = tmp_path_factory.mktemp("finished")
    write_visdrone(folder / "data")
    (folder / "s.yaml").write_text(json.dumps(SUITE))
    cli("run", folder / "s.yaml", "--results", folder / "results")
    return folder


@pytest.fixture
def table(_finished, tmp_path, monkeypatch, rows):
    """The rows of a suite that has run in the current folder."""
    monkeypatch.chdir(shutil.copytree(_finished, tmp_path / "copy"))
    return rows("run s.yaml")


def drawn(figure, **choices):
    return api.plot("s.yaml", figure=figure, **choices).draw()


def test_learning_curves_end_at_the_tables_ap(table):
    accuracy, box, *_ = drawn("curves").axes
    assert [line.get_xdata().tolist() for line in accuracy.lines] == [[1, 2]] * 2
    assert [line.get_ydata()[-1] for line in accuracy.lines] == [r["ap"] for r in table.values()]
    records = [json.loads(path.read_text()) for path in Path("results/training").iterdir()]
    first = [record["epochs"][0]["box"] for record in records if "kernels" in record["model"]]
    assert box.lines[0].get_ydata()[0] == pytest.approx(np.mean(first))


def test_ap_that_was_recorded_on_another_split_is_not_drawn(table, cli):
    cli("run s.yaml --measure accuracy --set eval.split=train")
    drawing = api.plot(
        "s.yaml", figure="curves", options=api.Options(overrides=["eval.split=train"])
    )
    assert [line.get_xdata().tolist() for line in drawing.draw().axes[0].lines] == [[2], [2]]
    assert "under other settings is left out" in drawing.note


def test_pr_curves_average_to_the_tables_ap50(table):
    whole, *classes = drawn("pr").axes
    areas = [100 * line.get_ydata().mean() for line in whole.lines]
    assert areas == pytest.approx([row["ap50"] for row in table.values()], rel=1e-5)
    assert [axes.get_title() for axes in classes] == list(VISDRONE.classes[:6])


def test_stages_add_up_to_the_tables_figures(table):
    for axes, key, unit in zip(
        drawn("stages").axes, ("params", "gflops", "latency_ms"), (1e6, 1, 1), strict=True
    ):
        widths = np.reshape([bar.get_width() for bar in axes.patches], (2, -1))
        assert widths.shape[1] == (10 if key == "latency_ms" else 8)
        assert widths.sum(axis=1) * unit == pytest.approx([row[key] for row in table.values()])


def test_fig5_has_the_baselines_boxes_in_blue_and_the_variants_in_red(table):
    [axes] = drawn("fig5", images=["002.jpg"], conf=0).axes
    assert [to_hex(shapes.get_edgecolor()[0]) for shapes in axes.collections] == [BLUE, RED]
    for shapes, row in zip(axes.collections, api.table("s.yaml").suites[0].rows, strict=True):
        found = read_stored(
            Path(f"results/predictions/{row.runs[0].entry.predictions}.safetensors")
        )[0]
        corners = np.array([path.vertices[[0, 2]].ravel() for path in shapes.get_paths()])
        assert corners == pytest.approx(found.xyxy[found.image == 2])


def test_fig4_has_boxes_and_a_heatmap_of_each_row(table):
    panels = drawn("fig4", conf=1).axes
    titles = [f"{name}: {what}" for what in ("0 boxes", "heatmap") for name in table]
    assert [axes.get_title() for axes in panels] == titles * 3
    assert (panels[2].images[0].get_array() != panels[3].images[0].get_array()).any()


def test_a_heatmap_is_hot_where_the_evidence_is():
    class Bright(torch.nn.Module):
        """Finds bright cells."""

        backbone = torch.nn.AvgPool2d(8)

        def neck(self, cells):
            return [cells]

        def head(self, levels):
            logits = 9 * levels[0].flatten(2).transpose(1, 2) - 5
            return type("Outputs", (), {"logits": logits})

    image = np.zeros((48, 96, 3), np.uint8)  # padded by 8 rows above and below
    image[8:16, 64:72] = 255
    heat = heatmap(Bright(), image)
    assert heat.shape == (48, 96)
    assert np.argwhere(heat > 0.99).mean(axis=0) == pytest.approx([11.5, 67.5])


@pytest.mark.parametrize(
    ("options", "spoil", "message"),
    [
        ("--fig5 --image nosuch", None, "has no such image"),
        ("--fig5 --variant _base", None, "other than _base"),
        ("--fig4", lambda: shutil.rmtree("results/weights"), "needs weights"),
        ("--fig5", lambda: shutil.rmtree("results/predictions"), "has no predictions of _base"),
        (
            "--fig5",
            lambda: Path("data", VAL, "annotations/000.txt").write_text("1,1,9,9,1,1,0,0"),
            "other images or labels",
        ),
    ],
)
def test_what_a_figure_lacks_is_named(table, cli, options, spoil, message):
    spoil and spoil()
    assert message in cli(f"plot s.yaml {options}", status=2).stderr


def test_scores_without_curves_gain_them_without_training(table, rows, trainings):
    shutil.rmtree("results/curves")
    assert rows("table s.yaml")[NAME]["verdict"]["ap"] == "not resampled"
    assert rows("run s.yaml")[NAME]["interval"] == table[NAME]["interval"]
    assert table[NAME]["interval"]["ap"]
    assert not trainings


def test_a_pdf_embeds_its_fonts(table, cli):
    cli("plot s.yaml --curves -o f.pdf")
    assert b"/FontFile2" in Path("f.pdf").read_bytes()
    assert b"/Type3" not in Path("f.pdf").read_bytes()


def test_the_report_holds_everything_and_keeps_names_as_text(table, cli):
    assert cli("report s.yaml").stderr == ""
    page = Path("report.html").read_text()
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert all(source.startswith(("data:", "#")) for source in sources)
    drawings = [
        base64.b64decode(s.partition(",")[2]).decode() for s in sources if "svg+xml" in s[:20]
    ]
    assert (len(drawings), page.count("<img")) == (6, 9)
    for drawing in drawings:  # matplotlib puts each text in a comment before its outlines
        assert "<!-- _base" in drawing
        assert "=1+1 &amp; &lt;b&gt;_50% $x$" in drawing
    assert "<b>_50" not in page
    for text in (
        NAME,
        "Differences from _base",
        "95% interval",
        "torch ",
        table[NAME]["data"]["splits"]["eval"]["digest"],
    ):
        assert text in html.unescape(page)


def test_a_report_needs_neither_data_nor_weights(table, cli):
    cli("report s.yaml --no-images -o plain.html")
    assert "image/jpeg" not in Path("plain.html").read_text()
    for folder in ("data", "results/weights"):
        shutil.rmtree(folder)
    assert cli("report s.yaml").stderr.count("Not shown") == 4
    assert Path("report.html").read_text().count("<img") == 6


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize("width", [500, 1366])
def test_a_browser_shows_the_report(table, cli, width):
    cli("report s.yaml")
    # A copy without its content policy, so that a script may say what the browser made of it.
    page = re.sub(r"<meta http-equiv[^>]*>", "", Path("report.html").read_text())
    probe = """<script>onload = () => document.body.textContent = JSON.stringify([
        [...document.images].filter(image => image.naturalWidth).length,
        document.documentElement.scrollWidth - innerWidth <= 0,
        document.querySelectorAll("tbody th")[1].textContent])</script>"""
    Path("probe.html").write_text(page.replace("</body>", probe))
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync user-data-dir=profile dump-dom "
    flags += f"window-size={width},900"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        Path("probe.html").resolve().as_uri(),
    ]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    images, fits, name = json.loads(
        html.unescape(re.search("<body>(.*)</body>", shown, re.DOTALL)[1])
    )
    assert (images, fits, name[: len(NAME)]) == (9, True, NAME)
