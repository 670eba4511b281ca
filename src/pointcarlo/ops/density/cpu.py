"""Lanes hold eight of a row's pairs, and step together through all of its members."""

import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops._numba import Array, as_array, balanced_chunks, empty, kernel, run
from pointcarlo.ops._rows import Rows, splits_of
from pointcarlo.ops._simd import LANES, exp2, fma, load, splat, store, zeros
from pointcarlo.ops.density.gaussian import peak, stretch

_GRAIN = 2**20  # terms
_PAIR_COST = 16  # in terms
_STRETCH_OF_SUM = 1024  # terms added before a flush, which keeps the sums of long rows accurate


def density(rows: Rows, window: float, dtype: torch.dtype, as_weights: bool) -> Tensor:
    out = empty(len(rows.indices), dtype)
    lengths = rows.visited_splits.diff()
    work_splits = as_array(splits_of(lengths * (lengths + _PAIR_COST)))
    # Chunks are ranges of pairs, so that even a single long row is shared between threads.
    chunks = balanced_chunks(work_splits, _GRAIN, as_array(rows.visited_splits))
    gaussian = stretch(window), peak(window)
    lists = rows.geometry, rows.order, rows.visited_splits
    run(_density, chunks, *lists, rows.longest, *gaussian, as_weights, out)
    return out


@kernel
def _density(
    geometry: tuple, order: Array, visited_splits: Array, longest: int,
    stretch: float, peak: float, as_weights: bool, out: Array, first: int, stop: int,
) -> None:  # fmt: skip
    splits, indices, points, _, batch, radii, _ = geometry
    members, sums = np.zeros((3, longest + LANES), out.dtype), np.empty(LANES, out.dtype)
    visit = np.searchsorted(visited_splits, first, side="right") - 1
    while first < stop:
        row = order[visit]
        start, length = splits[row], splits[row + 1] - splits[row]
        scale = stretch / radii[batch[row]]
        for member in range(length):
            for axis in range(3):
                offset = points[indices[start + member], axis] - points[indices[start], axis]
                members[axis, member] = offset * scale

        end = min(length, stop - visited_splits[visit])
        for at in range(first - visited_splits[visit], end, LANES):
            x, y, z = load(members, (0, at)), load(members, (1, at)), load(members, (2, at))
            running = zeros(out)
            for begin in range(0, length, _STRETCH_OF_SUM):
                part = zeros(out)
                for member in range(begin, min(begin + _STRETCH_OF_SUM, length)):
                    dx = x - splat(members, (0, member))
                    dy = y - splat(members, (1, member))
                    dz = z - splat(members, (2, member))
                    part = part + exp2(fma(dz, dz, fma(dy, dy, dx * dx)) * -1)
                running = running + part
            store(sums, 0, 1 / (running * peak) if as_weights else running * (peak / length))
            for lane in range(min(LANES, end - at)):
                out[start + at + lane] = sums[lane]
        visit += 1
        first = visited_splits[visit]
