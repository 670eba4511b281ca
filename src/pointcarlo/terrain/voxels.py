"""Which 1 m voxels hold points, as one word of bits for each column.

Heights are counted modulo 64 m. That is taller than nearly all that stands on the ground, and a
mix-up only makes a place look more crowded.
"""

import numpy as np

from pointcarlo.ops.runtime.cpu import Array, kernel
from pointcarlo.survey.cells import find_cells

COLUMN = np.dtype([("point", "f8", 2), ("bits", "i8")])
# In voxels. This is more than twice the side of a window that is thinned.
_WIDEST = 1 << 13


def occupied_columns(points: Array) -> Array:
    """Returns the columns of a part of a survey.

    Those of several parts may simply be put together.
    """
    cells = find_cells(points, 1.0)
    found = np.empty(len(cells.places), COLUMN)
    found["point"] = cells.places + 0.5
    found["bits"] = _combine(cells.of_point, 1 << (_layers(points) & 63), len(found))
    return found


class Occupancy:
    """The voxels in a box of whole metres."""

    def __init__(self, columns: Array, lower: Array, upper: Array) -> None:
        self._lower, self._shape = lower.astype(np.int64), tuple((upper - lower).astype(int))
        slots = np.ravel_multi_index(self._places(columns["point"]), self._shape).astype(np.int32)
        bits = np.ascontiguousarray(columns["bits"])
        self._bits = _combine(slots, bits, int(np.prod(self._shape))).reshape(self._shape)

    def crowding(self, points: Array) -> Array:
        """Returns how many voxels are occupied of the 3 × 3 × 3 around each point."""
        return _crowding(self._bits, self._lower, np.require(points, np.float64, ["C", "W"]))

    def centres(self, lower: Array, upper: Array) -> Array:
        """Returns the centres [V, 3] of the occupied voxels between two corners."""
        first, stop = (
            np.maximum(np.floor(c[:2]) - self._lower, 0).astype(int) for c in (lower, upper)
        )
        layers = np.arange(np.floor(lower[2]), upper[2]).astype(np.int64)
        bits = self._bits[first[0] : stop[0], first[1] : stop[1], None] >> (layers & 63) & 1
        return np.argwhere(bits) + np.r_[first + self._lower, np.floor(lower[2])] + 0.5

    def _places(self, points: Array) -> tuple[Array, Array]:
        columns, rows = (np.floor(points[:, :2]).astype(np.int64) - self._lower).T
        return columns, rows


def thin(records: Array, side: float) -> Array:
    """Returns the lowest record in each voxel of a window, in the order of the voxels."""
    points = records["point"]
    voxels = np.floor(points / side)
    voxels -= voxels[0]
    keys = voxels[:, 0] + _WIDEST * (voxels[:, 1] + _WIDEST * voxels[:, 2])
    order = keys.argsort()
    is_first = np.diff(keys[order], prepend=np.nan) != 0
    # Few voxels have several records, and only those need the slow sort by the coordinates.
    is_shared = ~(is_first & np.roll(is_first, -1))
    shared = order[is_shared]
    order[is_shared] = shared[np.lexsort([*points[shared].T, keys[shared]])]
    return records.take(order[is_first])


def _layers(points: Array) -> Array:
    return np.floor(points[:, 2]).astype(np.int64)


@kernel
def _crowding(bits: Array, lower: Array, points: Array) -> Array:
    """Beyond the box, the columns at its edge count again."""
    counts, (columns, rows) = np.zeros(len(points), np.uint8), bits.shape
    for point in range(len(points)):
        column = np.int64(np.floor(points[point, 0])) - lower[0]
        row = np.int64(np.floor(points[point, 1])) - lower[1]
        layer, count = np.int64(np.floor(points[point, 2])), 0
        for east in range(column - 1, column + 2):
            for north in range(row - 1, row + 2):
                word = bits[min(max(east, 0), columns - 1), min(max(north, 0), rows - 1)]
                for up in range(layer - 1, layer + 2):
                    count += word >> (up & 63) & 1
        counts[point] = count
    return counts


@kernel
def _combine(slots: Array, bits: Array, count: int) -> Array:
    combined = np.zeros(count, np.int64)
    for row in range(len(slots)):
        combined[slots[row]] |= bits[row]
    return combined
