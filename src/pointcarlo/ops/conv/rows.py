"""A neighbour list as the density and convolution kernels see it."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from pointcarlo.ops.runtime.splits import LONGEST_ROW, cut_long_rows, row_of_each, splits_of
from pointcarlo.structures import Clouds, Neighbors, RadiusPer


@dataclass(frozen=True, eq=False)
class Rows:
    """Row i pairs `centres[i]` with the `points` at `indices[splits[i]:splits[i + 1]]`.

    A pair's offset is `sign * (point - centre) / radii[batch[i]]`. The sign is -1 in a transposed
    list, so that offsets always lead from the query to the source. Without `batch`, `radii` has an
    entry for each of the `points`, and the pair takes its point's.
    """

    splits: Tensor  # [M + 1] int64
    indices: Tensor  # [E] int32
    order: Tensor  # [M] int32: the rows, in the order in which to visit them
    points: Tensor  # [N, 3]
    centres: Tensor  # [M, 3]
    batch: Tensor | None  # [M] int64
    radii: Tensor  # float64
    sign: float
    longest: int  # no row is longer
    mutual: bool = False  # whether row j holds i once wherever row i holds j
    derived: dict[str, Tensor] = field(default_factory=dict)  # what a back end keeps for them

    @property
    def count(self) -> int:
        return self.order.shape[0]

    @property
    def geometry(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, float]:
        """What the Numba kernels take as one argument. A None would compile them all again."""
        batch = self.splits[:0] if self.batch is None else self.batch
        return self.splits, self.indices, self.points, self.centres, batch, self.radii, self.sign

    @property
    def gpu_geometry(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None, Tensor, float]:
        lists = (self.splits, self.indices)
        return (*lists, self.points, self.centres, self.batch, self.radii, self.sign)

    @cached_property
    def visited_splits(self) -> Tensor:
        """[M + 1]: the running number of pairs, in visiting order."""
        return splits_of(self.splits.diff().index_select(0, self.order))

    @cached_property
    def pieces(self) -> "tuple[Rows, Tensor, Tensor]":
        """These pairs in short rows; the row that each belongs to; and each row's range of them."""
        splits, owners, ranges = cut_long_rows(self.splits)
        rank = torch.empty_like(self.order)
        rank[self.order] = torch.arange(self.count, dtype=rank.dtype, device=rank.device)
        order = rank[owners].argsort(stable=True).int()
        batch = None if self.batch is None else self.batch[owners]
        located = (self.points, self.centres[owners], batch, self.radii, self.sign)
        return Rows(splits, self.indices, order, *located, LONGEST_ROW), owners, ranges


def rows_of(neighbors: Neighbors) -> Rows:
    if "rows" not in neighbors._derived:
        query = neighbors.query
        neighbors._derived["rows"] = Rows(
            neighbors.row_splits,
            neighbors.indices,
            neighbors._query_order,
            neighbors.source.points.detach(),
            query.points.detach(),
            radius_of_rows(query, neighbors._radius_per),
            neighbors._radii,
            1.0,
            neighbors._longest,
            "mutual" in neighbors._derived,
        )
    return neighbors._derived["rows"]


def radius_of_rows(centres: Clouds, per: int) -> Tensor | None:
    """`Rows.batch`: which radius each row takes."""
    if per == RadiusPer.QUERY:
        return torch.arange(len(centres), device=centres.batch.device)
    return centres.batch if per == RadiusPer.CLOUD else None


def pair_offsets(rows: Rows, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Each pair's row, and its offset in radii."""
    row = row_of_each(rows.splits, len(rows.indices))
    offsets = (rows.points[rows.indices] - rows.centres[row]).to(dtype)
    return row, offsets * pair_scales(rows, row, dtype)


def pair_scales(rows: Rows, row: Tensor, dtype: torch.dtype) -> Tensor:
    """[E, 1]: what turns `point - centre` into the offset, given each pair's row."""
    radius = rows.indices if rows.batch is None else rows.batch[row]
    return (rows.sign / rows.radii).to(dtype)[radius, None]
