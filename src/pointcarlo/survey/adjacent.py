"""Which of a survey's files belong together, and so give each other a margin."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pointcarlo.catalogue.entry import Entry
from pointcarlo.io.crs import same_crs
from pointcarlo.io.strays import STRAY_DISTANCE, corners_without_strays
from pointcarlo.survey.overlap import show_one_scene, step_between
from pointcarlo.survey.reader import Reading
from pointcarlo.survey.site import Site
from pointcarlo.survey.spacing import COARSEST_INDOORS
from pointcarlo.survey.store import StoredScene, sample_of

# Without a coordinate system, a file that overlaps more files than this is one of many plots at
# one origin. Comparing each with each would take very long.
_MOST_OVERLAPS = 32


class Adjacency:
    """Files within `reach` metres of each other are adjacent. At first only headers are read."""

    def __init__(
        self, entries: Sequence[Entry], reading: Reading, spacing: float, reach: float
    ) -> None:
        self._spacing, self._reach = spacing, reach
        self._verdicts: dict[tuple[Path, ...], bool] = {}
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
        """Returns the files that may be adjacent, and how many more are in reach but cannot be.

        Once the file has been read, its `site` tells where it really lies.
        """
        if (number := self._numbers.get(file)) is None:
            return [], 0
        system, scale = self._systems[number], site.scale if site else (1.0, 1.0)
        overlap = _overlap(self._boxes, _box_of(site) if site else self._boxes[number])
        near = overlap >= -self._reach / min(scale)
        near[number] = False
        is_placed = (self._systems != 0) & (system != 0)
        is_doubtful = near & ~is_placed & (overlap > self._spacing)
        joins = np.where(is_placed, self._systems == system, True)
        if is_doubtful.sum() > _MOST_OVERLAPS or self._spacing <= COARSEST_INDOORS:
            joins &= ~is_doubtful  # rooms agree in their floors and ceilings, related or not
        return [self._files[n] for n in np.flatnonzero(near & joins)], int((near & ~joins).sum())

    def of_one_scene(
        self, file: Path, own: StoredScene, near: Mapping[Path, StoredScene]
    ) -> dict[Path, StoredScene]:
        """Returns those of the files `near` this one that belong with it."""
        files, scenes, kept = [file, *near], {**near, file: own}, dict(near)
        boxes = (
            self._boxes[[self._numbers[each] for each in files]] if near else np.empty((0, 2, 2))
        )
        # The pairs come in order, so those with the file itself are first.
        for first, second in np.argwhere(
            np.triu(_overlap(boxes[:, None], boxes) > self._spacing, 1)
        ):
            one, other = files[first], files[second]
            if (one in kept or not first) and other in kept and self._differ(one, other, scenes):
                # Of two flights beside the file, it takes the one that it runs on into.
                rivals = (one, other) if first else ()
                del kept[max(rivals, key=lambda each: step_between(own, near[each]), default=other)]
        return kept

    def has_wrong_bounds(self, file: Path, site: Site) -> bool:
        if (number := self._numbers.get(file)) is None:
            return False
        stated, box = self._boxes[number], _box_of(site)
        return bool(max((stated[0] - box[0]).max(), (box[1] - stated[1]).max()) > self._spacing)

    def _differ(self, one: Path, other: Path, scenes: Mapping[Path, StoredScene]) -> bool:
        if (pair := tuple(sorted([one, other]))) not in self._verdicts:
            self._verdicts[pair] = show_one_scene(scenes[pair[0]], scenes[pair[1]])
        return not self._verdicts[pair]


def _overlap(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns how deep boxes [..., 2, 2] reach into each other. A gap is negative."""
    depths = (
        np.minimum(boxes[..., 1, axis], others[..., 1, axis])
        - np.maximum(boxes[..., 0, axis], others[..., 0, axis])
        for axis in (0, 1)
    )
    return np.minimum(*depths)


def _box_of(site: Site) -> np.ndarray:
    """Returns the site's box on the map, without far strays such as a point at 0, 0, 0."""
    box = site.own.box()
    if len(site.own) and np.ptp(box, axis=0).max() > STRAY_DISTANCE:
        box = corners_without_strays(sample_of([site.own])[0].points)[:, :2]
    return box / site.scale
