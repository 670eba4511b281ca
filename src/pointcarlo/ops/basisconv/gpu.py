"""A warp takes up to 32 rows and a tile of channels. Every 16 pairs of a row are one product on
the tensor cores: [bases, pairs] @ [pairs, channels].

The tiles of all its rows form one loop, so that Triton can fetch the next ones' features while it
multiplies. What a tile needs to know of its row waits in one lane's registers.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.basisconv import gpu_positions, gpu_rows
from pointcarlo.ops.basisconv.gpu_basis import evaluate, load_basis
from pointcarlo.ops.basisconv.kernel_points import are_kernel_points
from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.runtime.gpu import (
    WARP,
    ceil_div,
    dot_precision,
    helper,
    kernel,
    load_point,
    pair_scale,
    processors,
    row_scale,
    scaled_offset,
)

CHANNEL_MULTIPLE = 16
BASES_LAST = False
SLAB_BYTES = 2**30
FUSED_BYTES = 0
_WIDEST_TILE = 64
_PROGRAMS_PER_PROCESSOR = 96  # enough to even out dense places, and no more: each fills a pipeline

_LANES, _PAIRS, _MULTIPLE = tl.constexpr(WARP), tl.constexpr(16), tl.constexpr(CHANNEL_MULTIPLE)

take_rows, put_rows, add_gradients = (
    gpu_rows.take_rows,
    gpu_rows.put_rows,
    gpu_positions.add_gradients,
)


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
    if rows.indices.shape[0] == 0:
        slab.zero_()
        return torch.zeros_like(basis)[None]
    count, channels = slab.shape[0], features.shape[1]
    tile = min(triton.next_power_of_2(channels), _WIDEST_TILE)
    across = ceil_div(channels, tile)
    turns = min(ceil_div(count * across, processors(slab.device) * _PROGRAMS_PER_PROCESSOR), WARP)
    programs = ceil_div(count, turns) * across
    partial = basis.new_empty(programs, *basis.shape) if backward else basis
    precision = dot_precision(features.dtype)
    stages = 3 if features.dtype == torch.float32 else 5  # as many as shared memory takes
    _project.launch(
        programs, rows.order if visits is None else rows.order[visits], *rows.gpu_geometry, weights,
        features, basis, slab, partial, count, turns, channels // CHANNEL_MULTIPLE,
        int(visits is None), backward, precision, basis.shape[1], are_kernel_points(basis), tile,
        stages, num_warps=1,
    )  # fmt: skip
    return partial


@kernel
def _project(
    order: tl.tensor, splits: tl.tensor, indices: tl.tensor, points: tl.tensor, centres: tl.tensor,
    batch: tl.tensor, radii: tl.tensor, sign: tl.float32, weights: tl.tensor, features: tl.tensor,
    basis: tl.tensor, slab: tl.tensor, partial: tl.tensor, count: tl.int32, turns: tl.int32,
    width: tl.int32, in_row_order: tl.int32, BACKWARD: tl.constexpr, PRECISION: tl.constexpr,
    BASES: tl.constexpr, KERNEL_POINTS: tl.constexpr, TILE: tl.constexpr, STAGES: tl.constexpr,
) -> None:  # fmt: skip
    """`width` counts groups of 16 channels, which tells the compiler that rows are aligned."""
    channels = width * _MULTIPLE
    across = tl.cdiv(channels, TILE)
    channel = tl.program_id(0) % across * TILE + tl.arange(0, TILE)[None, :]
    base, functions = tl.arange(0, BASES)[:, None], load_basis(basis, BASES, KERNEL_POINTS)

    visits = tl.program_id(0) // across * turns + tl.arange(0, _LANES)
    own = (tl.arange(0, _LANES) < turns) & (visits < count)
    rows = tl.load(order + visits, own, 0)
    starts = tl.load(splits + rows)
    lengths = (tl.load(splits + rows + 1) - starts).to(tl.int32)
    # Past its end a row repeats its last pair with weight 0, and an empty row the first of all.
    starts = tl.where(lengths > 0, starts, 0)
    scales = row_scale(batch, radii, sign, rows)
    scales = tl.where(lengths > 0, scales, 0.0)
    xs, ys, zs = load_point(centres, rows)
    slab_rows = tl.where(in_row_order != 0, rows, visits)
    tiles = tl.where(own, tl.maximum(tl.cdiv(lengths, _PAIRS), 1), 0)
    ends = tl.cumsum(tiles)

    sums, nothing = tl.zeros([BASES, TILE], tl.float32), tl.zeros([BASES, _PAIRS], tl.float32)
    grads = nothing, nothing, nothing, nothing
    for tile in tl.range(tl.max(ends), num_stages=STAGES):
        turn = tl.sum((ends <= tile).to(tl.int32))
        length, step = _pick(lengths, turn), (tile - _pick(ends - tiles, turn)) * _PAIRS
        pair = step + tl.arange(0, _PAIRS)
        place = _pick(starts, turn) + tl.minimum(pair, tl.maximum(length - 1, 0))
        index = tl.load(indices + place).to(tl.uint32)
        weight = tl.where(pair < length, tl.load(weights + place), 0.0)[None, :]
        lines = (index[:, None] * width).to(tl.int64) * _MULTIPLE
        values = tl.load(features + channel + lines, channel < channels, 0.0)
        centre = _pick(xs, turn), _pick(ys, turn), _pick(zs, turn)
        scale = pair_scale(batch, radii, _pick(scales, turn), index[None, :])
        x, y, z = scaled_offset(load_point(points, index[None, :]), centre, scale)
        activated, derivative, _ = evaluate(functions, x, y, z)
        sums = tl.dot((weight * activated).to(values.dtype), values, sums, PRECISION)

        target = slab + _pick(slab_rows, turn).to(tl.int64) * channels * BASES
        target += base * channels + channel
        if BACKWARD:
            grad_sums = tl.load(target, channel < channels, 0.0)
            grad = tl.dot(grad_sums, values.T, input_precision=PRECISION) * (weight * derivative)
            grads = grads[0] + x * grad, grads[1] + y * grad, grads[2] + z * grad, grads[3] + grad
        if step + _PAIRS >= length:
            if length == 0:
                sums = tl.zeros_like(sums)
            tl.store(target, sums, channel < channels)
            sums = tl.zeros_like(sums)

    if BACKWARD:
        for axis in tl.static_range(4):
            share = partial + (tl.program_id(0) * 4 + axis) * BASES + base
            tl.store(share, tl.sum(grads[axis], 1, keep_dims=True))


@helper
def _pick(lanes: tl.tensor, lane: tl.tensor) -> tl.tensor:
    """One lane's value, by a shuffle."""
    return tl.sum(tl.gather(lanes, tl.zeros([1], tl.int32) + lane, 0))
