"""How the steps after the network look into adjacent files."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

if TYPE_CHECKING:
    from pointcarlo.survey.site import Site
    from pointcarlo.survey.store import StoredScene
    from pointcarlo.terrain.table import Table

FAR = 256.0
"""In metres. Adjacent files are looked at this far, though the network labels only a strip."""


def cells_near(cells: np.ndarray, places: np.ndarray, rings: float | np.ndarray = 1) -> np.ndarray:
    """Returns which of the sorted `places` lie within so many rings of one of the cells."""
    from pointcarlo.survey.store import keys_of

    rings = np.broadcast_to(np.ceil(rings), len(cells)).astype(np.int64)
    keys, middles = keys_of(places), keys_of(cells)
    # In each column, a cell reaches a run of the places. This counts the runs that begin and end.
    changes = np.zeros(len(keys) + 1, np.int64)
    for step in range(rings.max(initial=-1) + 1):
        middles, rings = middles[rings >= step], rings[rings >= step]
        for offset in keys_of(np.array([[-step, 0], [step, 0]])):
            np.add.at(changes, keys.searchsorted(middles + offset - rings), 1)
            np.add.at(changes, keys.searchsorted(middles + offset + rings, "right"), -1)
    return changes[:-1].cumsum() > 0


class FarView:
    """Summaries of adjacent files' points without labels. Each file is summarised once."""

    def __init__(
        self, summarize: Callable[[np.ndarray], np.ndarray], hidden: Sequence[int]
    ) -> None:
        self._summarize, self._hidden = summarize, hidden
        self._tables: WeakKeyDictionary[StoredScene, Table] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def add_to(self, table: Table, site: Site) -> None:
        """Adds the records within `FAR` of the site's own points."""
        lower, upper = site.own.box()
        for scene in site.around if len(site.own) else ():
            table.add(self._summary_of(scene, table.dtype).within(lower - FAR, upper + FAR))

    def _summary_of(self, scene: StoredScene, dtype: np.dtype) -> Table:
        from pointcarlo.terrain.table import Table

        with self._lock:
            if scene not in self._tables:
                summary = Table(dtype)
                for records in scene.map(self._summarize_part):
                    summary.add(records)
                self._tables[scene] = summary
            return self._tables[scene]

    def _summarize_part(self, records: np.ndarray) -> np.ndarray:
        from pointcarlo.survey.packing import unpack

        points, labels, _ = unpack(records)
        is_hidden = np.isin(labels, self._hidden)
        return self._summarize(points.compress(~is_hidden, axis=0) if is_hidden.any() else points)
