"""For position gradients. A warp takes one row, as [bases, channels] @ [channels, 16 pairs]."""

import triton.language as tl
from torch import Tensor

from pointcarlo.ops.basisconv.gpu_basis import evaluate, load_basis
from pointcarlo.ops.basisconv.kernel_points import are_kernel_points
from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.runtime.gpu import (
    dot_precision,
    kernel,
    load_point,
    pair_scale,
    row_scale,
    scaled_offset,
)

_SIDE = tl.constexpr(16)


def add_gradients(
    rows: Rows,
    features: Tensor,
    basis: Tensor,
    visits: slice | None,
    slab: Tensor,
    pair_grads: Tensor,
) -> None:
    _basis_gradients.launch(
        slab.shape[0], rows.order if visits is None else rows.order[visits], *rows.gpu_geometry,
        features, basis, slab, pair_grads, features.shape[1] // 16, int(visits is None),
        dot_precision(features.dtype), basis.shape[1], are_kernel_points(basis), num_warps=1,
    )  # fmt: skip


@kernel
def _basis_gradients(
    order: tl.tensor, splits: tl.tensor, indices: tl.tensor, points: tl.tensor, centres: tl.tensor,
    batch: tl.tensor, radii: tl.tensor, sign: tl.float32, features: tl.tensor, basis: tl.tensor,
    slab: tl.tensor, pair_grads: tl.tensor, width: tl.int32, in_row_order: tl.int32,
    PRECISION: tl.constexpr, BASES: tl.constexpr, KERNEL_POINTS: tl.constexpr,
) -> None:  # fmt: skip
    row, base, lane = tl.load(order + tl.program_id(0)), tl.arange(0, BASES), tl.arange(0, _SIDE)
    functions = load_basis(basis + base[:, None], BASES, KERNEL_POINTS)
    centre, scale = load_point(centres, row), row_scale(batch, radii, sign, row)
    slab_row = tl.where(in_row_order != 0, row, tl.program_id(0)).to(tl.int64)
    grad_sums = slab + (slab_row * BASES + base[:, None]) * width * _SIDE + lane[None, :]
    start = tl.load(splits + row)
    length = (tl.load(splits + row + 1) - start).to(tl.int32)
    for step in range(0, length, _SIDE):
        place = start + tl.minimum(step + lane, length - 1)
        index = tl.load(indices + place)
        lines = features + index.to(tl.int64)[:, None] * width * _SIDE + lane[None, :]
        grad = tl.zeros([BASES, _SIDE], tl.float32)
        for channel in range(0, width * _SIDE, _SIDE):
            grad = tl.dot(tl.load(grad_sums + channel), tl.load(lines + channel).T, grad, PRECISION)
        scales = pair_scale(batch, radii, scale, index[None, :])
        x, y, z = scaled_offset(load_point(points, index[None, :]), centre, scales)
        activated, derivative, along = evaluate(functions, x, y, z, True)
        target, inside = pair_grads + place * 4, step + lane < length
        for axis in tl.static_range(3):
            tl.store(target + axis, tl.sum(grad * derivative * along[axis], 0), inside)
        tl.store(target + 3, tl.sum(grad * activated, 0), inside)
