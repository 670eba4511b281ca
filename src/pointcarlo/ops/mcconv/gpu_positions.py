"""For position gradients. A warp takes 32 consecutive pairs, whatever their rows, through every
group of two blocks. A group's layers are block-diagonal 16 x 16 products."""

from collections.abc import Sequence

import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.ragged.api import repeat_rows
from pointcarlo.ops.runtime.gpu import (
    WARP,
    ceil_div,
    dot_precision,
    helper,
    kernel,
    load_point,
    pair_scale,
    row_scale,
    scaled_offset,
)

_PAIRS, _SIDE = tl.constexpr(WARP), tl.constexpr(16)


def pair_gradients(rows: Rows, features: Tensor, grad_out: Tensor, mlp: Sequence[Tensor]) -> Tensor:
    total = rows.indices.shape[0]
    numbers = torch.arange(rows.count, dtype=torch.int32, device=features.device)
    owners = repeat_rows(numbers[:, None], rows.splits, total, rows.longest)
    out = mlp[0].new_empty(total, 4)
    _mlp_gradients.launch(
        ceil_div(total, WARP), owners, *rows.gpu_geometry, features, grad_out, *mlp, out,
        rows.count, features.shape[1] // 16, mlp[0].shape[0], dot_precision(features.dtype),
        num_warps=1,
    )  # fmt: skip
    return out


@kernel
def _mlp_gradients(
    owners: tl.tensor, splits: tl.tensor, indices: tl.tensor, points: tl.tensor, centres: tl.tensor,
    batch: tl.tensor, radii: tl.tensor, sign: tl.float32, features: tl.tensor, grad_out: tl.tensor,
    w1: tl.tensor, b1: tl.tensor, w2: tl.tensor, b2: tl.tensor, w3: tl.tensor, b3: tl.tensor,
    out: tl.tensor, count: tl.int32, width: tl.int32, blocks: tl.int32, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    total = tl.load(splits + count)  # a padded list goes on past it
    if tl.program_id(0).to(tl.int64) * _PAIRS >= total:
        return
    pair = tl.program_id(0).to(tl.int64) * _PAIRS + tl.arange(0, _PAIRS)
    place = tl.minimum(pair, total - 1)[:, None]
    row, index = tl.load(owners + place).to(tl.int64), tl.load(indices + place).to(tl.int64)
    scale = pair_scale(batch, radii, row_scale(batch, radii, sign, row), index)
    x, y, z = scaled_offset(load_point(points, index), load_point(centres, row), scale)

    nothing = tl.zeros([_PAIRS, _SIDE], tl.float32)
    sums = nothing, nothing, nothing, nothing
    for group in range(width):
        channel = group * _SIDE + tl.arange(0, _SIDE)[None, :]
        unit = tl.minimum(channel, blocks * 8 - 1)  # surplus channels are 0, whatever their kernel
        along = load_point(w1, unit)
        hidden1 = tl.maximum(tl.load(b1 + unit) + x * along[0] + y * along[1] + z * along[2], 0.0)
        layer2, layer3 = _diagonal(w2, group, blocks), _diagonal(w3, group, blocks)
        hidden2 = tl.dot(hidden1, layer2.T, input_precision=PRECISION) + tl.load(b2 + unit)

        grad3 = tl.load(features + index * width * _SIDE + channel).to(tl.float32)
        grad3 *= tl.load(grad_out + row * width * _SIDE + channel).to(tl.float32)
        grad2 = tl.where(hidden2 > 0, tl.dot(grad3, layer3, input_precision=PRECISION), 0.0)
        grad1 = tl.where(hidden1 > 0, tl.dot(grad2, layer2, input_precision=PRECISION), 0.0)
        sums = (
            sums[0] + grad1 * along[0],
            sums[1] + grad1 * along[1],
            sums[2] + grad1 * along[2],
            sums[3] + grad2 * hidden2 + grad3 * tl.load(b3 + unit),
        )
    for column in tl.static_range(4):
        tl.store(out + pair * 4 + column, tl.sum(sums[column], 1), pair < total)


@helper
def _diagonal(matrices: tl.tensor, group: tl.tensor, blocks: tl.tensor) -> tl.tensor:
    """Two blocks' weights, with a row per output."""
    output, place = tl.arange(0, _SIDE)[:, None], tl.arange(0, _SIDE)[None, :]
    unit = group * _SIDE + output
    used = (unit < blocks * 8) & (output // 8 == place // 8)
    return tl.load(matrices + unit * 8 + place % 8, used, 0.0)
