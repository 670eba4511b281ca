"""Finds water, which is bare and level, lies at the bottom of its surroundings and loses echoes.

Each calm patch of cells is flooded to its own level. It is water if the flood stays in, meets a
shore, and has far fewer echoes than that shore, or is called water by the network. Far from any
shore, only the network can tell.
"""

import numpy as np

from pointcarlo.classes import GROUND, LOW_NOISE, WATER
from pointcarlo.ops.runtime.cpu import Array, kernel
from pointcarlo.survey.cells import find_cells, sort_by_key
from pointcarlo.terrain.delaunay import Mesh
from pointcarlo.terrain.patches import Patches, Smoothness
from pointcarlo.terrain.table import Table

# Lengths are in metres.
CELL = 4.0
_TILE, _MARGIN = 1024.0, 192.0
_CALM = Smoothness(step=0.08, slope=0.01, run=8, longest=40)
_FEWEST_CELLS = 12
# How far the lower cells of a pond, and of open water from a hectare up, may lie under the middle.
_RIPPLES, _WAVES, _OPEN_WATER_CELLS = 0.07, 0.4, 625
# The shore is this many cells deep, and somewhere it rises by this much.
_SHORE_CELLS, _SHORE_RISE = 5, 0.3

_COUNTS = ("points", "ground", "water", "z", "squares")
SUMS = np.dtype([("point", "f8", 2), *((name, "f8") for name in _COUNTS), ("is_guess", "i8")])
BAND = np.dtype([("point", "f8", 2), ("bottom", "f8"), ("top", "f8"), ("is_edge", "i8")])


def summarize(points: Array, labels: Array) -> Array:
    """Returns each cell's centre, its numbers of points, and the sums of its ground's z and z².

    Points with the label 0 are left out.
    """
    cells = find_cells(points, CELL)
    found = np.zeros(len(cells.places), SUMS)
    found["point"] = (cells.places + 0.5) * CELL
    _add_up(
        cells.of_point,
        np.require(points, "f8", ["C", "W"]),
        labels.clip(0, 255).astype("u1"),
        found,
    )
    return found.compress(found["points"] > 0)


def unlabelled(points: Array) -> Array:
    """Returns the sums of points that the network has not seen. They all count as ground."""
    found = summarize(points, np.full(len(points), GROUND, np.uint8))
    found["is_guess"] = True
    return found


def find_water(sums: Table) -> Table:
    """Returns the cells that have water, each with the band of heights in which it lies."""
    return sums.map(_solve, _TILE, _MARGIN, Table(BAND))


def in_water(bands: Table, points: Array, is_called: Array) -> Array:
    """Returns which points lie in the band of their cell.

    At an edge, they must be called water too.
    """
    if not len(bands) or not len(points):
        return np.zeros(len(points), bool)
    near = bands.around(points)
    cells = find_cells(np.concatenate([near["point"], points[:, :2]]), CELL)
    limits = np.full((len(cells.places), 3), np.nan)
    limits[cells.of_point[: len(near)]] = np.c_[near["bottom"], near["top"], near["is_edge"]]
    bottom, top, is_edge = limits.take(cells.of_point[len(near) :], axis=0).T
    return (points[:, 2] >= bottom) & (points[:, 2] <= top) & (is_called | (is_edge == 0))


def _solve(parts: Array) -> Array:
    land = _Land(parts)
    found = np.zeros(len(land.nodes), BAND)
    found["point"], found["top"] = land.nodes[:, :2], np.nan
    for seeds in land.calm_patches():
        if body := land.flood(seeds):
            cells, edge, bottom, top = body
            edge = edge[np.isnan(found["top"][edge])]
            for rows, is_edge in ((edge, True), (cells, False)):
                found["bottom"][rows], found["top"][rows] = bottom, top
                found["is_edge"][rows] = is_edge
    return found.compress(~np.isnan(found["top"]))


class _Land:
    """The cells of one window, joined by the edges of their triangulation."""

    def __init__(self, parts: Array) -> None:
        cells, is_known = find_cells(parts["point"], CELL), parts["is_guess"] == 0
        counts = is_known | (cells.sums(is_known) == 0)[cells.of_point]
        self._counts, ground, votes, z, squares = (cells.sums(parts[n] * counts) for n in _COUNTS)
        with np.errstate(invalid="ignore"):  # a cell without ground has no height
            self._z, self._votes = z / ground, votes / ground
            self._scatter = np.sqrt((squares / ground - self._z**2).clip(0))
        self.nodes = np.c_[(cells.places + 0.5) * CELL, self._z]
        mesh = Mesh(self.nodes)
        edges = mesh.edges()
        east, north = (axis[edges[:, 0]] - axis[edges[:, 1]] for axis in cells.places.T)
        self._edges = edges.compress(east**2 + north**2 < (_CALM.longest / CELL) ** 2, axis=0)
        order, starts = sort_by_key(self._edges.ravel(), mesh.count)
        self._graph = self._edges.ravel()[order ^ 1], starts
        self._is_bare, self._is_whole = ground > 0.9 * self._counts, ~mesh.on_hull()
        self._is_flooded = np.zeros(mesh.count, bool)

    def calm_patches(self) -> list[Array]:
        """Returns the cells of each bare and level patch, with the largest patch first."""
        patches = Patches(self.nodes, self._edges, self._is_bare & (self._scatter < 0.25), _CALM)
        members, starts = sort_by_key(patches.of_node, len(self.nodes))
        large = np.flatnonzero(np.diff(starts) >= _FEWEST_CELLS)
        return sorted((members[starts[n] : starts[n + 1]] for n in large), key=len, reverse=True)

    def flood(self, seeds: Array) -> tuple[Array, Array, float, float] | None:
        """Floods the land to a patch's level, and returns None if the result is not water.

        Otherwise it returns the water's cells, those along its edge, and the lowest and the highest
        height of its points.
        """
        z = self._z
        low, level = np.sort(z[seeds])[[len(seeds) // 10, len(seeds) // 2]]
        openness = min(len(seeds) / _OPEN_WATER_CELLS, 1)
        waviness = max(openness**2, self._votes[seeds].mean() ** 2 / 2)
        if level - low > _RIPPLES + (_WAVES - _RIPPLES) * waviness:
            return None
        if self._is_flooded[seeds].mean() > 0.5:
            return None
        swell = 0.06 + level - low
        seeds = seeds[np.abs(z[seeds] - level) < swell]
        cells, rings = self._spread(seeds, level - 2 * swell - 0.1, level + swell, _SHORE_CELLS)
        body, shore, beside = cells[rings == 0], cells[rings > 0], cells[rings == 1]
        self._is_flooded[body] = True
        leaks = (z[beside] < level).sum() > 0.1 * (len(beside) + 4 * np.sqrt(len(body)))
        has_shore = (z[shore] > level + _SHORE_RISE).sum() > 0.2 * np.isfinite(z[shore]).sum()
        votes = self._votes[body].mean()
        is_offshore = openness == 1 and votes > 0.7 and self._is_bare[cells].mean() > 0.95
        if leaks or not (has_shore or is_offshore):
            return None
        on_land = self._counts[shore[self._is_bare[shore]]]
        # Plants give several echoes to a pulse.
        usual = np.median(on_land) if len(on_land) >= 8 else np.median(self._counts[cells]) / 2
        counts = self._counts[body[self._is_bare[body] & self._is_whole[body]]]
        is_still = np.std(z[body]) < 0.025 + 1.5 * np.median(self._scatter[body])
        is_called = votes > (0.5 if openness == 1 else 0.85)
        if not is_called and not _loses_echoes(counts, usual, is_still):
            return None
        # The crests of waves are water, but a beach that is as high joins the shore. The cells
        # along the waterline count only if they lose echoes too.
        crest = level + max(0.05, swell / 3)
        dry, rings = self._spread(beside[z[beside] > level], crest, level + swell, 1)
        is_wet = (rings == 1) & (self._counts[dry] < 0.6 * usual)
        noise = 0.03 + 2 * np.median(self._scatter[seeds])
        edge = np.r_[dry, beside]
        return (
            np.setdiff1d(body, dry[~is_wet]),
            edge,
            level - 3 * swell - noise,
            level + swell + noise,
        )

    def _spread(self, seeds: Array, bottom: float, top: float, steps: int) -> tuple[Array, Array]:
        return _spread(*self._graph, self._z, seeds, bottom, top, steps)


def _loses_echoes(counts: Array, usual: float, is_still: bool) -> bool:
    """Returns whether the water's cells have far fewer points than is usual on its shore."""
    if len(counts) < _FEWEST_CELLS / 2:
        return False
    # Chance matters more in a small pond, and in a sparse survey. A field has half the echoes of
    # its surroundings where flight lines overlap there, so the water must also be still.
    expected = (0.75 - 1.2 / np.sqrt(len(counts))) * usual - 0.3 * np.sqrt(usual) - 0.5
    if counts.mean() < (expected if is_still else expected / 4):
        return True
    # Open water mirrors the pulses away, except those from straight above.
    few, many = np.quantile(counts, [0.1, 0.75])
    return bool(len(counts) >= _OPEN_WATER_CELLS and few + np.sqrt(few) < many / 4)


@kernel
def _add_up(cells: Array, points: Array, labels: Array, sums: Array) -> None:
    for point in range(len(points)):
        cell, label, z = sums[cells[point]], labels[point], points[point, 2]
        if label and label != LOW_NOISE:
            cell["points"] += 1
        if label in (GROUND, WATER):
            cell["ground"] += 1
            cell["water"] += label == WATER
            cell["z"] += z
            cell["squares"] += z * z


@kernel
def _spread(
    neighbours: Array, starts: Array, z: Array, seeds: Array, bottom: float, top: float, steps: int
) -> tuple[Array, Array]:
    """Spreads from the seeds within a band of heights, and then `steps` nodes farther.

    Returns the nodes that it reaches, and how many steps out each is.
    """
    rings = np.zeros(len(starts) - 1, np.int8)
    found, count = np.empty(len(rings), np.int64), 0
    for seed in seeds:
        rings[seed], found[count], count = 1, seed, count + 1
    for is_flooding in (True, False):
        head = 0
        while head < count:
            node, head = found[head], head + 1
            for other in neighbours[starts[node] : starts[node + 1]]:
                is_reached = bottom < z[other] < top if is_flooding else rings[node] <= steps
                if is_reached and not rings[other]:
                    rings[other] = 1 if is_flooding else rings[node] + 1
                    found[count], count = other, count + 1
    return found[:count], rings[found[:count]] - 1
