"""Transposes a list that holds each pair in both directions, as a search within one set does.

Its rows keep their members. Each is sorted, and looks for itself in its members' rows. That costs
the square of a row's length, and gives exactly what the sort of all pairs gives.
"""

import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.conv.balance import balanced_order
from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.runtime.gpu import ceil_div, kernel
from pointcarlo.ops.runtime.splits import LONGEST_ROW

_MOST_PER_ROW = 48  # on average. Beyond, the sort is quicker
_TILE = {"ROWS": 2, "PAIRS": 16, "WIDTH": 8, "num_warps": 1}


def is_suited(rows: Rows) -> bool:
    is_short = rows.longest <= LONGEST_ROW and rows.indices.shape[0] <= _MOST_PER_ROW * rows.count
    return rows.mutual and is_short


def transpose(rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
    indices, pairs = torch.empty_like(rows.indices), torch.empty_like(rows.indices)
    _mirror.launch(
        ceil_div(rows.count, _TILE["ROWS"]), balanced_order(rows), rows.splits, rows.indices,
        indices, pairs, rows.count, rows.indices.shape[0], **_TILE,
    )  # fmt: skip
    return rows.splits, indices, pairs


@kernel
def _mirror(
    order: tl.tensor, splits: tl.tensor, old_indices: tl.tensor, indices: tl.tensor,
    pairs: tl.tensor, count: tl.int32, total: tl.int32, ROWS: tl.constexpr, PAIRS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    visit = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None, None]
    lane = tl.arange(0, WIDTH)[None, None, :]
    row = tl.load(order + visit, visit < count, 0)
    start = tl.load(splits + row).to(tl.int32)
    length = tl.where(visit < count, tl.load(splits + row + 1).to(tl.int32) - start, 0)
    longest = tl.max(length)
    for first in range(0, longest, PAIRS):
        place = first + tl.arange(0, PAIRS)[None, :, None]
        member = tl.load(old_indices + start + place, place < length, 0)
        other = tl.load(splits + member).to(tl.int32)
        others = tl.where(place < length, tl.load(splits + member + 1).to(tl.int32) - other, 0)

        smaller = tl.zeros([ROWS, PAIRS, WIDTH], tl.int32)
        for step in range(0, longest, WIDTH):
            own = tl.load(old_indices + start + step + lane, step + lane < length, count)
            smaller += (own < member).to(tl.int32)
        found = tl.zeros([ROWS, PAIRS, WIDTH], tl.int32)
        for step in range(0, tl.max(others), WIDTH):
            theirs = tl.load(old_indices + other + step + lane, step + lane < others, -1)
            found = tl.where(theirs == row, step + lane, found)

        target = start + tl.sum(smaller, 2, keep_dims=True)
        # A list that was cut off at its capacity lacks some of the pairs.
        pair = tl.minimum(other + tl.sum(found, 2, keep_dims=True), total - 1)
        tl.store(indices + target, member, place < length)
        tl.store(pairs + target, pair, place < length)

    # The tail of a padded list stays where it is.
    tail = tl.load(splits + count) + tl.program_id(0).to(tl.int64) * PAIRS
    for first_spare in range(tail, total, tl.num_programs(0).to(tl.int64) * PAIRS):
        spare = first_spare + tl.arange(0, PAIRS)
        tl.store(indices + spare, count - 1, spare < total)
        tl.store(pairs + spare, spare.to(tl.int32), spare < total)
