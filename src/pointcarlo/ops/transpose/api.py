from torch import Tensor

from pointcarlo import _checks as check
from pointcarlo.ops._backend import kernels
from pointcarlo.ops._rows import LONGEST_ROW, Rows, rows_of, visiting_order
from pointcarlo.structures import Neighbors


def transpose_neighbors(neighbors: Neighbors) -> tuple[Neighbors, Tensor]:
    """The same pairs, listed by source instead of by query.

    Returns:
        The list with the roles of source and query swapped, and [E] int64 `pairs`: its pair e is
        pair `pairs[e]` of `neighbors`, so `values[pairs]` reorders any per-pair values.
    """
    check.instance("neighbors", neighbors, Neighbors)
    rows, pairs = transposed_rows(neighbors)
    roles = neighbors.query, neighbors.source
    orders = neighbors._query_order, neighbors._source_order
    fields = rows.splits, rows.indices, *roles, rows.radii, rows.longest, *orders
    return Neighbors._unchecked(*fields), pairs.long()


def transposed_rows(neighbors: Neighbors) -> tuple[Rows, Tensor]:
    """The rows that a backward pass walks, and where each of their pairs came from."""
    if "transposed" not in neighbors._derived:
        rows, source = rows_of(neighbors), neighbors.source
        backend = kernels("transpose", rows.splits)
        splits, indices, pairs = backend.transpose(rows, len(source))
        order = visiting_order(neighbors._source_order, rows.points)
        located = rows.centres, rows.points, source.batch, rows.radii, -1.0
        transposed = Rows(splits, indices, order, *located, _longest(neighbors, splits))
        neighbors._derived["transposed"] = transposed, pairs
    return neighbors._derived["transposed"]


def _longest(neighbors: Neighbors, splits: Tensor) -> int:
    """A bound on the transposed rows. Where one is known to be low, the GPU need not be awaited."""
    if neighbors._source_order is not None and neighbors.source is neighbors.query:
        return neighbors._longest  # a search within one set is its own transpose
    bound = min(len(neighbors.query), len(neighbors.indices))
    if splits.is_cuda:
        bound = min(bound, neighbors._derived.get("queries per ball", bound))
    if bound <= LONGEST_ROW:
        return bound
    return int(splits.diff().max())
