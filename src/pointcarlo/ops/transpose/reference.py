import torch
from torch import Tensor

from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.runtime.splits import row_of_each, splits_of


def transpose(rows: Rows, num_points: int) -> tuple[Tensor, Tensor, Tensor]:
    """Row splits by point, each pair's old row, and each pair's old position."""
    pairs = rows.indices.argsort(stable=True)
    splits = splits_of(torch.bincount(rows.indices, minlength=num_points))
    return splits, row_of_each(rows.splits)[pairs].int(), pairs


def reorder(values: Tensor, transposed: Rows, pairs: Tensor) -> Tensor:
    """Per-pair values, in the order of the transposed list."""
    return values.index_select(0, pairs)
