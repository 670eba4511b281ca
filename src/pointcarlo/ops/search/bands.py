"""Queries that share a grid. With one radius, all do.

One grid for radii that differ widely would give every query the candidates of the largest. So
queries are searched in bands, within each of which the radii differ by less than a factor of two.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pointcarlo.ops.grid.api import sort_points
from pointcarlo.ops.grid.keys import SortedPoints
from pointcarlo.ops.grid.scale import LengthScale
from pointcarlo.structures import Clouds


class Band(NamedTuple):
    """The query at sorted place i has row `query.order[i]` and radius `radii[keys[i] >> shift]`."""

    source: SortedPoints
    query: SortedPoints
    radii: Tensor  # float64
    keys: Tensor  # int64
    shift: int


def one_band(source: SortedPoints, query: SortedPoints) -> Band:
    return Band(source, query, source.layout.radii, query.keys, sum(source.layout.bits))


def in_bands(
    source: Clouds, query: Clouds, scale: LengthScale, lengths: Tensor, radii: Tensor
) -> list[Band]:
    """`lengths` are the queries' radii in the scale's units, and `radii` in the data's."""
    halvings, rows = (lengths.max() / lengths).log2_().int().sort(stable=True)
    bands = []
    for members in rows.split(halvings.unique_consecutive(return_counts=True)[1].tolist()):
        layout = scale.layout(float(lengths[members].max()))
        placed = sort_points(
            query._with(query.points.detach()[members], query.batch[members]), layout
        )
        order = members[placed.order]
        sides = sort_points(source, layout), placed._replace(order=order.int())
        bands.append(Band(*sides, radii[order], torch.arange(len(order), device=order.device), 0))
    return bands
