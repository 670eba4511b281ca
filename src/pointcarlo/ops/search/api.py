from typing import cast

import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.interop import Array, as_tensor, is_array
from pointcarlo.ops.grid.api import sort_points
from pointcarlo.ops.grid.keys import SortedPoints
from pointcarlo.ops.grid.scale import LengthScale
from pointcarlo.ops.runtime import padding
from pointcarlo.ops.runtime.dispatch import kernels
from pointcarlo.ops.runtime.library import flat_clouds, operator, unknown_size
from pointcarlo.ops.search.bands import in_bands, one_band
from pointcarlo.structures import Clouds, Neighbors, RadiusPer, as_clouds, check_pairing


def radius_search(
    source: Clouds | Array,
    radius: float | Array,
    query: Clouds | Array | None = None,
    *,
    relative: bool = False,
) -> Neighbors:
    """Finds, for each query, every source point of its cloud that is strictly closer than `radius`.

    The search is exact, and the number of neighbours has no cap. A query that is also a source is
    its own neighbour.

    Args:
        source: The points to be found.
        radius: One number, or a tensor [M] with one for each query, in the data's units.
        query: The points to search around. The default is the sources.
        relative: If true, `radius` is a fraction of the longest side of each source cloud's
            bounding box.

    Raises:
        ValueError: The pairs would not fit in the device's free memory.
    """
    source = as_clouds("source", source)
    query = source if query is None else as_clouds("query", query)
    check_pairing(source, query)
    if is_array(radius):
        lengths, length, per = as_tensor("radius", radius).detach(), 1.0, RadiusPer.QUERY
        check.tensor("radius", lengths, check.FLOATS)
        check.shape("radius", lengths, len(query))
        check.same_device("radius", lengths, "query", query.points)
    else:
        lengths, length, per = None, check.length("radius", cast(float, radius)), RadiusPer.CLOUD
    if not torch.compiler.is_compiling():
        return _search(source, query, length, lengths, relative)
    splits, indices, *rest = _registered(
        *flat_clouds(source), *flat_clouds(query), length, lengths, relative
    )
    return Neighbors._unchecked(splits, indices, source, query, *rest, len(source), len(query), per)


def _search(
    source: Clouds, query: Clouds, radius: float, lengths: Tensor | None, relative: bool
) -> Neighbors:
    """`lengths`, one for each query, take the place of `radius`."""
    scale = LengthScale.measure(source, relative, query.num_clouds)
    if lengths is not None:
        return _search_bands(source, query, scale, check.lengths("radius", lengths, len(query)))
    scale.warn_if_coarse(source, radius)
    layout = scale.layout(radius)
    sorted_source = sort_points(source, layout)
    sorted_query = sorted_source if query is source else sort_points(query, layout)
    return search_sorted(source, query, sorted_source, sorted_query)


def search_sorted(
    source: Clouds, query: Clouds, sorted_source: SortedPoints, sorted_query: SortedPoints
) -> Neighbors:
    """The search on points that are already sorted, both by the same layout."""
    bands = [one_band(sorted_source, sorted_query)]
    splits, indices, longest = kernels("search", source.points).search(bands, len(query))
    radii, orders = sorted_source.layout.radii, (sorted_source.order, sorted_query.order)
    # A search within one set is its own transpose, and a padded one calls all rows short.
    is_alike = source is query or padding.active()
    bounds = longest, longest if is_alike else min(len(query), len(indices))
    near = Neighbors._unchecked(splits, indices, source, query, radii, *orders, *bounds)
    if source is query:
        near._derived["mutual"] = True
    return near


def _search_bands(source: Clouds, query: Clouds, scale: LengthScale, lengths: Tensor) -> Neighbors:
    radii = lengths if scale.sides is None else scale.sides[query.batch] * lengths
    if len(query):
        scale.warn_if_coarse(source, float(lengths[:: len(query) // 256 + 1].median()))
        bands = in_bands(source, query, scale, lengths, radii)
    else:
        bands = [one_band(*(sort_points(side, scale.layout(1.0)) for side in (source, query)))]
    splits, indices, longest = kernels("search", source.points).search(bands, len(query))
    largest = max(bands, key=lambda band: len(band.keys))
    orders = largest.source.order, torch.cat([band.query.order for band in bands])
    rest = longest, min(len(query), len(indices)), RadiusPer.QUERY
    return Neighbors._unchecked(splits, indices, source, query, radii, *orders, *rest)


def _fake(
    points: Tensor, batch: Tensor, clouds: int, centres: Tensor, _: Tensor, query_clouds: int,
    radius: float, lengths: Tensor | None, relative: bool,
) -> list[Tensor]:  # fmt: skip
    sizes = unknown_size(), points.shape[0], centres.shape[0]
    indices, *orders = (batch.new_empty(size, dtype=torch.int32) for size in sizes)
    count = torch.sym_max(clouds, query_clouds) if lengths is None else centres.shape[0]
    radii = batch.new_empty(count, dtype=torch.float64)
    return [batch.new_empty(centres.shape[0] + 1), indices, radii, *orders]


@operator("radius_search", _fake)
def _registered(
    points: Tensor, batch: Tensor, clouds: int, centres: Tensor, query_batch: Tensor,
    query_clouds: int, radius: float, lengths: Tensor | None, relative: bool,
) -> list[Tensor]:  # fmt: skip
    source = Clouds(points, batch, num_clouds=clouds)
    query = Clouds(centres, query_batch, num_clouds=query_clouds)
    near = _search(source, query, radius, lengths, relative)
    splits = near.row_splits.clone()  # on a GPU they are a view, which an operator may not return
    return [splits, near.indices, near._radii, near._source_order, near._query_order]
