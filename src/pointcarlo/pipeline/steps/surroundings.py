"""How the steps after the network look into adjacent files."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from pointcarlo.survey.disk_array import pageable

if TYPE_CHECKING:
    from pointcarlo.survey.site import Site
    from pointcarlo.survey.store import StoredScene
    from pointcarlo.terrain.table import Table

FAR = 256.0
"""In metres. Adjacent files are looked at this far, though the network labels only a strip."""
_PART_POINTS = 1 << 20
_EVERYWHERE = np.array([[-1, -1], [1, 1]]) * (1 << 30)


def cells_near(cells: np.ndarray, other: StoredScene, rings: float | np.ndarray = 1) -> np.ndarray:
    """Returns which of the other file's occupied cells lie within so many rings of the cells."""
    from scipy.spatial import KDTree

    places = other.cell_counts()[0]
    is_near, rings = np.zeros(len(places), bool), np.broadcast_to(np.ceil(rings), len(cells))
    for count in np.unique(rings):
        tree = KDTree(cells[rings == count])
        is_near |= tree.query(places, p=np.inf, distance_upper_bound=count + 0.5)[0] <= count
    return is_near


class FarView:
    """Summaries of adjacent files' points without labels. Each file is summarised once."""

    def __init__(
        self, summarize: Callable[[np.ndarray], np.ndarray], hidden: Sequence[int]
    ) -> None:
        self._summarize, self._hidden = summarize, hidden
        self._tables: WeakKeyDictionary[StoredScene, Table] = WeakKeyDictionary()

    def add_to(self, table: Table, site: Site) -> None:
        """Adds the records within `FAR` of the site's own points."""
        from pointcarlo.terrain.table import Table

        lower, upper = site.own.box()
        for scene in site.around if len(site.own) else ():
            if scene not in self._tables:
                summary = Table(table.dtype)
                for part in scene.read_in_parts(_EVERYWHERE, None, _PART_POINTS, pageable):
                    summary.add(
                        self._summarize(part["point"][~np.isin(part["label"], self._hidden)])
                    )
                self._tables[scene] = summary
            table.add(self._tables[scene].within(lower - FAR, upper + FAR))
