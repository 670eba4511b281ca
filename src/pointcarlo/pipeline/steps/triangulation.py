"""Heights above the ground, from a triangulation of its points, a block at a time."""

import math
from contextlib import suppress

import numpy as np

from pointcarlo.survey.reader import Chunk
from pointcarlo.survey.store import SortedPart, Store, StoredScene, cell_keys

# In metres. A point with no ground this near in plan has no height.
REACH = 60.0
# The ground is averaged into nodes this far apart, or less where it is rough: in the largest of
# these cells within which it rises by no more than is given. Both are shares of that spacing.
_NODE_SPACING = 1.0
_NODE_CELLS = ((1, 0.2), (1 / 2, 0.4), (1 / 16, math.inf))
# Beyond the cells next to a block, the ground only serves to span large buildings.
_FAR_NODE_SPACINGS = 4


class Ground:
    """The ground in and around one stored file."""

    def __init__(self, scene: StoredScene, spacing: float) -> None:
        self._scene, self._store = scene, Store(0, scene.store.cell)
        self._runs: list[SortedPart] = []
        self._nodes = StoredScene(self._store, self._runs)
        self._side = min(_NODE_SPACING, 2 * spacing)
        self._rings = math.ceil(REACH / self._store.cell)

    def add(self, points: np.ndarray) -> None:
        if not len(points):
            return
        parts = []
        for share, most_rise in _NODE_CELLS:
            is_rough = _rises(points, share * self._side) > most_rise * self._side
            parts.append(_means(points[~is_rough], share * self._side))
            points = points[is_rough]
        nodes = np.concatenate(parts)
        nothing = np.zeros(len(nodes), np.int32)
        self._runs += self._store.add(Chunk(nodes, np.empty((len(nodes), 0)), nothing, nothing))

    def wanted_from(self, other: StoredScene) -> np.ndarray:
        """Which of an adjacent file's occupied cells matter, once the file's own ground is added.

        Those beside the file do, and those in reach of a cell of it that has no ground.
        """
        from scipy.spatial import KDTree

        own, cells = self._scene.cell_counts()[0], other.cell_counts()[0]
        bare = own[~np.isin(cell_keys(own, 1), cell_keys(self._nodes.cell_counts()[0], 1))]
        beside, to_bare = (KDTree(each).query(cells, p=np.inf)[0] for each in (own, bare))
        return (beside <= 1) | (to_bare <= self._rings)

    def heights(self, points: np.ndarray) -> np.ndarray:
        """Returns the heights of one block's points."""
        block = np.floor([f(points[:, :2], axis=0) / self._store.cell for f in (np.min, np.max)])
        near, far = (block.astype(int) + np.array([[-n], [n]]) for n in (1, 2 * self._rings + 1))
        distant = _means(self._nodes.read(far, hole=near)["point"], _FAR_NODE_SPACINGS * self._side)
        nodes = np.r_[self._nodes.read(near)["point"], distant]
        return (points[:, 2] - _surface(nodes, points[:, :2])).astype(np.float32)


def _rises(points: np.ndarray, side: float) -> np.ndarray:
    """For each point, the range of the heights in its cell."""
    keys, cells = np.unique(cell_keys(points, side), return_inverse=True)
    lowest, highest = np.full((2, len(keys)), [[np.inf], [-np.inf]])
    np.minimum.at(lowest, cells, points[:, 2])
    np.maximum.at(highest, cells, points[:, 2])
    return (highest - lowest)[cells]


def _means(points: np.ndarray, side: float) -> np.ndarray:
    _, cells, counts = np.unique(cell_keys(points, side), return_inverse=True, return_counts=True)
    return np.stack([np.bincount(cells, axis) / counts for axis in points.T], axis=1)


def _surface(nodes: np.ndarray, plan: np.ndarray) -> np.ndarray:
    """Linear within the nodes' triangles, the nearest node's outside them, and NaN out of reach."""
    from scipy.interpolate import LinearNDInterpolator
    from scipy.spatial import Delaunay, KDTree, QhullError

    levels, doubtful = np.full(len(plan), np.nan), np.ones(len(plan), bool)
    if not len(nodes):
        return levels
    # Qhull loses its precision far from the origin.
    corners, plan = nodes[:, :2] - plan[0], plan - plan[0]
    # A search walks on from the last point's triangle, so it is quick when they follow each other.
    order = cell_keys(plan, 2.0).argsort()
    with suppress(QhullError):  # too few nodes, or all in a line
        mesh = Delaunay(corners)
        is_wide = np.ptp(corners[mesh.simplices], axis=1).sum(axis=1) > REACH
        near_gap = np.zeros(len(nodes))
        near_gap[mesh.simplices[is_wide]] = 1
        found = LinearNDInterpolator(mesh, np.c_[nodes[:, 2], near_gap])(plan[order])
        levels[order], doubtful[order] = found[:, 0], ~(found[:, 1] < 0.99)
    distances, nearest = KDTree(corners).query(plan[doubtful])
    guess = np.where(np.isnan(levels[doubtful]), nodes[nearest, 2], levels[doubtful])
    levels[doubtful] = np.where(distances <= REACH, guess, np.nan)
    return levels
