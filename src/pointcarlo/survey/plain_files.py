"""Files for a job with no network, whose blocks need neither a margin nor a device."""

import threading
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pointcarlo.catalogue.entry import Entry
from pointcarlo.progress import log_notes
from pointcarlo.survey.cache import SiteCache
from pointcarlo.survey.disk_array import pageable
from pointcarlo.survey.reader import Reading
from pointcarlo.survey.site import Block, Site, Wanted
from pointcarlo.survey.sites import Sites

_BLOCK_POINTS = 1 << 19


class PlainFiles(Sites):
    """Each is read once, alone. Its blocks are strips of the store's columns, or parts of them."""

    def __init__(self, entries: Sequence[Entry], reading: Reading, cell: float) -> None:
        self._cache = SiteCache(entries, reading, cell, {})

    def open(self, file: Path, stopped: threading.Event) -> Site:
        self._cache.stopped = stopped
        site = self._cache.read(file)
        self._cache.clear()
        log_notes(file, site.notes)
        return site

    def blocks(self, site: Site, wanted: Wanted | None, to_device: bool) -> Iterator[Any]:
        places, counts = site.own.cell_counts()
        if not len(counts):
            return
        starts = np.unique(places[:, 0], return_index=True)[1]
        strips = (counts.cumsum() - counts)[starts] // _BLOCK_POINTS
        for strip in np.split(places, starts[1:][np.diff(strips) > 0]):
            cells = np.stack([strip.min(axis=0), strip.max(axis=0)])
            for records in site.own.read_in_parts(cells, None, 2 * _BLOCK_POINTS, pageable):
                yield partial(_block, records)


def _block(records: np.ndarray) -> tuple[Block, None]:
    columns = {"row": records["row"], "file_label": records["label"], "fields": records["values"]}
    return Block(records["point"], columns, len(records)), None
