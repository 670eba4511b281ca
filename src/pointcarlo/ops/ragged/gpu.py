"""A tile is some rows, by some consecutive items of each, by some columns."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.runtime.gpu import Kernel, ceil_div, helper, kernel

_BLOCK = 1024
_VECTOR_TILE = {"ROWS": 16, "ITEMS": 16, "COLUMNS": 1, "num_warps": 1}


def sum_rows(values: Tensor, splits: Tensor, dtype: torch.dtype) -> Tensor:
    sums = values.new_empty(splits.shape[0] - 1, values.shape[1], dtype=dtype)
    _launch(_sum_rows, values, splits, sums)
    return sums


def repeat_rows(values: Tensor, splits: Tensor, total: int) -> Tensor:
    repeated = values.new_empty(total, values.shape[1])
    _launch(_repeat_rows, repeated, splits, values)
    return repeated


def summarise_splits(splits: Tensor) -> list[int]:
    summary, count = splits.new_zeros(4), splits.shape[0]
    _summarise.launch(ceil_div(count, _BLOCK), splits, summary, count, _BLOCK)
    return summary.tolist()


@kernel
def _summarise(splits: tl.tensor, summary: tl.tensor, count: tl.int64, BLOCK: tl.constexpr) -> None:
    place = tl.minimum(tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK), count - 1)
    lengths = tl.load(splits + place) - tl.load(splits + tl.maximum(place - 1, 0))
    tl.atomic_min(summary + 2, tl.min(lengths), sem="relaxed")
    tl.atomic_max(summary + 3, tl.max(lengths), sem="relaxed")
    if tl.program_id(0) == 0:
        tl.store(summary, tl.load(splits))
        tl.store(summary + 1, tl.load(splits + count - 1))


def _launch(function: Kernel, items: Tensor, splits: Tensor, per_row: Tensor) -> None:
    rows, width = per_row.shape
    tile = _VECTOR_TILE
    if width != 1:
        columns = min(max(triton.next_power_of_2(width), 4), 64)
        tile = {"ROWS": 128 // columns, "ITEMS": 4, "COLUMNS": columns, "num_warps": 2}
    programs = ceil_div(rows, tile["ROWS"]) * ceil_div(width, tile["COLUMNS"])
    function.launch(programs, items, splits, per_row, rows, width, **tile)


@kernel
def _sum_rows(
    values: tl.tensor, splits: tl.tensor, sums: tl.tensor, rows: tl.int64, width: tl.int32,
    ROWS: tl.constexpr, ITEMS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    first, length, stride, target, inside = _tile(splits, rows, width, ROWS, COLUMNS)
    running = tl.zeros([ROWS, ITEMS, COLUMNS], values.dtype.element_ty)
    if running.dtype.primitive_bitwidth == 16:
        running = running.to(tl.float32)
    for step in range(0, tl.max(length), ITEMS):
        item = step + tl.arange(0, ITEMS)[None, :, None]
        running += tl.load(values + first + item * stride, inside & (item < length), 0)
    tl.store(sums + target, tl.sum(running, 1, keep_dims=True), inside)


@kernel
def _repeat_rows(
    repeated: tl.tensor, splits: tl.tensor, values: tl.tensor, rows: tl.int64, width: tl.int32,
    ROWS: tl.constexpr, ITEMS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    first, length, stride, source, inside = _tile(splits, rows, width, ROWS, COLUMNS)
    value = tl.load(values + source, inside)
    for step in range(0, tl.max(length), ITEMS):
        item = step + tl.arange(0, ITEMS)[None, :, None]
        tl.store(repeated + first + item * stride, value, inside & (item < length))


@helper
def _tile(
    splits: tl.tensor, rows: tl.tensor, width: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> tl.tuple:
    """Each row's first value and length, the step between items, its own place, and a mask."""
    if COLUMNS == 1:
        stride, row_tile, column = 1, tl.program_id(0), tl.zeros([1, 1, 1], tl.int32)
    else:
        across = tl.cdiv(width, COLUMNS)
        stride, row_tile = width.to(tl.int64), tl.program_id(0) // across
        column = tl.program_id(0) % across * COLUMNS + tl.arange(0, COLUMNS)[None, None, :]
    row = row_tile.to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None, None]
    start = tl.load(splits + row, row < rows, 0)
    length = (tl.load(splits + row + 1, row < rows, 0) - start).to(tl.int32)
    inside = (row < rows) & (column < width)
    return start * stride + column, length, stride, row * stride + column, inside
