"""Traces spans of wire, each of which is straight in plan and a parabola in height.

A free point that has others in line with it starts a span. The span is fitted to its points,
collects those along its extension, and is fitted again, until it grows no more.
"""

import numpy as np

from pointcarlo.ops.runtime.cpu import Array, borrowing, kernel
from pointcarlo.terrain.grid import Grid, columns_in, rows_in, sort_into_grid

# A span's place is (X, Y) + t (EAST, NORTH), and its height Z + t SLOPE + t² SAG, for t from
# FIRST to LAST. Its points lie within RADIUS of that curve.
X, Y, EAST, NORTH, Z, SLOPE, SAG, FIRST, LAST, RADIUS = range(10)

# Lengths are in metres.
_CELL = 4.0
_SEED_RADIUS, _MOST_NEIGHBOURS = 8.0, 48
_LONGEST_GAP, _SHORTEST_SPAN = 16.0, 10.0
_THINNEST, _THICKEST = 0.2, 0.6
_FEWEST_POINTS, _SPARSEST, _HALO = 8, 8.0, 0.4
_STEEPEST, _MOST_SAG = 0.7, 0.006


def trace(points: Array, is_free: Array) -> tuple[Array, Array]:
    """Returns the spans [S, 10] among the points [N, 3], and the span of each point.

    The points must lie within about a kilometre of each other.

    Points that are not free, as within a tree's crown, belong to none, which is shown by -1.
    """
    if not is_free.any():
        return np.empty((0, 10)), np.full(len(points), -1)
    origin, order, grid = sort_into_grid(points, _CELL)
    points, is_free = points.take(order, axis=0) - origin, is_free[order]
    # Most points are in crowns, so the free ones get a grid of their own, with the same cells.
    free_grid = np.r_[0, is_free.cumsum()][grid[0]], *grid[1:]
    free, owners = points.compress(is_free, axis=0), np.full(len(points), -1)
    spans, owners[order[is_free]] = _trace(free, free_grid, points, grid)
    spans[:, [X, Y]] += origin[:2]
    return spans, owners


def along(span: Array, t: Array) -> Array:
    """Returns the span's points [T, 3] at the distances t."""
    z = span[Z] + t * (span[SLOPE] + t * span[SAG])
    return np.stack([span[X] + t * span[EAST], span[Y] + t * span[NORTH], z], axis=1)


@borrowing
def _start(points: Array, is_open: Array, grid: Grid, seed: int, near: Array, span: Array) -> bool:
    """Lays the span through the seed, in the direction in which most of its neighbours lie."""
    x, y, z, count = points[seed, 0], points[seed, 1], points[seed, 2], 0
    left, right = columns_in(grid, x - _SEED_RADIUS, x + _SEED_RADIUS)
    for column in range(left, right):
        first, stop = rows_in(grid, column, y - _SEED_RADIUS, y + _SEED_RADIUS)
        for other in range(first, stop):
            u, v, w = points[other, 0] - x, points[other, 1] - y, points[other, 2] - z
            squared = u * u + v * v
            # Neither loop has a branch to mispredict, and the second runs on vectors.
            near[0, count], near[1, count], near[2, count] = u, v, w
            is_in_reach = (squared > 1) & (squared < _SEED_RADIUS**2)
            count += is_open[other] & is_in_reach & (w * w < _STEEPEST**2 * squared)
    most, stride = 2, count // _MOST_NEIGHBOURS + 1
    for aim in range(0, count, stride):
        u, v, w, votes = near[0, aim], near[1, aim], near[2, aim], 0
        squared = u * u + v * v + w * w
        for other in range(count):
            a, b, c = near[0, other], near[1, other], near[2, other]
            votes += a * a + b * b + c * c - (a * u + b * v + c * w) ** 2 / squared < _THINNEST**2
        if votes > most:
            most, length = votes, np.sqrt(u * u + v * v)
            span[EAST], span[NORTH], span[SLOPE] = u / length, v / length, w / length
    span[X], span[Y], span[Z], span[SAG] = x, y, z, 0
    span[FIRST], span[LAST], span[RADIUS] = 0, 0, 1.5 * _THINNEST
    return most > 2


@borrowing
def _offsets(points: Array, point: int, span: Array) -> tuple[float, float, float]:
    """Returns how far a point lies along the span, beside it and above it."""
    u, v = points[point, 0] - span[X], points[point, 1] - span[Y]
    t = u * span[EAST] + v * span[NORTH]
    above = points[point, 2] - span[Z] - t * (span[SLOPE] + t * span[SAG])
    return t, v * span[EAST] - u * span[NORTH], above


@borrowing
def _collect(
    points: Array,
    chosen: Array,
    grid: Grid,
    span: Array,
    beyond: float,
    radius: float,
    found: Array,
) -> int:
    """Lists the chosen points within `radius` of the span, and up to `beyond` past its ends."""
    count, start, end = 0, span[FIRST] - beyond, span[LAST] + beyond
    pieces = int((end - start) / (2 * _CELL)) + 1
    for piece in range(pieces):
        a, b = start + (end - start) * piece / pieces, start + (end - start) * (piece + 1) / pieces
        xa, xb = span[X] + a * span[EAST], span[X] + b * span[EAST]
        ya, yb = span[Y] + a * span[NORTH], span[Y] + b * span[NORTH]
        left, right = columns_in(grid, min(xa, xb) - radius, max(xa, xb) + radius)
        for column in range(left, right):
            first, stop = rows_in(grid, column, min(ya, yb) - radius, max(ya, yb) + radius)
            for point in range(first, stop):
                t, beside, above = _offsets(points, point, span)
                if beside**2 + above**2 < radius**2 and chosen[point] and a <= t < b:
                    found[count], count = point, count + 1
    return count


@borrowing
def _fit(points: Array, members: Array, count: int, span: Array) -> None:
    """Moves the span to the least-squares fit of its points, and its origin to their middle."""
    middle = side = level = 0.0
    for member in range(count):
        t, beside, _ = _offsets(points, members[member], span)
        middle, side = middle + t / count, side + beside / count
        level += points[members[member], 2] / count
    t2 = t3 = t4 = ts = tz = t2z = 0.0
    first, last = np.inf, -np.inf
    for member in range(count):
        t, beside, _ = _offsets(points, members[member], span)
        t, z = t - middle, points[members[member], 2] - level
        t2, t3, t4 = t2 + t**2, t3 + t**3, t4 + t**4
        ts, tz, t2z = ts + t * beside, tz + t * z, t2z + t * t * z
        first, last = min(first, t), max(last, t)
    t2 += 1e-6
    # Until the span is long enough to show its sag, it has a usual one.
    prior = 3000.0
    sag = (t2z - t3 * tz / t2 + prior * 0.001) / (t4 - t2 * t2 / count - t3 * t3 / t2 + prior)
    span[SAG] = min(max(sag, 0.0), _MOST_SAG)
    span[SLOPE], span[Z] = (tz - span[SAG] * t3) / t2, level - span[SAG] * t2 / count
    east, north, turn = span[EAST], span[NORTH], ts / t2
    span[X] += middle * east - side * north
    span[Y] += middle * north + side * east
    length = np.sqrt(1 + turn * turn)
    span[EAST], span[NORTH] = (east - turn * north) / length, (north + turn * east) / length
    squares = 0.0
    for member in range(count):
        _, beside, above = _offsets(points, members[member], span)
        squares += beside**2 + above**2
    span[FIRST], span[LAST] = first, last
    span[RADIUS] = min(max(2.2 * np.sqrt(squares / count), _THINNEST), _THICKEST)


@kernel
def _trace(points: Array, grid: Grid, every: Array, every_grid: Grid) -> tuple[Array, Array]:
    """Traces the free `points`. `every` has the others too."""
    spans, found = np.empty((len(points) // 4 + 1, 10)), 0
    is_open, is_any = np.ones(len(points), np.bool_), np.ones(len(every), np.bool_)
    may_start = is_open.copy()
    near, members = np.empty((3, len(points))), np.empty(len(points), np.int64)
    others, owners = np.empty(len(every), np.int64), np.empty(len(points), np.int64)
    owners[:] = -1
    for seed in range(len(points)):
        span = spans[found]
        if not may_start[seed] or not _start(points, is_open, grid, seed, near, span):
            continue
        count, beyond = 0, _SEED_RADIUS
        while True:
            before = count
            count = _collect(points, is_open, grid, span, beyond, span[RADIUS], members)
            if count < 4:
                break
            _fit(points, members, count, span)
            if count <= before:
                break
            beyond = min(span[LAST] - span[FIRST], _LONGEST_GAP)
        length = span[LAST] - span[FIRST]
        if (
            count < max(_FEWEST_POINTS, length / _SPARSEST)
            or length < _SHORTEST_SPAN
            or abs(span[SLOPE]) > _STEEPEST
        ):
            continue
        # By chance, any line through a crown or along a wall meets some points. A wire has far
        # more on it than around it.
        around = _collect(every, is_any, every_grid, span, 0.0, span[RADIUS] + _HALO, others)
        inside = _collect(every, is_any, every_grid, span, 0.0, span[RADIUS], others)
        for member in range(count):
            may_start[members[member]] = False
        if inside > around / 2 and count > 0.4 * inside:
            for member in range(count):
                is_open[members[member]], owners[members[member]] = False, found
            found += 1
    return spans[:found], owners
