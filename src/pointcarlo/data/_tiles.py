"""Cutting a scan in plan into rectangles, each with a margin of context."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np


class Tile(NamedTuple):
    rows: np.ndarray
    """Rows of the tile and its margin, ascending."""
    inner: np.ndarray
    """Which of those rows belong to the tile. Every point belongs to exactly one."""


def cut_into_tiles(
    points: np.ndarray,
    *,
    margin: float = 0.0,
    max_side: float = math.inf,
    max_points: float = math.inf,
    weights: np.ndarray | None = None,
    wanted: np.ndarray | None = None,
) -> Iterator[Tile]:
    """Split until a tile is at most `max_side` wide and, with its margin, holds `max_points`.

    Tiles shrink to their points, so empty space and far outliers cost nothing. A tile narrower
    than its margin is not split for its count: that would hardly lower it.

    A row counts as `weights` points. Rows outside the mask `wanted` serve only as margin.
    """
    wanted = np.ones(len(points), bool) if wanted is None else wanted
    pending = [Tile(np.arange(len(points)), wanted)] if wanted.any() else []
    while pending:
        rows, inner = pending.pop()
        plan = [points[rows, 0], points[rows, 1]]
        bounds = [(along[inner].min(), along[inner].max()) for along in plan]
        near = np.ones(len(rows), bool)
        for along, (lower, upper) in zip(plan, bounds, strict=True):
            near &= (along >= lower - margin) & (along <= upper + margin)
        rows, inner = rows[near], inner[near]

        axis = int(np.argmax(np.diff(bounds)))
        lower, upper = bounds[axis]
        side = upper - lower
        count = len(rows) if weights is None else weights[rows].sum()
        if side <= max_side and (count <= max_points or side <= margin):
            yield Tile(rows, inner)
            continue
        # Cut between whole tiles, so that they come out near max_side and not at half of it.
        pieces = max(2, math.ceil(side / max_side))
        if margin and count > max_points:
            area = np.prod(np.diff(bounds) + 2 * margin)
            fitting = math.sqrt(area * max_points / count) - 2 * margin
            pieces = max(pieces, math.ceil(side / max(fitting, margin)))
        cut = min(lower + side * (pieces // 2 / pieces), np.nextafter(upper, lower))
        before = plan[axis][near] <= cut
        pending += [Tile(rows, inner & ~before), Tile(rows, inner & before)]
