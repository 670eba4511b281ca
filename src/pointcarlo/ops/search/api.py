from pointcarlo import _checks as check
from pointcarlo.ops._backend import kernels
from pointcarlo.ops.grid.api import sort_points
from pointcarlo.ops.grid.layout import SortedPoints
from pointcarlo.ops.grid.ruler import Ruler
from pointcarlo.structures import Clouds, Neighbors, check_pairing


def radius_search(
    source: Clouds, radius: float, query: Clouds | None = None, *, relative: bool = False
) -> Neighbors:
    """Finds, for each query, every source point of its cloud that is strictly closer than `radius`.

    The search is exact and uncapped. A point that is also a source is its own neighbour.

    Args:
        source: the points to be found.
        radius: in the data's units or, with `relative`, as a share of the longest side of each
            source cloud's bounding box.
        query: the points to search around; by default the sources.

    Raises:
        ValueError: if the pairs would not fit in the device's free memory.
    """
    query = source if query is None else query
    check_pairing(source, query)
    radius = check.length("radius", radius)
    ruler = Ruler.measure(source, relative, query.num_clouds)
    ruler.warn_if_coarse(source, radius)
    layout = ruler.layout(radius)
    sorted_source = sort_points(source, layout)
    sorted_query = sorted_source if query is source else sort_points(query, layout)
    return search_sorted(source, query, sorted_source, sorted_query)


def search_sorted(
    source: Clouds, query: Clouds, sorted_source: SortedPoints, sorted_query: SortedPoints
) -> Neighbors:
    """The search on points that are already sorted, both by the same layout."""
    splits, indices, longest = kernels("search", source.points).search(sorted_source, sorted_query)
    radii, orders = sorted_source.layout.radii, (sorted_source.order, sorted_query.order)
    return Neighbors._unchecked(splits, indices, source, query, radii, longest, *orders)
