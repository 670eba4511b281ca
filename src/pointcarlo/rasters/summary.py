"""What the rasters need of a survey's points. It lies on disk, and does not depend on their order.

Coarse cells are summarised in parts of about a metre, because on a slope a cell's highest plant
need not be its tallest.
"""

import math
import threading
from typing import NamedTuple

import numpy as np

from pointcarlo.classes import BRIDGE, BUILDING, GROUND, HIGH_NOISE, LOW_NOISE, VEGETATION, WATER
from pointcarlo.kernels.cpu import Array, borrowing, even_chunks, kernel, run
from pointcarlo.rasters.grid import Footprint, RasterGrid, Spacing
from pointcarlo.survey.cells import find_cells
from pointcarlo.terrain.nodes import cell_sums, mean_nodes
from pointcarlo.terrain.surface import Surface, node_table
from pointcarlo.terrain.table import Table

_LOW_VEGETATION = 3
_MOST_PARTS_A_SIDE = 16
# A thread takes this many, whose arrays stay in the processor's cache.
_POINTS_AT_A_TIME = 1 << 16
# In metres. The terrain has a node in each cell of one of these sides.
_FINE_NODES, _NODES = 0.5, 1.0
_NODE_TILE = 256.0


class Images(NamedTuple):
    """The summary of a window, in arrays [rows, columns]. Heights are in the files' unit, and up.

    Attributes:
        tops: The highest point, or NaN.
        is_built: Whether that point belongs to a building or a bridge.
        firsts: The number of first returns.
        means: [fields, rows, columns]: each field's mean, or NaN.
        plants: [N, 3]: the highest vegetation in each part of a cell, in the files' unit.
        plant_cells: The flat index of the cell of each.
    """

    tops: Array
    is_built: Array
    firsts: Array
    means: Array
    plants: Array
    plant_cells: Array


class Summary:
    """Threads may share it."""

    def __init__(self, spacing: Spacing, num_fields: int, has_terrain: bool) -> None:
        self.spacing, self.footprint = spacing, Footprint(spacing)
        self.has_ground = self.has_plants = False
        self._lock = threading.Lock()
        # A power of two, so that rounding cannot put a point's part outside its cell.
        parts = 2 ** math.ceil(math.log2(max(spacing.side - 0.05, 1)))
        self.parts_a_side = min(parts, _MOST_PARTS_A_SIDE)
        self.patch = max(1, round(1 / spacing.side))
        """The side in cells of the patches, of about a metre, that tell where there are points."""
        self._num_fields = num_fields
        self._node_side = _FINE_NODES if spacing.side < 0.75 else _NODES
        # In these tables, "point" is the column and the row of a part, or of a patch.
        self._parts = Table(_part_type(num_fields))
        self._patches = Table([("point", "f8", 2)])
        self._ground = Table([("point", "f8", 2), ("sums", "f8", 4)]) if has_terrain else None

    def add(self, points: Array, classes: Array, values: Array) -> None:
        """Takes points [N, 3] in the files' unit. `values` has the return number, then fields."""

        def add_part(first: int, stop: int) -> None:
            self._add(points[first:stop], classes[first:stop], values[first:stop])

        run(add_part, even_chunks(len(points), _POINTS_AT_A_TIME))

    def _add(self, points: Array, classes: Array, values: Array) -> None:
        spacing, is_counted = self.spacing, (classes != LOW_NOISE) & (classes != HIGH_NOISE)
        if not is_counted.any():
            return
        # Copies have one layout whatever the store's is, so the kernel compiles only once.
        arrays = (array.compress(is_counted, axis=0) for array in (points, classes, values))
        points, classes, values = arrays
        parts = find_cells(points, spacing.resolution / self.parts_a_side)
        records = np.zeros(len(parts.places), self._parts.dtype)
        records["point"] = parts.places
        up = math.copysign(1, spacing.metres[2])
        _summarise(parts.of_point, points, up, classes, values, *_columns(records))
        self._parts.add(records)

        cells = parts.places // self.parts_a_side
        patches = find_cells(cells, self.patch).places.astype(np.float64)
        self._patches.add(patches.view(self._patches.dtype)[:, 0])
        is_ground = classes == GROUND
        with self._lock:
            self.footprint.add(cells, records["count"])
            self.has_ground |= bool(is_ground.any())
            self.has_plants |= bool(records["plant"][:, 2].max() > -np.inf)
        if self._ground is not None:
            ground = points.compress(is_ground | (classes == WATER), axis=0) * spacing.metres
            sums = cell_sums(ground, self._node_side)
            rows = np.concatenate([sums[:, :2] / sums[:, 3:], sums], axis=1)
            self._ground.add(rows.view(self._ground.dtype)[:, 0])

    def terrain(self) -> Surface | None:
        """The ground surface in metres, if it was asked for."""
        if self._ground is None:
            return None
        nodes = node_table()

        def merge(records: Array) -> Array:
            return mean_nodes([records["sums"]], self._node_side).view(nodes.dtype)[:, 0]

        return Surface(self._ground.map(merge, _NODE_TILE, 0, nodes))

    def occupied_boxes(self) -> Array:
        """[N, 2, 2]: the first cell and the stop of small boxes that hold all the points."""
        corners = self._patches.tiles(64).astype(np.int64)
        return np.stack([corners, corners + 64], axis=1) * self.patch

    def occupied_patches(self, first: Array, stop: Array) -> Array:
        """bool [rows, columns]: which of the patches from `first` up to `stop` hold a point."""
        places = self._patches.within(first, stop)["point"].astype(np.int64) - first
        mask = np.zeros((stop - first)[::-1], bool)
        mask[places[:, 1], places[:, 0]] = True
        return mask

    def images(self, window: RasterGrid) -> Images:
        shape, parts = window.shape, self.parts_a_side
        records = self._parts.within(window.first * parts, window.stop * parts)
        places = records["point"].astype(np.int64) - window.first * parts
        tops, is_built = np.full(shape, np.nan, np.float32), np.zeros(shape, bool)
        firsts, sums = np.zeros(shape, np.int64), np.zeros((*shape, self._num_fields, 2))
        images = tops, is_built, firsts, sums
        rows, cells = _merge(places, parts.bit_length() - 1, *images, *_columns(records))
        with np.errstate(invalid="ignore"):
            means = np.moveaxis(sums[..., 0] / sums[..., 1], 2, 0)
        return Images(tops, is_built, firsts, means, records["plant"][rows], cells)


def _part_type(num_fields: int) -> np.dtype:
    fields = [("point", "f8", 2), ("plant", "f8", 3), ("top", "f4"), ("is_built", "u4")]
    counts = [("count", "u4"), ("firsts", "u4"), ("sums", "f8", (num_fields, 2))]
    return np.dtype([*fields, *counts])


def _columns(records: Array) -> tuple[Array, Array, Array]:
    """The records as tables of each type, so that the kernels do not depend on the fields."""
    width = records.itemsize
    doubles = records.view(np.float64).reshape(len(records), width // 8)
    return doubles, doubles.view(np.float32), doubles.view(np.uint32)


# The columns of `_part_type` in those tables.
_PLANT, _SUMS = 2, 7
_TOP, _IS_BUILT, _COUNT, _FIRSTS = 10, 11, 12, 13


@kernel
def _summarise(
    parts: Array,
    points: Array,
    up: float,
    classes: Array,
    values: Array,
    doubles: Array,
    singles: Array,
    counts: Array,
) -> None:
    """Ties are settled by the points themselves, so that their order does not matter."""
    doubles[:, _PLANT + 2], singles[:, _TOP] = -np.inf, -np.inf
    for point in range(len(parts)):
        part, code = np.uint32(parts[point]), classes[point]
        x, y, z = points[point, 0], points[point, 1], up * points[point, 2]
        top, is_built = np.float32(z), np.uint32((code == BUILDING) | (code == BRIDGE))
        if (top, is_built) > (singles[part, _TOP], counts[part, _IS_BUILT]):
            singles[part, _TOP], counts[part, _IS_BUILT] = top, is_built
        counts[part, _COUNT] += 1
        counts[part, _FIRSTS] += not values[point, 0] > 1  # 0 means that it is not recorded
        if _LOW_VEGETATION <= code <= VEGETATION and (z, x, y) > _plant(doubles, part):
            doubles[part, _PLANT], doubles[part, _PLANT + 1], doubles[part, _PLANT + 2] = x, y, z
        for field in range(values.shape[1] - 1):
            value = values[point, field + 1]
            if np.isfinite(value):
                doubles[part, _SUMS + 2 * field] += value
                doubles[part, _SUMS + 2 * field + 1] += 1


@borrowing
def _plant(doubles: Array, part: int) -> tuple[float, float, float]:
    return doubles[part, _PLANT + 2], doubles[part, _PLANT], doubles[part, _PLANT + 1]


@kernel
def _merge(
    places: Array,
    shift: int,
    tops: Array,
    is_built: Array,
    firsts: Array,
    sums: Array,
    doubles: Array,
    singles: Array,
    counts: Array,
) -> tuple[Array, Array]:
    """Adds the records to their cells, and returns the highest plant of each part with its cell."""
    rows, columns = tops.shape
    highest = np.zeros((rows << shift, columns << shift), np.int32)  # a record's number, from 1
    for record in range(len(places)):
        u, v = places[record, 0], places[record, 1]
        row, column = v >> shift, u >> shift
        top, built = singles[record, _TOP], counts[record, _IS_BUILT] > 0
        if not top <= tops[row, column] or (top == tops[row, column] and built):
            tops[row, column], is_built[row, column] = top, built
        firsts[row, column] += counts[record, _FIRSTS]
        for field in range(sums.shape[2]):
            sums[row, column, field, 0] += doubles[record, _SUMS + 2 * field]
            sums[row, column, field, 1] += doubles[record, _SUMS + 2 * field + 1]
        if doubles[record, _PLANT + 2] > -np.inf and (
            not highest[v, u] or _plant(doubles, record) > _plant(doubles, highest[v, u] - 1)
        ):
            highest[v, u] = record + 1
    plants, cells, found = np.empty(len(places), np.int64), np.empty(len(places), np.int64), 0
    for v in range(rows << shift):
        for u in range(columns << shift):
            if highest[v, u]:
                plants[found], cells[found] = (
                    highest[v, u] - 1,
                    (v >> shift) * columns + (u >> shift),
                )
                found += 1
    return plants[:found], cells[:found]
