"""One pass over new voxels tells the host all that it must know, so that it waits only once."""

import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.runtime.gpu import ceil_div, helper, kernel
from pointcarlo.ops.voxels.reference import Measured

_SHAPE = {"BLOCK": 1024, "num_warps": 16}
_SLOTS_PER_VOXEL = 3
_EMPTY = -(2**63)

# The summary has the greatest value of each of four columns, then the greatest of each column's
# complement, which gives its least value, and then 1 if a cell may repeat.
_LOWER, _REPEATS, _SUMMARY = 4, 8, 9


def measure(cells: Tensor, batch: Tensor) -> Measured:
    count, dims = cells.shape
    slots = _SLOTS_PER_VOXEL * count
    # The summary and the hash table share a tensor, so that one call clears both.
    maxima = cells.new_full((_SUMMARY + slots,), _EMPTY, dtype=torch.int64)
    wide_cells, wide_batch = maxima.new_empty(count, dims), maxima.new_empty(count)
    _widen_and_measure.launch(
        ceil_div(count, _SHAPE["BLOCK"]), cells, batch, wide_cells, wide_batch, maxima, count,
        slots, *cells.stride(), *batch.stride(), dims, _LOWER, _REPEATS, _SUMMARY, _EMPTY, **_SHAPE,
    )  # fmt: skip
    summary = maxima[:_SUMMARY].tolist()
    lower = [~complement for complement in summary[_LOWER : _LOWER + 1 + dims]]
    return Measured(wide_cells, wide_batch, lower, summary[: 1 + dims], summary[_REPEATS] > 0)


@kernel
def _widen_and_measure(
    cells: tl.tensor, batch: tl.tensor, wide_cells: tl.tensor, wide_batch: tl.tensor,
    maxima: tl.tensor, count: tl.int64, slots: tl.int64, row_stride: tl.int64,
    axis_stride: tl.int64, batch_stride: tl.int64, DIMS: tl.constexpr, LOWER: tl.constexpr,
    REPEATS: tl.constexpr, SUMMARY: tl.constexpr, EMPTY: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """A lane takes one voxel. The first column is that of the batch ids."""
    lane = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row, digest = tl.minimum(lane, count - 1), tl.zeros([BLOCK], tl.uint64)
    for column in tl.static_range(1 + DIMS):
        if column == 0:
            value = tl.load(batch + row * batch_stride).to(tl.int64)
            tl.store(wide_batch + row, value)
        else:
            value = tl.load(cells + row * row_stride + (column - 1) * axis_stride).to(tl.int64)
            tl.store(wide_cells + row * DIMS + (column - 1), value)
        tl.atomic_max(maxima + column, tl.max(value), sem="relaxed")
        tl.atomic_max(maxima + LOWER + column, ~tl.min(value), sem="relaxed")
        digest = (digest ^ value.to(tl.uint64)) * 0x9E3779B97F4A7C15  # 2**64 over the golden ratio
        digest ^= digest >> 32
    met_equal = _insert(maxima + SUMMARY, slots, digest, lane < count, EMPTY)
    tl.atomic_max(maxima + REPEATS, tl.max(met_equal.to(tl.int32)).to(tl.int64), sem="relaxed")


@helper
def _insert(
    table: tl.tensor, slots: tl.tensor, digest: tl.tensor, is_moving: tl.tensor, EMPTY: tl.constexpr
) -> tl.tensor:
    """Puts the digests into a hash table, and returns the lanes that saw two equal ones meet.

    A slot keeps the greatest digest that came to it, and the others move on to the next slot. Two
    equal digests take the same way, so they meet in whatever order the lanes run.
    """
    slot = ((digest >> 32) * slots.to(tl.uint64) >> 32).to(tl.int64)
    carried, met_equal = (digest >> 1).to(tl.int64), tl.zeros_like(is_moving)
    while tl.max(is_moving.to(tl.int32)) > 0:
        held = tl.atomic_max(table + slot, carried, is_moving, sem="relaxed")
        met_equal |= is_moving & (held == carried)
        is_moving &= (held != carried) & (held != EMPTY)
        carried, slot = tl.minimum(carried, held), tl.where(slot + 1 < slots, slot + 1, 0)
    return met_equal
