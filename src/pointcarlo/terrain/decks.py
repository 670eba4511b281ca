"""Follows a bridge's deck into the parts that the network takes for a building.

Over a road or a bank, a deck looks much like a flat roof. It differs from one in that it runs on
without a step from a part that is plainly a bridge.
"""

import numpy as np

from pointcarlo.kernels.cpu import Array
from pointcarlo.survey.cells import find_cells
from pointcarlo.terrain.delaunay import Mesh
from pointcarlo.terrain.nearby import is_within
from pointcarlo.terrain.patches import Patches, Smoothness
from pointcarlo.terrain.table import Table

# Lengths are in metres.
_CELL = 2.0
_TILE, _MARGIN = 512.0, 128.0
_ROADWAY = Smoothness(step=0.2, slope=0.1, run=5, longest=5)
# A deck's parapets and railings are as high as this.
_RAILING = 1.5
# Its piers, arches and approaches lie as far as this from the deck that is found.
_BESIDE = 8.0
_FEWEST_CELLS = 8
_LEAST_SHARE_CALLED = 0.3

PART = np.dtype([("point", "f8", 3), ("points", "f8"), ("called", "f8")])


def summarize(points: Array, is_called: Array) -> Array:
    """Summarises the points that may be on a deck, of which the network calls some a bridge.

    Returns each cell's centre with its lowest height, and its numbers of points.
    """
    return _merge(points, np.ones(len(points)), is_called)


def find_decks(parts: Table) -> Table:
    """Returns the cells of the smooth patches that the network largely calls a bridge."""

    def solve(window: Array) -> Array:
        cells = _merge(window["point"], window["points"], window["called"])
        nodes = np.ascontiguousarray(cells["point"])
        patches = Patches(nodes, Mesh(nodes).edges(), np.ones(len(nodes)), _ROADWAY)
        share = patches.total(cells["called"]) / patches.total(cells["points"])
        return cells.compress((share > _LEAST_SHARE_CALLED) & (patches.sizes >= _FEWEST_CELLS))

    return parts.map(solve, _TILE, _MARGIN, Table(PART))


def on_decks(decks: Table, points: Array) -> Array:
    """Returns which of the points lie on the decks."""
    near = decks.around(points)["point"]
    cells = find_cells(np.concatenate([near, points]), _CELL)
    levels = cells.least(np.r_[near[:, 2], np.full(len(points), np.inf)])
    return np.abs(points[:, 2] - levels[cells.of_point[len(near) :]]) < _RAILING


def far_from_decks(decks: Table, points: Array) -> Array:
    """Returns which of the points are too far from any deck, in plan, to be part of a bridge."""
    near = decks.around(points, margin=_BESIDE)["point"]
    return ~is_within(points * (1, 1, 0), near * (1, 1, 0), _BESIDE)


def _merge(points: Array, counts: Array, called: Array) -> Array:
    cells = find_cells(points, _CELL)
    found = np.empty(len(cells.places), PART)
    found["point"] = np.c_[(cells.places + 0.5) * _CELL, cells.least(points[:, 2])]
    found["points"], found["called"] = cells.sums(counts), cells.sums(called)
    return found
