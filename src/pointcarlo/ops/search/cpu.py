"""Count, prefix-sum, fill. Each cell's nine runs are copied into one block, and all the cell's
queries then test it eight candidates at a time, without branches."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops.conv.rows import splits_of
from pointcarlo.ops.grid.cpu import nearby_runs
from pointcarlo.ops.grid.layout import RUNS
from pointcarlo.ops.runtime.cpu import Array, as_array, balanced_chunks, empty, helper, kernel, run
from pointcarlo.ops.runtime.simd import (
    LANES,
    count_bits,
    less_bits,
    load,
    pick,
    prefetch,
    splat,
    store,
)
from pointcarlo.ops.search.bands import Band
from pointcarlo.ops.search.limits import check_candidates, check_pairs

_GRAIN = 2**20  # candidates
_QUERY_COST = 64  # what a query costs before it tests anything, in candidates

# Row b lists the lanes whose bits are set in b, first.
_SET_LANES = np.argsort(
    ~np.arange(2**LANES)[:, None] >> np.arange(LANES) & 1, axis=1, kind="stable"
).astype(np.int32)


def search(bands: Sequence[Band], count: int) -> tuple[Tensor, Tensor, int]:
    sweeps, candidates = [], 0
    for source, query, radii, keys, shift in bands:
        cell_splits, runs = nearby_runs(source, query)
        work_splits, widest = _tally(cell_splits, runs)
        candidates += int(work_splits[-1]) - _QUERY_COST * len(keys)
        check_candidates(candidates)
        limits = radii.to(source.coordinates.dtype).square()
        sweeps.append((
            balanced_chunks(work_splits, _GRAIN, cell_splits), (source.coordinates, source.order),
            (query.coordinates, query.order, keys, shift, limits), cell_splits, runs, widest,
        ))  # fmt: skip

    lengths, nothing = empty(count, torch.int64), empty(0, torch.int32)
    longest = max(max(run(_search, *sweep, False, lengths, nothing)) for sweep in sweeps)
    splits = splits_of(lengths)
    pairs = int(splits[-1])
    check_pairs(pairs, splits.device)
    indices = empty(pairs, torch.int32)
    for band, sweep in zip(bands, sweeps, strict=True):
        run(_search, *sweep, True, as_array(splits).take(as_array(band.query.order)), indices)
    return splits, indices, longest


@kernel
def _tally(cell_splits: Array, runs: Array) -> tuple[Array, int]:
    """The running work over the cells, and the most candidates that any has."""
    work_splits, widest = np.zeros(len(cell_splits), np.int64), 0
    for cell in range(len(runs)):
        candidates = 0
        for number in range(RUNS):
            candidates += runs[cell, number, 1] - runs[cell, number, 0]
        queries = cell_splits[cell + 1] - cell_splits[cell]
        work_splits[cell + 1] = work_splits[cell] + queries * (candidates + _QUERY_COST)
        widest = max(widest, candidates)
    return work_splits, widest


@kernel
def _search(
    source: tuple[Array, Array], query: tuple[Array, Array, Array, int, Array],
    cell_splits: Array, runs: Array, widest: int, fill: bool, rows: Array, indices: Array,
    first: int, stop: int,
) -> int:  # fmt: skip
    """Writes each query's length to `rows` or, with `fill`, reads its start there."""
    coordinates, order = source
    centres, query_order, keys, shift, squared_radii = query
    block = np.empty((3, widest + 2 * LANES), coordinates.dtype)
    names, found = np.empty(block.shape[1], np.int32), np.empty(block.shape[1], np.int32)
    cell = np.searchsorted(cell_splits, first, side="right") - 1
    longest = 0
    while first < stop:
        size = _copy_runs(coordinates, order, runs, cell, block, names)
        for place in range(first, min(stop, cell_splits[cell + 1])):
            limit = splat(squared_radii, keys[place if shift == 0 else first] >> shift)
            centre = (
                splat(centres, (0, place)),
                splat(centres, (1, place)),
                splat(centres, (2, place)),
            )
            length = 0
            if fill:
                ahead = rows[min(place + 8, len(rows) - 1)]  # rows lie anywhere in memory
                for at in range(ahead, ahead + 48, 16):
                    prefetch(indices, at)
                for at in range(0, size, LANES):
                    near = _near_bits(block, at, centre, limit)
                    store(found, length, pick(load(names, at), load(_SET_LANES, (near, 0))))
                    length += count_bits(near)
                _copy_row(found, length, indices, rows[place])
            else:
                prefetch(rows, query_order[min(place + 8, len(query_order) - 1)])
                for at in range(0, size, LANES):
                    length += count_bits(_near_bits(block, at, centre, limit))
                rows[query_order[place]] = length
            longest = max(longest, length)
        cell += 1
        first = cell_splits[cell]
    return longest


@helper
def _near_bits(block: Array, at: int, centre: tuple, limit: float) -> int:
    # No fused multiply-adds: every device then finds the same pairs.
    x = load(block, (0, at)) - centre[0]
    y = load(block, (1, at)) - centre[1]
    z = load(block, (2, at)) - centre[2]
    return less_bits(x * x + y * y + z * z, limit)


@helper
def _copy_runs(
    coordinates: Array, order: Array, runs: Array, cell: int, block: Array, names: Array
) -> int:
    size = 0
    for number in range(RUNS):
        start, stop = runs[cell, number, 0], runs[cell, number, 1]
        if stop + 2 * LANES <= len(order):
            # Whole vectors, two at a time, so that the loop seldom repeats. The next run
            # overwrites the excess.
            at = 0
            while True:
                for step in (at, at + LANES):
                    for axis in range(3):
                        store(block, (axis, size + step), load(coordinates, (axis, start + step)))
                    store(names, size + step, load(order, start + step))
                at += 2 * LANES
                if start + at >= stop:
                    break
        else:
            for at in range(stop - start):
                for axis in range(3):
                    block[axis, size + at] = coordinates[axis, start + at]
                names[size + at] = order[start + at]
        size += stop - start
    for at in range(size, size + LANES):
        block[0, at], block[1, at], block[2, at] = np.inf, 0, 0
    return size


@helper
def _copy_row(found: Array, length: int, indices: Array, start: int) -> None:
    """Writes nothing past the row's end, which another thread may own."""
    if length < LANES:
        for at in range(length):
            indices[start + at] = found[at]
    else:
        for at in range(0, length - LANES, LANES):
            store(indices, start + at, load(found, at))
        store(indices, start + length - LANES, load(found, length - LANES))
