"""Turns an absolute or relative length into each cloud's radius and a grid layout."""

import warnings
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.ops.boxes.api import measure
from pointcarlo.ops.grid.keys import SEARCH_MARGIN, KeyLayout, axis_bits, even_bits, fit_bits
from pointcarlo.ops.runtime import padding, transforms
from pointcarlo.ops.runtime.dispatch import kernels
from pointcarlo.structures import Clouds


class LengthScale(NamedTuple):
    """The boxes of a batch. A hierarchy measures them once, for all its levels."""

    corners: Tensor  # [num_clouds, 3] float64
    sides: Tensor | None  # [num_clouds] float64: the unit of relative lengths, or None
    extent: list[float] | None  # along each axis, in the lengths' units, if the host knows it

    @classmethod
    def measure(cls, clouds: Clouds, relative: bool, num_clouds: int = 0) -> Self:
        transforms.refuse_unsupported()
        check.instance("relative", relative, bool)
        num_clouds = max(num_clouds, clouds.num_clouds)
        points = clouds.points.detach()
        if relative or padding.active():
            backend = kernels("boxes", points)
            corners, sides = backend.corners_and_sides(points, clouds.batch, num_clouds)
            return cls(corners, sides, [1.0] * 3) if relative else cls(corners, None, None)
        corners = torch.from_numpy(np.tile(clouds._lower, (num_clouds, 1)))
        return cls(corners.to(points.device, non_blocking=True), None, _extent(clouds))

    @classmethod
    def of_boxes(cls, lower: Tensor, upper: Tensor) -> Self:
        """For lengths relative to boxes that the caller has measured."""
        return cls(*measure(lower, upper), [1.0] * 3)

    def radii(self, radius: float) -> Tensor:
        if self.sides is None:
            return self.corners.new_full(self.corners.shape[:1], radius)
        return self.sides * radius

    def wanted_bits(self, size: float) -> list[int]:
        if self.extent is None:
            return even_bits(self.corners.shape[0])
        return [axis_bits(extent, size) for extent in self.extent]

    def layout(self, radius: float, margin: float = SEARCH_MARGIN) -> KeyLayout:
        bits = fit_bits(self.wanted_bits(radius * margin), self.corners.shape[0])
        return KeyLayout(self.corners, self.radii(radius), margin, bits)

    def warn_if_coarse(self, clouds: Clouds, radius: float) -> None:
        """Warns when most coordinates are rounded to more than 1% of the radius."""
        if padding.active():
            return
        if self.sides is not None:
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
