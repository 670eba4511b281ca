import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops.boxes.api import measure
from pointcarlo.ops.runtime.cpu import Array, even_chunks, kernel, run


def boxes(points: Tensor, batch: Tensor, num_clouds: int) -> tuple[Tensor, Tensor]:
    chunks = even_chunks(len(points), max(2**17, 16 * num_clouds))
    lowers, uppers = zip(*run(_boxes, chunks, points, batch, num_clouds), strict=True)
    return torch.from_numpy(np.min(lowers, axis=0)), torch.from_numpy(np.max(uppers, axis=0))


def corners_and_sides(points: Tensor, batch: Tensor, num_clouds: int) -> tuple[Tensor, Tensor]:
    return measure(*boxes(points, batch, num_clouds))


@kernel
def _boxes(points: Array, batch: Array, clouds: int, first: int, stop: int) -> tuple[Array, Array]:
    lower = np.full((clouds, 3), np.inf, points.dtype)
    upper = np.full((clouds, 3), -np.inf, points.dtype)
    for point in range(first, stop):
        cloud = batch[point]
        for axis in range(3):
            # New extremes are rare, so these branches predict well and seldom store.
            if points[point, axis] < lower[cloud, axis]:
                lower[cloud, axis] = points[point, axis]
            if points[point, axis] > upper[cloud, axis]:
                upper[cloud, axis] = points[point, axis]
    return lower, upper
