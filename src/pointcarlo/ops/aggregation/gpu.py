"""See `gpu_lines` for the layout."""

import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.aggregation.gpu_lines import (
    WIDEST_TILE,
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
from pointcarlo.ops.ragged.gpu import widened
from pointcarlo.ops.runtime.gpu import ceil_div, helper, kernel

_SUM, _SUM_OF_WINNERS = Tuning(2, 4), Tuning(2, 2)
_EXTREME, _PRODUCTS = Tuning(2, 2), Tuning(1, 4)
_INFINITY = tl.constexpr(float("inf"))


def gather_sum(
    rows: Rows, pairs: Tensor | None, features: Tensor, weights: Tensor | None,
    winners: Tensor | None, dtype: torch.dtype,
) -> Tensor:  # fmt: skip
    out = features.new_empty(rows.count, features.shape[1], dtype=dtype)
    if weights is None and winners is None:
        pairs = None
    tuning = _SUM if winners is None else _SUM_OF_WINNERS
    launch(_sum, tuning, rows, features, _groups(weights), pairs, weights, winners, out)
    return out


def gather_extreme(
    rows: Rows, features: Tensor, weights: Tensor | None, largest: bool, with_winners: bool,
    dtype: torch.dtype,
) -> list[Tensor]:  # fmt: skip
    out = features.new_empty(rows.count, features.shape[1], dtype=dtype)
    winners = torch.empty_like(out, dtype=torch.int32) if with_winners else None
    launch(_extreme, _EXTREME, rows, features, _groups(weights), weights, out, winners, largest)
    return [out] if winners is None else [out, winners]


def pair_products(
    rows: Rows, by_row: Tensor, features: Tensor, winners: Tensor | None, groups: int,
    dtype: torch.dtype,
) -> Tensor:  # fmt: skip
    chunks = ceil_div(features.shape[1] // groups, WIDEST_TILE)
    kind = dtype if chunks == 1 else summing_type(dtype)
    out = features.new_empty(rows.indices.shape[0], groups * chunks, dtype=kind)
    launch(_products, _PRODUCTS, rows, features, groups, by_row, winners, out)
    return out if chunks == 1 else out.unflatten(1, (groups, chunks)).sum(2).to(dtype)


def _groups(weights: Tensor | None) -> int:
    return 1 if weights is None else weights.shape[1]


@kernel
def _sum(
    order: tl.tensor, splits: tl.tensor, indices: tl.tensor, count: tl.int32, features: tl.tensor,
    pairs: tl.tensor, weights: tl.tensor, winners: tl.tensor, out: tl.tensor, GROUPS: tl.constexpr,
    WIDTH: tl.constexpr, TILE: tl.constexpr, LINES: tl.constexpr, UNROLL: tl.constexpr,
) -> None:  # fmt: skip
    CHANNELS: tl.constexpr = GROUPS * WIDTH
    row, part, start, length, exists = locate(order, splits, count, GROUPS, WIDTH, TILE, LINES)
    group, column, fits = columns_of(part, WIDTH, TILE)
    sums = widened(tl.zeros([LINES, TILE], features.dtype.element_ty))
    run = load_run(indices + start, 0, length, UNROLL)
    values = gather_run(features + column, CHANNELS, run, length, fits)
    if winners is not None:
        won = gather_run(winners + column, CHANNELS, run, length, fits)
    run = load_run(indices + start, UNROLL, length, UNROLL)
    for step in range(0, tl.max(length), UNROLL):
        numbers, left = number_run(pairs, start, step, length, UNROLL), length - step
        if weights is not None:
            factors = gather_run(weights + group, GROUPS, numbers, left, True)
        for turn in tl.static_range(UNROLL):
            term = widened(values[turn])
            if weights is not None:
                term *= widened(factors[turn])
            if winners is None:
                sums += term
            else:
                sums = tl.where(won[turn] == numbers[turn].to(won[turn].dtype), sums + term, sums)
        values = gather_run(features + column, CHANNELS, run, left - UNROLL, fits)
        if winners is not None:
            won = gather_run(winners + column, CHANNELS, run, left - UNROLL, fits)
        run = load_run(indices + start, step + 2 * UNROLL, length, UNROLL)
    tl.store(out + row * CHANNELS + column, sums, exists & fits)


@kernel
def _extreme(
    order: tl.tensor, splits: tl.tensor, indices: tl.tensor, count: tl.int32, features: tl.tensor,
    weights: tl.tensor, out: tl.tensor, winners: tl.tensor, LARGEST: tl.constexpr,
    GROUPS: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr, LINES: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:  # fmt: skip
    CHANNELS: tl.constexpr = GROUPS * WIDTH
    WORST: tl.constexpr = -_INFINITY if LARGEST else _INFINITY
    row, part, start, length, exists = locate(order, splits, count, GROUPS, WIDTH, TILE, LINES)
    group, column, fits = columns_of(part, WIDTH, TILE)
    best = widened(tl.zeros([LINES, TILE], features.dtype.element_ty)) + WORST
    place = tl.zeros([LINES, TILE], tl.int32)
    run = load_run(indices + start, 0, length, UNROLL)
    values = gather_run(features + column, CHANNELS, run, length, fits, WORST)
    run = load_run(indices + start, UNROLL, length, UNROLL)
    for step in range(0, tl.max(length), UNROLL):
        numbers, left = number_run(None, start, step, length, UNROLL), length - step
        if weights is not None:
            factors = gather_run(weights + group, GROUPS, numbers, left, True, 1)
        for turn in tl.static_range(UNROLL):
            term = widened(values[turn])
            if weights is not None:
                term *= widened(factors[turn])
            # Adding 0 turns -0 into 0, so the bits change only for a better value or the first NaN.
            if LARGEST:
                better = tl.maximum(best, term + 0.0, tl.PropagateNan.ALL)
            else:
                better = tl.minimum(best, term + 0.0, tl.PropagateNan.ALL)
            best, place = better, tl.where(_changed(best, better), step + turn, place)
        values = gather_run(features + column, CHANNELS, run, left - UNROLL, fits, WORST)
        run = load_run(indices + start, step + 2 * UNROLL, length, UNROLL)
    tl.store(out + row * CHANNELS + column, tl.where(length > 0, best, 0.0), exists & fits)
    if winners is not None:
        tl.store(winners + row * CHANNELS + column, start.to(tl.int32) + place, exists & fits)


@helper
def _changed(old: tl.tensor, new: tl.tensor) -> tl.tensor:
    if old.dtype == tl.float32:  # all its NaN have the same bits, which saves a comparison
        changed = old.to(tl.int32, bitcast=True) != new.to(tl.int32, bitcast=True)
    else:
        changed = (old == old) & ((old == new) == 0)
    return changed


@kernel
def _products(
    order: tl.tensor, splits: tl.tensor, indices: tl.tensor, count: tl.int32, features: tl.tensor,
    by_row: tl.tensor, winners: tl.tensor, out: tl.tensor, GROUPS: tl.constexpr,
    WIDTH: tl.constexpr, TILE: tl.constexpr, LINES: tl.constexpr, UNROLL: tl.constexpr,
) -> None:  # fmt: skip
    CHANNELS: tl.constexpr = GROUPS * WIDTH
    PARTS: tl.constexpr = GROUPS * ((WIDTH + TILE - 1) // TILE)
    row, part, start, length, _ = locate(order, splits, count, GROUPS, WIDTH, TILE, LINES)
    _, column, fits = columns_of(part, WIDTH, TILE)
    own = widened(tl.load(by_row + row * CHANNELS + column, fits, 0))
    if winners is not None:
        place = tl.load(winners + row * CHANNELS + column, fits, 0) - start.to(tl.int32)
    run = load_run(indices + start, 0, length, UNROLL)
    values = gather_run(features + column, CHANNELS, run, length, fits)
    run = load_run(indices + start, UNROLL, length, UNROLL)
    for step in range(0, tl.max(length), UNROLL):
        left = length - step
        for turn in tl.static_range(UNROLL):
            terms = own * widened(values[turn])
            if winners is not None:
                terms = tl.where(place == step + turn, terms, 0.0)
            target = out + (start + step + turn) * PARTS + part
            tl.store(target, tl.sum(terms, 1, keep_dims=True), turn < left)
        values = gather_run(features + column, CHANNELS, run, left - UNROLL, fits)
        run = load_run(indices + start, step + 2 * UNROLL, length, UNROLL)
