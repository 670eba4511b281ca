"""How a cell becomes a 64-bit key, and the points sorted by it.

A point's cell is `floor(point / size)`. Its key packs the cloud and the cell's x, y and z, counted
from the cell of the box's lower corner, with z in the lowest bits. So the 27 cells round a point
are 9 contiguous runs of the sorted points.

Where the box needs more bits than a key has, x and y wrap round and z is clamped. Distant cells
then share a key, which only gives a search more candidates to reject: it stays exact, and an
outlier at any distance costs next to nothing.
"""

from typing import NamedTuple

from torch import Tensor

KEY_BITS = 62
FARTHEST_CELL = 2**40  # up to here, float64 places a point to within 2**-12 of a cell
RUNS = 9

# A search's cells are this much wider than its radius, so that rounding never puts two neighbours
# two cells apart.
SEARCH_MARGIN = 1 + 2**-10


class KeyLayout(NamedTuple):
    corners: Tensor  # [num_clouds, 3] float64
    radii: Tensor  # [num_clouds] float64
    margin: float  # a cell's size is radius * margin
    bits: tuple[int, int, int]  # of x, y and z

    @property
    def key_bits(self) -> int:
        return sum(self.bits) + cloud_bits(self.radii.shape[0])


class SortedPoints(NamedTuple):
    keys: Tensor  # [N] int64, ascending
    order: Tensor  # [N] int32: where each point stands in the caller's order
    coordinates: Tensor  # [3, N]
    layout: KeyLayout


def cloud_bits(num_clouds: int) -> int:
    return max(num_clouds - 1, 0).bit_length()


def axis_bits(extent: float, size: float) -> int:
    """At least two, so that a cell and the two beside it have three different keys."""
    return (int(min(extent / size, 2 * FARTHEST_CELL)) + 2).bit_length()


def even_bits(num_clouds: int) -> list[int]:
    """For a box of any size. Keys of up to 31 bits sort in half the time."""
    spare = max(31 - cloud_bits(num_clouds), 21)
    return [(spare + axis) // 3 for axis in range(3)]


def fit_bits(wanted: list[int], num_clouds: int) -> tuple[int, int, int]:
    """Takes bits from x and y first: wrapping costs a search less than clamping does."""
    x, y, z = wanted
    while x + y + z + cloud_bits(num_clouds) > KEY_BITS:
        if max(x, y) <= 10:
            z -= 1
        elif x > y:
            x -= 1
        else:
            y -= 1
    return x, y, z
