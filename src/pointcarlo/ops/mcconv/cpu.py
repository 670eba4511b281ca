"""Lanes hold a block's eight units. Each layer sweeps a whole row with its weights in registers."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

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
    fetch_row,
    fill_offsets,
    four_rows,
    four_zeros,
    row_chunks,
)
from pointcarlo.ops.runtime.cpu import Array, empty, helper, kernel, run
from pointcarlo.ops.runtime.simd import LANES, Vector, fma, load, splat, store, where_less, zeros

# The packed parameters are one matrix with a column per unit. These rows start its sections; a
# layer's weights have a row per input, and its bias follows them.
_W1, _W2, _B2, _W3, _B3 = 0, 4, 12, 13, 21
CHANNEL_MULTIPLE = LANES
_GRAIN = 2**16  # pairs times blocks


def forward(
    rows: Rows, weights: Tensor, features: Tensor, mlp: Sequence[Tensor], dtype: torch.dtype
) -> Tensor:
    out = empty((rows.count, features.shape[1]), features.dtype)
    pairs = rows.geometry, rows.order, rows.longest, weights
    run(_forward, _chunks(rows, mlp), *pairs, features, _pack(mlp), out)
    return out.to(dtype)


def backward(
    rows: Rows,
    weights: Tensor,
    features: Tensor,
    grad_out: Tensor,
    mlp: Sequence[Tensor],
    dtype: torch.dtype,
) -> tuple[Tensor, ...]:
    grad_features = empty(features.shape, features.dtype)
    pairs = rows.geometry, rows.order, rows.longest, weights
    tensors = features, grad_out, _pack(mlp), _pack_reverse(mlp), grad_features
    parts = run(_backward, _chunks(rows, mlp), *pairs, *tensors)
    packed = torch.from_numpy(np.sum(parts, axis=0)).T.unflatten(0, (-1, LANES))
    w1, b1, w2, b2, w3, b3 = packed.split([3, 1, LANES, 1, LANES, 1], dim=2)
    return grad_features.to(dtype), w1, b1[..., 0], w2, b2[..., 0], w3, b3[..., 0]


def pair_gradients(rows: Rows, features: Tensor, grad_out: Tensor, mlp: Sequence[Tensor]) -> Tensor:
    pair_grads = features.new_zeros(len(rows.indices), 4)
    tensors = features, grad_out, _pack(mlp), _pack_reverse(mlp), pair_grads
    run(_pair_gradients, _chunks(rows, mlp), rows.geometry, rows.order, rows.longest, *tensors)
    return pair_grads


def _pack_reverse(mlp: Sequence[Tensor]) -> Tensor:
    """w2 and w3 with a row per output."""
    return torch.cat([mlp[2], mlp[4]], dim=1).transpose(0, 1).flatten(1).contiguous()


def _pack(mlp: Sequence[Tensor]) -> Tensor:
    return torch.cat([torch.atleast_3d(part) for part in mlp], dim=2).flatten(0, 1).T.contiguous()


def _chunks(rows: Rows, mlp: Sequence[Tensor]) -> list[int]:
    return row_chunks(rows, 0, rows.count, _GRAIN // len(mlp[0]) + 1)


@kernel
def _forward(
    geometry: tuple, order: Array, longest: int, weights: Array,
    features: Array, packed: Array, out: Array, first: int, stop: int,
) -> None:  # fmt: skip
    indices = geometry[1]
    offsets = np.empty((longest, 4), out.dtype)
    hidden1, hidden2 = np.empty((longest, LANES), out.dtype), np.empty((longest, LANES), out.dtype)
    for visit in range(first, stop):
        row = order[visit]
        fetch_ahead(geometry, order, visit, weights, features)
        fetch_row(out, row)
        start, length = fill_offsets(geometry, row, offsets, 0)
        for block in range(0, out.shape[1], LANES):
            _hidden_layers(offsets, length, packed, block, hidden1, hidden2)
            w3, b3 = eight_rows(packed, _W3, block), load(packed, (_B3, block))
            running = zeros(out)
            for pair in range(length):
                weighted = splat(weights, start + pair) * load(
                    features, (indices[np.uint64(start + pair)], block)
                )
                running = fma(weighted, add_product(b3, hidden2, pair, 0, w3), running)
            store(out, (row, block), running)


@kernel
def _backward(
    geometry: tuple, order: Array, longest: int, weights: Array, features: Array, grad_out: Array,
    packed: Array, reverse: Array, grad_features: Array, first: int, stop: int,
) -> Array:  # fmt: skip
    """Returns this chunk's packed gradients."""
    indices, dtype = geometry[1], packed.dtype
    offsets = np.empty((longest, 4), dtype)
    hidden1, hidden2 = np.empty((longest, LANES), dtype), np.empty((longest, LANES), dtype)
    grad3, grad2 = np.empty((longest, LANES), dtype), np.empty((longest, LANES), dtype)
    grads = np.zeros(packed.shape, dtype)
    for visit in range(first, stop):
        row = order[visit]
        fetch_ahead(geometry, order, visit, weights, grad_out)
        fetch_row(features, row)
        fetch_row(grad_features, row)
        start, length = fill_offsets(geometry, row, offsets, 0)
        for block in range(0, features.shape[1], LANES):
            _hidden_layers(offsets, length, packed, block, hidden1, hidden2)
            w3, b3 = eight_rows(packed, _W3, block), load(packed, (_B3, block))
            feature, running = load(features, (row, block)), zeros(packed)
            for pair in range(length):
                weighted = splat(weights, start + pair) * load(
                    grad_out, (indices[np.uint64(start + pair)], block)
                )
                running = fma(weighted, add_product(b3, hidden2, pair, 0, w3), running)
                store(grad3, (pair, 0), weighted * feature)
            store(grad_features, (row, block), running)

            _add_layer_gradient(grads, _W3, block, hidden2, grad3, length)
            w3 = eight_rows(reverse, LANES, block)
            for pair in range(length):
                store(grad2, (pair, 0), _through_relu(grad3, pair, w3, hidden2))
            _add_layer_gradient(grads, _W2, block, hidden1, grad2, length)
            w2, sums = eight_rows(reverse, 0, block), four_zeros(packed)
            for pair in range(length):
                grad1 = _through_relu(grad2, pair, w2, hidden1)
                sums = add_embed_gradient(sums, offsets, pair, grad1)
            add_rows(grads, _W1, block, sums)
    return grads


@kernel
def _pair_gradients(
    geometry: tuple, order: Array, longest: int, features: Array, grad_out: Array, packed: Array,
    reverse: Array, pair_grads: Array, first: int, stop: int,
) -> None:  # fmt: skip
    indices, dtype = geometry[1], packed.dtype
    offsets = np.empty((longest, 4), dtype)
    hidden1, hidden2 = np.empty((longest, LANES), dtype), np.empty((longest, LANES), dtype)
    grad3, grad2 = np.empty((longest, LANES), dtype), np.empty((longest, LANES), dtype)
    for visit in range(first, stop):
        row = order[visit]
        fetch_ahead(geometry, order, visit, indices, features)
        start, length = fill_offsets(geometry, row, offsets, 0)
        for block in range(0, features.shape[1], LANES):
            _hidden_layers(offsets, length, packed, block, hidden1, hidden2)
            w3, grad = eight_rows(reverse, LANES, block), load(grad_out, (row, block))
            for pair in range(length):
                point = indices[np.uint64(start + pair)]
                store(grad3, (pair, 0), grad * load(features, (point, block)))
            for pair in range(length):
                store(grad2, (pair, 0), _through_relu(grad3, pair, w3, hidden2))
            w2, layer1 = eight_rows(reverse, 0, block), four_rows(packed, _W1, block)
            b3 = load(packed, (_B3, block))
            for pair in range(length):
                # The kernels are linear in hidden2, and grad2 is already masked as it is.
                terms = load(grad2, (pair, 0)) * load(hidden2, (pair, 0))
                terms = fma(load(grad3, (pair, 0)), b3, terms)
                grad1 = _through_relu(grad2, pair, w2, hidden1)
                add_pair_gradients(pair_grads, start + pair, layer1, grad1, terms)


@helper
def _hidden_layers(
    offsets: Array, length: int, packed: Array, block: int, hidden1: Array, hidden2: Array
) -> None:
    layer1 = four_rows(packed, _W1, block)
    for pair in range(length):
        store(hidden1, (pair, 0), _relu(embed(offsets, pair, layer1)))
    w2, b2 = eight_rows(packed, _W2, block), load(packed, (_B2, block))
    for pair in range(length):
        store(hidden2, (pair, 0), _relu(add_product(b2, hidden1, pair, 0, w2)))


@helper
def _relu(x: Vector) -> Vector:
    return where_less(x, 0, 0, x)


@helper
def _through_relu(grad: Array, pair: int, matrix: tuple, hidden: Array) -> Vector:
    """A layer's output gradient, taken back through its weights and the ReLU before them."""
    product = add_product(zeros(grad), grad, pair, 0, matrix)
    return where_less(0, load(hidden, (pair, 0)), product, 0)


@helper
def _add_layer_gradient(
    grads: Array, section: int, block: int, inputs: Array, grad: Array, length: int
) -> None:
    matrix, bias = eight_zeros(grads), zeros(grads)
    for pair in range(length):
        vector = load(grad, (pair, 0))
        matrix, bias = add_outer(matrix, inputs, pair, 0, vector), bias + vector
    add_rows(grads, section, block, matrix)
    add_rows(grads, section + LANES, block, (bias,))
