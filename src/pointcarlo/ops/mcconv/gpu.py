"""Launches the two GPU designs: tensor cores where the precision allows, else plain arithmetic."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pointcarlo.ops.conv.balance import balanced_order
from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.mcconv import gpu_positions
from pointcarlo.ops.mcconv.gpu_lanes import backward_by_lanes, forward_by_lanes
from pointcarlo.ops.mcconv.gpu_layers import SPILLED
from pointcarlo.ops.mcconv.gpu_tiles import forward_by_tiles
from pointcarlo.ops.mcconv.gpu_tiles_backward import backward_by_tiles
from pointcarlo.ops.runtime.gpu import WARP, ceil_div, may_round, processors

CHANNEL_MULTIPLE = 16

# Warps per processor over a whole launch. Many short ones even out the forward pass. In the
# backward pass each writes its own gradients, so there are only as many as fit at once.
_FORWARD_WARPS, _BACKWARD_WARPS = 128, 8

pair_gradients = gpu_positions.pair_gradients


def forward(
    rows: Rows, weights: Tensor, features: Tensor, mlp: Sequence[Tensor], dtype: torch.dtype
) -> Tensor:
    shape = rows.count, features.shape[1]
    if rows.indices.shape[0] == 0:
        return features.new_zeros(shape, dtype=dtype)
    out, width, blocks = features.new_empty(shape, dtype=dtype), shape[1] // 16, mlp[0].shape[0]
    arguments = (
        balanced_order(rows),
        *rows.gpu_geometry,
        weights,
        features,
        *mlp,
        out,
        rows.count,
        width,
        blocks,
    )
    if may_round(features.dtype):
        groups = max(count for count in (1, 2, 3, 4) if width % count == 0)
        programs = ceil_div(rows.count, 16) * (width // groups)
        forward_by_tiles.launch(programs, *arguments, groups, num_warps=1, num_stages=1)
    else:
        programs, slots = _slots(rows, blocks, _FORWARD_WARPS)
        forward_by_lanes.launch(programs, *arguments, slots, _team(blocks), num_warps=1)
    return out


def backward(
    rows: Rows,
    weights: Tensor,
    features: Tensor,
    grad_out: Tensor,
    mlp: Sequence[Tensor],
    dtype: torch.dtype,
) -> tuple[Tensor, ...]:
    if rows.indices.shape[0] == 0:
        return torch.zeros_like(features, dtype=dtype), *map(torch.zeros_like, mlp)
    blocks, sizes = mlp[0].shape[0], [parameter.numel() for parameter in mlp]
    width = features.shape[1] // 16
    # The gradients' products would underflow in float16.
    by_tiles = may_round(features.dtype) and features.dtype != torch.float16
    if by_tiles:
        slots = _tile_slots(rows, width)
        programs = slots * width
    else:
        programs, slots = _slots(rows, blocks, _BACKWARD_WARPS)
    grad_features = torch.empty_like(features, dtype=dtype)
    partial = weights.new_empty(slots, sum(sizes))
    tensors = (
        balanced_order(rows), *rows.gpu_geometry, weights, features, grad_out, *mlp, grad_features,
        partial,
    )  # fmt: skip
    counts = rows.count, width, blocks, slots
    if by_tiles:
        registers = 255 if features.dtype == torch.float32 else 168
        backward_by_tiles.launch(
            programs, *tensors, *counts, num_warps=1, num_stages=1, maxnreg=registers
        )
    else:
        spill = weights.new_empty(programs, SPILLED.value)
        backward_by_lanes.launch(programs, *tensors, spill, *counts, _team(blocks), num_warps=1)
    grads = partial.sum(0).split_with_sizes(sizes)
    return grad_features, *(grad.view_as(like) for grad, like in zip(grads, mlp, strict=True))


def _slots(rows: Rows, blocks: int, warps: int) -> tuple[int, int]:
    """Programs, and slots that each get the same number of rows."""
    most = max(processors(rows.order.device) * warps * WARP // (2 * blocks), 1)
    slots = ceil_div(rows.count, ceil_div(rows.count, most))
    return ceil_div(slots * 2 * blocks, WARP), slots


def _team(blocks: int) -> int:
    """As many lanes as are sure to be in one slot and in one warp."""
    return math.gcd(2 * blocks, 16)


def _tile_slots(rows: Rows, width: int) -> int:
    """Enough to fill the GPU. Up to eight times as many even it out, if each keeps 64 rows."""
    groups, filling = ceil_div(rows.count, 8), ceil_div(processors(rows.order.device) * 12, width)
    most = min(max(groups // 8, filling), 8 * filling)
    return ceil_div(groups, ceil_div(groups, most))
