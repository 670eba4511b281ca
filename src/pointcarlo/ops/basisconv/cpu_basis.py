"""Both kinds of basis function, eight at a time."""

import math

from pointcarlo.ops.basisconv.gelu import BELL_EXPONENT, BELL_PEAK, T_SCALE, TAIL_POLYNOMIAL
from pointcarlo.ops.basisconv.kernel_points import REACH
from pointcarlo.ops.runtime.cpu import Array, helper
from pointcarlo.ops.runtime.simd import LANES, Vector, exp2, fma, load, splat, sqrt, where_less


@helper
def towards(offsets: Array, pair: int, points: Array, column: int) -> tuple:
    """From a pair's offset to eight kernel points."""
    return (
        load(points, (0, column)) - splat(offsets, (pair, 0)),
        load(points, (1, column)) - splat(offsets, (pair, 1)),
        load(points, (2, column)) - splat(offsets, (pair, 2)),
    )


@helper
def influence(along: tuple) -> tuple[Vector, Vector]:
    """The value, and the factor that makes `along` its gradient."""
    x, y, z = along
    distance = sqrt(fma(z, z, fma(y, y, x * x)))
    value = fma(distance, -1 / REACH, 1)
    factor = where_less(0, distance, (1 / REACH) / distance, 0)
    return where_less(value, 0, 0, value), where_less(0, value, factor, 0)


@helper
def gelu(tile: Array, pair: int) -> tuple[Vector, Vector]:
    """GELU of a tile's row, and its derivative. The row is overwritten in float64."""
    x = load(tile, (pair, 0))
    bell = exp2(x * x * BELL_EXPONENT)
    if tile.itemsize == 8:
        for lane in range(LANES):
            tile[pair, lane] = math.erfc(-tile[pair, lane] / math.sqrt(2)) / 2
        below = load(tile, (pair, 0))
    else:
        t = 1 / fma(where_less(x, 0, 0 - x, x), T_SCALE, 1)
        polynomial = fma(t, TAIL_POLYNOMIAL[0], TAIL_POLYNOMIAL[1])
        for power in range(2, len(TAIL_POLYNOMIAL)):
            polynomial = fma(t, polynomial, TAIL_POLYNOMIAL[power])
        tail = polynomial * (t * bell)
        below = where_less(x, 0, tail, 1 - tail)
    return x * below, fma(x * BELL_PEAK, bell, below)
