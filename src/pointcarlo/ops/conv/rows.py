"""A neighbour list as the density and convolution kernels see it."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from pointcarlo.structures import Neighbors

# A kernel walks a row serially, so a longer one is cut into pieces that are summed afterwards.
LONGEST_ROW = 1024
PIECE = 256


@dataclass(frozen=True, eq=False)
class Rows:
    """Row i pairs `centres[i]` with the `points` at `indices[splits[i]:splits[i + 1]]`.

    A pair's offset is `sign * (point - centre) / radii[batch[i]]`. The sign is -1 in a transposed
    list, so that offsets always lead from the query to the source.
    """

    splits: Tensor  # [M + 1] int64
    indices: Tensor  # [E] int32
    order: Tensor  # [M] int32: the rows, in the order in which to visit them
    points: Tensor  # [N, 3]
    centres: Tensor  # [M, 3]
    batch: Tensor  # [M] int64
    radii: Tensor  # [num_clouds] float64
    sign: float
    longest: int  # no row is longer
    derived: dict[str, Tensor] = field(default_factory=dict)  # what a back end keeps for them

    @property
    def count(self) -> int:
        return self.order.shape[0]

    @property
    def geometry(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, float]:
        """What the convolution kernels take as one argument."""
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
        located = (self.points, self.centres[owners], self.batch[owners], self.radii, self.sign)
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
            query.batch,
            neighbors.radius,
            1.0,
            neighbors._longest,
        )
    return neighbors._derived["rows"]


def tightened(longest: int, splits: Tensor) -> int:
    """A bound on the rows that is past `LONGEST_ROW` only if a row is."""
    return longest if longest <= LONGEST_ROW else int(splits.diff(prepend=splits[:1]).max())


def pair_offsets(rows: Rows, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Each pair's row, and its offset in radii."""
    row = row_of_each(rows.splits, len(rows.indices))
    scales = (rows.sign / rows.radii).to(dtype)[rows.batch[row], None]
    return row, (rows.points[rows.indices] - rows.centres[row]).to(dtype) * scales


def splits_of(lengths: Tensor) -> Tensor:
    splits = lengths.new_zeros(len(lengths) + 1, dtype=torch.int64)
    torch.cumsum(lengths, 0, out=splits[1:])
    return splits


def row_of_each(splits: Tensor, total: int | None = None) -> Tensor:
    """For each item, the row that holds it."""
    return torch.repeat_interleave(splits.diff(), output_size=total)


def cut_long_rows(splits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Finer splits; the row that each piece belongs to; and each row's range of pieces."""
    lengths = splits.diff()
    ranges = splits_of(torch.where(lengths > LONGEST_ROW, (lengths + PIECE - 1) // PIECE, 1))
    owners = row_of_each(ranges)
    place = torch.arange(len(owners), device=splits.device) - ranges[owners]
    return torch.cat([splits[owners] + place * PIECE, splits[-1:]]), owners, ranges
