"""Batches of point clouds, grids and neighbour lists: the data, and its checks."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from pointcarlo import _checks as check
from pointcarlo import _compat  # noqa: F401
from pointcarlo._interop import Array, as_tensor, outside_graphs

__all__ = ["Clouds", "Grid", "Neighbors"]

MAX_POINTS = 2**31 - 2**16  # int32 indices, with room for a kernel's last tile
MAX_CLOUDS = 2**24


class Clouds:
    """A batch of point clouds: all the points in one tensor, and the cloud of each.

    Args:
        points: [N, 3], float32 or float64, finite.
        batch: [N] integers, the cloud of each point, in any order. None means one cloud.
        num_clouds: by default the largest id plus one. Clouds may be empty.

    The tensors are shared, not copied, and checked only here: after changing them in place, make
    a new `Clouds`. NumPy and DLPack arrays become tensors. `len()` is the number of points.
    """

    @outside_graphs
    def __init__(
        self, points: Array, batch: Array | None = None, *, num_clouds: int | None = None
    ) -> None:
        points = _coordinates("points", points)
        if len(points) > MAX_POINTS:
            raise ValueError(f"points has {len(points):,} rows; the limit is {MAX_POINTS:,}")
        if batch is not None:
            batch = as_tensor("batch", batch)
            check.tensor("batch", batch, check.INTEGERS)
            check.shape("batch", batch, len(points))
            check.same_device("batch", batch, "points", points)
            batch = batch.long().contiguous()
        self._points = points.contiguous()
        self._lower, self._upper, least_id, most_id = _extremes(self._points.detach(), batch)
        if not all(map(math.isfinite, self._lower + self._upper)):
            row = int((~points.isfinite().all(dim=1)).nonzero()[0])
            raise ValueError(f"points must be finite, but row {row} is {points[row].tolist()}")
        if least_id < 0:
            raise ValueError(f"batch ids must not be negative, but one is {least_id}")
        if num_clouds is None:
            num_clouds = most_id + 1
        elif check.integer("num_clouds", num_clouds, 0) <= most_id and len(points):
            raise ValueError(f"batch holds the id {most_id}, but num_clouds is {num_clouds}")
        if num_clouds > MAX_CLOUDS:
            raise ValueError(
                f"batch and num_clouds give {num_clouds:,} clouds; the limit is {MAX_CLOUDS:,}"
            )
        self._num_clouds = int(num_clouds)
        self._batch = points.new_zeros(len(points), dtype=torch.int64) if batch is None else batch

    @classmethod
    def from_list(cls, clouds: Sequence[Array]) -> Self:
        """One cloud per [n, 3] tensor, joined in the list's order."""
        if len(clouds) == 0:
            return cls(torch.empty(0, 3), num_clouds=0)
        parts = [_coordinates(f"clouds[{i}]", points) for i, points in enumerate(clouds)]
        for number, points in enumerate(parts):
            check.tensor(f"clouds[{number}]", points, [parts[0].dtype])
            check.same_device(f"clouds[{number}]", points, "clouds[0]", parts[0])
        joined = torch.cat(parts)
        sizes = torch.tensor([len(points) for points in parts], device=joined.device)
        batch = torch.repeat_interleave(sizes, output_size=len(joined))
        return cls(joined, batch, num_clouds=len(clouds))

    @classmethod
    @outside_graphs
    def from_row_splits(cls, points: Array, row_splits: Array) -> Self:
        """Cloud i is `points[row_splits[i]:row_splits[i + 1]]`; `row_splits` is int64."""
        points, row_splits = _coordinates("points", points), as_tensor("row_splits", row_splits)
        check.row_splits("row_splits", row_splits, len(points))
        check.same_device("row_splits", row_splits, "points", points)
        batch = torch.repeat_interleave(row_splits.diff(), output_size=len(points))
        return cls(points, batch, num_clouds=len(row_splits) - 1)

    @property
    def points(self) -> Tensor:
        """[N, 3] coordinates."""
        return self._points

    @property
    def batch(self) -> Tensor:
        """[N] int64: the cloud of each point."""
        return self._batch

    @property
    def num_clouds(self) -> int:
        """The number of clouds, empty ones included."""
        return self._num_clouds

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """These clouds on another device or in another precision; takes `Tensor.to`'s arguments."""
        points = self._points.to(*args, **kwargs)
        batch = self._batch.to(points.device, non_blocking=kwargs.get("non_blocking", False))
        if points.dtype != self._points.dtype:
            return type(self)(points, batch, num_clouds=self._num_clouds)
        return self._with(points, batch)

    def _with(self, points: Tensor, batch: Tensor) -> Self:
        """A copy or a subset. It needs no second check, and so no wait for the GPU."""
        derived = object.__new__(type(self))
        vars(derived).update(vars(self), _points=points, _batch=batch)
        return derived

    @classmethod
    def _unmeasured(cls, points: Tensor, batch: Tensor, num_clouds: int) -> Self:
        """For one side of a neighbour list, which needs no box."""
        clouds = object.__new__(cls)
        clouds._points, clouds._batch, clouds._num_clouds = points, batch, num_clouds
        return clouds

    def __len__(self) -> int:
        return self._points.shape[0]

    def __repr__(self) -> str:
        kind = f"{self._points.dtype}, {self._points.device}"
        return f"Clouds({len(self)} points in {self._num_clouds} clouds, {kind})"


def as_clouds(name: str, value: Clouds | Array) -> Clouds:
    """Bare points are one cloud."""
    return value if isinstance(value, Clouds) else Clouds(_coordinates(name, value))


def _coordinates(name: str, value: Array) -> Tensor:
    points = as_tensor(name, value)
    check.tensor(name, points, check.COORDINATES)
    check.shape(name, points, "N", 3)
    return points


def _extremes(points: Tensor, batch: Tensor | None) -> tuple[list[float], list[float], int, int]:
    """The box round all points and the range of the ids, in one transfer from the device."""
    if len(points) == 0:
        return [0.0] * 3, [0.0] * 3, 0, 0
    if points.is_cpu:
        points = _fold_extremes(points)
    parts = list(torch.aminmax(points, dim=0))
    if batch is not None:
        parts.append(torch.stack(torch.aminmax(batch)))  # ids within the limit are exact as floats
    values = torch.cat(parts).tolist()
    least_id, most_id = values[6:] or (0, 0)
    return values[:3], values[3:6], int(least_id), int(most_id)


def _fold_extremes(points: Tensor, fold: int = 64) -> Tensor:
    """Fewer points with the same box. torch's CPU reductions vectorise only over wide rows."""
    whole = len(points) // fold * fold
    if whole == 0:
        return points
    wide = points[:whole].view(-1, 3 * fold)
    return torch.cat([wide.amin(0).view(-1, 3), wide.amax(0).view(-1, 3), points[whole:]])


@dataclass(frozen=True, eq=False)
class Grid:
    """Points sorted into a sparse uniform grid, as `ops.grid_sort` returns them.

    Only the K occupied cells exist. They are ordered by cloud, then x, y and z.

    Attributes:
        order: [N] int64. Cell k holds the points `order[row_splits[k]:row_splits[k + 1]]`,
            in ascending order.
        row_splits: [K + 1] int64.
        cells: [K, 3] int64, `floor(point / cell size)`.
        batch: [K] int64, the cloud of each cell.
        cell_size: [num_clouds] float64, each cloud's cell size in the data's units.
    """

    order: Tensor
    row_splits: Tensor
    cells: Tensor
    batch: Tensor
    cell_size: Tensor


class Neighbors:
    """For each query point, the source points near it: what a search returns and a layer takes.

    The neighbours of query i are `indices[row_splits[i]:row_splits[i + 1]]`. Rows and indices
    follow the caller's point order; the order within a row is repeatable but unspecified.
    Build one yourself only to use pairs that were found elsewhere. The layout is that of Open3D's
    `neighbors_index` and `neighbors_row_splits`.

    Args:
        row_splits: [M + 1] int64.
        indices: [E] int32 or int64, rows of `source.points`. Stored as int32.
        source: the N points that carry features.
        query: the M points that receive them.
        radius: in the data's units: a number, or one per cloud. Layers divide offsets by it.
    """

    @outside_graphs
    def __init__(
        self,
        row_splits: Array,
        indices: Array,
        *,
        source: Clouds,
        query: Clouds,
        radius: float | Tensor,
    ) -> None:
        check_pairing(source, query)
        row_splits, indices = as_tensor("row_splits", row_splits), as_tensor("indices", indices)
        check.tensor("indices", indices, check.INDICES)
        check.shape("indices", indices, "E")
        check.same_device("indices", indices, "source", source.points)
        longest = check.row_splits("row_splits", row_splits, len(indices))
        check.shape("row_splits", row_splits, len(query) + 1)
        check.same_device("row_splits", row_splits, "source", source.points)
        check.within("indices", indices, len(source))
        radii = _per_cloud(radius, max(source.num_clouds, query.num_clouds), indices.device)
        lists = row_splits.contiguous(), indices.int().contiguous()
        numbers = partial(torch.arange, dtype=torch.int32, device=indices.device)
        orders = numbers(len(source)), numbers(len(query))
        self._fill(*lists, source, query, radii, *orders, longest, len(indices))

    @classmethod
    @outside_graphs
    def from_edge_index(
        cls, edge_index: Array, *, source: Clouds, query: Clouds, radius: float | Tensor
    ) -> Self:
        """From PyTorch Geometric's [2, E] edges in any order: row 0 sources, row 1 queries."""
        check_pairing(source, query)
        edge_index = as_tensor("edge_index", edge_index)
        check.tensor("edge_index", edge_index, check.INDICES)
        check.shape("edge_index", edge_index, 2, "E")
        check.same_device("edge_index", edge_index, "source", source.points)
        check.within("edge_index[0]", edge_index[0], len(source))
        check.within("edge_index[1]", edge_index[1], len(query))
        queries, order = edge_index[1].long().sort(stable=True)
        splits = torch.searchsorted(queries, torch.arange(len(query) + 1, device=queries.device))
        return cls(splits, edge_index[0][order], source=source, query=query, radius=radius)

    def to_edge_index(self) -> Tensor:
        """PyTorch Geometric's [2, E] int64 edges, from sources in row 0 to queries in row 1."""
        lengths, total = self._row_splits.diff(), self._indices.shape[0]
        queries = torch.repeat_interleave(lengths, output_size=total)
        return torch.stack([self._indices.long(), queries])

    def to(self, device: torch.device | str) -> Self:
        """These pairs and their clouds on another device."""
        device = torch.device(device)
        source = self._source.to(device)
        query = source if self._query is self._source else self._query.to(device)
        lists = self._row_splits.to(device), self._indices.to(device)
        rest = (t.to(device) for t in (self._radii, self._source_order, self._query_order))
        return self._unchecked(*lists, source, query, *rest, self._longest, len(self._indices))

    @classmethod
    def _unchecked(cls, *fields: Any) -> Self:
        neighbors = object.__new__(cls)
        neighbors._fill(*fields)
        return neighbors

    def _fill(
        self,
        row_splits: Tensor,
        indices: Tensor,
        source: Clouds,
        query: Clouds,
        radii: Tensor,
        source_order: Tensor,
        query_order: Tensor,
        longest: int,
        longest_transposed: int,
    ) -> None:
        self._row_splits, self._indices = row_splits, indices
        self._source, self._query, self._radii = source, query, radii
        # Bounds on the rows. Where one is known to be low, the GPU need not be awaited for it.
        self._longest, self._longest_transposed = longest, longest_transposed
        # Kernels visit points cell by cell where a search has sorted them, which keeps caches warm.
        self._source_order, self._query_order = source_order, query_order
        # Pair weights and the transposed list, computed once for all the layers that share these.
        self._derived: dict[Hashable, Any] = {}

    @property
    def row_splits(self) -> Tensor:
        """[M + 1] int64."""
        return self._row_splits

    @property
    def indices(self) -> Tensor:
        """[E] int32."""
        return self._indices

    @property
    def source(self) -> Clouds:
        """The points that carry features."""
        return self._source

    @property
    def query(self) -> Clouds:
        """The points that receive them."""
        return self._query

    @property
    def radius(self) -> Tensor:
        """[num_clouds] float64: each cloud's radius in the data's units."""
        return self._radii

    def __repr__(self) -> str:
        sizes = f"{len(self._query)} queries, {len(self._source)} sources"
        return f"Neighbors({len(self._indices)} pairs, {sizes}, {self._indices.device})"


def check_pairing(source: Clouds, query: Clouds) -> None:
    check.instance("source", source, Clouds)
    check.instance("query", query, Clouds)
    check.same_device("query", query.points, "source", source.points)
    if query.points.dtype != source.points.dtype:
        raise TypeError(f"query is {query.points.dtype}, but source is {source.points.dtype}")


def _per_cloud(radius: float | Tensor, num_clouds: int, device: torch.device) -> Tensor:
    if not isinstance(radius, Tensor):
        length = check.length("radius", radius)
        return torch.full((num_clouds,), length, dtype=torch.float64, device=device)
    check.tensor("radius", radius, check.FLOATS)
    check.shape("radius", radius, num_clouds)
    for extreme in torch.aminmax(radius) if num_clouds else ():
        check.length("radius", extreme.item())
    return radius.detach().to(device, torch.float64).contiguous()
