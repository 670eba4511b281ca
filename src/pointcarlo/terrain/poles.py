"""Finds poles, which are thin, straight and upright for longer than the stem of a street tree.

In a wood, stems are so too, but there the network has no doubt that they are plants.
"""

import numpy as np

from pointcarlo.ops.runtime.cpu import Array, borrowing, kernel
from pointcarlo.survey.cells import find_cells
from pointcarlo.terrain.grid import Grid, list_near, sort_into_grid
from pointcarlo.terrain.lines import straighten

# Lengths are in metres. A shaft's points lie within the radius of its axis. A crown also has
# points on its flanks.
_RADIUS, _FLANK = 0.28, 0.8
_SEED_CELL, _FEWEST_POINTS = 0.5, 4
_LAYER, _LAYERS = 0.5, 48
_SHORTEST, _LONGEST_GAP = 3.0, 5.0
# These are the network's log-odds of class 1 against vegetation. The odds that a shaft needs fall
# with each metre of its length, from those of a short one to those of a tall one.
_ODDS_IF_SHORT, _ODDS_PER_METRE, _ODDS_IF_TALL = -0.5, 0.5, -2.5


def find_poles(points: Array, odds: Array) -> Array:
    """Returns which of the points [N, 3] belong to a pole. Their z is the height above ground."""
    is_pole = np.zeros(len(points), bool)
    if len(points):
        origin, order, grid = sort_into_grid(points, 1.0)
        points, odds = points.take(order, axis=0) - origin, odds[order]
        cells, heights = find_cells(points, _SEED_CELL), points[:, 2]
        counts = cells.sums(np.ones(len(points)))
        is_seed = -cells.least(-heights) - cells.least(heights) > _SHORTEST / 2
        is_seed &= (counts >= _FEWEST_POINTS) & (cells.sums(odds) > _ODDS_IF_TALL * counts)
        seeds = np.stack([(cells.sums(each) / counts)[is_seed] for each in points.T], axis=1)
        is_pole[order] = _mark(points, odds, grid, seeds)
    return is_pole


@kernel
def _mark(points: Array, odds: Array, grid: Grid, seeds: Array) -> Array:
    is_pole, near = np.zeros(len(points), np.bool_), np.empty(len(points) + 1, np.int64)
    places, layers = np.empty((3, len(points))), np.empty((3, _LAYERS))
    for seed in seeds:
        count = list_near(points, grid, seed[0], seed[1], 1.5 * _FLANK, near)
        for other in range(count):
            for axis in range(3):
                places[axis, other] = points[near[other], axis] - seed[axis]
        for _ in range(4):
            straighten(places[:2], places[2], count, _RADIUS)
        layers[:] = 0
        for other in range(count):
            layer = min(int(points[near[other], 2] / _LAYER), _LAYERS - 1)
            beside = np.sqrt(places[0, other] ** 2 + places[1, other] ** 2)
            layers[0, layer] += beside < _RADIUS
            layers[1, layer] += 1.4 * _RADIUS < beside < _FLANK
            layers[2, layer] += odds[near[other]] * (beside < _RADIUS)
        top = _top_of_shaft(layers)
        for other in range(count):
            is_within = places[0, other] ** 2 + places[1, other] ** 2 < _RADIUS**2
            is_pole[near[other]] |= is_within and points[near[other], 2] < top
    return is_pole


@borrowing
def _top_of_shaft(layers: Array) -> float:
    """Returns the height of a pole, or 0 if there is none.

    For each layer of height, the three rows of `layers` have the number of points on the axis, the
    number around it, and the sum of the odds of those on the axis.
    """
    length = top = odds = weights = 0.0
    for layer in range(_LAYERS):
        if 3 * layers[1, layer] < layers[0, layer] and layer * _LAYER < top + _LONGEST_GAP:
            length, top = length + _LAYER, (layer + 1) * _LAYER
            # The higher up a stem, the surer the network is of it, so the top counts most.
            odds, weights = odds + top**2 * layers[2, layer] / layers[0, layer], weights + top**2
    needed = max(_ODDS_IF_SHORT - _ODDS_PER_METRE * (length - _SHORTEST), _ODDS_IF_TALL)
    return top if length >= _SHORTEST and odds > needed * weights else 0.0
