from functools import cache

import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.curve.hilbert import STEPS
from pointcarlo.ops.runtime.gpu import ceil_div, helper, kernel, load_point

_BLOCK = 256
NO_ROW = tl.constexpr(2**31 - 1)


def curve_keys(points: Tensor, batch: Tensor, corners: Tensor, sides: Tensor, depth: int) -> Tensor:
    keys, count = torch.empty_like(batch), batch.shape[0]
    _curve_keys.launch(
        ceil_div(count, _BLOCK), points, batch, corners, sides, _steps(points.device), keys, count,
        depth, _BLOCK,
    )  # fmt: skip
    return keys


@cache
def _steps(device: torch.device) -> Tensor:
    return torch.tensor(STEPS, dtype=torch.int32, device=device)


@kernel
def _curve_keys(
    points: tl.tensor, batch: tl.tensor, corners: tl.tensor, sides: tl.tensor, steps: tl.tensor,
    keys: tl.tensor, count: tl.int32, depth: tl.int32, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    point = tl.minimum(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), count - 1)
    cloud, cells = tl.load(batch + point), (1 << depth).to(tl.float64)
    position, corner = load_point(points, point), load_point(corners, cloud)
    scale = cells / tl.load(sides + cloud)
    x = _cell((position[0] - corner[0]) * scale, cells)
    y = _cell((position[1] - corner[1]) * scale, cells)
    z = _cell((position[2] - corner[2]) * scale, cells)
    key, state = cloud, tl.zeros_like(x)
    for level in range(depth):
        bit = depth - 1 - level
        step = tl.load(steps + (state | (x >> bit & 1) << 2 | (y >> bit & 1) << 1 | z >> bit & 1))
        key, state = key << 3 | step & 7, step & -8
    tl.store(keys + point, key)


@helper
def _cell(position: tl.tensor, cells: tl.tensor) -> tl.tensor:
    return tl.where(position > 0, tl.minimum(position, cells - 1), 0).to(tl.int32)


@helper
def box_distance(point: tl.tuple, lower: tl.tuple, upper: tl.tuple) -> tl.tensor:
    """Squared. Without fused multiply-adds, no point in the box is nearer, even by rounding."""
    x = tl.maximum(tl.maximum(lower[0] - point[0], point[0] - upper[0]), 0)
    y = tl.maximum(tl.maximum(lower[1] - point[1], point[1] - upper[1]), 0)
    z = tl.maximum(tl.maximum(lower[2] - point[2], point[2] - upper[2]), 0)
    return x * x + y * y + z * z
