"""A stable radix sort of the pairs by source: atomics would fill the rows in a changing order."""

import torch
from torch import Tensor

from pointcarlo.ops._rows import Rows
from pointcarlo.ops.grid.gpu import sort_keys
from pointcarlo.ops.ragged.api import repeat_rows

MAX_PAIRS = 2**31 - 1  # what torch.sort takes


def transpose(rows: Rows, num_points: int) -> tuple[Tensor, Tensor, Tensor]:
    total, device = rows.indices.shape[0], rows.indices.device
    if total > MAX_PAIRS:
        raise ValueError(
            f"neighbors has {total:,} pairs; on a GPU, the transposed list that a backward pass "
            f"needs holds at most {MAX_PAIRS:,}. Use a smaller radius or batch."
        )
    sources, pairs = sort_keys(rows.indices, num_points.bit_length())
    pairs = pairs.int()
    splits = torch.searchsorted(sources, torch.arange(num_points + 1, device=device).to(sources.dtype))
    numbers = torch.arange(rows.count, dtype=torch.int32, device=device)
    owners = repeat_rows(numbers[:, None], rows.splits, total, rows.longest)[:, 0]
    return splits, owners.index_select(0, pairs), pairs
