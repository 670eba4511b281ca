"""Reading a survey's files into stores, and keeping the latest ones for their neighbours."""

import shutil
import tempfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pointcarlo.catalogue.entry import Entry
from pointcarlo.io import FileError
from pointcarlo.io.chunks import decoded_once
from pointcarlo.records import stamp
from pointcarlo.survey.adjacent import Adjacency
from pointcarlo.survey.reader import Reading, Scale, SceneReader
from pointcarlo.survey.site import Site
from pointcarlo.survey.store import Store, StoredScene

# Files that were read for one neighbour stay in the temporary folder for the next, up to these.
# A small store is in memory, and counts as a share of one.
_SPARE_STORES, _SPARE_BYTES = 64, 4 << 30
_SMALL_STORE_BYTES, _LEAST_SHARE = 1 << 22, 1 / 64
_FEW_POINTS = 100_000
# With less room than this in the temporary folder, all of it is left to the stores.
_ROOM_FOR_DECODED = 4 * _SPARE_BYTES


class SiteCache:
    """`counts` has the number of points in those files of which it is known beforehand.

    If it `keeps_decoded`, a LAZ file that is read before its turn stays decompressed until then,
    as far as there is room.
    """

    stopped: threading.Event | None = None
    """Once this is set, reading ends with CancelledError."""

    def __init__(
        self,
        entries: Sequence[Entry],
        reading: Reading,
        cell: float,
        counts: Mapping[Path, int],
        keeps_decoded: bool = False,
    ) -> None:
        self._entries = {entry.path: entry for entry in entries}
        self._reading, self._cell, self._counts = reading, cell, counts
        self._sites: dict[tuple[Any, ...], Site] = {}
        self._still_to_come = set(self._entries if keeps_decoded else ())
        self._decoded: dict[Path, tuple[int, ExitStack]] = {}

    def take_turn(self, file: Path) -> None:
        """Is called once the file's outputs are open, and so keep it decompressed themselves."""
        self._still_to_come.discard(file)
        self.drop_decoded([file])

    def drop_decoded(self, files: Iterable[Path] | None = None) -> None:
        for file in list(self._decoded) if files is None else files:
            if kept := self._decoded.pop(file, None):
                kept[1].close()

    def read(self, file: Path, scale: Scale | None = None) -> Site:
        """Returns the file without its neighbours, by default at its own scale."""
        entry = self._entries[file]
        key = (file, scale, *([] if entry.conventions.read else stamp(file)))
        self._sites[key] = site = self._sites.pop(key, None) or self._stored(entry, scale)
        return site

    def read_around(
        self,
        file: Path,
        site: Site,
        adjacency: Adjacency,
        known: Mapping[Path, StoredScene] | None = None,
    ) -> tuple[dict[Path, StoredScene], int, dict[Path, str]]:
        """Reads the files near one. Those that are `known` at its scale are not looked at again.

        Returns:
            Those that belong with it, how many others do not, and the errors of the rest.
        """
        near, apart = adjacency.near(file, site)
        known = known or {}
        read, errors = self._read_at([each for each in near if each not in known], site.scale)
        found = {**known, **read}
        scenes = {each: found[each] for each in near if each in found}
        around = adjacency.of_one_scene(file, site.own, scenes)
        return around, apart + len(scenes) - len(around), errors

    def _read_at(
        self, files: Sequence[Path], scale: Scale
    ) -> tuple[dict[Path, StoredScene], dict[Path, str]]:
        """Returns the files that can be read, at this scale, and what is wrong with the others."""
        scenes, errors = {}, {}
        for file in files:
            try:
                # Nearly always an adjacent file has that scale itself, and its own store serves.
                site = self.read(file)
                scenes[file] = (site if site.scale == scale else self.read(file, scale)).own
            except (FileError, FileNotFoundError) as error:
                errors[file] = str(error)
        return scenes, errors

    def clear(self) -> None:
        self._sites.clear()

    def trim(self, needed: int) -> None:
        """Keeps the `needed` stores that were used last, and some spare ones."""
        size, stores = 0, 0.0
        for key, site in reversed(list(self._sites.items())[:-needed]):
            size += (own := site.own.store.nbytes)
            stores += min(max(own / _SMALL_STORE_BYTES, _LEAST_SHARE), 1)
            if stores > _SPARE_STORES or size > _SPARE_BYTES:
                del self._sites[key]
                self.drop_decoded(key[:1])

    def _stored(self, entry: Entry, scale: Scale | None) -> Site:
        reading, reader, parts = self._reading, SceneReader(entry, self._reading, scale), []
        store = Store(len(reading.fields), self._cell, has_classes=reading.has_classes)
        is_tiny = self._counts.get(entry.path, _FEW_POINTS) < _FEW_POINTS
        with ExitStack() as decoded:
            if not entry.conventions.read:
                decoded.enter_context(decoded_once(entry.path))
            for added in reader.map(store.add, 0 if is_tiny else None):
                if self.stopped and self.stopped.is_set():
                    raise CancelledError
                parts += added
            if not is_tiny and self._is_worth_keeping(entry.path, store.nbytes):
                self._decoded[entry.path] = store.nbytes, decoded.pop_all()
        scene, found = StoredScene(store, parts), reader.scale or (1.0, 1.0)
        facts = reader.label_field, reader.notes, reader.has_unit
        return Site(reader.name, reader.count, scene, (), found, *facts)

    def _is_worth_keeping(self, file: Path, size: int) -> bool:
        """The `size` of a file's store is about that of its decompressed points."""
        if file not in self._still_to_come or file in self._decoded:
            return False
        size += sum(each for each, _ in list(self._decoded.values()))
        free = shutil.disk_usage(tempfile.gettempdir()).free
        return size <= _SPARE_BYTES and free >= _ROOM_FOR_DECODED
