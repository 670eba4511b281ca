"""Orders rows for the GPU kernels in which a warp walks several side by side.

A warp takes as long as its longest row. Sorting by length within short runs of the visiting order
gives it rows of about one length, and keeps them near each other in space.
"""

import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.runtime.gpu import ceil_div, kernel

_RUN = 256
_FEWEST_ROWS = 2**16  # fewer do not repay the launch


def balanced_order(rows: Rows) -> Tensor:
    if rows.count < _FEWEST_ROWS:
        return rows.order
    if "balanced" not in rows.derived:
        rows.derived["balanced"] = balanced = torch.empty_like(rows.order)
        programs = ceil_div(rows.count, _RUN)
        _sort_runs.launch(
            programs, rows.order, rows.splits, balanced, rows.count, _RUN, num_warps=1
        )
    return rows.derived["balanced"]


@kernel
def _sort_runs(
    order: tl.tensor, splits: tl.tensor, balanced: tl.tensor, count: tl.int32, RUN: tl.constexpr
) -> None:
    first, place = tl.program_id(0) * RUN, tl.arange(0, RUN)
    inside = place < count - first
    row = tl.load(order + first + place, inside, 0)
    length = (tl.load(splits + row + 1) - tl.load(splits + row)).to(tl.int32)
    # Runs rise or fall by a hash, so a warp that strides through them gets long and short rows.
    direction = (tl.program_id(0) % 4096 * 40503 >> 15 & 1) * 2 - 1
    keys = tl.sort(tl.where(inside, length * direction * RUN + place, 2**31 - 1))
    tl.store(balanced + first + place, tl.load(order + first + (keys & RUN - 1), inside), inside)
