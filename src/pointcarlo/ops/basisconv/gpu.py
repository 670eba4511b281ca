"""One warp to a row and a tile of channels. Every 16 pairs are one product on the tensor cores:
[bases, pairs] @ [pairs, channels]."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointcarlo.ops._rows import Rows
from pointcarlo.ops._triton import (
    ceil_div,
    helper,
    kernel,
    launch,
    load_point,
    processors,
    scaled_offset,
)
from pointcarlo.ops.basisconv import gelu

CHANNEL_MULTIPLE = 16
SLAB_BYTES = 2**29
_TILE = {"PAIRS": 16, "num_warps": 1, "num_stages": 1}
_WIDEST_TILE = 64
_PROGRAMS_PER_PROCESSOR = 128

_MULTIPLE = tl.constexpr(CHANNEL_MULTIPLE)
_T_SCALE, _TAIL = tl.constexpr(gelu.T_SCALE), tl.constexpr(gelu.TAIL_POLYNOMIAL)
_BELL_EXPONENT, _BELL_PEAK = tl.constexpr(gelu.BELL_EXPONENT), tl.constexpr(gelu.BELL_PEAK)


def project(
    rows: Rows, weights: Tensor, features: Tensor, basis: Tensor, visits: slice | None, slab: Tensor
) -> None:
    _launch(rows, weights, features, basis, visits, slab, False)


def project_back(
    rows: Rows, weights: Tensor, grad_out: Tensor, basis: Tensor, visits: slice | None, slab: Tensor
) -> Tensor:
    return _launch(rows, weights, grad_out, basis, visits, slab, True).sum(0)


def _launch(
    rows: Rows,
    weights: Tensor,
    features: Tensor,
    basis: Tensor,
    visits: slice | None,
    slab: Tensor,
    backward: bool,
) -> Tensor:
    """Returns each program's share of the basis's gradient, where there is one."""
    count, channels = slab.shape[0], features.shape[1]
    tile = min(triton.next_power_of_2(channels), _WIDEST_TILE)
    across = ceil_div(channels, tile)
    turns = max(count * across // (processors(slab.device) * _PROGRAMS_PER_PROCESSOR), 1)
    programs = ceil_div(count, turns) * across
    partial = basis.new_empty(programs, *basis.shape) if backward else basis
    # Three TF32 products on split operands are as accurate as one in float32.
    rounded = features.dtype != torch.float32 or torch.backends.cuda.matmul.fp32_precision == "tf32"
    launch(
        _project, programs, rows.order, *rows.geometry, weights, features, basis, slab, partial,
        0 if visits is None else visits.start, count, turns, channels // CHANNEL_MULTIPLE,
        int(visits is None), backward, "tf32" if rounded else "tf32x3", basis.shape[1], tile,
        **_TILE,
    )  # fmt: skip
    return partial


@kernel
def _project(
    order: tl.tensor, splits: tl.tensor, indices: tl.tensor, points: tl.tensor, centres: tl.tensor,
    batch: tl.tensor, radii: tl.tensor, sign: tl.float32, weights: tl.tensor, features: tl.tensor,
    basis: tl.tensor, slab: tl.tensor, partial: tl.tensor, first_visit: tl.int32, count: tl.int32,
    turns: tl.int32, channel_groups: tl.int32, in_row_order: tl.int32, BACKWARD: tl.constexpr,
    PRECISION: tl.constexpr, BASES: tl.constexpr, TILE: tl.constexpr, PAIRS: tl.constexpr,
) -> None:  # fmt: skip
    channels = channel_groups * _MULTIPLE
    across = tl.cdiv(channels, TILE)
    channel = tl.program_id(0) % across * TILE + tl.arange(0, TILE)[None, :]
    base = tl.arange(0, BASES)[:, None]
    along_x, along_y = tl.load(basis + base), tl.load(basis + BASES + base)
    along_z, bias = tl.load(basis + 2 * BASES + base), tl.load(basis + 3 * BASES + base)
    nothing = tl.zeros([BASES, PAIRS], tl.float32)
    grads = nothing, nothing, nothing, nothing

    first = tl.program_id(0) // across * turns
    for visit in range(first, tl.minimum(first + turns, count)):
        row = tl.load(order + first_visit + visit)
        start = tl.load(splits + row)
        length = (tl.load(splits + row + 1) - start).to(tl.int32)
        centre = load_point(centres, row)
        scale = sign / tl.load(radii + tl.load(batch + row)).to(tl.float32)
        slab_row = tl.where(in_row_order != 0, row, visit).to(tl.int64)
        target = slab + slab_row * channels * BASES + channel * BASES + base
        if BACKWARD:
            grad_sums = tl.load(target, channel < channels, 0.0)

        sums = tl.zeros([BASES, TILE], tl.float32)
        for step in range(0, length, PAIRS):
            pair = step + tl.arange(0, PAIRS)
            # Past its end a row repeats its last pair, with weight 0.
            index = tl.load(indices + start + tl.minimum(pair, length - 1)).to(tl.uint32)
            weight = tl.load(weights + start + pair, pair < length, 0.0)[None, :]
            lines = (index[:, None] * channel_groups).to(tl.int64) * _MULTIPLE
            values = tl.load(features + channel + lines, channel < channels, 0.0)
            x, y, z = scaled_offset(load_point(points, index[None, :]), centre, scale)
            activated, slope = _gelu(bias + x * along_x + y * along_y + z * along_z)
            bases = (weight * activated).to(values.dtype)
            sums = tl.dot(bases, values, sums, PRECISION)
            if BACKWARD:
                grad = tl.dot(grad_sums, tl.trans(values), input_precision=PRECISION) * (weight * slope)
                grads = grads[0] + x * grad, grads[1] + y * grad, grads[2] + z * grad, grads[3] + grad
        tl.store(target, sums, channel < channels)

    if BACKWARD:
        for axis in tl.static_range(4):
            share = partial + (tl.program_id(0) * 4 + axis) * BASES + base
            tl.store(share, tl.sum(grads[axis], 1, keep_dims=True))


@helper
def _gelu(x: tl.tensor) -> tl.tuple:
    """The value and the slope."""
    root = tl.rsqrt(tl.abs(x) * _T_SCALE + 1)  # its square is a cheaper reciprocal than 1 / x
    t, bell = root * root, tl.exp2(x * x * _BELL_EXPONENT)
    tail = ((((t * _TAIL[0] + _TAIL[1]) * t + _TAIL[2]) * t + _TAIL[3]) * t + _TAIL[4]) * t * bell
    below = tl.where(x < 0, tail, 1 - tail)
    return x * below, below + x * _BELL_PEAK * bell
