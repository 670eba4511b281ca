"""Finds the ground among the candidates.

The network's ground is the start. Large roofs, floating patches and pits are taken from it, and
what it runs onto is added.
"""

import numpy as np

from pointcarlo.classes import BRIDGE, BUILDING, GROUND, LOW_NOISE, UNCLASSIFIED
from pointcarlo.ops.runtime.cpu import Array, kernel
from pointcarlo.survey.cells import find_cells
from pointcarlo.terrain import roofs
from pointcarlo.terrain.band import COLUMNS, describe
from pointcarlo.terrain.candidates import CANDIDATE, lowest
from pointcarlo.terrain.delaunay import Mesh
from pointcarlo.terrain.patches import Patches, Smoothness
from pointcarlo.terrain.surface import Surface, node_table
from pointcarlo.terrain.table import Table

# Lengths are in metres.
_TILE, _MARGIN = 256.0, 32.0
_ALOFT = 15.0
_ROOF_TILE = 2048.0
_PAVED = Smoothness(step=0.1, slope=0.15, run=6, longest=6)
_STEEP = Smoothness(step=0.2, slope=0.7, run=6, longest=6)
_NATURAL = Smoothness(step=0.3, slope=0.35, run=3, longest=12)
_RUGGED = Smoothness(step=3.0, slope=1.0, run=12, longest=24)
_ROUNDS = 3
# In nodes.
_LARGEST_FLOATING_PATCH, _LARGEST_DOUBTFUL_PATCH, _LARGEST_PIT = 60, 1000, 3
_SMALLEST_MOUND = 16
# A cell's lowest point may still become ground if its odds are above this.
_LEAST_SPARE_ODDS = -2.0
_SURE_ODDS = 2.5
# The network doubts a building whose odds of being ground are above this.
_DOUBTFUL_BUILDING_ODDS = -4.5


def find_ground(candidates: Table, side: float, far: Table | None = None) -> Surface:
    """Finds the ground among candidates in cells of `side` metres.

    The `far` candidates, from adjacent files, serve only to find roofs.
    """
    thinned = Table(CANDIDATE)
    for table in (candidates, far) if far else (candidates,):
        table.map(roofs.thin, _TILE, 0, thinned)
    large = thinned.map(roofs.find_roofs, _ROOF_TILE, roofs.REACH, Table(CANDIDATE))
    nodes = node_table(COLUMNS)

    def solve(window: Array) -> Array:
        plan = window["point"][:, :2]
        near = large.within(plan[0] - 2 * _TILE, plan[0] + 2 * _TILE)
        return _solve(window, side, near["point"]).view(nodes.dtype)[:, 0]

    return Surface(candidates.map(solve, _TILE, _MARGIN, nodes))


def _solve(candidates: Array, side: float, roof_points: Array) -> Array:
    """Returns the nodes [N, 2 + COLUMNS] of one window."""
    points, kinds = np.ascontiguousarray(candidates["point"]), candidates["kind"].copy()
    odds, cells = candidates["odds"], find_cells(points, side)
    is_barred = roofs.on_roofs(points, roof_points) & np.isfinite(odds)
    kinds[is_barred & (kinds == GROUND)] = BUILDING
    # A cell that two blocks share has candidates from both. Only the lowest of each sort count.
    called, floor = (
        lowest(cells, points, kinds == GROUND),
        lowest(cells, points, kinds != LOW_NOISE),
    )
    noise = lowest(cells, points, kinds == LOW_NOISE)
    is_barred |= (kinds == BRIDGE) | (odds == -np.inf)
    grown = floor[
        _run_onto(points.take(floor, axis=0), kinds[floor], odds[floor], is_barred[floor])
    ]
    is_ground, is_grown = np.zeros((2, len(points)), bool)
    is_ground[called] = is_ground[grown] = is_grown[grown] = True
    spare = np.r_[floor[odds[floor] > _LEAST_SPARE_ODDS], noise]
    spare = spare[~is_ground[spare] & ~is_barred[spare]]

    for remaining in reversed(range(_ROUNDS)):
        rows = lowest(cells, points, is_ground)
        nodes = points.take(rows, axis=0)
        mesh = Mesh(nodes)
        edges = mesh.edges()
        if not remaining:
            break
        is_wrong = _stand_apart(nodes, edges, odds[rows], mesh.on_hull())
        is_wrong |= _is_aloft(nodes, edges, odds[rows])
        ruggedness = _ruggedness(nodes, edges, is_wrong)
        is_added = _lie_on(mesh, nodes, is_wrong, ruggedness, candidates.take(spare))
        if not is_wrong.any() and not is_added.any():
            break
        is_ground[rows[is_wrong]], is_ground[spare[is_added]] = False, True
        spare = spare[~is_added]
    return describe(candidates, cells, rows, edges, is_grown[rows])


def _run_onto(nodes: Array, kinds: Array, odds: Array, is_barred: Array) -> Array:
    """Returns which nodes of other classes the ground runs onto without a wall."""
    groups = np.where(np.isin(kinds, (BUILDING, UNCLASSIFIED)) & ~is_barred, kinds, 0)
    if not groups.any():
        return groups > 0
    edges, is_ground = Mesh(nodes).edges(), kinds == GROUND

    def share_level_with_ground(patches: Patches, smoothness: Smoothness) -> Array:
        is_level = smoothness.holds(patches.rises, patches.lengths)
        return patches.border_share(is_level & is_ground[patches.outer])

    # A part of the border is enough where that joins the patch to much more ground.
    share = share_level_with_ground(Patches(nodes, edges, groups, _PAVED), _PAVED)
    whole = Patches(nodes, edges, is_ground | (groups == BUILDING), _PAVED)
    is_grown = (share > 0.6) | ((share > 0.15) & (whole.mean(is_ground) > 0.4))
    is_ground = is_ground | is_grown
    # A building has walls, and a mound has none. A rampart has a wall on one side. Even a doubtful
    # one must meet the ground along more than a quarter of its border, as a house on a hill does.
    mounds = Patches(nodes, edges, (groups == BUILDING) & ~is_grown, _STEEP)
    is_doubtful = mounds.mean(odds.clip(-12, 12)) > _DOUBTFUL_BUILDING_ODDS
    is_mound = share_level_with_ground(mounds, _STEEP) > np.where(is_doubtful, 0.3, 0.45)
    return is_grown | (is_mound & (mounds.sizes >= _SMALLEST_MOUND))


def _stand_apart(nodes: Array, edges: Array, odds: Array, on_hull: Array) -> Array:
    """Returns which nodes are in a patch that floats over its surroundings, or in a narrow pit."""
    patches = Patches(nodes, edges, np.ones(len(nodes)), _NATURAL)
    sizes, rises, lengths = patches.sizes, patches.rises, patches.lengths
    weights = 1 / (1 + lengths / 5)
    # The surer the network is, and the more the land around varies, the steeper a summit may be.
    sureness = patches.mean(odds.clip(-1, 8))
    spread = patches.border_share(rises**2, weights) - patches.border_share(rises, weights) ** 2
    allowed = 0.1 * sureness.clip(0)[patches.inner] * np.minimum(lengths, 5)
    falls = -rises > 0.5 + allowed + 0.8 * np.sqrt(spread.clip(0))[patches.inner]
    floats = (patches.border_share(falls, weights) > 0.8) & (sizes < _LARGEST_FLOATING_PATCH)
    is_doubtful = (sureness < _SURE_ODDS) & (sizes < _LARGEST_DOUBTFUL_PATCH)
    floats |= (patches.border_share(falls & (rises < -2.5), weights) > 0.8) & is_doubtful
    # Any patch floats if it has a sheer drop to a larger one on all sides.
    is_firm = sizes[patches.outer] >= np.maximum(sizes[patches.inner], 30)
    is_sheer = is_firm & (-rises > 3 + lengths)
    floats |= (patches.border_share(is_sheer, weights) > 0.8) & (patches.total(on_hull) == 0)
    climbs = is_firm & (rises > 1.5 + lengths / 2)
    sinks = (patches.border_share(climbs, weights) > 0.8) & (sizes <= _LARGEST_PIT)
    return (floats | sinks) & np.isfinite(odds)


def _is_aloft(nodes: Array, edges: Array, odds: Array) -> Array:
    """Returns which nodes are in a doubtful clump far above the rest, such as a cloud."""
    clumps = Patches(nodes, edges, np.ones(len(nodes)), _RUGGED)
    sizes = clumps.sizes
    is_larger = sizes[clumps.outer] > sizes[clumps.inner]
    is_above = clumps.border_share(clumps.rises < -_ALOFT, is_larger) > 0.8
    is_doubtful = (clumps.mean(odds.clip(-1, 8)) < _SURE_ODDS) & (sizes < _LARGEST_DOUBTFUL_PATCH)
    return is_above & is_doubtful & np.isfinite(odds)


@kernel
def _ruggedness(nodes: Array, edges: Array, is_wrong: Array) -> Array:
    """Returns the mean slope of each node's edges, apart from those that have a wrong node.

    The shortest edges are damped, for their noise.
    """
    slopes, counts = np.zeros(len(nodes)), np.zeros(len(nodes), np.int32)
    for edge in range(len(edges)):
        a, b = edges[edge, 0], edges[edge, 1]
        if not is_wrong[a] and not is_wrong[b]:
            x, y = nodes[a, 0] - nodes[b, 0], nodes[a, 1] - nodes[b, 1]
            slope = abs(nodes[a, 2] - nodes[b, 2]) / np.sqrt(x * x + y * y + 1)
            for node in (a, b):
                slopes[node], counts[node] = slopes[node] + slope, counts[node] + 1
    for node in range(len(nodes)):
        slopes[node] /= max(counts[node], 1)
    return slopes


def _lie_on(mesh: Mesh, nodes: Array, is_wrong: Array, ruggedness: Array, spare: Array) -> Array:
    """Returns which spare candidates are ground after all, because they lie near enough to it.

    A candidate in a triangle that has a wrong node is judged in the next round.
    """
    triangles = mesh.locate(spare["point"])
    is_usable = ~np.r_[is_wrong, np.ones(4, bool)][triangles].any(axis=1)
    spare, triangles = spare.compress(is_usable), triangles[is_usable]
    points = np.ascontiguousarray(spare["point"])
    heights = points[:, 2] - mesh.interpolate(nodes[:, 2:], points)[:, 0]
    gaps = np.linalg.norm(nodes[triangles, :2] - points[:, None, :2], axis=2).min(axis=1)
    # Noise joins only where it fills a gap.
    fills = (gaps > 1) & (heights < 0.25) & (heights > -0.25 - np.minimum(gaps - 1, 8) / 2)
    # In rugged land, a triangle that spans a gap may cut through a ridge. So a point may lie
    # higher over it, the wider the gap and the better the point's odds are.
    trust = ((spare["odds"] - _LEAST_SPARE_ODDS) / 0.8).clip(0, 1)
    highest = trust * np.minimum(gaps, 8) * (0.1 + 2.7 * ruggedness[triangles].mean(axis=1))
    is_near = (heights < highest) & (heights > -0.5 - gaps)
    is_usable[is_usable] = np.where(spare["kind"] == LOW_NOISE, fills, is_near)
    return is_usable
