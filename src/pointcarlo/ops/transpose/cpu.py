"""A counting sort. Rows are taken in visiting order, so the writes stay near each other."""

import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops._numba import Array, as_array, balanced_chunks, empty, kernel, run
from pointcarlo.ops._rows import Rows, splits_of

_MAX_CHUNKS = 4  # each keeps a counter for every point


def transpose(rows: Rows, num_points: int) -> tuple[Tensor, Tensor, Tensor]:
    total = len(rows.indices)
    # The result is the same for any number of chunks.
    grain = max(total // min(torch.get_num_threads(), _MAX_CHUNKS), 2**18)
    chunks = np.array(balanced_chunks(as_array(rows.visited_splits), grain))
    lists = rows.splits, rows.indices, rows.order
    counts = np.zeros((len(chunks) - 1, num_points), np.int32)
    run(_count, range(len(chunks)), chunks, *lists, counts)
    splits = splits_of(torch.from_numpy(counts.sum(axis=0)))
    cursors = counts.cumsum(axis=0) - counts + as_array(splits)[:-1]
    indices = empty(total, torch.int32)
    pairs = empty(total, torch.int32 if total < 2**31 else torch.int64)
    run(_fill, range(len(chunks)), chunks, *lists, cursors, indices, pairs)
    return splits, indices, pairs


@kernel
def _count(
    chunks: Array, splits: Array, indices: Array, order: Array, counts: Array,
    chunk: int, next_chunk: int,
) -> None:  # fmt: skip
    for row in order[chunks[chunk] : chunks[next_chunk]]:
        for pair in range(splits[row], splits[row + 1]):
            counts[chunk, indices[pair]] += 1


@kernel
def _fill(
    chunks: Array, splits: Array, indices: Array, order: Array, cursors: Array,
    new_indices: Array, pairs: Array, chunk: int, next_chunk: int,
) -> None:  # fmt: skip
    for row in order[chunks[chunk] : chunks[next_chunk]]:
        for pair in range(splits[row], splits[row + 1]):
            place = cursors[chunk, indices[pair]]
            cursors[chunk, indices[pair]] = place + 1
            new_indices[place], pairs[place] = row, pair
