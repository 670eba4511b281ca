"""Lanes hold eight of a row's pairs, and step together through all of its members."""

import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.conv.tiles import fetch_lists
from pointcarlo.ops.density.gaussian import peak, stretch
from pointcarlo.ops.runtime.cpu import Array, as_array, balanced_chunks, empty, helper, kernel, run
from pointcarlo.ops.runtime.simd import (
    LANES,
    Vector,
    exp2,
    fma,
    load,
    prefetch,
    splat,
    store,
    zeros,
)
from pointcarlo.ops.runtime.splits import splits_of

_GRAIN = 2**20  # terms
_FAR = 1e18  # a member placed here adds nothing
_MOST_FETCHED = 128
_PAIR_COST = 16  # in terms
_TERMS_PER_SUM = 1024  # summing in two stages keeps long rows accurate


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
        fetch_lists(geometry, order, visit, out)
        if visit + 2 < len(order):
            ahead = order[visit + 2]
            for pair in range(splits[ahead], min(splits[ahead + 1], splits[ahead] + _MOST_FETCHED)):
                prefetch(points, (indices[np.uint64(pair)], 0))
        start, length = splits[row], splits[row + 1] - splits[row]
        scale = stretch / radii[batch[row]]
        for member in range(np.uint64(length)):
            point, origin = np.uint32(indices[np.uint64(start) + member]), np.uint32(indices[start])
            for axis in range(3):
                members[axis, member] = (points[point, axis] - points[origin, axis]) * scale

        for member in range(length, length + 3):
            members[0, member] = _FAR

        end = min(length, stop - visited_splits[visit])
        for at in range(first - visited_splits[visit], end, LANES):
            x, y, z = load(members, (0, at)), load(members, (1, at)), load(members, (2, at))
            running = zeros(out)
            for begin in range(0, length, _TERMS_PER_SUM):
                running = running + _sum_terms(
                    members, begin, min(begin + _TERMS_PER_SUM, length), x, y, z
                )
            store(sums, 0, 1 / (running * peak) if as_weights else running * (peak / length))
            for lane in range(np.uint64(min(LANES, end - at))):
                out[np.uint64(start + at) + lane] = sums[lane]
        visit += 1
        first = visited_splits[visit]


@helper
def _sum_terms(members: Array, first: int, stop: int, x: Vector, y: Vector, z: Vector) -> Vector:
    """Four members a step, stage by stage: one exponential is a long chain of dependent steps."""
    total = zeros(members)
    for at in range(first, stop, 4):
        a, b = _exponent(members, at, x, y, z), _exponent(members, at + 1, x, y, z)
        c, d = _exponent(members, at + 2, x, y, z), _exponent(members, at + 3, x, y, z)
        total = total + ((exp2(a) + exp2(b)) + (exp2(c) + exp2(d)))
    return total


@helper
def _exponent(members: Array, member: int, x: Vector, y: Vector, z: Vector) -> Vector:
    dx, dy = x - splat(members, (0, member)), y - splat(members, (1, member))
    dz = z - splat(members, (2, member))
    return fma(dz, dz, fma(dy, dy, dx * dx)) * -1
