"""Numba building blocks for the convolutions. A tile holds one row of values per pair.

Lanes are always eight outputs. Inputs are broadcast from the tile one by one, so each step is a
load and a fused multiply-add on a matrix that stays in registers.
"""

import numpy as np

from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.runtime.cpu import Array, as_array, balanced_chunks, helper
from pointcarlo.ops.runtime.simd import Vector, fma, load, prefetch, splat, store, total, zeros

_LINE = 16  # four-byte values in a cache line

Eight = tuple[Vector, Vector, Vector, Vector, Vector, Vector, Vector, Vector]
Four = tuple[Vector, Vector, Vector, Vector]


def row_chunks(rows: Rows, first: int, stop: int, grain: int) -> list[int]:
    """Chunks of the visits from `first` to `stop`, each of at least `grain` pairs."""
    splits = as_array(rows.visited_splits)[first : stop + 1]
    return [first + bound for bound in balanced_chunks(splits - splits[0], grain)]


@helper
def fetch_lists(geometry: tuple, order: Array, visit: int, per_pair: Array) -> None:
    """Rows are visited out of their order in memory, so ask early for those that come next."""
    splits, indices, _, centres, batch, _, _ = geometry
    if visit + 8 < len(order):
        row = order[visit + 8]
        prefetch(splits, row)
        prefetch(centres, (row, 0))
        prefetch(batch, row)
        start = splits[order[visit + 4]]
        for pair in range(start, start + 4 * _LINE, _LINE):
            prefetch(indices, pair)
            prefetch(per_pair, pair)


@helper
def fetch_row(matrix: Array, row: int) -> None:
    for column in range(0, matrix.shape[1], _LINE):
        prefetch(matrix, (row, column))


@helper
def fetch_ahead(geometry: tuple, order: Array, visit: int, weights: Array, features: Array) -> None:
    """The lists, and the next row's neighbours."""
    fetch_lists(geometry, order, visit, weights)
    if visit + 1 < len(order):
        splits, indices, points = geometry[:3]
        row = order[visit + 1]
        for pair in range(np.uint64(splits[row]), np.uint64(splits[row + 1])):
            prefetch(points, (indices[pair], 0))
            fetch_row(features, indices[pair])


@helper
def fill_offsets(geometry: tuple, row: int, offsets: Array, at: int) -> tuple[int, int]:
    """Writes the row's offsets, in radii, from `at` on, and returns its start and length."""
    splits, indices, points, centres, batch, radii, sign = geometry
    start, length = splits[row], splits[row + 1] - splits[row]
    scale = sign / radii[batch[row]] if len(batch) else 0.0
    x, y, z = centres[row, 0], centres[row, 1], centres[row, 2]
    for pair in range(np.uint64(length)):  # unsigned, so that no index is tested for its sign
        place, point = np.uint64(at) + pair, np.uint32(indices[np.uint64(start) + pair])
        if len(batch) == 0:
            scale = sign / radii[point]
        offsets[place, 0] = (points[point, 0] - x) * scale
        offsets[place, 1] = (points[point, 1] - y) * scale
        offsets[place, 2] = (points[point, 2] - z) * scale
    return start, length


@helper
def four_rows(matrix: Array, row: int, column: int) -> Four:
    return (
        load(matrix, (row, column)),
        load(matrix, (row + 1, column)),
        load(matrix, (row + 2, column)),
        load(matrix, (row + 3, column)),
    )


@helper
def eight_rows(matrix: Array, row: int, column: int) -> Eight:
    return four_rows(matrix, row, column) + four_rows(matrix, row + 4, column)


@helper
def store_rows(matrix: Array, row: int, column: int, vectors: tuple) -> None:
    for step in range(len(vectors)):
        store(matrix, (row + step, column), vectors[step])


@helper
def add_rows(matrix: Array, row: int, column: int, vectors: tuple) -> None:
    for step in range(len(vectors)):
        store(matrix, (row + step, column), load(matrix, (row + step, column)) + vectors[step])


@helper
def four_zeros(like: Array) -> Four:
    return zeros(like), zeros(like), zeros(like), zeros(like)


@helper
def eight_zeros(like: Array) -> Eight:
    return four_zeros(like) + four_zeros(like)


@helper
def embed(offsets: Array, pair: int, layer: Four) -> Vector:
    """An affine map of an offset: three rows of weights, then the bias."""
    out = fma(splat(offsets, (pair, 0)), layer[0], layer[3])
    out = fma(splat(offsets, (pair, 1)), layer[1], out)
    return fma(splat(offsets, (pair, 2)), layer[2], out)


@helper
def add_embed_gradient(sums: Four, offsets: Array, pair: int, grad: Vector) -> Four:
    return (
        fma(splat(offsets, (pair, 0)), grad, sums[0]),
        fma(splat(offsets, (pair, 1)), grad, sums[1]),
        fma(splat(offsets, (pair, 2)), grad, sums[2]),
        grad + sums[3],
    )


@helper
def add_pair_gradients(
    pair_grads: Array, pair: int, along: tuple, grad: Vector, terms: Vector
) -> None:
    """`grad` is that of lanes which change by `along[axis]` with the offset, as `embed`'s do."""
    for axis in range(3):
        pair_grads[pair, axis] += total(grad * along[axis])
    pair_grads[pair, 3] += total(terms)


@helper
def add_product(start: Vector, tile: Array, row: int, column: int, matrix: Eight) -> Vector:
    """`start + tile[row, column:column + 8] @ matrix`, in two chains to shorten the latency."""
    even = fma(splat(tile, (row, column)), matrix[0], start)
    odd = splat(tile, (row, column + 1)) * matrix[1]
    even = fma(splat(tile, (row, column + 2)), matrix[2], even)
    odd = fma(splat(tile, (row, column + 3)), matrix[3], odd)
    even = fma(splat(tile, (row, column + 4)), matrix[4], even)
    odd = fma(splat(tile, (row, column + 5)), matrix[5], odd)
    even = fma(splat(tile, (row, column + 6)), matrix[6], even)
    odd = fma(splat(tile, (row, column + 7)), matrix[7], odd)
    return even + odd


@helper
def add_outer(sums: Eight, tile: Array, row: int, column: int, vector: Vector) -> Eight:
    """`sums + outer(tile[row, column:column + 8], vector)`."""
    return (
        fma(splat(tile, (row, column)), vector, sums[0]),
        fma(splat(tile, (row, column + 1)), vector, sums[1]),
        fma(splat(tile, (row, column + 2)), vector, sums[2]),
        fma(splat(tile, (row, column + 3)), vector, sums[3]),
        fma(splat(tile, (row, column + 4)), vector, sums[4]),
        fma(splat(tile, (row, column + 5)), vector, sums[5]),
        fma(splat(tile, (row, column + 6)), vector, sums[6]),
        fma(splat(tile, (row, column + 7)), vector, sums[7]),
    )
