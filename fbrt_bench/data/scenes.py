"""The generated aerial scenes of the `demo` profile: small, dense objects on textured ground."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fbrt_bench.data.split import Boxes, Dataset, Floats, Ints, Pixels, Split
from fbrt_bench.files import digest
from fbrt_bench.spec.profiles import DEMO_DATA

SIDE = 96

_VERSION = 1  # raise it when the painting changes, since the pixels themselves are not hashed
_SCENES = {"train": 256, "val": 64}
_PLOTS = 5  # along each side; a plot holds at most one object
_OCCUPANCY = 0.7
_GROUNDS = np.array([[86, 112, 68], [128, 112, 84], [104, 104, 108], [70, 92, 70]])


class _Kind(NamedTuple):
    colour: tuple[int, int, int]
    length: tuple[int, int]
    breadth: tuple[int, int]
    round: bool = False


_KINDS = {
    "car": _Kind((205, 50, 45), length=(11, 14), breadth=(8, 10)),
    "truck": _Kind((235, 200, 60), length=(15, 18), breadth=(9, 11)),
    "pool": _Kind((55, 140, 225), length=(12, 17), breadth=(9, 13)),
    "tank": _Kind((228, 228, 228), length=(9, 15), breadth=(9, 15), round=True),
}
CLASSES = tuple(_KINDS)


def open_scenes() -> Dataset:
    """The scenes as a dataset. Each split has its own fixed seed."""
    return Dataset(
        name=DEMO_DATA,
        title="generated demo scenes",
        classes=CLASSES,
        max_dets=100,
        readers={name: partial(_generate, name) for name in _SCENES},
    )


def _generate(name: str) -> Split:
    seed, count = list(_SCENES).index(name), _SCENES[name]
    # RandomState is the generator whose numbers NumPy promises never to change.
    rng = np.random.RandomState(seed)
    image, row, column = np.nonzero(rng.rand(count, _PLOTS, _PLOTS) < _OCCUPANCY)
    label = (rng.rand(len(image)) * len(_KINDS)).astype(np.int64)
    kinds = list(_KINDS.values())
    ranges = np.array([[kind.length, kind.breadth] for kind in kinds])[label]
    size = np.floor(rng.uniform(ranges[..., 0], ranges[..., 1] + 1))
    size = np.where(np.array([kind.round for kind in kinds])[label, None], size[:, :1], size)
    size = np.where(rng.rand(len(image), 1) < 0.5, size, size[:, ::-1])
    plot = SIDE // _PLOTS
    corner = np.column_stack([column, row]) * plot + np.floor(rng.uniform(0, plot - size + 1))
    objects = Boxes(xywh=np.hstack([corner, size]), label=label, image=image)
    return Split(
        name=name,
        classes=CLASSES,
        stems=tuple(f"{name}{index:04}" for index in range(count)),
        pictures=_Scenes(seed, objects, count),
        objects=objects,
    )


class _Scenes:
    """Pictures that are painted when they are read."""

    def __init__(self, seed: int, objects: Boxes, count: int) -> None:
        self.seed, self.objects = seed, objects
        self.sizes: Ints = np.full((count, 2), SIDE)
        self.digest = digest(DEMO_DATA, _VERSION, seed, count, objects.digest)

    def read(self, index: int) -> Pixels:
        rng = np.random.RandomState([self.seed, index])
        scene, own = _ground(rng), self.objects.take(self.objects.image == index)
        for (x, y, width, height), label in zip(own.xywh.astype(int), own.label, strict=True):
            scene[y + 1 : y + height + 1, x + 1 : x + width + 1] *= 0.7  # its shadow
            _paint_object(scene[y : y + height, x : x + width], _KINDS[CLASSES[label]], rng)
        scene = scene * rng.uniform(0.8, 1.1) + rng.normal(0, 6, scene.shape)
        return scene.round().clip(0, 255).astype(np.uint8)


def _ground(rng: np.random.RandomState) -> Floats:
    """Two kinds of terrain in patches, with ripples and a road."""
    y, x = np.mgrid[:SIDE, :SIDE] / SIDE

    def waves(frequency: float) -> Floats:
        along_x, along_y = rng.normal(0, frequency, (2, 4, 1, 1))
        return np.asarray(np.sin(along_x * x + along_y * y + rng.rand(4, 1, 1) * 7).mean(axis=0))

    first, second = _GROUNDS[rng.permutation(len(_GROUNDS))[:2]]
    ground = np.where(waves(6)[..., None] > 0, first, second) + 28 * waves(40)[..., None]
    angle = rng.uniform(0, np.pi)
    across = (x - rng.rand()) * np.cos(angle) + (y - rng.rand()) * np.sin(angle)
    ground[abs(across) < 0.07] = 64
    ground[abs(across) < 0.005] = 170
    return ground


def _paint_object(patch: Floats, kind: _Kind, rng: np.random.RandomState) -> None:
    upright = patch if patch.shape[0] >= patch.shape[1] else patch.transpose(1, 0, 2)
    along, across = np.meshgrid(*(np.linspace(-1, 1, n) for n in upright.shape[:2]), indexing="ij")
    body = along**2 + across**2 <= 1.1 if kind.round else np.ones_like(along, bool)
    upright[body] = kind.colour + rng.normal(0, 14, 3)
    mark = (abs(along - rng.choice([-0.45, 0.45])) < 0.15) & (abs(across) < 0.7)
    upright[mark] *= 0.6
