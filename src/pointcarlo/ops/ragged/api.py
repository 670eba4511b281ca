import math
from typing import Any

import torch
from torch import Tensor

from pointcarlo import _checks as check
from pointcarlo._interop import Array, as_tensor
from pointcarlo.ops.conv.rows import LONGEST_ROW, PIECE, cut_long_rows
from pointcarlo.ops.runtime.dispatch import kernels
from pointcarlo.ops.runtime.library import operator


def reduce_subarrays_sum(values: Array, row_splits: Array) -> Tensor:
    """`out[i] = values[row_splits[i]:row_splits[i + 1]].sum(0)`. Differentiable.

    Args:
        values: [E, ...], int32, int64 or any float type. Halves are summed in float32.
        row_splits: [M + 1] int64, from 0 to E, never decreasing.

    Returns:
        [M, ...] in the type of `values`. An empty row gives 0.
    """
    values, row_splits = as_tensor("values", values), as_tensor("row_splits", row_splits)
    check.tensor("values", values, check.INDICES + check.FLOATS)
    if values.ndim == 0:
        raise ValueError("values must have at least one dimension")
    check.same_device("row_splits", row_splits, "values", values)
    flat = values.reshape(values.shape[0], math.prod(values.shape[1:]))
    if torch.compiler.is_compiling():
        sums = _registered_sum(flat, row_splits)
    else:
        sums = _Sum.apply(flat, *_checked(row_splits, len(flat)))
    return sums.view(sums.shape[0], *values.shape[1:])


def _checked(splits: Tensor, total: int) -> tuple[Tensor, int]:
    """The splits, and their longest row."""
    summarise = kernels("ragged", splits).summarise_splits
    return splits.contiguous(), check.row_splits("row_splits", splits, total, summarise)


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


def _fake_sum(values: Tensor, splits: Tensor) -> Tensor:
    return values.new_empty(splits.shape[0] - 1, values.shape[1])


@operator("reduce_subarrays_sum", _fake_sum)
def _registered_sum(values: Tensor, splits: Tensor) -> Tensor:
    return sum_rows(values, *_checked(splits, len(values)))


@operator("repeat_subarrays", lambda values, _, total: values.new_empty(total, values.shape[1]))
def _registered_repeat(values: Tensor, splits: Tensor, total: int) -> Tensor:
    splits, longest = _checked(splits, total)
    return repeat_rows(values, splits, total, longest)


def _keep_splits(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.total = inputs[0].shape[0]


_registered_sum.register_autograd(
    lambda ctx, grad: (_registered_repeat(grad, *ctx.saved_tensors, ctx.total), None),
    setup_context=_keep_splits,
)
_registered_repeat.register_autograd(
    lambda ctx, grad: (_registered_sum(grad, *ctx.saved_tensors), None, None),
    setup_context=_keep_splits,
)
