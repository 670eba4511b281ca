"""Lanes hold eight channels, which are reduced over a whole row in registers."""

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
from pointcarlo.ops.conv.checks import packed, padded
from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.ragged.api import summing_type
from pointcarlo.ops.runtime.cpu import Array, empty, helper, kernel
from pointcarlo.ops.runtime.masks import beats, equal, where
from pointcarlo.ops.runtime.simd import LANES, Vector, load, pick, store, zeros


def gather_sum(
    rows: Rows, pairs: Tensor | None, features: Tensor, weights: Tensor | None,
    winners: Tensor | None, dtype: torch.dtype,
) -> Tensor:  # fmt: skip
    wide, weighting, out = _prepared(rows, features, weights)
    won = padded(or_empty(winners, torch.int32), torch.int32, LANES)
    launch(_sum, rows, wide.shape[1], pair_numbers(pairs), wide, weighting, won, out)
    return _narrowed(out, features, dtype)


def gather_extreme(
    rows: Rows, features: Tensor, weights: Tensor | None, largest: bool, with_winners: bool,
    dtype: torch.dtype,
) -> list[Tensor]:  # fmt: skip
    wide, weighting, out = _prepared(rows, features, weights)
    winners = empty((rows.count if with_winners else 0, wide.shape[1]), torch.int32)
    launch(_extreme, rows, wide.shape[1], wide, weighting, 1 if largest else -1, out, winners)
    out = _narrowed(out, features, dtype)
    return [out, _narrowed(winners, features, torch.int32)] if with_winners else [out]


def pair_products(
    rows: Rows, by_row: Tensor, features: Tensor, winners: Tensor | None, groups: int,
    dtype: torch.dtype,
) -> Tensor:  # fmt: skip
    wide = summing_type(features.dtype)
    out = empty((len(rows.indices), groups), wide)
    operands = packed(by_row, wide), packed(features, wide), or_empty(winners, torch.int32)
    launch(_products, rows, features.shape[1], *operands, out)
    return out.to(dtype)


def _prepared(rows: Rows, features: Tensor, weights: Tensor | None) -> tuple[Tensor, tuple, Tensor]:
    """Whole vectors of features; the weights, and which of them each lane takes; the result."""
    wide = padded(features, summing_type(features.dtype), LANES)
    channels, groups = features.shape[1], 1 if weights is None else weights.shape[1]
    group = np.arange(wide.shape[1], dtype=np.int32).clip(max=channels - 1) // (channels // groups)
    weighting = or_empty(weights, wide.dtype), group, group - group[::LANES].repeat(LANES)
    return wide, weighting, empty((rows.count, wide.shape[1]), wide.dtype)


def _narrowed(out: Tensor, features: Tensor, dtype: torch.dtype) -> Tensor:
    if out.shape[1] == features.shape[1]:
        return out.to(dtype)
    return out[:, : features.shape[1]].to(dtype, copy=True, memory_format=torch.contiguous_format)


@kernel
def _sum(
    lists: tuple, longest: int, pairs: Array, features: Array, weighting: tuple, winners: Array,
    out: Array, first: int, stop: int,
) -> None:  # fmt: skip
    indices, tile = lists[1], _weight_tile(weighting, longest)
    for visit in range(first, stop):
        row, start, length = visit_row(lists, visit, pairs)
        fetch_neighbors(lists, visit, features)
        if len(winners):
            fetch_neighbors(lists, visit, winners)
        fetch_own(lists, visit, out)
        fetch_per_pair(lists, visit, pairs, weighting[0])
        _fill_weights(tile, weighting[0], pairs, start, length)
        for column in range(0, features.shape[1], LANES):
            sums = zeros(out)
            for pair in range(length):
                index = indices[np.uint64(start + pair)]
                term = _weighted(load(features, (index, column)), tile, weighting, pair, column)
                if len(winners):
                    winner = load(winners, (index, column))
                    term = where(equal(winner, pairs[np.uint64(start + pair)]), term, 0)
                sums = sums + term
            store(out, (row, column), sums)


@kernel
def _extreme(
    lists: tuple, longest: int, features: Array, weighting: tuple, sign: int, out: Array,
    winners: Array, first: int, stop: int,
) -> None:  # fmt: skip
    indices, tile = lists[1], _weight_tile(weighting, longest)
    no_pairs = indices[:0]
    for visit in range(first, stop):
        row, start, length = visit_row(lists, visit, no_pairs)
        fetch_neighbors(lists, visit, features)
        fetch_own(lists, visit, out)
        fetch_per_pair(lists, visit, no_pairs, weighting[0])
        _fill_weights(tile, weighting[0], no_pairs, start, length)
        for column in range(0, features.shape[1], LANES):
            best = zeros(out) - np.inf
            winner = where(beats(best, best), zeros(winners), start)  # `start` in all lanes
            for pair in range(length):
                values = load(features, (indices[np.uint64(start + pair)], column))
                term = _weighted(values, tile, weighting, pair, column) * sign
                better = beats(term, best)
                best, winner = where(better, term, best), where(better, start + pair, winner)
            store(out, (row, column), best * sign if length else zeros(out))
            if len(winners):
                store(winners, (row, column), winner)


@kernel
def _products(
    lists: tuple, longest: int, by_row: Array, features: Array, winners: Array, out: Array,
    first: int, stop: int,
) -> None:  # fmt: skip
    indices, width = lists[1], features.shape[1] // out.shape[1]
    no_pairs, whole = indices[:0], width // LANES * LANES
    for visit in range(first, stop):
        row, start, length = visit_row(lists, visit, no_pairs)
        fetch_neighbors(lists, visit, features)
        fetch_own(lists, visit, by_row)
        fetch_per_pair(lists, visit, no_pairs, out)
        if len(winners):
            out[start : start + length] = 0
            for column in range(features.shape[1]):
                pair = start + np.int32(winners[row, column] - start)  # restores the high bits
                if start <= pair < start + length:  # another piece of the row may hold it
                    value = features[indices[pair], column]
                    out[pair, column // width] += by_row[row, column] * value
            continue
        for pair in range(np.uint64(start), np.uint64(start + length)):
            index = np.uint32(indices[pair])
            for group in range(out.shape[1]):
                left = group * width
                product = dot(by_row, row, features, index, left, left + whole)
                for column in range(np.uint64(left + whole), np.uint64(left + width)):
                    product += by_row[row, column] * features[index, column]
                out[pair, group] = product


@helper
def _weight_tile(weighting: tuple, longest: int) -> Array:
    """Room for a row's weights, and for a vector that starts at the last of them."""
    return np.zeros((longest, weighting[0].shape[1] + LANES), weighting[0].dtype)


@borrowing
def _fill_weights(tile: Array, weights: Array, pairs: Array, start: int, length: int) -> None:
    for pair in range(length if len(weights) else 0):
        number = np.uint64(original_pair(pairs, start + pair))
        for group in range(weights.shape[1]):
            tile[pair, group] = weights[number, group]


@borrowing
def _weighted(values: Vector, tile: Array, weighting: tuple, pair: int, column: int) -> Vector:
    weights, group, lanes = weighting
    if len(weights) == 0:
        return values
    return values * pick(load(tile, (pair, group[np.uint64(column)])), load(lanes, column))
