"""One program samples one cloud. Picks follow one another, so latency is all that counts.

A small cloud stays in registers. A large one is cut into buckets along the curve. The registers
then hold each bucket's box and farthest point, and a pick updates only the buckets whose box is
nearer than that point is far.
"""

import numpy as np
import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.curve.api import gather_columns, sort_along_curve
from pointcarlo.ops.curve.gpu import NO_ROW, box_distance
from pointcarlo.ops.grid.gpu import load_sorted, squared_distance
from pointcarlo.ops.runtime.gpu import helper, kernel, load_point

# By the most points that a cloud may have. There are few classes, so that few are compiled.
_IN_REGISTERS = {1024: {"num_warps": 4}, 4096: {"num_warps": 8}}
_IN_BUCKETS = {
    2**14: {"BUCKETS": 64, "TILE": 256, "num_warps": 1},
    2**15: {"BUCKETS": 128, "TILE": 256, "num_warps": 1},
    2**19: {"BUCKETS": 1024, "TILE": 256, "num_warps": 4},
    2**31: {"BUCKETS": 4096, "TILE": 512, "num_warps": 16},
}
_PLAN = tl.constexpr(5)


def sample(points: Tensor, batch: Tensor, order: Tensor, plan: np.ndarray) -> Tensor:
    _, sizes, _, _, counts = plan.T
    picks, largest, columns = batch.new_empty(int(counts.sum())), int(sizes.max()), points.shape[1]
    shared = points, order, torch.from_numpy(plan).to(points.device, non_blocking=True), picks
    if columns == 3 and largest <= max(_IN_REGISTERS):
        block = min(size for size in _IN_REGISTERS if size >= largest)
        options = _IN_REGISTERS[block]
        _sample_in_registers.launch(len(plan), *shared, block, **options, enable_fp_fusion=False)
        return picks
    along_curve = sort_along_curve(points[:, :3].contiguous(), batch, len(plan))
    coordinates, rows = gather_columns(points, along_curve)
    _sample_in_buckets.launch(
        len(plan), *shared, coordinates, rows, points.new_full(order.shape, float("inf")),
        rows.shape[0], columns, columns > 3,
        **_IN_BUCKETS[min(size for size in _IN_BUCKETS if size >= largest)], enable_fp_fusion=False,
    )  # fmt: skip
    return picks


@kernel
def _sample_in_registers(
    points: tl.tensor, order: tl.tensor, plan: tl.tensor, picks: tl.tensor, BLOCK: tl.constexpr
) -> None:
    start, size, pick, first_slot, count = _read_plan(order, plan)
    exists = tl.arange(0, BLOCK) < size
    row = tl.load(order + start + tl.arange(0, BLOCK), exists, 0)
    position = load_point(points, row)
    nearest = tl.where(exists, float("inf"), -1).to(position[0].dtype)
    for slot in range(first_slot, first_slot + count):
        tl.store(picks + slot, pick)
        distance = squared_distance(position, load_point(points, pick))
        nearest = tl.where(row == pick, -1, tl.minimum(nearest, distance))
        _, pick = _farthest(nearest, row)


@kernel
def _sample_in_buckets(
    points: tl.tensor, order: tl.tensor, plan: tl.tensor, picks: tl.tensor, coordinates: tl.tensor,
    rows: tl.tensor, distances: tl.tensor, stride: tl.int32, columns: tl.int32, WIDE: tl.constexpr,
    BUCKETS: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """Boxes span the first three columns, whatever their number."""
    start, size, pick, first_slot, count = _read_plan(order, plan)
    span, end = tl.maximum(tl.cdiv(size, BUCKETS * TILE), 1) * TILE, start + size
    buckets, lane = tl.arange(0, BUCKETS), tl.arange(0, TILE)
    cloud = coordinates, rows, stride, start, end
    lower, upper, winners = _bound_buckets(cloud, span, buckets, lane)
    farthest = tl.where(winners != NO_ROW, float("inf"), -1).to(lower[0].dtype)
    for slot in range(first_slot, first_slot + count):
        tl.store(picks + slot, pick)
        own = points + pick.to(tl.int64) * columns
        centre = tl.load(own), tl.load(own + 1), tl.load(own + 2)
        reached = (box_distance(centre, lower, upper) < farthest) | (winners == pick)
        waiting = tl.where(reached, buckets, BUCKETS)
        bucket = tl.min(waiting)
        while bucket < BUCKETS:
            first = start + bucket * span
            most, most_row = tl.full([TILE], -1, farthest.dtype), tl.full([TILE], NO_ROW, tl.int32)
            for at in range(first, tl.minimum(first + span, end), TILE):
                place = tl.minimum(at + lane, end - 1)
                distance = squared_distance(load_sorted(coordinates, stride, place), centre)
                row, nearest = tl.load(rows + place), tl.load(distances + place)
                if WIDE:
                    for column in tl.range(3, columns, loop_unroll_factor=4):
                        values = coordinates + column * stride.to(tl.int64)
                        difference = tl.load(values + place) - tl.load(own + column)
                        distance += difference * difference
                exists = at + lane < end
                nearest = tl.where(exists & (row != pick), tl.minimum(nearest, distance), -1)
                tl.store(distances + place, nearest, exists)
                wins = (nearest > most) | ((nearest == most) & (row < most_row))
                most, most_row = tl.where(wins, nearest, most), tl.where(wins, row, most_row)
            largest, winner = _farthest(most, most_row)
            here = buckets == bucket
            farthest, winners = tl.where(here, largest, farthest), tl.where(here, winner, winners)
            waiting = tl.where(here, BUCKETS, waiting)
            bucket = tl.min(waiting)
        _, pick = _farthest(farthest, winners)


@helper
def _read_plan(order: tl.tensor, plan: tl.tensor) -> tl.tuple:
    plan += tl.program_id(0) * _PLAN
    start, size = tl.load(plan).to(tl.int32), tl.load(plan + 1).to(tl.int32)
    pick = tl.load(order + start + tl.load(plan + 2), size > 0, 0)
    return start, size, pick, tl.load(plan + 3).to(tl.int32), tl.load(plan + 4).to(tl.int32)


@helper
def _farthest(distances: tl.tensor, rows: tl.tensor) -> tl.tuple:
    """The largest distance, and the least row that has it. A distance of -1 marks a pick."""
    if distances.dtype == tl.float32:  # a warp finds the largest integer in one instruction
        largest = tl.max(distances.to(tl.int32, bitcast=True)).to(tl.float32, bitcast=True)
    else:
        largest = tl.max(distances)
    return largest, tl.min(tl.where(distances == largest, rows, NO_ROW))


@helper
def _bound_buckets(
    cloud: tl.tuple, span: tl.tensor, buckets: tl.tensor, lane: tl.tensor
) -> tl.tuple:
    """Each bucket's lower and upper corner, and its least row."""
    coordinates, rows, stride, start, end = cloud
    far = tl.full(buckets.shape, float("inf"), coordinates.dtype.element_ty)
    lower, upper, least = (far, far, far), (-far, -far, -far), tl.zeros_like(buckets) + NO_ROW
    for at in range(start, end, lane.shape[0]):
        place, here = tl.minimum(at + lane, end - 1), buckets == (at - start) // span
        position, lows, highs = load_sorted(coordinates, stride, place), (), ()
        for axis in tl.static_range(3):
            lows += (tl.minimum(lower[axis], tl.where(here, tl.min(position[axis]), far)),)
            highs += (tl.maximum(upper[axis], tl.where(here, tl.max(position[axis]), -far)),)
        lower, upper = lows, highs
        least = tl.minimum(least, tl.where(here, tl.min(tl.load(rows + place)), NO_ROW))
    return lower, upper, least
