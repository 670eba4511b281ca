"""The forward pass on tensor cores, for TF32 and the half types.

A warp takes 16 rows and steps through the t-th pair of each, so sums need no reduction across
lanes. Two blocks of kernels make a group, whose layers are block-diagonal 16 x 16 products. A warp
keeps up to four groups in registers, which share the loads of a pair's index, offset and weight.

Tiles are in the order of a load, which gives lane t the columns 4t to 4t + 3. A product leaves it
with 2t, 2t + 1, 2t + 8 and 2t + 9, and wants those or, in TF32, every fourth. The matrices are
shuffled to make up for that, so `_from_product` and `_as_operand` only rename registers.
"""

import triton.language as tl

from pointcarlo.ops.runtime.gpu import (
    helper,
    kernel,
    load_point,
    pair_scale,
    row_scale,
    scaled_offset,
)

_SIDE = tl.constexpr(16)


@kernel
def forward_by_tiles(
    order: tl.tensor, splits: tl.tensor, indices: tl.tensor, points: tl.tensor, centres: tl.tensor,
    batch: tl.tensor, radii: tl.tensor, sign: tl.float32, weights: tl.tensor, features: tl.tensor,
    w1: tl.tensor, b1: tl.tensor, w2: tl.tensor, b2: tl.tensor, w3: tl.tensor, b3: tl.tensor,
    out: tl.tensor, count: tl.int32, width: tl.int32, blocks: tl.int32,
    GROUPS: tl.constexpr,
) -> None:  # fmt: skip
    DTYPE: tl.constexpr = features.dtype.element_ty
    across, units = width // GROUPS, blocks * 8
    first_unit = tl.program_id(0) % across * (GROUPS * _SIDE)
    channel = tl.max_contiguous(first_unit + tl.arange(0, _SIDE), 4)[None, :]
    mlps = ()
    for group in tl.static_range(GROUPS):
        mlps += (_load_group((w1, b1, w2, b2, w3, b3), first_unit + group * _SIDE, units, DTYPE),)

    visit = tl.program_id(0) // across * _SIDE + tl.arange(0, _SIDE)
    row = tl.load(order + tl.minimum(visit, count - 1))
    start = tl.load(splits + row)
    length = (tl.load(splits + row + 1) - start).to(tl.int32)
    # Past its end a row repeats its last pair with weight 0, and an empty row the first of all.
    start, last = tl.where(length > 0, start, 0), tl.maximum(length - 1, 0)
    centre = load_point(centres, row)
    scale = row_scale(batch, radii, sign, row)

    sums = ()
    for _ in tl.static_range(GROUPS):
        sums += (tl.zeros([_SIDE, _SIDE], tl.float32),)
    next_index = tl.load(indices + start)
    for step in range(tl.max(length)):
        index = next_index.to(tl.uint32)  # loaded a step early, which saves a quarter of the time
        next_index = tl.load(indices + start + tl.minimum(step + 1, last))
        weight = tl.load(weights + start + tl.minimum(step, last))
        weight = tl.where(step < length, weight, 0.0)[:, None]
        scales = pair_scale(batch, radii, scale, index)
        x, y, z = scaled_offset(load_point(points, index), centre, scales)
        offset = _as_operand(_four_times(x, y, z, tl.full([_SIDE], 1, tl.float32)), DTYPE)
        line = features + (index * width).to(tl.int64)[:, None] * _SIDE + channel
        values = ()
        for group in tl.static_range(GROUPS):
            values += (tl.load(line + group * _SIDE),)
        added = ()
        for group in tl.static_range(GROUPS):
            kernels = _evaluate(mlps[group], offset)
            added += (sums[group] + kernels * (weight * values[group].to(tl.float32)),)
        sums = added

    for group in tl.static_range(GROUPS):
        target = out + row.to(tl.int64)[:, None] * width * _SIDE + channel + group * _SIDE
        inside = (visit < count)[:, None]
        tl.store(target, tl.where(length[:, None] > 0, sums[group], 0.0), inside)


@helper
def _load_group(mlp: tl.tuple, first: tl.tensor, units: tl.tensor, DTYPE: tl.constexpr) -> tl.tuple:
    """The first layer has its bias as a fourth weight, for an input of 1."""
    w1, b1, w2, b2, w3, b3 = mlp
    column = tl.arange(0, _SIDE)
    unit = first + column % 8 // 2 * 4 + column // 8 * 2 + column % 2
    used = unit < units
    along_x, along_y, along_z = load_point(w1, tl.where(used, unit, 0))
    layer1 = _four_times(along_x, along_y, along_z, tl.load(b1 + unit, used, 0.0))
    layer1 = _as_operand(tl.where(column[None, :] < 4, layer1, 0.0), DTYPE).T
    layer2, bias2 = _load_layer(w2, b2, unit, used, DTYPE)
    layer3, bias3 = _load_layer(w3, b3, unit, used, DTYPE)
    return layer1, layer2, bias2, layer3, bias3


@helper
def _load_layer(
    matrix: tl.tensor, bias: tl.tensor, unit: tl.tensor, used: tl.tensor, DTYPE: tl.constexpr
) -> tl.tuple:
    place = tl.arange(0, _SIDE)[None, :]
    same_block = used[:, None] & (place // 8 == unit[:, None] // 8 % 2)
    weights = tl.load(matrix + unit[:, None] * 8 + place % 8, same_block, 0.0)
    biases = tl.load(bias + unit, used, 0.0)[None, :].broadcast_to(_SIDE, _SIDE)
    return _as_operand(weights, DTYPE).T, biases


@helper
def _four_times(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tl.tensor:
    """Rows of a, b, c, d, a, b, c, d and so on."""
    four = tl.join(tl.join(a, c), tl.join(b, d)).reshape(_SIDE, 1, 4)
    return four.broadcast_to(_SIDE, 4, 4).reshape(_SIDE, _SIDE)


@helper
def _evaluate(mlp: tl.tuple, offset: tl.tensor) -> tl.tensor:
    layer1, layer2, bias2, layer3, bias3 = mlp
    hidden = _activate(tl.dot(offset, layer1), offset.dtype)
    hidden = _activate(tl.dot(hidden, layer2, bias2), offset.dtype)
    return _from_product(tl.dot(hidden, layer3, bias3))


@helper
def _activate(product: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    return _as_operand(_from_product(tl.maximum(product, 0.0, tl.PropagateNan.ALL)), DTYPE)


@helper
def _from_product(tile: tl.tensor) -> tl.tensor:
    return tile.reshape(_SIDE, 2, 4, 2).permute(0, 2, 1, 3).reshape(_SIDE, _SIDE)


@helper
def _as_operand(tile: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    if tl.float32 == DTYPE:
        tile = tile.reshape(_SIDE, 4, 4).permute(0, 2, 1).reshape(_SIDE, _SIDE)
    else:
        tile = tile.reshape(_SIDE, 4, 2, 2).permute(0, 2, 1, 3).reshape(_SIDE, _SIDE)
    return tile.to(DTYPE)
