"""How the lanes of `gpu_lanes` walk a row.

A team is the lanes of a slot that are sure to share a warp. Each member loads one of the next few
pairs and works out its offset, and they hand those round by shuffles. All is loaded ahead of its
use: indices by two rounds, points and weights by one, and channels by a step.

Past its end a row repeats its last pair with weight 0, and an empty row the first pair of all. So
no load in the loops needs a mask.
"""

import triton.language as tl

from pointcarlo.ops.conv.fragments import shuffle
from pointcarlo.ops.mcconv import gpu_layers as layers
from pointcarlo.ops.mcconv.gpu_layers import LANES, UNITS
from pointcarlo.ops.runtime.gpu import (
    helper,
    load_point,
    pair_scale,
    prefetch,
    row_scale,
    scaled_offset,
)

_PARTS_IN_LINE = tl.constexpr(8)  # of the cache, in float32


@helper
def start_walk(lists: tl.tuple, batch: tl.tensor, visit: tl.tensor, active: tl.tensor) -> tl.tuple:
    """The row, and its walk: its indices, weights, length, centre and scale."""
    order, splits, indices, weights, centres, radii, sign = lists
    row = tl.load(order + visit, active, 0)
    start = tl.load(splits + row)
    length = tl.where(active, tl.load(splits + row + 1) - start, 0).to(tl.int32)
    start = tl.where(length > 0, start, 0)
    scale = row_scale(batch, radii, sign, row)
    scale = tl.where(length > 0, scale, 0.0)
    return row, (indices + start, weights + start, length, load_point(centres, row), scale)


@helper
def prefetch_row(
    lists: tl.tuple, batch: tl.tensor, sources: tl.tuple, own: tl.tensor, visit: tl.tensor
) -> None:
    """What a later visit will start from. `own` is a matrix of which it reads its row, or None."""
    order, splits, indices, weights, centres = lists[:5]
    width, part = sources[3:]
    row = tl.load(order + visit)
    place = tl.minimum(tl.load(splits + row) + part * 8, tl.load(splits + row + 1) - 1)
    prefetch(indices + tl.maximum(place, 0))
    prefetch(weights + tl.maximum(place, 0))
    prefetch(centres + row.to(tl.int64) * 3)
    if batch is not None:
        prefetch(batch + row)
    if own is not None:
        prefetch(_first_address(own, row, width, part))


@helper
def first_round(
    walk: tl.tuple, sources: tl.tuple, batch: tl.tensor, TEAM: tl.constexpr
) -> tl.tuple:
    """What `next_round` takes as loaded, and the first step's channels."""
    # Where all rows are empty, even the first of the list may be none of a pair.
    index = tl.where(tl.max(walk[2]) > 0, tl.load(walk[0] + _place(walk, 0, TEAM)), 0)
    channels = _load_channels(sources, _from_member(index, 0, TEAM))
    return _load_round(walk, sources, batch, index, 0, TEAM), channels


@helper
def next_round(
    walk: tl.tuple, sources: tl.tuple, batch: tl.tensor, loaded: tl.tuple, step: tl.tensor,
    TEAM: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """What the members share from `step` on, and what they load for the round after that."""
    point, weight, scale, index, next_index = loaded
    features, width, part = sources[2:]
    member = tl.arange(0, LANES) % TEAM
    weight = tl.where(step + member < walk[2], weight, 0.0)
    shared = scaled_offset(point, walk[3], scale), weight, tl.where(member == 0, next_index, index)
    loaded = _load_round(walk, sources, batch, next_index, step + TEAM, TEAM)
    for first in tl.static_range(0, TEAM, _PARTS_IN_LINE):
        prefetch(_first_address(features, next_index, width, part - member + first))
    return shared, loaded


@helper
def take_step(
    shared: tl.tuple, sources: tl.tuple, channels: tl.tensor, member: tl.tensor, TEAM: tl.constexpr
) -> tl.tuple:
    """The offset and the weighted channels of a member's pair, and the channels of the next."""
    offsets, weights, indices = shared
    following = _load_channels(sources, _from_member(indices, (member + 1) & (TEAM - 1), TEAM))
    offset = [_from_member(axis, member, TEAM) for axis in offsets]
    weight = _from_member(weights, member, TEAM)
    weighted = layers.products(as_floats(channels), (weight, weight, weight, weight))
    return offset, weighted, following


@helper
def _load_round(
    walk: tl.tuple, sources: tl.tuple, batch: tl.tensor, index: tl.tensor, step: tl.tensor,
    TEAM: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    points, radii = sources[:2]
    point, weight = load_point(points, index), tl.load(walk[1] + _place(walk, step, TEAM))
    next_index = tl.load(walk[0] + _place(walk, step + TEAM, TEAM))
    return point, weight, pair_scale(batch, radii, walk[4], index), index, next_index


@helper
def _place(walk: tl.tuple, step: tl.tensor, TEAM: tl.constexpr) -> tl.tensor:
    """Of each member's pair in its row."""
    return tl.minimum(step + tl.arange(0, LANES) % TEAM, tl.maximum(walk[2] - 1, 0))


@helper
def _from_member(values: tl.tensor, member: tl.tensor, TEAM: tl.constexpr) -> tl.tensor:
    return shuffle(values, tl.arange(0, LANES) // TEAM * TEAM + member)


@helper
def _load_channels(sources: tl.tuple, index: tl.tensor) -> tl.tensor:
    features, width, part = sources[2:]
    return tl.load(addresses(features, index, width, part))


@helper
def addresses(matrix: tl.tensor, row: tl.tensor, width: tl.tensor, part: tl.tensor) -> tl.tensor:
    return _first_address(matrix, row, width, part)[:, None] + tl.arange(0, UNITS)[None, :]


@helper
def _first_address(
    matrix: tl.tensor, row: tl.tensor, width: tl.tensor, part: tl.tensor
) -> tl.tensor:
    """`width` counts groups of 16 channels, which tells the compiler that rows are aligned."""
    return matrix + part * UNITS + (row.to(tl.uint32) * width).to(tl.int64) * 16


@helper
def as_floats(channels: tl.tensor) -> tl.tuple:
    even, odd = tl.split(tl.reshape(channels.to(tl.float32), [LANES, 2, 2]))
    first, third = tl.split(even)
    second, fourth = tl.split(odd)
    return first, second, third, fourth
