"""Lanes hold eight bases. Eight channels at a time are summed over a whole row in registers."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops.basisconv import reference
from pointcarlo.ops.basisconv.gelu import BELL_EXPONENT, BELL_PEAK, T_SCALE, TAIL_POLYNOMIAL
from pointcarlo.ops.basisconv.kernel_points import REACH
from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.conv.tiles import (
    add_embed_gradient,
    add_outer,
    add_pair_gradients,
    add_product,
    add_rows,
    eight_rows,
    eight_zeros,
    embed,
    fetch_ahead,
    fill_offsets,
    four_rows,
    four_zeros,
    row_chunks,
    store_rows,
)
from pointcarlo.ops.runtime.cpu import Array, helper, kernel, run
from pointcarlo.ops.runtime.simd import (
    LANES,
    Vector,
    exp2,
    fma,
    load,
    splat,
    sqrt,
    store,
    where_less,
    zeros,
)

CHANNEL_MULTIPLE = LANES
BASES_LAST = True
SLAB_BYTES = 24 * 2**20  # within a last-level cache, and what the allocator reuses without faults
_GRAIN = 2**23  # multiply-adds

take_rows, put_rows = reference.take_rows, reference.put_rows


def project(
    rows: Rows, weights: Tensor, features: Tensor, basis: Tensor, visits: slice | None, slab: Tensor
) -> None:
    _launch(_project, rows, basis, visits, slab, weights, features, False)


def project_back(
    rows: Rows, weights: Tensor, grad_out: Tensor, basis: Tensor, visits: slice | None, slab: Tensor
) -> Tensor:
    parts = _launch(_project, rows, basis, visits, slab, weights, grad_out, True)
    return torch.from_numpy(np.sum(parts, axis=0))


def add_gradients(
    rows: Rows,
    features: Tensor,
    basis: Tensor,
    visits: slice | None,
    slab: Tensor,
    pair_grads: Tensor,
) -> None:
    _launch(_add_gradients, rows, basis, visits, slab, features, pair_grads)


def _launch(
    function: Callable, rows: Rows, basis: Tensor, visits: slice | None, slab: Tensor, *rest: object
) -> list[Array]:
    first, stop = (0, rows.count) if visits is None else (visits.start, visits.stop)
    chunks = row_chunks(rows, first, stop, _GRAIN // (slab.shape[1] + 256) + 1)
    pairs, sums = (rows.geometry, rows.order, rows.longest), slab.view(-1, basis.shape[1])
    return run(function, chunks, *pairs, basis, sums, visits is None, first, *rest)


@kernel
def _project(
    geometry: tuple, order: Array, longest: int, basis: Array, slab: Array, in_row_order: bool,
    slab_start: int, weights: Array, features: Array, backward: bool, first: int, stop: int,
) -> Array:  # fmt: skip
    indices, dtype, channels = geometry[1], slab.dtype, features.shape[1]
    offsets = np.empty((longest, 4), dtype)
    bases, derivatives = np.empty((longest, LANES), dtype), np.empty((longest, LANES), dtype)
    grad_bases, grad_basis = np.empty((longest, LANES), dtype), np.zeros(basis.shape, dtype)
    for visit in range(first, stop):
        row = order[visit]
        fetch_ahead(geometry, order, visit, weights, features)
        start, length = fill_offsets(geometry, row, offsets)
        top = (row if in_row_order else visit - slab_start) * channels
        for column in range(0, basis.shape[1], LANES):
            if len(basis) == 3:
                for pair in range(length):
                    value = _influence(_towards(offsets, pair, basis, column))[0]
                    store(bases, (pair, 0), value * splat(weights, start + pair))
            else:
                layer = four_rows(basis, 0, column)
                for pair in range(length):
                    store(bases, (pair, 0), embed(offsets, pair, layer))
                for pair in range(length):
                    value, derivative = _gelu(bases, pair)
                    store(bases, (pair, 0), value * splat(weights, start + pair))
                    if backward:
                        store(derivatives, (pair, 0), derivative * splat(weights, start + pair))
                        store(grad_bases, (pair, 0), zeros(slab))

            for channel in range(0, channels, LANES):
                if backward:
                    grads = eight_rows(slab, top + channel, column)
                    _add_basis_grads(grad_bases, grads, features, channel, indices, start, length)
                sums = eight_zeros(slab)
                for pair in range(length):
                    point = indices[np.uint64(start + pair)]
                    sums = add_outer(sums, features, point, channel, load(bases, (pair, 0)))
                store_rows(slab, top + channel, column, sums)

            if backward:
                grad_layer = four_zeros(slab)
                for pair in range(length):
                    grad = load(grad_bases, (pair, 0)) * load(derivatives, (pair, 0))
                    grad_layer = add_embed_gradient(grad_layer, offsets, pair, grad)
                add_rows(grad_basis, 0, column, grad_layer)
    return grad_basis


@kernel
def _add_gradients(
    geometry: tuple, order: Array, longest: int, basis: Array, slab: Array, in_row_order: bool,
    slab_start: int, features: Array, pair_grads: Array, first: int, stop: int,
) -> None:  # fmt: skip
    indices, dtype, channels = geometry[1], slab.dtype, features.shape[1]
    offsets = np.empty((longest, 4), dtype)
    bases, grad_bases = np.empty((longest, LANES), dtype), np.empty((longest, LANES), dtype)
    for visit in range(first, stop):
        row = order[visit]
        fetch_ahead(geometry, order, visit, indices, features)
        start, length = fill_offsets(geometry, row, offsets)
        top = (row if in_row_order else visit - slab_start) * channels
        for column in range(0, basis.shape[1], LANES):
            for pair in range(length):
                store(grad_bases, (pair, 0), zeros(slab))
            for channel in range(0, channels, LANES):
                grads = eight_rows(slab, top + channel, column)
                _add_basis_grads(grad_bases, grads, features, channel, indices, start, length)
            for pair in range(length):
                if len(basis) == 3:
                    along = _towards(offsets, pair, basis, column)
                    value, derivative = _influence(along)
                else:
                    layer = four_rows(basis, 0, column)
                    store(bases, (pair, 0), embed(offsets, pair, layer))
                    along, (value, derivative) = layer[:3], _gelu(bases, pair)
                grad = load(grad_bases, (pair, 0))
                add_pair_gradients(pair_grads, start + pair, along, grad * derivative, grad * value)


@helper
def _add_basis_grads(
    grad_bases: Array, grads: tuple, features: Array, channel: int, indices: Array, start: int,
    length: int,
) -> None:  # fmt: skip
    for pair in range(length):
        point, running = indices[np.uint64(start + pair)], load(grad_bases, (pair, 0))
        store(grad_bases, (pair, 0), add_product(running, features, point, channel, grads))


@helper
def _towards(offsets: Array, pair: int, points: Array, column: int) -> tuple:
    """From a pair's offset to eight kernel points."""
    return (
        load(points, (0, column)) - splat(offsets, (pair, 0)),
        load(points, (1, column)) - splat(offsets, (pair, 1)),
        load(points, (2, column)) - splat(offsets, (pair, 2)),
    )


@helper
def _influence(towards: tuple) -> tuple[Vector, Vector]:
    """The value, and the factor that makes `towards` its gradient."""
    x, y, z = towards
    distance = sqrt(fma(z, z, fma(y, y, x * x)))
    value = fma(distance, -1 / REACH, 1)
    factor = where_less(0, distance, (1 / REACH) / distance, 0)
    return where_less(value, 0, 0, value), where_less(0, value, factor, 0)


@helper
def _gelu(tile: Array, pair: int) -> tuple[Vector, Vector]:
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
