"""Tells cars, fences and poles from plants, by their shapes and by what stands around them.

Here, "odds" are the network's log-odds of class 1 against vegetation.
"""

import numpy as np

from pointcarlo.classes import UNCLASSIFIED
from pointcarlo.models.voxels_cpu import lowest_in_voxels
from pointcarlo.ops.runtime.cpu import Array
from pointcarlo.survey.cells import find_cells
from pointcarlo.terrain.balls import BALL, make_balls
from pointcarlo.terrain.fences import find_fences
from pointcarlo.terrain.poles import find_poles
from pointcarlo.terrain.surface import Surface
from pointcarlo.terrain.table import Table
from pointcarlo.terrain.voxels import thin

SUSPECT = np.dtype([("point", "f8", 3), ("odds", "f4"), ("height", "f4")])
MEAN = np.dtype([("point", "f8", 2), ("odds", "f8")])
# A point with lower odds is a plant, whatever its shape.
LEAST_ODDS = -4.0

# Lengths are in metres.
_TILE, _MARGIN = 256.0, 16.0
_VOXEL, _BALL = 0.25, 0.3
# Cars and fences lie between these heights.
LOWEST, HIGHEST = 0.3, 3.0
# In a scan with poor positions, a fence looks this many times as wide. A narrow hedge does too, so
# such a fence needs higher odds.
_BLUR, _BLUR_ODDS = 2.0, 1.0
# A low point's surroundings are its own cell and the eight next to it.
_CELL = 4.0
# Its odds are averaged with the mean of its surroundings, and count for this share.
_OWN_SHARE = 0.4
# That mean includes some imaginary points, so that a few stray echoes do not decide it.
_PRIOR_POINTS, _PRIOR_ODDS = 10, -1.0
# Nearly every car has some plants around it, so it needs less than even odds.
_NEEDED_ODDS = -0.4


def suspects(points: Array, odds: Array) -> Array:
    """Returns the records of points that may be clutter, but only the lowest of each voxel."""
    rows = lowest_in_voxels(points, _VOXEL)
    found = np.zeros(len(rows), SUSPECT)
    found["point"], found["odds"] = points.take(rows, axis=0), odds[rows]
    return found


def find_clutter(suspects: Table, ground: Surface) -> tuple[Table, Table]:
    """Returns the balls that hold the fences and poles, and the mean odds around each cell."""

    def above_ground(tile: Array) -> Array:
        tile = thin(tile, _VOXEL)
        tile["height"] = tile["point"][:, 2] - ground.at(tile["point"])
        return tile.compress(tile["height"] > LOWEST)

    raised = suspects.map(above_ground, _TILE, 0, Table(SUSPECT))
    balls = raised.map(_fences_and_poles, _TILE, _MARGIN, Table(BALL))
    return balls, raised.map(_mean_odds, _TILE, _MARGIN, Table(MEAN))


def is_clutter(means: Table, points: Array, odds: Array) -> Array:
    """Returns which low points are class 1, if their own odds are weighed with those around."""
    near = means.around(points)
    cells = find_cells(np.concatenate([near["point"], points[:, :2]]), _CELL)
    around = np.full(len(cells.places), _PRIOR_ODDS)
    around[cells.of_point[: len(near)]] = near["odds"]
    weighed = _OWN_SHARE * odds + (1 - _OWN_SHARE) * around[cells.of_point[len(near) :]]
    return weighed > _NEEDED_ODDS


def _fences_and_poles(window: Array) -> Array:
    points, odds = window["point"].copy(), window["odds"].copy()
    points[:, 2] = window["height"]
    is_thin, is_low = find_poles(points, odds), points[:, 2] < HIGHEST
    points, odds = points.compress(is_low, axis=0), odds[is_low]
    is_thin[is_low] |= find_fences(points, odds) | find_fences(points / _BLUR, odds - _BLUR_ODDS)
    return make_balls(window["point"].compress(is_thin, axis=0), _BALL, UNCLASSIFIED)


def _mean_odds(window: Array) -> Array:
    low = window.compress(window["height"] < HIGHEST)
    cells = find_cells(low["point"], _CELL)
    sums, counts = cells.sums(low["odds"]), cells.sums(np.ones(len(low)))
    # Each cell hands its sums to all nine that it is next to.
    steps = np.array([*np.ndindex(3, 3)]) - 1
    wider = find_cells((cells.places[:, None] + steps).reshape(-1, 2), 1.0)
    sums, counts = (wider.sums(each.repeat(9)) for each in (sums, counts))
    found = np.empty(len(wider.places), MEAN)
    found["point"] = (wider.places + 0.5) * _CELL
    found["odds"] = (sums + _PRIOR_POINTS * _PRIOR_ODDS) / (counts + _PRIOR_POINTS)
    return found
