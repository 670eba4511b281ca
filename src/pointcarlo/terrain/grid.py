"""Points sorted into a grid in plan, for kernels that look along a line or around a place."""

import numpy as np

from pointcarlo.ops.runtime.cpu import Array, borrowing
from pointcarlo.survey.cells import box_of, sort_by_key

# Where each cell's points start, the numbers of columns and rows, and a cell's side.
Grid = tuple[Array, int, int, float]


def sort_into_grid(points: Array, side: float) -> tuple[Array, Array, Grid]:
    """Returns the grid's origin [3], the order of the points by cell, and the grid.

    The points must lie within about a kilometre of each other. Kernels take them in that order,
    and relative to the origin.
    """
    origin = np.r_[box_of(points)[0] // side * side, 0]
    x, y = (((points[:, axis] - origin[axis]) / side).astype(np.int32) for axis in (0, 1))
    columns, rows = int(x.max()) + 1, int(y.max()) + 1
    order, starts = sort_by_key(x * np.int32(rows) + y, columns * rows)
    return origin, order, (starts, columns, rows, side)


@borrowing
def columns_in(grid: Grid, left: float, right: float) -> tuple[int, int]:
    """Returns the range of the columns of cells between two values of x."""
    return max(int(left // grid[3]), 0), min(int(right // grid[3]) + 1, grid[1])


@borrowing
def rows_in(grid: Grid, column: int, bottom: float, top: float) -> tuple[int, int]:
    """Returns the range of the sorted points in one column of cells, between two values of y."""
    starts, _, rows, side = grid
    first, last = max(int(bottom // side), 0), min(int(top // side), rows - 1)
    if first > last:
        return 0, 0
    return starts[column * rows + first], starts[column * rows + last + 1]


@borrowing
def list_near(points: Array, grid: Grid, x: float, y: float, radius: float, found: Array) -> int:
    """Lists the points within `radius` of a place in plan, and returns their number."""
    count, (left, right) = 0, columns_in(grid, x - radius, x + radius)
    for column in range(left, right):
        first, stop = rows_in(grid, column, y - radius, y + radius)
        for point in range(first, stop):
            found[count] = point
            count += (points[point, 0] - x) ** 2 + (points[point, 1] - y) ** 2 < radius**2
    return count
