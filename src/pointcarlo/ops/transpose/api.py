import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.ops.conv.rows import Rows, radius_of_rows, rows_of
from pointcarlo.ops.runtime.dispatch import kernels
from pointcarlo.ops.runtime.library import flat_neighbors, operator, whole_neighbors
from pointcarlo.ops.runtime.splits import tightened
from pointcarlo.structures import Neighbors, RadiusPer


def transpose_neighbors(neighbors: Neighbors) -> tuple[Neighbors, Tensor]:
    """Lists the same pairs by source instead of by query.

    Every pair keeps its radius. If each query had its own radius, the pairs in one row of the
    result can therefore have different ones.

    Returns:
        A `Neighbors` in which source and query are swapped, and an int64 tensor `pairs` [E]. Pair e
        of the new list is pair `pairs[e]` of the old one, so `values[pairs]` puts any values that
        you have for each pair into the new order.
    """
    check.instance("neighbors", neighbors, Neighbors)
    if torch.compiler.is_compiling():
        splits, indices, pairs = registered_transpose(*flat_neighbors(neighbors))
        longest = neighbors._longest_transposed
    else:
        rows, pairs = transposed_rows(neighbors)
        splits, indices, longest = rows.splits, rows.indices, rows.longest
    roles = neighbors.query, neighbors.source, neighbors._radii
    orders = neighbors._query_order, neighbors._source_order
    rest = longest, neighbors._longest, _swapped(neighbors._radius_per)
    return Neighbors._unchecked(splits, indices, *roles, *orders, *rest), pairs.long()


def transposed_rows(neighbors: Neighbors) -> tuple[Rows, Tensor]:
    """The rows that a backward pass walks, and where each of their pairs came from."""
    if "transposed" not in neighbors._derived:
        keep_transposed(neighbors, *_transpose(neighbors))
    return neighbors._derived["transposed"]


def keep_transposed(neighbors: Neighbors, splits: Tensor, indices: Tensor, pairs: Tensor) -> None:
    rows, longest = rows_of(neighbors), tightened(neighbors._longest_transposed, splits)
    batch = radius_of_rows(neighbors.source, _swapped(neighbors._radius_per))
    located = rows.centres, rows.points, batch, rows.radii, -1.0
    transposed = Rows(splits, indices, neighbors._source_order, *located, longest)
    neighbors._derived["transposed"] = transposed, pairs


def _swapped(per: int) -> int:
    return per if per == RadiusPer.CLOUD else RadiusPer.QUERY + RadiusPer.SOURCE - per


def _transpose(neighbors: Neighbors) -> tuple[Tensor, Tensor, Tensor]:
    backend = kernels("transpose", neighbors.indices)
    return backend.transpose(rows_of(neighbors), len(neighbors.source))


def _fake(lists: list[Tensor], *bounds: int) -> list[Tensor]:
    splits, indices, points = lists[:3]
    pairs = torch.empty_like(indices, dtype=torch.int64)
    return [splits.new_empty(points.shape[0] + 1), torch.empty_like(indices), pairs]


@operator("transpose_neighbors", _fake)
def registered_transpose(
    lists: list[Tensor], longest: int, longest_transposed: int
) -> list[Tensor]:
    splits, indices, pairs = _transpose(whole_neighbors(lists, longest, longest_transposed))
    return [splits, indices, pairs.long()]
