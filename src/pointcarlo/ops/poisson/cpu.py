"""The greedy pass, without sorting by priority.

A point that comes first among its undropped neighbours is kept by the greedy pass, whatever happens
elsewhere, and drops them all. So from any undecided point we walk to its earliest neighbour until
we stand on such a point. Threads need no locks: every write is one that the greedy pass would make
too, and a stale read only costs a detour.
"""

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from torch import Tensor

from pointcarlo.ops.grid.cpu import nearby_runs
from pointcarlo.ops.grid.keys import RUNS, SortedPoints
from pointcarlo.ops.poisson.priority import LOW_HALF, MULTIPLIERS
from pointcarlo.ops.runtime.cpu import Array, empty, even_chunks, fine_chunks, helper, kernel, run
from pointcarlo.ops.runtime.simd import LANES, less_bits, load, splat

_UNDECIDED, _KEPT, _DROPPED = 0, 1, 2


def hash_points(coordinates: Tensor, seed: int) -> Tensor:
    priority = empty(coordinates.shape[1], torch.int64)
    run(_hash, even_chunks(len(priority), 2**16), coordinates, seed, priority)
    return priority


@kernel
def _hash(coordinates: Array, seed: int, priority: Array, first: int, stop: int) -> None:
    for point in range(first, stop):
        state = seed
        for axis in range(3):
            state ^= int(np.float64(coordinates[axis, point] + 0.0).view(np.int64))
            for multiplier in MULTIPLIERS:
                state *= multiplier
                state ^= state >> 32 & LOW_HALF
        priority[point] = state


def sample(points: SortedPoints, priority: Tensor) -> Tensor:
    cell_splits, runs = nearby_runs(points, points)
    count = len(priority)
    cell_of = torch.repeat_interleave(torch.from_numpy(np.diff(cell_splits)), output_size=count)
    radii = points.layout.radii.to(points.coordinates.dtype)
    reach = points.keys, sum(points.layout.bits), radii * radii
    states, kept = np.zeros(count, np.uint8), np.zeros(count, np.bool_)
    located = points.coordinates, points.order, reach, cell_of, runs
    run(_sample, fine_chunks(count, 2**14), *located, priority, states, kept)
    return torch.from_numpy(np.flatnonzero(kept))


@kernel
def _sample(
    coordinates: Array, order: Array, reach: tuple[Array, int, Array], cell_of: Array, runs: Array,
    priority: Array, states: Array, kept: Array, first: int, stop: int,
) -> None:  # fmt: skip
    keys, cell_bits, squared_radii = reach
    # Pages of these two that no long walk or crowded ball touches are never mapped.
    path, near = np.empty(len(order), np.int32), np.empty(len(order) + 1, np.int32)
    for origin in range(first, stop):
        path[0], depth = origin, 0 if states[origin] != _UNDECIDED else 1
        while depth > 0:
            point = path[depth - 1]
            if states[point] == _DROPPED:
                depth -= 1
                continue
            limit = squared_radii[keys[point] >> cell_bits]
            count = _undropped_neighbors(
                coordinates, runs, cell_of[point], point, limit, states, near
            )
            earliest, least = point, priority[point]
            for at in range(count):
                other = near[at]
                if priority[other] < least or (
                    priority[other] == least and order[other] < order[earliest]
                ):
                    earliest, least = other, priority[other]
            if earliest != point:
                path[depth] = earliest
                depth += 1
                continue
            for at in range(count):
                if near[at] != point:
                    states[near[at]] = _DROPPED
            states[point], kept[order[point]] = _KEPT, True
            depth -= 1


@helper
def _undropped_neighbors(
    coordinates: Array, runs: Array, cell: int, point: int, limit: float, states: Array, near: Array
) -> int:
    count = 0
    for number in range(RUNS):
        stop = runs[cell, number, 1]
        for at in range(runs[cell, number, 0], stop, LANES):
            bits = _near_bits(coordinates, at, point, limit) & (1 << min(stop - at, LANES)) - 1
            while bits:
                other = at + trailing_zeros(bits)
                near[count] = other
                count += states[other] != _DROPPED
                bits &= bits - 1
    return count


@helper
def _near_bits(coordinates: Array, at: int, point: int, limit: float) -> int:
    if at + LANES <= coordinates.shape[1]:
        x = load(coordinates, (0, at)) - splat(coordinates, (0, point))
        y = load(coordinates, (1, at)) - splat(coordinates, (1, point))
        z = load(coordinates, (2, at)) - splat(coordinates, (2, point))
        return less_bits(x * x + y * y + z * z, limit)
    bits = 0
    for other in range(at, coordinates.shape[1]):
        dx = coordinates[0, other] - coordinates[0, point]
        dy = coordinates[1, other] - coordinates[1, point]
        dz = coordinates[2, other] - coordinates[2, point]
        bits |= (dx * dx + dy * dy + dz * dz < limit) << other - at
    return bits
