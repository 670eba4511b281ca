import math
from typing import Any

import torch
from torch import Tensor

from pointcarlo import _checks as check
from pointcarlo.ops._backend import kernels
from pointcarlo.ops._rows import LONGEST_ROW, PIECE, cut_long_rows


def reduce_subarrays_sum(values: Tensor, row_splits: Tensor) -> Tensor:
    """`out[i] = values[row_splits[i]:row_splits[i + 1]].sum(0)`. Differentiable.

    Args:
        values: [E, ...], int32, int64 or any float type. Halves are summed in float32.
        row_splits: [M + 1] int64, from 0 to E, never decreasing.

    Returns:
        [M, ...] in the type of `values`. An empty row gives 0.
    """
    check.tensor("values", values, check.INDICES + check.FLOATS)
    if values.ndim == 0:
        raise ValueError("values must have at least one dimension")
    check.instance("row_splits", row_splits, Tensor)
    check.same_device("row_splits", row_splits, "values", values)
    summarise = kernels("ragged", values).summarise_splits
    longest = check.row_splits("row_splits", row_splits, len(values), summarise)
    flat = values.reshape(len(values), math.prod(values.shape[1:]))
    sums = _Sum.apply(flat, row_splits.contiguous(), longest)
    return sums.view(len(sums), *values.shape[1:])


def sum_rows(values: Tensor, splits: Tensor, longest: int) -> Tensor:
    """[E, C] to [M, C], unchecked. Long rows are summed piece by piece, and then the pieces."""
    backend, dtype = kernels("ragged", values), values.dtype
    values = values.contiguous()
    while longest > LONGEST_ROW:
        fine, _, splits = cut_long_rows(splits)
        values = backend.sum_rows(values, fine, summing_type(dtype))
        longest = math.ceil(longest / PIECE)
    return backend.sum_rows(values, splits, dtype)


def repeat_rows(values: Tensor, splits: Tensor, total: int, longest: int) -> Tensor:
    """[M, C] to [E, C], unchecked: each item gets its row's values."""
    if longest > LONGEST_ROW:
        splits, owners, _ = cut_long_rows(splits)
        values = values[owners]
    return kernels("ragged", values).repeat_rows(values.contiguous(), splits, total)


def summing_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, splits: Tensor, longest: int) -> Tensor:
        ctx.save_for_backward(splits)
        ctx.sizes = len(values), longest
        return sum_rows(values, splits, longest)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Repeat.apply(grad, *ctx.saved_tensors, *ctx.sizes), None, None


class _Repeat(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, splits: Tensor, total: int, longest: int) -> Tensor:
        ctx.save_for_backward(splits)
        ctx.longest = longest
        return repeat_rows(values, splits, total, longest)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return _Sum.apply(grad, *ctx.saved_tensors, ctx.longest), None, None, None
