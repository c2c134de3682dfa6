"""Labels beside bubbles, placed so that none covers another."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from fbrt_bench.data.split import Floats

_ANGLES = np.radians([0, 180, 90, 270, 30, 330, 150, 210, 60, 300, 120, 240, 15, 345, 165, 195])
_DISTANCES = (2, 9, 16, 24, 34, 46, 60, 80, 105, 135, 170)  # from the bubble's edge, in points
_ADJACENT = 4
_SWEEPS = 4


class Label(NamedTuple):
    """A bubble and its text."""

    text: str
    xy: tuple[float, float]
    radius: float
    """In points."""
    colour: str


class _Spots(NamedTuple):
    """The places that one label may take, in points from the figure's corner."""

    boxes: Floats
    anchors: Floats
    """Where each box is nearest its bubble."""
    distances: Floats
    costs: Floats


def place_labels(axes: Axes, labels: Sequence[Label], size: float) -> None:
    """Label the bubbles of axes whose layout and limits are final."""
    points = 72 / axes.figure.dpi
    centres = axes.transData.transform([label.xy for label in labels]) * points
    radii = np.array([label.radius for label in labels])
    frame = np.array(axes.get_window_extent().extents) * points
    bars = [b for c in axes.collections if isinstance(c, LineCollection) for b in c.get_segments()]
    lines = [*(line.get_xydata() for line in axes.lines), *bars]
    ink = _ink([axes.transData.transform(line) * points for line in lines], frame)

    all_spots = []
    for index, label in enumerate(labels):
        probe = axes.text(0, 0, label.text, fontsize=size, parse_math=False)
        extent = np.array(probe.get_window_extent().size) * points + 2
        probe.remove()
        all_spots.append(_spots(index, extent, centres, radii, frame, ink))

    for index, (label, spots, spot) in enumerate(
        zip(labels, all_spots, _choose(all_spots, centres), strict=True)
    ):
        middle = spots.boxes[spot].reshape(2, 2).mean(axis=0) - centres[index]
        common = {"xy": label.xy, "textcoords": "offset points"}
        style = {"fontsize": size, "color": label.colour, "ha": "center", "va": "center"}
        style["bbox"] = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.5}
        axes.annotate(label.text, xytext=middle, parse_math=False, **common, **style)  # type: ignore[arg-type]
        if spots.distances[spot] > _ADJACENT:
            leader = {"arrowstyle": "-", "color": label.colour, "linewidth": 0.5}
            leader |= {"shrinkA": 0, "shrinkB": label.radius}
            start = spots.anchors[spot] - centres[index]
            axes.annotate("", xytext=start, arrowprops=leader, **common)  # type: ignore[arg-type]


def _ink(paths: Sequence[Floats], frame: Floats) -> Floats:
    """Return a summed-area table of the drawn lines, indexed by [x, y] in points."""
    along = [np.linspace(path[:-1], path[1:], 40).reshape(-1, 2) for path in paths]
    samples = np.concatenate([np.empty((0, 2)), *along])
    counts, _ = np.histogramdd(samples, [np.arange(-1, limit + 1) for limit in frame[2:]])
    return np.asarray(counts.cumsum(axis=0).cumsum(axis=1))


def _spots(
    index: int, extent: Floats, centres: Floats, radii: Floats, frame: Floats, ink: Floats
) -> _Spots:
    distances, angles = (grid.ravel() for grid in np.meshgrid(_DISTANCES, _ANGLES, indexing="ij"))
    direction = np.column_stack([np.cos(angles), np.sin(angles)])
    anchors = centres[index] + direction * (radii[index] + distances)[:, None]
    middles = anchors + (4 * direction).clip(-1, 1) * extent / 2
    boxes = np.hstack([middles - extent / 2, middles + extent / 2])

    outside = ((boxes[:, :2] < frame[:2]) | (boxes[:, 2:] > frame[2:])).any(axis=1)
    to_bubbles = np.delete(_distance(boxes, centres) - radii, index, axis=1)
    # Without a leader line, a label that touches two bubbles could be read as either's.
    ambiguous = (to_bubbles < _ADJACENT + 2).any(axis=1) & (distances <= _ADJACENT)
    left, bottom, right, top = boxes.round().clip(0, np.tile(ink.shape, 2) - 1).astype(int).T
    on_line = ink[right, top] + ink[left, bottom] > ink[left, top] + ink[right, bottom]
    costs = distances + 1e4 * outside + 300 * (to_bubbles < 0).sum(axis=1)
    return _Spots(boxes, anchors, distances, costs + 40 * ambiguous + 22 * on_line)


def _distance(boxes: Floats, points: Floats) -> Floats:
    """(boxes, points): 0 for a point inside a box."""
    gap = np.maximum(boxes[:, None, :2] - points, points - boxes[:, None, 2:]).clip(0)
    return np.asarray(np.hypot(gap[..., 0], gap[..., 1]))


def _choose(all_spots: Sequence[_Spots], centres: Floats) -> list[int]:
    """Move each label to its cheapest spot, starting with the most crowded, over several rounds."""
    order = np.argsort([-np.sort(spots.costs)[:8].sum() for spots in all_spots], kind="stable")
    chosen = [0] * len(all_spots)
    boxes = np.full((len(all_spots), 4), -math.inf)
    leaders = np.full((len(all_spots), 8, 2), -1e9)
    for index in np.tile(order, _SWEEPS):
        spots = all_spots[index]
        others = np.delete(boxes, index, axis=0)
        low, high = spots.boxes[:, None, :2], spots.boxes[:, None, 2:]
        overlaps = ((low < others[:, 2:]) & (high > others[:, :2])).all(axis=2).sum(axis=1)
        own_leaders = np.linspace(centres[index], spots.anchors, 8, axis=1)
        struck = _distance(spots.boxes, np.delete(leaders, index, axis=0).reshape(-1, 2)) == 0
        inside = (own_leaders[:, :, None] > others[:, :2]) & (
            own_leaders[:, :, None] < others[:, 2:]
        )
        crossings = struck.any(axis=1) | np.any(np.all(inside, axis=3), axis=(1, 2))
        chosen[index] = int(np.argmin(spots.costs + 1e5 * overlaps + 60 * crossings))
        boxes[index], leaders[index] = spots.boxes[chosen[index]], own_leaders[chosen[index]]
    return chosen
