"""Turns points into pixels with an orthographic depth buffer, which also gives the shading."""

import math
from dataclasses import dataclass

import numpy as np

_SUBPIXELS = 2  # A pixel has this many along each side, which smooths the edges.
# A subpixel holds one key. From the top, its bits are the depth, a tie-breaker and the colour, so
# the greatest key is that of the nearest point.
_DEPTH_SHIFT, _COLOUR_BITS = 36, 24
_DEPTH_STEPS = 16  # A subpixel's width has this many steps of depth.
# These are shares of the picture's longest side. The scale bar needs the smallest side.
_LARGEST_RADIUS, _DOT_RADIUS, _SMALLEST_SIDE = 0.015, 0.0015, 0.3
_DOT_LIGHT = 0.82  # Dots are darkened, because they lie on white.
_NO_LENGTH = 1e-50
_AXES_WHEN_UP = {"x": [1, 2, 0], "y": [2, 0, 1], "z": [0, 1, 2]}


@dataclass(frozen=True)
class Camera:
    """A direction of view in degrees. `tilt` is 0 from above, and `turn` goes around `up`."""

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
        """Returns three rows: the directions to the right, down, and towards the viewer."""
        tilt, turn = math.radians(self.tilt), math.radians(self.turn)
        right = np.array([math.cos(turn), math.sin(turn), 0])
        towards = math.sin(tilt) * np.cross(right, [0, 0, 1]) + [0, 0, math.cos(tilt)]
        axes = np.empty((3, 3))
        axes[:, _AXES_WHEN_UP[self.up]] = right, np.cross(right, towards), towards
        return axes


class DepthBuffer:
    """Keeps the nearest point in each subpixel, for any number of points.

    Points come as [3, N]: how far right, down and towards the viewer each one lies.

    Args:
        box: The lowest and the highest of these three coordinates, as [2, 3].
        size: The pixels along the image's longest side.
        as_dots: Whether points are small flat dots, and not shaded balls that close the surface.

    Attributes:
        edges: The first two coordinates at the image's top left and bottom right corner.
    """

    def __init__(self, box: np.ndarray, size: int, as_dots: bool = False) -> None:
        extent, side = box[1] - box[0], size * _SUBPIXELS
        self._margin, self._as_dots = math.ceil(_LARGEST_RADIUS * side) + 1, as_dots
        # The depth counts for a cloud that is seen end-on, so that it fits in the keys.
        longest = max(extent[0], extent[1], extent[2] / 100)
        self._scale = (side - 2 * self._margin) / (longest if longest > _NO_LENGTH else 1.0)
        self.pixel_length = _SUBPIXELS / self._scale
        sides = np.clip(extent[:2] * self._scale + 2 * self._margin, _SMALLEST_SIDE * side, side)
        sides = np.rint(sides / _SUBPIXELS).astype(int) * _SUBPIXELS
        self._box, self._offset = box, np.append((sides - extent[:2] * self._scale) / 2, 1)
        corner = box[0, :2] - self._offset[:2] / self._scale
        self.edges = np.stack([corner, corner + sides / self._scale])
        self._keys = np.zeros(sides[::-1], np.int64)

    def add(self, seen: np.ndarray, colours: np.ndarray) -> None:
        """Draws points with their uint8 colours [N, 3]."""
        lower, upper = self._box[:, :, None]
        right, down, near = (seen.clip(lower, upper) - lower) * self._scale + self._offset[:, None]
        keys = (near * _DEPTH_STEPS).astype(np.int64) << _DEPTH_SHIFT
        # Without the tie-breaker, the brightest colour would win wherever the ground is level.
        keys |= np.arange(len(keys)) % 2 ** (_DEPTH_SHIFT - _COLOUR_BITS) << _COLOUR_BITS
        for shift, channel in zip((0, 8, 16), colours.T, strict=True):
            keys |= channel.astype(np.int64) << shift
        places = down.astype(int) * self._keys.shape[1] + right.astype(int)
        np.maximum.at(self._keys.ravel(), places, keys)

    def image(self) -> np.ndarray:
        """Returns the uint8 image, on white."""
        light: np.ndarray | float
        if self._as_dots:
            radius = max(_DOT_RADIUS * max(self._keys.shape), _SUBPIXELS)
            keys, light = _as_balls(self._keys, radius), _DOT_LIGHT
        else:
            radius = min(_covering_radius(self._keys > 0), self._margin - 2)
            keys = _as_balls(self._keys, radius)
            _close_pinholes(keys)
            depth = np.maximum.reduce(_subpixels(keys)) >> _DEPTH_SHIFT
            depth = np.where(depth > 0, depth / (_DEPTH_STEPS * _SUBPIXELS), np.nan)
            light = _light(depth.astype(np.float32), radius / _SUBPIXELS)[..., None]
        total = np.zeros((*np.floor_divide(keys.shape, _SUBPIXELS), 3), np.float32)
        for part in _subpixels(keys):
            colours = part.astype("<u4")[..., None].view(np.uint8)[..., :3]
            total += np.where(part[..., None] > 0, colours * light, 255)
        return (total / _SUBPIXELS**2).clip(0, 255).astype(np.uint8)


def _subpixels(image: np.ndarray) -> list[np.ndarray]:
    starts = np.ndindex(_SUBPIXELS, _SUBPIXELS)
    return [image[row::_SUBPIXELS, column::_SUBPIXELS] for row, column in starts]


def _covering_radius(occupied: np.ndarray) -> float:
    """Returns the radius at which the points just hide what is behind them.

    The area to cover is that of the occupied cells, in the finest grid with several points a cell.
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
        bulge = int(_DEPTH_STEPS * math.sqrt(radius**2 - down**2 - right**2)) << _DEPTH_SHIFT
        np.maximum.at(grown.ravel(), centres + down * nearest.shape[1] + right, keys + bulge)
    return grown


def _close_pinholes(nearest: np.ndarray) -> None:
    """Fills each enclosed speck of background with the farthest of its neighbours."""
    for step in (2, 4, 6):
        inner, both = nearest[step:-step, step:-step], 2 * step
        beside = np.minimum(nearest[step:-step, both:], nearest[step:-step, :-both])
        np.minimum(beside, nearest[both:, step:-step], out=beside)
        np.minimum(beside, nearest[:-both, step:-step], out=beside)
        np.copyto(inner, beside, where=inner == 0)


def _light(depth: np.ndarray, radius: float) -> np.ndarray:
    """Returns about 1 on open ground, less in hollows, and more on slopes to the top left."""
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
            hollow += np.maximum(ahead + behind, 0)  # Opposite slopes cancel on a plane.
            facing += (ahead - behind) * ((down + 2 * right) / (3 * step))
    light = np.exp(-0.075 * hollow) * (1 + 0.3 * np.tanh(0.15 * facing))
    return 0.15 + 0.85 * light
