"""The nodes of a surface: the mean of the ground points in each cell."""

from collections.abc import Iterable

import numpy as np

from pointcarlo.kernels.cpu import Array
from pointcarlo.survey.cells import find_cells
from pointcarlo.terrain.delaunay import UNITS_PER_METRE


def cell_sums(points: Array, side: float) -> Array:
    """Returns [cells, 4]: the sums of x, y and z over each cell's points, and their number.

    Coordinates are first rounded down to about a millimetre. That makes the sums exact, and so
    independent of how the points are ordered or cut into parts.
    """
    rounded = np.floor(np.asarray(points, np.float64) * UNITS_PER_METRE) / UNITS_PER_METRE
    cells = find_cells(rounded, side)
    return np.stack([*map(cells.sums, rounded.T), cells.sums(np.ones(len(points)))], axis=1)


def mean_nodes(parts: Iterable[Array], side: float) -> Array:
    """Returns the nodes [cells, 3] from the `cell_sums` of parts that may share cells."""
    sums = np.concatenate([np.empty((0, 4)), *parts])
    cells = find_cells(sums[:, :2] / sums[:, 3:], side)
    merged = np.stack([*map(cells.sums, sums.T)], axis=1)
    return merged[:, :3] / merged[:, 3:]
