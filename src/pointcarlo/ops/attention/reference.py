"""Queries, keys and values are [points, heads * channels] here and in the kernels."""

import torch
from torch import Tensor

from pointcarlo.ops.aggregation.reference import gather_sum, pair_products
from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.ragged.api import summing_type
from pointcarlo.ops.ragged.reference import softmax_rows
from pointcarlo.ops.runtime.splits import row_of_each


def forward(
    rows: Rows, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, heads: int,
    scale: float, dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    """The output, and the peaks and totals of each row's softmax."""
    scores = _scores(rows, queries, keys, bias, heads, scale)
    shares, peaks, totals = softmax_rows(scores, rows.splits, scores.dtype)
    return gather_sum(rows, None, values, shares, None, dtype), peaks, totals


def backward(
    rows: Rows, pairs: Tensor | None, own: tuple[Tensor, Tensor], others: tuple[Tensor, Tensor],
    bias: Tensor | None, summaries: Tensor, scale: float, of_bias: bool, dtype: torch.dtype,
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    """By query: the gradients of the queries and the bias. By source: of the keys and the values.

    A query has its query and its output's gradient, and a source its key and its value. `pairs` is
    given for the list by source. `summaries` is [queries, heads, 3]: the softmax's peak, the
    inverse of its total, and the product of the output with its gradient.
    """
    heads = summaries.shape[1]
    query = row_of_each(rows.splits) if pairs is None else rows.indices
    peaks, inverses, means = summaries[query].unbind(2)
    ordered = bias if pairs is None or bias is None else bias[pairs]
    shares = (_scores(rows, own[0], others[0], ordered, heads, scale) - peaks).exp() * inverses
    grad_scores = shares * (
        pair_products(rows, own[1], others[1], None, heads, means.dtype) - means
    )
    grad_own = gather_sum(rows, None, others[0], grad_scores * scale, None, dtype)
    if pairs is not None:
        return grad_own, gather_sum(rows, None, others[1], shares, None, dtype)
    return grad_own, grad_scores.to(bias.dtype) if of_bias and bias is not None else None


def _scores(
    rows: Rows, own: Tensor, others: Tensor, bias: Tensor | None, heads: int, scale: float
) -> Tensor:
    scores = pair_products(rows, own, others, None, heads, summing_type(own.dtype)) * scale
    return scores if bias is None else scores + bias
