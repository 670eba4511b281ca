"""The walk of the CPU kernel, one warp to a walker, so that one launch usually settles every point.

A warp takes its own points in turn. From an undecided one it walks to the earliest undropped
neighbour, until it stands on a point that is its own; it keeps that, drops its neighbours, and
starts again. Its lanes scan the nine runs side by side. Walks on hashed priorities are a few steps
long. One that gets too long, as when priorities rise along a line, is left to the next launch.
"""

import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.grid.gpu import RUN_BOUNDS, load_sorted, nearby_runs, squared_distance
from pointcarlo.ops.grid.keys import SortedPoints
from pointcarlo.ops.poisson.priority import LOW_HALF, MULTIPLIERS
from pointcarlo.ops.runtime import padding
from pointcarlo.ops.runtime.gpu import ceil_div, helper, kernel

_BLOCK = 512
_TILE = {"POINTS": 64, "LANES": 64}
_LONGEST_WALK = tl.constexpr(24)
_UNDECIDED, _KEPT, _DROPPED = (tl.constexpr(state) for state in range(3))
_FIRST_MULTIPLIER, _SECOND_MULTIPLIER = map(tl.constexpr, MULTIPLIERS)
_LOW_HALF, _LATEST = tl.constexpr(LOW_HALF), tl.constexpr(2**63 - 1)


def hash_points(coordinates: Tensor, seed: int) -> Tensor:
    count = coordinates.shape[1]
    priority = coordinates.new_empty(count, dtype=torch.int64)
    _hash.launch(ceil_div(count, _BLOCK), coordinates, priority, count, seed, _BLOCK)
    return priority


@kernel
def _hash(
    coordinates: tl.tensor, priority: tl.tensor, count: tl.int32, seed: tl.int64,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    place = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), count - 1)
    position = load_sorted(coordinates, count, place)
    state = tl.zeros([BLOCK], tl.int64) + seed
    for axis in tl.static_range(3):
        bits = position[axis].to(tl.float64).to(tl.int64, bitcast=True)
        state = (state ^ tl.where(position[axis] == 0, 0, bits)) * _FIRST_MULTIPLIER
        state = (state ^ state >> 32 & _LOW_HALF) * _SECOND_MULTIPLIER
        state = state ^ state >> 32 & _LOW_HALF
    tl.store(priority + place, state)


def sample(points: SortedPoints, priority: Tensor) -> Tensor:
    count, runs = priority.shape[0], nearby_runs(points, points)
    room = ceil_div(count, 4) * 4  # keeps each part aligned, whatever the count
    states, kept, tally = points.order.new_zeros(2 * room + 2).split_with_sizes([room, room, 2])

    def walk() -> None:
        _sample.launch(
            ceil_div(count, _TILE["POINTS"]), points.coordinates, points.order, points.keys,
            points.layout.radii, runs, priority, states, kept, tally, padding.true_rows(priority),
            count, sum(points.layout.bits), **_TILE, num_warps=1, enable_fp_fusion=False,
        )  # fmt: skip

    if current := padding.active():
        walk()
        found, abandoned = tally.long().split(1)
        current.require(abandoned, 0)
        size = current.reserve_rows(found)
    else:
        size, given_up, given_up_before = 0, 0, -1
        while given_up != given_up_before:
            given_up_before = given_up
            walk()
            size, given_up = tally.tolist()
        padding.record(size)
    return torch.nonzero_static(kept, size=size, fill_value=0)[:, 0]


@kernel
def _sample(
    coordinates: tl.tensor, order: tl.tensor, keys: tl.tensor, radii: tl.tensor, runs: tl.tensor,
    priority: tl.tensor, states: tl.tensor, kept: tl.tensor, tally: tl.tensor,
    true_count: tl.tensor, count: tl.int32, cell_bits: tl.int32, POINTS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:  # fmt: skip
    WIDTH: tl.constexpr = LANES // (RUN_BOUNDS // 2)  # lanes to a run
    bound, offset = tl.arange(0, LANES) // WIDTH * 2, tl.arange(0, LANES) % WIDTH
    own = tl.program_id(0) * POINTS + tl.arange(0, POINTS)
    if true_count is not None:
        own = tl.where(own < tl.load(true_count), own, count)
    origin = _next_undecided(states, own, 0, count)
    point, walked, newly_kept = origin, 0, 0
    while origin < count:
        bounds = runs + point.to(tl.int64) * RUN_BOUNDS + bound
        start = tl.load(bounds, bound < RUN_BOUNDS, 0) + offset
        stop = tl.load(bounds + 1, bound < RUN_BOUNDS, 0)
        centre = load_sorted(coordinates, count, point)
        radius = tl.load(radii + (tl.load(keys + point) >> cell_bits)).to(centre[0].dtype)
        ball = coordinates, count, centre, radius * radius, start, stop, tl.max(stop - start)

        earliest = _earliest_neighbor(ball, point, priority, order, states, WIDTH)
        if earliest == point:
            _drop_neighbors(ball, point, states, WIDTH)
            # Several warps may reach the same point, but only one counts it.
            newly_kept += (tl.atomic_xchg(states + point, _KEPT, sem="relaxed") != _KEPT).to(
                tl.int32
            )
            tl.store(kept + tl.load(order + point), 1)
            tl.debug_barrier()
            origin = _next_undecided(states, own, origin, count)
            point, walked = origin, 0
        elif walked == _LONGEST_WALK:
            tl.atomic_add(tally + 1, 1, sem="relaxed")
            origin = _next_undecided(states, own, origin + 1, count)
            point, walked = origin, 0
        else:
            point, walked = earliest, walked + 1
    tl.atomic_add(tally, newly_kept, sem="relaxed")


@helper
def _next_undecided(
    states: tl.tensor, own: tl.tensor, least: tl.tensor, count: tl.tensor
) -> tl.tensor:
    state = tl.load(states + own, (own >= least) & (own < count), _DROPPED, volatile=True)
    return tl.min(tl.where(state == _UNDECIDED, own, count))


@helper
def _candidates(ball: tl.tuple, step: tl.tensor) -> tl.tuple:
    coordinates, count, centre, limit, start, stop, _ = ball
    place = tl.minimum(start + step, count - 1)
    distance = squared_distance(load_sorted(coordinates, count, place), centre)
    return place, (distance < limit) & (start + step < stop)


@helper
def _earliest_neighbor(
    ball: tl.tuple, point: tl.tensor, priority: tl.tensor, order: tl.tensor, states: tl.tensor,
    WIDTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Of `point` and its undropped neighbours. A tag packs the tie-breaking index and the place."""
    lanes = tl.zeros_like(ball[4]).to(tl.int64)
    least = lanes + tl.load(priority + point)
    least_tag = lanes + (tl.load(order + point).to(tl.int64) << 32 | point)
    for step in range(0, ball[6], WIDTH):
        place, near = _candidates(ball, step)
        rank, tag = tl.load(priority + place), tl.load(order + place).to(tl.int64) << 32 | place
        earlier = (rank < least) | ((rank == least) & (tag < least_tag))
        earlier &= near & (tl.load(states + place, volatile=True) != _DROPPED)
        least, least_tag = tl.where(earlier, rank, least), tl.where(earlier, tag, least_tag)
    return tl.min(tl.where(least == tl.min(least), least_tag, _LATEST)).to(tl.int32)


@helper
def _drop_neighbors(
    ball: tl.tuple, point: tl.tensor, states: tl.tensor, WIDTH: tl.constexpr
) -> None:
    for step in range(0, ball[6], WIDTH):
        place, near = _candidates(ball, step)
        tl.store(states + place, _DROPPED, near & (place != point))
