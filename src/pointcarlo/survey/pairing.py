"""Pairing the points of two files by their coordinates, a block at a time."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from pointcarlo.catalogue.entry import Entry
from pointcarlo.catalogue.source import Source
from pointcarlo.io.formats.las.source import open_las
from pointcarlo.io.registry import LAS, format_of
from pointcarlo.survey.reader import Chunk, Reading, SceneReader
from pointcarlo.survey.store import SortedPart, Store, StoredScene
from pointcarlo.survey.tiles import cut_into_tiles

_BLOCK_POINTS = 2_000_000
_CELLS_A_SIDE, _LEAST_CELL_STEPS = 32, 16.0
_MOST_DECIMALS = 9
_SAMPLE = 100_000
# Text with no more digits than this may merely have left out its zeros.
_COARSEST_GUESS = 0.1
# In steps. A copy was rounded, or else cut off or rounded twice.
_REACHES = (0.501, 1.001)
_HALFWAY = 0.499
_MOST_CANDIDATES = 8


class _Lattice(NamedTuple):
    """The places that a file can hold, along each axis."""

    origin: np.ndarray
    step: np.ndarray
    width: float
    """The width in plan of most of a sample of its points."""


class Pairs:
    """Coordinates are compared as the files hold them, whatever their coordinate systems say.

    Both files are rounded to the coarser one's places, and points at one place pair in file
    order. Points halfway between two places, and those left over, are matched within one step.
    """

    def __init__(self, entries: tuple[Entry, Entry], readings: tuple[Reading, Reading]) -> None:
        loaded = [
            entry if format_of(entry.path) is LAS else entry.holding(entry.read(reading.columns))
            for entry, reading in zip(entries, readings, strict=True)
        ]
        first, second = map(_lattice, loaded)
        step = np.maximum(first.step, second.step)
        origin = np.where(first.step >= second.step, first.origin, second.origin)
        width = max(first.width, second.width) / step[:2].min()
        self._cell = max(np.ceil(width / _CELLS_A_SIDE), _LEAST_CELL_STEPS)

        def stored(reader: SceneReader) -> StoredScene:
            def add(chunk: Chunk) -> list[SortedPart]:
                places = (exact := (chunk.points - origin) / step).round()
                return store.add(chunk._replace(points=places, values=exact - places))

            store = Store(3, self._cell)
            return StoredScene(store, [run for part in reader.map(add) for run in part])

        self.readers = [
            SceneReader(entry, replace(reading, in_metres=False, keeps_withheld=True))
            for entry, reading in zip(loaded, readings, strict=True)
        ]
        self._scenes = [stored(reader) for reader in self.readers]
        self.paired = 0
        self.unpaired = np.array([len(scene) for scene in self._scenes])
        """The number of each file's points that have not been paired so far."""

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields the labels of both sides of the pairs."""
        places, counts = map(
            np.concatenate, zip(*(s.cell_counts() for s in self._scenes), strict=True)
        )
        cells, weights = torch.from_numpy(places).double(), torch.from_numpy(counts)
        waiting = [scene.store.records.view()[:0].copy() for scene in self._scenes]
        for rows, inner in cut_into_tiles(cells, max_points=_BLOCK_POINTS, weights=weights):
            block = torch.stack(cells[rows[inner]].aminmax(dim=0)).long().numpy()
            sides = [scene.read(block) for scene in self._scenes]
            # A point halfway may have gone to either place, so only piles are then beyond doubt.
            has_doubt = any((np.abs(side["values"]) > _HALFWAY).any() for side in sides)
            yield self._take(sides, _at_one_place(sides, _MOST_CANDIDATES if has_doubt else 1))
            for reach in _REACHES:
                yield self._take(sides, _within(sides, reach))
            lower, upper = (block + np.array([[0], [1]])) * self._cell
            for number, side in enumerate(sides):  # a partner may lie in the next block
                at_edge = (
                    (side["point"][:, :2] < lower + 1) | (side["point"][:, :2] >= upper - 1)
                ).any(1)
                waiting[number] = np.concatenate([waiting[number], side[at_edge]])
        for reach in _REACHES:
            yield self._take(waiting, _within(waiting, reach))

    def _take(
        self, sides: list[np.ndarray], rows: tuple[np.ndarray, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Removes the pairs from `sides`."""
        labels = sides[0]["label"][rows[0]], sides[1]["label"][rows[1]]
        sides[:] = map(np.delete, sides, rows)
        self.unpaired -= len(rows[0])
        self.paired += len(rows[0])
        return labels


def _at_one_place(sides: list[np.ndarray], fewest: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns rows that pair the k-th point of a place in one file with the k-th in the other.

    Only places count at which both files have at least the `fewest` points.
    """
    first, second = sides
    points = np.r_[first["point"], second["point"]]
    rows = np.r_[first["row"], second["row"].astype(np.int64) + 2**32]
    order = np.lexsort([rows, *points.T])
    begins = np.r_[True, np.diff(points[order], axis=0).any(axis=1)]
    place, starts = begins.cumsum() - 1, np.flatnonzero(begins)
    is_first = order < len(first)
    firsts, sizes = np.bincount(place, is_first).astype(int), np.bincount(place)
    here = np.flatnonzero(is_first & (np.minimum(firsts, sizes - firsts) >= fewest)[place])
    there = here + firsts[place[here]]
    has_partner = there < (starts + sizes)[place[here]]
    return order[here[has_partner]], order[there[has_partner]] - len(first)


def _within(sides: list[np.ndarray], reach: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows of as many pairs as possible. Candidates are tried in file order."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_bipartite_matching
    from scipy.spatial import KDTree

    orders = [side["row"].argsort() for side in sides]
    ours, theirs = (
        (side["point"] + side["values"])[order] for side, order in zip(sides, orders, strict=True)
    )
    tree = KDTree(theirs, balanced_tree=False)
    near = tree.query(ours, _MOST_CANDIDATES, p=np.inf, distance_upper_bound=reach)[1]
    near.sort()
    is_found = near < len(theirs)
    splits = np.r_[0, is_found.sum(axis=1).cumsum()]
    links = csr_array(
        (np.ones(splits[-1], bool), near[is_found].astype(np.int32), splits.astype(np.int32)),
        shape=(len(ours), len(theirs)),
    )
    partners = maximum_bipartite_matching(links, perm_type="column")
    return orders[0][partners >= 0], orders[1][partners[partners >= 0]]


def _width(points: np.ndarray) -> float:
    """A stray point must not make the cells so large that one holds the whole file."""
    return float(np.ptp(np.percentile(points[:, :2], [10, 90], axis=0), axis=0).max())


def _lattice(entry: Entry) -> _Lattice:
    """LAS states its steps. Elsewhere they are those of float32, or of the last decimal in use."""
    if entry.conventions.read is None:
        scan = next((scan for scan in entry.chunks((), None) if len(scan)), None)
        if scan is None:
            return _Lattice(np.zeros(3), np.full(3, 10.0**-_MOST_DECIMALS), 0)
        with open_las(entry.path) as source:
            return _Lattice(scan.points[0], np.abs(source.scales), _width(scan.points))
    points = Source(entry.read(None)).points()
    if not len(points):
        return _Lattice(np.zeros(3), np.full(3, 10.0**-_MOST_DECIMALS), 0)
    steps = []
    for axis in points[:: len(points) // _SAMPLE + 1].T:
        farthest = np.abs(axis).max()
        fitting = (
            d
            for d in range(_MOST_DECIMALS)
            if np.abs(axis - axis.round(d)).max() <= 4 * np.spacing(farthest)
        )
        step = min(_COARSEST_GUESS, 10.0 ** -next(fitting, _MOST_DECIMALS))
        is_single = (axis == axis.astype(np.float32)).all()
        steps.append(
            max(step, 8 * np.spacing(farthest), np.spacing(np.float32(farthest)) * is_single)
        )
    return _Lattice(points[0], np.array(steps), _width(points))
