"""One head of one row at a time. Lanes hold eight channels, or eight pairs in the softmax."""

import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops.aggregation.cpu_rows import (
    borrowing,
    dot,
    fetch_neighbors,
    fetch_own,
    fetch_per_pair,
    launch,
    or_empty,
    original_pair,
    pair_numbers,
    visit_row,
)
from pointcarlo.ops.conv.checks import padded
from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.ragged.api import summing_type
from pointcarlo.ops.ragged.cpu import decay, exponentiate
from pointcarlo.ops.runtime.cpu import Array, empty, kernel
from pointcarlo.ops.runtime.simd import LANES, fma, load, splat, store, zeros


def forward(
    rows: Rows, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, heads: int,
    scale: float, dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    wide = [_widened(matrix, heads) for matrix in (queries, keys, values)]
    out = empty(wide[0].shape, wide[0].dtype)
    peaks, totals = (empty((rows.count, heads), out.dtype) for _ in range(2))
    launch(
        _forward, rows, out.shape[1], *wide, or_empty(bias, out.dtype), scale, out, peaks, totals
    )
    return _narrowed(out, queries, heads, dtype), peaks, totals


def backward(
    rows: Rows, pairs: Tensor | None, own: tuple[Tensor, Tensor], others: tuple[Tensor, Tensor],
    bias: Tensor | None, summaries: Tensor, scale: float, of_bias: bool, dtype: torch.dtype,
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    heads, kind = summaries.shape[1], summaries.dtype
    wide = [_widened(matrix, heads) for matrix in (*own, *others)]
    grad_own = empty(wide[0].shape, kind)
    per_pair = len(rows.indices) if of_bias else 0, heads
    second = empty(per_pair if pairs is None else grad_own.shape, kind)
    launch(
        _backward, rows, grad_own.shape[1], pair_numbers(pairs), *wide, or_empty(bias, kind),
        summaries.flatten(1), scale, grad_own, second,
    )  # fmt: skip
    grad_own = _narrowed(grad_own, own[0], heads, dtype)
    if pairs is not None:
        return grad_own, _narrowed(second, own[0], heads, dtype)
    return grad_own, second.to(bias.dtype) if of_bias and bias is not None else None


def _widened(matrix: Tensor, heads: int) -> Tensor:
    """With whole vectors for each head."""
    by_head = padded(matrix.view(len(matrix) * heads, -1), summing_type(matrix.dtype), LANES)
    return by_head.view(len(matrix), -1)


def _narrowed(wide: Tensor, like: Tensor, heads: int, dtype: torch.dtype) -> Tensor:
    if wide.shape == like.shape:
        return wide.to(dtype)
    out = like.new_empty(like.shape, dtype=dtype)
    by_head = out.unflatten(1, (heads, -1))
    by_head.copy_(wide.unflatten(1, (heads, -1))[..., : by_head.shape[2]])
    return out


@kernel
def _forward(
    lists: tuple, longest: int, queries: Array, keys: Array, values: Array, bias: Array,
    scale: float, out: Array, peaks: Array, totals: Array, first: int, stop: int,
) -> None:  # fmt: skip
    indices, heads = lists[1], peaks.shape[1]
    no_pairs, width = indices[:0], queries.shape[1] // heads
    scores, factor = np.zeros(longest + LANES, out.dtype), out.dtype.type(scale)
    for visit in range(first, stop):
        row, start, length = visit_row(lists, visit, no_pairs)
        _fetch(lists, visit, queries, out, keys, values)
        fetch_per_pair(lists, visit, no_pairs, bias)
        for head in range(heads):
            left = head * width
            for pair in range(length):
                place = np.uint64(start + pair)
                score = dot(queries, row, keys, indices[place], left, left + width) * factor
                scores[pair] = score + bias[place, head] if len(bias) else score
            peaks[row, head], total = exponentiate(scores, length)
            totals[row, head] = total
            _mix(out, row, left, width, scores, 1 / (total or 1), values, indices, start, length)


@kernel
def _backward(
    lists: tuple, longest: int, pairs: Array, own: Array, own_second: Array, others: Array,
    others_second: Array, bias: Array, summaries: Array, scale: float, grad_own: Array,
    grad_second: Array, first: int, stop: int,
) -> None:  # fmt: skip
    indices, heads = lists[1], summaries.shape[1] // 3
    width, factor = own.shape[1] // heads, own.dtype.type(scale)
    shares, grads = np.zeros(longest + LANES, own.dtype), np.zeros(longest + LANES, own.dtype)
    inverses = np.zeros(longest + LANES, own.dtype)
    for visit in range(first, stop):
        row, start, length = visit_row(lists, visit, pairs)
        _fetch(lists, visit, own, own_second, others, others_second)
        fetch_per_pair(lists, visit, pairs, bias)
        fetch_own(lists, visit, grad_own)
        if len(pairs):
            fetch_own(lists, visit, grad_second)
            fetch_neighbors(lists, visit, summaries)
        for head in range(heads):
            left = head * width
            for pair in range(length):
                index = indices[np.uint64(start + pair)]
                query = np.uint32(index if len(pairs) else row)
                score = dot(own, row, others, index, left, left + width) * factor
                if len(bias):
                    score += bias[np.uint64(original_pair(pairs, start + pair)), head]
                product = dot(own_second, row, others_second, index, left, left + width)
                shares[pair] = score - summaries[query, 3 * head]
                inverses[pair] = summaries[query, 3 * head + 1]
                grads[pair] = product - summaries[query, 3 * head + 2]
            for pair in range(0, length, LANES):
                share = decay(load(shares, pair)) * load(inverses, pair)
                store(shares, pair, share)
                store(grads, pair, share * load(grads, pair))
            _mix(grad_own, row, left, width, grads, scale, others, indices, start, length)
            if len(pairs):
                _mix(
                    grad_second,
                    row,
                    left,
                    width,
                    shares,
                    1.0,
                    others_second,
                    indices,
                    start,
                    length,
                )
            elif len(grad_second):
                for pair in range(length):
                    grad_second[np.uint64(start + pair), head] = grads[pair]


@borrowing
def _fetch(
    lists: tuple, visit: int, own: Array, own_too: Array, far: Array, far_too: Array
) -> None:
    fetch_own(lists, visit, own)
    fetch_own(lists, visit, own_too)
    fetch_neighbors(lists, visit, far)
    fetch_neighbors(lists, visit, far_too)


@borrowing
def _mix(
    out: Array, row: int, left: int, width: int, weights: Array, factor: float, matrix: Array,
    indices: Array, start: int, length: int,
) -> None:  # fmt: skip
    """One head of a row of `out`: `factor` times the weighted sum of its neighbours' rows."""
    for column in range(left, left + width, LANES):
        sums = zeros(out)
        for pair in range(length):
            index = indices[np.uint64(start + pair)]
            sums = fma(splat(weights, pair), load(matrix, (index, column)), sums)
        store(out, (row, column), sums * factor)
