"""The functions of the original's compiled extension.

They also serve a project that carries the package's Python files, so they import none of ours.
"""

import numpy as np
import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.dropin.missing import missing_names
from pointcarlo.dropin.tables import neighbor_table, squared_distances
from pointcarlo.ops.farthest.api import pick_farthest
from pointcarlo.structures import Clouds

__getattr__ = missing_names(__name__)

_PADDING = 1e-3  # sampling takes a point within this squared distance of the origin for padding


def furthest_point_sampling(points: Tensor, nsamples: int) -> Tensor:
    """[B, nsamples], from each cloud's first point, which a cloud that runs out repeats."""
    clouds, nsamples = _clouds("points", points), check.integer("nsamples", nsamples, 0)
    num_clouds, size, _ = points.shape
    if size == 0 and nsamples:
        raise ValueError("points has no point to sample")
    eligible = points.detach().square().sum(2) > _PADDING
    eligible[:, :1] = True
    rows = eligible.flatten().nonzero()[:, 0]
    candidates = clouds.points[rows], clouds.batch[rows]
    picks = pick_farthest(*candidates, num_clouds, lambda sizes: np.minimum(sizes, nsamples), 0.0)
    picks = (rows[picks] % max(size, 1)).int()
    if len(picks) == num_clouds * nsamples:
        return picks.view(num_clouds, nsamples)
    filled = torch.arange(nsamples, device=points.device) < eligible.sum(1, keepdim=True)
    return picks.new_zeros(num_clouds, nsamples).masked_scatter_(filled, picks)


def ball_query(new_xyz: Tensor, xyz: Tensor, radius: float, nsample: int) -> Tensor:
    """[B, M, nsample]: a ball's first points by index, then the first again; 0 if it is empty."""
    table = neighbor_table(*_sides(xyz, new_xyz), nsample, radius)
    return _within_clouds(table.where(table >= 0, table[:, :1]), xyz, new_xyz)


def three_nn(unknowns: Tensor, knows: Tensor) -> tuple[Tensor, Tensor]:
    """[B, M, 3] twice: squared distances and indices. A missing neighbour is 0, infinitely far."""
    sides = _sides(knows, unknowns)
    table = neighbor_table(*sides, 3)
    squares = squared_distances(*sides, table, torch.inf)
    return squares.view(unknowns.shape), _within_clouds(table, knows, unknowns)


def gather_points(points: Tensor, idx: Tensor) -> Tensor:
    """From [B, C, N] features and [B, ...] indices, [B, C, ...]."""
    check.shape("features", points, len(idx), "C", "N")
    out = points.gather(2, _for_each_channel(idx, points.shape[1]))
    return out.unflatten(2, idx.shape[1:])


def gather_points_grad(grad_out: Tensor, idx: Tensor, n: int) -> Tensor:
    index = _for_each_channel(idx, grad_out.shape[1])
    return grad_out.new_zeros(*grad_out.shape[:2], n).scatter_add_(2, index, grad_out.flatten(2))


def group_points(points: Tensor, idx: Tensor) -> Tensor:
    # Callers change the result in place, which autograd forbids for a view that a Function returns.
    return gather_points(points, idx).detach()


group_points_grad = gather_points_grad


def three_interpolate(points: Tensor, idx: Tensor, weight: Tensor) -> Tensor:
    return (gather_points(points, idx) * weight[:, None]).sum(3)


def three_interpolate_grad(grad_out: Tensor, idx: Tensor, weight: Tensor, m: int) -> Tensor:
    return gather_points_grad(grad_out[..., None] * weight[:, None], idx, m)


def _for_each_channel(idx: Tensor, channels: int) -> Tensor:
    check.tensor("idx", idx, check.INDICES)
    return idx.flatten(1).long()[:, None].expand(-1, channels, -1)


def _clouds(name: str, points: Tensor) -> Clouds:
    check.instance(name, points, Tensor)
    check.shape(name, points, "B", "N", 3)
    batch = torch.arange(len(points), device=points.device).repeat_interleave(points.shape[1])
    return Clouds(points.detach().flatten(0, 1), batch, num_clouds=len(points))


def _sides(points: Tensor, centres: Tensor) -> tuple[Clouds, Clouds]:
    source = _clouds("the points", points)
    check.shape("the queries", centres, len(points), "M", 3)
    return source, source if centres is points else _clouds("the queries", centres)


def _within_clouds(table: Tensor, points: Tensor, centres: Tensor) -> Tensor:
    """From rows of the whole batch to rows of each cloud, where -1 becomes 0."""
    return (table.clamp(min=0) % max(points.shape[1], 1)).unflatten(0, centres.shape[:2])
