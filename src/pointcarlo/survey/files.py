"""A survey: files that lend each other a margin, and the stores of those read lately."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pointcarlo.catalogue.entry import Entry
from pointcarlo.io import FileError
from pointcarlo.io.chunks import decoded_once
from pointcarlo.model_file.config import SceneSetup
from pointcarlo.progress import log_notes
from pointcarlo.records import stamp
from pointcarlo.survey.reader import Reading, Scale, SceneReader
from pointcarlo.survey.spacing import check_unit
from pointcarlo.survey.store import Store, StoredScene

# Files that were read for one neighbour stay in the temporary folder for the next, up to these.
# A small store is in memory, and counts as a share of one.
_SPARE_STORES, _SPARE_BYTES = 64, 4 << 30
_SMALL_STORE_BYTES, _LEAST_SHARE = 1 << 22, 1 / 64
_FEW_POINTS = 100_000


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
        self._counts: list[int] = []
        boxes: list[np.ndarray] = []
        systems: list[int] = []
        known: list[object] = [None]
        for entry in () if separate or len(entries) == 1 else entries:
            try:
                if entry.layout.indoors:
                    continue
                corners, count = entry.corners(reading.columns)
                if not len(corners):
                    continue
                boxes.append(corners.points[:, :2] * reading.unit_lengths(corners)[:2])
            except (ValueError, OSError, ImportError):  # it is named when its own turn comes
                continue
            if corners.crs not in known:  # equivalent systems are equal, however they are spelled
                known.append(corners.crs)
            self._numbers[entry.path] = len(systems)
            self._counts.append(count)
            systems.append(known.index(corners.crs))
        self._files = list(self._numbers)
        self._boxes, self._systems = np.reshape(boxes, (-1, 2, 2)), np.array(systems)

    def extents(self) -> Iterator[tuple[Path, np.ndarray, int]]:
        """The box [2, 2] in plan and the number of points of each file that may have neighbours."""
        return zip(self._files, self._boxes, self._counts, strict=True)

    def around(self, file: Path) -> list[Path]:
        """The adjacent files, by the headers."""
        return self.near(file)[0]

    def near(self, file: Path, site: Site | None = None) -> tuple[list[Path], int]:
        """The adjacent files, and how many others are within reach but may be unrelated."""
        if (number := self._numbers.get(file)) is None:
            return [], 0
        system, scale = self._systems[number], _scale_of(site)
        box = site.own.box() / scale if site else self._boxes[number]
        lowers, uppers = self._boxes[:, 0], self._boxes[:, 1]
        overlap = (np.minimum(uppers, box[1]) - np.maximum(lowers, box[0])).min(axis=1)
        near = overlap >= -self._reach / min(scale)
        near[number] = False
        # Without a coordinate system, files that overlap may be unrelated scenes at one origin.
        is_placed = (self._systems != 0) & (system != 0)
        joins = np.where(is_placed, self._systems == system, overlap <= self._setup.spacing)
        return [self._files[n] for n in np.flatnonzero(near & joins)], int((near & ~joins).sum())

    def open(self, file: Path, on_chunk: Callable[[], None] = lambda: None) -> Site:
        """`on_chunk` may raise, to stop the reading."""
        return self.with_neighbours(file, self.open_alone(file, on_chunk), on_chunk)

    def open_alone(self, file: Path, on_chunk: Callable[[], None]) -> Site:
        """As `read`, with its notes logged."""
        site = self.read(file, None, on_chunk)
        log_notes(file, site.file.notes)
        if self._reading.units is None:
            check_unit(file, site.own.spacing(), self._setup.spacing)
        if unrelated := self.near(file, site)[1]:
            why = "since no shared coordinate system says that they are one survey"
            log_notes(
                file, [f"takes no margin from {unrelated} files at the same coordinates, {why}"]
            )
        if (number := self._numbers.get(file)) is not None:
            stated, box = self._boxes[number], site.own.box() / _scale_of(site)
            if max((stated[0] - box[0]).max(), (box[1] - stated[1]).max()) > self._setup.spacing:
                log_notes(file, ["its header's bounds are wrong, so other files may miss it"])
        return site

    def with_neighbours(self, file: Path, site: Site, on_chunk: Callable[[], None]) -> Site:
        around, errors = self.lenders(self.near(file, site)[0], site.file.scale, on_chunk)
        log_notes(file, [f"takes no margin from {error}" for error in errors.values()])
        self.forget_all_but(1 + len(around))
        return site._replace(around=around)

    def lenders(
        self, files: Sequence[Path], scale: Scale | None, on_chunk: Callable[[], None]
    ) -> tuple[list[StoredScene], dict[Path, str]]:
        """Those that can be read, at the borrower's scale, and what is wrong with the others."""
        scenes, errors = [], {}
        for file in files:
            try:
                # Nearly always a neighbour has that scale, and its own store serves.
                site = self.read(file, None, on_chunk)
                scenes.append(
                    (site if site.file.scale == scale else self.read(file, scale, on_chunk)).own
                )
            except (FileError, FileNotFoundError) as error:
                errors[file] = str(error)
        return scenes, errors

    def read(self, file: Path, scale: Scale | None, on_chunk: Callable[[], None]) -> Site:
        """Without its neighbours."""
        entry, reading = self._entries[file], self._reading
        key = (file, scale, *([] if entry.layout.read else stamp(file)))
        if (site := self._sites.pop(key, None)) is None:
            reader, runs = SceneReader(entry, reading, scale), []
            store = Store(len(reading.fields), self._setup.cell, has_classes=reading.has_classes)
            is_tiny = file in self._numbers and self._counts[self._numbers[file]] < _FEW_POINTS
            with nullcontext() if entry.layout.read else decoded_once(file):
                for part in reader.map(store.add, 0 if is_tiny else None):
                    on_chunk()
                    runs += part
            site = Site(reader, StoredScene(store, runs))
        self._sites[key] = site
        return site

    def forget(self) -> None:
        self._sites.clear()

    def forget_all_but(self, needed: int) -> None:
        """Keeps the stores that were used last, and some spare ones."""
        size, stores = 0, 0.0
        for key, site in reversed(list(self._sites.items())[:-needed]):
            size += (own := site.own.store.nbytes)
            stores += min(max(own / _SMALL_STORE_BYTES, _LEAST_SHARE), 1)
            if stores > _SPARE_STORES or size > _SPARE_BYTES:
                del self._sites[key]


def _scale_of(site: Site | None) -> Scale:
    return (site and site.file.scale) or (1.0, 1.0)
