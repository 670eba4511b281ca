"""Small adjacent files, which are labelled as one. Alone, each would be mostly margin.

Groups follow from the files' order and headers, so that every shard and rerun finds the same.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from pointcarlo.io import FileError
from pointcarlo.memory import memory_errors
from pointcarlo.records import stamp
from pointcarlo.survey.adjacent import Adjacency
from pointcarlo.survey.cache import SiteCache
from pointcarlo.survey.packing import join
from pointcarlo.survey.reader import Scale
from pointcarlo.survey.site import Block, Blocks, Process, Site
from pointcarlo.survey.store import Store, StoredScene

_SMALL_FILE_POINTS, _GROUP_POINTS = 500_000, 2_000_000
# In cells of the store. Files that lie far apart would share no work.
_GROUP_SIDE = 100


def plan_groups(adjacency: Adjacency, cell: float) -> Iterator[list[Path]]:
    """Yields lists of small files that follow each other."""
    files: list[Path] = []
    total, whole = 0, np.empty((0, 2))
    for file, box, count in adjacency.extents():
        if count > _SMALL_FILE_POINTS:
            continue
        corners = np.r_[whole, box]
        if total + count > _GROUP_POINTS or np.ptp(corners, axis=0).max() > _GROUP_SIDE * cell:
            yield files
            files, total, corners = [], 0, box
        files.append(file)
        total, whole = total + count, np.stack([corners.min(axis=0), corners.max(axis=0)])
    yield files


class Group:
    """Those of the planned files that can be read, have one scale, and are surely one survey.

    Attributes:
        members: The site of each, and its first row in the group, by the file's path and stamp.
        errors: What is wrong with the files around the group that cannot be read.
    """

    def __init__(
        self, files: Sequence[Path], scale: Scale, adjacency: Adjacency, cache: SiteCache
    ) -> None:
        self.members: dict[tuple[object, ...], tuple[Site, int]] = {}
        self.errors: dict[Path, str] = {}
        near: dict[Path, StoredScene] = {}
        inside, count = [], 0
        for file in files:
            with suppress(FileError, FileNotFoundError):  # it is named when its own turn comes
                key, site = (file, *stamp(file)), cache.read(file)
                if site.scale != scale:
                    continue
                adjacent, apart, errors = cache.read_around(file, site, adjacency, near)
                if adjacent and not apart:
                    self.members[key], count = (site, count), count + site.count
                    inside.append(file)
                    near |= adjacent
                    self.errors |= errors
        if len(self.members) < 2:
            self.members.clear()
            return
        cache.trim(len(near.keys() | inside))
        members = set(inside)
        around = {file: scene for file, scene in near.items() if file not in members}
        small = [(scene, 0) for scene in around.values() if len(scene) <= _SMALL_FILE_POINTS]
        large = [scene for scene in around.values() if len(scene) > _SMALL_FILE_POINTS]
        own = _concatenated([(site.own, first) for site, first in self.members.values()])
        name = f"{inside[0]} and {len(inside) - 1} more"
        self._site = Site(name, count, own, [*large, _concatenated(small)] if small else large)
        self._results: tuple[Block, np.ndarray] | None = None
        self._is_processed = False

    def process(self, member: "Member", process: Process) -> Blocks:
        """Yields a member's share of the results. The first call processes the whole group."""
        if not self._is_processed:
            self._is_processed = True
            # One file may be at fault. Processed alone, that one fails and the others do not.
            with suppress(ValueError, MemoryError, torch.OutOfMemoryError), memory_errors():
                self._results = _merged([*process(self._site)], self._site.count)
        if self._results is None:
            others = [
                site.own for site, first in self.members.values() if first != member.first_row
            ]
            yield from process(replace(member, around=[*others, *self._site.around]))
            return
        merged, places = self._results
        own = places[member.first_row : member.first_row + member.count]
        block = merged.take(own[own >= 0])
        block["row"], block.finished = block["row"] - member.first_row, member.count
        yield block


@dataclass(frozen=True)
class Member(Site):
    """A file that is processed with its group."""

    group: Group = field(kw_only=True)
    first_row: int = field(kw_only=True)


def _merged(blocks: Sequence[Block], count: int) -> tuple[Block, np.ndarray]:
    """Returns the blocks as one, and the place in it of each of the `count` rows, or -1."""
    points = np.concatenate([block.points for block in blocks])
    columns = {name: np.concatenate([b[name] for b in blocks]) for name in blocks[0].columns}
    places = np.full(count, -1)
    places[columns["row"]] = np.arange(len(points))
    return Block(points, columns, len(points)), places


def _concatenated(scenes: Sequence[tuple[StoredScene, int]]) -> StoredScene:
    """Copies the scenes into one store. Each comes with the offset that is added to its rows."""
    store, parts, waiting, size = Store.like(scenes[0][0].store), [], [], 0
    for number, (scene, first) in enumerate(scenes, 1):
        waiting.append(records := scene.read_all())
        records["row"] += first
        size += len(records)
        if size and (size >= _SMALL_FILE_POINTS or number == len(scenes)):
            parts.append(store.write(join(waiting)))
            waiting, size = [], 0
    return StoredScene(store, parts)
