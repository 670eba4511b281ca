"""A lane takes one voxel. Sorted voxels bisect along nearly the same path, which stays cached."""

import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.runtime.gpu import ceil_div, helper, kernel
from pointcarlo.ops.voxels.box import Box, Reach
from pointcarlo.ops.voxels.gpu_measure import measure
from pointcarlo.ops.voxels.reference import sort
from pointcarlo.ops.voxels.signatures import signature_bits

__all__ = ["cells_of", "find", "keys_of", "measure", "reached_keys", "sort"]

_BLOCK = 256
# Without the limit on registers, too few warps fit to hide the searches' loads.
_SEARCH = {"BLOCK": 256, "num_warps": 4, "maxnreg": 56}


def _key_type(box: Box) -> torch.dtype:
    """Narrow keys sort in half the time."""
    return torch.int32 if box.size < 2**31 else torch.int64


def keys_of(cells: Tensor, batch: Tensor, box: Box) -> Tensor:
    (count, dims), keys = cells.shape, batch.new_empty(batch.shape[0], dtype=_key_type(box))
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
    """Arguments of both kernels below, which are compiled for each kind of window."""
    boxes = start.size, *start.extent, *end.extent, *reach.shift(start, end)
    return *boxes, reach.taps, reach.factor, reach.step, reach.divisor


@helper
def _reached(scaled: tl.tensor, extent: tl.tensor, DIVISOR: tl.constexpr) -> tl.tuple:
    """The cell on one axis, kept within the box, and whether the tap really leads to it."""
    cell = tl.minimum(tl.maximum(scaled, 0) // DIVISOR, extent - 1)
    return cell, cell * DIVISOR == scaled


def reached_keys(keys: Tensor, start: Box, reach: Reach, end: Box) -> Tensor:
    count = keys.shape[0]
    reached = keys.new_full((reach.most_cells * count,), end.size, dtype=_key_type(end))
    geometry = _geometry(start, reach, end)
    _reach.launch(ceil_div(count, _BLOCK), keys, reached, count, *geometry, _BLOCK)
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
) -> list[Tensor]:  # fmt: skip
    """The table, and the place of each column's signature in the Gray code.

    Neighbours in that code differ by one bit, so sorting by it brings similar columns together.
    """
    count, others, bits = keys.shape[0], end_keys.shape[0], signature_bits(reach.taps, keys.device)
    table = keys.new_empty(bits.shape[0], count, dtype=torch.int32)
    signatures = bits.new_empty(count)
    # Only so many keys fit between the cell of one tap and that of the next, on each axis.
    (x, y, z), column = reach.step, end.extent[2] * largest
    between = others, x * end.extent[1] * column, y * column, z * largest
    rounds = [min(places, others).bit_length() for places in between]
    _find.launch(
        ceil_div(count, _SEARCH["BLOCK"]), keys, end_keys, values, bits, table, signatures, count,
        others, *rounds, *_geometry(start, reach, end), **_SEARCH,
    )  # fmt: skip
    return [table, signatures]


@kernel
def _find(
    keys: tl.tensor, end_keys: tl.tensor, values: tl.tensor, bits: tl.tensor, table: tl.tensor,
    signatures: tl.tensor, count: tl.int32, others: tl.int32, first_rounds: tl.int32,
    x_rounds: tl.int32, y_rounds: tl.int32, z_rounds: tl.int32, start_size: tl.int64,
    x_start: tl.int64, y_start: tl.int64, z_start: tl.int64, x_end: tl.int64, y_end: tl.int64,
    z_end: tl.int64, x_shift: tl.int64, y_shift: tl.int64, z_shift: tl.int64, TAPS: tl.constexpr,
    FACTOR: tl.constexpr, STEP: tl.constexpr, DIVISOR: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Only the first search is among all the keys. Each other starts where an earlier one ended."""
    row = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), count - 1)
    key = tl.load(keys + row)
    cloud, cell = _unpacked(key, (x_start, y_start, z_start))
    KEY: tl.constexpr = end_keys.dtype.element_ty
    signature, slab_place = tl.zeros_like(row), tl.zeros_like(row)
    for tap_x in range(TAPS[0]):
        x_scaled = cell[0] * FACTOR[0] + x_shift + tl.cast(tap_x, tl.int64) * STEP[0]
        x, has_x = _reached(x_scaled, x_end, DIVISOR[0])
        has_x &= key < start_size
        slab = ((cloud * x_end + x) * y_end).to(KEY)
        column_place, slab_rounds = slab_place, tl.where(tap_x == 0, first_rounds, x_rounds)
        for tap_y in range(TAPS[1]):
            y_scaled = cell[1] * FACTOR[1] + y_shift + tl.cast(tap_y, tl.int64) * STEP[1]
            y, has_y = _reached(y_scaled, y_end, DIVISOR[1])
            column = (slab + y.to(KEY)) * tl.cast(z_end, KEY)
            place, rounds = column_place, tl.where(tap_y == 0, slab_rounds, y_rounds)
            for tap_z in range(TAPS[2]):
                z_scaled = cell[2] * FACTOR[2] + z_shift + tl.cast(tap_z, tl.int64) * STEP[2]
                z, has_z = _reached(z_scaled, z_end, DIVISOR[2])
                target = column + z.to(KEY)
                place, rounds = _advanced(end_keys, others, target, place, rounds), z_rounds
                column_place = tl.where(tap_z == 0, place, column_place)
                is_found = has_x & has_y & has_z & (tl.load(end_keys + place) == target)
                tap = tl.cast((tap_x * TAPS[1] + tap_y) * TAPS[2] + tap_z, tl.int64)
                found = tl.load(values + place, is_found, -1)
                tl.store(table + tap * count + row, found.to(tl.int32))
                signature |= tl.where(is_found, tl.load(bits + tap).to(tl.int32), 0)
            slab_place = tl.where(tap_y == 0, column_place, slab_place)
    for doubling in tl.static_range(5):
        signature ^= signature >> (1 << doubling)
    tl.store(signatures + row, signature.to(signatures.dtype.element_ty))


@helper
def _advanced(
    keys: tl.tensor, count: tl.tensor, target: tl.tensor, place: tl.tensor, rounds: tl.tensor
) -> tl.tensor:
    """The first place whose key is at least `target`, or the last. It is under 2**rounds ahead."""
    for done in range(rounds):
        trial = tl.minimum(place + (1 << rounds - 1 - done), count)
        place = tl.where(tl.load(keys - 1 + trial) < target, trial, place)
    return tl.minimum(place, count - 1)
