"""Plain float32 arithmetic: two lanes to a block of eight kernels, with its weights in registers.

A lane owns four units of each layer, and so four channels. It keeps them for the whole launch, and
swaps hidden values with its partner by a shuffle. The lanes that cover all the channels form a
slot, which walks one row at a time: together they read a pair's features as one contiguous line,
and each sum has one writer. In the backward pass, half a block is also what leaves room in the
registers for the gradients of its weights.

Tensors here are [32], one element to a lane, and Python tuples are a lane's registers.
"""

import triton.language as tl

from pointcarlo.ops.mcconv import gpu_layers as layers
from pointcarlo.ops.mcconv import gpu_teams as teams
from pointcarlo.ops.mcconv.gpu_layers import LANES, SPILLED, UNITS
from pointcarlo.ops.runtime.gpu import helper, kernel

_UNROLL = tl.constexpr(2)  # one step's arithmetic fills the other's waits


@kernel
def forward_by_lanes(
    order: tl.tensor, splits: tl.tensor, indices: tl.tensor, points: tl.tensor, centres: tl.tensor,
    batch: tl.tensor, radii: tl.tensor, sign: tl.float32, weights: tl.tensor, features: tl.tensor,
    w1: tl.tensor, b1: tl.tensor, w2: tl.tensor, b2: tl.tensor, w3: tl.tensor, b3: tl.tensor,
    out: tl.tensor, count: tl.int32, width: tl.int32, blocks: tl.int32, slots: tl.int32,
    TEAM: tl.constexpr,
) -> None:  # fmt: skip
    slot, part = _roles(blocks)
    layer1, layer2, layer3 = layers.load_all((w1, b1, w2, b2, w3, b3), part)
    lists = order, splits, indices, weights, centres, radii, sign
    sources = points, radii, features, width, part
    for first in range(0, count, slots):
        active = (slot < slots) & (slot < count - first)
        row, walk = teams.start_walk(lists, batch, first + slot, active)
        loaded, channels = teams.first_round(walk, sources, batch, TEAM)
        teams.prefetch_row(lists, batch, sources, None, _next_visit(first + slot, slots, count))
        sums, longest = layers.zeros(UNITS), tl.max(walk[2])
        for step in range(0, longest, TEAM):
            shared, loaded = teams.next_round(walk, sources, batch, loaded, step, TEAM)
            for member in range(0, tl.minimum(TEAM, longest - step), _UNROLL):
                for later in tl.static_range(_UNROLL):
                    pair = teams.take_step(shared, sources, channels, member + later, TEAM)
                    offset, weighted, channels = pair
                    hidden2 = layers.hidden(layer2, layers.hidden(layer1, offset))
                    sums = layers.add_products(sums, weighted, layers.dense(layer3, hidden2))
        _store(teams.addresses(out, row, width, part), sums, walk[2], active)


@kernel
def backward_by_lanes(
    order: tl.tensor, splits: tl.tensor, indices: tl.tensor, points: tl.tensor, centres: tl.tensor,
    batch: tl.tensor, radii: tl.tensor, sign: tl.float32, weights: tl.tensor, features: tl.tensor,
    grad_out: tl.tensor, w1: tl.tensor, b1: tl.tensor, w2: tl.tensor, b2: tl.tensor, w3: tl.tensor,
    b3: tl.tensor, grad_features: tl.tensor, partial: tl.tensor, spill: tl.tensor, count: tl.int32,
    width: tl.int32, blocks: tl.int32, slots: tl.int32, TEAM: tl.constexpr,
) -> None:  # fmt: skip
    """Each slot writes its own row of `partial`: the six gradients, flat and end to end.

    The last layer is linear, and a row's features are the same for all its pairs. So one sum, the
    `moments`, gives both the row's result and its share of that layer's gradient. The moments take
    the registers of that gradient, which is kept in `spill`.
    """
    slot, part = _roles(blocks)
    spill += tl.program_id(0).to(tl.int64) * SPILLED
    layers.clear_spilled(spill)
    layer1, layer2, layer3 = layers.load_all((w1, b1, w2, b2, w3, b3), part)
    grads1, grads2 = layers.zero_layer(3), layers.zero_layer(8)
    lists = order, splits, indices, weights, centres, radii, sign
    sources = points, radii, grad_out, width, part
    for first in range(0, count, slots):
        active = (slot < slots) & (slot < count - first)
        row, walk = teams.start_walk(lists, batch, first + slot, active)
        own = teams.addresses(features, row, width, part)
        feature = teams.as_floats(tl.load(own, walk[2][:, None] > 0, 0.0))
        loaded, channels = teams.first_round(walk, sources, batch, TEAM)
        teams.prefetch_row(lists, batch, sources, features, _next_visit(first + slot, slots, count))
        moments, longest = layers.zero_layer(8), tl.max(walk[2])
        for step in range(0, longest, TEAM):
            shared, loaded = teams.next_round(walk, sources, batch, loaded, step, TEAM)
            for member in range(0, tl.minimum(TEAM, longest - step), _UNROLL):
                for later in tl.static_range(_UNROLL):
                    pair = teams.take_step(shared, sources, channels, member + later, TEAM)
                    offset, weighted, channels = pair
                    hidden1 = layers.hidden(layer1, offset)
                    hidden2 = layers.hidden(layer2, hidden1)
                    moments = layers.add_gradient(moments, weighted, hidden2)

                    grad = layers.products(weighted, feature)
                    grad = layers.input_gradient(layer3, grad, hidden2)
                    grads2 = layers.add_gradient(grads2, grad, hidden1)
                    grad = layers.input_gradient(layer2, grad, hidden1)
                    grads1 = layers.add_gradient(grads1, grad, offset)
        layers.add_to_spilled(spill, feature, moments)
        sums = layers.contract(layer3, moments)
        _store(teams.addresses(grad_features, row, width, part), sums, walk[2], active)

    units = blocks * 8
    target = partial + slot.to(tl.int64) * units * (4 + 9 + 9)
    layers.store(target, units, part, grads1, slot < slots)
    layers.store(target + units * 4, units, part, grads2, slot < slots)
    layers.store(target + units * (4 + 9), units, part, layers.load_spilled(spill), slot < slots)


@helper
def _roles(blocks: tl.tensor) -> tl.tuple:
    """A lane's slot, and which four channels are its part."""
    lane = tl.program_id(0) * LANES + tl.arange(0, LANES)
    return lane // (2 * blocks), lane % (2 * blocks)


@helper
def _next_visit(visit: tl.tensor, slots: tl.tensor, count: tl.tensor) -> tl.tensor:
    """Or the last of all."""
    return visit + tl.minimum(slots, count - 1 - visit)


@helper
def _store(addresses: tl.tensor, sums: tl.tuple, length: tl.tensor, mask: tl.tensor) -> None:
    joined = tl.join(tl.join(sums[0], sums[2]), tl.join(sums[1], sums[3])).reshape(LANES, UNITS)
    tl.store(addresses, tl.where(length[:, None] > 0, joined, 0.0), mask[:, None])
