"""Turns an absolute or relative length into each cloud's radius and a grid layout."""

import warnings
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pointcarlo import _checks as check
from pointcarlo.ops.boxes.api import measure_boxes
from pointcarlo.ops.grid.layout import SEARCH_MARGIN, Layout, axis_bits, fit_bits
from pointcarlo.structures import Clouds


class Ruler(NamedTuple):
    """The boxes of a batch. A hierarchy measures them once, for all its levels."""

    corners: Tensor  # [num_clouds, 3] float64
    units: Tensor  # [num_clouds] float64: what a length of 1 is in the data's units
    extent: list[float]  # of the boxes along each axis, in those units; known without the device
    relative: bool

    @classmethod
    def measure(cls, clouds: Clouds, relative: bool, num_clouds: int = 0) -> Self:
        check.instance("relative", relative, bool)
        num_clouds = max(num_clouds, clouds.num_clouds)
        if relative:
            return cls.of_boxes(*measure_boxes(clouds, num_clouds))
        corner = torch.tensor(clouds._lower, dtype=torch.float64)
        corners = corner.to(clouds.points.device, non_blocking=True).expand(num_clouds, 3)
        return cls(corners.contiguous(), corners.new_ones(num_clouds), _extent(clouds), False)

    @classmethod
    def of_boxes(cls, lower: Tensor, upper: Tensor) -> Self:
        """Lengths are relative to each box's longest side. A box of no size counts as size 1."""
        corners = lower.double()
        sides = (upper - corners).amax(dim=1)
        return cls(corners, torch.threshold(sides, check.SHORTEST_LENGTH, 1.0), [1.0] * 3, True)

    def wanted_bits(self, size: float) -> list[int]:
        return [axis_bits(extent, size) for extent in self.extent]

    def layout(self, radius: float, margin: float = SEARCH_MARGIN) -> Layout:
        bits = fit_bits(self.wanted_bits(radius * margin), self.units.shape[0])
        return Layout(self.corners, self.units * radius, margin, bits)

    def warn_if_coarse(self, clouds: Clouds, radius: float) -> None:
        """Warns when most coordinates are rounded to more than 1% of the radius."""
        if self.relative:
            radius *= max(_extent(clouds)) or 1.0
        largest_safe = radius / 100 / torch.finfo(clouds.points.dtype).eps
        if len(clouds) == 0 or max(map(abs, clouds._lower + clouds._upper)) <= largest_safe:
            return
        sample = clouds.points.detach()[:: len(clouds) // 256 + 1]
        typical = float(sample.abs().amax(dim=1).median())
        if typical > largest_safe:
            warnings.warn(
                f"{clouds.points.dtype} coordinates near {typical:.3g} are too coarse for a radius "
                f"of {radius:.3g}. Read them as float64, and subtract an origin before any cast.",
                stacklevel=3,
            )


def _extent(clouds: Clouds) -> list[float]:
    return [upper - lower for lower, upper in zip(clouds._lower, clouds._upper, strict=True)]
