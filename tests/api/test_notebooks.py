"""The API as a notebook uses it, and what can be seen while a row trains."""

import csv
import html
from pathlib import Path

import numpy as np
import pytest
from helpers import NAME, VAL
from PIL import Image

from fbrt_bench import api
from fbrt_bench.errors import BadInputError, JobError, suggest
from fbrt_bench.spec.libraries import TENSORBOARD
from fbrt_bench.training.history import History

THREE_EPOCHS = {"train": {"epochs": 3}, "eval.every": 2}


def test_a_dict_is_a_suite_and_overrides(project):
    suite = {"extends": "tiny.yaml", "data": Path("data"), "variants": [{"name": NAME}]}
    options = api.Options(
        overrides={"model": {"kernels": (3, 5), "rr": False}, "train.lr": np.float64(1e-5)},
        only=NAME,
    )
    [row] = api.load(suite, options=options)[0].variants
    assert (row.settings.model.kernels, row.settings.model.rr, row.settings.train.lr) == (
        (3, 5),
        False,
        1e-5,
    )
    report = api.run(suite, options=options, measures="cost", progress=False)
    assert report.suites[0].rows[0].value("params") > 1e5
    assert len(repr(report)) < 1500 > len(repr(report.suites))
    assert NAME in html.unescape(report._repr_html_())
    assert "<b>_50" not in report._repr_html_()
    with pytest.raises(BadInputError, match=r"\['variants'\]\[0\].*Did you mean 'name'"):
        api.load({"variants": [{"name": "A", "nme": 1}]})


def test_a_figure_shows_itself(project):
    drawing = api.plot()
    assert drawing._repr_png_()[0].startswith(b"\x89PNG")
    assert len(repr(drawing)) < 500


def test_an_array_is_an_image(project):
    api.run(
        "tiny.yaml",
        options=(options := api.Options(only="Full")),
        measures="accuracy",
        progress=False,
    )
    Image.open(f"data/{VAL}/images/001.jpg").crop((0, 0, 96, 70)).save("one.png")
    sources = np.asarray(Image.open("one.png")), "one.png", Image.open("one.png")
    found = api.predict("tiny.yaml", *sources, options=options, conf=0).found
    for name in ("array0", "array2"):
        assert len(found[name][0]) > 0
        assert all(np.array_equal(a, b) for a, b in zip(found[name], found["one.png"], strict=True))
    assert Path("predicted/array0.jpg").exists()
    with pytest.raises(BadInputError, match="uint8"):
        api.predict("tiny.yaml", sources[0] / 255, options=options)


def test_many_choices_give_the_nearest_few():
    message = suggest("zzz", [f"name{number}" for number in range(100)])
    assert message.count("name") == 4


@pytest.fixture
def stopped(project, inline, monkeypatch):
    """A training that has ended after two of its three epochs."""
    options, finish = api.Options(overrides=THREE_EPOCHS, only="Full"), History.add

    def interrupted(history, *arguments, **keywords):
        if len(history.epochs) == 2:
            raise JobError("the machine is gone")
        finish(history, *arguments, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(History, "add", interrupted)
        api.run("tiny.yaml", options=options, measures="accuracy", progress=False)
    return options


def logged():
    [path] = Path("results/epochs").glob("Full_seed0_*/epochs.csv")
    return list(csv.DictReader(path.read_text().splitlines()))


def test_an_unfinished_training_can_be_watched(stopped):
    last = logged()[-1]
    [status] = api.status("tiny.yaml", options=stopped)[0].records
    assert (status["epoch"], status["ap"]) == (2, float(last["coco/ap"]))
    assert status["loss"] == pytest.approx(sum(float(v) for k, v in last.items() if "loss/" in k))
    drawing = api.plot("tiny.yaml", figure="curves", options=stopped)
    accuracy, box, *_ = drawing.draw().axes
    assert accuracy.lines[0].get_xydata().tolist() == [[2, status["ap"]]]
    assert box.lines[0].get_ydata().tolist() == [float(row["loss/box"]) for row in logged()]
    assert "has not finished" in drawing.note


def test_a_resumed_training_logs_each_epoch_once(stopped):
    api.run("tiny.yaml", options=stopped, measures="accuracy", progress=False)
    assert [row["epoch"] for row in logged()] == ["1", "2", "3"]
    assert "not finished" not in api.plot("tiny.yaml", figure="curves", options=stopped).note
    if TENSORBOARD.installed:
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

        events = EventAccumulator(str(next(Path("results/epochs").iterdir()))).Reload()
        losses = [event.value for event in events.Scalars("loss/box")]
        assert losses == pytest.approx([float(row["loss/box"]) for row in logged()])
