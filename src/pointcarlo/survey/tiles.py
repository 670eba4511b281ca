"""Cutting a scan in plan into rectangles, each with a margin of context."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

MAX_TILE_POINTS = 10_000_000


class Tile(NamedTuple):
    rows: Tensor
    """The rows of the tile and its margin, in ascending order."""
    inner: Tensor
    """Which of those rows belong to the tile. Every point belongs to exactly one."""


def cut_into_tiles(
    points: Tensor,
    *,
    margin: float = 0.0,
    max_side: float = math.inf,
    max_points: float = math.inf,
    weights: Tensor | None = None,
    wanted: int | None = None,
) -> Iterator[Tile]:
    """Split until a tile is at most `max_side` wide and, with its margin, holds `max_points`.

    Tiles shrink to their points, so empty space and far outliers cost nothing. A tile narrower
    than its margin is not split for its count: that would hardly lower it.

    A row counts as `weights` points. Rows after the first `wanted` serve only as margin.
    """
    wanted = len(points) if wanted is None else wanted
    every = torch.arange(len(points), device=points.device)
    pending = [Tile(every, every < wanted)] if wanted else []
    while pending:
        rows, inner = pending.pop()
        plan = [points[:, axis].index_select(0, rows) for axis in (0, 1)]
        own = inner.nonzero()[:, 0]
        bounds = [[float(end) for end in along.index_select(0, own).aminmax()] for along in plan]
        is_near = torch.ones_like(inner)
        for along, (lower, upper) in zip(plan, bounds, strict=True):
            is_near &= (along >= lower - margin) & (along <= upper + margin)
        near = is_near.nonzero()[:, 0]
        rows, inner = rows.index_select(0, near), inner.index_select(0, near)

        sides = [upper - lower for lower, upper in bounds]
        side = max(sides)
        count = len(rows) if weights is None else int(weights[rows].sum())
        if side <= max_side and (count <= max_points or side <= margin):
            yield Tile(rows, inner)
            continue
        # Cut between whole tiles, so that they come out near max_side and not at half of it.
        parts = max(2, math.ceil(side / max_side))
        if margin and count > max_points:
            area = math.prod(length + 2 * margin for length in sides)
            fitting = math.sqrt(area * max_points / count) - 2 * margin
            parts = max(parts, math.ceil(side / max(fitting, margin)))
        axis = sides.index(side)
        along, (lower, upper) = plan[axis].index_select(0, near), bounds[axis]
        before = (along <= lower + side * (parts // 2 / parts)) & (along < upper)
        pending += [Tile(rows, inner & ~before), Tile(rows, inner & before)]


def check_tile_points(count: int) -> None:
    if count > MAX_TILE_POINTS:
        raise ValueError(
            f"a tile and its margin hold {count:,} points, past the limit of "
            f"{MAX_TILE_POINTS:,}; check the units, choose a smaller tile size, or thin the file"
        )
