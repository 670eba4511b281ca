"""A stable radix sort of the pairs by source: atomics would fill the rows in a changing order."""

import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.ragged.api import repeat_rows
from pointcarlo.ops.runtime.gpu import ceil_div, kernel
from pointcarlo.ops.runtime.splits import LONGEST_ROW
from pointcarlo.ops.transpose import gpu_mutual, reference

MAX_PAIRS = 2**31 - 1  # what torch.sort takes
_BLOCK = 512
_TILE = {"ROWS": 4, "WIDTH": 32, "num_warps": 1}


def transpose(rows: Rows, num_points: int) -> tuple[Tensor, Tensor, Tensor]:
    total = rows.indices.shape[0]
    if total > MAX_PAIRS:
        raise ValueError(
            f"neighbors has {total:,} pairs; on a GPU, the transposed list that a backward pass "
            f"needs holds at most {MAX_PAIRS:,}. Use a smaller radius or batch."
        )
    if gpu_mutual.is_suited(rows):
        return gpu_mutual.transpose(rows)
    sources, wide_pairs = torch.sort(rows.indices, stable=True)
    numbers = torch.arange(rows.count, dtype=torch.int32, device=sources.device)
    owners = repeat_rows(numbers[:, None], rows.splits, total, rows.longest)
    splits = wide_pairs.new_empty(num_points + 1)
    indices, pairs = torch.empty_like(sources), torch.empty_like(sources)
    _arrange.launch(
        ceil_div(max(total, num_points + 1), _BLOCK), splits, sources, wide_pairs, owners, indices,
        pairs, rows.splits, rows.count, num_points, total, total.bit_length(), _BLOCK,
    )  # fmt: skip
    return splits, indices, pairs


def reorder(values: Tensor, transposed: Rows, pairs: Tensor) -> Tensor:
    """In visiting order, where the values that a row gathers are still in the cache."""
    if transposed.longest > LONGEST_ROW:
        return reference.reorder(values, transposed, pairs)
    out = values.new_empty(values.shape)
    _reorder.launch(
        ceil_div(transposed.count, _TILE["ROWS"]), transposed.order, transposed.splits, pairs,
        values.contiguous(), out, transposed.count, **_TILE,
    )  # fmt: skip
    return out


@kernel
def _reorder(
    order: tl.tensor, splits: tl.tensor, pairs: tl.tensor, values: tl.tensor, out: tl.tensor,
    count: tl.int32, ROWS: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    visit = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    row = tl.load(order + visit, visit < count, 0)
    start, stop = tl.load(splits + row), tl.load(splits + row + 1, visit < count, 0)
    for step in range(0, tl.max(stop - start), WIDTH):
        place = start + step + tl.arange(0, WIDTH)[None, :]
        pair = tl.load(pairs + place, place < stop, 0)
        tl.store(out + place, tl.load(values + pair, place < stop), place < stop)


@kernel
def _arrange(
    splits: tl.tensor, sources: tl.tensor, wide_pairs: tl.tensor, owners: tl.tensor,
    indices: tl.tensor, pairs: tl.tensor, old_splits: tl.tensor, old_rows: tl.int32,
    num_points: tl.int32, total: tl.int32, steps: tl.int32, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Lane i moves sorted pair i, and bisects for the start of row i."""
    place = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    pair = tl.load(wide_pairs + place, place < total, 0)
    tl.store(pairs + place, pair.to(tl.int32), place < total)
    true_total = tl.load(old_splits + old_rows)  # less, in a padded list
    owner = tl.load(owners + pair, place < true_total, old_rows - 1)
    tl.store(indices + place, owner, place < total)
    if tl.program_id(0) * BLOCK <= num_points:
        before = tl.zeros([BLOCK], tl.int32)
        for step in range(steps):
            trial = tl.minimum(before + (1 << steps - 1 - step), total)
            before = tl.where(tl.load(sources + trial - 1) < place, trial, before)
        tl.store(splits + place, tl.minimum(before, true_total), place <= num_points)
