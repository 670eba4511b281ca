"""One lane per point. Atomic minima are exact, so their order does not matter."""

import math

import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.checks import SHORTEST_LENGTH
from pointcarlo.ops.runtime.gpu import ceil_div, kernel, load_point

_BLOCK = 256
_SHORTEST_LENGTH = tl.constexpr(SHORTEST_LENGTH)


def boxes(points: Tensor, batch: Tensor, num_clouds: int) -> tuple[Tensor, Tensor]:
    minima = _find_minima(points, batch, num_clouds)
    return minima[:, 0], -minima[:, 1]


def corners_and_sides(points: Tensor, batch: Tensor, num_clouds: int) -> tuple[Tensor, Tensor]:
    minima = _find_minima(points, batch, num_clouds)
    corners = points.new_empty(num_clouds, 3, dtype=torch.float64)
    sides = corners.new_empty(num_clouds)
    _sides.launch(ceil_div(num_clouds, _BLOCK), minima, corners, sides, num_clouds, _BLOCK)
    return corners, sides


def _find_minima(points: Tensor, batch: Tensor, num_clouds: int) -> Tensor:
    """[num_clouds, 2, 3]: the minima of the coordinates, and of their negatives."""
    minima, count = points.new_full((num_clouds, 2, 3), math.inf), points.shape[0]
    _minima.launch(ceil_div(count, _BLOCK), points, batch, minima, count, _BLOCK, num_warps=1)
    return minima


@kernel
def _minima(
    points: tl.tensor, batch: tl.tensor, minima: tl.tensor, count: tl.int32, BLOCK: tl.constexpr
) -> None:
    point = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), count - 1)
    cloud = tl.load(batch + point)
    x, y, z = load_point(points, point)
    values, first_cloud = (x, y, z, x * -1, y * -1, z * -1), tl.min(cloud)
    if first_cloud == tl.max(cloud):
        for slot in tl.static_range(6):
            tl.atomic_min(minima + first_cloud * 6 + slot, tl.min(values[slot]), sem="relaxed")
    else:
        for slot in tl.static_range(6):
            least = minima + cloud * 6 + slot
            lower = values[slot] < tl.load(least, volatile=True)  # spares nearly all the atomics
            tl.atomic_min(least, values[slot], lower, sem="relaxed")


@kernel
def _sides(
    minima: tl.tensor, corners: tl.tensor, sides: tl.tensor, count: tl.int32, BLOCK: tl.constexpr
) -> None:
    cloud = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), count - 1)
    longest = tl.zeros([BLOCK], tl.float64)
    for axis in tl.static_range(3):
        lower = tl.load(minima + cloud * 6 + axis).to(tl.float64)
        upper = -tl.load(minima + cloud * 6 + 3 + axis).to(tl.float64)
        longest = tl.maximum(longest, upper - lower)
        tl.store(corners + cloud * 3 + axis, lower)
    tl.store(sides + cloud, tl.where(longest > _SHORTEST_LENGTH, longest, 1.0))
