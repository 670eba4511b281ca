"""A line of `gpu_lines` is one head of one row. The softmax is online: one pass over the pairs."""

import math

import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.aggregation.gpu_lines import (
    Tuning,
    columns_of,
    gather_run,
    launch,
    load_run,
    locate,
    number_run,
)
from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.ragged.api import summing_type
from pointcarlo.ops.ragged.gpu import lowest_like, widened
from pointcarlo.ops.runtime.gpu import helper, kernel

# With more warps, the values for each pair and head would pass through shared memory.
_FORWARD, _BACKWARD = Tuning(2, 2), Tuning(1, 2)
_LOG2_E = tl.constexpr(math.log2(math.e))


def forward(
    rows: Rows, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, heads: int,
    scale: float, dtype: torch.dtype,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    out = torch.empty_like(queries, dtype=dtype)
    peaks = queries.new_empty(rows.count, heads, dtype=summing_type(dtype))
    totals = torch.empty_like(peaks)
    launch(_forward, _FORWARD, rows, keys, heads, values, queries, bias, scale, out, peaks, totals)
    return out, peaks, totals


def backward(
    rows: Rows, pairs: Tensor | None, own: tuple[Tensor, Tensor], others: tuple[Tensor, Tensor],
    bias: Tensor | None, summaries: Tensor, scale: float, of_bias: bool, dtype: torch.dtype,
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    grad_own, second = torch.empty_like(own[0], dtype=dtype), None
    if pairs is not None:
        second = torch.empty_like(grad_own)
    elif of_bias and bias is not None:
        second = torch.empty_like(bias)
    launch(
        _backward, _BACKWARD, rows, others[0], summaries.shape[1],
        others[1], *own, None if bias is None else pairs, bias, summaries, scale, grad_own, second,
        pairs is not None,
    )  # fmt: skip
    return grad_own, second


@kernel
def _forward(
    order: tl.tensor, splits: tl.tensor, indices: tl.tensor, count: tl.int32, keys: tl.tensor,
    values: tl.tensor, queries: tl.tensor, bias: tl.tensor, scale: tl.float64, out: tl.tensor,
    peaks: tl.tensor, totals: tl.tensor, GROUPS: tl.constexpr, WIDTH: tl.constexpr,
    TILE: tl.constexpr, LINES: tl.constexpr, UNROLL: tl.constexpr,
) -> None:  # fmt: skip
    CHANNELS: tl.constexpr = GROUPS * WIDTH
    row, head, start, length, exists = locate(order, splits, count, GROUPS, WIDTH, TILE, LINES)
    _, column, fits = columns_of(head, WIDTH, TILE)
    query = widened(tl.load(queries + row * CHANNELS + column, fits, 0))
    factor = tl.full([LINES, 1], scale, query.dtype)
    sums, total, peak = tl.zeros_like(query), tl.zeros_like(factor), lowest_like(factor)
    run = load_run(indices + start, 0, length, UNROLL)
    key_run = gather_run(keys + column, CHANNELS, run, length, fits)
    value_run = gather_run(values + column, CHANNELS, run, length, fits)
    run = load_run(indices + start, UNROLL, length, UNROLL)
    for step in range(0, tl.max(length), UNROLL):
        numbers, left = number_run(None, start, step, length, UNROLL), length - step
        if bias is not None:
            biases = gather_run(bias + head, GROUPS, numbers, left, True)
        scores, higher = (), peak
        for turn in tl.static_range(UNROLL):
            score = _dot(query, key_run[turn]) * factor
            if bias is not None:
                score += widened(biases[turn])
            scores += (tl.where(turn < left, score, float("-inf")),)
            higher = tl.maximum(higher, scores[turn])
        key_run = gather_run(keys + column, CHANNELS, run, left - UNROLL, fits)
        shrink, peak = _decay(peak - higher), higher
        sums, total = sums * shrink, total * shrink
        for turn in tl.static_range(UNROLL):
            share = _decay(scores[turn] - peak)
            sums, total = sums + share * widened(value_run[turn]), total + share
        value_run = gather_run(values + column, CHANNELS, run, left - UNROLL, fits)
        run = load_run(indices + start, step + 2 * UNROLL, length, UNROLL)
    tl.store(out + row * CHANNELS + column, sums / tl.where(total == 0, 1.0, total), exists & fits)
    tl.store(peaks + row * GROUPS + head, peak, exists)
    tl.store(totals + row * GROUPS + head, total, exists)


@kernel
def _backward(
    order: tl.tensor, splits: tl.tensor, indices: tl.tensor, count: tl.int32, others: tl.tensor,
    others_second: tl.tensor, own: tl.tensor, own_second: tl.tensor, pairs: tl.tensor,
    bias: tl.tensor, summaries: tl.tensor, scale: tl.float64, grad_own: tl.tensor,
    grad_second: tl.tensor, BY_SOURCE: tl.constexpr, GROUPS: tl.constexpr, WIDTH: tl.constexpr,
    TILE: tl.constexpr, LINES: tl.constexpr, UNROLL: tl.constexpr,
) -> None:  # fmt: skip
    CHANNELS: tl.constexpr = GROUPS * WIDTH
    row, head, start, length, exists = locate(order, splits, count, GROUPS, WIDTH, TILE, LINES)
    _, column, fits = columns_of(head, WIDTH, TILE)
    place = row * CHANNELS + column
    first = widened(tl.load(own + place, fits, 0))
    second = widened(tl.load(own_second + place, fits, 0))
    factor = tl.full([LINES, 1], scale, first.dtype)
    sums, second_sums = tl.zeros_like(first), tl.zeros_like(first)
    run = load_run(indices + start, 0, length, UNROLL)
    firsts = gather_run(others + column, CHANNELS, run, length, fits)
    seconds = gather_run(others_second + column, CHANNELS, run, length, fits)
    queries = run if BY_SOURCE else (row,)
    peaks, inverses, means = _gather_summaries(summaries, head, GROUPS, queries, length)
    run = load_run(indices + start, UNROLL, length, UNROLL)
    for step in range(0, tl.max(length), UNROLL):
        numbers, left = number_run(pairs, start, step, length, UNROLL), length - step
        if bias is not None:
            biases = gather_run(bias + head, GROUPS, numbers, left, True)
        for turn in tl.static_range(UNROLL):
            score = _dot(first, firsts[turn]) * factor
            if bias is not None:
                score += widened(biases[turn])
            # A score that is rounded otherwise than in the forward pass must not pass the peak.
            share = _decay(tl.minimum(score - peaks[turn % len(peaks)], 0.0))
            share *= inverses[turn % len(peaks)]
            grad = share * (_dot(second, seconds[turn]) - means[turn % len(peaks)])
            sums += tl.where(turn < left, grad, 0.0) * widened(firsts[turn])
            if BY_SOURCE:
                second_sums += share * widened(seconds[turn])
            elif grad_second is not None:
                tl.store(grad_second + numbers[turn] * GROUPS + head, grad, turn < left)
        firsts = gather_run(others + column, CHANNELS, run, left - UNROLL, fits)
        seconds = gather_run(others_second + column, CHANNELS, run, left - UNROLL, fits)
        if BY_SOURCE:
            peaks, inverses, means = _gather_summaries(summaries, head, GROUPS, run, left - UNROLL)
        run = load_run(indices + start, step + 2 * UNROLL, length, UNROLL)
    tl.store(grad_own + place, sums * factor, exists & fits)
    if BY_SOURCE:
        tl.store(grad_second + place, second_sums, exists & fits)


@helper
def _gather_summaries(
    summaries: tl.tensor, head: tl.tensor, HEADS: tl.constexpr, run: tl.tuple, left: tl.tensor
) -> tl.tuple:
    peaks = gather_run(summaries + 3 * head, 3 * HEADS, run, left, True)
    inverses = gather_run(summaries + 3 * head + 1, 3 * HEADS, run, left, True)
    return peaks, inverses, gather_run(summaries + 3 * head + 2, 3 * HEADS, run, left, True)


@helper
def _dot(own: tl.tensor, other: tl.tensor) -> tl.tensor:
    return tl.sum(own * widened(other), 1, keep_dims=True)


@helper
def _decay(exponent: tl.tensor) -> tl.tensor:
    """Unlike `tl.exp`, it spends nothing on subnormal results."""
    return tl.exp2(exponent * _LOG2_E)
