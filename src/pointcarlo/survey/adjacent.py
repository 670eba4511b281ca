"""Which of a survey's files are adjacent, and so give each other a margin."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pointcarlo.catalogue.entry import Entry
from pointcarlo.io.crs import same_crs
from pointcarlo.survey.reader import Reading
from pointcarlo.survey.site import Site


class Adjacency:
    """Files within `reach` metres of each other are adjacent. Only their headers are read."""

    def __init__(
        self, entries: Sequence[Entry], reading: Reading, spacing: float, reach: float
    ) -> None:
        self._spacing, self._reach = spacing, reach
        self.counts: dict[Path, int] = {}
        """The number of points in each file that may have neighbours."""
        boxes: list[np.ndarray] = []
        systems: list[int] = []
        known: list[Any] = [None]
        for entry in entries if len(entries) > 1 else ():
            try:
                if entry.conventions.indoors:
                    continue
                corners, count = entry.corners(reading.columns)
                if not len(corners):
                    continue
                boxes.append(corners.points[:, :2] * reading.unit_lengths(corners)[:2])
            except (ValueError, OSError, ImportError):  # it is named when its own turn comes
                continue
            if not any(same_crs(corners.crs, other) for other in known):
                known.append(corners.crs)
            self.counts[entry.path] = count
            systems.append(next(n for n, crs in enumerate(known) if same_crs(corners.crs, crs)))
        self._files = list(self.counts)
        self._numbers = {file: number for number, file in enumerate(self._files)}
        self._boxes, self._systems = np.reshape(boxes, (-1, 2, 2)), np.array(systems)

    def extents(self) -> Iterator[tuple[Path, np.ndarray, int]]:
        """Yields each file that may have neighbours, its box [2, 2] in plan, and its size."""
        return zip(self._files, self._boxes, self.counts.values(), strict=True)

    def near(self, file: Path, site: Site | None = None) -> tuple[list[Path], int]:
        """Returns the adjacent files, and how many others are within reach but may be unrelated.

        Once the file has been read, its `site` tells where it really lies.
        """
        if (number := self._numbers.get(file)) is None:
            return [], 0
        system, scale = self._systems[number], site.scale if site else (1.0, 1.0)
        box = site.own.box() / scale if site else self._boxes[number]
        lowers, uppers = self._boxes[:, 0], self._boxes[:, 1]
        overlap = (np.minimum(uppers, box[1]) - np.maximum(lowers, box[0])).min(axis=1)
        near = overlap >= -self._reach / min(scale)
        near[number] = False
        # Without a coordinate system, files that overlap may be unrelated scenes at one origin.
        is_placed = (self._systems != 0) & (system != 0)
        joins = np.where(is_placed, self._systems == system, overlap <= self._spacing)
        return [self._files[n] for n in np.flatnonzero(near & joins)], int((near & ~joins).sum())

    def notes(self, file: Path, site: Site) -> Iterator[str]:
        if unrelated := self.near(file, site)[1]:
            why = "since no shared coordinate system says that they are one survey"
            yield f"takes no margin from {unrelated} files at the same coordinates, {why}"
        if (number := self._numbers.get(file)) is not None:
            stated, box = self._boxes[number], site.own.box() / site.scale
            if max((stated[0] - box[0]).max(), (box[1] - stated[1]).max()) > self._spacing:
                yield "its header's bounds are wrong, so other files may miss it"
