"""PyG's searches, all of which run on the kernels of the nearest-neighbour search."""

import math
import warnings
from typing import NamedTuple

import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.ops.interpolation import inverse_distance_mean
from pointcarlo.ops.knn.api import Side, find_nearest
from pointcarlo.ops.runtime.library import operator, unknown_size
from pointcarlo.pyg.inputs import (
    as_batch,
    as_rows,
    at_least_three_columns,
    check_batch_size,
    count_clouds,
    number,
)
from pointcarlo.structures import Clouds, Neighbors

_FLOWS = ("source_to_target", "target_to_source")
_FAR_AWAY = 1e18  # its square still fits in float32


class Rule(NamedTuple):
    """Which points a row holds."""

    k: int
    radius: float | None = None  # with one, a row holds the first k points of the ball by index
    cosine: bool = False
    skip_same_index: bool = False
    required: bool = False  # whether an empty row is an error
    may_overflow: bool = False  # whether the rows are features, which need not be finite


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """For each row of `y`, the k nearest rows of `x` in its cloud, nearest first.

    Exact for any number of columns, and ties go to the lower index. With `cosine`, distance is the
    angle, and a row of zeros is at a right angle to every other.

    Rows of more than three columns, or in half precision, are taken for features. One that has
    overflowed counts as far from all others, so that a gradient scaler can skip the step.
    Coordinates that are not finite are an error.

    Returns:
        [2, E] int64: row 0 indexes `y`, and row 1 `x`.
    """
    return search(x, y, batch_x, batch_y, batch_size, _knn_rule(x, k, cosine, False))


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Edges between each point and its k nearest, which include itself only with `loop`.

    Returns:
        [2, E] int64. Row 0 is the neighbour, or row 1 with `flow="target_to_source"`.
    """
    return _graph(x, batch, batch_size, _knn_rule(x, k, cosine, not loop), flow)


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """For each row of `y`, the rows of `x` in its cloud that are strictly closer than `r`.

    They come in the order of their indices. A row that `max_num_neighbors` cuts keeps the first of
    them, as in PyG's GPU kernels, and a warning says so once.

    Returns:
        [2, E] int64: row 0 indexes `y`, and row 1 `x`.
    """
    return search(x, y, batch_x, batch_y, batch_size, radius_rule(r, max_num_neighbors, False))


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Edges between each point and those that `radius` finds, laid out as by `knn_graph`."""
    return _graph(x, batch, batch_size, radius_rule(r, max_num_neighbors, not loop), flow)


def nearest(
    x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None
) -> Tensor:
    """[N] int64: for each row of `x`, the nearest row of `y` in its cloud.

    Raises:
        ValueError: if a cloud has rows in `x` and none in `y`.
    """
    edges = search(y, x, batch_y, batch_x, None, Rule(1, required=True), ("y", "x"))
    torch._check(edges.shape[1] == x.shape[0])
    return edges[1]


def knn_interpolate(
    x: Tensor,
    pos_x: Tensor,
    pos_y: Tensor,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    k: int = 3,
    num_workers: int = 1,
) -> Tensor:
    """Carries the features `x` from `pos_x` to `pos_y`, as `ops.interpolate` does."""
    rule, names = Rule(check.integer("k", number(k), 1), required=True), ("pos_x", "pos_y")
    queries, sources = search(pos_x, pos_y, batch_x, batch_y, None, rule, names)
    points, centres = as_rows("pos_x", pos_x), as_rows("pos_y", pos_y)
    check.tensor("x", x, check.FLOATS)
    check.shape("x", x, points.shape[0], "C")
    squares = (points[sources] - centres[queries]).square().sum(1)
    return inverse_distance_mean(x, _as_neighbors(queries, sources, points, centres, k), squares)


def _as_neighbors(
    queries: Tensor, sources: Tensor, points: Tensor, centres: Tensor, longest: int
) -> Neighbors:
    """For aggregation, which reads no position. So all lie at zero, whatever their columns."""
    sizes, device = (points.shape[0], centres.shape[0]), points.device
    sides = (Clouds._unmeasured(points.new_zeros(n, 3), queries.new_zeros(n), 1) for n in sizes)
    orders = (torch.arange(n, dtype=torch.int32, device=device) for n in sizes)
    splits = torch.searchsorted(queries, torch.arange(sizes[1] + 1, device=device))
    radii = queries.new_ones(1, dtype=torch.float64)
    return Neighbors._unchecked(splits, sources.int(), *sides, radii, *orders, longest, sizes[1])


def _knn_rule(x: Tensor, k: int, cosine: bool, skip_same_index: bool) -> Rule:
    check.instance("x", x, Tensor)
    are_features = x.dtype in (torch.float16, torch.bfloat16) or (x.ndim == 2 and x.shape[1] > 3)
    k = check.integer("k", number(k), 1)
    return Rule(k, None, bool(cosine), skip_same_index, may_overflow=are_features)


def radius_rule(r: float, max_num_neighbors: int, skip_same_index: bool) -> Rule:
    most = check.integer("max_num_neighbors", number(max_num_neighbors), 0)
    r = check.LONGEST_LENGTH if number(r) == math.inf else number(r)
    return Rule(most, check.length("r", r), skip_same_index=skip_same_index)


def _graph(
    x: Tensor, batch: Tensor | None, batch_size: int | None, rule: Rule, flow: str
) -> Tensor:
    if flow not in _FLOWS:
        raise ValueError(f"flow must be {' or '.join(map(repr, _FLOWS))}, not {flow!r}")
    if isinstance(x, Tensor) and isinstance(batch, Tensor):
        batch = batch.to(x.device)  # as PyG does, in these two functions alone
    edges = search(x, x, batch, batch, batch_size, rule)
    return edges.flip(0) if flow == _FLOWS[0] else edges


def search(
    x: Tensor, y: Tensor, batch_x: Tensor | None, batch_y: Tensor | None, batch_size: int | None,
    rule: Rule, names: tuple[str, str] = ("x", "y"),
) -> Tensor:  # fmt: skip
    """[2, E]: the queries, which are the rows of `y`, and then the sources."""
    points, centres, query_batch = as_rows(names[0], x), None, None
    batch = as_batch(f"batch_{names[0][-1]}", batch_x, names[0], points)
    if y is not x or batch_y is not batch_x:
        centres = as_rows(names[1], y)
        check.shape(names[1], centres, "M", points.shape[1])
        check.same_device(names[1], centres, names[0], points)
        query_batch = as_batch(f"batch_{names[1][-1]}", batch_y, names[1], centres)
        if centres.dtype != points.dtype:
            points, centres = points.double(), centres.double()
    find = _registered if torch.compiler.is_compiling() else _edges
    return find(points, batch, centres, query_batch, check_batch_size(batch_size), *rule, *names)


def _edges(
    points: Tensor, batch: Tensor, centres: Tensor | None, query_batch: Tensor | None,
    batch_size: int | None, k: int, radius: float | None, cosine: bool, skip_same_index: bool,
    required: bool, may_overflow: bool, name: str, query_name: str,
) -> Tensor:  # fmt: skip
    if may_overflow:
        points, centres = _finite(points), None if centres is None else _finite(centres)
    num_clouds = count_clouds(name, points, batch, batch_size)
    sources = queries = _side(points, batch, cosine)
    if centres is not None and query_batch is not None:
        num_clouds = max(num_clouds, count_clouds(query_name, centres, query_batch, batch_size))
        queries = _side(centres, query_batch, cosine)
    # With a radius, one more neighbour than is wanted shows whether a row is cut.
    wanted = k + skip_same_index + (radius is not None)
    found = find_nearest(sources, queries, num_clouds, wanted, radius, radius is not None)[0]
    table, rows = found.table, torch.arange(len(found.table), device=points.device)[:, None]
    if table.shape[1] and skip_same_index:
        table = _without(table, rows, wanted)
    if table.shape[1] > k and (table[:, k] >= 0).any():
        warnings.warn(
            "max_num_neighbors cuts some neighbourhoods, which keep their first points by index. "
            "Raise it, or use pointcarlo.ops.radius_search, to get them all.",
            stacklevel=1,  # one place, so that Python shows it once
        )
    if required and not found.lengths.all():
        cloud = int(queries[1][found.lengths == 0][0])
        raise ValueError(f"cloud {cloud} has rows in {query_name}, but none in {name}")
    table = table[:, :k]
    edges = rows.new_empty(2, *table.shape)
    edges[0], edges[1] = rows, table
    if table.numel() and int(table[:, -1].min()) < 0:
        return edges.flatten(1).index_select(1, (table >= 0).flatten().nonzero()[:, 0])
    return edges.flatten(1)


def _finite(rows: Tensor) -> Tensor:
    """Moves the rows that are not finite to one point, far away along the first axis."""
    far = torch.nn.functional.pad(rows.new_full((1,), _FAR_AWAY), (0, rows.shape[1] - 1))
    return rows.where(rows.isfinite().all(1, keepdim=True), far)


def _side(rows: Tensor, batch: Tensor, cosine: bool) -> Side:
    if cosine:
        # The distance between unit vectors grows with their angle. Zeros get an axis of their own.
        largest = rows.abs().amax(1, keepdim=True)
        rows = torch.cat([rows / largest.where(largest > 0, 1), largest == 0], 1)
        rows = rows / rows.norm(dim=1, keepdim=True)
    return at_least_three_columns(rows), batch.contiguous()


def _without(table: Tensor, unwanted: Tensor, width: int) -> Tensor:
    """Each row closes up over its unwanted entry, and keeps at most `width - 1`."""
    columns = torch.arange(table.shape[1], dtype=table.dtype, device=table.device)
    place = columns.where(table == unwanted, width).amin(1, keepdim=True)
    following = torch.nn.functional.pad(table[:, 1:], (0, 1), value=-1)
    return table.where(columns < place, following)[:, : width - 1]


def fake_edges(points: Tensor, *rest: object) -> Tensor:
    return points.new_empty(2, unknown_size(), dtype=torch.int64)


_registered = operator("pyg_search", fake_edges)(_edges)
