import math

import torch
from torch import Tensor

from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.runtime.splits import row_of_each


def density(rows: Rows, window: float, dtype: torch.dtype, as_weights: bool) -> Tensor:
    """Each pair's density p or, `as_weights`, 1 / (n p). Stores all n² terms of every row."""
    assert rows.batch is not None
    row = row_of_each(rows.splits)
    lengths = rows.splits.diff()[row]
    pair = torch.repeat_interleave(lengths)
    place = torch.arange(len(pair), device=pair.device) - (lengths.cumsum(0) - lengths)[pair]
    other = rows.splits[row[pair]] + place

    members = rows.points[rows.indices]
    widths = (window * rows.radii[rows.batch[row]]).to(dtype)
    distances = (members[pair] - members[other]).to(dtype) / widths[pair, None]
    terms = torch.exp(-distances.square().sum(1) / 2) / ((2 * math.pi) ** 1.5 * window**3)
    sums = terms.new_zeros(len(row)).index_add(0, pair, terms)
    return 1 / sums if as_weights else sums / lengths
