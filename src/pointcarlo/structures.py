"""Defines `Clouds`, `Grid` and `Neighbors`, which hold the operators' data and check it."""

import math
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo import upgrade
from pointcarlo.interop import Array, as_tensor, outside_graphs
from pointcarlo.public import public

__all__ = ["Clouds", "Grid", "Neighbors"]

MAX_POINTS = 2**31 - 2**16  # int32 indices, with room for a kernel's last tile
MAX_CLOUDS = 2**24
_FAR_OUTSIDE = 2.0  # radii
_PAIRS_AT_ONCE = 2**22


@public()
class Clouds:
    """A batch of point clouds, stored as one tensor of points and a cloud id for each point.

    `len()` gives the number of points. NumPy and DLPack arrays are accepted, and become tensors.
    The tensors are not copied, and are checked only once, so make a new `Clouds` after you change
    them in place.

    Args:
        points: The finite coordinates, [N, 3] in float32 or float64.
        batch: The cloud id of each point, [N] integers in any order. None means one cloud.
        num_clouds: The number of clouds, some of which may be empty. The default is the largest id
            plus one.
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
        """Joins a list of [n, 3] tensors, each of which is one cloud, in the list's order."""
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
        """Makes a batch in which cloud i is `points[row_splits[i]:row_splits[i + 1]]`.

        `row_splits` must be int64.
        """
        points, row_splits = _coordinates("points", points), as_tensor("row_splits", row_splits)
        check.row_splits("row_splits", row_splits, len(points))
        check.same_device("row_splits", row_splits, "points", points)
        batch = torch.repeat_interleave(row_splits.diff(), output_size=len(points))
        return cls(points, batch, num_clouds=len(row_splits) - 1)

    @property
    def points(self) -> Tensor:
        """The coordinates, [N, 3]."""
        return self._points

    @property
    def batch(self) -> Tensor:
        """The cloud id of each point, [N] in int64."""
        return self._batch

    @property
    def num_clouds(self) -> int:
        """The number of clouds, empty ones included."""
        return self._num_clouds

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Returns the clouds on another device or in another precision, as `Tensor.to` does."""
        points = self._points.to(*args, **kwargs)
        batch = self._batch.to(points.device, non_blocking=kwargs.get("non_blocking", False))
        if points.dtype != self._points.dtype:
            return type(self)(points, batch, num_clouds=self._num_clouds)
        return self._with(points, batch)

    def pin_memory(self) -> Self:
        """Returns the clouds in page-locked memory. `DataLoader(pin_memory=True)` calls this."""
        return self._with(self._points.pin_memory(), self._batch.pin_memory())

    def _with(self, points: Tensor, batch: Tensor) -> Self:
        """Wraps a copy or a subset of the points. That needs no check, and no wait for the GPU."""
        derived = object.__new__(type(self))
        vars(derived).update(vars(self), _points=points, _batch=batch)
        return derived

    @classmethod
    def _unmeasured(cls, points: Tensor, batch: Tensor, num_clouds: int) -> Self:
        """Makes clouds without checks. Their bounding box is measured when it is first needed."""
        clouds = object.__new__(cls)
        clouds._points, clouds._batch, clouds._num_clouds = points, batch, num_clouds
        return clouds

    @cached_property
    def _lower(self) -> list[float]:
        return _extremes(self._points.detach(), None)[0]

    @cached_property
    def _upper(self) -> list[float]:
        return _extremes(self._points.detach(), None)[1]

    def __len__(self) -> int:
        return self._points.shape[0]

    def __repr__(self) -> str:
        kind = f"{self._points.dtype}, {self._points.device}"
        return f"Clouds({len(self)} points in {self._num_clouds} clouds, {kind})"


def as_clouds(name: str, value: Clouds | Array) -> Clouds:
    """Returns `value` as a `Clouds`. A plain [N, 3] array becomes one cloud."""
    if isinstance(value, Clouds):
        return value
    points = _coordinates(name, value)
    if torch.compiler.is_compiling():  # the registered operators check the values
        batch = points.new_zeros(points.shape[0], dtype=torch.int64)
        return Clouds._unmeasured(points.contiguous(), batch, 1)
    return Clouds(points)


def _coordinates(name: str, value: Array) -> Tensor:
    points = as_tensor(name, value)
    check.tensor(name, points, check.COORDINATES)
    check.shape(name, points, "N", 3)
    return points


def _extremes(points: Tensor, batch: Tensor | None) -> tuple[list[float], list[float], int, int]:
    """Returns the bounding box and the range of the ids. Both are launched before any read."""
    if len(points) == 0:
        return [0.0] * 3, [0.0] * 3, 0, 0
    if points.is_cpu:
        points = _fold_extremes(points)
    box, ids = points.new_empty(2, 3), None if batch is None else batch.new_empty(2)
    torch.aminmax(points, dim=0, out=box.unbind())
    if batch is not None and ids is not None:
        torch.aminmax(batch, out=ids.unbind())
    return *box.tolist(), *((0, 0) if ids is None else ids.tolist())


def _fold_extremes(points: Tensor, fold: int = 64) -> Tensor:
    """Returns fewer points with the same box. torch's CPU reductions vectorise only wide rows."""
    whole = len(points) // fold * fold
    if whole == 0:
        return points
    wide = points[:whole].view(-1, 3 * fold)
    return torch.cat([wide.amin(0).view(-1, 3), wide.amax(0).view(-1, 3), points[whole:]])


@public()
@dataclass(frozen=True, eq=False)
class Grid:
    """Points sorted into a sparse uniform grid, as `ops.grid_sort` returns them.

    The grid holds only the K occupied cells. They are ordered by cloud, and then by x, y and z.

    Attributes:
        order: The points' indices, [N] in int64. Cell k holds the points
            `order[row_splits[k]:row_splits[k + 1]]`, in ascending order.
        row_splits: Where each cell starts in `order`, [K + 1] in int64.
        cells: The cells' coordinates, `floor(point / cell_size)`, [K, 3] in int64.
        batch: The cloud id of each cell, [K] in int64.
        cell_size: Each cloud's cell size in the data's units, [num_clouds] in float64.
    """

    order: Tensor
    row_splits: Tensor
    cells: Tensor
    batch: Tensor
    cell_size: Tensor


class RadiusPer:
    """Says what each radius belongs to. These are plain numbers so that `torch.compile` works."""

    CLOUD = 0
    QUERY = 1
    SOURCE = 2


@public()
class Neighbors:
    """The source points that lie near each query point. A search returns it, and a layer takes it.

    The neighbours of query i are `indices[row_splits[i]:row_splits[i + 1]]`, as in Open3D's
    `neighbors_index` and `neighbors_row_splits`. Rows and indices follow the order of your points.
    The order within a row is repeatable, but not specified.

    You need to build one yourself only for pairs that were found elsewhere. Layers expect each pair
    to lie within the radius, so pairs that are more than two radii apart give a warning.

    Args:
        row_splits: Where each query's row starts in `indices`, [M + 1] in int64.
        indices: The source point of each pair, [E] in int32 or int64. It is stored as int32.
        source: The N points that carry features. A plain [N, 3] array is one cloud.
        query: The M points that receive them.
        radius: One number, or one for each cloud, in the data's units. Layers divide offsets by it.
        query_radius: A radius for each query, [M]. It takes the place of `radius`.
    """

    @outside_graphs
    def __init__(
        self,
        row_splits: Array,
        indices: Array,
        *,
        source: Clouds | Array,
        query: Clouds | Array,
        radius: float | Tensor | None = None,
        query_radius: Array | None = None,
    ) -> None:
        self._check_and_fill(row_splits, indices, *_sides(source, query), radius, query_radius)
        self._warn_of_far_pairs()

    def _check_and_fill(
        self,
        row_splits: Array,
        indices: Array,
        source: Clouds,
        query: Clouds,
        radius: float | Tensor | None,
        query_radius: Array | None = None,
    ) -> Self:
        check_pairing(source, query)
        row_splits, indices = as_tensor("row_splits", row_splits), as_tensor("indices", indices)
        check.tensor("indices", indices, check.INDICES)
        check.shape("indices", indices, "E")
        check.same_device("indices", indices, "source", source.points)
        longest = check.row_splits("row_splits", row_splits, len(indices))
        check.shape("row_splits", row_splits, len(query) + 1)
        check.same_device("row_splits", row_splits, "source", source.points)
        check.within("indices", indices, len(source))
        if radius is None and query_radius is None:
            raise TypeError("Neighbors needs a radius or a query_radius")
        if radius is not None:
            clouds = max(source.num_clouds, query.num_clouds)
            radii, per = _per_cloud(radius, clouds, indices.device), RadiusPer.CLOUD
        if query_radius is not None:
            given = as_tensor("query_radius", query_radius)
            check.same_device("query_radius", given, "source", source.points)
            radii, per = check.lengths("query_radius", given, len(query)), RadiusPer.QUERY
        lists = row_splits.contiguous(), indices.int().contiguous()
        numbers = partial(torch.arange, dtype=torch.int32, device=indices.device)
        orders = numbers(len(source)), numbers(len(query))
        self._fill(*lists, source, query, radii, *orders, longest, len(indices), per)
        return self

    def _warn_of_far_pairs(self) -> None:
        points, centres = self._source.points.detach(), self._query.points.detach()
        radii, rows, farthest = self.query_radius, self._pair_queries(), 0.0
        for first in range(0, len(rows), _PAIRS_AT_ONCE):
            row, index = (ids[first : first + _PAIRS_AT_ONCE] for ids in (rows, self._indices))
            offsets = points.index_select(0, index) - centres.index_select(0, row)
            farthest = max(farthest, float((offsets.norm(dim=1) / radii[row]).max()))
        if farthest > _FAR_OUTSIDE:
            warnings.warn(
                f"Some pairs lie {farthest:.3g} times the radius apart. Layers divide offsets by "
                "the radius and expect at most 1: give a larger radius, or a query_radius.",
                stacklevel=4,
            )

    @classmethod
    @outside_graphs
    def from_edge_index(
        cls,
        edge_index: Array,
        *,
        source: Clouds | Array,
        query: Clouds | Array,
        radius: float | Tensor | None = None,
        query_radius: Array | None = None,
    ) -> Self:
        """Converts PyTorch Geometric's [2, E] edges, with sources in row 0 and queries in row 1.

        The edges may come in any order. The other arguments are those of `Neighbors`.
        """
        source, query = _sides(source, query)
        check_pairing(source, query)
        edge_index = as_tensor("edge_index", edge_index)
        check.tensor("edge_index", edge_index, check.INDICES)
        check.shape("edge_index", edge_index, 2, "E")
        check.same_device("edge_index", edge_index, "source", source.points)
        check.within("edge_index[0]", edge_index[0], len(source))
        check.within("edge_index[1]", edge_index[1], len(query))
        queries, order = edge_index[1].long().sort(stable=True)
        splits = torch.searchsorted(queries, torch.arange(len(query) + 1, device=queries.device))
        lists = splits, edge_index[0][order]
        return cls(*lists, source=source, query=query, radius=radius, query_radius=query_radius)

    def to_edge_index(self) -> Tensor:
        """Returns PyTorch Geometric's [2, E] int64 edges: sources in row 0, queries in row 1."""
        return torch.stack([self._indices.long(), self._pair_queries()])

    def offsets(self) -> Tensor:
        """Returns each pair's source minus its query, [E, 3]. The result is differentiable."""
        sources = take_rows(self._source.points, self._indices)
        return sources - take_rows(self._query.points, self._pair_queries())

    def _pair_queries(self) -> Tensor:
        return torch.repeat_interleave(self._row_splits.diff(), output_size=self._indices.shape[0])

    def to(self, device: torch.device | str, *, non_blocking: bool = False) -> Self:
        """Returns the pairs and their clouds on another device."""
        device = torch.device(device)
        return self._map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        """Returns the pairs and their clouds in page-locked memory."""
        return self._map(Tensor.pin_memory)

    def _map(self, move: Callable[[Tensor], Tensor]) -> Self:
        """Returns a copy with `move` applied to every tensor, and with an empty cache."""
        source = query = self._source._with(move(self._source.points), move(self._source.batch))
        if self._query is not self._source:
            query = self._query._with(move(self._query.points), move(self._query.batch))
        lists = move(self._row_splits), move(self._indices)
        rest = map(move, (self._radii, self._source_order, self._query_order))
        bounds = self._longest, self._longest_transposed
        return self._unchecked(*lists, source, query, *rest, *bounds, self._radius_per)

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
        radius_per: int = RadiusPer.CLOUD,
    ) -> None:
        self._row_splits, self._indices = row_splits, indices
        self._source, self._query = source, query
        self._radii, self._radius_per = radii, radius_per  # float64
        # These bound the rows' lengths. A low bound saves asking the GPU for the true length.
        self._longest, self._longest_transposed = longest, longest_transposed
        # Kernels visit points cell by cell where a search has sorted them, which keeps caches warm.
        self._source_order, self._query_order = source_order, query_order
        # Pair weights and the transposed list, computed once for all the layers that share these.
        self._derived: dict[Hashable, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_derived": {}}

    __setstate__ = upgrade.restore

    @property
    def row_splits(self) -> Tensor:
        """Where each query's row starts in `indices`, [M + 1] in int64."""
        return self._row_splits

    @property
    def indices(self) -> Tensor:
        """The source point of each pair, [E] in int32."""
        return self._indices

    @property
    def source(self) -> Clouds:
        """The points on which a layer reads features."""
        return self._source

    @property
    def query(self) -> Clouds:
        """The points on which a layer writes its result."""
        return self._query

    @property
    def radius(self) -> Tensor:
        """Each cloud's radius in the data's units, [num_clouds] in float64.

        If every query has its own radius, this is the largest in each cloud, or 1 for a cloud that
        has no queries.
        """
        if self._radius_per == RadiusPer.CLOUD:
            return self._radii
        owners = self._query if self._radius_per == RadiusPer.QUERY else self._source
        ones = self._radii.new_ones(max(self._source.num_clouds, self._query.num_clouds))
        return ones.scatter_reduce_(0, owners.batch, self._radii, "amax", include_self=False)

    @property
    def query_radius(self) -> Tensor:
        """The length by which layers divide each query's offsets, [M] in float64.

        No gradient flows through it.

        Raises:
            ValueError: The list was transposed, and the pairs of one row have different radii.
        """
        if self._radius_per == RadiusPer.CLOUD:
            return self._radii[self._query.batch]
        return self._radii if self._radius_per == RadiusPer.QUERY else self._common_radii()

    @outside_graphs
    def _common_radii(self) -> Tensor:
        """Returns each row's radius when radii belong to sources. An empty row gets its cloud's."""
        rows, radii = self._pair_queries(), self._pair_radii()
        largest = self.radius[self._query.batch]
        largest.scatter_reduce_(0, rows, radii, "amax", include_self=False)
        if (differs := largest[rows] != radii).any():
            raise ValueError(
                "query_radius is not defined for this transposed list, because the pairs of row "
                f"{int(rows[differs][0])} have different radii"
            )
        return largest

    def _pair_radii(self) -> Tensor:
        """Returns each pair's radius, [E] in float64. It is defined for transposed lists too."""
        if self._radius_per == RadiusPer.SOURCE:
            return self._radii.index_select(0, self._indices)
        return self.query_radius.index_select(0, self._pair_queries())

    def __repr__(self) -> str:
        sizes = f"{len(self._query)} queries, {len(self._source)} sources"
        return f"Neighbors({len(self._indices)} pairs, {sizes}, {self._indices.device})"


def _sides(source: Clouds | Array, query: Clouds | Array) -> tuple[Clouds, Clouds]:
    sources = as_clouds("source", source)
    return sources, sources if query is source else as_clouds("query", query)


def take_rows(matrix: Tensor, rows: Tensor) -> Tensor:
    """Selects rows in the way whose backward pass adds up in a fixed order on this device."""
    return matrix[rows] if matrix.is_cuda else matrix.index_select(0, rows)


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
    return check.lengths("radius", radius, num_clouds).to(device)
