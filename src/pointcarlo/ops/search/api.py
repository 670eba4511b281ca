import torch
from torch import Tensor

from pointcarlo import _checks as check
from pointcarlo._interop import Array
from pointcarlo.ops.grid.api import sort_points
from pointcarlo.ops.grid.layout import SortedPoints
from pointcarlo.ops.grid.scale import LengthScale
from pointcarlo.ops.runtime.dispatch import kernels
from pointcarlo.ops.runtime.library import flat_clouds, operator, unknown_size
from pointcarlo.structures import Clouds, Neighbors, as_clouds, check_pairing


def radius_search(
    source: Clouds | Array,
    radius: float,
    query: Clouds | Array | None = None,
    *,
    relative: bool = False,
) -> Neighbors:
    """Finds, for each query, every source point of its cloud that is strictly closer than `radius`.

    The search is exact and uncapped. A point that is also a source is its own neighbour.

    Args:
        source: the points to be found. Here and elsewhere, a bare [N, 3] array is one cloud.
        radius: in the data's units or, with `relative`, as a share of the longest side of each
            source cloud's bounding box.
        query: the points to search around; by default the sources.

    Raises:
        ValueError: if the pairs would not fit in the device's free memory.
    """
    source = as_clouds("source", source)
    query = source if query is None else as_clouds("query", query)
    check_pairing(source, query)
    radius = check.length("radius", radius)
    if not torch.compiler.is_compiling():
        return _search(source, query, radius, relative)
    splits, indices, *rest = _registered(
        *flat_clouds(source), *flat_clouds(query), radius, relative
    )
    return Neighbors._unchecked(splits, indices, source, query, *rest, len(source), len(query))


def _search(source: Clouds, query: Clouds, radius: float, relative: bool) -> Neighbors:
    scale = LengthScale.measure(source, relative, query.num_clouds)
    scale.warn_if_coarse(source, radius)
    layout = scale.layout(radius)
    sorted_source = sort_points(source, layout)
    sorted_query = sorted_source if query is source else sort_points(query, layout)
    return search_sorted(source, query, sorted_source, sorted_query)


def search_sorted(
    source: Clouds, query: Clouds, sorted_source: SortedPoints, sorted_query: SortedPoints
) -> Neighbors:
    """The search on points that are already sorted, both by the same layout."""
    splits, indices, longest = kernels("search", source.points).search(sorted_source, sorted_query)
    radii, orders = sorted_source.layout.radii, (sorted_source.order, sorted_query.order)
    # A search within one set is its own transpose.
    bounds = longest, longest if source is query else min(len(query), len(indices))
    return Neighbors._unchecked(splits, indices, source, query, radii, *orders, *bounds)


def _fake(
    points: Tensor, batch: Tensor, clouds: int, centres: Tensor, _: Tensor, query_clouds: int,
    *settings: object,
) -> list[Tensor]:  # fmt: skip
    sizes = unknown_size(), points.shape[0], centres.shape[0]
    indices, *orders = (batch.new_empty(size, dtype=torch.int32) for size in sizes)
    radii = batch.new_empty(torch.sym_max(clouds, query_clouds), dtype=torch.float64)
    return [batch.new_empty(centres.shape[0] + 1), indices, radii, *orders]


@operator("radius_search", _fake)
def _registered(
    points: Tensor, batch: Tensor, clouds: int, centres: Tensor, query_batch: Tensor,
    query_clouds: int, radius: float, relative: bool,
) -> list[Tensor]:  # fmt: skip
    source = Clouds(points, batch, num_clouds=clouds)
    near = _search(source, Clouds(centres, query_batch, num_clouds=query_clouds), radius, relative)
    splits = near.row_splits.clone()  # on a GPU they are a view, which an operator may not return
    return [splits, near.indices, near.radius, near._source_order, near._query_order]
