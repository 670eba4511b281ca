"""Two lanes to a block of eight kernels, with the block's weights in their registers.

A lane owns four units of each layer, and so four channels. It keeps them for the whole launch, and
swaps hidden values with its partner by a shuffle. The lanes that cover all the channels form a
slot, which walks one row at a time: together they read a pair's features as one contiguous line,
and their sums need no atomics. In the backward pass, half a block is also what leaves room in the
registers for the gradients of its weights.

This is plain float32 arithmetic whatever the features' type. Tensor cores would spend half their
work on the zeros between 8 x 8 blocks, and more on moving values between layouts.

Tensors here are [32], one element to a lane, and Python tuples are a lane's registers. Inputs of a
layer are ordered the lane's own four first, then its partner's.
"""

from collections.abc import Sequence

import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops._rows import Rows
from pointcarlo.ops._triton import (
    WARP,
    ceil_div,
    helper,
    kernel,
    launch,
    load_point,
    processors,
    scaled_offset,
)

_LANES = tl.constexpr(WARP)
_UNITS = tl.constexpr(4)
_FORWARD = {"warps": 128, "team": 16, "options": {"UNROLL": 2}}
_BACKWARD = {"warps": 8, "team": 0, "options": {"UNROLL": 1}}


def forward(
    rows: Rows, weights: Tensor, features: Tensor, mlp: Sequence[Tensor], dtype: torch.dtype
) -> Tensor:
    if rows.indices.shape[0] == 0:
        return features.new_zeros(rows.count, features.shape[1], dtype=dtype)
    out = features.new_empty(rows.count, features.shape[1], dtype=dtype)
    programs, schedule = _schedule(rows, features, _FORWARD)
    launch(
        _forward, programs, rows.order, *rows.geometry, weights, features, *mlp, out, *schedule,
        num_warps=1, **_FORWARD["options"],
    )  # fmt: skip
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
    grad_features = torch.empty_like(features, dtype=dtype)
    programs, schedule = _schedule(rows, features, _BACKWARD)
    sizes = [parameter.numel() for parameter in mlp]
    partial = weights.new_empty(schedule[2], sum(sizes))
    launch(
        _backward, programs, rows.order, *rows.geometry, weights, features, grad_out, *mlp,
        grad_features, partial, *schedule, num_warps=1, **_BACKWARD["options"],
    )  # fmt: skip
    grads = partial.sum(0).split(sizes)
    return grad_features, *(grad.view_as(like) for grad, like in zip(grads, mlp, strict=True))


def _schedule(rows: Rows, features: Tensor, tuning: dict) -> tuple[int, tuple[int, ...]]:
    blocks = features.shape[1] // 8
    most = max(processors(features.device) * tuning["warps"] * WARP // (2 * blocks), 1)
    turns = max(ceil_div(rows.count, most), 1)
    team = tuning["team"] or max(ceil_div(rows.count, turns), 1)
    slots = ceil_div(rows.count, turns * team) * team
    return ceil_div(slots * 2 * blocks, WARP), (rows.count, blocks, slots, team, turns)


@kernel
def _forward(
    order: tl.tensor, splits: tl.tensor, indices: tl.tensor, points: tl.tensor, centres: tl.tensor,
    batch: tl.tensor, radii: tl.tensor, sign: tl.float32, weights: tl.tensor, features: tl.tensor,
    w1: tl.tensor, b1: tl.tensor, w2: tl.tensor, b2: tl.tensor, w3: tl.tensor, b3: tl.tensor,
    out: tl.tensor, count: tl.int32, blocks: tl.int32, slots: tl.int32, team: tl.int32,
    turns: tl.int32, UNROLL: tl.constexpr,
) -> None:  # fmt: skip
    slot, part = _lane_roles(blocks)
    layer1, layer2, layer3 = _load_layers((w1, b1, w2, b2, w3, b3), part)
    lists, sources = (splits, indices, weights, centres, batch, radii, sign), (points, features, blocks, part)
    for turn in range(turns):
        row, active = _row(order, slot, slots, team, turn, turns, count)
        walk, scale, steps = _start_walk(lists, row, active)
        ahead = _fetch(walk, sources, _index(walk, 0), 0)
        index = _index(walk, 1)
        sums = _zeros(_UNITS)
        for step in tl.range(steps, loop_unroll_factor=UNROLL):
            offset, weighted = _unpack(ahead, walk, scale, step)
            ahead, index = _fetch(walk, sources, index, step + 1), _index(walk, step + 2)
            hidden1 = _with_partner(_relu(_dense(layer1, offset)))
            hidden2 = _with_partner(_relu(_dense(layer2, hidden1)))
            sums = _add_products(sums, weighted, _dense(layer3, hidden2))
        _store_channels(out, row, blocks, part, sums, walk[2] > 0, active)


@kernel
def _backward(
    order: tl.tensor, splits: tl.tensor, indices: tl.tensor, points: tl.tensor, centres: tl.tensor,
    batch: tl.tensor, radii: tl.tensor, sign: tl.float32, weights: tl.tensor, features: tl.tensor,
    grad_out: tl.tensor, w1: tl.tensor, b1: tl.tensor, w2: tl.tensor, b2: tl.tensor, w3: tl.tensor,
    b3: tl.tensor, grad_features: tl.tensor, partial: tl.tensor, count: tl.int32, blocks: tl.int32,
    slots: tl.int32, team: tl.int32, turns: tl.int32, UNROLL: tl.constexpr,
) -> None:  # fmt: skip
    """Each slot writes its own row of `partial`: the six gradients, flat and end to end."""
    slot, part = _lane_roles(blocks)
    layer1, layer2, layer3 = _load_layers((w1, b1, w2, b2, w3, b3), part)
    lists, sources = (splits, indices, weights, centres, batch, radii, sign), (points, grad_out, blocks, part)
    grads1, grads2, grads3 = _zero_layer(3), _zero_layer(8), _zero_layer(8)
    for turn in range(turns):
        row, active = _row(order, slot, slots, team, turn, turns, count)
        walk, scale, steps = _start_walk(lists, row, active)
        addresses = _channel_addresses(features, row, blocks, part)
        feature = _as_floats(tl.load(addresses, walk[2][:, None] > 0, 0.0))
        ahead = _fetch(walk, sources, _index(walk, 0), 0)
        index = _index(walk, 1)
        sums = _zeros(_UNITS)
        for step in tl.range(steps, loop_unroll_factor=UNROLL):
            offset, weighted = _unpack(ahead, walk, scale, step)
            ahead, index = _fetch(walk, sources, index, step + 1), _index(walk, step + 2)
            hidden1 = _with_partner(_relu(_dense(layer1, offset)))
            hidden2 = _with_partner(_relu(_dense(layer2, hidden1)))
            sums = _add_products(sums, weighted, _dense(layer3, hidden2))

            grad = _products(weighted, feature)
            grads3 = _add_gradient(grads3, grad, hidden2)
            grad = _through_relu(layer3, grad, hidden2)
            grads2 = _add_gradient(grads2, grad, hidden1)
            grads1 = _add_gradient(grads1, _through_relu(layer2, grad, hidden1), offset)
        _store_channels(grad_features, row, blocks, part, sums, walk[2] > 0, active)

    units = blocks * 8
    target = partial + slot.to(tl.int64) * units * (4 + 9 + 9)
    _store_layer(target, units, part, grads1, slot < slots)
    _store_layer(target + units * 4, units, part, grads2, slot < slots)
    _store_layer(target + units * (4 + 9), units, part, grads3, slot < slots)


@helper
def _lane_roles(blocks: tl.tensor) -> tl.tuple:
    """A lane's slot, and which four channels are its part."""
    lane = tl.program_id(0) * _LANES + tl.arange(0, _LANES)
    return lane // (2 * blocks), lane % (2 * blocks)


@helper
def _row(
    order: tl.tensor, slot: tl.tensor, slots: tl.tensor, team: tl.tensor, turn: tl.tensor,
    turns: tl.tensor, count: tl.tensor,
) -> tl.tuple:  # fmt: skip
    visit = (slot // team * turns + turn) * team + slot % team
    active = (slot < slots) & (visit < count)
    return tl.load(order + visit, active, 0), active


@helper
def _start_walk(lists: tl.tuple, row: tl.tensor, active: tl.tensor) -> tl.tuple:
    splits, indices, weights, centres, batch, radii, sign = lists
    start = tl.load(splits + row)
    length = tl.where(active, tl.load(splits + row + 1) - start, 0).to(tl.int32)
    # Past its end a row repeats its last pair with weight 0, and an empty row the first of all.
    start = tl.where(length > 0, start, 0)
    scale = sign / tl.load(radii + tl.load(batch + row)).to(tl.float32)
    walk = indices + start, weights + start, length, load_point(centres, row)
    return walk, tl.where(length > 0, scale, 0.0), tl.max(length)


@helper
def _index(walk: tl.tuple, step: tl.tensor) -> tl.tensor:
    return tl.load(walk[0] + _clamped(walk, step)).to(tl.uint32)


@helper
def _clamped(walk: tl.tuple, step: tl.tensor) -> tl.tensor:
    return tl.minimum(step, tl.maximum(walk[2] - 1, 0))


@helper
def _fetch(walk: tl.tuple, sources: tl.tuple, index: tl.tensor, step: tl.tensor) -> tl.tuple:
    """Loads a pair one step before it is used, and its index one more: that hides the latency."""
    points, features, blocks, part = sources
    channels = tl.load(_channel_addresses(features, index, blocks, part))
    return load_point(points, index), tl.load(walk[1] + _clamped(walk, step)), channels


@helper
def _unpack(pair: tl.tuple, walk: tl.tuple, scale: tl.tensor, step: tl.tensor) -> tl.tuple:
    point, weight, channels = pair
    weight = tl.where(step < walk[2], weight, 0.0)
    weighted = _products(_as_floats(channels), (weight, weight, weight, weight))
    return scaled_offset(point, walk[3], scale), weighted


@helper
def _channel_addresses(matrix: tl.tensor, row: tl.tensor, blocks: tl.tensor, part: tl.tensor) -> tl.tensor:
    first = matrix + part * _UNITS + (row.to(tl.uint32) * blocks).to(tl.int64) * 8
    return first[:, None] + tl.arange(0, _UNITS)[None, :]


@helper
def _as_floats(channels: tl.tensor) -> tl.tuple:
    even, odd = tl.split(tl.reshape(channels.to(tl.float32), [_LANES, 2, 2]))
    first, third = tl.split(even)
    second, fourth = tl.split(odd)
    return first, second, third, fourth


@helper
def _store_channels(
    matrix: tl.tensor, row: tl.tensor, blocks: tl.tensor, part: tl.tensor, values: tl.tuple,
    occupied: tl.tensor, mask: tl.tensor,
) -> None:  # fmt: skip
    joined = tl.join(tl.join(values[0], values[2]), tl.join(values[1], values[3]))
    addresses = _channel_addresses(matrix, row, blocks, part)
    tl.store(addresses, tl.where(occupied[:, None], tl.reshape(joined, [_LANES, _UNITS]), 0.0), mask[:, None])


# A layer is a tuple of the lane's units. A unit is a tuple of its weights, then its bias.


@helper
def _weight_place(part: tl.tensor, unit: tl.constexpr, place: tl.constexpr, INPUTS: tl.constexpr) -> tl.tensor:
    column = place if INPUTS == 3 else place ^ part % 2 * _UNITS
    return (part * _UNITS + unit) * INPUTS + column


@helper
def _load_layer(matrix: tl.tensor, bias: tl.tensor, part: tl.tensor, INPUTS: tl.constexpr) -> tl.tuple:
    layer = ()
    for unit in tl.static_range(_UNITS):
        values = ()
        for place in tl.static_range(INPUTS):
            values += (tl.load(matrix + _weight_place(part, unit, place, INPUTS)),)
        values += (tl.load(bias + part * _UNITS + unit),)
        layer += (values,)
    return layer


@helper
def _load_layers(mlp: tl.tuple, part: tl.tensor) -> tl.tuple:
    w1, b1, w2, b2, w3, b3 = mlp
    return _load_layer(w1, b1, part, 3), _load_layer(w2, b2, part, 8), _load_layer(w3, b3, part, 8)


@helper
def _store_layer(
    matrix: tl.tensor, units: tl.tensor, part: tl.tensor, layer: tl.tuple, mask: tl.tensor
) -> None:
    INPUTS: tl.constexpr = len(layer[0]) - 1
    for unit in tl.static_range(_UNITS):
        for place in tl.static_range(INPUTS):
            tl.store(matrix + _weight_place(part, unit, place, INPUTS), layer[unit][place], mask)
        tl.store(matrix + units * INPUTS + part * _UNITS + unit, layer[unit][INPUTS], mask)


@helper
def _zeros(COUNT: tl.constexpr) -> tl.tuple:
    values = ()
    for _ in tl.static_range(COUNT):
        values += (tl.zeros([_LANES], tl.float32),)
    return values


@helper
def _zero_layer(INPUTS: tl.constexpr) -> tl.tuple:
    unit = _zeros(INPUTS + 1)
    return unit, unit, unit, unit


@helper
def _dense(layer: tl.tuple, inputs: tl.tuple) -> tl.tuple:
    outputs = ()
    for unit in tl.static_range(_UNITS):
        total = layer[unit][len(inputs)]
        for place in tl.static_range(len(inputs)):
            total = tl.fma(layer[unit][place], inputs[place], total)
        outputs += (total,)
    return outputs


@helper
def _relu(values: tl.tuple) -> tl.tuple:
    outputs = ()
    for unit in tl.static_range(_UNITS):
        outputs += (tl.maximum(values[unit], 0.0, tl.PropagateNan.ALL),)
    return outputs


@helper
def _from_partner(value: tl.tensor) -> tl.tensor:
    return tl.gather(value, tl.arange(0, _LANES) ^ 1, 0)


@helper
def _with_partner(values: tl.tuple) -> tl.tuple:
    for unit in tl.static_range(_UNITS):
        values += (_from_partner(values[unit]),)
    return values


@helper
def _products(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]


@helper
def _add_products(sums: tl.tuple, a: tl.tuple, b: tl.tuple) -> tl.tuple:
    added = ()
    for unit in tl.static_range(_UNITS):
        added += (tl.fma(a[unit], b[unit], sums[unit]),)
    return added


@helper
def _add_gradient(grads: tl.tuple, grad: tl.tuple, inputs: tl.tuple) -> tl.tuple:
    layer = ()
    for unit in tl.static_range(_UNITS):
        values = ()
        for place in tl.static_range(len(inputs)):
            values += (tl.fma(grad[unit], inputs[place], grads[unit][place]),)
        values += (grads[unit][len(inputs)] + grad[unit],)
        layer += (values,)
    return layer


@helper
def _through_relu(layer: tl.tuple, grad: tl.tuple, inputs: tl.tuple) -> tl.tuple:
    """The gradient of the lane's own four inputs, before their ReLU. Both lanes contribute."""
    outputs = ()
    for place in tl.static_range(_UNITS):
        total = layer[0][_UNITS + place] * grad[0]
        for unit in tl.static_range(1, _UNITS):
            total = tl.fma(layer[unit][_UNITS + place], grad[unit], total)
        total = _from_partner(total)
        for unit in tl.static_range(_UNITS):
            total = tl.fma(layer[unit][place], grad[unit], total)
        outputs += (tl.where(inputs[place] > 0, total, 0.0),)
    return outputs
