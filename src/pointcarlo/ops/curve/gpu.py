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


def assume_sorted(batch: Tensor, num_clouds: int) -> tuple[Tensor, Tensor]:
    count, summary = batch.shape[0], batch.new_zeros(num_clouds + 2)
    order = torch.empty_like(batch, dtype=torch.int32)
    _assume_sorted.launch(
        ceil_div(max(count, num_clouds + 1), _BLOCK), batch, order, summary, count, num_clouds,
        count.bit_length(), _BLOCK,
    )  # fmt: skip
    return order, summary


@kernel
def _assume_sorted(
    batch: tl.tensor, order: tl.tensor, summary: tl.tensor, count: tl.int32, num_clouds: tl.int32,
    steps: tl.int32, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """A lane takes one row and, while there are any, bisects for one cloud."""
    first = tl.program_id(0) * BLOCK
    lane = first + tl.arange(0, BLOCK)
    row = tl.minimum(lane, count - 1)
    tl.store(order + row, row)
    descends = tl.load(batch + row) < tl.load(batch + tl.maximum(row - 1, 0))
    tl.store(summary + num_clouds + 1 + 0 * lane, 1, descends)
    if first <= num_clouds:
        split = tl.zeros([BLOCK], tl.int64)
        for step in range(steps):
            trial = tl.minimum(split + (1 << steps - 1 - step), count)
            split = tl.where(tl.load(batch - 1 + trial) < lane, trial, split)
        tl.store(summary + lane, split, lane <= num_clouds)


def gather_columns(points: Tensor, order: Tensor, count: int) -> tuple[Tensor, Tensor]:
    coordinates, rows = points.new_empty(points.shape[1], count), order.new_empty(count)
    _gather_columns.launch(
        count // 64, points, order, coordinates, rows, *points.shape, count, 64, num_warps=2
    )
    return coordinates, rows


@kernel
def _gather_columns(
    points: tl.tensor, order: tl.tensor, coordinates: tl.tensor, rows: tl.tensor, count: tl.int32,
    columns: tl.int32, stride: tl.int32, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    place = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row = tl.load(order + tl.minimum(place, count - 1))
    tl.store(rows + place, row)
    for first in range(0, columns, 8):
        column = first + tl.arange(0, 8).to(tl.int64)[:, None]
        values = tl.load(points + row.to(tl.int64)[None, :] * columns + column, column < columns)
        tl.store(coordinates + column * stride + place[None, :], values, column < columns)


@helper
def box_distance(point: tl.tuple, lower: tl.tuple, upper: tl.tuple) -> tl.tensor:
    """Squared. Without fused multiply-adds, no point in the box is nearer, even by rounding."""
    x = tl.maximum(tl.maximum(lower[0] - point[0], point[0] - upper[0]), 0)
    y = tl.maximum(tl.maximum(lower[1] - point[1], point[1] - upper[1]), 0)
    z = tl.maximum(tl.maximum(lower[2] - point[2], point[2] - upper[2]), 0)
    return x * x + y * y + z * z
