"""A sample of points that is the same whether a scan is sampled whole or in parts."""

import torch
from torch import Tensor

from pointcarlo.ops.runtime import transforms
from pointcarlo.ops.runtime.padding import chosen_rows

# Odd, so that a voxel's key is a 64-bit hash. Two voxels all but never share one.
STRIDES = (0x2545F4914F6CDD1D, 0x1B03738712FAD5C9, 0x369DEA0F31A53F85)


@torch.no_grad()
def voxel_sample(points: Tensor, side: float, batch: Tensor | None = None) -> Tensor:
    """The rows nearest to the centre of their voxel, in a grid that is fixed to the origin.

    Ties all stay, so the order does not matter, and the sample of joined samples is the whole's.
    """
    if points.is_cpu and points.dtype == torch.float64 and not transforms.active():
        from pointcarlo.models.voxels_cpu import sample

        return sample(points, side, batch)
    keys = points.new_zeros(len(points), dtype=torch.int64) if batch is None else batch.clone()
    distances = points.new_zeros(len(points))
    for along, stride in zip(points.T, STRIDES, strict=True):
        # A GPU divides by a plain number through its reciprocal, which moves points on an edge.
        place = along / points.new_full((), side)
        keys.add_((cells := place.floor()).long(), alpha=stride)
        distances += place.sub_(cells).sub_(0.5).square_()
    least = torch.full_like(distances, torch.inf)
    least.scatter_reduce_(0, voxels := _numbered(keys), distances, "amin")
    return chosen_rows(distances == least.take(voxels))


def _numbered(keys: Tensor) -> Tensor:
    if keys.is_cpu:
        return keys.unique(return_inverse=True)[1]
    ordered, order = keys.sort()  # `unique` would wait for the GPU
    numbers = (ordered.diff(prepend=ordered[:1]) != 0).cumsum(0)
    return torch.empty_like(numbers).scatter_(0, order, numbers)
