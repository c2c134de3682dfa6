"""Compare `fast` with `short` in about equal time, on generated objects of up to half the image.

    python benchmarks/large_objects.py

An object's class is its outline, which a crop that cuts the object cannot show.
"""

import json
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from fbrt_bench import api

SIDE, IMAGES = 320, {"train": 128, "val": 64}
OUTLINES = {
    "box": [(0, 0), (1, 0), (1, 1), (0, 1)],
    "triangle": [(0.5, 0), (1, 1), (0, 1)],
    "diamond": [(0.5, 0), (1, 0.5), (0.5, 1), (0, 0.5)],
}
EPOCHS = {"short": 12, "fast": 40}


def scene(rng):
    """A picture and its YOLO labels: one object in each quarter, of 16 px to the whole quarter."""
    picture = cv2.resize(rng.integers(60, 160, (12, 12, 3), np.uint8), (SIDE, SIDE))
    lines, half = [], SIDE // 2
    for quarter in np.ndindex(2, 2):
        label, size = rng.integers(len(OUTLINES)), rng.uniform(16, half) * rng.uniform(0.8, 1, 2)
        corner = half * np.array(quarter) + rng.uniform(0, half - size)
        points = corner + size * list(OUTLINES.values())[label]
        cv2.fillPoly(picture, [points.round().astype(np.int32)], rng.integers(256, size=3).tolist())
        lines.append(" ".join(map(str, [label, *(corner + size / 2) / SIDE, *size / SIDE])))
    return picture, "\n".join(lines)


def write_dataset(root):
    rng = np.random.default_rng(0)
    for split, count in IMAGES.items():
        for part in ("images", "labels"):
            (root / part / split).mkdir(parents=True)
        for index in range(count):
            picture, labels = scene(rng)
            cv2.imwrite(str(root / f"images/{split}/{index}.png"), picture)
            (root / f"labels/{split}/{index}.txt").write_text(labels)
    places = {split: f"images/{split}" for split in IMAGES}
    (root / "data.yaml").write_text(json.dumps(places | {"names": list(OUTLINES)}))


def main():
    with tempfile.TemporaryDirectory() as folder:
        write_dataset(data := Path(folder, "data"))
        for profile, epochs in EPOCHS.items():
            suite = {"data": str(data), "profile": profile, "eval": {"every": None}}
            suite |= {"train": {"imgsz": SIDE, "epochs": epochs}}
            suite |= {"variants": [{"name": "FBRT-YOLO-N", "model": {"scale": "n"}}]}
            (path := Path(folder, "suite.yaml")).write_text(json.dumps(suite))
            start = time.perf_counter()
            report = api.run(path, results=folder, measures=["accuracy"], progress=False)
            seconds, [row] = time.perf_counter() - start, report.suites[0].rows
            figures = ", ".join(f"{key} {row.value(key):.1f}" for key in ("ap", "ap50", "ap_l"))
            print(f"{profile}: {seconds:.0f} s, {figures}", row.runs[0].training.recipe or "")


if __name__ == "__main__":
    main()
