import torch
from torch import Tensor

from pointcarlo import _checks as check
from pointcarlo.ops._backend import kernels
from pointcarlo.structures import Clouds


def bounding_boxes(clouds: Clouds) -> tuple[Tensor, Tensor]:
    """Each cloud's lower and upper corner, both [num_clouds, 3]. An empty cloud's are zero."""
    check.instance("clouds", clouds, Clouds)
    points = clouds.points.detach()
    lower, upper = kernels("boxes", points).boxes(points, clouds.batch, clouds.num_clouds)
    occupied = lower <= upper
    return torch.where(occupied, lower, 0), torch.where(occupied, upper, 0)


def measure(lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    """The lower corners and the longest sides, in float64. A box of no size counts as size 1."""
    corners = lower.double().contiguous()
    return corners, torch.threshold((upper - corners).amax(dim=1), check.SHORTEST_LENGTH, 1.0)
