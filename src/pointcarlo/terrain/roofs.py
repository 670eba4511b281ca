"""Finds roofs that are too wide for a network to see across, whose middle it takes for ground.

This looks at the lowest point of each 4 m cell. Those are few enough to see hundreds of metres,
and they need no labels, so the far part of an adjacent file need not go through the network.
"""

import numpy as np

from pointcarlo.classes import BUILDING, GROUND, LOW_NOISE
from pointcarlo.ops.runtime.cpu import Array
from pointcarlo.survey.cells import find_cells
from pointcarlo.terrain.candidates import CANDIDATE, lowest
from pointcarlo.terrain.delaunay import Mesh
from pointcarlo.terrain.patches import Patches, Smoothness

# In metres.
CELL, REACH = 4.0, 448.0
UNLABELLED = 255
"""The kind of a candidate that the network has not seen."""
_SMOOTH = Smoothness(step=0.1, slope=0.15, run=8, longest=16)
_LOW_WALL, _HIGH_WALL = 1.5, 3.0
_LONGEST_WALL_EDGE = 12.0
_FEWEST_NODES = 8


def unlabelled(points: Array) -> Array:
    """Returns the candidates among points that the network has not seen."""
    points = points[lowest(find_cells(points, CELL), points, np.ones(len(points), bool))]
    found = np.zeros(len(points), CANDIDATE)
    found["point"], found["kind"] = points, UNLABELLED
    return found


def thin(candidates: Array) -> Array:
    """Returns each cell's lowest candidate that is not noise, and prefers a labelled one."""
    points = np.ascontiguousarray(candidates["point"])
    cells, kinds = find_cells(points, CELL), candidates["kind"]
    is_labelled = kinds != UNLABELLED
    is_chosen = is_labelled | (cells.sums(is_labelled) == 0)[cells.of_point]
    return candidates.take(lowest(cells, points, is_chosen & (kinds != LOW_NOISE)))


def find_roofs(candidates: Array) -> Array:
    """Returns the thinned candidates in smooth patches that stand above all their surroundings."""
    candidates = thin(candidates)
    nodes, kinds = np.ascontiguousarray(candidates["point"]), candidates["kind"]
    mesh = Mesh(nodes)
    patches = Patches(nodes, mesh.edges(), np.ones(len(nodes)), _SMOOTH)
    inner, drops = patches.inner, -patches.rises
    is_closed = patches.total(mesh.on_hull()) == 0

    # A plateau has walls too, round a pit or at the survey's edge. So unless the patch is seen
    # whole, the network must call much of it a building, and not just its rim.
    is_wall = drops > _LOW_WALL
    rim = patches.border_share(kinds[inner] == BUILDING, is_wall & (kinds[inner] != UNLABELLED))
    is_built = patches.total(kinds == BUILDING) > patches.total(kinds == GROUND) / 2
    is_roof = (patches.border_share(is_wall) > 0.7) & (rim > 0.6) & (is_closed | is_built)

    # Whatever the network says, nature has no flat top with sheer sides and flat land all round.
    is_sheer = (drops > _HIGH_WALL) & (patches.lengths < _LONGEST_WALL_EDGE)
    is_sheer &= patches.sizes[patches.outer] >= _FEWEST_NODES
    is_roof |= is_closed & (patches.border_share(is_sheer) > 0.85)
    is_roof &= (patches.sizes >= _FEWEST_NODES) & (patches.total(kinds == GROUND) > 0)
    return candidates.compress(is_roof)


def on_roofs(points: Array, roofs: Array) -> Array:
    """Returns which points lie on the roofs [R, 3], or as high in the cells next to them."""
    if not len(roofs):
        return np.zeros(len(points), bool)
    steps = CELL * np.array([(x, y, 0) for x in (-1, 0, 1) for y in (-1, 0, 1)])
    spread = (roofs[:, None] + steps).reshape(-1, 3)
    cells = find_cells(np.concatenate([spread, points]), CELL)
    levels = cells.least(np.r_[spread[:, 2], np.full(len(points), np.inf)])
    return points[:, 2] > levels[cells.of_point[len(spread) :]] - 1
