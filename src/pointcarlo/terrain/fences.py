"""Finds fences and walls, which are low, straight in plan, and thinner than any hedge.

Each seed is judged by the points around it alone, so the order of the seeds does not matter.
"""

import numpy as np

from pointcarlo.ops.runtime.cpu import Array, borrowing, kernel
from pointcarlo.survey.cells import find_cells
from pointcarlo.terrain.grid import Grid, list_near, sort_into_grid
from pointcarlo.terrain.lines import straighten

# Lengths are in metres. A seed looks this far along a fence, in stretches of one metre.
_REACH = 7
# A fence's points lie within the half width of its line. A hedge also has points on its flanks.
_HALF_WIDTH, _FLANK = 0.2, 0.9
# Up to here, the points beside a line tell how many would lie on it by chance.
_BACKGROUND = 2.0
_MOST_AIMS = 16
_FEWEST_STRETCHES = 5
# These are the network's log-odds of class 1 against vegetation.
_LEAST_SEED_ODDS, _LEAST_MEAN_ODDS = -2.5, -2.0


def find_fences(points: Array, odds: Array) -> Array:
    """Returns which of the low points [N, 3] belong to a fence."""
    is_fence = np.zeros(len(points), bool)
    if len(points):
        origin, order, grid = sort_into_grid(points, 1.0)
        points, odds = points.take(order, axis=0) - origin, odds[order]
        seeds = find_cells(points, 1.0).lowest(-odds)
        is_fence[order] = _mark(points, odds, grid, seeds[odds[seeds] > _LEAST_SEED_ODDS])
    return is_fence


@kernel
def _mark(points: Array, odds: Array, grid: Grid, seeds: Array) -> Array:
    is_fence, near = np.zeros(len(points), np.bool_), np.empty(len(points) + 1, np.int64)
    places, stretches = np.empty((2, len(points))), np.empty((2, 2 * _REACH + 2), np.int64)
    for seed in seeds:
        x, y = points[seed, 0], points[seed, 1]
        if not _is_thin(points, near, list_near(points, grid, x, y, _FLANK, near)):
            continue
        count = list_near(points, grid, x, y, _REACH, near)
        if count < _FEWEST_STRETCHES:
            continue
        for other in range(count):
            places[0, other] = points[near[other], 0] - x
            places[1, other] = points[near[other], 1] - y
        _aim(places, count)
        for _ in range(2):
            straighten(places[1:], places[0], count, 1.5 * _HALF_WIDTH)
        if _is_fence(places, count, odds, near, stretches):
            for other in range(count):
                stretch = _stretch(places[0, other])
                is_clear = 2 * stretches[1, stretch] < stretches[0, stretch]
                is_fence[near[other]] |= is_clear and abs(places[1, other]) < 1.5 * _HALF_WIDTH
    return is_fence


@borrowing
def _is_thin(points: Array, near: Array, count: int) -> bool:
    """Returns whether the listed points lie close to one line in plan."""
    sx = sy = xx = xy = yy = 0.0
    for other in range(count):
        x, y = points[near[other], 0], points[near[other], 1]
        sx, sy, xx, xy, yy = sx + x, sy + y, xx + x * x, xy + x * y, yy + y * y
    xx, xy, yy = xx - sx * sx / count, xy - sx * sy / count, yy - sy * sy / count
    least = (xx + yy) / 2 - np.sqrt((xx - yy) ** 2 / 4 + xy**2)
    return least < count * (0.75 * _HALF_WIDTH) ** 2


@borrowing
def _aim(places: Array, count: int) -> None:
    """Turns the places about the seed, so that the likeliest fence runs along the first axis.

    Each line tried goes through another place. Points on it count for it, and those beside it
    count against it.
    """
    most, east, north = 0, 1.0, 0.0
    for aim in range(0, count, count // _MOST_AIMS + 1):
        length = np.sqrt(places[0, aim] ** 2 + places[1, aim] ** 2)
        if length < 1:
            continue
        u, v, votes = places[0, aim] / length, places[1, aim] / length, 0
        for other in range(count):
            beside = abs(places[1, other] * u - places[0, other] * v)
            votes += 4 * (beside < _HALF_WIDTH) - (beside < _FLANK)
        if votes > most:
            most, east, north = votes, u, v
    for other in range(count):
        u, v = places[0, other], places[1, other]
        places[0, other], places[1, other] = u * east + v * north, v * east - u * north


@borrowing
def _stretch(along: float) -> int:
    return int(along + _REACH + 0.5)


@borrowing
def _is_fence(places: Array, count: int, odds: Array, near: Array, stretches: Array) -> bool:
    """Returns whether enough stretches of the line have points on it, and few beside it.

    It leaves those two counts for each stretch in `stretches`.
    """
    for stretch in range(stretches.shape[1]):
        stretches[0, stretch] = stretches[1, stretch] = 0
    on = around = 0
    total = 0.0
    for other in range(count):
        beside, stretch = abs(places[1, other]), _stretch(places[0, other])
        if beside < _HALF_WIDTH:
            stretches[0, stretch] += 1
            on, total = on + 1, total + odds[near[other]]
        elif beside > 1.5 * _HALF_WIDTH:
            stretches[1, stretch] += beside < _FLANK
            around += beside < _BACKGROUND
    clear = crowded = 0
    for stretch in range(stretches.shape[1]):
        is_clear = 4 * stretches[1, stretch] < stretches[0, stretch]
        clear, crowded = clear + is_clear, crowded + (stretches[1, stretch] > 0 and not is_clear)
    return clear >= _FEWEST_STRETCHES + crowded and around < on and total > _LEAST_MEAN_ODDS * on
