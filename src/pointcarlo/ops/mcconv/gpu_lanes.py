"""Plain float32 arithmetic: two lanes to a block of eight kernels, with its weights in registers.

A lane owns four units of each layer, and so four channels. It keeps them for the whole launch, and
swaps hidden values with its partner by a shuffle. The lanes that cover all the channels form a
slot, which walks one row at a time: together they read a pair's features as one contiguous line,
and their sums need no atomics. In the backward pass, half a block is also what leaves room in the
registers for the gradients of its weights.

Tensors here are [32], one element to a lane, and Python tuples are a lane's registers.
"""

import triton.language as tl

from pointcarlo.ops.mcconv import gpu_layers as layers
from pointcarlo.ops.mcconv.gpu_layers import LANES, UNITS
from pointcarlo.ops.runtime.gpu import (
    helper,
    kernel,
    load_point,
    pair_scale,
    row_scale,
    scaled_offset,
)


@kernel
def forward_by_lanes(
    order: tl.tensor, splits: tl.tensor, indices: tl.tensor, points: tl.tensor, centres: tl.tensor,
    batch: tl.tensor, radii: tl.tensor, sign: tl.float32, weights: tl.tensor, features: tl.tensor,
    w1: tl.tensor, b1: tl.tensor, w2: tl.tensor, b2: tl.tensor, w3: tl.tensor, b3: tl.tensor,
    out: tl.tensor, count: tl.int32, width: tl.int32, blocks: tl.int32, slots: tl.int32,
) -> None:  # fmt: skip
    slot, part = _roles(blocks)
    layer1, layer2, layer3 = layers.load_all((w1, b1, w2, b2, w3, b3), part)
    lists = order, splits, indices, weights, centres, radii, sign
    sources = points, radii, features, width, part
    for first in range(0, count, slots):
        active = (slot < slots) & (slot < count - first)
        row, walk = _start_walk(lists, batch, first + slot, active)
        pair, index = _fetch(walk, sources, batch, _first_index(walk), 0), _index(walk, 1)
        sums = layers.zeros(UNITS)
        for step in tl.range(tl.max(walk[2]), loop_unroll_factor=2):
            offset, weighted = _unpack(pair, walk, step)
            pair, index = _fetch(walk, sources, batch, index, step + 1), _index(walk, step + 2)
            hidden1 = layers.hidden(layer1, offset)
            hidden2 = layers.hidden(layer2, hidden1)
            sums = layers.add_products(sums, weighted, layers.dense(layer3, hidden2))
        _store(_addresses(out, row, width, part), sums, walk[2], active)


@kernel
def backward_by_lanes(
    order: tl.tensor, splits: tl.tensor, indices: tl.tensor, points: tl.tensor, centres: tl.tensor,
    batch: tl.tensor, radii: tl.tensor, sign: tl.float32, weights: tl.tensor, features: tl.tensor,
    grad_out: tl.tensor, w1: tl.tensor, b1: tl.tensor, w2: tl.tensor, b2: tl.tensor, w3: tl.tensor,
    b3: tl.tensor, grad_features: tl.tensor, partial: tl.tensor, count: tl.int32, width: tl.int32,
    blocks: tl.int32, slots: tl.int32,
) -> None:  # fmt: skip
    """Each slot writes its own row of `partial`: the six gradients, flat and end to end."""
    slot, part = _roles(blocks)
    layer1, layer2, layer3 = layers.load_all((w1, b1, w2, b2, w3, b3), part)
    grads1, grads2, grads3 = layers.zero_layer(3), layers.zero_layer(8), layers.zero_layer(8)
    lists = order, splits, indices, weights, centres, radii, sign
    sources = points, radii, grad_out, width, part
    for first in range(0, count, slots):
        active = (slot < slots) & (slot < count - first)
        row, walk = _start_walk(lists, batch, first + slot, active)
        addresses = _addresses(features, row, width, part)
        feature = _as_floats(tl.load(addresses, walk[2][:, None] > 0, 0.0))
        pair, index = _fetch(walk, sources, batch, _first_index(walk), 0), _index(walk, 1)
        sums = layers.zeros(UNITS)
        for step in range(tl.max(walk[2])):
            offset, weighted = _unpack(pair, walk, step)
            pair, index = _fetch(walk, sources, batch, index, step + 1), _index(walk, step + 2)
            hidden1 = layers.hidden(layer1, offset)
            hidden2 = layers.hidden(layer2, hidden1)
            sums = layers.add_products(sums, weighted, layers.dense(layer3, hidden2))

            grad = layers.products(weighted, feature)
            grads3 = layers.add_gradient(grads3, grad, hidden2)
            grad = layers.input_gradient(layer3, grad, hidden2)
            grads2 = layers.add_gradient(grads2, grad, hidden1)
            grad = layers.input_gradient(layer2, grad, hidden1)
            grads1 = layers.add_gradient(grads1, grad, offset)
        _store(_addresses(grad_features, row, width, part), sums, walk[2], active)

    units = blocks * 8
    target = partial + slot.to(tl.int64) * units * (4 + 9 + 9)
    layers.store(target, units, part, grads1, slot < slots)
    layers.store(target + units * 4, units, part, grads2, slot < slots)
    layers.store(target + units * (4 + 9), units, part, grads3, slot < slots)


@helper
def _roles(blocks: tl.tensor) -> tl.tuple:
    """A lane's slot, and which four channels are its part."""
    lane = tl.program_id(0) * LANES + tl.arange(0, LANES)
    return lane // (2 * blocks), lane % (2 * blocks)


@helper
def _start_walk(lists: tl.tuple, batch: tl.tensor, visit: tl.tensor, active: tl.tensor) -> tl.tuple:
    """The row, and its walk: its indices, weights, length, centre and scale.

    Past its end a row repeats its last pair with weight 0, and an empty row the first pair of all.
    So no load in the loop needs a mask.
    """
    order, splits, indices, weights, centres, radii, sign = lists
    row = tl.load(order + visit, active, 0)
    start = tl.load(splits + row)
    length = tl.where(active, tl.load(splits + row + 1) - start, 0).to(tl.int32)
    start = tl.where(length > 0, start, 0)
    scale = row_scale(batch, radii, sign, row)
    scale = tl.where(length > 0, scale, 0.0)
    return row, (indices + start, weights + start, length, load_point(centres, row), scale)


@helper
def _clamped(walk: tl.tuple, step: tl.tensor) -> tl.tensor:
    return tl.minimum(step, tl.maximum(walk[2] - 1, 0))


@helper
def _index(walk: tl.tuple, step: tl.tensor) -> tl.tensor:
    return tl.load(walk[0] + _clamped(walk, step))


@helper
def _first_index(walk: tl.tuple) -> tl.tensor:
    """Where all rows are empty, even the first of the list may be none of a pair."""
    return tl.where(tl.max(walk[2]) > 0, _index(walk, 0), 0)


@helper
def _fetch(
    walk: tl.tuple, sources: tl.tuple, batch: tl.tensor, index: tl.tensor, step: tl.tensor
) -> tl.tuple:
    """Loads a pair one step before it is used, and its index one more: that hides the latency."""
    points, radii, features, width, part = sources
    channels = tl.load(_addresses(features, index, width, part))
    point, weight = load_point(points, index), tl.load(walk[1] + _clamped(walk, step))
    return point, weight, channels, pair_scale(batch, radii, walk[4], index)


@helper
def _unpack(pair: tl.tuple, walk: tl.tuple, step: tl.tensor) -> tl.tuple:
    """The pair's offset, and its weighted channels."""
    point, weight, channels, scale = pair
    weight = tl.where(step < walk[2], weight, 0.0)
    weighted = layers.products(_as_floats(channels), (weight, weight, weight, weight))
    return scaled_offset(point, walk[3], scale), weighted


@helper
def _addresses(matrix: tl.tensor, row: tl.tensor, width: tl.tensor, part: tl.tensor) -> tl.tensor:
    """`width` counts groups of 16 channels, which tells the compiler that rows are aligned."""
    first = matrix + part * UNITS + (row.to(tl.uint32) * width).to(tl.int64) * 16
    return first[:, None] + tl.arange(0, UNITS)[None, :]


@helper
def _as_floats(channels: tl.tensor) -> tl.tuple:
    even, odd = tl.split(tl.reshape(channels.to(tl.float32), [LANES, 2, 2]))
    first, third = tl.split(even)
    second, fourth = tl.split(odd)
    return first, second, third, fourth


@helper
def _store(addresses: tl.tensor, sums: tl.tuple, length: tl.tensor, mask: tl.tensor) -> None:
    joined = tl.join(tl.join(sums[0], sums[2]), tl.join(sums[1], sums[3])).reshape(LANES, UNITS)
    tl.store(addresses, tl.where(length[:, None] > 0, joined, 0.0), mask[:, None])
