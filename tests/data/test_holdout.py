import shutil
from dataclasses import replace

import numpy as np
import pytest
from helpers import TRAIN, VAL, make_boxes, make_split

from fbrt_bench.data.holdout import hold_out
from fbrt_bench.data.known import KNOWN
from fbrt_bench.data.locate import open_dataset
from fbrt_bench.errors import BadInputError


def flown(sizes):
    """Flights of some sizes. An image's pixels, area, id and boxes all hold its number."""
    stems = [f"{flight:03}_{n}" for flight, size in enumerate(sizes) for n in range(size)]
    numbers = np.arange(len(stems))
    boxes = [[n, 0, 1, 1] for n in numbers], numbers % 3, numbers
    split = make_split(
        *boxes,
        pictures=[np.full((2, n + 1, 3), n % 256, np.uint8) for n in numbers],
        areas=numbers.astype(float),
        image_ids=tuple(numbers.tolist()),
        **{kind: make_boxes(*boxes) for kind in ("regions", "waived", "crowds")},
    )
    return replace(split, stems=tuple(stems))


def flights(split):
    return {stem.partition("_")[0] for stem in split.stems}


@pytest.mark.parametrize("seed", range(10))
def test_the_parts_share_no_flight_and_lose_nothing(seed):
    rng = np.random.default_rng(seed)
    sizes, share = rng.integers(2, 9, 30), rng.uniform(0.05, 0.5)
    whole = flown(sizes)
    kept, held = hold_out(KNOWN["visdrone"], whole, share, "auto")
    assert not flights(kept) & flights(held)
    assert sorted(kept.stems + held.stems) == sorted(whole.stems)
    assert abs(len(held) - share * len(whole)) <= sizes.max() / 2
    assert kept.pictures.digest != held.pictures.digest
    for part in (kept, held):
        numbers = [whole.stems.index(stem) for stem in part.stems]
        assert numbers == list(part.image_ids) == part.areas.tolist()
        assert numbers == [part.pictures.read(n)[0, 0, 0] for n in range(len(part))]
        assert numbers == (part.pictures.sizes[:, 0] - 1).tolist()
        for boxes in (part.objects, part.regions, part.waived, part.crowds):
            assert boxes.xywh[:, 0].tolist() == numbers
            assert boxes.image.tolist() == list(range(len(part)))


def test_the_smallest_flight_is_held_out_if_all_are_too_large():
    assert len(hold_out(KNOWN["visdrone"], flown([9, 5, 7]), 0.01, "auto").eval) == 5


def test_one_flight_cannot_be_divided():
    with pytest.raises(BadInputError, match="has 1 flight, and one of its two parts"):
        hold_out(KNOWN["visdrone"], flown([6]), 0.2, "auto")


def test_the_choice_on_real_data_never_changes(shared):
    dataset = open_dataset(shared / "data/visdrone")
    kept, held = hold_out(dataset, dataset.read_split("train"), 0.25, "auto")
    assert (len(kept), len(held), len(flights(held)), len(held.objects)) == (298, 106, 27, 5433)
    assert dataset.is_complete(held) is False


def test_a_suite_chooses_without_the_reported_split(project, rows, cli, trainings):
    shutil.rmtree(project / "data" / VAL)
    line = "tiny.yaml --set train.holdout=0.25 --set eval.split=val"
    found = rows(f"run {line} --measure accuracy --seeds 0,1")
    splits = found["Full"]["data"]["splits"]
    assert (splits["train"]["images"], splits["eval"]["images"]) == (6, 2)
    assert len({run.train_split.stems for run in trainings}) == 1
    printed = " ".join(cli(f"table {line}").stdout.split())
    assert "the 25% held out by image from train (2 images" in printed
    assert "Published AP is left out" in printed
    cli(f"plot {line} --fig5")
    assert rows("table tiny.yaml")["Full"]["ap"] is None

    held = {f"{n:03}" for n in range(8)} - set(trainings[0].train_split.stems)
    (project / f"data/{TRAIN}/annotations/{held.pop()}.txt").write_text("5,5,30,30,1,1,0,0\n")
    assert rows(f"run {line} --measure accuracy")["Full"]["data"] != found["Full"]["data"]
    assert len(trainings) == 4


@pytest.mark.parametrize("key", ["weights", "predictions"])
def test_a_row_that_may_have_seen_the_held_out_images_is_refused(project, cli, key):
    (project / "s.yaml").write_text(f"train: {{holdout: 0.2}}\nvariants: [{{name: A, {key}: f}}]")
    assert "line 1: train.holdout cannot apply to 'A'" in cli("run s.yaml", status=2).stderr
