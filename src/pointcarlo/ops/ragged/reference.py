import torch
from torch import Tensor

from pointcarlo import _checks
from pointcarlo.ops.conv.rows import row_of_each

summarise_splits = _checks.summarise_splits


def sum_rows(values: Tensor, splits: Tensor, dtype: torch.dtype) -> Tensor:
    wide = values.double() if values.is_floating_point() else values
    sums = wide.new_zeros(len(splits) - 1, values.shape[1])
    return sums.index_add(0, row_of_each(splits), wide).to(dtype)


def repeat_rows(values: Tensor, splits: Tensor, total: int) -> Tensor:
    return values[row_of_each(splits, total)]
