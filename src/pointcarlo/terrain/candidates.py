"""Chooses the candidates for the ground, which are a few of the lowest points in each cell.

Classes are the LAS standard's codes. A point's odds are the network's log-odds of the ground,
water included, against the best other class. They are infinite where the file itself decides.
"""

import numpy as np

from pointcarlo.classes import GROUND, LOW_NOISE
from pointcarlo.ops.runtime.cpu import Array, borrowing, kernel
from pointcarlo.survey.cells import Cells, find_cells

CANDIDATE = np.dtype(
    [
        ("point", "f8", 3),
        # A cell's lowest ground also stands for the rest: their number, and their mean offset.
        ("offset", "f4", 3),
        ("count", "i4"),
        # The first candidate of a cell has the number of its points that are no ground.
        ("others", "i4"),
        ("odds", "f4"),
        ("kind", "i8"),
    ]
)
FOREIGN = 254
"""The kind of a user's own class, such as kerb or grass, which may lie on the ground."""
# A cell's lowest point is likelier to be ground than the network thinks, so a candidate's odds
# are raised by this much.
_BONUS = 1.0
# A point whose own odds are above this is taken for ground at the start.
_LEAST_ODDS = -1.0


def summarize(points: Array, labels: Array, odds: Array, side: float) -> Array:
    """Returns the candidates of each cell.

    They are its lowest ground point, and its lowest noise and lowest other point if those lie
    lower.

    Points with the label 0 are left out. The summaries of a survey's parts, put together, give
    the same `lowest` as the summary of the whole.
    """
    cells = find_cells(points, side)
    arrays = (
        np.require(array, dtype, ["C", "W"])
        for array, dtype in ((points, "f8"), (labels, "u1"), (odds, "f4"))
    )
    return _summarize(*arrays, cells.of_point, np.empty(3 * len(cells.places), CANDIDATE))


def lowest(cells: Cells, points: Array, chosen: Array) -> Array:
    """Returns the row of each cell's lowest chosen point, for the cells that have one."""
    return _lowest(cells.of_point, len(cells.places), points, chosen)


@borrowing
def _is_lower(points: Array, point: int, other: int) -> bool:
    """Compares two points by height.

    Ties are settled by x and y, so that the order of the points does not matter.
    """
    if other < 0:
        return True
    if points[point, 2] != points[other, 2]:
        return points[point, 2] < points[other, 2]
    if points[point, 0] != points[other, 0]:
        return points[point, 0] < points[other, 0]
    return points[point, 1] < points[other, 1]


@kernel
def _lowest(cells: Array, count: int, points: Array, chosen: Array) -> Array:
    best = np.empty(count, np.int64)
    best[:] = -1
    for point in range(len(points)):
        if chosen[point] and _is_lower(points, point, best[cells[point]]):
            best[cells[point]] = point
    found = 0
    for cell in range(count):
        if best[cell] >= 0:
            best[found], found = best[cell], found + 1
    return best[:found]


@kernel
def _summarize(points: Array, labels: Array, odds: Array, cells: Array, found: Array) -> Array:
    count = len(found) // 3
    best, sums = np.empty((count, 3), np.int32), np.zeros((count, 5))
    best[:] = -1
    for point in range(len(points)):
        if not labels[point]:
            continue
        cell = cells[point]
        slot = 0 if odds[point] > _LEAST_ODDS else 1 if labels[point] != LOW_NOISE else 2
        if _is_lower(points, point, best[cell, slot]):
            best[cell, slot] = point
        if slot == 0:
            for axis in range(3):
                sums[cell, axis] += points[point, axis]
        sums[cell, 4 if slot else 3] += 1
    rows = 0
    for cell in range(count):
        for slot in range(3):
            point = best[cell, slot]
            if point < 0 or (slot and not _is_lower(points, point, best[cell, 0])):
                continue
            record, rows = found[rows], rows + 1
            record["kind"], record["odds"] = labels[point] if slot else GROUND, odds[point] + _BONUS
            record["count"] = 0 if slot else sums[cell, 3]
            record["others"], sums[cell, 4] = sums[cell, 4], 0
            for axis in range(3):
                mean = points[point, axis] if slot else sums[cell, axis] / sums[cell, 3]
                record["point"][axis] = points[point, axis]
                record["offset"][axis] = mean - points[point, axis]
    return found[:rows]
