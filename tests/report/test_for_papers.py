"""Tables and figures as they go into a paper."""

import csv
import io
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import NAME, write_project
from matplotlib.colors import to_hex
from matplotlib.text import Text

from fbrt_bench import api
from fbrt_bench.report.figures.matches import ALARM, HIT, MISS
from fbrt_bench.report.figures.names import HEADINGS

SUITE = {
    "extends": "tiny.yaml",
    "title": "Our ablation",
    "seeds": [0, 1],
    "columns": ["ap", "ap50", "gflops"],
    "baseline": "Baseline",
    "variants": [],
    "ablation": {
        "design": "cumulative",
        "changes": {"SE": {"model": {"attention": "se"}}, "NWD": {"train": {"box_loss": "nwd"}}},
    },
}


@pytest.fixture(scope="module")
def _finished(tmp_path_factory, cli):
    folder = write_project(tmp_path_factory.mktemp("finished"))
    (folder / "s.yaml").write_text(json.dumps(SUITE))
    cli("run", folder / "s.yaml", "--results", folder / "results")
    return folder


@pytest.fixture
def table(_finished, tmp_path, monkeypatch, rows):
    monkeypatch.chdir(shutil.copytree(_finished, tmp_path / "copy"))
    return rows("table s.yaml")


def with_columns(*columns):
    return {"extends": "s.yaml", "columns": columns}


def cells(suite, **how):
    lines = api.table(suite).render("markdown", **how).replace("**", "").splitlines()
    headings, _, *others = (line[2:-2].split(" | ") for line in lines[2:7])
    return [dict(zip(headings, line, strict=True)) for line in others]


def words(text):
    return " ".join(text.split())


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_two_column_article_has_no_overfull_box(table, cli):
    rows = [{"name": NAME, "cited": True, "cite": "a_b:1", "published": {"ap": 1}}]
    Path("odd.yaml").write_text(json.dumps({"title": NAME, "variants": rows, "columns": ["ap"]}))
    cli("run table1 --measure cost --only FBRT-YOLO-N --only YOLOv8-N")
    lines = [
        "table table1 s.yaml odd.yaml",
        "table s.yaml --by-class",
        "compare s.yaml Baseline SE",
    ]
    floats = [cli(line, "--format", "latex").stdout for line in lines]
    for name, options in {
        "a": "s.yaml --pr --width 1",
        "b": "s.yaml --matches",
        "c": "--tradeoff",
    }.items():
        cli(f"plot {options} --caption tex -o figures/{name}.pdf")
        floats.append(rf"\input{{figures/{name}.caption}}")
    Path("paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{adjustbox,amssymb,booktabs,graphicx}"
        r"\begin{document}Tables \ref{tab:table1} and \ref{tab:s}, and Fig. \ref{fig:a}."
        + "\n\\clearpage\n".join(floats)
        + r"\begin{thebibliography}{1}\bibitem{a_b:1} A.\end{thebibliography}\end{document}"
    )
    for _ in range(2):
        done = subprocess.run(
            ["pdflatex", "-halt-on-error", "paper"], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout
    assert not re.search("Overfull|undefined|too large|multiply", done.stdout), done.stdout


def test_a_latex_table_is_short_and_labelled(table, cli):
    latex = cli("table s.yaml --format latex").stdout
    caption = re.search(r"\\caption\{(.*)\}\\label\{tab:s\}", latex)[1]
    assert len(re.findall(r"\.( |$)", caption)) == 2
    assert (latex.count(r"\begin{table}"), latex.count("Verdict")) == (2, 0)
    assert "AP$_{50}$" in latex
    assert "No difference is significant" in latex
    assert "FBRT-YOLO's" in caption
    assert "paper" not in latex
    assert "% " in latex.splitlines()[1]
    assert r"\begin{table*}" in cli("table s.yaml --format latex --verdict column").stdout
    assert "significant" not in cli("table s.yaml --format latex --verdict none").stdout
    assert r"\rlap{$^{\dagger}$}" in cli("table s.yaml --format latex --seeds 0").stdout


@pytest.mark.parametrize(
    ("options", "guard"),
    [
        ("--profile demo --set train.epochs=1", "generated demo scenes"),
        ("--set eval.split=train", "the images that it was trained on"),
        ("--set train.checkpoint=best", "chosen on the reported split"),
        ("--set train.flip=0", "Overrides: train.flip=0"),
    ],
)
def test_what_guards_against_a_misreading_is_in_every_short_form(
    project, cli, monkeypatch, options, guard
):
    monkeypatch.setattr("fbrt_bench.data.scenes._SCENES", {"train": 8, "val": 4})
    options = f"tiny.yaml --only Full {options}"
    short = cli(f"run {options} --measure cost,accuracy").stdout
    assert len(short) < len(cli(f"table {options} --verbose").stdout)
    latex = re.sub(r"(?m)^%.*", "", cli(f"table {options} --format latex").stdout)
    cli(f"plot {options} --pr --caption txt")
    for text in (short, latex, Path("pr.caption.txt").read_text()):
        assert guard in words(text)


def test_further_columns(table):
    suite = with_columns("ap.Van", "precision", "f1", "size_mb", "size_fp16_mb", "memory_mb")
    for shown, row in zip(cells(suite), table.values(), strict=True):
        assert shown["AP, Van"].startswith(f"{row['classes']['van']:.1f}±")
        assert shown["F1"].startswith(f"{row['f1']:.1f}±")
        assert shown["At score"] == f"{row['threshold']:.3f}"
        assert shown["Size (MB, FP16)"] == f"{row['params'] * 2 / 1e6:.1f}"
        assert shown["CPU peak memory (MB)"] == f"{row['speed']['peak_memory_bytes'] / 1e6:.1f}"
    assert api.dataframe(suite)["ap.Van"].tolist() == [r["classes"]["van"] for r in table.values()]
    assert max(row["classes"]["van"] for row in table.values()) > 0


def test_an_empty_column_says_why(table):
    text = words(repr(api.table(with_columns("ap_vt", "ar500", "ap.vann"))))
    assert "has no APvt; set eval.protocol to aitod." in text
    assert "has no AR500; set eval.protocol to visdrone." in text
    assert "no class 'vann'. Did you mean 'van'?" in text


def test_a_settings_column_has_the_value_in_effect(table):
    keys = "eval.split train.split eval.max_dets eval.imgsz train.precision train.crop width block"
    shown = cells(with_columns(*keys.split(), "ap"))[0]
    assert list(shown.values())[3:11] == ["val", "train", "500", "64", "fp32", "✗", "0.25", "fcm"]


@pytest.mark.parametrize("form", ["rich", "markdown", "latex", "csv", "json"])
def test_the_table_by_class_has_every_format(table, cli, form):
    output, van = (
        cli("table s.yaml --by-class --format", form).stdout,
        table["SE"]["classes"]["van"],
    )
    assert "van" in output
    assert (str(van) if form in ("csv", "json") else f"{van:.1f}") in output


def test_run_stores_the_errors_that_score_finds(table, cli):
    found = []
    for seed in (0, 1):
        cli(f"predictions s.yaml --only SE --seeds {seed} -o p.json")
        found.append(api.score("data", "p.json", errors=True).diagnostics.errors)
    mean = {kind: (found[0][kind] + found[1][kind]) / 2 for kind in found[0]}
    assert table["SE"]["errors"] == pytest.approx(mean, abs=0.01)
    flat = list(csv.DictReader(io.StringIO(cli("table s.yaml --format csv").stdout)))
    assert {kind: float(flat[1][f"errors_{kind}"]) for kind in mean} == table["SE"]["errors"]
    assert max(mean.values()) > 1
    bars = [axes.patches[1].get_width() for axes in api.plot("s.yaml", figure="errors").draw().axes]
    assert bars == pytest.approx(list(table["SE"]["errors"].values()))


def test_earlier_scores_gain_the_new_metrics_without_training(table, rows, trainings):
    shutil.rmtree("results/analysis")
    for path in Path("results/scores").iterdir():
        record = json.loads(path.read_text())
        del record["threshold"], record["values"]["f1"]
        path.write_text(json.dumps(record))
    assert "`run` adds them" in words(repr(api.table(with_columns("f1"))))
    again = rows("run s.yaml --measure accuracy")["SE"]
    assert (again["f1"], again["errors"], trainings) == (
        table["SE"]["f1"],
        table["SE"]["errors"],
        [],
    )


@pytest.mark.parametrize("figure", HEADINGS)
def test_a_figure_of_one_column_is_legible_and_keeps_inside(table, figure):
    drawing = api.plot("s.yaml", figure=figure, width=1, caption="txt", output="f.pdf")
    (drawn := drawing.draw()).draw_without_rendering()
    bounds = drawn.get_tightbbox()
    assert drawn.get_figwidth() == 3.3 >= bounds.x1 - 0.01 > bounds.x0 >= -0.01
    texts = [text for text in drawn.findobj(Text) if text.get_text()]
    assert not any("Our ablation" in text.get_text() for text in texts)
    assert min(text.get_fontsize() for text in texts) >= 5
    assert Path("f.caption.txt").read_text().startswith(f"Our ablation. {drawing.note}")
    assert ("Timed on" in drawing.note) == (figure in ("tradeoff", "stages"))


def test_a_row_has_one_colour_in_all_figures(table):
    def drawn(figure, **more):
        return api.plot("s.yaml", figure=figure, options=api.Options(**more)).draw().axes[0]

    colours = [to_hex(line.get_color()) for line in drawn("curves").lines]
    assert len(set(colours)) == 3
    assert [to_hex(line.get_color()) for line in drawn("pr").lines] == colours
    assert [to_hex(bar.get_facecolor()) for bar in drawn("errors").patches] == colours
    labels = {text.get_text(): to_hex(text.get_color()) for text in drawn("tradeoff").texts}
    assert [labels[name] for name in table] == colours
    assert to_hex(drawn("pr", only="SE").lines[0].get_color()) == colours[1]


def test_a_pr_legend_gives_ap(table):
    [legend] = api.plot("s.yaml", figure="pr").draw().legends
    assert [t.get_text() for t in legend.texts] == [
        f"{n}, AP50 {r['ap50']:.1f}" for n, r in table.items()
    ]


def test_matches_count_as_the_confusion_matrix_does(table, rows):
    images = [f"{number:03}" for number in range(4)]
    panels = api.plot("s.yaml", figure="matches", images=images).draw().axes[::2]
    drawn = {HIT: 0, MISS: 0, ALARM: 0}
    for shapes in (shapes for axes in panels for shapes in axes.collections):
        drawn[to_hex(shapes.get_edgecolor()[0]).upper()] += len(shapes.get_paths())
    cells = rows("table s.yaml --seeds 0")["Baseline"]["confusion"]
    wrong = [cell for cell in cells if cell["true"] != cell["predicted"]]
    assert drawn[HIT] == sum(cell["count"] for cell in cells if cell not in wrong) > 0
    assert drawn[MISS] == sum(cell["count"] for cell in wrong if cell["true"])
    assert drawn[ALARM] == sum(cell["count"] for cell in wrong if cell["predicted"])


def test_a_caption_file_never_goes_stale_and_replaces_only_its_like(table, cli):
    cli("plot s.yaml --pr --caption tex -o f.png")
    cli("plot s.yaml --curves -o f.png")
    assert "averaged weights" in Path("f.caption.tex").read_text()
    Path("g.caption.tex").write_text("mine")
    assert "not overwritten" in cli("plot s.yaml --pr --caption tex -o g.png", status=2).stderr
    assert not Path("g.png").exists()
