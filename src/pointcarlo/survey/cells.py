"""Square cells in plan. The grid is fixed to the origin, so every block of a survey shares it."""

from typing import NamedTuple

import numpy as np

from pointcarlo.kernels.cpu import Array, kernel

# A table of the whole bounding box is used while it has at most this many cells for each point.
_MOST_CELLS_PER_POINT = 16


class Cells(NamedTuple):
    """The occupied cells, sorted by column and then by row."""

    places: Array
    """int64 [cells, 2]: the column and the row of each."""
    of_point: Array
    """int32 [N]: the cell of each point."""

    def lowest(self, values: Array) -> Array:
        """Returns the point with the least value in each cell, or -1 where none is finite."""
        return _least(self.of_point, np.ascontiguousarray(values, np.float64), len(self.places))

    def least(self, values: Array) -> Array:
        """Returns the least value in each cell, which is infinite where none is finite."""
        return np.r_[values, np.inf][self.lowest(values)]

    def sums(self, values: Array) -> Array:
        """Returns the float64 sum of the points' values in each cell."""
        return np.bincount(self.of_point, values, len(self.places))

    def members(self) -> tuple[Array, Array]:
        """Returns the points in the order of their cells, and where each cell starts.

        The starts end with the number of points.
        """
        return sort_by_key(self.of_point, len(self.places))


def find_cells(points: Array, side: float) -> Cells:
    """Returns the cells that hold the points [N, 2 or more], whose coordinates must be finite."""
    places, lower, upper = _places(*plan_of(points), float(side))
    columns, rows = (int(length) for length in upper - lower + 1)
    if len(places) and columns * rows <= _MOST_CELLS_PER_POINT * len(places) + 4096:
        return Cells(*_number_by_table(places, lower, columns, rows))
    order = np.lexsort(places.T[::-1])
    is_first = np.ones(len(order), bool)
    is_first[1:] = np.diff(places[order], axis=0).any(axis=1)
    of_point = np.empty(len(order), np.int32)
    of_point[order] = is_first.cumsum() - 1
    return Cells(places[order[is_first]], of_point)


def plan_of(points: Array) -> tuple[Array, Array]:
    """Returns x and y as contiguous float64 arrays, so that kernels compile only once."""
    x, y = (np.require(points[:, axis], np.float64, ["C", "W"]) for axis in (0, 1))
    return x, y


def in_box(points: Array, lower: Array, upper: Array) -> Array:
    """Returns which points lie from `lower` up to, but not on, `upper` in plan."""
    x, y = points[:, 0], points[:, 1]
    return (x >= lower[0]) & (x < upper[0]) & (y >= lower[1]) & (y < upper[1])


@kernel
def sort_by_key(keys: Array, count: int) -> tuple[Array, Array]:
    """Sorts int32 keys below `count` stably. Returns the order, and each key's start."""
    starts = np.zeros(count + 2, np.int64)
    for key in keys:
        starts[key + 2] += 1
    for key in range(count):
        starts[key + 2] += starts[key + 1]
    order = np.empty(len(keys), np.int64)
    for row in range(len(keys)):
        order[starts[keys[row] + 1]] = row
        starts[keys[row] + 1] += 1
    return order, starts[:-1]


@kernel
def _places(x: Array, y: Array, side: float) -> tuple[Array, Array, Array]:
    places = np.empty((len(x), 2), np.int64)
    left = bottom = 1 << 61
    right = top = -left
    for point in range(len(x)):
        column, row = int(np.floor(x[point] / side)), int(np.floor(y[point] / side))
        places[point, 0], places[point, 1] = column, row
        left, right = min(left, column), max(right, column)
        bottom, top = min(bottom, row), max(top, row)
    return places, np.array((left, bottom)), np.array((right, top))


@kernel
def _number_by_table(places: Array, lower: Array, columns: int, rows: int) -> tuple[Array, Array]:
    table, count = np.zeros(columns * rows, np.int32), 0
    of_point = np.empty(len(places), np.int32)
    for point in range(len(places)):
        slot = (places[point, 0] - lower[0]) * rows + places[point, 1] - lower[1]
        count += 1 - table[slot]
        table[slot] = 1
    found, count = np.empty((count, 2), np.int64), 0
    for column in range(columns):
        for row in range(rows):
            if table[column * rows + row]:
                table[column * rows + row] = count
                found[count, 0], found[count, 1] = lower[0] + column, lower[1] + row
                count += 1
    for point in range(len(places)):
        of_point[point] = table[(places[point, 0] - lower[0]) * rows + places[point, 1] - lower[1]]
    return found, of_point


@kernel
def _least(cells: Array, values: Array, count: int) -> Array:
    best, least = np.empty(count, np.int64), np.empty(count)
    best[:], least[:] = -1, np.inf
    for point in range(len(cells)):
        if values[point] < least[cells[point]]:
            best[cells[point]], least[cells[point]] = point, values[point]
    return best
