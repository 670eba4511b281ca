"""A survey: files that lend each other a margin, and the stores of those read lately."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pointcarlo._progress import log_notes
from pointcarlo._records import stamp
from pointcarlo.checkpoint.config import SceneSetup
from pointcarlo.datasets.entry import Entry
from pointcarlo.io import FileError
from pointcarlo.scenes.reader import Reading, Scale, SceneReader
from pointcarlo.scenes.spacing import check_unit
from pointcarlo.scenes.store import Store, StoredScene

# Files that were read for one neighbour stay in the temporary folder for the next, up to these.
_SPARE_STORES, _SPARE_BYTES = 64, 4 << 30


class Site(NamedTuple):
    """A file that has been read, and the files around it. A cell is at least a margin wide."""

    file: SceneReader
    own: StoredScene
    around: Sequence[StoredScene] = ()


class Survey:
    """Files within `reach` metres of each other are adjacent, unless they are to be `separate`."""

    def __init__(
        self,
        entries: Sequence[Entry],
        reading: Reading,
        setup: SceneSetup,
        reach: float,
        *,
        separate: bool,
    ) -> None:
        self._entries = {entry.path: entry for entry in entries}
        self._reading, self._setup, self._reach = reading, setup, reach
        self._sites: dict[tuple[object, ...], Site] = {}
        self._numbers: dict[Path, int] = {}
        boxes: list[np.ndarray] = []
        systems: list[int] = []
        known: list[object] = [None]
        for entry in () if separate or len(entries) == 1 else entries:
            try:
                if entry.layout.indoors or not len(corners := entry.corners(reading.columns)):
                    continue
                boxes.append(corners.points[:, :2] * reading.unit_lengths(corners)[:2])
            except (ValueError, OSError, ImportError):  # it is named when its own turn comes
                continue
            if corners.crs not in known:  # equivalent systems are equal, however they are spelled
                known.append(corners.crs)
            self._numbers[entry.path] = len(systems)
            systems.append(known.index(corners.crs))
        self._files = list(self._numbers)
        self._boxes, self._systems = np.reshape(boxes, (-1, 2, 2)), np.array(systems)

    def around(self, file: Path, site: Site | None = None) -> list[Path]:
        """The files within reach, by their headers. Once `file` is read, it also logs notes."""
        if (number := self._numbers.get(file)) is None:
            return []
        stated, system, spacing = self._boxes[number], self._systems[number], self._setup.spacing
        scale = (site and site.file.scale) or (1.0, 1.0)
        box = site.own.box() / scale if site else stated
        lowers, uppers = self._boxes[:, 0], self._boxes[:, 1]
        overlap = (np.minimum(uppers, box[1]) - np.maximum(lowers, box[0])).min(axis=1)
        near = overlap >= -self._reach / min(scale)
        near[number] = False
        # Without a coordinate system, files that overlap may be unrelated scenes at one origin.
        is_placed = (self._systems != 0) & (system != 0)
        joins = np.where(is_placed, self._systems == system, overlap <= spacing)
        if site and (apart := int((near & ~joins).sum())):
            why = "since no shared coordinate system says that they are one survey"
            log_notes(file, [f"takes no margin from {apart} files at the same coordinates, {why}"])
        if site and max((stated[0] - box[0]).max(), (box[1] - stated[1]).max()) > spacing:
            log_notes(file, ["its header's bounds are wrong, so other files may miss it"])
        return [self._files[other] for other in np.flatnonzero(near & joins)]

    def open(self, file: Path, on_chunk: Callable[[], None] = lambda: None) -> Site:
        """`on_chunk` may raise, to stop the reading."""
        site = self._read(file, None, on_chunk)
        log_notes(file, site.file.notes)
        if self._reading.units is None:
            check_unit(file, site.own.spacing(), self._setup.spacing)
        around = []
        for other in self.around(file, site):
            try:
                around.append(self._lent(other, site.file.scale, on_chunk))
            except (FileError, FileNotFoundError) as error:
                log_notes(file, [f"takes no margin from {error}"])
        size = 0
        for age, key in enumerate(reversed(list(self._sites)[: -1 - len(around)])):
            size += self._sites[key].own.store.nbytes
            if age >= _SPARE_STORES or size > _SPARE_BYTES:
                del self._sites[key]
        return site._replace(around=around)

    def _lent(self, file: Path, scale: Scale | None, on_chunk: Callable[[], None]) -> StoredScene:
        """Nearly always a neighbour has the borrower's scale, and its own store serves."""
        site = self._read(file, None, on_chunk)
        return (site if site.file.scale == scale else self._read(file, scale, on_chunk)).own

    def _read(self, file: Path, scale: Scale | None, on_chunk: Callable[[], None]) -> Site:
        entry, reading = self._entries[file], self._reading
        key = (file, scale, *([] if entry.layout.read else stamp(file)))
        if (site := self._sites.pop(key, None)) is None:
            reader, runs = SceneReader(entry, reading, scale), []
            store = Store(len(reading.fields), self._setup.cell, has_classes=reading.has_classes)
            for part in reader.map(store.add):
                on_chunk()
                runs += part
            site = Site(reader, StoredScene(store, runs))
        self._sites[key] = site
        return site
