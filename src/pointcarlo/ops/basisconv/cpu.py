"""Lanes hold eight bases. Eight channels at a time are summed over a whole row in registers."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops.basisconv import cpu_fused, reference
from pointcarlo.ops.basisconv.cpu_basis import gelu, influence, towards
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
    load,
    splat,
    store,
    zeros,
)

CHANNEL_MULTIPLE = LANES
BASES_LAST = True
SLAB_BYTES = 24 * 2**20  # within a last-level cache, and what the allocator reuses without faults
FUSED_BYTES = 2**19  # within a core's own cache
_GRAIN = 2**23  # multiply-adds

take_rows = reference.take_rows
mix, unmix, mixing_gradient = reference.mix, reference.unmix, reference.mixing_gradient
project_and_mix = cpu_fused.project_and_mix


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
        start, length = fill_offsets(geometry, row, offsets, 0)
        top = (row if in_row_order else visit - slab_start) * channels
        for column in range(0, basis.shape[1], LANES):
            if len(basis) == 3:
                for pair in range(length):
                    value = influence(towards(offsets, pair, basis, column))[0]
                    store(bases, (pair, 0), value * splat(weights, start + pair))
            else:
                layer = four_rows(basis, 0, column)
                for pair in range(length):
                    store(bases, (pair, 0), embed(offsets, pair, layer))
                for pair in range(length):
                    value, derivative = gelu(bases, pair)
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
        start, length = fill_offsets(geometry, row, offsets, 0)
        top = (row if in_row_order else visit - slab_start) * channels
        for column in range(0, basis.shape[1], LANES):
            for pair in range(length):
                store(grad_bases, (pair, 0), zeros(slab))
            for channel in range(0, channels, LANES):
                grads = eight_rows(slab, top + channel, column)
                _add_basis_grads(grad_bases, grads, features, channel, indices, start, length)
            for pair in range(length):
                if len(basis) == 3:
                    along = towards(offsets, pair, basis, column)
                    value, derivative = influence(along)
                else:
                    layer = four_rows(basis, 0, column)
                    store(bases, (pair, 0), embed(offsets, pair, layer))
                    along, (value, derivative) = layer[:3], gelu(bases, pair)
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
