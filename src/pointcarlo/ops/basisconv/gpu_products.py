"""The three matrix products that read or write a slab.

cuBLAS multiplies exact float32 without the tensor cores, in about twice the time of three TF32
products. These kernels also write each row straight to its place, and skip the tail of a slab in
row order: the rows after the last one that has pairs, as padding leaves them.

Widths count groups of 16 columns, which tells the compiler that rows are aligned.
"""

from functools import cache

import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.basisconv import reference
from pointcarlo.ops.conv.checks import padded
from pointcarlo.ops.conv.fragments import split
from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.runtime.gpu import ceil_div, helper, kernel, may_round, processors

_GROUP, _SIDE, _PROBES = tl.constexpr(16), tl.constexpr(64), tl.constexpr(128)
_BLOCK = 1024
# On the others, three TF32 products are slower than plain arithmetic, or shared memory is short.
_FAST_AT_TF32 = ((8, 0), (9, 0))


def has_kernels(slab: Tensor) -> bool:
    """Whether its products are those of this module. Otherwise they are torch's."""
    capability = _capability(slab.device)
    return capability in _FAST_AT_TF32 or (capability >= (8, 0) and may_round(slab.dtype))


@cache
def _capability(device: torch.device) -> tuple[int, int]:
    """Triton's interpreter runs every kernel."""
    return _FAST_AT_TF32[0] if device.type == "cpu" else torch.cuda.get_device_capability(device)


def mix(rows: Rows, visits: slice | None, slab: Tensor, matrix: Tensor, out: Tensor) -> None:
    if not has_kernels(slab):
        reference.mix(rows, visits, slab, matrix, out)
        return
    (count, wide), narrow = slab.shape, matrix.shape[0]
    factor = (matrix, None) if may_round(slab.dtype) else _parts(matrix)
    _mix.launch(
        ceil_div(count, 64) * ceil_div(narrow, 64), slab, *factor, out, rows.splits,
        rows.order if visits is None else rows.order[visits], count, wide // 16, narrow,
        int(visits is None), 1 if narrow % 16 else 16, 128 // slab.element_size(), num_warps=4,
        num_stages=3 if slab.dtype == torch.float32 else 4,
    )  # fmt: skip


def unmix(rows: Rows, visits: slice | None, visited: Tensor, matrix: Tensor, slab: Tensor) -> None:
    if not has_kernels(slab):
        reference.unmix(rows, visits, visited, matrix, slab)
        return
    visited, (count, wide) = padded(visited, slab.dtype, 16), slab.shape
    factor: tuple[Tensor, Tensor | None] = matrix, None
    if slab.dtype == torch.float32:  # TF32 needs both factors to run along the sum
        high, low = _parts(matrix.T)
        factor = high, None if may_round(slab.dtype) else low
    tiles = ceil_div(count, 64) * (wide // 64)
    turns = max(min(tiles // (4 * processors(slab.device)), 8), 1)
    _unmix.launch(
        ceil_div(count, 64 * turns) * (wide // 64), visited, *factor, slab, rows.splits, count,
        wide // 16, matrix.shape[0], turns, int(visits is None), 64, 32, num_warps=4, num_stages=3,
    )  # fmt: skip


def mixing_gradient(rows: Rows, visits: slice | None, visited: Tensor, slab: Tensor) -> Tensor:
    if not has_kernels(slab):
        return reference.mixing_gradient(rows, visits, visited, slab)
    (count, wide), narrow, exact = slab.shape, visited.shape[1], not may_round(slab.dtype)
    visited = padded(visited, slab.dtype, 16)
    span, warps, stages = (256, 8, 3) if exact else (128, 4, 4)
    tiles, step = wide // span * ceil_div(narrow, 64), 128 // slab.element_size()
    parts = max(min(processors(slab.device) // tiles, ceil_div(count, step)), 1)
    partial = slab.new_empty(parts, wide, visited.shape[1], dtype=torch.float32)
    _mixing_gradient.launch(
        parts * tiles, slab, visited, partial, rows.splits, count, wide // 16,
        visited.shape[1] // 16, parts, int(visits is None), exact, span, step, num_warps=warps,
        num_stages=stages,
    )  # fmt: skip
    return partial.sum(0).T[:narrow]


def _parts(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """As `split` gives them, contiguous, and with zero columns up to a multiple of 16."""
    rows, columns = matrix.shape
    width = columns + -columns % 16
    high, low = matrix.new_empty(rows, width), matrix.new_empty(rows, width)
    _split.launch(
        ceil_div(rows * width, _BLOCK), matrix, high, low, rows, columns, width, *matrix.stride(),
        _BLOCK,
    )  # fmt: skip
    return high, low


@kernel
def _split(
    matrix: tl.tensor, high: tl.tensor, low: tl.tensor, rows: tl.int32, columns: tl.int32,
    width: tl.int32, row_stride: tl.int32, column_stride: tl.int32, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    place = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row, column = place // width, place % width
    source = matrix + row * row_stride + column * column_stride
    parts = split(tl.load(source, (row < rows) & (column < columns), 0.0))
    tl.store(high + place, parts[0], row < rows)
    tl.store(low + place, parts[1], row < rows)


@kernel
def _mix(
    slab: tl.tensor, matrix: tl.tensor, low: tl.tensor, out: tl.tensor, splits: tl.tensor,
    order: tl.tensor, count: tl.int32, width: tl.int32, narrow: tl.int32,
    in_row_order: tl.int32, MULTIPLE: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    """`narrow` is a multiple of `MULTIPLE`. With `low`, the product is exact."""
    narrow = narrow // MULTIPLE * MULTIPLE
    across = tl.cdiv(narrow, _SIDE)
    tail = tl.where(in_row_order != 0, tl.load(splits + count), 2**62)
    first, column = tl.program_id(0) // across * _SIDE, tl.program_id(0) % across * _SIDE
    visit, columns = first + tl.arange(0, _SIDE), column + tl.arange(0, _SIDE)[None, :]
    row = tl.load(order + visit, visit < tl.where(in_row_order != 0, 0, count), 0)
    in_tail = tl.load(splits + first) == tail

    sums = tl.zeros([_SIDE, _SIDE], tl.float32)
    for inner in range(0, tl.where(in_tail, 0, width * _GROUP), STEP):
        left = _load(slab, first, inner, count, width, _SIDE, STEP)
        sums = _add_transposed(sums, left, matrix, low, column, inner, narrow, width, _SIDE)

    row = tl.where(visit < tl.where(in_row_order != 0, count, 0), visit, row)
    is_written = tl.load(splits + tl.minimum(visit, count)) < tail
    sums = tl.where(is_written[:, None], sums, 0.0)
    inside = (visit < count)[:, None] & (columns < narrow)
    tl.store(out + row.to(tl.int64)[:, None] * narrow + columns, sums, inside)


@kernel
def _unmix(
    visited: tl.tensor, matrix: tl.tensor, low: tl.tensor, slab: tl.tensor, splits: tl.tensor,
    count: tl.int32, width: tl.int32, narrow: tl.int32, turns: tl.int32, in_row_order: tl.int32,
    COLUMNS: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    """The sums are short, so a program takes several tiles of rows in one pipeline."""
    across, groups = width * _GROUP // COLUMNS, tl.cdiv(narrow, _GROUP)
    first, column = tl.program_id(0) // across * turns * _SIDE, tl.program_id(0) % across * COLUMNS
    if in_row_order == 0 or tl.load(splits + first) < tl.load(splits + count):
        for turn in tl.range(turns, flatten=True):
            row, sums = first + turn * _SIDE, tl.zeros([_SIDE, COLUMNS], tl.float32)
            for inner in range(0, narrow, STEP):
                left = _load(visited, row, inner, count, groups, _SIDE, STEP)
                if left.dtype == tl.float32:
                    sums = _add_transposed(
                        sums, left, matrix, low, column, inner, width * _GROUP, groups, COLUMNS
                    )
                else:
                    right = _load(matrix, inner, column, narrow, width, STEP, COLUMNS)
                    sums = tl.dot(left, right, sums)
            targets, inside = _tile(slab, row, column, count, width, _SIDE, COLUMNS)
            tl.store(targets, sums, inside)


@kernel
def _mixing_gradient(
    slab: tl.tensor, visited: tl.tensor, partial: tl.tensor, splits: tl.tensor, count: tl.int32,
    width: tl.int32, groups: tl.int32, parts: tl.int32, in_row_order: tl.int32,
    EXACT: tl.constexpr, SPAN: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    """Each part of the rows gives its own `slab.T @ visited`."""
    across, down = tl.cdiv(groups * _GROUP, _SIDE), width * _GROUP // SPAN
    column, rest = tl.program_id(0) % across * _SIDE, tl.program_id(0) // across
    first, part = rest % down * SPAN, rest // down
    if in_row_order != 0:
        count = _rows_before_tail(splits, count)
    share = tl.cdiv(count, parts * STEP) * STEP

    sums = tl.zeros([SPAN, _SIDE], tl.float32)
    for row in range(part * share, tl.minimum(part * share + share, count), STEP):
        left = _load(slab, row, first, count, width, STEP, SPAN)
        right = _load(visited, row, column, count, groups, STEP, _SIDE)
        if left.dtype == tl.float32:
            # The rows' order is free. For a plain transpose, Triton would load single values.
            left = left.reshape(STEP // 8, 2, 4, SPAN).permute(3, 0, 2, 1).reshape(SPAN, STEP)
            right = right.reshape(STEP // 8, 2, 4, _SIDE).permute(0, 2, 1, 3).reshape(STEP, _SIDE)
        else:
            left = left.T
        if EXACT:
            sums += _exact_product(left, split(right))
        else:
            sums = tl.dot(left, right, sums, "tf32")
    first += part * width * _GROUP
    targets, inside = _tile(partial, first, column, first + SPAN, groups, SPAN, _SIDE)
    tl.store(targets, sums, inside)


@helper
def _rows_before_tail(splits: tl.tensor, count: tl.tensor) -> tl.tensor:
    """A search for the first split that equals the last."""
    total, low, high = tl.load(splits + count), count * 0, count
    while low < high:
        step = tl.cdiv(high - low, _PROBES)
        probes = low + tl.arange(0, _PROBES) * step
        before = tl.sum((tl.load(splits + tl.minimum(probes, high)) < total).to(tl.int32))
        high = tl.minimum(low + before * step, high)
        low = tl.maximum(low + (before - 1) * step + 1, low)
    return low


@helper
def _add_transposed(
    sums: tl.tensor, left: tl.tensor, matrix: tl.tensor, low: tl.tensor, row: tl.tensor,
    column: tl.tensor, rows: tl.tensor, width: tl.tensor, ROWS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Adds the product with a transposed tile of a matrix, or of its two parts."""
    right = _load(matrix, row, column, rows, width, ROWS, left.shape[1]).T
    if low is None:
        sums = tl.dot(left, right, sums, "tf32")
    else:
        rest = _load(low, row, column, rows, width, ROWS, left.shape[1]).T
        sums += _exact_product(left, (right, rest))
    return sums


@helper
def _exact_product(left: tl.tensor, right_parts: tl.tuple) -> tl.tensor:
    high, low = split(left)
    small = tl.dot(high, right_parts[1], tl.dot(low, right_parts[0], None, "tf32"), "tf32")
    return tl.dot(high, right_parts[0], small, "tf32")


@helper
def _load(
    matrix: tl.tensor, row: tl.tensor, column: tl.tensor, rows: tl.tensor, width: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    addresses, inside = _tile(matrix, row, column, rows, width, ROWS, COLUMNS)
    return tl.load(addresses, inside, 0.0)


@helper
def _tile(
    matrix: tl.tensor, row: tl.tensor, column: tl.tensor, rows: tl.tensor, width: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Its addresses, and which of them are inside the matrix."""
    down, across = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    corner = matrix + (tl.cast(row, tl.int64) * width * _GROUP + column)
    inside = (down < rows - row) & (across < width * _GROUP - column)
    return corner + (down * width * _GROUP + across), inside
