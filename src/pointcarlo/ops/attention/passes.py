"""Attention's forward and backward passes, on [points, heads * channels]. Unchecked."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pointcarlo.ops.aggregation.contraction import (
    BY_PAIR,
    BY_QUERY,
    BY_SOURCE,
    Contract,
    Result,
    of_owners,
)
from pointcarlo.ops.conv.checks import short_rows
from pointcarlo.ops.conv.rows import PIECE, Rows, rows_of
from pointcarlo.ops.ragged.api import (
    Softmax,
    join_softmax,
    softmax_gradient,
    sum_rows,
    summing_type,
)
from pointcarlo.ops.runtime.dispatch import kernels
from pointcarlo.ops.transpose.api import transposed_rows
from pointcarlo.structures import Neighbors

Inputs = Sequence[Any]  # the queries, the keys, the values, and the bias or None


class Job(NamedTuple):
    neighbors: Neighbors
    heads: int
    scale: float


def forward(job: Job, *inputs: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and each softmax's peak and total, from which the backward pass recomputes."""
    queries, *others = (x if x is None else x.contiguous() for x in inputs)
    rows, wide = rows_of(job.neighbors), summing_type(queries.dtype)
    if rows.indices.shape[0] == 0:
        peaks = queries.new_zeros(rows.count, job.heads, dtype=wide)
        return torch.zeros_like(queries), peaks, peaks.clone()
    backend, (pieces, owners) = kernels("attention", queries), short_rows(rows)
    if owners is None:
        return backend.forward(rows, queries, *others, job.heads, job.scale, queries.dtype)
    parts, *summaries = backend.forward(pieces, queries[owners], *others, *job[1:], wide)
    shares, peaks, totals = join_softmax(*summaries, owners, rows.pieces[2], rows.longest)
    parts.unflatten(1, (job.heads, -1)).mul_(shares[..., None])
    return _joined(parts, rows, queries.dtype), peaks, totals


def backward(
    job: Job, inputs: Inputs, outputs: Sequence[Tensor], grad: Tensor, wanted: Sequence[bool]
) -> list[Tensor | None]:
    """One walk over the list by query, and one over that by source."""
    queries, keys, values, bias = inputs = [x if x is None else x.contiguous() for x in inputs]
    if job.neighbors.indices.shape[0] == 0:
        return [torch.zeros_like(x) if w else None for x, w in zip(inputs, wanted, strict=True)]
    (out, peaks, totals), grad = outputs, grad.contiguous()
    means = (grad.to(peaks.dtype) * out).unflatten(1, (job.heads, -1)).sum(2)
    summaries = torch.stack([peaks, totals.clamp(min=1).reciprocal_(), means], dim=2)
    backend, grads = kernels("attention", queries), [None] * 4

    def walk(rows: Rows, pairs: Tensor | None, own: tuple, others: tuple) -> list:
        pieces, owners = short_rows(rows)
        dtype = queries.dtype if owners is None else peaks.dtype
        own = tuple(of_owners(matrix, owners) for matrix in own)
        summary = of_owners(summaries, owners) if pairs is None else summaries
        settings = job.scale, wanted[3], dtype
        first, second = backend.backward(pieces, pairs, own, others, bias, summary, *settings)
        if owners is None:
            return [first, second]
        return [
            _joined(first, rows, queries.dtype),
            second if pairs is None else _joined(second, rows, queries.dtype),
        ]

    if wanted[0] or wanted[3]:
        grads[0], grads[3] = walk(rows_of(job.neighbors), None, (queries, grad), (keys, values))
    if wanted[1] or wanted[2]:
        grads[1:3] = walk(*transposed_rows(job.neighbors), (keys, values), (queries, grad))
    return [found if is_wanted else None for found, is_wanted in zip(grads, wanted, strict=True)]


def differentiable_backward(
    job: Job, inputs: Inputs, grad: Tensor, wanted: Sequence[bool]
) -> list[Tensor | None]:
    """The same from operators that have every derivative. It stores values per pair and head."""
    queries, keys, values, bias = inputs
    neighbors, heads, scale = job
    per_pair = Result(BY_PAIR, heads, summing_type(queries.dtype))
    by_query, by_source = (
        Result(side, keys.shape[1], keys.dtype) for side in (BY_QUERY, BY_SOURCE)
    )

    def contract(result: Result, *operands: Tensor | None) -> Tensor:
        return Contract.apply(neighbors, result, None, *operands)

    rows = neighbors.row_splits, neighbors._longest
    scores = contract(per_pair, queries, None, keys) * scale
    shares = Softmax.apply(scores if bias is None else scores + bias, *rows)
    grad_scores = softmax_gradient(shares, contract(per_pair, grad, None, values), *rows)
    scaled = grad_scores * scale
    return [
        contract(by_query, None, scaled, keys) if wanted[0] else None,
        contract(by_source, queries, scaled, None) if wanted[1] else None,
        contract(by_source, grad, shares, None) if wanted[2] else None,
        grad_scores.to(bias.dtype) if wanted[3] else None,
    ]


def _joined(parts: Tensor, rows: Rows, dtype: torch.dtype) -> Tensor:
    return sum_rows(parts, rows.pieces[2], rows.longest // PIECE + 1).to(dtype)
