"""The forward pass in float32 in one kernel, so that projections never leave the cache.

It takes a few rows at a time. Their pairs' bases are evaluated in one loop, since rows are too
short to fill the pipeline. A wide vector holds 16 bases, and the sums of several channels stay in
registers.
"""

import numpy as np
from torch import Tensor

from pointcarlo.ops.basisconv.cpu_basis import influence
from pointcarlo.ops.basisconv.cpu_mixing import ROWS, STEP, WIDE_REGISTERS, Mixing, mix
from pointcarlo.ops.basisconv.gelu import FARTHEST, LOG_TAIL_POLYNOMIAL
from pointcarlo.ops.conv.checks import padded
from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.conv.tiles import fetch_lists, fetch_row
from pointcarlo.ops.density.gaussian import stretch
from pointcarlo.ops.runtime.cpu import (
    Array,
    aligned_zeros,
    borrowing,
    even_chunks,
    helper,
    kernel,
    run,
)
from pointcarlo.ops.runtime.simd import (
    WIDE,
    Vector,
    absolute,
    add_multiples,
    exp2,
    fma,
    load_wide,
    prefetch,
    repeated,
    store,
    store_all,
    where_less,
)

_MOST_CHANNELS, _FEWEST_CHANNELS = (16, 8) if WIDE_REGISTERS else (4, 4)
_GRAIN = 2**25  # multiply-adds
# The table of pairs: the offset, the weight, how many follow in the row, and the terms of the
# density that come from earlier ones.
_FIELDS = 6
_X, _Y, _Z, _WEIGHT, _FOLLOWING, _EARLIER = range(_FIELDS)


def project_and_mix(
    rows: Rows, weights: Tensor, features: Tensor, basis: Tensor, matrix: Tensor
) -> Tensor:
    return convolve(rows, weights, features, basis, Mixing.of(matrix))


def convolve(
    rows: Rows,
    weights: Tensor | None,
    features: Tensor,
    basis: Tensor,
    mixing: Mixing,
    *,
    window: float | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """The depth of `mixing` runs over channels, and within each over bases.

    Without `weights`, the kernel works out the weighting "average" or, given a `window`,
    "normalized". `residual` is added last.
    """
    out, depth = mixing.empty(rows.count), mixing.panels.shape[1]
    cost = (depth + 256) * len(rows.indices) // max(rows.count, 1) + mixing.panels.numel()
    weighting = (
        features.new_empty(0) if weights is None else weights,
        stretch(window) if window else 0.0,
    )
    pairs = rows.geometry, rows.order, rows.longest, weighting
    last = *mixing[:3], out[:0] if residual is None else padded(residual, out.dtype, WIDE)
    chunks = even_chunks(rows.count, _GRAIN // cost + ROWS)
    run(_convolve, chunks, *pairs, features, basis, last, out)
    return mixing.cut(out)


@kernel
def _convolve(
    geometry: tuple, order: Array, longest: int, weighting: tuple[Array, float], features: Array,
    basis: Array, last: tuple, out: Array, first: int, stop: int,
) -> None:  # fmt: skip
    (weights, stretch), (panels, bias, floor, residual) = weighting, last
    groups, channels = basis.shape[1] // WIDE, features.shape[1]
    room = ((ROWS + 1) * longest // WIDE + 2) * WIDE
    table, sources = aligned_zeros(_FIELDS * room).reshape(_FIELDS, room), np.empty(room, np.uint32)
    bases, ends = aligned_zeros(room * WIDE), np.zeros(ROWS + 1, np.uint64)
    # [channels, groups, rows, 16], so that the product finds all its factors at fixed distances.
    sums, products = aligned_zeros(channels * groups * STEP), aligned_zeros(len(panels) * STEP)
    zero, shares = load_wide(products, 0), np.ones(ROWS, np.float32)
    for top in range(first, stop, ROWS):
        used, most = min(ROWS, stop - top), 0
        for slot in range(used):
            fetch_lists(geometry, order, top + slot, weights)
            row = order[top + slot]
            fetch_row(out, row)
            ends[slot + 1] = _gather(geometry, row, weights, features, table, sources, ends[slot])
            length = np.int64(ends[slot + 1] - ends[slot]).item()
            most = max(most, length)
            if len(weights) == 0:
                shares[slot] = np.float32(1) / np.float32(max(length, 1))
        if stretch:
            _weigh_by_density(table, np.int64(ends[used]), most, stretch, zero)
            _invert_totals(table, ends, used, shares)
        for group in range(groups):
            _evaluate(table, ends[used], basis, group * WIDE, bases)
            for slot in range(used):
                pairs, channel = (ends[slot], ends[slot + 1]), 0
                while channel < channels:
                    place = (channel * groups + group) * STEP + slot * WIDE
                    if channel + _MOST_CHANNELS <= channels:
                        many = repeated(zero, _MOST_CHANNELS)
                        many = _project(bases, features, channel, sources, pairs, many)
                        store_all(sums, place, groups * STEP, many)
                        channel += _MOST_CHANNELS
                    else:
                        fewest = repeated(zero, _FEWEST_CHANNELS)
                        fewest = _project(bases, features, channel, sources, pairs, fewest)
                        store_all(sums, place, groups * STEP, fewest)
                        channel += _FEWEST_CHANNELS
        mix(sums, panels, zero, products)
        for slot in range(used):
            for panel in range(len(panels)):
                value = load_wide(products, panel * STEP + slot * WIDE)
                value = fma(value, shares[slot], load_wide(bias, panel * WIDE))
                value = where_less(value, floor, floor, value)
                where = order[top + slot], panel * WIDE
                store(out, where, value + load_wide(residual, where) if len(residual) else value)


@borrowing
def _gather(
    geometry: tuple,
    row: int,
    weights: Array,
    features: Array,
    table: Array,
    sources: Array,
    at: int,
) -> np.uint64:
    """Appends the row's pairs, and returns their end."""
    splits, indices, points, centres, batch, radii, sign = geometry
    scale = sign / radii[batch[row]] if len(batch) else 0.0
    x, y, z = centres[row, 0], centres[row, 1], centres[row, 2]
    start, stop, place = np.uint64(splits[row]), np.uint64(splits[row + 1]), np.uint64(at)
    following = np.float32(np.int64(stop - start))
    for pair in range(start, stop):
        point = sources[place] = np.uint32(indices[pair])
        prefetch(features, (point, 0))
        prefetch(features, (point, WIDE))
        if len(batch) == 0:
            scale = sign / radii[point]
        table[_X, place] = (points[point, 0] - x) * scale
        table[_Y, place] = (points[point, 1] - y) * scale
        table[_Z, place] = (points[point, 2] - z) * scale
        table[_WEIGHT, place] = weights[pair] if len(weights) else np.float32(1)
        table[_FOLLOWING, place] = following = following - np.float32(1)
        place += np.uint64(1)
    return place


@borrowing
def _weigh_by_density(table: Array, pairs: int, longest: int, stretch: float, zero: Vector) -> None:
    """Lanes hold consecutive pairs, of any rows. Each meets those that follow in its row."""
    # The weights, which start as a pair's own term of 1, gather the terms of later pairs.
    store(table, (_FOLLOWING, pairs), zero)
    for at in range(0, pairs, WIDE):
        store(table, (_EARLIER, at), zero)
    for step in range(1, longest):
        for at in range(0, pairs - step, WIDE):
            x = load_wide(table, (_X, at)) - load_wide(table, (_X, at + step))
            y = load_wide(table, (_Y, at)) - load_wide(table, (_Y, at + step))
            z = load_wide(table, (_Z, at)) - load_wide(table, (_Z, at + step))
            term = exp2(fma(z, z, fma(y, y, x * x)) * -(stretch**2))
            term = where_less(load_wide(table, (_FOLLOWING, at)), step, 0, term)
            store(table, (_WEIGHT, at), load_wide(table, (_WEIGHT, at)) + term)
            store(table, (_EARLIER, at + step), load_wide(table, (_EARLIER, at + step)) + term)
    for at in range(0, pairs, WIDE):
        both = load_wide(table, (_WEIGHT, at)) + load_wide(table, (_EARLIER, at))
        store(table, (_WEIGHT, at), 1 / both)


@borrowing
def _invert_totals(table: Array, ends: Array, used: int, shares: Array) -> None:
    for slot in range(used):
        total = np.float32(0)
        for pair in range(ends[slot], ends[slot + 1]):
            total += table[_WEIGHT, pair]
        shares[slot] = np.float32(1) / total if total else np.float32(0)


@borrowing
def _evaluate(table: Array, pairs: int, basis: Array, column: int, bases: Array) -> None:
    x, y = load_wide(basis, (0, column)), load_wide(basis, (1, column))
    z = load_wide(basis, (2, column))
    if len(basis) == 3:
        for pair in range(pairs):
            along = x - table[_X, pair], y - table[_Y, pair], z - table[_Z, pair]
            store(bases, pair * np.uint64(WIDE), influence(along)[0] * table[_WEIGHT, pair])
        return
    # Short loops, of which the processor overlaps many turns.
    shift = load_wide(basis, (3, column))
    for pair in range(pairs):
        value = fma(table[_Y, pair], y, fma(table[_X, pair], x, shift))
        store(bases, pair * np.uint64(WIDE), fma(table[_Z, pair], z, value))
    for pair in range(pairs):
        place = pair * np.uint64(WIDE)
        store(bases, place, _gelu(load_wide(bases, place)) * table[_WEIGHT, pair])


@helper
def _gelu(x: Vector) -> Vector:
    size = absolute(x)
    size = where_less(size, FARTHEST, size, FARTHEST)
    exponent = fma(size, LOG_TAIL_POLYNOMIAL[0], LOG_TAIL_POLYNOMIAL[1])
    for power in range(2, len(LOG_TAIL_POLYNOMIAL)):
        exponent = fma(size, exponent, LOG_TAIL_POLYNOMIAL[power])
    return fma(size * -1, exp2(exponent), where_less(x, 0, 0, x))


@borrowing
def _project(
    bases: Array, features: Array, channel: int, sources: Array, pairs: tuple, sums: tuple
) -> tuple:
    """Some channels by 16 bases of one row."""
    for pair in range(pairs[0], pairs[1]):
        values = load_wide(bases, pair * np.uint64(WIDE))
        sums = add_multiples(features, (sources[pair], channel), 1, (values,), sums)
    return sums
