import itertools
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from helpers import set_scores
from matplotlib.text import Text

from fbrt_bench import api
from fbrt_bench.report.figures.canvas import Drawing, Page
from fbrt_bench.report.figures.fig2 import draw_fig2
from fbrt_bench.report.figures.labels import Label, place_labels
from fbrt_bench.report.figures.points import Point, Scales, Selection, pareto_front, select_points

KEYS = ("ap", "gflops", "fps")


def selected(*suites, **options):
    return select_points(
        api.table(*suites, options=api.Options(**options)).suites, Scales(pareto=False)
    )


def draw(selection):
    colours = dict.fromkeys((point.name for point in selection.points), "black")
    return Drawing(Page("", ""), partial(draw_fig2, selection, colours)).draw()


def assert_labels_are_apart(figure, count):
    figure.draw_without_rendering()
    for axes in figure.axes:
        boxes = [Text.get_window_extent(text) for text in axes.texts if text.get_text()]
        assert len(boxes) == count
        assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
        assert all(axes.bbox.contains(*corner) for box in boxes for corner in box.corners())


@pytest.mark.parametrize(
    ("suffix", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")]
)
def test_with_no_results_table_1_is_drawn_as_published(project, cli, suffix, start):
    result = cli("plot --fig2 -o", f"figures/f.{suffix}")
    assert "every point is a published figure" in result.stderr
    assert Path(f"figures/f.{suffix}").read_bytes().startswith(start)


def test_table_1_has_hollow_bubbles_sized_by_gflops_and_joined_by_family(project):
    figure = draw(selected("table1"))
    assert_labels_are_apart(figure, 17)
    left, right = figure.axes
    assert sorted(len(line.get_xdata()) for line in left.lines) == [2, 3, 5, 5]
    assert not any(len(bubbles.get_facecolors()) for bubbles in left.collections)
    gflops = np.concatenate([bubbles.get_offsets()[:, 0] for bubbles in left.collections])
    for axes in (left, right):
        radii = np.sqrt(np.concatenate([bubbles.get_sizes() for bubbles in axes.collections]))
        assert np.corrcoef(gflops, radii)[0, 1] == pytest.approx(1)
    assert right.get_xlabel() == "Published FPS, RTX 3080"


def test_of_many_points_only_the_front_is_named(project):
    points = [
        Point(f"m{n}", "m", True, {"ap": n % 3, "gflops": n + 1, "fps": 1}) for n in range(60)
    ]
    selection = selected("table1")._replace(points=points)
    assert [text.get_text() for text in draw(selection).axes[0].texts if text.get_text()] == [
        "m0",
        "m1",
        "m2",
    ]


@pytest.mark.parametrize(("line", "side"), [([5, 6], -1), ([4, 5], 1)])
@pytest.mark.parametrize("error_bar", [False, True])
def test_a_label_keeps_off_a_line(line, side, error_bar):
    axes = Page("", "").frame(4).subplots()
    if error_bar:
        axes.errorbar(np.mean(line), 5, xerr=0.5, fmt="none")
    else:
        axes.plot(line, [5, 5])
    axes.set(xlim=(0, 10), ylim=(0, 10))
    place_labels(axes, [Label("model", (5, 5), 4, "black")], 8)
    assert np.sign(axes.texts[0].xyann[0]) == side


@pytest.mark.parametrize("seed", range(3))
def test_labels_stay_apart_in_a_crowd(seed):
    values = np.random.default_rng(seed).normal(30, 1, (30, 3)) ** 3
    points = [
        Point(f"model {n}", str(n % 5), True, dict(zip(KEYS, row, strict=True)))
        for n, row in enumerate(values)
    ]
    assert_labels_are_apart(draw(Selection(Scales(), points, dict.fromkeys(KEYS, ""), "")), 30)


def test_axes_and_bubble_size_can_be_chosen(project):
    drawing = api.plot(x=["params"], y="ap50", size="fps", pareto=False)
    [axes] = drawing.draw().axes
    assert (axes.get_xlabel(), axes.get_ylabel()[:14]) == ("Published Params (M)", "Published AP50")
    places = np.concatenate([bubbles.get_offsets() for bubbles in axes.collections])
    areas = np.concatenate([bubbles.get_sizes() for bubbles in axes.collections])
    assert places[areas.argmax()].tolist() == [0.9, 34.4]


@pytest.mark.parametrize(("x", "sign"), [("gflops", -1), ("fps", 1)])
def test_the_pareto_front_holds_the_points_that_none_beats(x, sign):
    values = np.random.default_rng(0).integers(8, size=(40, 2))
    points = [Point(str(n), "", True, {x: a, "ap": b}) for n, (a, b) in enumerate(values.tolist())]
    merits = values * (sign, 1)
    beaten = [((merits >= own).all(axis=1) & (merits > own).any(axis=1)).any() for own in merits]
    front = {int(point.name) for point in pareto_front(points, x, "ap")}
    assert front == set(np.flatnonzero(np.logical_not(beaten)))


def test_the_front_of_table_1_is_drawn(project):
    figure = api.plot().draw()
    assert_labels_are_apart(figure, 17)
    [halos] = (shapes for shapes in figure.axes[0].collections if shapes.get_gid() == "front")
    assert halos.get_offsets()[:, 0].tolist() == [6.7, 21.6, 22.9, 58.7, 119.2, 185.8]


def test_a_sample_is_drawn_without_published_points(project, cli):
    cli("run tiny.yaml")
    selection = selected("tiny.yaml")
    assert [point.measured for point in selection.points] == [True, True]
    assert "Published figures are left out" in selection.note
    assert all(len(b.get_facecolors()) for b in draw(selection).axes[0].collections)


def test_published_points_bring_their_protocol_but_not_their_fps(official, cli):
    suite = Path("tiny.yaml")
    suite.write_text(suite.read_text().replace("ap: 20.0", "ap: 20.0, fps: 190"))
    cli("run tiny.yaml")
    set_scores({"coco": 11.0, "yolov8": 22.0}.get)
    points = selected("tiny.yaml").points
    assert [(p.measured, p.values["ap"], "fps" not in p.values) for p in points] == [
        (True, 22, False),
        (True, 22, False),
        (False, 20, True),
    ]


def test_one_axis_holds_one_dataset(project, cli):
    Path("seen.yaml").write_text("extends: tiny.yaml\neval: {split: train}")
    cli("run tiny.yaml seen.yaml --measure cost,accuracy --only Full")
    assert "different datasets" in cli("plot tiny.yaml seen.yaml --fig2", status=2).stderr


def test_names_are_not_read_as_mathematics(project, cli):
    row = r"{name: '$\nosuch$', cited: true, published: {ap: 1, gflops: 2}}"
    Path("odd.yaml").write_text(f"title: $^$\nvariants: [{row}]")
    cli("plot odd.yaml --fig2 -o f.svg")
    assert r"$\nosuch$" in Path("f.svg").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("plot", "--fig2"),
        ("plot --fig2 -o f.doc", ".png, .pdf, .svg"),
        ("plot table6 --fig2", "no row has both AP and GFLOPs"),
        ("plot --fig2 --x flops", "Did you mean 'gflops'?"),
        ("plot --fig2 --pr -o f.png", "one at a time"),
        ("plot --curves", "no row has a training"),
        ("plot --stages", "no row has its cost by stage"),
        ("plot table5 table6 --fig5", "two rows of one suite"),
    ],
)
def test_bad_requests(project, cli, line, message):
    assert message in cli(line, status=2).stderr
