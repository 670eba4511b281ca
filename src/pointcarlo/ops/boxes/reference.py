import math

from torch import Tensor

from pointcarlo.ops.boxes.api import measure


def boxes(points: Tensor, batch: Tensor, num_clouds: int) -> tuple[Tensor, Tensor]:
    clouds = batch[:, None].expand(-1, 3)
    infinite = points.new_full((num_clouds, 3), math.inf)
    lower = infinite.scatter_reduce(0, clouds, points, "amin")
    return lower, (-infinite).scatter_reduce(0, clouds, points, "amax")


def corners_and_sides(points: Tensor, batch: Tensor, num_clouds: int) -> tuple[Tensor, Tensor]:
    return measure(*boxes(points, batch, num_clouds))
