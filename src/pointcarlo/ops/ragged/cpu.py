import math

import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops.ragged.api import summing_type
from pointcarlo.ops.runtime.cpu import Array, as_array, balanced_chunks, empty, helper, kernel, run
from pointcarlo.ops.runtime.simd import LANES, Vector, exp2, load, store, total, where_less, zeros
from pointcarlo.ops.runtime.splits import LONGEST_ROW

_GRAIN = 2**19  # values
_HALF_LOG2_E = math.log2(math.e) / 2


def sum_rows(values: Tensor, splits: Tensor, dtype: torch.dtype) -> Tensor:
    values = values.to(summing_type(values.dtype))
    width = values.shape[1]
    sums = empty((len(splits) - 1, width), values.dtype)
    if width == 1:
        function = _sum_floats if values.is_floating_point() else _sum_integers
        run(function, _chunks(splits, width), values.view(-1), splits, sums.view(-1))
    else:
        run(_sum_columns, _chunks(splits, width), values, splits, sums)
    return sums.to(dtype)


def repeat_rows(values: Tensor, splits: Tensor, total: int) -> Tensor:
    wide = values.to(summing_type(values.dtype))
    repeated = empty((total, values.shape[1]), wide.dtype)
    run(_repeat, _chunks(splits, values.shape[1]), wide, splits, repeated)
    return repeated.to(values.dtype)


def extreme_rows(values: Tensor, splits: Tensor, largest: bool) -> tuple[Tensor, Tensor]:
    wide, shape = values.to(summing_type(values.dtype)), (len(splits) - 1, values.shape[1])
    best, winners = empty(shape, wide.dtype), empty(shape, torch.int64)
    run(_extremes, _chunks(splits, shape[1]), wide, splits, largest, best, winners)
    return best.to(values.dtype), winners


def softmax_rows(
    values: Tensor, splits: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    wide, shape = values.to(summing_type(values.dtype)), (len(splits) - 1, values.shape[1])
    out, peaks, totals = (empty(size, wide.dtype) for size in (wide.shape, shape, shape))
    run(_softmax, _chunks(splits, 8 * shape[1]), wide, splits, out, peaks, totals)
    return out.to(dtype), peaks, totals


def summarise_splits(splits: Tensor) -> list[int]:
    return list(_summarise(as_array(splits)))


@kernel
def _summarise(splits: Array) -> tuple[int, int, int, int]:
    shortest = longest = 0
    for row in range(len(splits) - 1):
        length = splits[row + 1] - splits[row]
        shortest, longest = min(shortest, length), max(longest, length)
    return splits[0], splits[-1], shortest, longest


def _chunks(splits: Tensor, width: int) -> list[int]:
    return balanced_chunks(as_array(splits), _GRAIN // max(width, 1) + 1)


@kernel
def _sum_floats(values: Array, splits: Array, sums: Array, first: int, stop: int) -> None:
    """Four masked vectors a step: most rows then take one or two, which the processor predicts."""
    step = 4 * LANES
    places, tail = np.arange(step).astype(values.dtype), np.zeros(step, values.dtype)
    for row in range(first, stop):
        running, end = zeros(values), splits[row + 1]
        for start in range(splits[row], end, step):
            inside = start + step <= len(values)
            if not inside:
                for at in range(end - start):
                    tail[at] = values[start + at]
            for at in range(0, step, LANES):
                part = load(values, start + at) if inside else load(tail, at)
                running = running + where_less(load(places, at), end - start, part, 0)
        sums[row] = total(running)


@kernel
def _sum_integers(values: Array, splits: Array, sums: Array, first: int, stop: int) -> None:
    for row in range(first, stop):
        running = 0
        for item in range(np.uint64(splits[row]), np.uint64(splits[row + 1])):
            running += values[item]
        sums[row] = running


@kernel
def _sum_columns(values: Array, splits: Array, sums: Array, first: int, stop: int) -> None:
    for row in range(first, stop):
        for column in range(values.shape[1]):
            sums[row, column] = 0
        for item in range(splits[row], splits[row + 1]):
            for column in range(values.shape[1]):
                sums[row, column] += values[item, column]


@kernel
def _repeat(values: Array, splits: Array, repeated: Array, first: int, stop: int) -> None:
    flat = repeated.reshape(-1)
    for row in range(first, stop):
        if values.shape[1] == 1:
            flat[splits[row] : splits[row + 1]] = values[row, 0]
        else:
            for item in range(splits[row], splits[row + 1]):
                for column in range(values.shape[1]):
                    repeated[item, column] = values[row, column]


@kernel
def _extremes(
    values: Array, splits: Array, largest: bool, best: Array, winners: Array, first: int, stop: int
) -> None:
    for row in range(first, stop):
        start, end = splits[row], splits[row + 1]
        for column in range(values.shape[1]):
            best[row, column] = values[start, column] if start < end else 0
            winners[row, column] = start if start < end else len(values)
        for item in range(start + 1, end):
            for column in range(values.shape[1]):
                value, held, winner = values[item, column], best[row, column], winners[row, column]
                # Written so that NaN beats every number, and without branches.
                better = (not (value <= held if largest else value >= held)) & (held == held)
                best[row, column] = value if better else held
                winners[row, column] = item if better else winner


@kernel
def _softmax(
    values: Array, splits: Array, out: Array, peaks: Array, totals: Array, first: int, stop: int
) -> None:
    scores = np.empty(LONGEST_ROW + LANES, values.dtype)
    for row in range(first, stop):
        start, length = splits[row], splits[row + 1] - splits[row]
        for column in range(values.shape[1]):
            for item in range(length):
                scores[item] = values[np.uint64(start + item), column]
            peaks[row, column], mass = exponentiate(scores, length)
            totals[row, column] = mass
            inverse = values.dtype.type(1 / (mass or 1))
            for item in range(length):
                out[np.uint64(start + item), column] = scores[item] * inverse


@helper
def exponentiate(scores: Array, length: int) -> tuple[float, float]:
    """Turns scores into exp(score - peak), and returns the peak and their total.

    The peak is never -inf. `scores` needs room for one more vector.
    """
    peak = np.finfo(scores.dtype).min
    for item in range(length):
        peak = scores[item] if scores[item] > peak else peak
    store(scores, length, zeros(scores) - np.inf)
    sums = zeros(scores)
    for item in range(0, length, LANES):
        powers = decay(load(scores, item) - peak)
        store(scores, item, powers)
        sums = sums + powers
    return peak, total(sums)


@helper
def decay(exponent: Vector) -> Vector:
    """exp, for exponents up to 0. As a square, since `exp2` stops short of underflow."""
    root = exp2(exponent * _HALF_LOG2_E)
    return where_less(exponent, np.inf, root * root, exponent)  # keeps NaN
