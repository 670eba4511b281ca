"""A lane takes one voxel. Sorted voxels bisect along nearly the same path, which stays cached."""

import math

import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.runtime.gpu import ceil_div, helper, kernel
from pointcarlo.ops.voxels.box import Box, Reach
from pointcarlo.ops.voxels.reference import sort

__all__ = ["cells_of", "find", "keys_of", "measure", "reached_keys", "sort"]

_BLOCK, _WIDE_BLOCK = 256, 1024
_MOST_PARTS = 128  # of the extremes, which the host then joins


def measure(cells: Tensor, batch: Tensor) -> tuple[Tensor, Tensor, list[list[int]]]:
    count, dims = cells.shape
    programs = min(ceil_div(count, _WIDE_BLOCK), _MOST_PARTS)
    shapes = (count, dims), count, (2, 1 + dims, programs)
    wide_cells, wide_batch, parts = (cells.new_empty(shape, dtype=torch.int64) for shape in shapes)
    _widen_and_measure.launch(
        programs, cells, batch, wide_cells, wide_batch, parts, count, *cells.stride(),
        batch.stride(0), dims, _WIDE_BLOCK, num_warps=8,
    )  # fmt: skip
    lower, upper = parts.cpu().numpy()
    return wide_cells, wide_batch, [lower.min(1).tolist(), upper.max(1).tolist()]


@kernel
def _widen_and_measure(
    cells: tl.tensor, batch: tl.tensor, wide_cells: tl.tensor, wide_batch: tl.tensor,
    parts: tl.tensor, count: tl.int64, row_stride: tl.int64, axis_stride: tl.int64,
    batch_stride: tl.int64, DIMS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """A tile's first column holds the batch ids, and the others the cells."""
    program, programs = tl.program_id(0), tl.num_programs(0)
    column = tl.minimum(tl.arange(0, 4), DIMS)
    axis = column[None, :] - 1
    lower, upper = tl.full([BLOCK, 4], 2**63 - 1, tl.int64), tl.full([BLOCK, 4], -(2**63), tl.int64)
    for top in range(program * BLOCK, count, programs * BLOCK):
        row = tl.minimum(top + tl.arange(0, BLOCK), count - 1).to(tl.int64)[:, None]
        cloud = tl.load(batch + row * batch_stride).to(tl.int64)
        cell = tl.load(cells + row * row_stride + tl.maximum(axis, 0) * axis_stride).to(tl.int64)
        tl.store(wide_batch + row, cloud)
        tl.store(wide_cells + row * DIMS + axis, cell, axis >= 0)
        values = tl.where(axis < 0, cloud, cell)
        lower, upper = tl.minimum(lower, values), tl.maximum(upper, values)
    tl.store(parts + column * programs + program, tl.min(lower, 0))
    tl.store(parts + (1 + DIMS + column) * programs + program, tl.max(upper, 0))


def _key_type(box: Box) -> torch.dtype:
    """Narrow keys sort in half the time."""
    return torch.int32 if box.size < 2**31 else torch.int64


def keys_of(cells: Tensor, batch: Tensor, box: Box) -> Tensor:
    (count, dims), keys = cells.shape, torch.empty_like(batch, dtype=_key_type(box))
    arguments = cells, batch, keys, count, *box.lower, *box.extent, dims, _BLOCK
    _pack.launch(ceil_div(count, _BLOCK), *arguments)
    return keys


@kernel
def _pack(
    cells: tl.tensor, batch: tl.tensor, keys: tl.tensor, count: tl.int64, x_lower: tl.int64,
    y_lower: tl.int64, z_lower: tl.int64, x_extent: tl.int64, y_extent: tl.int64,
    z_extent: tl.int64, DIMS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), count - 1)
    lower, extent = (x_lower, y_lower, z_lower), (x_extent, y_extent, z_extent)
    key = tl.load(batch + row)
    for axis in tl.static_range(3 - DIMS, 3):
        key = key * extent[axis] + (tl.load(cells + row * DIMS + (axis - 3 + DIMS)) - lower[axis])
    tl.store(keys + row, key.to(keys.dtype.element_ty))


def cells_of(keys: Tensor, box: Box, dims: int) -> tuple[Tensor, Tensor]:
    count = keys.shape[0]
    cells, batch = (keys.new_empty(shape, dtype=torch.int64) for shape in ((count, dims), count))
    arguments = keys, cells, batch, count, box.size, *box.lower, *box.extent, dims, _BLOCK
    _unpack.launch(ceil_div(count, _BLOCK), *arguments)
    return cells, batch


@kernel
def _unpack(
    keys: tl.tensor, cells: tl.tensor, batch: tl.tensor, count: tl.int64, size: tl.int64,
    x_lower: tl.int64, y_lower: tl.int64, z_lower: tl.int64, x_extent: tl.int64,
    y_extent: tl.int64, z_extent: tl.int64, DIMS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), count - 1)
    key = tl.minimum(tl.load(keys + row), size - 1).to(keys.dtype.element_ty)
    cloud, within = _unpacked(key, (x_extent, y_extent, z_extent))
    lower = x_lower, y_lower, z_lower
    tl.store(batch + row, cloud)
    for axis in tl.static_range(3 - DIMS, 3):
        tl.store(cells + row * DIMS + (axis - 3 + DIMS), within[axis] + lower[axis])


@helper
def _unpacked(key: tl.tensor, extent: tl.tuple) -> tl.tuple:
    """The cloud, and the cell counted from the box's corner. It divides in the key's own type."""
    column = key // tl.cast(extent[2], key.dtype)
    slab = column // tl.cast(extent[1], key.dtype)
    cloud = slab // tl.cast(extent[0], key.dtype)
    within = slab - cloud * extent[0], column - slab * extent[1], key - column * extent[2]
    return cloud.to(tl.int64), within


def _geometry(start: Box, reach: Reach, end: Box) -> tuple:
    """The last arguments of both kernels below, which are compiled for each kind of window."""
    boxes = start.size, *start.extent, *end.extent, *reach.shift(start, end)
    return *boxes, reach.taps, reach.factor, reach.step, reach.divisor, _BLOCK


@helper
def _reached(scaled: tl.tensor, extent: tl.tensor, DIVISOR: tl.constexpr) -> tl.tuple:
    """The cell on one axis, kept within the box, and whether the tap really leads to it."""
    cell = tl.minimum(tl.maximum(scaled, 0) // DIVISOR, extent - 1)
    return cell, cell * DIVISOR == scaled


def reached_keys(keys: Tensor, start: Box, reach: Reach, end: Box) -> Tensor:
    count = keys.shape[0]
    reached = keys.new_full((reach.most_cells * count,), end.size, dtype=_key_type(end))
    _reach.launch(ceil_div(count, _BLOCK), keys, reached, count, *_geometry(start, reach, end))
    return reached


@kernel
def _reach(
    keys: tl.tensor, reached: tl.tensor, count: tl.int32, start_size: tl.int64,
    x_start: tl.int64, y_start: tl.int64, z_start: tl.int64, x_end: tl.int64, y_end: tl.int64,
    z_end: tl.int64, x_shift: tl.int64, y_shift: tl.int64, z_shift: tl.int64, TAPS: tl.constexpr,
    FACTOR: tl.constexpr, STEP: tl.constexpr, DIVISOR: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Fills each voxel's column of `reached` from the top."""
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    key = tl.load(keys + row, row < count, 0)
    cloud, cell = _unpacked(key, (x_start, y_start, z_start))
    is_voxel, place = (row < count) & (key < start_size), row.to(tl.int64)
    for tap_x in range(TAPS[0]):
        x_scaled = cell[0] * FACTOR[0] + x_shift + tl.cast(tap_x, tl.int64) * STEP[0]
        x, has_x = _reached(x_scaled, x_end, DIVISOR[0])
        for tap_y in range(TAPS[1]):
            y_scaled = cell[1] * FACTOR[1] + y_shift + tl.cast(tap_y, tl.int64) * STEP[1]
            y, has_y = _reached(y_scaled, y_end, DIVISOR[1])
            for tap_z in range(TAPS[2]):
                z_scaled = cell[2] * FACTOR[2] + z_shift + tl.cast(tap_z, tl.int64) * STEP[2]
                z, has_z = _reached(z_scaled, z_end, DIVISOR[2])
                exists = is_voxel & has_x & has_y & has_z
                target = ((cloud * x_end + x) * y_end + y) * z_end + z
                tl.store(reached + place, target.to(reached.dtype.element_ty), exists)
                place += tl.where(exists, count, 0)


def find(
    keys: Tensor, start: Box, reach: Reach, end: Box, end_keys: Tensor, values: Tensor,
    largest: int,
) -> Tensor:  # fmt: skip
    count, others = keys.shape[0], end_keys.shape[0]
    table = keys.new_empty(math.prod(reach.taps), count, dtype=torch.int32)
    # Only so many keys fit between the cell of one tap and that of the next, in y and in z.
    between = reach.step[1] * end.extent[2] * largest, reach.step[2] * largest
    rounds = [min(places, others).bit_length() for places in (others, *between)]
    _find.launch(
        ceil_div(count, _BLOCK) * reach.taps[0], keys, end_keys, values, table, count, others,
        *rounds, *_geometry(start, reach, end),
    )  # fmt: skip
    return table


@kernel
def _find(
    keys: tl.tensor, end_keys: tl.tensor, values: tl.tensor, table: tl.tensor, count: tl.int32,
    others: tl.int32, x_rounds: tl.int32, y_rounds: tl.int32, z_rounds: tl.int32,
    start_size: tl.int64, x_start: tl.int64, y_start: tl.int64,
    z_start: tl.int64, x_end: tl.int64, y_end: tl.int64, z_end: tl.int64, x_shift: tl.int64,
    y_shift: tl.int64, z_shift: tl.int64, TAPS: tl.constexpr, FACTOR: tl.constexpr,
    STEP: tl.constexpr, DIVISOR: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """A program takes one tap in x. Only its first search is among all the keys."""
    row = tl.minimum(tl.program_id(0) // TAPS[0] * BLOCK + tl.arange(0, BLOCK), count - 1)
    key, tap_x = tl.load(keys + row), (tl.program_id(0) % TAPS[0]).to(tl.int64)
    cloud, cell = _unpacked(key, (x_start, y_start, z_start))
    x, has_x = _reached(cell[0] * FACTOR[0] + x_shift + tap_x * STEP[0], x_end, DIVISOR[0])
    has_x &= key < start_size
    column_place = tl.zeros_like(row)
    for tap_y in range(TAPS[1]):
        y_scaled = cell[1] * FACTOR[1] + y_shift + tl.cast(tap_y, tl.int64) * STEP[1]
        y, has_y = _reached(y_scaled, y_end, DIVISOR[1])
        column = ((cloud * x_end + x) * y_end + y) * z_end
        place, rounds = column_place, tl.where(tap_y == 0, x_rounds, y_rounds)
        for tap_z in range(TAPS[2]):
            z_scaled = cell[2] * FACTOR[2] + z_shift + tl.cast(tap_z, tl.int64) * STEP[2]
            z, has_z = _reached(z_scaled, z_end, DIVISOR[2])
            target = (column + z).to(end_keys.dtype.element_ty)
            place, rounds = _advanced(end_keys, others, target, place, rounds), z_rounds
            column_place = tl.where(tap_z == 0, place, column_place)
            is_found = has_x & has_y & has_z & (tl.load(end_keys + place) == target)
            tap = (tap_x * TAPS[1] + tap_y) * TAPS[2] + tap_z
            tl.store(table + tap * count + row, tl.load(values + place, is_found, -1).to(tl.int32))


@helper
def _advanced(
    keys: tl.tensor, count: tl.tensor, target: tl.tensor, place: tl.tensor, rounds: tl.tensor
) -> tl.tensor:
    """The first place whose key is at least `target`, or the last. It is under 2**rounds ahead."""
    for done in range(rounds):
        trial = tl.minimum(place + (1 << rounds - 1 - done), count)
        place = tl.where(tl.load(keys - 1 + trial) < target, trial, place)
    return tl.minimum(place, count - 1)
