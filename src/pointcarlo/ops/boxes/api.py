import torch
from torch import Tensor

from pointcarlo import _checks as check
from pointcarlo.ops._backend import kernels
from pointcarlo.structures import Clouds


def bounding_boxes(clouds: Clouds) -> tuple[Tensor, Tensor]:
    """Each cloud's lower and upper corner, both [num_clouds, 3]. An empty cloud's are zero."""
    check.instance("clouds", clouds, Clouds)
    lower, upper = measure_boxes(clouds, clouds.num_clouds)
    occupied = lower <= upper
    return torch.where(occupied, lower, 0), torch.where(occupied, upper, 0)


def measure_boxes(clouds: Clouds, num_clouds: int) -> tuple[Tensor, Tensor]:
    """The corners as the kernels leave them: an empty cloud's lower one is above its upper one."""
    points = clouds.points.detach()
    return kernels("boxes", points).boxes(points, clouds.batch, num_clouds)
