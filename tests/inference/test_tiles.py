"""Tiles: their places, their merging, and their cost."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import VAL, write_suite
from PIL import Image
from scipy import ndimage

from fbrt_bench.inference.predictor import Predictor
from fbrt_bench.inference.tiles import tiles_of
from fbrt_bench.models.detector import Detector, Outputs
from fbrt_bench.spec.settings import EvalSettings, Settings


class Blobs(Detector):
    """Finds every white rectangle, or as much of it as it is shown."""

    def forward(self, images):
        boxes, logits = torch.zeros(len(images), 64, 4), torch.full((len(images), 64, 1), -20.0)
        for number, image in enumerate(images):
            regions = ndimage.find_objects(ndimage.label(image[0].numpy() > 0.6)[0])
            for place, (rows, columns) in enumerate(regions):
                boxes[number, place] = torch.tensor(
                    [columns.start, rows.start, columns.stop, rows.stop]
                )
                logits[number, place] = 1 + (place * 7 + number) % 5
        return Outputs(boxes, logits)


@pytest.mark.parametrize("size", [(640, 640), (300, 900), (1360, 765), (8000, 6000)])
def test_tiles_cover_an_image_and_overlap(size):
    tiles = tiles_of(size, EvalSettings(tile=640))
    assert (tiles[:, 2:] - tiles[:, :2] == np.minimum(size, 640)).all()
    for axis, side in enumerate(size):
        starts = np.unique(tiles[:, axis])
        assert (starts[0], tiles[:, 2 + axis].max()) == (0, side)
        assert (np.diff(starts) <= 512).all()
        assert len(starts) == 1 + max(0, -(-(side - 640) // 512))


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_every_object_is_found_once_and_whole(seed, whole):
    rng, image, boxes = np.random.default_rng(seed), np.zeros((300, 420, 3), np.uint8), []
    for longest in [200, 90, 60, *[22] * 60]:
        w, h = rng.integers(longest // 2, longest, 2)
        x, y = rng.integers(420 - w), rng.integers(300 - h)
        if not image[max(0, y - 4) : y + h + 4, max(0, x - 4) : x + w + 4].any():
            image[y : y + h, x : x + w] = 255
            boxes.append([x, y, w, h])
    settings = Settings(eval={"tile": 128, "tile_whole": whole, "imgsz": 416, "conf": 0.5})
    found = Predictor(Blobs(), settings, 1000, torch.device("cpu")).detect(image, "")[0]
    assert len(found) == len(boxes) > 15
    assert abs(np.array(boxes)[:, None] - found).max(axis=2).min(axis=1).max() <= 2 * whole


def test_a_tiled_row_costs_what_a_whole_image_does(project, cli, rows, trainings):
    tiled = {"tile": 64, "tile_overlap": 0.5}
    variants = [{"name": "Plain"}, {"name": "Tiles", "eval": tiled}]
    variants += [{"name": "Alone", "eval": tiled | {"tile_whole": False}}]
    write_suite(*variants, model={"scale": "n"})
    plain, both, alone = rows("run s.yaml").values()
    assert len(trainings) == 1
    assert [both["gflops"], alone["gflops"]] == pytest.approx(
        [5 * plain["gflops"], 4 * plain["gflops"]]
    )
    stored = [json.loads(path.read_text()) for path in Path("results/predictions").glob("*.json")]
    assert len(stored) == 3 >= len({record["arrays"] for record in stored}) > 1
    assert "a whole image of the scored split, in 5.0 passes" in both["note"]
    caption = json.loads(cli("table s.yaml --format json").stdout)["caption"]
    assert "whole images of the scored split, in tiles of 64 px" in caption
    assert "batch 1, 64 px square" in plain["note"]
    assert "whole image" in " ".join(cli("table s.yaml --only Tiles").stdout.split())

    for path in Path("data", VAL, "images").iterdir():
        Image.open(path).resize((128, 96)).save(path)
    assert [row["gflops"] for row in rows("table s.yaml").values()][1:] == [None, None]
    assert rows("run s.yaml --measure cost")["Alone"]["gflops"] == pytest.approx(
        6 * plain["gflops"]
    )


def test_the_demos_small_scenes_give_a_tiled_row_no_cost(project, rows):
    write_suite({"name": "Plain"}, {"name": "Tiles", "eval": {"tile": 64}}, model={"scale": "n"})
    plain, tiled = rows("run s.yaml --profile demo --measure cost,speed").values()
    assert plain["gflops"] > 0 < plain["fps"]
    assert (tiled["gflops"], tiled["fps"]) == (None, None)
    assert "the demo has neither" in tiled["note"]


def test_a_budget_of_gflops_refuses_tiles_and_does_not_count_one_pass(project, cli):
    write_suite(model={"scale": "n"}, matrix={"eval.tile": [None, 64]}, budget={"gflops": 1})
    assert "'eval.tile=64' has tiles" in cli("show s.yaml", status=2).stderr
