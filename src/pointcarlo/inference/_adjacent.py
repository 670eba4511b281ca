"""Which files of a survey lend each other a margin."""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from pointcarlo.data._files import Source
from pointcarlo.inference._segment import reach_of
from pointcarlo.inference._store import Reading
from pointcarlo.io import Scan
from pointcarlo.io._chunks import read_corners


class Adjacency:
    """The boxes of files in plan, in metres. A file that cannot be read has none."""

    def __init__(self, files: Iterable[Path], reading: Reading) -> None:
        self._reach = reach_of(reading.description)
        self._scenes = reading.description.scenes
        self._numbers: dict[Path, int] = {}
        boxes: list[np.ndarray] = []
        systems: list[int] = []
        known: list[object] = [None]
        for file in files:
            try:
                corners = read_corners(file, reading.columns)
                factors = Source(corners, on_note=lambda _: None).unit_lengths(reading.units)
            except (ValueError, OSError, ImportError):  # it is named when its own turn comes
                continue
            if len(corners):
                self._numbers[file] = len(boxes)
                boxes.append(corners.points[:, :2] * factors[:2])
                systems.append(_system_number(corners, known))
        self._files = list(self._numbers)
        self._boxes = np.reshape(boxes, (-1, 2, 2))
        self._systems = np.array(systems)

    def around(self, file: Path, true_box: np.ndarray | None = None) -> list[Path]:
        """The files within reach. With the box that its points really have, it also logs notes."""
        if (number := self._numbers.get(file)) is None:
            return []
        stated, system = self._boxes[number], self._systems[number]
        box = stated if true_box is None else true_box
        lowers, uppers = self._boxes[:, 0], self._boxes[:, 1]
        overlap = (np.minimum(uppers, box[1]) - np.maximum(lowers, box[0])).min(axis=1)
        near = overlap >= -self._reach
        near[number] = False
        # Without a coordinate system, files that overlap may be unrelated scenes at one origin.
        is_placed = (self._systems != 0) & (system != 0)
        joins = np.where(is_placed, self._systems == system, overlap <= self._scenes.spacing)
        if true_box is not None:
            log = logging.getLogger("pointcarlo")
            if apart := int((near & ~joins).sum()):
                log.info(
                    "%s: takes no margin from %d files at the same coordinates, "
                    "since no shared coordinate system says that they are one survey",
                    file,
                    apart,
                )
            if max((stated[0] - box[0]).max(), (box[1] - stated[1]).max()) > self._scenes.spacing:
                log.info("%s: its header's bounds are wrong, so other files may miss it", file)
        return [self._files[other] for other in np.flatnonzero(near & joins)]


def _system_number(scan: Scan, known: list[object]) -> int:
    """0 for none, and one number for equivalent systems however they are spelled."""
    if scan.crs is None:
        return 0
    if scan.crs not in known:
        known.append(scan.crs)
    return known.index(scan.crs)
