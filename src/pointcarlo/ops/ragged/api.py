import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.interop import Array, as_tensor
from pointcarlo.ops.runtime import transforms
from pointcarlo.ops.runtime.dispatch import kernels
from pointcarlo.ops.runtime.library import operator
from pointcarlo.ops.runtime.splits import LONGEST_ROW, PIECE, cut_long_rows

REDUCTIONS = ("sum", "mean", "max", "min")


def reduce_subarrays(values: Array, row_splits: Array, reduce: str = "sum") -> Tensor:
    """Reduces each row `values[row_splits[i]:row_splits[i + 1]]` along its first axis.

    The result is differentiable. The gradient of a maximum or minimum goes to the first item that
    holds it. NaN propagates.

    Args:
        values: A tensor [E, ...] of any float type. Half precision is summed in float32. Except for
            "mean", it may also be int32 or int64.
        row_splits: Where each row starts, [M + 1] in int64. It runs from 0 to E and never
            decreases.
        reduce: One of "sum", "mean", "max" and "min".

    Returns:
        A tensor [M, ...] of the values' type. An empty row gives 0.
    """
    check_reduction(reduce)
    if reduce in ("max", "min"):
        return extremes_of_subarrays(values, row_splits, reduce == "max")[0]
    types = check.FLOATS if reduce == "mean" else check.INDICES + check.FLOATS
    flat, splits, trailing = _flattened(values, row_splits, types)
    dtype = summing_type(flat.dtype) if reduce == "mean" else flat.dtype
    out = _run(_Sum, _registered_sum, flat, splits, dtype)
    if reduce == "mean":
        out = row_means(out, splits, flat.dtype)
    return out.view(out.shape[0], *trailing)


def extremes_of_subarrays(values: Array, row_splits: Array, largest: bool) -> tuple[Tensor, Tensor]:
    """Each row's extremes, and the first item that holds each. An empty row gives 0 and E."""
    flat, splits, trailing = _flattened(values, row_splits, check.INDICES + check.FLOATS)
    best, items = _run(_Extreme, _registered_extreme, flat, splits, largest)
    return best.view(best.shape[0], *trailing), items.view(best.shape[0], *trailing)


def reduce_subarrays_sum(values: Array, row_splits: Array) -> Tensor:
    """Sums each row of `values`. It is the same as `reduce_subarrays` with "sum"."""
    return reduce_subarrays(values, row_splits)


def softmax_subarrays(values: Array, row_splits: Array) -> Tensor:
    """Computes the softmax over the items of each row, for each column separately.

    The result is differentiable. An item of -inf gives 0, even if the whole row is -inf. An item of
    NaN or +inf makes its row NaN.

    Args:
        values: A tensor [E, ...] of any float type. Half precision is computed in float32.
        row_splits: Where each row starts, [M + 1] in int64. It runs from 0 to E and never
            decreases.

    Returns:
        A tensor with the shape and type of `values`.
    """
    flat, splits, trailing = _flattened(values, row_splits, check.FLOATS)
    return _run(_Softmax, _registered_softmax, flat, splits).view(flat.shape[0], *trailing)


def check_reduction(reduce: str) -> None:
    if reduce not in REDUCTIONS:
        raise ValueError(f'reduce must be "sum", "mean", "max" or "min", not {reduce!r}')


def _flattened(
    values: Array, row_splits: Array, types: tuple[torch.dtype, ...]
) -> tuple[Tensor, Tensor, torch.Size]:
    """[E, C], the splits, and the shape that C stands for. The splits' values are checked later."""
    values, row_splits = as_tensor("values", values), as_tensor("row_splits", row_splits)
    check.tensor("values", values, types)
    if values.ndim == 0:
        raise ValueError("values must have at least one dimension")
    check.same_device("row_splits", row_splits, "values", values)
    trailing = values.shape[1:]
    return values.reshape(values.shape[0], math.prod(trailing)), row_splits, trailing


def _run(function: Any, registered: Callable, values: Tensor, splits: Tensor, *rest: Any) -> Any:
    if torch.compiler.is_compiling():
        return registered(values, splits, *rest)
    return function.call(values, *_checked(splits, len(values)), *rest)


def _checked(splits: Tensor, total: int) -> tuple[Tensor, int]:
    """The splits, and their longest row."""
    summarise = kernels("ragged", splits).summarise_splits
    return splits.contiguous(), check.row_splits("row_splits", splits, total, summarise)


def sum_rows(
    values: Tensor, splits: Tensor, longest: int, dtype: torch.dtype | None = None
) -> Tensor:
    """[E, C] to [M, C], unchecked. Long rows are summed piece by piece, and then the pieces."""
    backend, dtype = kernels("ragged", values), dtype or values.dtype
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


def row_means(sums: Tensor, splits: Tensor, dtype: torch.dtype) -> Tensor:
    return (sums / splits.diff().clamp(min=1)[:, None]).to(dtype)


def extreme_rows(
    values: Tensor, splits: Tensor, longest: int, largest: bool
) -> tuple[Tensor, Tensor]:
    """[M, C] twice, unchecked: the extremes, and their items. An empty row gives 0 and E."""
    backend, values = kernels("ragged", values), values.contiguous()
    if longest <= LONGEST_ROW:
        return backend.extreme_rows(values, splits, largest)
    fine, _, ranges = cut_long_rows(splits)
    parts, items = backend.extreme_rows(values, fine, largest)
    best, pieces = extreme_rows(parts, ranges, math.ceil(longest / PIECE), largest)
    return best, items.gather(0, pieces)


def softmax_rows(values: Tensor, splits: Tensor, longest: int) -> Tensor:
    """[E, C], unchecked."""
    backend, values = kernels("ragged", values), values.contiguous()
    if longest <= LONGEST_ROW:
        return backend.softmax_rows(values, splits, values.dtype)[0]
    fine, owners, ranges = cut_long_rows(splits)
    shares, peaks, totals = backend.softmax_rows(values, fine, summing_type(values.dtype))
    factors = join_softmax(peaks, totals, owners, ranges, longest)[0]
    return shares.mul_(repeat_rows(factors, fine, len(values), LONGEST_ROW)).to(values.dtype)


def join_softmax(
    peaks: Tensor, totals: Tensor, owners: Tensor, ranges: Tensor, longest: int
) -> tuple[Tensor, Tensor, Tensor]:
    """From each piece's softmax: its share of its row, and the rows' peaks and totals."""
    most = math.ceil(longest / PIECE)
    peak = extreme_rows(peaks, ranges, most, True)[0]
    masses = totals * (peaks - peak[owners]).exp()
    total = sum_rows(masses, ranges, most)
    return masses / total.where(total != 0, 1)[owners], peak, total


def _softmax_gradient(shares: Tensor, grad: Tensor, splits: Tensor, longest: int | None) -> Tensor:
    """From a softmax and its gradient, that of its input. `longest` is None in a compiled graph."""
    products = shares * grad.to(summing_type(grad.dtype))
    total, dtype = products.shape[0], products.dtype
    if longest is None:
        means = _registered_repeat(_registered_sum(products, splits, dtype), splits, total)
    else:
        means = _Repeat.call(_Sum.call(products, splits, longest, dtype), splits, longest, total)
    return products.addcmul(shares, means, value=-1).to(shares.dtype)


class _Function(torch.autograd.Function):
    """These need no `Operation`: their derivatives are each other, and none keeps the values."""

    @classmethod
    def call(cls, *arguments: Any) -> Any:
        """`torch.func` needs the form with `setup_context`, whose every call takes longer."""
        return (cls if transforms.active() else _in_plain_form(cls)).apply(*arguments)


@cache
def _in_plain_form(function: Any) -> Any:
    def forward(ctx: Any, *arguments: Any) -> Any:
        function.setup_context(ctx, arguments, output := function.forward(*arguments))
        return output

    passes = {"forward": staticmethod(forward), "backward": staticmethod(function.backward)}
    return type(function.__name__, (torch.autograd.Function,), passes)


class _Sum(_Function):
    @staticmethod
    def forward(values: Tensor, splits: Tensor, longest: int, dtype: torch.dtype) -> Tensor:
        return sum_rows(values, splits, longest, dtype)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        values, splits, *ctx.settings = inputs
        ctx.save_for_backward(splits)
        ctx.total, ctx.dtype = values.shape[0], values.dtype

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple:
        rows = *ctx.saved_tensors, ctx.settings[0]
        return _Repeat.call(grad.to(ctx.dtype), *rows, ctx.total), None, None, None


class _Repeat(_Function):
    @staticmethod
    def forward(values: Tensor, splits: Tensor, longest: int, total: int) -> Tensor:
        return repeat_rows(values, splits, total, longest)

    setup_context = staticmethod(_Sum.setup_context)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple:
        return _Sum.call(grad, *ctx.saved_tensors, ctx.settings[0], ctx.dtype), None, None, None


class _Extreme(_Function):
    @staticmethod
    def forward(values: Tensor, splits: Tensor, longest: int, largest: bool) -> tuple:
        return extreme_rows(values, splits, longest, largest)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: tuple) -> None:
        ctx.save_for_backward(output[1])
        ctx.total = inputs[0].shape[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple:
        (items,) = ctx.saved_tensors
        # The spare item takes the gradients of the empty rows.
        grads = grad.new_zeros(ctx.total + 1, grad.shape[1]).scatter_(0, items, grad)
        return grads.narrow(0, 0, ctx.total), *[None] * (len(ctx.needs_input_grad) - 1)


class _Softmax(_Function):
    @staticmethod
    def forward(values: Tensor, splits: Tensor, longest: int) -> Tensor:
        return softmax_rows(values, splits, longest)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        _, splits, *ctx.settings = inputs
        ctx.save_for_backward(output, splits)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple:
        shares, splits = ctx.saved_tensors
        return _softmax_gradient(shares, grad, splits, *ctx.settings), None, None


def _per_row(values: Tensor, splits: Tensor, dtype: torch.dtype) -> Tensor:
    return values.new_empty(splits.shape[0] - 1, values.shape[1], dtype=dtype)


@operator("reduce_subarrays_sum", _per_row)
def _registered_sum(values: Tensor, splits: Tensor, dtype: torch.dtype) -> Tensor:
    return sum_rows(values, *_checked(splits, len(values)), dtype)


@operator("repeat_subarrays", lambda values, _, total: values.new_empty(total, values.shape[1]))
def _registered_repeat(values: Tensor, splits: Tensor, total: int) -> Tensor:
    splits, longest = _checked(splits, total)
    return repeat_rows(values, splits, total, longest)


def _fake_extreme(values: Tensor, splits: Tensor, largest: bool) -> tuple[Tensor, Tensor]:
    return _per_row(values, splits, values.dtype), _per_row(values, splits, torch.int64)


@operator("reduce_subarrays_extreme", _fake_extreme)
def _registered_extreme(values: Tensor, splits: Tensor, largest: bool) -> tuple[Tensor, Tensor]:
    return extreme_rows(values, *_checked(splits, len(values)), largest)


@operator("softmax_subarrays", lambda values, _: values.new_empty(values.shape))
def _registered_softmax(values: Tensor, splits: Tensor) -> Tensor:
    return softmax_rows(values, *_checked(splits, len(values)))


def _sum_backward(ctx: Any, grad: Tensor) -> tuple:
    return _registered_repeat(grad.to(ctx.dtype), *ctx.saved_tensors, ctx.total), None, None


def _repeat_backward(ctx: Any, grad: Tensor) -> tuple:
    return _registered_sum(grad, *ctx.saved_tensors, ctx.dtype), None, None


def _softmax_backward(ctx: Any, grad: Tensor) -> tuple:
    shares, splits = ctx.saved_tensors
    return _softmax_gradient(shares, grad, splits, None), None


_registered_sum.register_autograd(_sum_backward, setup_context=_Sum.setup_context)
_registered_repeat.register_autograd(_repeat_backward, setup_context=_Sum.setup_context)
_registered_extreme.register_autograd(_Extreme.backward, setup_context=_Extreme.setup_context)
_registered_softmax.register_autograd(_softmax_backward, setup_context=_Softmax.setup_context)
