"""Finds towers, which stand where the spans of a high line end, and masts."""

from typing import Any

import numpy as np

from pointcarlo.ops.runtime.cpu import Array
from pointcarlo.terrain.nearby import is_within, pairs_within
from pointcarlo.terrain.patches import components
from pointcarlo.terrain.spans import EAST, FIRST, LAST, NORTH, SAG, SLOPE, along
from pointcarlo.terrain.surface import Surface
from pointcarlo.terrain.voxels import Occupancy

# Lengths are in metres. Lower and shorter spans hang from poles, often among trees.
_LOWEST_END, _SHORTEST_SPAN = 14.0, 30.0
_FEWEST_ENDS = 3
# Ends belong to one tower if they lie this close along the line, and across it.
_ALONG, _ACROSS = 12.0, 16.0
_HIGHEST_PEAK, _LOWEST_LEG = 20.0, 2.5
_FEWEST_VOXELS, _FEWEST_MAST_VOXELS = 30, 12
# A mast has points over this much of its height, with gaps no wider than the last.
_MAST_VOXEL, _LOWEST_MAST, _WIDEST_GAP = 2.0, 10.0, 6.5
_PLAN = np.array([1.0, 1.0, 0.0])


def find_towers(spans: Array, wires: Array, voxels: Occupancy, ground: Surface) -> Array:
    """Returns the centres [V, 3] of the towers' voxels, given the spans and points on them."""
    ends, directions = _rising_ends(spans)
    is_high = ends[:, 2] - ground.at(ends) > _LOWEST_END
    ends, directions = ends[is_high], directions[is_high]
    steps = _in_frame(ends[:, None, :2] - ends[:, :2], directions)
    groups = components(
        np.argwhere((abs(steps) < [_ALONG, _ACROSS]).all(2)).astype("i4"), len(ends)
    )
    found = [np.empty((0, 3))]
    for group in np.flatnonzero(np.bincount(groups) >= _FEWEST_ENDS):
        own = groups == group
        # The spans on the two sides point opposite ways, and may meet at an angle.
        signs = np.sign(directions[own] @ directions[group])
        line = signs @ directions[own]
        found.append(_tower(ends[own], line / np.linalg.norm(line), wires, voxels, ground))
    return np.concatenate(found)


def find_masts(points: Array) -> Array:
    """Returns the centres [V, 3] of the coarse voxels of those clumps of points that are tall.

    The points are those that the network calls a tower. No span need end at a mast.
    """
    if not len(points):
        return points
    centres = (np.unique(points // _MAST_VOXEL, axis=0) + 0.5) * _MAST_VOXEL
    clumps = components(pairs_within(centres, _WIDEST_GAP), len(centres))
    layers = np.unique(np.c_[clumps, centres[:, 2]], axis=0)[:, 0].astype(int)
    is_tall = np.bincount(layers)[clumps] * _MAST_VOXEL >= _LOWEST_MAST
    return centres[is_tall & (np.bincount(clumps)[clumps] >= _FEWEST_MAST_VOXELS)]


def _rising_ends(spans: Array) -> tuple[Array, Array]:
    """Returns the ends [E, 3] towards which long spans curve up, and their directions [E, 2]."""
    ends, directions = [np.empty((0, 3))], [np.empty((0, 2))]
    for span in spans[spans[:, LAST] - spans[:, FIRST] > _SHORTEST_SPAN]:
        t = span[[FIRST, LAST]]
        # On a hillside, the lower end of a span may fall all the way.
        t = t[np.sign(t) * (span[SLOPE] + 2 * t * span[SAG]) > np.where(span[SAG] > 1e-4, -0.3, 0)]
        ends.append(along(span, t))
        directions.append(np.tile(span[[EAST, NORTH]], (len(t), 1)))
    return np.concatenate(ends), np.concatenate(directions)


def _in_frame(steps: Array, line: Array) -> Array:
    """Turns steps in plan into distances along and across a line."""
    x, y, east, north = steps[..., 0], steps[..., 1], line[..., 0], line[..., 1]
    return np.stack([x * east + y * north, y * east - x * north], axis=-1)


def _tower(ends: Array, line: Array, wires: Array, voxels: Occupancy, ground: Surface) -> Array:
    middle, lowest_end = ends.mean(axis=0), ends[:, 2].min()
    half_width = np.abs(_in_frame(ends - middle, line)[:, 1]).max() + 8
    lower = np.r_[middle[:2] - half_width - _ALONG, np.nanmin(ground.at(ends))]
    upper = np.r_[middle[:2] + half_width + _ALONG, ends[:, 2].max() + _HIGHEST_PEAK]
    centres = voxels.centres(lower, upper)
    centres = centres[centres[:, 2] - ground.at(centres) > _LOWEST_LEG]
    wires = wires[((wires > lower) & (wires < upper)).all(axis=1)][::4]
    centres = centres[~is_within(centres, wires, 1.3)]
    places = _in_frame(centres - middle, line)

    # The head is a thin slab across the line, at the wires and above.
    is_head = (centres[:, 2] > lowest_end - 2) & (np.abs(places) < [_ALONG, half_width]).all(axis=1)
    if is_head.sum() < _FEWEST_VOXELS / 3:
        return centres[:0]
    offsets = np.abs(places[:, 0] - np.median(places[is_head, 0]))
    if np.mean(offsets[is_head] < 4) < 0.7:  # a crown is as deep as it is wide
        return centres[:0]
    is_possible = offsets < 4 + 0.12 * (ends[:, 2].max() - centres[:, 2]).clip(0)
    is_possible &= np.abs(places[:, 1]) < half_width
    is_tower, counts = is_head & is_possible, list[Any]()
    for z in np.unique(centres[centres[:, 2] <= lowest_end - 2, 2])[::-1]:
        rows = np.flatnonzero(is_possible & (centres[:, 2] == z))
        above = centres[is_tower & (centres[:, 2] < z + 7)]
        rows = rows[is_within(centres[rows] * _PLAN, above * _PLAN, 2.1)]
        # A lattice has about as much at every height. Where there is far more, plants begin.
        if len(counts) >= 3 and len(rows) > 2 * max(counts) + 4:
            break
        is_tower[rows] = True
        counts.append(len(rows))
    return centres[is_tower] if is_tower.sum() >= _FEWEST_VOXELS else centres[:0]
