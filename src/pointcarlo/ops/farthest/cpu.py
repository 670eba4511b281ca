"""A cloud is a tree of boxes, in which each node knows its farthest point. A pick updates only the
nodes whose box is nearer than that point is far. Threads share out the clouds.

Only every third level of the binary tree is used: node i has the children 8i to 8i + 7, which fill
a vector. Node 0 is the root, and its children are the first such level.
"""

import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops.curve.api import gather_columns, sort_along_curve
from pointcarlo.ops.curve.cpu import NO_ROW, box_gap, build_tree
from pointcarlo.ops.runtime.cpu import Array, balanced_chunks, empty, helper, kernel, run
from pointcarlo.ops.runtime.simd import (
    LANES,
    count_bits,
    less_bits,
    load,
    prefetch,
    splat,
    store,
    where_less,
)

_LEAF = 64
_GRAIN = 2**11  # picks


def sample(points: Tensor, batch: Tensor, order: Tensor, plan: Array) -> Tensor:
    along_curve = sort_along_curve(points[:, :3].contiguous(), batch, len(plan))
    slots = np.append(plan[:, 3], plan[:, 4].sum())
    picks, chunks = empty(int(slots[-1]), torch.int64), balanced_chunks(slots, _GRAIN)
    run(_sample, chunks, points, order, *gather_columns(points, along_curve), plan, picks)
    return picks


@kernel
def _sample(
    points: Array, order: Array, coordinates: Array, rows: Array, plan: Array, picks: Array,
    first: int, stop: int,
) -> None:  # fmt: skip
    lanes = np.empty(LANES, points.dtype)
    for cloud in range(first, stop):
        start, size, first_pick, first_slot, count = plan[cloud]
        if count == 0:
            continue
        lower, upper, winners = build_tree(coordinates, rows, start, start + size, _LEAF)
        leaves = len(winners) // 2
        # Squared distances to the nearest pick; -1 for a pick, and for a place without a point.
        nearest, farthest = np.empty(size + _LEAF, points.dtype), np.empty_like(lower[0])
        for place in range(len(nearest)):
            nearest[place] = np.inf if place < size else -1
        top = 1 << count_bits(leaves - 1) % 3
        winners[:top] = winners[2 * top : LANES] = NO_ROW
        for node in range(2 * leaves):
            farthest[node] = np.inf if winners[node] != NO_ROW else -1
        queue, pick = np.empty(2 * leaves, np.int64), order[start + first_pick]
        for slot in range(first_slot, first_slot + count):
            picks[slot], queue[0], visited, length = pick, 0, 0, 1
            while visited < length and queue[visited] < leaves:
                child = LANES * queue[visited]
                reached = _reached(lower, upper, farthest, winners, child, points, pick)
                while reached:
                    queue[length] = child + count_bits(~reached & reached - 1)
                    length, reached = length + 1, reached & reached - 1
                visited += 1
            for at in range(visited, length):
                _fetch_leaf(coordinates, rows, nearest, start, (queue[at] - leaves) * _LEAF)
            for at in range(visited, length):
                node, offset = queue[at], (queue[at] - leaves) * _LEAF
                _update_leaf(coordinates, rows, start, offset, points, pick, nearest)
                farthest[node], winners[node] = _best(nearest, offset, _LEAF, rows, start, lanes)
            for at in range(visited - 1, 0, -1):
                node = queue[at]
                farthest[node], winners[node] = _best(
                    farthest, LANES * node, LANES, winners, 0, lanes
                )
            pick = _best(farthest, 0, LANES, winners, 0, lanes)[1]


@helper
def _reached(
    lower: Array, upper: Array, farthest: Array, winners: Array, node: int, points: Array, pick: int
) -> int:
    """A bit for each of eight nodes that the pick may change. Boxes span three columns."""
    x = box_gap(load(lower, (0, node)), load(upper, (0, node)), splat(points, (pick, 0)))
    y = box_gap(load(lower, (1, node)), load(upper, (1, node)), splat(points, (pick, 1)))
    z = box_gap(load(lower, (2, node)), load(upper, (2, node)), splat(points, (pick, 2)))
    bits = less_bits(x * x + y * y + z * z, load(farthest, node))
    for lane in range(LANES):
        bits |= (winners[np.uint64(node + lane)] == pick) << lane
    return bits


@helper
def _fetch_leaf(coordinates: Array, rows: Array, nearest: Array, start: int, offset: int) -> None:
    """A pick lies far from the last, so in a large cloud none of its leaves is in the cache."""
    for at in range(offset, offset + _LEAF + 1, 2 * LANES):
        prefetch(rows, start + at)
        prefetch(nearest, at)
        for axis in range(3):
            prefetch(coordinates, (axis, start + at))


@helper
def _update_leaf(
    coordinates: Array, rows: Array, start: int, offset: int, points: Array, pick: int,
    nearest: Array,
) -> None:  # fmt: skip
    for at in range(np.uint64(offset), np.uint64(offset + _LEAF)):
        nearest[at] = -1 if rows[np.uint64(start) + at] == pick else nearest[at]
    for at in range(offset, offset + _LEAF, LANES):
        # No fused multiply-adds: every device then picks the same points.
        x = load(coordinates, (0, start + at)) - splat(points, (pick, 0))
        y = load(coordinates, (1, start + at)) - splat(points, (pick, 1))
        z = load(coordinates, (2, start + at)) - splat(points, (pick, 2))
        distances = x * x + y * y + z * z
        for column in range(3, len(coordinates)):
            difference = load(coordinates, (column, start + at)) - splat(points, (pick, column))
            distances = distances + difference * difference
        store(nearest, at, where_less(distances, load(nearest, at), distances, load(nearest, at)))


@helper
def _best(
    distances: Array, first: int, count: int, rows: Array, shift: int, lanes: Array
) -> tuple[float, int]:
    """The largest of some distances, and the least row that has it. Rows stand `shift` later."""
    most = load(distances, first)
    for at in range(first + LANES, first + count, LANES):
        most = where_less(most, load(distances, at), load(distances, at), most)
    store(lanes, 0, most)
    largest, winner, ties = lanes[0], NO_ROW, 0
    for lane in range(1, LANES):
        largest = max(largest, lanes[lane])
    for step in range(0, count, LANES):
        ties |= (less_bits(load(distances, first + step), largest) ^ (1 << LANES) - 1) << step
    while ties and largest >= 0:
        winner = min(winner, rows[shift + first + count_bits(~ties & ties - 1)])
        ties &= ties - 1
    return largest, winner
