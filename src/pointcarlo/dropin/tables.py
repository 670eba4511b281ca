"""Neighbours as rows of one length, which is how pointops and pointnet2_ops return them."""

import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.ops.knn.api import find_nearest
from pointcarlo.structures import Clouds, check_pairing


def neighbor_table(source: Clouds, query: Clouds, k: int, radius: float | None = None) -> Tensor:
    """[M, k] int32, padded with -1: the nearest points or, with a radius, the ball's first ones."""
    check_pairing(source, query)
    k = check.integer("nsample", k, 1)
    radius = None if radius is None else check.length("radius", radius)
    sources = source.points.detach(), source.batch
    queries = sources if query is source else (query.points.detach(), query.batch)
    num_clouds = max(source.num_clouds, query.num_clouds)
    table = find_nearest(sources, queries, num_clouds, k, radius, radius is not None)[0].table
    missing = k - table.shape[1]
    return torch.nn.functional.pad(table, (0, missing), value=-1) if missing else table


def squared_distances(source: Clouds, query: Clouds, table: Tensor, padding: float) -> Tensor:
    """[M, k], outside autograd."""
    if len(source) == 0:
        return query.points.new_full(table.shape, padding)
    offsets = source.points.detach()[table] - query.points.detach()[:, None]
    return offsets.square().sum(2).masked_fill_(table < 0, padding)
