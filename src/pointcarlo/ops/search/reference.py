from torch import Tensor

from pointcarlo.ops.conv.rows import splits_of
from pointcarlo.ops.grid.layout import SortedPoints


def search(source: SortedPoints, query: SortedPoints) -> tuple[Tensor, Tensor, int]:
    """Row splits, indices and the longest row's length, from a test of every pair."""
    near = adjacency(source, query)
    lengths = near.sum(dim=1)
    return splits_of(lengths), near.nonzero()[:, 1].int(), max(lengths.tolist(), default=0)


def adjacency(source: SortedPoints, query: SortedPoints) -> Tensor:
    """[M, N], in the caller's order: whether source j is a neighbour of query i."""
    cell_bits = sum(source.layout.bits)
    clouds, query_clouds = source.keys >> cell_bits, query.keys[:, None] >> cell_bits
    x, y, z = source.coordinates[:, None, :] - query.coordinates[:, :, None]
    radii = source.layout.radii.to(x.dtype)[query_clouds]
    near = (x * x + y * y + z * z < radii * radii) & (clouds == query_clouds)
    return near[query.order.argsort()][:, source.order.argsort()]
