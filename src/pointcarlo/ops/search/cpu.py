"""Count, prefix-sum, fill. Each cell's nine runs are copied into one block, and all the cell's
queries then test it eight candidates at a time, without branches.

A search that is sure to fit in memory twice keeps what it finds while it counts, and then only
moves the rows to their places."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops.grid.cpu import lower_bound, nearby_runs
from pointcarlo.ops.grid.keys import RUNS
from pointcarlo.ops.runtime.cpu import (
    Array,
    as_array,
    balanced_chunks,
    borrowing,
    empty,
    helper,
    kernel,
    run,
)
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
_MOST_KEPT = 2**26  # candidates
_QUERY_COST = 64  # what a query costs before it tests anything, in candidates

_COUNT, _KEEP, _FILL = range(3)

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
            (query.coordinates, query.order, keys, shift, limits), (cell_splits, work_splits, runs),
            widest,
        ))  # fmt: skip

    splits, nothing = np.zeros(count + 1, np.int64), np.empty(0, np.int32)
    first_pass = _KEEP if candidates <= _MOST_KEPT else _COUNT
    found = [run(_search, *sweep, first_pass, splits[1:], nothing) for sweep in sweeps]
    longest = int(splits.max())
    pairs = int(np.cumsum(splits, out=splits)[-1])
    check_pairs(pairs, torch.device("cpu"))
    indices = empty(pairs, torch.int32)
    for band, sweep, kept in zip(bands, sweeps, found, strict=True):
        if first_pass == _COUNT:
            run(_search, *sweep, _FILL, splits, indices)
        else:
            order = as_array(band.query.order)
            run(_place_chunk, range(len(kept) + 1), kept, sweep[0], order, splits, indices)
    return torch.from_numpy(splits), indices, longest


def _place_chunk(
    kept: list[Array],
    bounds: list[int],
    order: Array,
    splits: Array,
    indices: Array,
    chunk: int,
    _: int,
) -> None:
    _place(kept[chunk], order[bounds[chunk] : bounds[chunk + 1]], splits, indices)


@kernel
def _place(kept: Array, order: Array, splits: Array, indices: Array) -> None:
    at = 0
    for place in range(len(order)):
        prefetch(splits, order[min(place + 16, len(order) - 1)])
        prefetch(indices, splits[np.uint32(order[min(place + 8, len(order) - 1)])])
        row = np.uint32(order[place])
        length = splits[row + 1] - splits[row]
        _copy_row(kept, at, length, indices, splits[row])
        at += length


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
    cells: tuple[Array, Array, Array], widest: int, mode: int, rows: Array, indices: Array,
    first: int, stop: int,
) -> Array:  # fmt: skip
    """Writes each query's length to `rows` or, to fill, reads its start there.

    Returns the rows that it has kept, one after another.
    """
    coordinates, order = source
    centres, query_order, keys, shift, squared_radii = query
    cell_splits, work_splits, runs = cells
    block = np.empty((3, widest + 2 * LANES), coordinates.dtype)
    cell, last = _cell_of(cell_splits, first), _cell_of(cell_splits, max(stop - 1, first))
    room = work_splits[min(last + 1, len(runs))] - work_splits[cell] if mode == _KEEP else widest
    names, found = np.empty(block.shape[1], np.int32), np.empty(room + 2 * LANES, np.int32)
    end = 0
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
            if mode == _COUNT:
                for at in range(0, size, LANES):
                    length += count_bits(_near_bits(block, at, centre, limit))
            else:
                for at in range(0, size, LANES):
                    near = _near_bits(block, at, centre, limit)
                    store(found, end + length, pick(load(names, at), load(_SET_LANES, (near, 0))))
                    length += count_bits(near)
            # The rows lie anywhere in memory.
            prefetch(rows, query_order[min(place + 16, len(query_order) - 1)])
            if mode == _FILL:
                ahead = rows[query_order[min(place + 8, len(query_order) - 1)]]
                for at in range(ahead, ahead + 48, 16):
                    prefetch(indices, at)
                _copy_row(found, 0, length, indices, rows[query_order[place]])
            else:
                rows[query_order[place]] = length
                end += length if mode == _KEEP else 0
        cell += 1
        first = cell_splits[cell]
    kept = np.empty(end, np.int32)
    _copy_row(found, 0, end, kept, 0)
    return kept


@helper
def _cell_of(cell_splits: Array, place: int) -> int:
    return lower_bound(cell_splits, place + 1) - 1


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


@borrowing
def _copy_row(found: Array, first: int, length: int, indices: Array, start: int) -> None:
    """Writes nothing past the row's end, which another thread may own."""
    if length < LANES:
        for at in range(length):
            indices[np.uint64(start + at)] = found[np.uint64(first + at)]
    else:
        for at in range(0, length - LANES, LANES):
            store(indices, start + at, load(found, first + at))
        store(indices, start + length - LANES, load(found, first + length - LANES))
