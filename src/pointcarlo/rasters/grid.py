"""The cells of a survey's rasters: their size, and the rectangle of them that is written."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from pointcarlo.kernels.cpu import Array
from pointcarlo.survey.cells import find_cells

MOST_CELLS, MOST_CELLS_A_SIDE = 10_000_000_000, 1_000_000
# In metres.
_FINEST, _COARSEST = 0.01, 1000.0
_USUAL_RESOLUTIONS = (0.25, 0.5, 1, 2, 5, 10)
_SQUARE = 1024.0
# With fewer, many cells would be empty.
_PULSES_PER_CELL = 2
_ROUND_NUMBERS = (1, 2, 2.5, 3, 5, 10)
# Strays cover less than this many square metres, and less than this share of the survey.
_STRAY_AREA, _STRAY_SHARE = 100, 0.01


class Spacing(NamedTuple):
    """The cell (column, row) starts at column and row times the resolution, so rows run north.

    Attributes:
        resolution: The side of a cell, in the files' unit.
        metres: The metres per unit of x, y and z. The last is negative if z is a depth.
    """

    resolution: float
    metres: Array

    @property
    def side(self) -> float:
        """The side of a cell in metres."""
        return self.resolution * math.sqrt(self.metres[0] * self.metres[1])

    def cells(self, metres: float) -> int:
        """The number of cells that spans this length. A foot's inexactness does not add one."""
        return math.ceil(metres / self.side - 0.05)


class RasterGrid(NamedTuple):
    """The cells from `first` up to `stop`, which are each a column and a row."""

    spacing: Spacing
    first: Array
    stop: Array

    @property
    def shape(self) -> tuple[int, int]:
        """Its height and its width."""
        return int(self.stop[1] - self.first[1]), int(self.stop[0] - self.first[0])

    @property
    def bounds(self) -> list[float]:
        """West, south, east and north, in the files' unit."""
        edges = np.r_[self.first, self.stop] * self.spacing.resolution
        return [float(f"{edge:.15g}") for edge in edges]

    def widened(self, cells: int) -> "RasterGrid":
        return RasterGrid(self.spacing, self.first - cells, self.stop + cells)


def default_resolution(density: float, metres: Array) -> float:
    """A round number of units that suits this many first returns to the square metre."""
    fitting = (side for side in _USUAL_RESOLUTIONS if density * side**2 >= _PULSES_PER_CELL)
    units = next(fitting, _USUAL_RESOLUTIONS[-1]) / math.sqrt(metres[0] * metres[1])
    numbers = np.multiply(_ROUND_NUMBERS, 10.0 ** math.floor(math.log10(units)))
    return float(f"{numbers[np.abs(np.log(numbers / units)).argmin()]:.2g}")


def check_resolution(spacing: Spacing) -> None:
    if not 0.95 * _FINEST <= spacing.side <= 1.05 * _COARSEST:
        raise ValueError(
            f"a resolution of {spacing.resolution:g} in the files' unit is {spacing.side:.3g} m, "
            f"but it must be from {_FINEST:g} to {_COARSEST:,g} m"
        )


def check_size(width: float, height: float, resolution: float) -> None:
    if width * height > MOST_CELLS or max(width, height) > MOST_CELLS_A_SIDE:
        raise ValueError(
            f"at a resolution of {resolution:g}, the rasters would have at least {width:,.0f} by "
            f"{height:,.0f} cells, past the limit of {MOST_CELLS:,} in all or "
            f"{MOST_CELLS_A_SIDE:,} a side; choose a coarser --resolution, or take a part of the "
            "survey at a time"
        )


class Footprint:
    """Where a survey's points lie, by squares of about a kilometre."""

    def __init__(self, spacing: Spacing) -> None:
        self._spacing = spacing
        # Each square has its lowest column and row, the negated highest ones, and then the area
        # that its points cover and their number.
        self._squares: dict[tuple[int, ...], tuple[Array, Array]] = {}

    def add(self, places: Array, counts: Array) -> None:
        """Takes occupied cells [N, 2], and the number of points in each."""
        squares = find_cells(places, self._spacing.cells(_SQUARE))
        areas = np.minimum(counts, min(self._spacing.side**2, 1e6))  # a point covers at most 1 m²
        sums = np.stack([squares.sums(areas), squares.sums(counts)], axis=1)
        sides = (*places.T, *-places.T)
        ends = np.stack([along[squares.lowest(along)] for along in sides], axis=1)
        for square, end, total in zip(map(tuple, squares.places.tolist()), ends, sums, strict=True):
            other_end, other_total = self._squares.get(square, (end, 0))
            self._squares[square] = np.minimum(end, other_end), total + other_total

    def grid(self) -> tuple[RasterGrid | None, int]:
        """The smallest grid that holds all but the strays, and the number of points outside it."""
        if not self._squares:
            return None, 0
        ends, sums = map(np.array, zip(*self._squares.values(), strict=True))
        least = min(_STRAY_AREA, _STRAY_SHARE * sums[:, 0].sum())
        is_kept = np.array([sum(self._areas_around(square)) >= least for square in self._squares])
        end = ends[is_kept if is_kept.any() else slice(None)].min(axis=0)
        outside = int(sums[(ends < end).any(axis=1), 1].sum())
        return RasterGrid(self._spacing, end[:2], 1 - end[2:]), outside

    def _areas_around(self, square: tuple[int, ...]) -> Iterator[float]:
        for other in product(*((along - 1, along, along + 1) for along in square)):
            if found := self._squares.get(other):
                yield found[1][0]
