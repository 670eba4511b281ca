"""The backward pass on tensor cores, for TF32 and bfloat16.

A warp keeps two blocks of kernels, whose layers are block-diagonal 16 x 16 products, and their
gradients. It takes eight rows, and steps through two pairs of each. In a fragment of activations,
the two blocks are those pairs, a team has a row, and member t has the units 4t to 4t + 3.

The hidden layers are evaluated to 16 bits, in two bfloat16 parts. A unit that rounding moved across
its ReLU's edge would change its pair's gradient entirely, and the sums by several per cent.
"""

import triton.language as tl

from pointcarlo.ops.conv.fragments import (
    LANES,
    along,
    constant,
    from_product,
    from_runs,
    line,
    load_coordinate,
    load_runs,
    product,
    shuffle,
    split,
    store_runs,
)
from pointcarlo.ops.runtime.gpu import helper, kernel, pair_scale, row_scale

_SIDE, _ROWS = tl.constexpr(16), tl.constexpr(8)


@kernel
def backward_by_tiles(
    order: tl.tensor, splits: tl.tensor, indices: tl.tensor, points: tl.tensor, centres: tl.tensor,
    batch: tl.tensor, radii: tl.tensor, sign: tl.float32, weights: tl.tensor, features: tl.tensor,
    grad_out: tl.tensor, w1: tl.tensor, b1: tl.tensor, w2: tl.tensor, b2: tl.tensor, w3: tl.tensor,
    b3: tl.tensor, grad_features: tl.tensor, partial: tl.tensor, count: tl.int32, width: tl.int32,
    blocks: tl.int32, slots: tl.int32,
) -> None:  # fmt: skip
    """As `backward_by_lanes`. A slot is the warps that cover all the channels."""
    DTYPE: tl.constexpr = features.dtype.element_ty
    HALF: tl.constexpr = tl.bfloat16 == DTYPE
    slot, first, units = tl.program_id(0) // width, tl.program_id(0) % width * _SIDE, blocks * 8
    team, member = along(LANES, 2) // 4, along(LANES, 2) % 4
    layer1 = _load_first_layer(w1, b1, first, units)
    layer2, back2, bias2 = _load_layer(w2, b2, first, units)
    layer3, back3, bias3 = _load_layer(w3, b3, first, units)
    rows = along(2, 0) * 8 + team
    identity = constant(rows == member * 4 + along(4, 1), layer3).to(DTYPE)
    axes = constant((rows == member) & (along(4, 1) < 2), layer3).to(tl.bfloat16)
    layer2, rest2 = _parts(layer2)
    layer3, back2, back3 = _rounded(layer3, DTYPE), _rounded(back2, DTYPE), _rounded(back3, DTYPE)
    lists = order, splits, indices, weights
    run, runs = first // 4 + member, width * 4
    sources = points, radii, grad_out, run, runs

    # The first layer's gradient and the biases' are sums of a layer's gradient times x, y, z or 1.
    # In bfloat16 those are quickest as products, the `moments`, and in TF32 as plain sums.
    square, narrow = tl.zeros([_SIDE, _SIDE], tl.float32), tl.zeros([_SIDE, 8], tl.float32)
    grads2, grads3, moments1, moments2, moments3 = square, square, narrow, narrow, narrow
    zero = tl.zeros([4, LANES], tl.float32)
    along_x, along_y, along_z, total1, total2, total3 = zero, zero, zero, zero, zero, zero
    for visit in range(slot * _ROWS, count, slots * _ROWS):
        row, walk, longest = _start_walk(lists, visit, count)
        scale = row_scale(batch, radii, sign, row).reshape(1, 1, LANES)
        row, filled = row.reshape(1, 1, LANES), walk[3].reshape(1, 1, LANES) > 0
        centre, own = load_coordinate(centres, row).reshape(1, 1, LANES), line(row, runs) + run
        feature = from_runs(load_runs(features, own, 4, filled), 1).to(tl.float32)

        index, weight = _fetch_pairs(walk, 0)
        next_index, next_weight = _fetch_pairs(walk, 2)
        point, values, scales = _fetch_sources(sources, batch, scale, index)
        sums = tl.zeros([4, LANES], tl.float32)
        for step in range(0, longest, 2):
            offset = (point.reshape(2, 1, LANES) - centre).to(tl.float32) * scales
            offset = tl.where(member < 3, tl.where(filled, offset, 0.0), 1.0)
            weighted = from_runs(values, 2).to(tl.float32) * shuffle(weight, team * 4 + along(2, 0))
            point, values, scales = _fetch_sources(sources, batch, scale, next_index)
            weight = next_weight
            next_index, next_weight = _fetch_pairs(walk, step + 4)

            top, bottom = _parts(offset)
            inputs = _by_place(top, bottom, top, bottom)
            hidden1 = _relu(product(inputs, layer1))
            high, low = _parts(hidden1)
            small = product(high, rest2, product(low, layer2, bias2))
            hidden2 = _relu(product(high, layer2, small))
            kernels = from_product(product(hidden2.to(DTYPE), layer3, bias3))
            sums = _add_pairs(sums, weighted * kernels)

            grad3 = weighted * feature
            grad2 = tl.where(hidden2 > 0, from_product(product(grad3.to(DTYPE), back3)), 0.0)
            grad1 = tl.where(hidden1 > 0, from_product(product(grad2.to(DTYPE), back2)), 0.0)
            across3, across2 = _transposed(grad3, identity), _transposed(grad2, identity)
            grads3 = product(across3, _transposed(hidden2, identity), grads3)
            grads2 = product(across2, _transposed(hidden1, identity), grads2)
            if HALF:
                by_axis = _by_axis(inputs, axes).to(DTYPE)
                across1 = from_product(product(identity, grad1.to(DTYPE))).to(DTYPE)
                moments1 = product(across1, by_axis, moments1)
                moments2 = product(across2, by_axis, moments2)
                moments3 = product(across3, by_axis, moments3)
            else:
                along_x = _add_pairs(along_x, grad1 * _from_member(offset, 0))
                along_y = _add_pairs(along_y, grad1 * _from_member(offset, 1))
                along_z = _add_pairs(along_z, grad1 * _from_member(offset, 2))
                total1, total2 = _add_pairs(total1, grad1), _add_pairs(total2, grad2)
                total3 = _add_pairs(total3, grad3)
        result = tl.where(filled, sums.reshape(1, 4, LANES), 0.0)
        store_runs(grad_features, own, result, team < count - visit)

    share, unit = partial + slot.to(tl.int64) * units * (4 + 9 + 9), first + tl.arange(0, _SIDE)
    if HALF:
        firsts = _column(moments1, 0), _column(moments1, 1), _column(moments1, 2)
        biases = _column(moments1, 3), _column(moments2, 3), _column(moments3, 3)
    else:
        firsts = _over_rows(along_x), _over_rows(along_y), _over_rows(along_z)
        biases = _over_rows(total1), _over_rows(total2), _over_rows(total3)
    for axis in tl.static_range(3):
        tl.store(share + unit * 3 + axis, firsts[axis], unit < units)
    tl.store(share + units * 3 + unit, biases[0], unit < units)
    _store_layer(share + units * 4, unit, units, grads2, biases[1])
    _store_layer(share + units * (4 + 9), unit, units, grads3, biases[2])


@helper
def _load_first_layer(
    w1: tl.tensor, b1: tl.tensor, first: tl.tensor, units: tl.tensor
) -> tl.tensor:
    """Member t has input t, the last of which is 1. Its places meet each part with each part."""
    unit, member = first + _result_unit(), along(LANES, 2) % 4
    weights = _take(w1, unit * 3 + member, (unit < units) & (member < 3))
    top, bottom = _parts(weights + _take(b1, unit, (unit < units) & (member == 3)))
    return _by_place(top, top, bottom, bottom)


@helper
def _load_layer(matrix: tl.tensor, bias: tl.tensor, first: tl.tensor, units: tl.tensor) -> tl.tuple:
    """The weights and their transpose as fragments, and the bias as the start of a product."""
    result, source = _result_unit(), along(LANES, 2) % 4 * 4 + along(4, 1)
    used = (result // 8 == source // 8) & (first + result < units)
    forward = _take(matrix + first * 8, result * 8 + source % 8, used)
    backward = _take(matrix + first * 8, source * 8 + result % 8, used)
    unit = first + tl.arange(0, _SIDE) % 8 * 2 + tl.arange(0, _SIDE) // 8
    biases = tl.load(bias + unit, unit < units, 0.0)[None, :]
    return forward, backward, biases.broadcast_to(_SIDE, _SIDE)


@helper
def _result_unit() -> tl.tensor:
    """The order of a layer's rows that brings each result to the member that owns it."""
    return along(LANES, 2) // 4 * 2 + along(2, 0)


@helper
def _take(vector: tl.tensor, places: tl.tensor, mask: tl.tensor) -> tl.tensor:
    flat = places.reshape(places.numel)
    return tl.load(vector + flat, mask.reshape(places.numel), 0.0).reshape(places.shape)


@helper
def _start_walk(lists: tl.tuple, visit: tl.tensor, count: tl.tensor) -> tl.tuple:
    """Each team's row, its walk, and the longest of the rows.

    Past its end a row repeats its last pair with weight 0, and an empty row the first of all.
    """
    order, splits, indices, weights = lists
    team = tl.arange(0, LANES) // 4
    row = tl.load(order + visit + team, team < count - visit, 0)
    start = tl.load(splits + row)
    length = tl.where(team < count - visit, tl.load(splits + row + 1) - start, 0).to(tl.int32)
    longest = tl.max(length)
    return row, (indices, weights, tl.where(length > 0, start, 0), length, longest), longest


@helper
def _fetch_pairs(walk: tl.tuple, step: tl.tensor) -> tl.tuple:
    """Indices and weights, with each team's first two members."""
    indices, weights, start, length, longest = walk
    pair = step + tl.arange(0, LANES) % 2
    place = start + tl.minimum(pair, tl.maximum(length - 1, 0))
    index = tl.load(indices + place, tl.zeros_like(length) < longest, 0)
    return index, tl.load(weights + place, pair < length, 0.0)


@helper
def _fetch_sources(
    sources: tl.tuple, batch: tl.tensor, scale: tl.tensor, index: tl.tensor
) -> tl.tuple:
    points, radii, grad_out, run, runs = sources
    index = shuffle(index, along(LANES, 2) // 4 * 4 + along(2, 0))
    values = load_runs(grad_out, line(index, runs) + run, 4)
    return load_coordinate(points, index), values, pair_scale(batch, radii, scale, index)


@helper
def _parts(values: tl.tensor) -> tl.tuple:
    high = (values.to(tl.int32, bitcast=True) & -0x10000).to(tl.float32, bitcast=True)
    return high.to(tl.bfloat16), (values - high).to(tl.bfloat16)


@helper
def _rounded(values: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """To the nearest operand. Tensor cores would cut float32 off."""
    return split(values)[0].to(DTYPE)


@helper
def _by_place(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tl.tensor:
    place = along(4, 1)
    return tl.where(place < 2, tl.where(place == 0, a, b), tl.where(place == 2, c, d))


@helper
def _relu(matrix: tl.tensor) -> tl.tensor:
    return tl.maximum(from_product(matrix), 0.0, tl.PropagateNan.ALL)


@helper
def _add_pairs(sums: tl.tensor, terms: tl.tensor) -> tl.tensor:
    first, second = tl.split(terms.permute(1, 2, 0))
    return sums + first + second


@helper
def _transposed(fragment: tl.tensor, identity: tl.tensor) -> tl.tensor:
    """[units, pairs], in the type of `identity`. For TF32, a product with that is quickest."""
    fragment = fragment.to(identity.dtype)
    if identity.dtype == tl.float32:
        # TF32 factors take registers in twos. In this order of the pairs, a product leaves them so.
        parts = from_product(product(identity, fragment)).reshape(2, 2, 2, LANES)
        fragment = parts.permute(0, 2, 1, 3).reshape(2, 4, LANES)
    else:
        parts = fragment.reshape(2, 4, 4, 2, 2, 2)
        fragment = parts.permute(4, 3, 0, 5, 1, 2).reshape(2, 4, LANES)
    return fragment


@helper
def _by_axis(inputs: tl.tensor, axes: tl.tensor) -> tl.tensor:
    """As `_transposed`, in one block whose first four rows are x, y, z and 1."""
    both = from_product(product(axes, inputs))
    return tl.split(both.permute(1, 2, 0))[0].reshape(1, 4, LANES)


@helper
def _from_member(offset: tl.tensor, MEMBER: tl.constexpr) -> tl.tensor:
    sources = (tl.arange(0, LANES) // 4 * 4 + MEMBER)[None, :].broadcast_to(2, LANES)
    return tl.gather(offset.reshape(2, LANES), sources, 1).reshape(2, 1, LANES)


@helper
def _column(matrix: tl.tensor, COLUMN: tl.constexpr) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, 8)[None, :] == COLUMN, matrix, 0.0), 1)


@helper
def _over_rows(sums: tl.tensor) -> tl.tensor:
    """Each unit's total."""
    return tl.sum(sums.reshape(4, _ROWS, 4), 1).T.reshape(_SIDE)


@helper
def _store_layer(
    share: tl.tensor, unit: tl.tensor, units: tl.tensor, grads: tl.tensor, grad_bias: tl.tensor
) -> None:
    place = tl.arange(0, _SIDE)[None, :]
    used = (unit[:, None] < units) & (place // 8 == unit[:, None] // 8 % 2)
    tl.store(share + unit[:, None] * 8 + place % 8, grads, used)
    tl.store(share + units * 8 + unit, grad_bias, unit < units)
