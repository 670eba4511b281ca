import torch
from torch import Tensor

from pointcarlo.ops.grid.keys import SortedPoints
from pointcarlo.ops.poisson.priority import LOW_HALF, MULTIPLIERS
from pointcarlo.ops.search.reference import adjacency


def hash_points(coordinates: Tensor, seed: int) -> Tensor:
    state = torch.full_like(coordinates[0], seed, dtype=torch.int64)
    for values in coordinates:
        state = state ^ torch.where(values == 0, 0, values.double().view(torch.int64))
        for multiplier in MULTIPLIERS:
            state = state * multiplier
            state = state ^ (state >> 32 & LOW_HALF)
    return state


def sample(points: SortedPoints, priority: Tensor) -> Tensor:
    """`priority` is int64, in sorted order. Returns the kept rows in the caller's order."""
    near = adjacency(points, points)
    kept = torch.zeros_like(priority, dtype=torch.bool)
    for point in priority[points.order.argsort()].argsort(stable=True):
        kept[point] = ~(near[point] & kept).any()
    return kept.nonzero()[:, 0]
