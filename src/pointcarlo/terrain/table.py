"""Records with a place, kept so that those in a box can be fetched without the rest."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import product

import numpy as np

from pointcarlo.kernels.cpu import Array, run
from pointcarlo.survey.cells import find_cells, in_box
from pointcarlo.survey.disk_array import DiskArray
from pointcarlo.threads import Crew, allowed_cores, share_of_cores

_SIDE = 64.0


class Table:
    """A table of records, whose field "point" starts with x and y. Threads may share it.

    All but a small table lies in a temporary file, so memory does not grow with the survey.
    """

    def __init__(self, dtype: np.typing.DTypeLike) -> None:
        self._records = DiskArray(dtype)
        self._spans: dict[tuple[int, ...], list[tuple[int, int]]] = defaultdict(list)
        self._lock = threading.Lock()
        self.dtype = self._records.dtype

    def __len__(self) -> int:
        return self._records.length

    def add(self, records: Array) -> None:
        if not len(records):
            return
        cells = find_cells(records["point"], _SIDE)
        order, starts = cells.members()
        starts = (starts + self._records.write(records.take(order))).tolist()
        with self._lock:
            for number, place in enumerate(cells.places.tolist()):
                self._spans[tuple(place)].append((starts[number], starts[number + 1]))

    def within(self, lower: Array, upper: Array) -> Array:
        """Returns the records from `lower` up to, but not on, `upper` in plan."""
        first, stop = np.floor(lower / _SIDE).astype(int), np.ceil(upper / _SIDE).astype(int)
        if np.prod(stop - first, dtype=float) <= len(self._spans) + 1024:
            records = self._read(product(*map(range, first, stop)))
        else:  # a stray point can make a box enormous
            places = np.array(list(self._spans)).reshape(-1, 2)
            records = self._read(map(tuple, places[in_box(places, first, stop)].tolist()))
        if (first * _SIDE == lower).all() and (stop * _SIDE == upper).all():
            return records
        return records.compress(in_box(records["point"], lower, upper))

    def tiles(self, side: float) -> Array:
        """Returns the lower corners [T, 2] of the occupied tiles. `side` is a multiple of 64 m."""
        places = np.array(list(self._spans), np.float64).reshape(-1, 2)
        return find_cells(places, side / _SIDE).places * side

    def around(self, points: Array, margin: float = 0.0) -> Array:
        """Returns the records within `margin` of the points, up to 64 m, and some more."""
        places = find_cells(points, _SIDE).places
        if margin:
            steps = np.array([*product((-1, 0, 1), repeat=2)])
            places = np.unique((places[:, None] + steps).reshape(-1, 2), axis=0)
        return self._read(map(tuple, places.tolist()))

    def map(
        self, solve: Callable[[Array], Array], side: float, margin: float, into: "Table"
    ) -> "Table":
        """Solves each tile with its margin, side by side, and adds the results within the tile.

        The tiles are fixed to the origin, so a result depends on the records within a bounded
        distance, and not on how they were cut into parts.
        """
        corners = self.tiles(side)

        def solve_tile(tile: int, _: int) -> None:
            lower, upper = corners[tile], corners[tile] + side
            found = solve(self.within(lower - margin, upper + margin))
            into.add(found.compress(in_box(found["point"], lower, upper)))

        run(Crew(share_of_cores() or allowed_cores()).member(solve_tile), range(len(corners) + 1))
        return into

    def _read(self, places: Iterable[tuple[int, ...]]) -> Array:
        spans = [span for place in places for span in self._spans.get(place, ())]
        return self._records.read(np.array(spans, np.int64).reshape(-1, 2))
