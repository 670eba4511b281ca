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
        return sum_by_key(self.of_point, values, len(self.places))

    def members(self) -> tuple[Array, Array]:
        """Returns the points in the order of their cells, and where each cell starts.

        The starts end with the number of points.
        """
        return sort_by_key(self.of_point, len(self.places))


def find_cells(points: Array, side: float, box: Array | None = None) -> Cells:
    """Returns the cells that hold the points [N, 2 or more], whose coordinates must be finite.

    A caller that has their `box_of` may pass it.
    """
    x, y = plan_of(points)
    lower, upper = np.floor((_box(x, y) if box is None else box) / side)
    columns, rows = upper - lower + 1
    if len(x) and columns * rows <= min(_MOST_CELLS_PER_POINT * len(x) + 4096, 2**31):
        return Cells(*_number_by_table(x, y, float(side), lower, int(columns), int(rows)))
    places = np.floor(np.stack([x, y], axis=1) / side).astype(np.int64)
    order = np.lexsort(places.T[::-1])
    is_first = np.ones(len(order), bool)
    is_first[1:] = np.diff(places[order], axis=0).any(axis=1)
    of_point = np.empty(len(order), np.int32)
    of_point[order] = is_first.cumsum() - 1
    return Cells(places[order[is_first]], of_point)


def plan_of(points: Array) -> tuple[Array, Array]:
    """Returns x and y as writable float64 arrays, so that kernels compile for few types."""
    x, y = (np.require(points[:, axis], np.float64, "W") for axis in (0, 1))
    return x, y


def box_of(points: Array) -> Array:
    """Returns the lowest and the highest corner in plan, as [2, 2]."""
    return _box(*plan_of(points))


def sum_by_key(keys: Array, values: Array, count: int) -> Array:
    """Returns the float64 sum for each int32 key below `count`. `np.bincount` holds the GIL."""
    assert values.shape == keys.shape
    return _sum_by_key(keys, np.require(values, np.float64, ["C", "W"]), count)


def in_box(points: Array, lower: Array, upper: Array) -> Array:
    """Returns which points lie from `lower` up to, but not on, `upper` in plan."""
    return _in_box(*plan_of(points), np.array([lower, upper], np.float64))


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
def _sum_by_key(keys: Array, values: Array, count: int) -> Array:
    sums = np.zeros(count)
    for row in range(len(keys)):
        sums[np.uint32(keys[row])] += values[row]
    return sums


@kernel
def count_codes(codes: Array) -> Array:
    """Counts each code from 0 to 255, and then all others together."""
    # With one table, each addition would wait for the one before it.
    counts = np.zeros((4, 257), np.int64)
    for row in range(len(codes)):
        counts[row & 3, codes[row] if 0 <= codes[row] < 256 else 256] += 1
    for code in range(257):
        counts[0, code] += counts[1, code] + counts[2, code] + counts[3, code]
    return counts[0]


@kernel
def _box(x: Array, y: Array) -> Array:
    left = right = x[0] if len(x) else 0.0
    bottom = top = y[0] if len(y) else 0.0
    for point in range(len(x)):
        left, right = min(left, x[point]), max(right, x[point])
        bottom, top = min(bottom, y[point]), max(top, y[point])
    return np.array(((left, bottom), (right, top)))


@kernel
def _in_box(x: Array, y: Array, box: Array) -> Array:
    is_inside = np.empty(len(x), np.bool_)
    for point in range(len(x)):
        is_inside[point] = box[0, 0] <= x[point] < box[1, 0] and box[0, 1] <= y[point] < box[1, 1]
    return is_inside


@kernel
def _number_by_table(
    x: Array, y: Array, side: float, lower: Array, columns: int, rows: int
) -> tuple[Array, Array]:
    table, count = np.zeros(columns * rows, np.int32), 0
    of_point, (left, bottom) = np.empty(len(x), np.int32), lower
    for point in range(len(x)):
        column, row = np.floor(x[point] / side) - left, np.floor(y[point] / side) - bottom
        of_point[point] = column * rows + row
        table[np.uint32(of_point[point])] = 1
    for slot in range(len(table)):
        count += table[slot]
    found, count = np.empty((count, 2), np.int64), 0
    for column in range(columns):
        for row in range(rows):
            if table[column * rows + row]:
                table[column * rows + row] = count
                found[count, 0], found[count, 1] = left + column, bottom + row
                count += 1
    for point in range(len(x)):
        of_point[point] = table[np.uint32(of_point[point])]
    return found, of_point


@kernel
def _least(cells: Array, values: Array, count: int) -> Array:
    best, least = np.empty(count, np.int64), np.empty(count)
    best[:], least[:] = -1, np.inf
    for point in range(len(cells)):
        if values[point] < least[cells[point]]:
            best[cells[point]], least[cells[point]] = point, values[point]
    return best
