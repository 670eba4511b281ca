import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.interop import Array
from pointcarlo.ops.runtime.dispatch import kernels
from pointcarlo.ops.runtime.library import flat_clouds, operator
from pointcarlo.structures import Clouds, as_clouds


def bounding_boxes(clouds: Clouds | Array) -> tuple[Tensor, Tensor]:
    """Returns the lower and the upper corner of each cloud's bounding box.

    Both have the shape [num_clouds, 3]. The corners of an empty cloud are zero.
    """
    flat = flat_clouds(as_clouds("clouds", clouds))
    return (_registered if torch.compiler.is_compiling() else _boxes)(*flat)


def _boxes(points: Tensor, batch: Tensor, num_clouds: int) -> tuple[Tensor, Tensor]:
    lower, upper = kernels("boxes", points).boxes(points, batch, num_clouds)
    occupied = lower <= upper
    return torch.where(occupied, lower, 0), torch.where(occupied, upper, 0)


def _fake(points: Tensor, batch: Tensor, num_clouds: int) -> tuple[Tensor, Tensor]:
    return points.new_empty(num_clouds, 3), points.new_empty(num_clouds, 3)


@operator("bounding_boxes", _fake)
def _registered(points: Tensor, batch: Tensor, num_clouds: int) -> tuple[Tensor, Tensor]:
    lower, upper = _boxes(*flat_clouds(Clouds(points, batch, num_clouds=num_clouds)))
    return lower.contiguous(), upper.contiguous()


def measure(lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    """The lower corners and the longest sides, in float64. A box of no size counts as size 1."""
    corners = lower.double().contiguous()
    return corners, torch.threshold((upper - corners).amax(dim=1), check.SHORTEST_LENGTH, 1.0)
