"""A cloud is a tree of boxes, in which each node knows its farthest point. A pick updates only the
nodes whose box is nearer than that point is far. Threads share out the clouds."""

import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops.curve.api import gather_columns, sort_along_curve
from pointcarlo.ops.curve.cpu import NO_ROW, build_tree
from pointcarlo.ops.runtime.cpu import Array, balanced_chunks, empty, helper, kernel, run
from pointcarlo.ops.runtime.simd import LANES, count_bits, less_bits, load, splat, store, where_less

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
        for node in range(1, 2 * leaves):
            farthest[node] = np.inf if winners[node] != NO_ROW else -1
        queue, pick = np.empty(2 * leaves + 1, np.int64), order[start + first_pick]
        for slot in range(first_slot, first_slot + count):
            picks[slot], queue[0], visited, length = pick, 1, 0, 1
            while visited < length and queue[visited] < leaves:
                for node in range(2 * queue[visited], 2 * queue[visited] + 2):
                    gap = _box_distance(lower, upper, node, points, pick)
                    queue[length] = node
                    length += (gap < farthest[node]) | (winners[node] == pick)
                visited += 1
            for at in range(visited, length):
                node, offset = queue[at], (queue[at] - leaves) * _LEAF
                farthest[node], winners[node] = _update_leaf(
                    coordinates, rows, start, offset, points, pick, nearest, lanes
                )
            for at in range(visited - 1, -1, -1):
                node, left, right = queue[at], 2 * queue[at], 2 * queue[at] + 1
                tie = (farthest[right] == farthest[left]) & (winners[right] < winners[left])
                child = left + ((farthest[right] > farthest[left]) | tie)
                farthest[node], winners[node] = farthest[child], winners[child]
            pick = winners[1]


@helper
def _box_distance(lower: Array, upper: Array, node: int, points: Array, pick: int) -> float:
    """Over the first three columns. No point in the box is nearer, even by rounding."""
    x = min(max(points[pick, 0], lower[0, node]), upper[0, node]) - points[pick, 0]
    y = min(max(points[pick, 1], lower[1, node]), upper[1, node]) - points[pick, 1]
    z = min(max(points[pick, 2], lower[2, node]), upper[2, node]) - points[pick, 2]
    return x * x + y * y + z * z


@helper
def _update_leaf(
    coordinates: Array, rows: Array, start: int, offset: int, points: Array, pick: int,
    nearest: Array, lanes: Array,
) -> tuple[float, int]:  # fmt: skip
    """Returns the leaf's largest distance, and the least row that has it."""
    for at in range(offset, offset + _LEAF):
        nearest[at] = -1 if rows[start + at] == pick else nearest[at]
    most = splat(nearest, len(nearest) - 1)
    for at in range(offset, offset + _LEAF, LANES):
        # No fused multiply-adds: every device then picks the same points.
        x = load(coordinates, (0, start + at)) - splat(points, (pick, 0))
        y = load(coordinates, (1, start + at)) - splat(points, (pick, 1))
        z = load(coordinates, (2, start + at)) - splat(points, (pick, 2))
        distances = x * x + y * y + z * z
        for column in range(3, len(coordinates)):
            difference = load(coordinates, (column, start + at)) - splat(points, (pick, column))
            distances = distances + difference * difference
        distances = where_less(distances, load(nearest, at), distances, load(nearest, at))
        store(nearest, at, distances)
        most = where_less(most, distances, distances, most)
    store(lanes, 0, most)
    largest, winner = lanes[0], NO_ROW
    for lane in range(1, LANES):
        largest = max(largest, lanes[lane])
    ties = 0
    for step in range(0, _LEAF, LANES):
        ties |= (less_bits(load(nearest, offset + step), largest) ^ (1 << LANES) - 1) << step
    while ties and largest >= 0:
        winner = min(winner, rows[start + offset + count_bits(~ties & ties - 1)])
        ties &= ties - 1
    return largest, winner
