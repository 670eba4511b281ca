"""The keys that sorted voxels reach mostly ascend, so a search starts where the last one ended."""

import math

import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops.grid.cpu import sort_keys
from pointcarlo.ops.runtime.cpu import Array, borrowing, empty, even_chunks, helper, kernel, run
from pointcarlo.ops.voxels.box import Box, Reach, Triple
from pointcarlo.ops.voxels.reference import Measured, cells_of, keys_of

__all__ = ["cells_of", "find", "keys_of", "measure", "reached_keys", "sort"]

_GRAIN = 2**12


def measure(cells: Tensor, batch: Tensor) -> Measured:
    cells, batch = cells.long().contiguous(), batch.long().contiguous()
    extremes = [[int(value) for value in column.aminmax()] for column in (batch, *cells.T)]
    lower, upper = map(list, zip(*extremes, strict=True))
    return Measured(cells, batch, lower, upper)


def sort(keys: Tensor, box: Box) -> tuple[Tensor, Tensor]:
    ascending, order = sort_keys(keys, box.size.bit_length())
    return ascending, order.long()


def reached_keys(keys: Tensor, start: Box, reach: Reach, end: Box) -> Tensor:
    reached = empty((len(keys), reach.most_cells), torch.int64)
    geometry = _geometry(start, reach, end)
    run(_reach, even_chunks(len(keys), _GRAIN), keys.long(), geometry, end.size, reached)
    return reached.flatten()


def find(
    keys: Tensor, start: Box, reach: Reach, end: Box, end_keys: Tensor, values: Tensor,
    largest: int,
) -> list[Tensor]:  # fmt: skip
    table = empty((math.prod(reach.taps), len(keys)), torch.int32)
    arguments = keys.long(), _geometry(start, reach, end), end_keys.long(), values, table
    run(_find, even_chunks(len(keys), _GRAIN), *arguments)
    return [table]


def _geometry(start: Box, reach: Reach, end: Box) -> tuple[Triple, ...]:
    return *reach._replace(offset=reach.shift(start, end)), start.extent, end.extent


@helper
def _axes(keys: Array, geometry: tuple) -> tuple[Array, Array]:
    """Each voxel's cloud, and [3, taps, N]: the cell that a tap reaches on each axis, or -1."""
    taps, factor, shift, step, divisor, start_extent, end_extent = geometry
    rest, cells = keys.copy(), np.empty((3, max(taps), len(keys)), np.int64)
    for axis in range(2, -1, -1):
        for row in range(len(keys)):
            rest[row], within = divmod(rest[row], start_extent[axis])
            for tap in range(taps[axis]):
                cell, remainder = within * factor[axis] + shift[axis] + tap * step[axis], 0
                if divisor[axis] > 1:
                    cell, remainder = divmod(cell, divisor[axis])
                is_inside = remainder == 0 and 0 <= cell < end_extent[axis]
                cells[axis, tap, row] = cell if is_inside else -1
    return rest, cells


@kernel
def _reach(keys: Array, geometry: tuple, none: int, reached: Array, first: int, stop: int) -> None:
    taps, extent = geometry[0], geometry[-1]
    clouds, cells = _axes(keys[first:stop], geometry)
    reached[first:stop] = none
    for row in range(stop - first):
        slot = 0
        for tap_x in range(taps[0]):
            for tap_y in range(taps[1]):
                for tap_z in range(taps[2]):
                    x, y, z = cells[0, tap_x, row], cells[1, tap_y, row], cells[2, tap_z, row]
                    if x | y | z >= 0:
                        column = (clouds[row] * extent[0] + x) * extent[1] + y
                        reached[first + row, slot] = column * extent[2] + z
                        slot += 1


@kernel
def _find(
    keys: Array, geometry: tuple, end_keys: Array, values: Array, table: Array, first: int,
    stop: int,
) -> None:  # fmt: skip
    taps, extent = geometry[0], geometry[-1]
    clouds, cells = _axes(keys[first:stop], geometry)
    last = len(end_keys) - 1
    for tap_xy in range(taps[0] * taps[1]):
        xs, ys, first_place = cells[0, tap_xy // taps[1]], cells[1, tap_xy % taps[1]], 0
        for row in range(stop - first):
            column = ((clouds[row] * extent[0] + xs[row]) * extent[1] + ys[row]) * extent[2]
            place = -1
            for tap_z in range(taps[2]):
                z, value = cells[2, tap_z, row], -1
                if xs[row] | ys[row] | z >= 0:
                    if place < 0:
                        place = first_place = _seek(end_keys, column + z, first_place)
                    else:  # along z, the next key is nearly always the one
                        place = min(place + (end_keys[np.uint64(place)] < column + z), last)
                        if end_keys[np.uint64(place)] < column + z:
                            place = _seek(end_keys, column + z, place)
                    found = values[np.uint64(place)]
                    value = found if end_keys[np.uint64(place)] == column + z else -1
                table[np.uint64(tap_xy * taps[2] + tap_z), np.uint64(first + row)] = value


@borrowing
def _seek(keys: Array, key: int, guess: int) -> int:
    """The first place whose key is at least `key`, or else the last place."""
    low, high = 0, len(keys) - 1
    if guess == 0 or keys[guess - 1] < key:
        if guess + 4 <= high and keys[guess + 4] >= key:  # the usual case, which needs no branches
            place = guess
            for step in range(4):
                place += keys[guess + step] < key
            return place
        low, stride = guess, 8
        while low + stride < high and keys[low + stride] < key:
            low, stride = low + stride, 2 * stride
        high = min(low + stride, high)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if keys[middle] < key else (low, middle)
    return low
