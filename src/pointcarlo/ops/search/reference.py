from collections.abc import Sequence

import torch
from torch import Tensor

from pointcarlo.ops.grid.keys import SortedPoints
from pointcarlo.ops.runtime.splits import splits_of
from pointcarlo.ops.search.bands import Band, one_band


def search(bands: Sequence[Band], count: int) -> tuple[Tensor, Tensor, int]:
    """Row splits, indices and the longest row's length, from a test of every pair."""
    near = _adjacency(bands)
    lengths = near.sum(dim=1)
    return splits_of(lengths), near.nonzero()[:, 1].int(), max(lengths.tolist(), default=0)


def adjacency(source: SortedPoints, query: SortedPoints) -> Tensor:
    """[M, N], in the caller's order: whether source j is a neighbour of query i."""
    return _adjacency([one_band(source, query)])


def _adjacency(bands: Sequence[Band]) -> Tensor:
    rows = []
    for source, query, radii, keys, shift in bands:
        cell_bits = sum(source.layout.bits)
        same_cloud = source.keys >> cell_bits == query.keys[:, None] >> cell_bits
        x, y, z = source.coordinates[:, None, :] - query.coordinates[:, :, None]
        limits = radii.to(x.dtype)[keys[:, None] >> shift].square()
        rows.append(((x * x + y * y + z * z < limits) & same_cloud)[:, source.order.argsort()])
    return torch.cat(rows)[torch.cat([band.query.order for band in bands]).argsort()]
