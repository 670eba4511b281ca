import math

import numpy as np
import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.interop import Array
from pointcarlo.ops.curve.api import cloud_splits, sort_along_curve, sort_by_cloud
from pointcarlo.ops.grid.scale import LengthScale
from pointcarlo.ops.knn.problem import Nearest, Problem
from pointcarlo.ops.runtime import transforms
from pointcarlo.ops.runtime.dispatch import kernels
from pointcarlo.ops.runtime.library import flat_clouds, operator, unknown_size
from pointcarlo.ops.runtime.splits import splits_of
from pointcarlo.ops.search.limits import check_pairs
from pointcarlo.structures import Clouds, Neighbors, RadiusPer, as_clouds, check_pairing

LONGEST_ROW = 2**14  # keeping a row sorted takes time that grows with the square of its length
_SHORT_ROW = 40  # up to here, room for k neighbours is cheaper than asking how many there are

# Points of three or more columns, and their clouds.
Side = tuple[Tensor, Tensor]


def knn_search(
    source: Clouds | Array,
    k: int,
    query: Clouds | Array | None = None,
    *,
    radius: float | None = None,
) -> Neighbors:
    """Finds the k nearest source points of each query, within the query's cloud.

    The search is exact. A row lists the nearest first, and ties go to the lower index. A cloud with
    fewer than k sources gives all of them. A query that is also a source is its own neighbour.

    Args:
        source: The points to be found.
        k: The largest number of neighbours that a query gets.
        query: The points to search around. The default is the sources.
        radius: If given, only points that are strictly closer than this count. It is in the data's
            units.

    Returns:
        The pairs. Their `query_radius` is `radius` if you gave one. Otherwise it is the distance to
        each row's last point, or 1 where that distance is 0.

    Raises:
        ValueError: A row would have more than 16,384 points, or the rows would not fit in the
            device's free memory.
    """
    source = as_clouds("source", source)
    query = source if query is None else as_clouds("query", query)
    check_pairing(source, query)
    k = check.integer("k", k, 1)
    radius = None if radius is None else check.length("radius", radius)
    if torch.compiler.is_compiling():
        queries = (None, None, 0) if query is source else flat_clouds(query)
        splits, indices, *rest = _registered(*flat_clouds(source), *queries, k, radius)
    else:
        splits, indices, *rest = _search(source, query, k, radius)
    bounds = min(k, len(source)), len(query)
    return Neighbors._unchecked(splits, indices, source, query, *rest, *bounds, RadiusPer.QUERY)


def _search(source: Clouds, query: Clouds, k: int, radius: float | None) -> list[Tensor]:
    """The splits, the indices, each query's radius, and both sides' orders."""
    if radius is not None:
        LengthScale.measure(source, False).warn_if_coarse(source, radius)
    sources = source.points.detach(), source.batch
    queries = sources if query is source else (query.points.detach(), query.batch)
    num_clouds = max(source.num_clouds, query.num_clouds)
    found, *orders = find_nearest(sources, queries, num_clouds, k, radius)
    if radius is None:
        radii = _roots(found.farthest).clamp(check.SHORTEST_LENGTH, check.LONGEST_LENGTH)
        radii.masked_fill_(found.farthest == 0, 1)
    else:
        radii = torch.full_like(found.lengths, radius, dtype=torch.float64)
    splits, indices = splits_of(found.lengths), found.table.view(-1)
    all_full = radius is None and num_clouds == 1
    if not all_full and int(splits[-1]) < len(indices):
        indices = indices.masked_select(indices >= 0)
    return [splits, indices, radii, *orders]


def _roots(squares: Tensor) -> Tensor:
    """In float64 and rounded correctly, as on a GPU. On a CPU, torch's last bit may be off."""
    if squares.is_cuda:
        return squares.double().sqrt_()
    with transforms.suspended():
        return torch.from_numpy(np.sqrt(transforms.unwrapped(squares).numpy(), dtype=np.float64))


def find_nearest(
    sources: Side, queries: Side, num_clouds: int, k: int, radius: float | None,
    by_index: bool = False,
) -> tuple[Nearest, Tensor, Tensor]:  # fmt: skip
    """The search on checked tensors, and both sides' orders. The table may be narrower than k.

    With `by_index`, a row holds the first k points of the ball by index, in that order, as the ball
    queries of other libraries do. The same kernels find them: all points in the ball count as
    equally far, and ties go to the lower index. A crowded ball is therefore never listed whole.
    """
    (points, batch), (centres, query_batch) = sources, queries
    if len(points) == 0 or len(centres) == 0:
        table = batch.new_empty(len(centres), 0, dtype=torch.int32)
        nothing = Nearest(table, torch.zeros_like(query_batch), centres.new_zeros(len(centres)))
        return nothing, _numbers(points), _numbers(centres)
    homes = None
    if points.shape[1] == 3:
        order, query_order, homes = _sort_together(sources, queries, num_clouds)
        splits = cloud_splits(batch, order, num_clouds)
    else:
        order, splits, _ = sort_by_cloud(batch, num_clouds)
        query_order = order if queries is sources else sort_by_cloud(query_batch, num_clouds)[0]
    limit = _largest_square(radius, points)
    problem = Problem(points, order, splits, centres, query_order, query_batch, limit, by_index)
    backend, k = kernels("knn", points), min(k, len(points))
    if k > _SHORT_ROW:
        k = min(k, int(splits.diff().max()))
    # With a radius, a large k is often meant as no cap. The table then grows with the longest row.
    width = k if radius is None else min(k, _SHORT_ROW)
    while True:
        _check_table(len(centres), width, points.device)
        if homes is None:
            found = backend.search_tiles(problem, width)
        else:
            found = backend.search_tree(problem, homes, width)
        if width == k or int(found.lengths.max()) < width:
            return found, order, query_order
        width = min(k, 4 * width, max(LONGEST_ROW, width + 1))


def _sort_together(sources: Side, queries: Side, num_clouds: int) -> tuple[Tensor, Tensor, Tensor]:
    """Both sides along one curve, and for each sorted query the number of sources before it."""
    count, query_count = len(sources[0]), len(queries[0])
    ranks = _numbers(queries[0])
    if queries is sources:
        order = sort_along_curve(*sources, num_clouds)
        return order, order, ranks
    points, batch = (torch.cat(parts) for parts in zip(sources, queries, strict=True))
    order = sort_along_curve(points, batch, num_clouds)
    places = torch.nonzero_static(order < count, size=count)[:, 0]
    query_places = torch.nonzero_static(order >= count, size=query_count)[:, 0]
    return order[places], order[query_places] - count, query_places.int() - ranks


def _numbers(points: Tensor) -> Tensor:
    return torch.arange(len(points), dtype=torch.int32, device=points.device)


def _largest_square(radius: float | None, points: Tensor) -> Tensor:
    """The last number below the squared radius, which is rounded as `radius_search` rounds it."""
    if radius is None:
        return points.new_full((1,), math.inf)
    kind = np.float32 if points.dtype == torch.float32 else np.float64
    return points.new_full((1,), float(np.nextafter(kind(radius) * kind(radius), kind(0))))


def _check_table(queries: int, width: int, device: torch.device) -> None:
    if width > LONGEST_ROW:
        raise ValueError(
            f"k is too large: a query may have at most {LONGEST_ROW:,} nearest neighbours. "
            "ops.radius_search has no such limit."
        )
    check_pairs(queries * width, device, "k")


def _fake(
    points: Tensor, batch: Tensor, clouds: int, centres: Tensor | None, *rest: object
) -> list[Tensor]:
    count = (points if centres is None else centres).shape[0]
    sizes = unknown_size(), points.shape[0], count
    indices, *orders = (batch.new_empty(size, dtype=torch.int32) for size in sizes)
    radii = batch.new_empty(count, dtype=torch.float64)
    return [batch.new_empty(count + 1), indices, radii, *orders]


@operator("knn_search", _fake)
def _registered(
    points: Tensor, batch: Tensor, clouds: int, centres: Tensor | None, query_batch: Tensor | None,
    query_clouds: int, k: int, radius: float | None,
) -> list[Tensor]:  # fmt: skip
    source = Clouds(points, batch, num_clouds=clouds)
    query = source if centres is None else Clouds(centres, query_batch, num_clouds=query_clouds)
    splits, indices, radii, order, query_order = _search(source, query, k, radius)
    return [splits, indices, radii, order, query_order.clone()]  # no two results may be one
