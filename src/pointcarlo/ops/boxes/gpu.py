"""One lane per point. Atomic minima and maxima are exact, so their order does not matter."""

import math

import triton.language as tl
from torch import Tensor

from pointcarlo.ops._triton import ceil_div, kernel, launch, load_point

_BLOCK = 256


def boxes(points: Tensor, batch: Tensor, num_clouds: int) -> tuple[Tensor, Tensor]:
    lower = points.new_full((num_clouds, 3), math.inf)
    upper = points.new_full((num_clouds, 3), -math.inf)
    count = points.shape[0]
    launch(_boxes, ceil_div(count, _BLOCK), points, batch, lower, upper, count, _BLOCK, num_warps=1)
    return lower, upper


@kernel
def _boxes(
    points: tl.tensor, batch: tl.tensor, lower: tl.tensor, upper: tl.tensor, count: tl.int32,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    point = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), count - 1)
    cloud, position = tl.load(batch + point), load_point(points, point)
    first_cloud = tl.min(cloud)
    if first_cloud == tl.max(cloud):
        for axis in tl.static_range(3):
            tl.atomic_min(lower + first_cloud * 3 + axis, tl.min(position[axis]), sem="relaxed")
            tl.atomic_max(upper + first_cloud * 3 + axis, tl.max(position[axis]), sem="relaxed")
    else:
        for axis in tl.static_range(3):
            # A look first spares nearly all the atomics.
            low, high, value = lower + cloud * 3 + axis, upper + cloud * 3 + axis, position[axis]
            tl.atomic_min(low, value, value < tl.load(low, volatile=True), sem="relaxed")
            tl.atomic_max(high, value, value > tl.load(high, volatile=True), sem="relaxed")
