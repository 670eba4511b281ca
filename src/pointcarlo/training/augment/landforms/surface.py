"""What the landforms share: finding the ground, covering it, and cutting into it."""

import math
from collections.abc import Callable

import numpy as np

from pointcarlo.classes import BUILDING, GROUND
from pointcarlo.survey.scene import Scene
from pointcarlo.training.augment.context import (
    AugmentContext,
    Frame,
    along,
    echoes,
    joined,
    normals,
    only,
)

# A function that gives a number for each place in plan.
Field = Callable[[np.ndarray, np.ndarray], np.ndarray]

_FEWEST_ON_GROUND = 30
_CELLS_ACROSS = 64
_MOST_BUILDING_POINTS_CUT = 20


def site(crop: Scene, rng: np.random.Generator) -> Frame | None:
    """Returns a place on the ground and a heading, or None where there is hardly any ground."""
    if len(ground := np.flatnonzero(crop.targets == GROUND)) < _FEWEST_ON_GROUND:
        return None
    return Frame(crop.points[rng.choice(ground)].copy(), rng.uniform(0, 2 * math.pi))


def half_extent(crop: Scene) -> float:
    return float(np.ptp(crop.points[:, 0]) + np.ptp(crop.points[:, 1])) / 4


def ground_heights(crop: Scene) -> np.ndarray:
    """Returns the height of the ground under each point, from a grid. The crop must have ground."""
    cell = max(2 * half_extent(crop) / _CELLS_ACROSS, 1.5)
    return mean_heights(crop.points, np.flatnonzero(crop.targets == GROUND), cell)


def mean_heights(points: np.ndarray, rows: np.ndarray, cell: float) -> np.ndarray:
    """Returns the height at each point of a smooth surface through one or more `rows`."""
    from pointcarlo.training.augment.cpu import interpolate, total_in_cells

    plan = np.ascontiguousarray(points.T[:2])
    plan -= plan.min(axis=1, keepdims=True)
    plan /= cell
    plan += 1
    sums, counts = np.zeros((2, *(plan.max(axis=1).astype(int) + 3)))
    total_in_cells(plan, points, rows, sums, counts)
    interpolate(_means(sums, counts).astype(np.float32), plan, heights := np.empty_like(plan[0]))
    return heights


def _means(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Returns each cell's mean height. An empty cell takes that of a grid half as fine."""
    if counts.all():
        return sums / counts
    columns, rows = (np.arange(0, side, 2) for side in sums.shape)
    halved = (np.add.reduceat(np.add.reduceat(g, columns), rows, axis=1) for g in (sums, counts))
    coarse = _means(*halved).repeat(2, axis=0).repeat(2, axis=1)[: len(sums), : sums.shape[1]]
    return np.where(counts, sums / np.maximum(counts, 1), coarse)


def roughness(count: int, rng: np.random.Generator) -> np.ndarray:
    """Returns the scatter of echoes from a hard surface."""
    return rng.uniform(0, 0.045) * normals(count, rng)


def cover(
    crop: Scene, context: AugmentContext, where: np.ndarray, heights: np.ndarray, code: int
) -> Scene:
    """Ends each pulse in the mask on a new surface. `heights` has a value for every point."""
    rows = np.flatnonzero(where)
    hidden = where & ~context.returns.is_first(crop.values)
    crop.points[:, 2][rows], crop.targets[rows] = heights[rows], code
    context.returns.make_single(crop.values, rows)
    return only(crop, ~hidden)


def winding(size: float, rng: np.random.Generator, straight_share: float = 0.3) -> Field:
    """Returns smooth random offsets, in bends that are up to about `size` metres long."""
    lengths = size * rng.uniform(0.5, 1.5, 3) * (1, 0.35, 0.12)
    amplitudes = lengths * rng.uniform(0, 0.12, 3) * (rng.random() > straight_share)
    waves = np.c_[amplitudes, 2 * math.pi / lengths, rng.uniform(0, 2 * math.pi, (3, 2))].tolist()
    return lambda x, y: np.sum(
        [a * np.sin(k * along(x, y, heading) + phase) for a, k, heading, phase in waves], axis=0
    )


def outside_box(
    along: np.ndarray, across: np.ndarray, half_length: float, half_width: float, rounding: float
) -> np.ndarray:
    """Returns the distance to a rectangle, whose corners are rounded or else mitred."""
    first = np.maximum(np.abs(along) - half_length + rounding, 0)
    second = np.maximum(np.abs(across) - half_width + rounding, 0)
    return np.sqrt(first**2 + second**2) - rounding if rounding else np.maximum(first, second)


def cuts_buildings(crop: Scene, steps: Field) -> bool:
    x, y, _ = crop.points.compress(crop.targets == BUILDING, axis=0).T
    return bool(np.count_nonzero(_is_on_face(steps(x, y))) > _MOST_BUILDING_POINTS_CUT)


def _is_on_face(climbed: np.ndarray) -> np.ndarray:
    return climbed > np.floor(climbed)


def stairs(place: np.ndarray, count: int, face: float | np.ndarray, tread: float) -> np.ndarray:
    """Counts the steps before each place: a whole number on a tread, and a fraction on a face."""
    passed = np.clip(np.floor(place / (face + tread)), 0, count - 1)
    return passed + np.clip((place - passed * (face + tread)) / face, 0, 1)


def face_width(height: float, rng: np.random.Generator) -> float:
    return abs(height) / math.tan(math.radians(rng.triangular(35, 75, 89.5)))


def carve(crop: Scene, steps: Field, height: float, rng: np.random.Generator) -> Scene:
    """Raises each point by `height` for each step. Slanting pulses give the faces more echoes."""
    x, y, z = crop.points.T
    climbed = steps(x.copy(), y.copy())
    on_face = np.flatnonzero(_is_on_face(climbed) & (crop.targets == GROUND))
    rows = on_face.repeat(rng.integers(4) * (rng.random() < 0.6))[: len(x) // 4]
    extra = crop.points.take(rows, axis=0)
    extra[:, :2] += rng.normal(0, 0.4, (len(rows), 2))
    extra_climbed = steps(extra[:, 0], extra[:, 1])
    extra[:, 2] += height * extra_climbed
    z += height * climbed
    rubble = rng.uniform(0, 0.5) ** 2
    crop.points[on_face] += rng.normal(0, rubble, (len(on_face), 3)) * (1, 1, 0.3)
    kept = _is_on_face(extra_climbed)
    return joined(crop, echoes(crop, rows[kept], extra[kept], GROUND))
