"""Stands in for Pointcept's pointops.

An `offset` holds the end of each cloud. Tables of neighbours are int32 [M, nsample], padded with
-1, which stands for a row of zeros wherever features are gathered.
"""

import numpy as np
import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo import ops
from pointcarlo.dropin.missing import missing_names
from pointcarlo.dropin.tables import neighbor_table, squared_distances
from pointcarlo.ops.farthest.api import pick_farthest
from pointcarlo.ops.runtime.splits import row_of_each, splits_of
from pointcarlo.structures import Clouds, take_rows

__all__ = [
    "aggregation",
    "attention_fusion_step",
    "attention_relation_step",
    "ball_query",
    "ball_query_and_group",
    "batch2offset",
    "farthest_point_sampling",
    "grouping",
    "grouping2",
    "interpolation",
    "interpolation2",
    "knn_query",
    "knn_query_and_group",
    "offset2batch",
    "query_and_group",
    "random_ball_query",
    "subtraction",
]
__getattr__ = missing_names(__name__)

_PADDING = 1e10  # the squared distance of a missing neighbour
_COINCIDENT = 1e-5  # a ball keeps points within this squared distance, whatever its inner radius


def offset2batch(offset: Tensor) -> Tensor:
    return row_of_each(_splits(offset))


def batch2offset(batch: Tensor) -> Tensor:
    return batch.bincount().cumsum(0).int()


def knn_query(
    nsample: int, xyz: Tensor, offset: Tensor, new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The table of each query's nearest points, and their distances."""
    sides = _sides(xyz, offset, new_xyz, new_offset)
    table = neighbor_table(*sides, nsample)
    return table, squared_distances(*sides, table, _PADDING).sqrt_()


def ball_query(
    nsample: int, max_radius: float, min_radius: float, xyz: Tensor, offset: Tensor,
    new_xyz: Tensor | None = None, new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The points of a shell, nearest first. Of too many, it takes some at even steps of rank."""
    sides = _sides(xyz, offset, new_xyz, new_offset)
    return _shell_query(nsample, max_radius, min_radius, *sides, at_random=False)


def random_ball_query(
    nsample: int, max_radius: float, min_radius: float, xyz: Tensor, offset: Tensor,
    new_xyz: Tensor | None = None, new_offset: Tensor | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The points of a shell that come first in a random order, which all the queries share."""
    sides = _sides(xyz, offset, new_xyz, new_offset)
    return _shell_query(nsample, max_radius, min_radius, *sides, at_random=True)


def farthest_point_sampling(xyz: Tensor, offset: Tensor, new_offset: Tensor) -> Tensor:
    """int32 rows, with `new_offset` for their ends. A cloud that runs out repeats its first."""
    clouds = _clouds("offset", xyz, offset)
    check.shape("new_offset", new_offset, len(offset))
    splits, new_splits = (_splits(ends).cpu().numpy() for ends in (offset, new_offset))
    sizes, counts = np.diff(splits), np.diff(new_splits)
    if (counts < 0).any() or (counts[sizes == 0] > 0).any():
        raise ValueError("new_offset must never decrease, nor ask for points of an empty cloud")
    picks = pick_farthest(clouds.points.detach(), clouds.batch, len(sizes), lambda _: counts, 0.0)
    if (counts > sizes).any():
        rows = np.repeat(splits[:-1], counts)
        rank = np.arange(len(rows)) - np.repeat(new_splits[:-1], counts)
        rows[rank < np.repeat(sizes, counts)] = picks.cpu().numpy()
        picks = picks.new_tensor(rows)
    return picks.int()


def grouping(
    idx: Tensor, feat: Tensor, xyz: Tensor, new_xyz: Tensor | None = None, with_xyz: bool = False
) -> Tensor:
    """[M, nsample, C]: the neighbours' features, after their three offsets with `with_xyz`."""
    features = grouping2(feat, idx)
    if not with_xyz:
        return features
    offsets = grouping2(xyz, idx) - (xyz if new_xyz is None else new_xyz)[:, None]
    return torch.cat([offsets * (idx >= 0)[..., None], features], 2)


def grouping2(input: Tensor, idx: Tensor) -> Tensor:
    """[M, nsample, C], in float32 at least."""
    rows = torch.cat(
        [input, torch.zeros(1, input.shape[1], dtype=torch.float32, device=idx.device)]
    )
    return take_rows(rows, idx.where(idx >= 0, len(input)).flatten()).unflatten(0, idx.shape)


def knn_query_and_group(
    feat: Tensor, xyz: Tensor, offset: Tensor | None = None, new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None, idx: Tensor | None = None, nsample: int | None = None,
    with_xyz: bool = False,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    if idx is None:
        if offset is None or nsample is None:
            raise TypeError("knn_query_and_group needs either idx, or offset and nsample")
        idx = neighbor_table(*_sides(xyz, offset, new_xyz, new_offset), nsample)
    return grouping(idx, feat, xyz, new_xyz, with_xyz), idx


def ball_query_and_group(
    feat: Tensor, xyz: Tensor, offset: Tensor | None = None, new_xyz: Tensor | None = None,
    new_offset: Tensor | None = None, idx: Tensor | None = None, max_radio: float | None = None,
    min_radio: float = 0, nsample: int | None = None, with_xyz: bool = False,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    if idx is None:
        if offset is None or nsample is None or max_radio is None:
            raise TypeError(
                "ball_query_and_group needs either idx, or offset, max_radio and nsample"
            )
        idx = ball_query(nsample, max_radio, min_radio, xyz, offset, new_xyz, new_offset)[0]
    return grouping(idx, feat, xyz, new_xyz, with_xyz), idx


def query_and_group(
    nsample: int, xyz: Tensor, new_xyz: Tensor | None, feat: Tensor, idx: Tensor | None,
    offset: Tensor, new_offset: Tensor | None, dilation: int = 0, with_feat: bool = True,
    with_xyz: bool = True,
) -> Tensor | tuple[Tensor, Tensor]:  # fmt: skip
    """Skips `dilation` neighbours after each that it takes, or fewer in a cloud that is small."""
    if idx is None:
        reach = (nsample - 1) * (dilation + 1)
        table = neighbor_table(*_sides(xyz, offset, new_xyz, new_offset), reach + 1)
        last = (table >= 0).sum(1, keepdim=True).sub_(1).clamp_(min=0)
        steps = torch.arange(nsample, device=xyz.device)
        idx = table.gather(1, steps * last // max(nsample - 1, 1))
    return (grouping(idx, feat, xyz, new_xyz, with_xyz), idx) if with_feat else idx


def interpolation(
    xyz: Tensor, new_xyz: Tensor, feat: Tensor, offset: Tensor, new_offset: Tensor, k: int = 3
) -> Tensor:
    """The mean of the k nearest features, weighted by 1 / (distance + 1e-8). Float32 at least."""
    source, query = _sides(xyz, offset, new_xyz, new_offset)
    near = ops.knn_search(source, k, query)
    with torch.no_grad():
        weights = (near.offsets().norm(dim=1) + 1e-8).reciprocal()
        totals = ops.reduce_subarrays(weights, near.row_splits)
        weights /= totals[row_of_each(near.row_splits, len(weights))]
    features = feat.to(torch.promote_types(feat.dtype, torch.float32))
    return ops.aggregate(features, near, weights=weights)


interpolation2 = interpolation


def subtraction(input1: Tensor, input2: Tensor, idx: Tensor) -> Tensor:
    return input1[:, None] - grouping2(input2, idx)


def aggregation(input: Tensor, position: Tensor, weight: Tensor, idx: Tensor) -> Tensor:
    """Sums `input + position` over the neighbours. Channel c has the weight `c % groups`."""
    values = (grouping2(input, idx) + position).unflatten(2, (-1, weight.shape[2]))
    return (values * weight[:, :, None]).sum(1).flatten(1)


def attention_relation_step(
    query: Tensor, key: Tensor, weight: Tensor, index_target: Tensor, index_refer: Tensor
) -> Tensor:
    """[E, heads]: each pair's weighted dot product. As in the original, `weight` is a constant."""
    return (take_rows(query * weight.detach(), index_target) * take_rows(key, index_refer)).sum(2)


def attention_fusion_step(
    weight: Tensor, value: Tensor, index_target: Tensor, index_refer: Tensor
) -> Tensor:
    """[N, heads, C]: for each target, the weighted sum of its pairs' values."""
    terms = weight[:, :, None] * take_rows(value, index_refer)
    return terms.new_zeros(value.shape).index_add(0, index_target, terms)


def _splits(offset: Tensor) -> Tensor:
    return torch.nn.functional.pad(offset.long(), (1, 0))


def _clouds(name: str, points: Tensor, offset: Tensor) -> Clouds:
    check.tensor(name, offset, check.INDICES)
    check.shape(name, offset, "clouds")
    splits = _splits(offset).to(points.device)
    check.row_splits(name, splits, len(points))
    return Clouds(points, row_of_each(splits, len(points)), num_clouds=len(offset))


def _sides(
    xyz: Tensor, offset: Tensor, new_xyz: Tensor | None, new_offset: Tensor | None
) -> tuple[Clouds, Clouds]:
    source = _clouds("offset", xyz, offset)
    if new_xyz is None or new_offset is None or (new_xyz is xyz and new_offset is offset):
        return source, source
    return source, _clouds("new_offset", new_xyz, new_offset)


@torch.no_grad()
def _shell_query(
    nsample: int, outer: float, inner: float, source: Clouds, query: Clouds, at_random: bool
) -> tuple[Tensor, Tensor]:
    nsample, outer = check.integer("nsample", nsample, 1), check.length("max_radius", outer)
    if not 0 <= inner < outer:
        raise ValueError(f"min_radius must be at least 0 and below max_radius, not {inner}")
    near = ops.radius_search(source, max(outer, 2 * _COINCIDENT**0.5), query)
    squares = near.offsets().square().sum(1)
    inside = (squares <= _COINCIDENT) | ((squares >= inner**2) & (squares < outer**2))
    (sources, queries), squares = near.to_edge_index()[:, inside], squares[inside]
    keys = torch.randperm(len(source), device=squares.device)[sources] if at_random else squares
    order = keys.argsort(stable=True)
    order = order[queries[order].argsort(stable=True)]
    lengths = queries.bincount(minlength=len(query))
    ranks = torch.arange(nsample, device=lengths.device).expand(len(query), -1)
    if not at_random:
        ranks = ranks * lengths[:, None].clamp(min=nsample) // nsample
    places = (splits_of(lengths)[:-1, None] + ranks).where(ranks < lengths[:, None], len(order))
    table = torch.nn.functional.pad(sources[order].int(), (0, 1), value=-1)[places]
    return table, squared_distances(source, query, table, _PADDING).sqrt_()
