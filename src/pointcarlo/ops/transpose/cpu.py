"""A counting sort. Rows are taken in visiting order, so the writes stay near each other."""

import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.conv.tiles import fetch_lists, row_chunks
from pointcarlo.ops.runtime.cpu import Array, as_array, balanced_chunks, empty, helper, kernel, run
from pointcarlo.ops.runtime.simd import prefetch
from pointcarlo.ops.runtime.splits import splits_of

_MAX_CHUNKS = 4  # each keeps a counter for every point


def transpose(rows: Rows, num_points: int) -> tuple[Tensor, Tensor, Tensor]:
    total = len(rows.indices)
    # The result is the same for any number of chunks.
    grain = max(total // min(torch.get_num_threads(), _MAX_CHUNKS), 2**18)
    chunks = np.array(balanced_chunks(as_array(rows.visited_splits), grain))
    lists = rows.geometry, rows.order
    counts = np.zeros((len(chunks) - 1, num_points), np.int32)
    run(_count, range(len(chunks)), chunks, *lists, counts)
    splits = splits_of(torch.from_numpy(counts.sum(axis=0)))
    cursors = np.empty(counts.shape, np.int64)
    cursors[0] = as_array(splits)[:-1]
    for chunk in range(1, len(counts)):
        np.add(cursors[chunk - 1], counts[chunk - 1], out=cursors[chunk])
    indices = empty(total, torch.int32)
    pairs = empty(total, torch.int32 if total < 2**31 else torch.int64)
    run(_fill, range(len(chunks)), chunks, *lists, cursors, indices, pairs)
    return splits, indices, pairs


@kernel
def _count(
    chunks: Array, geometry: tuple, order: Array, counts: Array,
    chunk: int, next_chunk: int,
) -> None:  # fmt: skip
    splits, indices = geometry[:2]
    for visit in range(chunks[chunk], chunks[next_chunk]):
        row = order[visit]
        fetch_lists(geometry, order, visit, indices)
        _fetch_counters(geometry, order, visit + 2, counts, chunk)
        for pair in range(splits[row], splits[row + 1]):
            counts[chunk, indices[pair]] += 1


@kernel
def _fill(
    chunks: Array, geometry: tuple, order: Array, cursors: Array,
    new_indices: Array, pairs: Array, chunk: int, next_chunk: int,
) -> None:  # fmt: skip
    splits, indices = geometry[:2]
    for visit in range(chunks[chunk], chunks[next_chunk]):
        row = order[visit]
        fetch_lists(geometry, order, visit, indices)
        _fetch_counters(geometry, order, visit + 2, cursors, chunk)
        for pair in range(splits[row], splits[row + 1]):
            place = cursors[chunk, indices[pair]]
            cursors[chunk, indices[pair]] = place + 1
            new_indices[place], pairs[place] = row, pair


@helper
def _fetch_counters(geometry: tuple, order: Array, visit: int, counters: Array, chunk: int) -> None:
    splits, indices = geometry[:2]
    if visit < len(order):
        for pair in range(np.uint64(splits[order[visit]]), np.uint64(splits[order[visit] + 1])):
            prefetch(counters, (chunk, indices[pair]))


def reorder(values: Tensor, transposed: Rows, pairs: Tensor) -> Tensor:
    out, chunks = (
        empty(len(pairs), values.dtype),
        row_chunks(transposed, 0, transposed.count, 2**18),
    )
    run(_reorder, chunks, transposed.geometry, transposed.order, values, pairs, out)
    return out


@kernel
def _reorder(
    geometry: tuple, order: Array, values: Array, pairs: Array, out: Array, first: int, stop: int
) -> None:
    splits = geometry[0]
    for visit in range(first, stop):
        fetch_lists((splits, pairs, *geometry[2:]), order, visit, out)
        for pair in range(np.uint64(splits[order[visit]]), np.uint64(splits[order[visit] + 1])):
            out[pair] = values[pairs[pair]]
