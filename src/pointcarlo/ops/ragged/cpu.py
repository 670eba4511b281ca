import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops.ragged.api import summing_type
from pointcarlo.ops.runtime.cpu import Array, as_array, balanced_chunks, empty, kernel, run
from pointcarlo.ops.runtime.simd import LANES, load, total, where_less, zeros

_GRAIN = 2**19  # values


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
