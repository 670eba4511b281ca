"""A tile is some rows, by some consecutive items of each, by some columns."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.ragged.api import summing_type
from pointcarlo.ops.runtime.gpu import Kernel, ceil_div, helper, kernel

_BLOCK = 1024
_VECTOR_TILE = {"ROWS": 16, "ITEMS": 16, "COLUMNS": 1, "num_warps": 1}
_PAST_ANY_ROW = tl.constexpr(2**20)


def sum_rows(values: Tensor, splits: Tensor, dtype: torch.dtype) -> Tensor:
    sums = values.new_empty(splits.shape[0] - 1, values.shape[1], dtype=dtype)
    _launch(_sum_rows, values, splits, sums)
    return sums


def repeat_rows(values: Tensor, splits: Tensor, total: int) -> Tensor:
    repeated = values.new_empty(total, values.shape[1])
    _launch(_repeat_rows, repeated, splits, values)
    return repeated


def extreme_rows(values: Tensor, splits: Tensor, largest: bool) -> tuple[Tensor, Tensor]:
    best = values.new_empty(splits.shape[0] - 1, values.shape[1])
    winners = torch.empty_like(best, dtype=torch.int64)
    _launch(_extreme_rows, values, splits, best, winners, values.shape[0], largest)
    return best, winners


def softmax_rows(
    values: Tensor, splits: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    peaks = values.new_empty(splits.shape[0] - 1, values.shape[1], dtype=summing_type(dtype))
    totals, out = torch.empty_like(peaks), torch.empty_like(values, dtype=dtype)
    _launch(_softmax_rows, values, splits, peaks, totals, out)
    return out, peaks, totals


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


def _launch(
    function: Kernel, items: Tensor, splits: Tensor, per_row: Tensor, *rest: object
) -> None:
    rows, width = per_row.shape
    tile = _VECTOR_TILE
    if width != 1:
        columns = min(max(triton.next_power_of_2(width), 4), 64)
        tile = {"ROWS": 128 // columns, "ITEMS": 4, "COLUMNS": columns, "num_warps": 2}
    programs = ceil_div(rows, tile["ROWS"]) * ceil_div(width, tile["COLUMNS"])
    function.launch(programs, items, splits, per_row, rows, width, *rest, **tile)


@kernel
def _sum_rows(
    values: tl.tensor, splits: tl.tensor, sums: tl.tensor, rows: tl.int64, width: tl.int32,
    ROWS: tl.constexpr, ITEMS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    first, length, stride, target, inside = _tile(splits, rows, width, ROWS, COLUMNS)
    running = widened(tl.zeros([ROWS, ITEMS, COLUMNS], values.dtype.element_ty))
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


@kernel
def _extreme_rows(
    values: tl.tensor, splits: tl.tensor, out: tl.tensor, rows: tl.int64, width: tl.int32,
    winners: tl.tensor, total: tl.int64, LARGEST: tl.constexpr, ROWS: tl.constexpr,
    ITEMS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    first, length, stride, target, inside = _tile(splits, rows, width, ROWS, COLUMNS)
    place = tl.zeros([ROWS, ITEMS, COLUMNS], tl.int32)
    best = widened(tl.load(values + first + place, inside & (length > 0), 0))
    for step in range(0, tl.max(length), ITEMS):
        item = step + tl.arange(0, ITEMS)[None, :, None]
        value = widened(tl.load(values + first + item * stride, inside & (item < length), 0))
        better = beats(value, best, LARGEST) & (item < length)
        best, place = tl.where(better, value, best), tl.where(better, item, place)
    # Among a row's lanes the first NaN wins, or else the first that holds the extreme.
    top = tl.max(best, 1, keep_dims=True) if LARGEST else tl.min(best, 1, keep_dims=True)
    rank = tl.where(best != best, 0, tl.where(best == top, _PAST_ANY_ROW, 2 * _PAST_ANY_ROW))
    place = tl.min(rank + place, 1, keep_dims=True) % _PAST_ANY_ROW
    extreme = tl.load(values + first + place * stride, inside & (length > 0), 0)
    tl.store(out + target, extreme, inside)
    start = tl.load(splits + target // stride, inside)
    tl.store(winners + target, tl.where(length > 0, start + place, total), inside)


@kernel
def _softmax_rows(
    values: tl.tensor, splits: tl.tensor, peaks: tl.tensor, rows: tl.int64, width: tl.int32,
    totals: tl.tensor, out: tl.tensor, ROWS: tl.constexpr, ITEMS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Each lane keeps its own peak and total, until a second pass writes the shares."""
    first, length, stride, target, inside = _tile(splits, rows, width, ROWS, COLUMNS)
    sums = tl.zeros([ROWS, ITEMS, COLUMNS], peaks.dtype.element_ty)
    highest, longest = lowest_like(sums), tl.max(length)
    for step in range(0, longest, ITEMS):
        item = step + tl.arange(0, ITEMS)[None, :, None]
        value = widened(tl.load(values + first + item * stride, inside & (item < length), 0))
        value = tl.where(item < length, value, float("-inf"))
        higher = tl.maximum(highest, value)
        sums, highest = sums * tl.exp(highest - higher) + tl.exp(value - higher), higher
    peak = tl.max(highest, 1, keep_dims=True)
    total = tl.sum(sums * tl.exp(highest - peak), 1, keep_dims=True)
    tl.store(peaks + target, peak, inside)
    tl.store(totals + target, total, inside)
    inverse = 1 / tl.where(total == 0, 1.0, total)
    for step in range(0, longest, ITEMS):
        item = step + tl.arange(0, ITEMS)[None, :, None]
        live = inside & (item < length)
        value = widened(tl.load(values + first + item * stride, live, 0))
        tl.store(out + first + item * stride, tl.exp(value - peak) * inverse, live)


@helper
def widened(values: tl.tensor) -> tl.tensor:
    """Halves become float32."""
    if values.dtype.primitive_bitwidth == 16:
        values = values.to(tl.float32)
    return values


@helper
def lowest_like(values: tl.tensor) -> tl.tensor:
    """The lowest finite number. Unlike -inf, it can be subtracted from itself."""
    if values.dtype == tl.float64:
        lowest = tl.full(values.shape, -1.7976931348623157e308, tl.float64)
    else:
        lowest = tl.full(values.shape, -3.4028234663852886e38, tl.float32)
    return lowest


@helper
def beats(value: tl.tensor, best: tl.tensor, LARGEST: tl.constexpr) -> tl.tensor:
    """NaN beats every number."""
    loses = value <= best if LARGEST else value >= best
    return (loses == 0) & (best == best)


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
