import csv
import io
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import NAME, VAL, set_scores
from markdown_it import MarkdownIt

from fbrt_bench import api
from fbrt_bench.data.known import VISDRONE
from fbrt_bench.store.records import Curves

TABLES = [f"table{number}" for number in range(1, 9)]
TRAIN = "run tiny.yaml --measure cost,accuracy"


def test_terminal_table_fits_80_columns(project, cli):
    lines = cli("run table5 --measure cost").stdout.splitlines()
    assert [line.rstrip() for line in lines[:5]] == [
        "Table 5: ablation on RR, FCM and MKP",
        "Model        RR  FCM  MKP  Params (M)  GFLOPs",
        "─────────────────────────────────────────────",
        "YOLOv8-S     ✗    ✗    ✗        11.14    28.5",
        " published                       11.2    28.6",
    ]
    assert max(map(len, cli("table table1 table5 table7").stdout.splitlines())) <= 80


def test_the_caption_says_how_many_boxes_were_kept(project, cli):
    assert "keeping an image's best 500 boxes" in cli(f"{TRAIN} --format markdown").stdout
    lower = cli(f"{TRAIN} --format markdown --set eval.max_dets=20").stdout
    assert "at most 20 detections per image and class" in lower
    assert "best 20 boxes" not in lower


def test_the_suites_hold_the_papers_tables(shared, project, cli):
    paper = (shared / "reference/paper.txt").read_text()
    keys = {"AP": "ap", "{50}$": "ap50", "{75}$": "ap75", "FLOPs": "gflops", "Params": "params"}
    for suite in api.load(*TABLES):
        block = paper.partition(f"\n\nTable {suite.name[-1]}:")[0].rpartition("\n\n")[2]
        headings, *lines = (line.split("\t") for line in dict.fromkeys(block.splitlines()))
        published = [variant for variant in suite.variants if variant.published]
        for variant, cells in zip(published, lines, strict=True):
            printed = {
                key: cell.split()[0]
                for heading, cell in zip(headings, cells, strict=True)
                for end, key in (keys | {"FPS": "fps"}).items()
                if heading.endswith(end) and cell != "-"
            }
            assert {
                key: variant.published.text(key) for key in variant.published.figures()
            } == printed


def test_all_eight_tables_share_their_work(project, cli):
    plans = json.loads(cli("run --profile demo --dry-run --format json", *TABLES[3:]).stdout)
    assert [plan["trainings"] for plan in plans] == [2, 2, 3, 3, 3]
    plans = json.loads(cli("run --dry-run --format json", *TABLES).stdout)
    assert [plan["trainings"] for plan in plans][1:] == [0, 1, 2, 2, 3, 3, 3]


def test_a_table_of_accuracy_alone_shows_the_cost_that_is_asked_for(project, cli):
    Path("small.yaml").write_text("extends: tiny.yaml\ncolumns: [ap]")
    assert "| Full | 0.84 |" in cli("run small.yaml --measure cost --format markdown").stdout


def test_only_a_best_among_all_comparable_figures_is_bold(project, cli):
    def bold(line):
        return re.findall(r"\*\*([\d.]+)\*\*", cli(line, "--format", "markdown").stdout)

    assert bold("table table3") == ["18.4", "31.1", "18.9"]
    assert bold("table table2") == []  # its published figures have two protocols
    cli("run table7 --measure cost --set train.imgsz=64 --only FBRT-YOLO-S --only", "alpha 0.5")
    assert bold("table table7 --set train.imgsz=64") == []
    assert bold("run table7 --measure cost --set train.imgsz=64")[:2] == ["0.2", "2.65"]


def test_a_dataframe_has_numbers_as_floats_and_settings_as_values(project, cli):
    frame = api.run("table5", measures=["cost"], progress=False).to_dataframe()
    assert frame["params"].tolist() == [11139454, 9124478, 7211146, 2835136]
    assert frame["fcm"].tolist() == [False, False, True, True]
    assert frame["params_delta_published"][0] == 11139454 - 11.2e6
    assert frame["ap"].dtype == float
    assert frame["ap"].isna().all()
    assert api.dataframe("table5", by_seed=True).empty


def test_a_narrow_terminal_cuts_no_number(project, cli):
    output = cli("table table1", env={"COLUMNS": "30"}).stdout
    assert "…" not in output
    assert max(map(len, output.partition("\n(a)")[0].splitlines())) <= 30
    assert {"28.9", "46.8", "257.8", "68.2", "174"} <= set(output.split())


def test_published_figures_never_stand_in_measured_keys(project, rows):
    table = rows("table table1")
    assert all(row[key] is None for row in table.values() for key in ("ap", "params", "fps"))
    assert table["RT-DETR-R50"]["published"]["params"] == 42_000_000
    assert any((row["note"] or "").startswith("Cited") for row in rows("table table2").values())


def test_published_ap_is_not_set_against_a_sample(official, cli, monkeypatch):
    monkeypatch.setitem(VISDRONE.official_counts, "val", (548, 38_759))
    for form in ("rich", "markdown", "latex"):
        text = " ".join(cli(TRAIN, "--format", form).stdout.split())
        assert "34.0" not in text
        assert "6.6" in text
        assert "not the complete official split" in text
        assert "Published AP is left out" in text
    [plain, _] = csv.DictReader(io.StringIO(cli(TRAIN, "--format", "csv").stdout))
    assert (plain["published_ap50"], plain["published_gflops"]) == ("", "6.6")


def test_published_ap_stands_beside_ap_under_its_own_protocol(official, cli):
    cli(TRAIN)
    set_scores({"coco": 11.11, "yolov8": 22.22}.get)
    lines = cli("table tiny.yaml --format markdown").stdout.splitlines()
    assert lines[2].startswith("| Model | AP | AP, yolov8 | AP, published | AP, Δ publ. | ΔAP |")
    assert lines[4].startswith("| Plain | 11.1 | 22.2 | 20.0 | +2.2 | – |")
    assert lines[5].startswith("| Full | 11.1 | 22.2 | – | – | +0.0 | needs more seeds |")
    assert "34.0" not in cli(TRAIN, "--set", "train.flip=0").stdout


def test_seeds_give_mean_deviation_and_difference(project, cli, rows):
    cli(TRAIN, "--seeds", "0,1")
    for path in Path("results/curves").iterdir():  # so that only the seeds vary
        record = Curves.model_validate_json(path.read_text())
        flat = {
            key: {"ap": bytes(len(getattr(record, key)["ap"]))} for key in ("resamples", "left_out")
        }
        path.write_text(record.model_copy(update=flat).model_dump_json())
    values = iter([10.0, 14.0, 15.0, 15.0])
    for row in rows("table tiny.yaml --seeds 0,1").values():
        for run in row["runs"]:
            weights, value = Path(run["weights"]).stem, next(values)
            for link in Path("results/manifest").glob("*/*.json"):
                content = json.loads(link.read_text())
                training = Path(f"results/training/{content['key']}.json")
                if training.exists() and weights in training.read_text():
                    path = Path(f"results/scores/{content['scores']['coco']}.json")
                    path.write_text(
                        json.dumps(json.loads(path.read_text()) | {"values": {"ap": value}})
                    )
    table = rows("table tiny.yaml --seeds 0,1")
    assert (table["Plain"]["ap"], table["Plain"]["std"]["ap"]) == pytest.approx((12, 8**0.5))
    assert table["Full"]["delta"]["ap"] == 3
    # The differences are 5 and 1, and Student's t for two seeds is 12.706.
    assert table["Full"]["interval"]["ap"] == pytest.approx([3 - 25.41, 3 + 25.41], abs=0.2)
    assert table["Full"]["verdict"]["ap"] == "not distinguishable"
    markdown = cli("table tiny.yaml --seeds 0,1 --format markdown").stdout
    assert r"| Full | 15.0±0.0 | +3.0 | \[-22.4, +28.4\] | not distinguishable; needs" in markdown
    latex = cli("table tiny.yaml --seeds 0,1 --format latex --verdict column").stdout
    assert r"Full & 15.0\ensuremath{\pm}0.0 & +3.0 & {[}$-$22.4, +28.4{]}" in latex
    assert max(map(len, cli("table tiny.yaml --seeds 0,1").stdout.splitlines())) <= 80
    frame = api.dataframe("tiny.yaml", options=api.Options(seeds=[0, 1])).set_index("name")
    assert frame.loc["Full", ["ap", "ap_delta", "ap_verdict"]].tolist() == [
        15,
        3,
        "not distinguishable",
    ]
    seeds = api.dataframe("tiny.yaml", options=api.Options(seeds=[0, 1]), by_seed=True)
    assert seeds[["seed", "ap"]].to_numpy().tolist() == [[0, 10], [1, 14], [0, 15], [1, 15]]
    for path in Path("results/scores").iterdir():  # a lead that every seed shows is bold
        record = json.loads(path.read_text())
        if record["values"]["ap"] in (10.0, 14.0):
            path.write_text(json.dumps(record | {"values": {"ap": record["values"]["ap"] / 100}}))
    latex = cli("table tiny.yaml --seeds 0,1 --format latex").stdout
    assert r"Full & \textbf{15.0\ensuremath{\pm}0.0} & +14.9\rlap" in latex
    assert rows("table tiny.yaml --seeds 1,2")["Plain"]["seeds"] == 1


def test_verdicts_hold_for_a_tables_rows_together(project, cli):
    rows = [{"name": "Plain"}, *({"name": str(n), "eval": {"iou": n / 10}} for n in (5, 6, 8))]
    rows[1]["model"] = {"rr": False}
    Path("s.yaml").write_text(json.dumps({"extends": "tiny.yaml", "variants": rows}))
    table = json.loads(cli("run s.yaml --measure accuracy --seeds 0,1 --format json").stdout)
    assert "hold at 95% for all 3 comparisons together" in table["caption"]
    (low, high), own = (table["rows"][1][key]["ap"] for key in ("interval", "own_interval"))
    assert low < own[0] < own[1] < high
    pair = cli("table s.yaml --seeds 0,1 --only Plain --only 5 --format json").stdout
    assert json.loads(pair)["rows"][1]["interval"]["ap"] == own


def test_a_row_with_another_recipe_gets_a_footnote(project, rows):
    with Path("tiny.yaml").open("a") as suite:
        suite.write("  - {name: Odd, train: {checkpoint: best}, eval: {protocol: yolov8}}\n")
    table = rows(TRAIN)
    assert table["Full"]["note"] is None
    assert "Protocol yolov8" in table["Odd"]["note"]
    assert "best epoch's weights" in table["Odd"]["note"]
    assert table["Odd"]["delta"]["ap"] is None


def test_a_copied_folder_reads_without_dataset_weights_or_cache(project, cli, monkeypatch):
    expected = cli("run tiny.yaml --format markdown").stdout
    shutil.copytree("results", "copy/results", ignore=shutil.ignore_patterns("*.safetensors"))
    shutil.copy("tiny.yaml", "copy")
    shutil.rmtree("data")
    assert not any(str(project) in path.read_text() for path in Path("copy").rglob("*.json"))
    monkeypatch.chdir("copy")
    monkeypatch.setenv("FBRT_BENCH_CACHE", "empty")
    assert cli("table tiny.yaml --format markdown").stdout == expected


def test_rows_scored_on_other_labels_are_not_mixed(project, cli, rows):
    cli(TRAIN)
    Path("data", VAL, "annotations/000.txt").write_text("1,1,9,9,1,1,0,0")
    cli(TRAIN, "--only", "Full")
    assert [row["seeds"] for row in rows("table tiny.yaml").values()] == [0, 1]


def test_a_timing_column_holds_one_session(project, cli, rows):
    for name in ("Plain", "Full"):
        cli("run tiny.yaml --measure speed --only", name)
    assert [row["fps"] is None for row in rows("table tiny.yaml").values()] == [True, False]


@pytest.mark.parametrize(
    ("content", "message"),
    [("{", "not a whole cost file"), ('{"format": 3}', "a newer fbrt-bench")],
)
def test_a_damaged_or_newer_record_is_named(project, cli, content, message):
    cli("run tiny.yaml --measure cost --only Full")
    path = next(Path("results/cost").iterdir())
    path.write_text(content)
    error = cli("table tiny.yaml", status=2).stderr
    assert path.name in error
    assert message in error


@pytest.fixture
def odd_text(project, cli):
    row = {"name": NAME, "cited": True, "published": {"ap": 1}}
    suite = {"title": NAME, "caption": "1. " + NAME, "variants": [row, row | {"name": "[x] β"}]}
    Path("odd.yaml").write_text(json.dumps(suite))
    return lambda form: cli("table odd.yaml --format", form, env={"COLUMNS": "200"}).stdout


def test_users_text_stays_text(odd_text):
    assert odd_text("rich").count(NAME) == 3
    assert json.loads(odd_text("json"))["rows"][0]["name"] == NAME
    assert next(csv.DictReader(io.StringIO(odd_text("csv"))))["name"] == f"'{NAME}"
    html = MarkdownIt().enable("table").render(odd_text("markdown"))
    assert html.count(NAME.replace("&", "&amp;").replace("<b>", "&lt;b&gt;")) == 3
    assert "<ol>" not in html
    assert r"=1+1 \& \ensuremath{<}b\ensuremath{>}\_50\% \$x\$ {[}red{]}" in odd_text("latex")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(odd_text, cli):
    tables = odd_text("latex") + cli("table --format latex", *TABLES).stdout
    preamble = r"\documentclass{article}" + tables.splitlines()[0].removeprefix("% Needs ")
    Path("paper.tex").write_text(f"{preamble}\\begin{{document}}\n{tables}\\end{{document}}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "Overfull \\hbox" not in done.stdout
