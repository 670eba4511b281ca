"""Numba building blocks for kernels that gather whole rows of features."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.conv.tiles import fetch_row, row_chunks
from pointcarlo.ops.runtime.cpu import Array, borrowing, run
from pointcarlo.ops.runtime.simd import LANES, fma, load, prefetch, total, zeros

_GRAIN = 2**21  # gathered values


def launch(function: Callable, rows: Rows, channels: int, *arguments: object) -> None:
    chunks = row_chunks(rows, 0, rows.count, _GRAIN // (channels + 32) + 1)
    run(function, chunks, (rows.splits, rows.indices, rows.order), rows.longest, *arguments)


def or_empty(tensor: Tensor | None, dtype: torch.dtype, dimensions: int = 2) -> Tensor:
    """An empty array stands for a missing one, so that one compiled kernel serves both cases."""
    if tensor is None:
        return torch.empty((0,) * dimensions, dtype=dtype)
    return tensor.to(dtype).contiguous()


def pair_numbers(pairs: Tensor | None) -> Tensor:
    return or_empty(pairs, torch.int32 if pairs is None else pairs.dtype, 1)


@borrowing
def visit_row(lists: tuple, visit: int, pairs: Array) -> tuple[int, int, int]:
    """The row, its start and its length. Rows lie far apart, so later ones are asked for early."""
    splits, indices, order = lists
    if visit + 8 < len(order):
        prefetch(splits, order[visit + 8])
        start = splits[order[visit + 4]]
        for pair in range(start, start + 48, 16):
            prefetch(indices, pair)
            if len(pairs):
                prefetch(pairs, pair)
    row = order[visit]
    return row, splits[row], splits[row + 1] - splits[row]


@borrowing
def fetch_neighbors(lists: tuple, visit: int, matrix: Array) -> None:
    """The rows of `matrix` that the next visit gathers."""
    splits, indices, order = lists
    if visit + 1 < len(order):
        row = order[visit + 1]
        for pair in range(np.uint64(splits[row]), np.uint64(splits[row + 1])):
            fetch_row(matrix, indices[pair])


@borrowing
def fetch_own(lists: tuple, visit: int, matrix: Array) -> None:
    if visit + 2 < len(lists[2]):
        fetch_row(matrix, lists[2][visit + 2])


@borrowing
def fetch_per_pair(lists: tuple, visit: int, pairs: Array, matrix: Array) -> None:
    splits, _, order = lists
    if len(matrix) and visit + 1 < len(order):
        row = order[visit + 1]
        for pair in range(splits[row], splits[row + 1]):
            prefetch(matrix, (original_pair(pairs, pair), 0))


@borrowing
def original_pair(pairs: Array, pair: int) -> Any:
    """Where a pair stands in the list by query. `pairs` is empty for that list itself."""
    return np.int64(pairs[np.uint64(pair)]) if len(pairs) else pair


@borrowing
def dot(left: Array, row: int, right: Array, other: int, first: int, stop: int) -> float:
    """Over the columns from `first` to `stop`, which are whole vectors."""
    sums = zeros(left)
    while first < stop:
        sums = fma(load(left, (row, first)), load(right, (other, first)), sums)
        first += LANES
    return total(sums)
