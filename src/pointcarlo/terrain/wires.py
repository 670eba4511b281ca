"""Finds wires and the towers that carry them, and describes both by balls round their points."""

import numpy as np

from pointcarlo.classes import TOWER, WIRE
from pointcarlo.models.voxels_cpu import lowest_in_voxels
from pointcarlo.ops.runtime.cpu import Array
from pointcarlo.survey.cells import sort_by_key
from pointcarlo.terrain import spans
from pointcarlo.terrain.balls import BALL, make_balls
from pointcarlo.terrain.nearby import is_within
from pointcarlo.terrain.spans import EAST, FIRST, LAST, NORTH, RADIUS, X, Y
from pointcarlo.terrain.surface import Surface
from pointcarlo.terrain.table import Table
from pointcarlo.terrain.towers import find_masts, find_towers
from pointcarlo.terrain.voxels import Occupancy, thin

SUSPECT = np.dtype([("point", "f8", 3), ("chance", "f4"), ("label", "i4")])

# Lengths are in metres.
_LOWEST_WIRE, _CLEARANCE = 3.5, 2.5
_TILE, _MARGIN = 512.0, 128.0
_VOXEL = 0.25
_BALL_SPACING, _PAST_THE_END = 0.15, 1.0
_LONGEST_BRANCH = 20.0
_MOST_CROWDED = 10
# How far from a tower its outer members may lie.
_LOOSE_MEMBER = 6.0
# An earth wire gives so few echoes that it may not be traced. It hangs as far as this from the
# nearest conductor, in plan and in height.
_EARTH_WIRE = np.array([6.0, 6.0, 18.0])


def suspects(points: Array, chances: Array, labels: Array) -> Array:
    """Returns the records of points that may be wires, but only the lowest of each small voxel."""
    rows = lowest_in_voxels(points, _VOXEL)
    found = np.empty(len(rows), SUSPECT)
    found["point"], found["chance"] = points.take(rows, axis=0), chances[rows]
    found["label"] = labels[rows]
    return found


def find_wires(suspects: Table, columns: Table, ground: Surface) -> Table:
    """Returns the balls that hold the wires and towers.

    The columns are the voxels of all that is not ground.
    """

    def high_enough(tile: Array) -> Array:
        return tile.compress(tile["point"][:, 2] - ground.at(tile["point"]) > _LOWEST_WIRE)

    def solve(window: Array) -> Array:
        window = thin(window, _VOXEL)
        points = np.ascontiguousarray(window["point"])
        lower, upper = points[:, :2].min(axis=0) // 1 - 32, points[:, :2].max(axis=0) // 1 + 32
        voxels = Occupancy(columns.within(lower, upper), lower, upper)
        crowding = voxels.crowding(points)
        found, owners = spans.trace(points, crowding <= _MOST_CROWDED)
        members, starts = sort_by_key((owners + 1).astype(np.int32), len(found) + 1)
        is_wire = [
            _is_wire(span, window[rows], crowding[rows], voxels)
            for span, rows in zip(found, np.split(members, starts[1:-1])[1:], strict=True)
        ]
        found, parts = found[np.array(is_wire, bool)], [np.empty(0, BALL)]
        for span in found:
            t = np.arange(span[FIRST] - _PAST_THE_END, span[LAST] + _PAST_THE_END, _BALL_SPACING)
            parts.append(make_balls(spans.along(span, t), span[RADIUS] + 0.05, WIRE))
        wires = np.concatenate(parts)
        towers = find_towers(found, wires["point"], voxels, ground)
        # A mast's balls hold no points. They only say that the network's label may stay.
        masts = find_masts(points[window["label"] == TOWER])
        return np.concatenate([wires, make_balls(towers, 0.9, TOWER), make_balls(masts, 0, TOWER)])

    high = suspects.map(high_enough, _TILE / 2, 0, Table(SUSPECT))
    return high.map(solve, _TILE, _MARGIN, Table(BALL))


def far_from_lines(balls: Table, points: Array) -> Array:
    """Returns which points are too far from any span or tower to be a wire that branches off."""
    near = balls.around(points, margin=_LONGEST_BRANCH)["point"]
    return ~is_within(points, near, _LONGEST_BRANCH)


def far_from_towers(balls: Table, points: Array) -> Array:
    """Returns which points are too far from any tower or mast to be part of it."""
    near = balls.around(points, margin=_LOOSE_MEMBER)
    return ~is_within(points, near["point"][near["label"] == TOWER], _LOOSE_MEMBER)


def beside_spans(balls: Table, points: Array) -> Array:
    """Returns which points lie where a span's earth wire, or one of its neighbours, would."""
    near = balls.around(points, margin=_EARTH_WIRE[0])
    return is_within(points / _EARTH_WIRE, near["point"][near["label"] == WIRE] / _EARTH_WIRE, 1)


def _is_wire(span: Array, members: Array, crowding: Array, voxels: Occupancy) -> bool:
    """Tells a wire from a gutter, a railing, a scan line on a wall or a chance line in a wood."""
    if len(members) < 10 or (chance := members["chance"].mean()) < 0.2:
        return False
    length, crowd = span[LAST] - span[FIRST], crowding.mean()
    if span[RADIUS] < 0.25 and len(members) >= 15 and crowd < 7 and chance > 0.3 - length / 300:
        return True  # so straight a line is no chance, even among trees
    t = (members["point"][:, :2] - span[[X, Y]]) @ span[[EAST, NORTH]]
    is_even = len(np.unique(t // 2)) > 0.7 * (length / 2 + 1)
    if not (is_even and (chance > 0.6 or length > 40)) and not (length > 50 and crowd < 3):
        return False
    line = spans.along(span, np.arange(span[FIRST], span[LAST]))
    aside = _CLEARANCE * np.array([-span[NORTH], span[EAST], 0])
    beside = max(np.mean(voxels.crowding(line + step) >= 3) for step in (aside, -aside))
    beneath = np.mean(voxels.crowding(line - np.array([0, 0, _CLEARANCE])) >= 4)
    return bool(beside < 0.45 and beneath < 0.5)
