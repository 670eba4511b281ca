"""A counting sort. Rows are taken in visiting order, so the writes stay near each other."""

import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.conv.tiles import fetch_lists, row_chunks
from pointcarlo.ops.runtime.cpu import Array, as_array, empty, even_chunks, helper, kernel, run
from pointcarlo.ops.runtime.simd import prefetch
from pointcarlo.ops.runtime.splits import splits_of

_GRAIN = 2**15  # pairs, or counters
# Each chunk keeps a counter for every point. Past this many, there is at most one for each pair.
_FEW_CHUNKS = 4


def transpose(rows: Rows, num_points: int) -> tuple[Tensor, Tensor, Tensor]:
    total = len(rows.indices)
    pair_type = torch.int32 if total < 2**31 else torch.int64
    # The result is the same for any number of chunks.
    most = min(torch.get_num_threads(), max(total // max(num_points, 1), _FEW_CHUNKS))
    visited = as_array(rows.visited_splits)
    chunks = np.searchsorted(visited, even_chunks(int(visited[-1]), max(total // most, _GRAIN)))
    lists, each_chunk = (rows.geometry, rows.order), range(len(chunks))
    counters = empty((len(chunks) - 1, num_points), pair_type)
    run(_count, each_chunk, chunks, *lists, counters)
    splits = splits_of(counters.sum(dim=0, dtype=pair_type))
    run(_to_cursors, even_chunks(num_points, _GRAIN // len(counters)), splits, counters)
    indices, pairs = empty(total, torch.int32), empty(total, pair_type)
    run(_fill, each_chunk, chunks, *lists, counters, indices, pairs)
    return splits, indices, pairs


@kernel
def _count(
    chunks: Array, geometry: tuple, order: Array, counts: Array,
    chunk: int, next_chunk: int,
) -> None:  # fmt: skip
    splits, indices = geometry[:2]
    counts[chunk] = 0
    for visit in range(chunks[chunk], chunks[next_chunk]):
        row = order[visit]
        fetch_lists(geometry, order, visit, indices)
        _fetch_counters(geometry, order, visit + 2, counts, chunk)
        for pair in range(splits[row], splits[row + 1]):
            counts[chunk, indices[pair]] += 1


@kernel
def _to_cursors(splits: Array, counts: Array, first: int, stop: int) -> None:
    """Replaces each chunk's count of a point's pairs with the place of the first of them."""
    for point in range(first, stop):
        place = splits[point]
        for chunk in range(len(counts)):
            count = counts[chunk, point]
            counts[chunk, point] = place
            place += count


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
        row_chunks(transposed, 0, transposed.count, 2 * _GRAIN),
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
