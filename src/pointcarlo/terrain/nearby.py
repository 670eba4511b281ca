"""Finds the other points within a given reach of each point.

The operators in `ops` could do this, but each search there takes hundreds of small calls of torch.
The threads that correct the labels would spend their time waiting for the GIL.
"""

import numpy as np

from pointcarlo.kernels.cpu import Array, borrowing, kernel
from pointcarlo.ops.grid.cpu import lower_bound

# A cell's key is column * _STRIDE + row. Cells are as wide as the reach.
_STRIDE = 1 << 32


def nearest(points: Array, others: Array, reach: float) -> tuple[Array, Array]:
    """Returns the row of the nearest other point, and the distance to it.

    Of equally near ones, it is the first. The distance is infinite if none is within reach.
    """
    return _nearest(_floats(points), *_sorted(others, reach), float(reach), False)


def is_within(points: Array, others: Array, reach: float) -> Array:
    """Returns which points have another point within reach."""
    return _nearest(_floats(points), *_sorted(others, reach), float(reach), True)[1] <= reach


def pairs_within(points: Array, reach: float) -> Array:
    """Returns the int32 rows [P, 2] of each two points that lie within reach of each other."""
    arguments = *_sorted(points, reach), float(reach)
    pairs = np.empty((_list_pairs(*arguments, np.empty((0, 2), np.int32)), 2), np.int32)
    _list_pairs(*arguments, pairs)
    return pairs


def _floats(points: Array) -> Array:
    assert points.shape[1:] == (3,)
    return np.require(points, np.float64, ["C", "W"])


def _sorted(points: Array, side: float) -> tuple[Array, Array, Array]:
    """Returns the points in the order of their cells, their cells' keys, and their rows."""
    keys = _keys(points := _floats(points), float(side))
    order = keys.argsort(kind="stable")
    return points.take(order, axis=0), keys[order], order


@borrowing
def _key(points: Array, point: int, side: float) -> int:
    column, row = np.floor(points[point, 0] / side), np.floor(points[point, 1] / side)
    return int(column) * _STRIDE + int(row)


@kernel
def _keys(points: Array, side: float) -> Array:
    keys = np.empty(len(points), np.int64)
    for point in range(len(points)):
        keys[point] = _key(points, point, side)
    return keys


@borrowing
def _distance(points: Array, point: int, others: Array, other: int) -> float:
    x, y = points[point, 0] - others[other, 0], points[point, 1] - others[other, 1]
    z = points[point, 2] - others[other, 2]
    return float(np.sqrt(x * x + y * y + z * z))


@kernel
def _nearest(
    points: Array, others: Array, keys: Array, rows: Array, reach: float, any_will_do: bool
) -> tuple[Array, Array]:
    found, distances = np.zeros(len(points), np.int64), np.empty(len(points))
    for point in range(len(points)):
        key, least = _key(points, point, reach), np.inf
        for middle in (key, key - _STRIDE, key + _STRIDE):
            for other in range(lower_bound(keys, middle - 1), len(keys)):
                if keys[other] > middle + 1 or (any_will_do and least <= reach):
                    break
                distance = _distance(points, point, others, other)
                if distance <= reach and (distance, rows[other]) < (least, found[point]):
                    least, found[point] = distance, rows[other]
        distances[point] = least
    return found, distances


@kernel
def _list_pairs(points: Array, keys: Array, rows: Array, reach: float, pairs: Array) -> int:
    """Lists as many pairs as there is room for, and returns the number of all."""
    count = 0
    for point in range(len(points)):
        for middle in (keys[point], keys[point] + _STRIDE):
            for other in range(max(lower_bound(keys, middle - 1), point + 1), len(keys)):
                if keys[other] > middle + 1:
                    break
                if _distance(points, point, points, other) <= reach:
                    if count < len(pairs):
                        pairs[count, 0], pairs[count, 1] = rows[point], rows[other]
                    count += 1
    return count
