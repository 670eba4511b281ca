"""The band of heights in which points are ground, and how far it overrules the network.

The band is thicker where the ground's points scatter, and its edge is sharper under plants. Where
the ground is too rough for a few nodes to describe, as on a cliff, the network has the last word.
"""

from typing import NamedTuple

import numpy as np

from pointcarlo.classes import LOW_NOISE, UNCLASSIFIED
from pointcarlo.ops.runtime.cpu import Array, kernel
from pointcarlo.survey.cells import Cells
from pointcarlo.terrain.candidates import FOREIGN
from pointcarlo.terrain.surface import Surface

# The columns of a node after x and y. Heights are measured from LEVEL, the middle of the ground
# points. A point at LIMIT keeps the network's odds. They change by RATE for each metre from there,
# and rise by at most GAIN. Nothing above CEILING or under FLOOR is ground. GROWN is 1 where the
# ground ran onto another class.
LEVEL, LIMIT, RATE, GAIN, CEILING, FLOOR, GROWN = range(7)
COLUMNS = 7

# Lengths are in metres.
_TOLERANCE, _TOLERANCE_PER_SCATTER = 0.186, 0.5
_RATE_UNDER_PLANTS, _RATE_ON_BARE_GROUND = 100.0, 8.0
_MOST_GAIN = 5.0
# At this roughness, the surface counts half, and at the second it is a cliff.
_ROUGH, _CLIFF = 2.0, 3.0
_PRESSINGS, _MOST_PRESSED = 2, 0.32
_ON_THE_GROUND = 0.2
_NEAR = 3.0
# The network counts as sure from these odds on, and as half so where the ground has grown.
_SURE_ODDS = 6.0
_SURE_OF_A_BUILDING = -6.5


class Verdict(NamedTuple):
    is_ground: Array
    is_under: Array
    """Too far under the ground to be anything but noise."""
    height: Array
    """float32 metres above the ground, and NaN where there is none in reach."""


def judge(ground: Surface, points: Array, labels: Array, odds: Array) -> Verdict:
    """Weighs the network's odds against each point's height. Out of reach, nothing is ground."""
    count = len(points)
    verdict = Verdict(np.empty(count, bool), np.empty(count, bool), np.empty(count, np.float32))
    arrays = (
        np.require(a, t, ["C", "W"])
        for a, t in ((points[:, 2], "f8"), (labels, "u1"), (odds, "f4"))
    )
    _judge(ground.sample(points), *arrays, *verdict)
    return verdict


def describe(candidates: Array, cells: Cells, rows: Array, edges: Array, is_grown: Array) -> Array:
    """Returns the nodes [N, 2 + COLUMNS] for these rows of the candidates, which the edges join."""
    nodes, own = candidates["point"][rows], cells.of_point[rows]
    z = nodes[:, 2]
    odds = np.where(is_grown, _SURE_ODDS / 2, candidates["odds"][rows].clip(0, None))
    counts = cells.sums(candidates["count"])[own]
    bareness = counts / np.maximum(counts + cells.sums(candidates["others"])[own], 1)
    bareness *= np.minimum(odds / _SURE_ODDS, 1)
    # A node that sticks up, as one in low plants does, is pressed towards its neighbours' plane.
    base = z.copy()
    for _ in range(_PRESSINGS):
        planes = _fit_planes(nodes, base, edges)
        slopes = np.sqrt(planes[:, 1] ** 2 + planes[:, 2] ** 2)
        allowed = (0.04 + 0.01 * odds) * (1 + 2 * slopes)
        base = np.maximum(base + np.minimum(planes[:, 0] + allowed, 0), z - _MOST_PRESSED)

    means = candidates["point"] + candidates["offset"]
    east, north, up = (
        (cells.sums(candidates["count"] * means[:, axis])[own] - counts * nodes[:, axis])
        / np.maximum(counts, 1)
        for axis in range(3)
    )
    thickness = z - base + up - east * planes[:, 1] - north * planes[:, 2]
    # A mean so far up is that of a step, or of floating points, and tells nothing.
    thickness = np.where(thickness > 0.4 + z - base, z - base, thickness)
    # The more points a cell has, the farther the highest lies from their mean.
    scatter = thickness.clip(0, 0.3) * np.log2(counts + 1).clip(0, 6) / 3
    roughness, top, bottom, around = _survey_neighbours(
        nodes, edges, planes, np.stack([scatter, bareness], axis=1)
    )
    scatter, bareness = around[:, 0], around[:, 1]

    tolerances = _TOLERANCE + _TOLERANCE_PER_SCATTER * scatter
    rates = _RATE_UNDER_PLANTS + (_RATE_ON_BARE_GROUND - _RATE_UNDER_PLANTS) * bareness
    trust, secants = 1 / (1 + (roughness / _ROUGH) ** 2), np.sqrt(1 + slopes**2)
    found = np.empty((len(rows), 2 + COLUMNS))
    found[:, :2], values = nodes[:, :2], found[:, 2:]
    values[:, LEVEL] = base + thickness.clip(0, tolerances + z - base)
    # Bare rock is as thick across its face as level ground is, but plants grow straight up.
    values[:, LIMIT] = base + tolerances * (1 + (secants - 1) * bareness)
    values[:, RATE] = rates * trust / secants / (1 + (roughness / _CLIFF) ** 4)
    values[:, GAIN] = _MOST_GAIN * trust
    values[:, CEILING] = top + 0.5 + slopes + (roughness - 2).clip(0) / 2
    values[:, FLOOR] = bottom - 1 - slopes
    values[:, GROWN] = is_grown
    return found


@kernel
def _fit_planes(nodes: Array, heights: Array, edges: Array) -> Array:
    """Fits a plane to each node's neighbours.

    Returns [N, 3]: its height above the node, and its slopes along x and y.
    """
    sums = np.zeros((len(nodes), 9), np.float32)
    for edge in range(len(edges)):
        a, b = edges[edge, 0], edges[edge, 1]
        x, y, z = nodes[b, 0] - nodes[a, 0], nodes[b, 1] - nodes[a, 1], heights[b] - heights[a]
        if x * x + y * y < 64:
            weight = 1 / (1 + x * x + y * y)
            for column, term in enumerate((1.0, x * x, x * y, y * y, x * z, y * z)):
                sums[a, column] += weight * term
                sums[b, column] += weight * term
            for column, term in enumerate((x, y, z)):
                sums[a, 6 + column] += weight * term
                sums[b, 6 + column] -= weight * term
    planes = np.zeros((len(nodes), 3))
    for node in range(len(nodes)):
        if sums[node, 0]:
            scale = 1.0 / sums[node, 0]
            x, y, z = sums[node, 6] * scale, sums[node, 7] * scale, sums[node, 8] * scale
            xx, yy = sums[node, 1] * scale - x * x + 0.02, sums[node, 3] * scale - y * y + 0.02
            xy, xz = sums[node, 2] * scale - x * y, sums[node, 4] * scale - x * z
            yz, determinant = sums[node, 5] * scale - y * z, xx * yy - xy * xy
            east, north = (xz * yy - yz * xy) / determinant, (yz * xx - xz * xy) / determinant
            planes[node, 0], planes[node, 1], planes[node, 2] = (
                z - east * x - north * y,
                east,
                north,
            )
    return planes


@kernel
def _survey_neighbours(
    nodes: Array, edges: Array, planes: Array, values: Array
) -> tuple[Array, Array, Array, Array]:
    """Looks at each node and its near neighbours.

    Returns their largest distance from its plane, their highest and lowest z, and the mean of
    their values [N, 2].
    """
    roughness, top, bottom = np.zeros(len(nodes)), nodes[:, 2].copy(), nodes[:, 2].copy()
    sums, counts = values.copy(), np.ones(len(nodes))
    for edge in range(len(edges)):
        for end in range(2):
            a, b = edges[edge, end], edges[edge, 1 - end]
            x, y, z = nodes[b, 0] - nodes[a, 0], nodes[b, 1] - nodes[a, 1], nodes[b, 2]
            if x * x + y * y < _NEAR**2:
                off_plane = abs(z - nodes[a, 2] - x * planes[a, 1] - y * planes[a, 2])
                roughness[a] = max(roughness[a], off_plane)
                top[a], bottom[a] = max(top[a], z), min(bottom[a], z)
                sums[a, 0], sums[a, 1] = sums[a, 0] + values[b, 0], sums[a, 1] + values[b, 1]
                counts[a] += 1
    for node in range(len(nodes)):
        sums[node, 0], sums[node, 1] = sums[node, 0] / counts[node], sums[node, 1] / counts[node]
    return roughness, top, bottom, sums


@kernel
def _judge(
    ground: Array,
    z: Array,
    labels: Array,
    odds: Array,
    is_ground: Array,
    is_under: Array,
    heights: Array,
) -> None:
    for point in range(len(z)):
        heights[point] = z[point] - ground[point, LEVEL]
        is_under[point] = z[point] < ground[point, FLOOR]
        if is_under[point] or not z[point] <= ground[point, CEILING]:
            is_ground[point] = False
        else:
            gain = min(ground[point, RATE] * (ground[point, LIMIT] - z[point]), ground[point, GAIN])
            # At a brink, the surface is too uncertain to overrule a network that is sure.
            may_grow = ground[point, GAIN] > _MOST_GAIN / 2 or odds[point] > _SURE_OF_A_BUILDING
            is_overruled = labels[point] == LOW_NOISE or (ground[point, GROWN] > 0.3 and may_grow)
            near = _ON_THE_GROUND * (1 if is_overruled else 0.4 * (labels[point] == UNCLASSIFIED))
            is_ground[point] = labels[point] != FOREIGN and (
                odds[point] + gain > 0 or abs(heights[point]) < near
            )
