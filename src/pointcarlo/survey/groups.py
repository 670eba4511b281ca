"""Small adjacent files, labelled as one. Alone, each would be mostly margin.

Groups follow from the files' order and headers, so that every shard and rerun finds the same.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pointcarlo.io import FileError
from pointcarlo.io.chunks import decoded_once
from pointcarlo.io.formats.las import coders
from pointcarlo.progress import log_notes
from pointcarlo.records import stamp
from pointcarlo.survey.files import Site, Survey
from pointcarlo.survey.store import Store, StoredScene

_SMALL_FILE_POINTS, _GROUP_POINTS = 500_000, 2_000_000
# So many are worth coding in other processes, and writing several at a time.
MANY_FILES = 8
# In cells of the store. Files that lie far apart would share no work.
_GROUP_SIDE = 100


@dataclass
class Group:
    """`site` has its files as one, with their rows in turn."""

    site: Site
    members: dict[tuple[object, ...], tuple[StoredScene, slice]]
    """By each file's path and stamp."""
    errors: dict[Path, str]
    """The files around it that cannot be read."""
    is_judged: bool = False
    is_labelled: bool = False
    result: Any = None

    def around(self, rows: slice) -> list[StoredScene]:
        """For a member that has to be labelled alone after all."""
        others = [scene for scene, own in self.members.values() if own != rows]
        return [*others, *self.site.around]


class Groups:
    def __init__(self, survey: Survey, cell: float) -> None:
        self._survey = survey
        self._files = {file: files for files in _planned(survey, cell) for file in files}
        self._latest: tuple[object, Group | None] | None = None
        self._decoded = ExitStack()
        self._coders: coders.Coders | None = None

    def close(self) -> None:
        self._decoded.close()
        if self._coders:
            self._coders.close()
        self._coders = None

    def files_with(self, file: Path) -> Sequence[Path]:
        return self._files.get(file, [file])

    def open(
        self, file: Path, site: Site, on_chunk: Callable[[], None]
    ) -> tuple[Group, slice] | None:
        """The group of a file that has been read, and its rows there, unless it stays alone."""
        if len(files := self.files_with(file)) == 1:
            return None
        key = files[0], site.file.scale
        if self._latest is None or self._latest[0] != key:
            self._decoded.close()
            self._latest = key, self._read(files, site, on_chunk)
        group = self._latest[1]
        if group is None or (member := group.members.get((file, *stamp(file)))) is None:
            return None
        missing = (
            [f for f in self._survey.around(file) if f in group.errors] if group.errors else []
        )
        log_notes(file, [f"takes no margin from {group.errors[other]}" for other in missing])
        return group, member[1]

    def _read(
        self, files: Sequence[Path], like: Site, on_chunk: Callable[[], None]
    ) -> Group | None:
        survey, scale = self._survey, like.file.scale
        members: dict[tuple[object, ...], tuple[StoredScene, slice]] = {}
        near: dict[Path, None] = {}
        paths, count = [], 0
        if len(files) >= MANY_FILES and coders.are_available():
            self._coders = self._coders or coders.Coders()
            for file in files:
                self._decoded.enter_context(decoded_once(file, self._coders))
        for file in files:
            try:
                key = (file, *stamp(file))
                site = survey.read(file, None, on_chunk)
            except (FileError, FileNotFoundError):  # it is named when its own turn comes
                continue
            adjacent, unrelated = survey.near(file, site)
            if site.file.scale == scale and adjacent and not unrelated:
                members[key] = site.own, slice(count, count := count + site.file.count)
                paths.append(file)
                near |= dict.fromkeys(adjacent)
        if len(members) < 2:
            return None
        inside = set(paths)
        around, errors = survey.lenders([f for f in near if f not in inside], scale, on_chunk)
        survey.forget_all_but(len(members) + len(around))
        small = [scene for scene in around if len(scene) <= _SMALL_FILE_POINTS]
        around = [scene for scene in around if len(scene) > _SMALL_FILE_POINTS]
        around += [_joined([(scene, 0) for scene in small])] if small else []
        reader = copy.copy(like.file)
        reader.name, reader.count = f"{paths[0]} and {len(members) - 1} more", count
        own = _joined([(scene, rows.start) for scene, rows in members.values()])
        return Group(Site(reader, own, around), members, errors)


def _planned(survey: Survey, cell: float) -> Iterator[list[Path]]:
    """Runs of consecutive files."""
    files: list[Path] = []
    total, whole = 0, np.empty((0, 2))
    for file, box, count in survey.extents():
        if count > _SMALL_FILE_POINTS:
            continue
        corners = np.r_[whole, box]
        if total + count > _GROUP_POINTS or np.ptp(corners, axis=0).max() > _GROUP_SIDE * cell:
            yield files
            files, total, corners = [], 0, box
        files.append(file)
        total, whole = total + count, np.stack([corners.min(axis=0), corners.max(axis=0)])
    yield files


def _joined(scenes: Sequence[tuple[StoredScene, int]]) -> StoredScene:
    """Each comes with what is added to its rows."""
    store, runs, waiting, size = Store.like(scenes[0][0].store), [], [], 0
    for number, (scene, first) in enumerate(scenes, 1):
        waiting.append(records := scene.read_all())
        records["row"] += first
        size += len(records)
        if size and (size >= _SMALL_FILE_POINTS or number == len(scenes)):
            records = np.concatenate(waiting, dtype=records.dtype)
            runs.append(store.write(records, records["point"]))
            waiting, size = [], 0
    return StoredScene(store, runs)
