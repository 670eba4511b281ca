"""Drawing the rasters from a survey's summary, a window at a time.

Each window is drawn with a margin as wide as the filters can see, so windows leave no seams.
"""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from pointcarlo.kernels.cpu import Array
from pointcarlo.rasters import CANOPY, DENSITY, SURFACE, TERRAIN, fields_among
from pointcarlo.rasters.filters import closed, enclosed, fill_gaps
from pointcarlo.rasters.grid import RasterGrid
from pointcarlo.rasters.summary import Images, Summary

WINDOW = 512
# In metres: the radius of the widest gap that counts as part of the survey, that of the widest
# in which the surface is filled, and that of a pit in the canopy, which is at least this deep.
_ENCLOSED, _SMALL_GAP, _PIT, _PIT_DEPTH = 20.0, 2.0, 0.5, 0.5
# A hollow between larger cells than these is a real gap in the canopy.
_COARSEST_WITH_PITS = 2.5
_OVERHANG = 2.0
# Windows are drawn in strips of this width, so that the terrain's tiles are built about once.
_STRIP = 1024.0
_MOST_PARTS_A_SIDE = 1024


class Drawing:
    """Threads may share it."""

    def __init__(self, summary: Summary, grid: RasterGrid, kinds: Sequence[str]) -> None:
        self._summary, self._grid, self._kinds = summary, grid, kinds
        self._spacing = spacing = summary.spacing
        self._terrain = summary.terrain()
        patch = summary.patch * spacing.side
        self._enclosed = max(2, round(_ENCLOSED / patch))  # in patches
        self._overhang = max(1, round(_OVERHANG / patch))
        self._gap = max(2, spacing.cells(_SMALL_GAP))
        self._pit = max(1, spacing.cells(_PIT)) if spacing.side <= _COARSEST_WITH_PITS else 0
        self._margin = 3 * self._gap + 2 * self._pit + 3

    def windows(self) -> list[RasterGrid]:
        """Those that may have data. They start at the north-west corner, as a file's tiles do."""
        grid, summary = self._grid, self._summary
        side = min(WINDOW, _MOST_PARTS_A_SIDE // summary.parts_a_side)
        corner = np.array([grid.first[0], grid.stop[1]])
        reach = (self._enclosed + 1) * summary.patch
        boxes = summary.occupied_boxes() + np.array([[-reach], [reach]])
        boxes = np.clip(boxes, grid.first, grid.stop)
        boxes = boxes[(boxes[:, 0] < boxes[:, 1]).all(axis=1)]
        spans = np.unique((boxes - [[0], [1]] - corner) // side, axis=0).tolist()
        places = {
            place
            for (west, south), (east, north) in spans
            for place in product(range(west, east + 1), range(south, north + 1))
        }
        strip = math.ceil(self._spacing.cells(_STRIP) / side)
        ordered = sorted(places, key=lambda place: (place[0] // strip, -place[1], place[0]))
        starts = corner + side * np.array(ordered)
        firsts, stops = np.maximum(starts, grid.first), np.minimum(starts + side, grid.stop)
        return [RasterGrid(grid.spacing, *ends) for ends in zip(firsts, stops, strict=True)]

    def draw(self, window: RasterGrid) -> list[Array]:
        """An image [rows, columns] of each kind, with NaN for no data. Its rows run north."""
        kinds, metres, margin = self._kinds, self._spacing.metres, self._margin
        inner, is_inside = (slice(margin, -margin),) * 2, self._inside(window, self._overhang)
        found: dict[str, Array] = {}
        if self._terrain:
            found[TERRAIN] = self._terrain_of(window, is_inside)
        if set(kinds) != {TERRAIN}:
            images = self._summary.images(window.widened(margin))
            found |= zip(fields_among(kinds), images.means[:, *inner], strict=True)
            is_small = enclosed(~np.isnan(images.tops), self._gap + 0.5, 1)
            # A 0 is true of a canal, but not of the rim beyond the last points.
            is_known = is_small[inner] | self._inside(window, -1)
            found[DENSITY] = np.where(
                is_known, images.firsts[inner] / self._spacing.side**2, np.nan
            )
        if CANOPY in kinds:
            canopy = self._canopy_of(images, is_small)[inner] / abs(metres[2])
            has_ground = ~np.isnan(found[TERRAIN]) | (canopy > 0)
            found[CANOPY] = np.where(is_known & has_ground, canopy, np.nan)
        if SURFACE in kinds:
            fill_gaps(images.tops, is_small, self._gap + 1)
            found[SURFACE] = images.tops[inner] * math.copysign(1, metres[2])
        return [np.where(is_inside, found[kind], np.nan).astype(np.float32) for kind in kinds]

    def _inside(self, window: RasterGrid, overhang: int) -> Array:
        """The cells that lie among the survey's points, or up to this many patches beyond."""
        patch, margin = self._summary.patch, 2 * self._enclosed + 1
        first, stop = window.first // patch - margin, (window.stop - 1) // patch + 1 + margin
        occupied = self._summary.occupied_patches(first, stop)
        mask = enclosed(occupied, self._enclosed, overhang)
        columns, rows = (
            np.arange(window.first[axis], window.stop[axis]) // patch - first[axis]
            for axis in (0, 1)
        )
        return mask.take(rows, axis=0).take(columns, axis=1)

    def _terrain_of(self, window: RasterGrid, is_inside: Array) -> Array:
        assert self._terrain
        resolution, metres = self._spacing
        centres = np.empty((2, np.count_nonzero(is_inside)))
        for axis, places in enumerate(is_inside.nonzero()[::-1]):
            centres[axis] = (places + (window.first[axis] + 0.5)) * (resolution * metres[axis])
        heights = np.full(window.shape, np.nan)
        heights[is_inside] = self._terrain.at(centres.T) / metres[2]
        return heights

    def _canopy_of(self, images: Images, is_small: Array) -> Array:
        """In metres."""
        assert self._terrain
        plants = images.plants * np.abs(self._spacing.metres)
        heights = (plants[:, 2] - self._terrain.at(plants)).astype(np.float32)
        canopy = images.tops - images.tops  # 0, but an empty cell keeps its NaN
        np.maximum.at(canopy.ravel(), images.plant_cells, np.fmax(heights, 0))
        fill_gaps(canopy, is_small, self._gap + 1)
        canopy = np.fmax(canopy, 0)
        if not self._pit:
            return canopy
        raised = closed(canopy, self._pit)
        return np.where((raised - canopy > _PIT_DEPTH) & ~images.is_built, raised, canopy)
