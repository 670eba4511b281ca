"""Registers operators with `torch.library`, which is how `torch.compile` sees them.

A registered operator takes tensors and numbers alone, and trusts them: the public function has
checked them. Eager calls go past the dispatcher, whose time small batches would feel.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pointcarlo.ops.runtime.splits import tightened
from pointcarlo.structures import Clouds, Neighbors


def operator(name: str, fake: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """`fake` makes empty results from the arguments' shapes."""

    def register(function: Callable[..., Any]) -> Any:
        tags = [torch.Tag.cudagraph_unsafe]  # a size or a long row may have to be read back
        registered = torch.library.custom_op(
            f"pointcarlo::{name}", function, mutates_args=(), tags=tags
        )
        registered.register_fake(fake)
        return registered

    return register


def unknown_size() -> torch.SymInt:
    """In a fake: a size that the data decides."""
    return torch.library.get_ctx().new_dynamic_size()


def flat_clouds(clouds: Clouds) -> tuple[Tensor, Tensor, int]:
    return clouds.points.detach(), clouds.batch, clouds.num_clouds


def flat_neighbors(neighbors: Neighbors) -> tuple[list[Tensor], int, int]:
    """The `lists`, which start with the splits, the indices, the sources and the queries."""
    source, query = neighbors.source, neighbors.query
    lists = [neighbors.row_splits, neighbors.indices, source.points.detach(), query.points.detach()]
    lists += [source.batch, query.batch, neighbors._radii]
    lists += [neighbors._source_order, neighbors._query_order]
    # Empty: its shape carries two numbers, which spares every operator two more arguments.
    clouds = max(source.num_clouds, query.num_clouds)
    lists.append(neighbors.indices.new_empty(0, clouds, neighbors._radius_per))
    return lists, neighbors._longest, neighbors._longest_transposed


def whole_neighbors(lists: list[Tensor], longest: int, longest_transposed: int) -> Neighbors:
    splits, indices, points, centres, batch, query_batch, radii, *orders, sizes = (
        tensor.contiguous() for tensor in lists
    )
    _, num_clouds, per = sizes.shape
    source = Clouds._unmeasured(points, batch, num_clouds)
    query = Clouds._unmeasured(centres, query_batch, num_clouds)
    bounds = tightened(longest, splits), longest_transposed
    return Neighbors._unchecked(splits, indices, source, query, radii, *orders, *bounds, per)
