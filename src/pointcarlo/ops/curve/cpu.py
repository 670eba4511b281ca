"""The curve's keys, and the tree of boxes over a stretch of the sorted points.

The tree is a binary heap: node 1 is the root, and node i has the children 2i and 2i + 1.
"""

import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops.curve import reference
from pointcarlo.ops.curve.hilbert import STEPS
from pointcarlo.ops.runtime.cpu import Array, empty, even_chunks, helper, kernel, run
from pointcarlo.ops.runtime.simd import Vector, where_less

_GRAIN = 2**14
_STEPS = np.array(STEPS, np.uint8)
NO_ROW = np.iinfo(np.int32).max

assume_sorted = reference.assume_sorted


def gather_columns(points: Tensor, order: Tensor, count: int) -> tuple[Tensor, Tensor]:
    coordinates, rows = empty((points.shape[1], count), points.dtype), empty(count, torch.int32)
    run(_gather_columns, even_chunks(count, _GRAIN), points, order, coordinates, rows)
    return coordinates, rows


@kernel
def _gather_columns(
    points: Array, order: Array, coordinates: Array, rows: Array, first: int, stop: int
) -> None:
    for place in range(first, stop):
        rows[place] = row = order[min(place, len(order) - 1)]
        for column in range(points.shape[1]):
            coordinates[column, place] = points[row, column]


def curve_keys(points: Tensor, batch: Tensor, corners: Tensor, sides: Tensor, depth: int) -> Tensor:
    keys = empty(len(points), torch.int64)
    run(_curve_keys, even_chunks(len(keys), _GRAIN), points, batch, corners, sides, depth, keys)
    return keys


@kernel
def _curve_keys(
    points: Array, batch: Array, corners: Array, sides: Array, depth: int, keys: Array,
    first: int, stop: int,
) -> None:  # fmt: skip
    for point in range(first, stop):
        key = cloud = batch[point]
        scale, octants, state = (1 << depth) / sides[cloud], 0, 0
        for axis in range(3):
            position = (points[point, axis] - corners[cloud, axis]) * scale
            cell = int(min(position, (1 << depth) - 1)) if position > 0 else 0
            octants = octants << 1 | _spread(cell)
        for level in range(depth):
            step = _STEPS[np.uint8(state | octants >> 3 * (depth - 1 - level) & 7)]
            key, state = key << 3 | step & 7, step & ~7
        keys[point] = key


@helper
def _spread(cell: int) -> int:
    """Moves bit i of 16 to bit 3i."""
    cell = (cell | cell << 16) & 0x0000FF0000FF
    cell = (cell | cell << 8) & 0x00F00F00F00F
    cell = (cell | cell << 4) & 0x0C30C30C30C3
    return (cell | cell << 2) & 0x249249249249


@kernel
def build_tree(
    coordinates: Array, rows: Array, start: int, stop: int, leaf_size: int
) -> tuple[Array, Array, Array]:
    """Each node's [3, nodes] lower and upper corners, and its least row. Half are leaves."""
    leaves = 4  # so that the nodes fill a vector
    while leaves * leaf_size < stop - start:
        leaves *= 2
    lower = np.empty((3, 2 * leaves), coordinates.dtype)
    upper, least = np.empty_like(lower), np.empty(2 * leaves, np.int32)
    for leaf in range(leaves):
        first = start + leaf * leaf_size
        places, row = range(first, min(first + leaf_size, stop)), NO_ROW
        for axis in range(3):
            low, high = np.inf, -np.inf
            for place in places:
                low, high = min(low, coordinates[axis, place]), max(high, coordinates[axis, place])
            lower[axis, leaves + leaf], upper[axis, leaves + leaf] = low, high
        for place in places:
            row = min(row, rows[place])
        least[leaves + leaf] = row
    for node in range(leaves - 1, 0, -1):
        for axis in range(3):
            lower[axis, node] = min(lower[axis, 2 * node], lower[axis, 2 * node + 1])
            upper[axis, node] = max(upper[axis, 2 * node], upper[axis, 2 * node + 1])
        least[node] = min(least[2 * node], least[2 * node + 1])
    return lower, upper, least


@helper
def box_gap(lower: Vector, upper: Vector, centre: Vector) -> Vector:
    """Along one axis. No point in the box is nearer, even by rounding."""
    inside = where_less(centre, lower, lower, centre)
    return where_less(upper, inside, upper, inside) - centre
