import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from fbrt_bench import api
from fbrt_bench.data import scenes
from fbrt_bench.detectors import registry
from fbrt_bench.detectors.files import serialize
from fbrt_bench.spec.model import ModelSettings

PREDICT = "predict w.safetensors --conf 0.001 --set eval.max_dets=20"


def frames_of(path):
    capture, frames = cv2.VideoCapture(str(path)), []
    while (frame := capture.read()[1]) is not None:
        frames.append(frame)
    return frames


@pytest.fixture
def flight(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, pictures = ModelSettings(scale="n"), scenes.open_scenes().read_split("val").pictures
    Path("w.safetensors").write_bytes(
        serialize(registry.untrained(model, 4), model, scenes.CLASSES, 96)
    )
    Path("films").mkdir()
    writer = cv2.VideoWriter("films/a.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (96, 64))
    for index in range(12):
        writer.write(np.ascontiguousarray(pictures.read(index)[:64]))
    writer.release()
    return Path("films/a.avi")


def test_each_frame_gets_the_boxes_of_that_image(flight, cli):
    assert "a.avi, 12 frames" in cli(PREDICT, "films").stdout
    lines = [json.loads(line) for line in Path("predicted/a.avi.jsonl").read_text().splitlines()]
    assert [(line["frame"], line["seconds"]) for line in lines] == [(n, n / 10) for n in range(12)]
    options, frame = api.Options(overrides="eval.max_dets=20"), frames_of(flight)[7]
    alone = api.predict("w.safetensors", frame[..., ::-1], output=None, conf=0.001, options=options)
    assert [box["bbox"] for box in lines[7]["boxes"]] == [box["bbox"] for box in alone.results()]
    assert len(lines[7]["boxes"]) > 5
    drawn = frames_of("predicted/a.avi.mp4")
    assert len(drawn) == 12
    assert abs(drawn[7][:64].astype(int) - frame).mean() > 3
    assert sorted(path.name for path in Path("predicted").iterdir()) == ["a.avi.jsonl", "a.avi.mp4"]


def test_only_our_own_video_is_replaced(flight, cli):
    for _ in range(2):
        cli(PREDICT, flight)
    Path("predicted/a.avi.mp4").write_bytes(flight.read_bytes())
    assert "not overwritten" in cli(PREDICT, flight, status=2).stderr


def test_a_damaged_video_is_named_and_the_others_go_on(flight, cli):
    Path("films/0.mp4").write_text("no video")
    Path("films/cut.avi").write_bytes(flight.read_bytes()[: flight.stat().st_size * 2 // 3])
    said = cli(PREDICT, "films", status=1).stderr
    assert "0.mp4 is left out" in said
    assert "of its 12 frames can be decoded" in said
    assert len(frames_of("predicted/a.avi.mp4")) == 12
