"""The chamfer distance between two batches of clouds."""

import torch
from torch import Tensor

from pointcarlo.interop import Array
from pointcarlo.ops.knn.api import knn_search
from pointcarlo.ops.ragged.api import reduce_subarrays
from pointcarlo.ops.runtime.library import operator
from pointcarlo.structures import Clouds, as_clouds, check_pairing, take_rows


def chamfer_distance(one: Clouds | Array, other: Clouds | Array) -> Tensor:
    """Measures how far each cloud of `one` is from the cloud of `other` that has the same id.

    The distance is the mean squared distance from a point of `one` to the nearest point of `other`,
    plus the same in the other direction. The points of both get gradients. The mean of the result
    is the usual loss, in which a small cloud counts as much as a large one.

    Returns:
        A tensor [num_clouds] of the coordinates' type. Two empty clouds give 0.

    Raises:
        ValueError: A cloud has points in only one of the two batches.
    """
    one, other = as_clouds("one", one), as_clouds("other", other)
    check_pairing(one, other)
    num_clouds = max(one.num_clouds, other.num_clouds)
    group = _registered if torch.compiler.is_compiling() else _group_by_cloud
    order, splits, other_order, other_splits = group(one.batch, other.batch, num_clouds)
    there = reduce_subarrays(_squared_distances(one, other, order), splits, "mean")
    back = reduce_subarrays(_squared_distances(other, one, other_order), other_splits, "mean")
    return there + back


def _squared_distances(query: Clouds, source: Clouds, order: Tensor) -> Tensor:
    """From each query, taken in `order`, to its nearest source."""
    nearest = knn_search(source, 1, query).indices.index_select(0, order)
    return (take_rows(query.points, order) - take_rows(source.points, nearest)).square().sum(1)


def _group_by_cloud(batch: Tensor, other_batch: Tensor, num_clouds: int) -> list[Tensor]:
    """For each side, its rows cloud after cloud, and where each cloud starts among them."""
    groups, clouds = [], torch.arange(num_clouds + 1, device=batch.device)
    for ids in (batch, other_batch):
        ascending, order = ids.sort(stable=True)
        groups += [order, torch.searchsorted(ascending, clouds)]
    one_sided = ((groups[1].diff() == 0) != (groups[3].diff() == 0)).nonzero()
    if len(one_sided):
        raise ValueError(f"cloud {int(one_sided[0])} has points in only one of the two batches")
    return groups


def _fake(batch: Tensor, other_batch: Tensor, num_clouds: int) -> list[Tensor]:
    sizes = batch.shape[0], num_clouds + 1, other_batch.shape[0], num_clouds + 1
    return [batch.new_empty(size) for size in sizes]


_registered = operator("chamfer_groups", _fake)(_group_by_cloud)
