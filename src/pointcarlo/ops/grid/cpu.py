import math

import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops.grid.keys import FARTHEST_CELL, RUNS, KeyLayout, SortedPoints
from pointcarlo.ops.runtime.cpu import (
    Array,
    as_array,
    empty,
    even_chunks,
    fine_chunks,
    helper,
    kernel,
    run,
)
from pointcarlo.ops.runtime.simd import prefetch

_GRAIN = 2**16
_WIDEST_DIGIT = 12  # the write positions of more buckets would not stay in the L2 cache
_END = np.iinfo(np.int64).max

Bits = tuple[int, int, int]


def sort_points(points: Tensor, batch: Tensor, layout: KeyLayout) -> SortedPoints:
    count, chunks = len(points), fine_chunks(len(points), _GRAIN)
    keys, coordinates = empty(count, torch.int64), empty((3, count), points.dtype)
    sizes = layout.radii * layout.margin
    corners = (layout.corners / sizes[:, None]).floor().clamp(-FARTHEST_CELL, FARTHEST_CELL).long()
    run(_cell_keys, chunks, points, batch, sizes, corners, layout.bits, keys)
    keys, order = sort_keys(keys, layout.key_bits)
    run(_gather, chunks, points, order, coordinates)
    return SortedPoints(keys, order, coordinates, layout)


@kernel
def _cell_keys(
    points: Array, batch: Array, sizes: Array, corners: Array, bits: Bits, keys: Array,
    first: int, stop: int,
) -> None:  # fmt: skip
    for point in range(first, stop):
        key = cloud = batch[point]
        for axis in range(3):
            position = max(-FARTHEST_CELL, min(FARTHEST_CELL, points[point, axis] / sizes[cloud]))
            cell = math.floor(position) - corners[cloud, axis]
            last = (1 << bits[axis]) - 1
            key = key << bits[axis] | (cell & last if axis < 2 else max(0, min(cell, last)))
        keys[point] = key


def sort_keys(keys: Tensor, key_bits: int) -> tuple[Tensor, Tensor]:
    """A radix sort, least significant digit first. Each chunk counts, then moves, its own keys."""
    count = len(keys)
    passes = max(math.ceil(key_bits / min(_WIDEST_DIGIT, max(count.bit_length(), 4))), 1)
    width = math.ceil(key_bits / passes)
    chunks = even_chunks(count, 2 * _GRAIN)
    order = torch.arange(count, dtype=torch.int32)
    for shift in range(0, max(key_bits, 1), max(width, 1)):
        counts = np.array(run(_count_digits, chunks, keys, shift, width))
        starts = np.ascontiguousarray(counts.T.cumsum().reshape(-1, len(counts)).T - counts)
        moved = empty(count, torch.int64), empty(count, torch.int32)
        run(_move, range(len(chunks)), np.array(chunks), starts, keys, order, shift, *moved)
        keys, order = moved
    return keys, order


@kernel
def _count_digits(keys: Array, shift: int, width: int, first: int, stop: int) -> Array:
    counts = np.zeros(1 << width, np.int64)
    for key in keys[first:stop]:
        counts[key >> shift & len(counts) - 1] += 1
    return counts


@kernel
def _move(
    chunks: Array, starts: Array, keys: Array, order: Array, shift: int,
    moved_keys: Array, moved_order: Array, chunk: int, next_chunk: int,
) -> None:  # fmt: skip
    cursors = starts[chunk]
    for point in range(chunks[chunk], chunks[next_chunk]):
        digit = keys[point] >> shift & len(cursors) - 1
        place = cursors[digit]
        cursors[digit] = place + 1
        moved_keys[place] = keys[point]
        moved_order[place] = order[point]


@kernel
def _gather(points: Array, order: Array, coordinates: Array, first: int, stop: int) -> None:
    for place in range(first, stop):
        prefetch(points, (order[min(place + 16, len(order) - 1)], 0))
        for axis in range(3):
            coordinates[axis, place] = points[order[place], axis]


def nearby_runs(source: SortedPoints, query: SortedPoints) -> tuple[Array, Array]:
    """The splits of the query's K occupied cells, and for each [9, 2] ranges of sorted sources."""
    cells = _occupied_cells(as_array(source.keys))
    keys, splits = cells if query is source else _occupied_cells(as_array(query.keys))
    runs = np.empty((len(splits) - 1, RUNS, 2), np.int32)
    run(_find_runs, fine_chunks(len(runs), _GRAIN // 8), *cells, keys, source.layout.bits, runs)
    return splits, runs


@kernel
def _occupied_cells(keys: Array) -> tuple[Array, Array]:
    """The distinct keys, followed by end markers to look ahead into, and their splits."""
    distinct, splits = np.empty(len(keys) + 8, np.int64), np.empty(len(keys) + 1, np.int32)
    cells, previous = 0, -1
    for place, key in enumerate(keys):
        distinct[cells], splits[cells] = key, place
        cells += key != previous
        previous = key
    distinct[cells : cells + 8], splits[cells] = _END, len(keys)
    return distinct[: cells + 8], splits[: cells + 1]


@kernel
def _find_runs(
    keys: Array, splits: Array, query_keys: Array, bits: Bits, runs: Array, first: int, stop: int
) -> None:
    x_bits, y_bits, z_bits = bits
    last_x, last_y, last_z = (1 << x_bits) - 1, (1 << y_bits) - 1, (1 << z_bits) - 1
    cursors = np.zeros(RUNS, np.int64)
    for cell in range(first, stop):
        key = query_keys[cell]
        z, y, x = key & last_z, key >> z_bits, key >> z_bits + y_bits
        cloud = x & ~last_x
        for number in range(RUNS):
            column = (cloud | x + number // 3 - 1 & last_x) << y_bits | y + number % 3 - 1 & last_y
            lowest, highest = (
                column << z_bits | max(z - 1, 0),
                column << z_bits | min(z + 1, last_z),
            )
            start = cursors[number] = _seek(keys, lowest, cursors[number])
            length = (keys[start] <= highest) + (keys[start + 1] <= highest)
            length += keys[start + 2] <= highest
            runs[cell, number, 0], runs[cell, number, 1] = splits[start], splits[start + length]


@helper
def _seek(keys: Array, key: int, guess: int) -> int:
    """The first place whose key is at least `key`. It is seldom more than four past `guess`."""
    if keys[guess + 4] >= key and (guess == 0 or keys[guess - 1] < key):
        place = guess
        for step in range(4):
            place += keys[guess + step] < key
        return place
    return lower_bound(keys, key)


@helper
def lower_bound(keys: Array, key: int) -> int:
    """Returns the first place in the sorted `keys` whose value is at least `key`.

    A kernel that called `np.searchsorted` instead would import SciPy's BLAS whenever it is loaded.
    """
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return low
