"""Points to pixels: an orthographic depth buffer of small balls, shaded by its own relief."""

import math
from dataclasses import dataclass

import numpy as np

_SUBPIXELS = 2  # along each side of a pixel, to smooth edges
_ROW_BITS = 36
_DEPTH_STEPS = 16  # per subpixel
_LARGEST_RADIUS = 0.015  # of the picture's longest side
_SMALLEST_SIDE = 0.3  # likewise; the scale bar needs room
_NO_LENGTH = 1e-50
_AXES_WHEN_UP = {"x": [1, 2, 0], "y": [2, 0, 1], "z": [0, 1, 2]}


@dataclass(frozen=True)
class Camera:
    """`tilt` is 0 from above and 90 from the side; `turn` goes round the axis `up`. In degrees."""

    tilt: float = 0.0
    turn: float = 0.0
    up: str = "z"

    def __post_init__(self) -> None:
        if not 0 <= self.tilt <= 180:
            raise ValueError(f"--tilt must lie between 0 and 180 degrees, not {self.tilt}")
        if not math.isfinite(self.turn):
            raise ValueError(f"--turn must be a number of degrees, not {self.turn}")
        if self.up not in _AXES_WHEN_UP:
            raise ValueError(f"--up must be x, y or z, not {self.up!r}")

    @property
    def up_axis(self) -> int:
        return _AXES_WHEN_UP[self.up][2]

    def axes(self) -> np.ndarray:
        """Three rows: the directions to the right, down, and towards the viewer."""
        tilt, turn = math.radians(self.tilt), math.radians(self.turn)
        right = np.array([math.cos(turn), math.sin(turn), 0])
        towards = math.sin(tilt) * np.cross(right, [0, 0, 1]) + [0, 0, math.cos(tilt)]
        axes = np.empty((3, 3))
        axes[:, _AXES_WHEN_UP[self.up]] = right, np.cross(right, towards), towards
        return axes


class Raster:
    """Which of the finite `points` shows where, in an image with a longest side of `size`."""

    def __init__(self, points: np.ndarray, camera: Camera, size: int) -> None:
        seen = camera.axes() @ (points - points[0]).T
        seen -= seen.min(axis=1, keepdims=True)
        extent = seen.max(axis=1)
        side = size * _SUBPIXELS
        margin = math.ceil(_LARGEST_RADIUS * side) + 1
        # The depth counts for a cloud that is seen end-on, so that it fits the buffer's keys.
        longest = max(extent[0], extent[1], extent[2] / 100)
        longest = longest if longest > _NO_LENGTH else 1.0
        scale = (side - 2 * margin) / longest
        self.pixel_length = _SUBPIXELS / scale
        sides = np.clip(extent[:2] * scale + 2 * margin, _SMALLEST_SIDE * side, side)
        width, height = np.rint(sides / _SUBPIXELS).astype(int) * _SUBPIXELS
        seen *= scale
        seen[:2] += ([width, height] - extent[:2] * scale)[:, None] / 2

        # A key is a depth and then a row, so that the greatest one is the nearest point's.
        keys = ((seen[2] + 1) * _DEPTH_STEPS).astype(np.int64) << _ROW_BITS
        keys |= np.arange(len(points))
        nearest = np.zeros((height, width), np.int64)
        np.maximum.at(nearest.ravel(), seen[1].astype(int) * width + seen[0].astype(int), keys)
        radius = min(_covering_radius(nearest > 0), margin - 2)
        nearest = _as_balls(nearest, radius)
        _close_pinholes(nearest)

        self._rows = np.where(nearest > 0, nearest & (2**_ROW_BITS - 1), -1)
        depth = np.maximum.reduce(_subpixels(nearest)) >> _ROW_BITS
        depth = np.where(depth > 0, depth / (_DEPTH_STEPS * _SUBPIXELS), np.nan)
        self._light = _light(depth.astype(np.float32), radius / _SUBPIXELS)

    def paint(self, colours: np.ndarray) -> np.ndarray:
        """One uint8 colour per point, [N, 3], gives the uint8 image, on white."""
        with_white = np.concatenate([colours, np.full((1, 3), 255, np.uint8)])
        total = np.zeros((*self._light.shape, 3), np.float32)
        for rows in _subpixels(self._rows):
            total += with_white.take(rows, axis=0) * np.where(rows < 0, 1, self._light)[..., None]
        return (total / _SUBPIXELS**2).clip(0, 255).astype(np.uint8)


def _subpixels(image: np.ndarray) -> list[np.ndarray]:
    starts = np.ndindex(_SUBPIXELS, _SUBPIXELS)
    return [image[row::_SUBPIXELS, column::_SUBPIXELS] for row, column in starts]


def _covering_radius(occupied: np.ndarray) -> float:
    """The radius at which the points just hide what is behind them.

    Their area is that of the occupied cells, in the finest grid whose cells hold several each.
    """
    rows, columns = np.nonzero(occupied)
    for cell in (2**level for level in range(1, max(occupied.shape).bit_length())):
        cells = np.count_nonzero(np.bincount(rows // cell * occupied.shape[1] + columns // cell))
        if len(rows) >= 6 * cells:
            return 1.15 * cell * math.sqrt(cells / len(rows))
    return math.inf


def _as_balls(nearest: np.ndarray, radius: float) -> np.ndarray:
    centres = np.flatnonzero(nearest)
    keys, grown = nearest.ravel()[centres], nearest.copy()
    reach = range(-int(radius), int(radius) + 1)
    for down, right in ((d, r) for d in reach for r in reach if d * d + r * r <= radius**2):
        bulge = int(_DEPTH_STEPS * math.sqrt(radius**2 - down**2 - right**2)) << _ROW_BITS
        np.maximum.at(grown.ravel(), centres + down * nearest.shape[1] + right, keys + bulge)
    return grown


def _close_pinholes(nearest: np.ndarray) -> None:
    """Random sampling leaves specks of background. Enclosed ones take their farthest neighbour."""
    for step in (2, 4, 6):
        inner, both = nearest[step:-step, step:-step], 2 * step
        beside = np.minimum(nearest[step:-step, both:], nearest[step:-step, :-both])
        np.minimum(beside, nearest[both:, step:-step], out=beside)
        np.minimum(beside, nearest[:-both, step:-step], out=beside)
        np.copyto(inner, beside, where=inner == 0)


def _light(depth: np.ndarray, radius: float) -> np.ndarray:
    """About 1 on open ground: less in hollows and behind edges, more on slopes to the top left."""
    steps = [max(round(radius * factor), least) for factor, least in ((0.5, 1), (2, 4), (6, 12))]
    padded = np.pad(depth, steps[-1], constant_values=np.nan)

    def slope(down: int, right: int) -> np.ndarray:
        top, left = steps[-1] + down, steps[-1] + right
        beside = padded[top : top + depth.shape[0], left : left + depth.shape[1]]
        return np.nan_to_num(np.arctan((beside - depth) / np.float32(math.hypot(down, right))))

    hollow, facing = np.zeros_like(depth), np.zeros_like(depth)
    for step in steps:
        for down, right in ((0, step), (step, 0), (step, step), (step, -step)):
            ahead, behind = slope(down, right), slope(-down, -right)
            hollow += np.maximum(ahead + behind, 0)  # opposite slopes cancel on a plane
            facing += (ahead - behind) * ((down + 2 * right) / (3 * step))
    light = np.exp(-0.075 * hollow) * (1 + 0.3 * np.tanh(0.15 * facing))
    return 0.15 + 0.85 * light
