from dataclasses import replace

import numpy as np
import pytest
from helpers import make_detections, make_split, random_case
from scipy import stats

from fbrt_bench.data.groups import group_images
from fbrt_bench.data.known import AITOD, UAVDT, VISDRONE
from fbrt_bench.data.locate import open_dataset
from fbrt_bench.predictions.files import read_predictions
from fbrt_bench.report.statistics import Sample, compare
from fbrt_bench.scoring import bootstrap, coco, uavdt, ultralytics, visdrone, yolov8
from fbrt_bench.scoring.bootstrap import Bootstrap, Draws, Resampled
from fbrt_bench.spec.settings import Numbering

PROTOCOLS = {
    "coco": lambda *case: coco.score(*case, max_dets=500),
    "visdrone": visdrone.score,
    "uavdt": uavdt.score,
    "yolov8": yolov8.score,
    "ultralytics": ultralytics.score,
}


def really_resampled(split, found, draws, number):
    """The split and detections of one resample, with each drawn image really repeated."""
    images = np.repeat(np.arange(len(split)), draws.counts[draws.group, number].astype(int))

    def repeat(boxes):
        rows = [np.flatnonzero(boxes.image == image) for image in images]
        numbers = np.repeat(np.arange(len(images)), [len(some) for some in rows])
        return replace(boxes.take(np.concatenate(rows)), image=numbers)

    kinds = {key: repeat(getattr(split, key)) for key in ("objects", "regions", "waived", "crowds")}
    pictures = type("Sizes", (), {"sizes": split.pictures.sizes[images]})
    return replace(split, stems=("",) * len(images), pictures=pictures, **kinds), repeat(found)


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize(
    ("protocol", "tolerance"),
    [("coco", 0.1), ("visdrone", 1e-3), ("uavdt", 1e-3), ("yolov8", 0.7), ("ultralytics", 0.7)],
)
def test_a_resample_scores_as_its_repeated_images_do(protocol, tolerance, seed):
    split, found = random_case(seed)
    found = replace(found, score=np.random.default_rng(seed).random(len(found)))
    collected = Bootstrap(Draws(np.arange(len(split))))
    PROTOCOLS[protocol](split, found, collected)
    resamples = collected.values()
    for number in (0, 1, 2, 3, -1, -3):
        case = really_resampled(split, found, collected.draws, number)
        for key, value in PROTOCOLS[protocol](*case).values.items():
            if key in resamples:
                expected = np.nan if value is None else value
                assert np.concatenate(resamples[key])[number] == pytest.approx(
                    expected, abs=tolerance, nan_ok=True
                )
            else:
                assert value is None


@pytest.mark.parametrize("protocol", ["coco", "visdrone", "yolov8"])
def test_long_curves_keep_their_spread_although_they_are_shortened(shared, protocol):
    dataset = open_dataset(shared / "data/visdrone")
    split = dataset.read_split("val")
    found = read_predictions(shared / "data/detections/val137", split, Numbering()).detections
    collected = Bootstrap(Draws(group_images(dataset, split).of_image))
    PROTOCOLS[protocol](split, found, collected)
    cases = (really_resampled(split, found, collected.draws, number) for number in range(10))
    exact = np.array([PROTOCOLS[protocol](*case).values["ap"] for case in cases])
    assert (collected.values()["ap"].drawn[:10] - exact).std() < 0.05 * exact.std()


def test_the_precision_curves_average_to_ap50():
    split, found = random_case(4)
    collected = Bootstrap(Draws(np.arange(len(split))))
    score = PROTOCOLS["coco"](split, found, collected)
    assert 100 * np.mean(list(collected.precision.values())) == pytest.approx(score.values["ap50"])


@pytest.mark.parametrize(
    ("dataset", "group_by", "unit", "groups"),
    [
        (VISDRONE, "auto", "flight", [1, 0, 1, 2]),
        (UAVDT, "auto", "sequence", [1, 0, 1, 2]),
        (AITOD, "auto", "image", [0, 1, 2, 3]),
        (AITOD, "prefix", "name prefix", [1, 0, 1, 2]),
        (VISDRONE, "image", "image", [0, 1, 2, 3]),
    ],
)
def test_frames_of_one_video_are_drawn_together(dataset, group_by, unit, groups):
    split = replace(make_split([], [], [], images=4), stems=("b_1_x", "a_1", "b_2", "c"))
    found = group_images(dataset, split, group_by)
    assert (found.unit, found.of_image.tolist()) == (unit, groups)


def test_the_draws_give_the_standard_error_of_a_mean_however_many_groups_there_are():
    for count in (4, 3000):
        values, draws = np.random.default_rng(0).normal(size=count), Draws(np.arange(count))
        weights = draws.counts[draws.group, : bootstrap.RESAMPLES]
        means = values @ weights / weights.sum(axis=0)
        assert means.std() == pytest.approx(stats.sem(values), rel=0.08)


def side(values, drawn=(0,) * 10, left_out=(0,) * 50):
    resampled = drawn and Resampled(np.array(drawn, float), np.array(left_out, float))
    return {seed: Sample(value, resampled) for seed, value in enumerate(values)}


def test_without_variation_over_images_the_interval_is_the_paired_t_interval():
    ours, theirs = [21.0, 25.4, 23.1], [20.0, 24.0, 22.2]
    found = compare(side(ours), side(theirs))
    assert found.interval == pytest.approx(
        tuple(stats.ttest_rel(ours, theirs).confidence_interval())
    )
    assert (found.verdict, compare(side(theirs), side(ours)).verdict) == ("better", "worse")


@pytest.mark.parametrize(
    ("ours", "verdict"),
    [
        (side([20.2, 20.0, 20.1]), "not distinguishable"),
        (side([21.0, 21.2, 21.1], range(10)), "not distinguishable"),
        (side([30.0, 30.1]), "better"),
        (side([30.0]), "needs more seeds"),
        (side([30.0, 30.1], left_out=[np.nan] * 50), "needs more data"),
        (side([30.0, 30.1], range(10), [1, -1] * 25), "better"),
        (side([30.0, 30.1], range(10), [1] + [0] * 49), "not distinguishable"),
        (side([30.0, 30.1], [np.nan, *range(9)]), "needs more data"),
        (side([30.0, 30.1], None), "not resampled"),
    ],
)
def test_verdicts(ours, verdict):
    found = compare(ours, side([20.0, 20.2, 19.9]))
    assert found.verdict == verdict
    assert (found.interval is not None) == (verdict in ("better", "not distinguishable"))


def simulate(rng, flights, seeds, seed_spread):
    """Flights of unequal size, on each of which the variant's gain differs, and two rows' seeds."""
    sizes = rng.integers(5, 40, flights)
    image = np.repeat(np.arange(flights), sizes)
    xywh = np.column_stack(
        [20 * np.arange(len(image)), np.zeros(len(image)), [[10, 10]] * len(image)]
    )
    split = make_split(xywh, np.zeros(len(image)), image, images=flights)
    ease, gain = rng.normal(0.6, 0.1, flights), rng.normal(0.05, 0.08, flights)
    draws, luck_of_object = Draws(np.arange(flights)), rng.random(len(image))
    score = rng.random(len(image))
    sides = []
    for chance in (ease + gain, ease):
        sides.append({})
        for seed in range(seeds):
            luck = rng.normal(0, seed_spread) + rng.normal(0, seed_spread, len(image))
            missed = luck_of_object > chance[image] + luck
            found = make_detections(
                xywh + missed[:, None] * [0, 99, 0, 0], score - missed / 3, 0 * image, image
            )
            collected = Bootstrap(draws)
            value = uavdt.score(split, found, collected).values["ap"]
            sides[-1][seed] = Sample(value, collected.values()["ap"])
    return sides


@pytest.mark.parametrize("seed_spread", [0.0, 0.08], ids=["images decide", "seeds decide"])
def test_intervals_cover_at_their_stated_rate_with_2_3_and_5_seeds(seed_spread, monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 100)
    rng, trials = np.random.default_rng(0), 300
    worlds = [simulate(rng, 25, 5, seed_spread) for _ in range(trials)]
    truth = np.mean([compare(*sides).delta for sides in worlds])
    for seeds in (2, 3, 5):
        ends = [
            compare(*({s: row[s] for s in range(seeds)} for row in sides)).interval
            for sides in worlds
        ]
        # 92.5% is two standard errors of this simulation below 95%.
        assert 0.925 <= np.mean([low <= truth <= high for low, high in ends]) < 1


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_of_tables_with_12_identical_rows_at_most_5_percent_have_a_verdict(seeds):
    rng, trials = np.random.default_rng(seeds), 500
    alone = together = 0
    for _ in range(trials):
        base, *others = map(side, rng.normal(20, 0.3, (12, seeds)))
        found = [compare(row, base, comparisons=len(others)) for row in others]
        together += any(difference.verdict != "not distinguishable" for difference in found)
        alone += any(not d.own_interval[0] <= 0 <= d.own_interval[1] for d in found)
    print(f"{seeds} seeds: {together / trials:.1%} together, {alone / trials:.1%} alone")
    # 7% is two standard errors of this simulation above 5%.
    assert 0.01 < together / trials < 0.07 < 0.25 < alone / trials
