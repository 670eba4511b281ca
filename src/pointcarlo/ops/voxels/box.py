"""How a voxel becomes a key, and which cells a kernel's taps reach from it.

A key numbers the cells of a box, cloud by cloud and with the last axis fastest. So cells that
follow each other along that axis do so among the sorted keys too. All of this has three axes:
voxels with fewer have leading coordinates of 0.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from pointcarlo.ops.grid.keys import FARTHEST_CELL, KEY_BITS

Triple = tuple[int, int, int]


class Box(NamedTuple):
    lower: Triple
    extent: Triple
    clouds: int

    @classmethod
    def between(cls, lower: list[int], upper: list[int], clouds: int) -> Self:
        """The box that holds both corners. It has at least one cell."""
        extent = [max(high - low + 1, 1) for low, high in zip(lower, upper, strict=True)]
        box = cls(triple(lower, 0), triple(extent, 1), max(clouds, 1))
        if box.size > 2**KEY_BITS or max(map(abs, lower + upper)) >= FARTHEST_CELL:
            sides = " × ".join(f"{side:,}" for side in extent)
            raise ValueError(
                f"the voxels span {sides} cells from {lower} in {clouds:,} clouds; the limit is "
                f"2**{KEY_BITS} cells in all, within 2**40 cells of the origin"
            )
        return box

    @property
    def size(self) -> int:
        """The number of cells, which is also the key that stands for no voxel and sorts last."""
        return self.clouds * math.prod(self.extent)


class Reach(NamedTuple):
    """On each axis, tap j leads from cell c to `(c * factor + offset + j * step) / divisor`.

    Where the division leaves a remainder, the tap leads nowhere.
    """

    taps: Triple
    factor: Triple
    offset: Triple
    step: Triple
    divisor: Triple

    def shift(self, start: Box, end: Box) -> Triple:
        """The `offset` for cells that are counted from the lower corners of their boxes."""
        parts = zip(start.lower, self.factor, self.offset, end.lower, self.divisor, strict=True)
        return triple([a * factor + offset - b * by for a, factor, offset, b, by in parts], 0)

    def corners(self, start: Box) -> tuple[list[int], list[int]]:
        """The lowest and the highest cell that can be reached from a box."""
        lower, upper = [], []
        for low, extent, taps, factor, offset, step, divisor in zip(*start[:2], *self, strict=True):
            lower.append(-(-(low * factor + offset) // divisor))
            upper.append(((low + extent - 1) * factor + offset + (taps - 1) * step) // divisor)
        return lower, upper

    @property
    def most_cells(self) -> int:
        """How many cells one cell can reach."""
        axes = zip(self.taps, self.step, self.divisor, strict=True)
        return math.prod(-(-taps * math.gcd(step, by) // by) for taps, step, by in axes)


def triple(values: Sequence[int], filler: int) -> Triple:
    """The values for the last axes, with the filler on those before them."""
    x, y, z = [filler] * (3 - len(values)) + list(values)
    return x, y, z
