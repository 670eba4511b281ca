"""A survey: the usual kind of files for the pipeline's loop, which give each other a margin."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from pointcarlo.catalogue.entry import Entry
from pointcarlo.io.chunks import decoded_once
from pointcarlo.io.formats.las import codec_pool
from pointcarlo.progress import log_notes
from pointcarlo.records import stamp
from pointcarlo.survey.adjacent import Adjacency
from pointcarlo.survey.blocks import Tiling
from pointcarlo.survey.cache import SiteCache
from pointcarlo.survey.groups import Group, Member, plan_groups
from pointcarlo.survey.reader import Reading
from pointcarlo.survey.site import Blocks, Process, Site
from pointcarlo.survey.sites import MANY_FILES, Sites
from pointcarlo.survey.spacing import check_unit


class Survey(Sites):
    """Files within `reach` metres give each other a margin, unless they are to be `separate`.

    If they `are_reread` for writing, a file that is read as a neighbour may stay decompressed.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        reading: Reading,
        tiling: Tiling,
        reach: float,
        separate: bool,
        are_reread: bool = False,
    ) -> None:
        self._units, self._spacing = reading.units, tiling.spacing
        self._adjacency = Adjacency(() if separate else entries, reading, tiling.spacing, reach)
        self._cache = SiteCache(entries, reading, tiling.cell, self._adjacency.counts, are_reread)
        groups = plan_groups(self._adjacency, tiling.cell)
        self._groups = {file: files for files in groups for file in files}
        self._latest: tuple[object, Group] | None = None
        self._decoded = ExitStack()
        self._codec_pool: codec_pool.CodecPool | None = None

    def open(self, file: Path, stopped: threading.Event) -> Site:
        self._cache.stopped = stopped
        self._cache.take_turn(file)
        site = self._cache.read(file)
        log_notes(file, site.notes)
        if self._units is None:
            check_unit(file, site.own.spacing(), site.has_unit, self._spacing)
        if self._adjacency.has_wrong_bounds(file, site):
            log_notes(
                file,
                [
                    "its header's bounds are wrong, so adjacent files may be labelled without its "
                    "points"
                ],
            )
        group = self._group_of(file, site)
        if group and (member := group.members.get((file, *stamp(file)))):
            near = self.around(file) if group.errors else ()
            errors = {other: group.errors[other] for other in near if other in group.errors}
            site = Member(**vars(site), group=group, first_row=member[1])
        else:
            around, apart, errors = self._cache.read_around(file, site, self._adjacency)
            self._cache.trim(1 + len(around))
            site = replace(site, around=[*around.values()])
            if apart:
                why = "they show another scene or have another coordinate system"
                note = f"it is labelled apart from the files near it ({apart:,}), since {why}"
                log_notes(file, [note])
        log_notes(file, [f"it is labelled without an adjacent file: {e}" for e in errors.values()])
        return site

    def prepare(self, site: Site) -> None:
        self._reader.prepare(site)

    def process(self, site: Site, process: Process) -> Blocks:
        return site.group.process(site, process) if isinstance(site, Member) else process(site)

    def together(self, file: Path) -> Sequence[Path]:
        return self._groups.get(file, [file])

    def around(self, file: Path) -> Sequence[Path]:
        return self._adjacency.near(file)[0]

    def forget(self) -> None:
        self._cache.clear()

    def close(self) -> None:
        self._cache.drop_decoded()
        self._decoded.close()
        if self._codec_pool:
            self._codec_pool.close()
        self._codec_pool = None

    def _group_of(self, file: Path, site: Site) -> Group | None:
        if len(files := self.together(file)) == 1:
            return None
        key = files[0], site.scale
        if self._latest is None or self._latest[0] != key:
            self._decoded.close()
            if len(files) >= MANY_FILES and codec_pool.are_available():
                self._codec_pool = self._codec_pool or codec_pool.CodecPool()
                for each in files:
                    self._decoded.enter_context(decoded_once(each, self._codec_pool))
            self._latest = key, Group(files, site.scale, self._adjacency, self._cache)
        return self._latest[1]
