"""Whether files that overlap show one scene, as flight lines do, or different ones."""

import math
from collections.abc import Iterator

import numpy as np

from pointcarlo.survey.cells import find_cells
from pointcarlo.survey.store import StoredScene, cell_keys

# In metres. Within this, the ground and what stands on it agree.
_TOLERANCE = 0.3
# Files are compared in a few square windows, in which the sparser has about this many points.
_WINDOWS, _WINDOW_POINTS = 12, 4000
# A window is cut into columns, in which the sparser file has about this many points.
_COLUMN_POINTS = 12
_MOST_POINTS = 20_000
_FEWEST_COLUMNS = 10
# In metres. Something stands on the ground where a column is this tall.
_RAISED = 0.75
# Two flights see an object from different sides, and so differ more than two halves of one do.
_VIEW_ALLOWANCE = 1.5
_EDGE_PAIRS = 200
_BESIDE = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])


def show_one_scene(first: StoredScene, second: StoredScene) -> bool:
    """Returns False only where both cover some area, and disagree there.

    The lowest and the highest point of small columns are compared between the files. To allow for
    slopes and foliage, they are also compared between two random halves of one file.
    """
    rng = np.random.default_rng(0)
    found = [_columns(*windows, rng) for windows in _windows(first, second, 0)]
    if not found:
        return True
    heights, is_inner, shares = (np.concatenate(each) for each in zip(*found, strict=True))
    if is_inner.sum() >= _FEWEST_COLUMNS:
        heights = heights[is_inner]
    elif not len(heights) or shares.mean() < 0.5:  # they only meet along an edge
        return True
    lowest, highest = np.moveaxis(heights, 2, 0)
    # Only the columns that agree best count: in a forest, few reach the ground.
    if any(_excess(lowest, share, 1) > _TOLERANCE for share in (0.1, 0.25)):
        return False
    raised = highest[highest.max(axis=1) - lowest.min(axis=1) > _RAISED]
    return len(raised) < _FEWEST_COLUMNS or _excess(raised, 0.25, _VIEW_ALLOWANCE) <= _TOLERANCE


def step_between(first: StoredScene, second: StoredScene) -> float:
    """Returns about how many metres the heights jump from one file to one that lies beside it."""
    from scipy.spatial import KDTree

    pairs = [np.empty((0, 2))]
    for ours, theirs in _windows(first, second, 1):
        distances, nearest = KDTree(theirs[:, :2]).query(ours[:, :2])
        pairs.append(np.c_[distances, np.abs(ours[:, 2] - theirs[nearest, 2])])
    found = np.concatenate(pairs)
    closest = found[found[:, 0].argsort(kind="stable")[:_EDGE_PAIRS], 1]
    return float(np.quantile(closest, 0.25)) if len(closest) else math.inf


def _excess(heights: np.ndarray, share: float, allowance: float) -> float:
    """`heights` [columns, 4] has two halves of the first file, and then two of the second."""
    between = np.quantile(np.abs(heights[:, :2] - heights[:, 2:]), share)
    within = np.quantile(np.abs(heights[:, ::2] - heights[:, 1::2]), share)
    return float(between - allowance * within)


def _windows(
    first: StoredScene, second: StoredScene, ring: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields both files' points round some of the cells in which they lie within `ring` cells."""
    (ours, theirs), counts = zip(first.cell_counts(), second.cell_counts(), strict=True)
    if not (len(ours) and len(theirs)):
        return
    typical = min(np.average(each, weights=each) for each in counts)
    reach = max(ring, round(math.sqrt(_WINDOW_POINTS / typical) / 2 - 0.5))
    keys = cell_keys(theirs, 1)
    shifts = np.mgrid[-ring : ring + 1, -ring : ring + 1].reshape(2, -1).T
    is_shared = np.any([np.isin(cell_keys(ours + shift, 1), keys) for shift in shifts], axis=0)
    shared = ours[is_shared]
    for cell in shared[:: len(shared) // _WINDOWS + 1]:
        cells = cell + np.array([[-reach], [reach]])
        yield first.read(cells)["point"], second.read(cells)["point"]


def _columns(
    ours: np.ndarray, theirs: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Describes the columns of a window that both files have points in.

    Returns:
        The lowest and the highest height [columns, 4, 2] in two halves of each file; whether both
        files also fill the four columns beside each; and the share of the smaller file's columns
        that the other has too, once for each such column.
    """
    sides = [points[rng.permutation(len(points))[:_MOST_POINTS]] for points in (ours, theirs)]
    points = np.concatenate(sides)
    cells = find_cells(points, max(_column_side(each) for each in sides))
    is_theirs = np.arange(len(points)) >= len(sides[0])
    counts = np.stack([cells.sums(~is_theirs), cells.sums(is_theirs)]).astype(np.int64)
    shared = counts.min(axis=0)
    shares = shared[min(counts > 0, key=np.sum)] > 0

    # Each column gets as many points from one file as from the other: more would reach lower.
    order, starts = cells.members()
    ranks = order.argsort() - starts[cells.of_point] - is_theirs * counts[0, cells.of_point]
    halves = np.where(ranks < shared[cells.of_point], 2 * is_theirs + ranks % 2, -1)
    heights = np.empty((len(shared), 4, 2))
    for half in range(4):
        for end, sign in enumerate((1, -1)):
            signed = np.where(halves == half, sign * points[:, 2], np.inf)
            heights[:, half, end] = sign * cells.least(signed)

    keys, steps = cell_keys(cells.places, 1), cell_keys(_BESIDE, 1)
    is_inner = np.isin(keys[:, None] + steps, keys[shared > 0]).min(axis=1)
    return heights[shared >= 2], is_inner[shared >= 2], shares


def _column_side(points: np.ndarray) -> float:
    """Returns a side at which a typical column holds enough points, however they are spread."""
    side = float(np.ptp(points[:, :2], axis=0).max()) or 1.0
    for _ in range(3):
        counts = np.bincount(find_cells(points, side).of_point)
        side *= math.sqrt(_COLUMN_POINTS / np.median(counts.repeat(counts)))
    return max(side, 1e-3)
