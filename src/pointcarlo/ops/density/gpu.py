"""Each lane keeps eight consecutive pairs of one row in registers, and steps through the row.

So a member is fetched once for several terms, and a long row is spread over as many lanes as it
needs. Lanes are dealt to the rows in visiting order: visit v starts at lane
`visited_splits[v] // 8 + v`, which leaves every row enough.
"""

import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.density.gaussian import peak, stretch
from pointcarlo.ops.runtime.gpu import WARP, ceil_div, helper, kernel, load_point, scaled_offset

_LANES = tl.constexpr(WARP)
_PAIRS, _UNROLL = tl.constexpr(8), tl.constexpr(4)
_FITS_IN_CACHE = 2**17  # rows; for so few, the visiting order is not worth its launches
_FAR = tl.constexpr(1e18)  # a member placed here adds exactly zero


def density(rows: Rows, window: float, dtype: torch.dtype, as_weights: bool) -> Tensor:
    total = rows.indices.shape[0]
    out = rows.points.new_empty(total, dtype=dtype)
    lanes = ceil_div(total, _PAIRS.value) + rows.count if total else 0
    reorder = rows.count > _FITS_IN_CACHE
    _density.launch(
        ceil_div(lanes, WARP), rows.splits, rows.indices, rows.order,
        rows.visited_splits if reorder else rows.splits, rows.points, rows.batch, rows.radii, out,
        rows.count, ceil_div(rows.count.bit_length(), 5), int(reorder),
        stretch(window), peak(window), as_weights, num_warps=1,
    )  # fmt: skip
    return out


@kernel
def _density(
    splits: tl.tensor, indices: tl.tensor, order: tl.tensor, visited_splits: tl.tensor,
    points: tl.tensor, batch: tl.tensor, radii: tl.tensor, out: tl.tensor, count: tl.int32,
    levels: tl.int32, reorder: tl.int32, stretch: tl.float64, peak: tl.float64,
    AS_WEIGHTS: tl.constexpr,
) -> None:  # fmt: skip
    lane = tl.program_id(0).to(tl.int64) * _LANES + tl.arange(0, _LANES)
    visit = _visit_of(lane, visited_splits, count, levels)
    first = ((lane + 1 - visit) * _PAIRS - 1 - tl.load(visited_splits + visit)).to(tl.int32)
    first = first // _PAIRS * _PAIRS
    row = tl.where(reorder != 0, tl.load(order + visit), visit)
    start = tl.load(splits + row)
    length = (tl.load(splits + row + 1) - start).to(tl.int32)
    members, length = indices + start, tl.where(first < length, length, 0)
    radius = tl.load(radii + tl.load(batch + row)).to(out.dtype.element_ty)
    scale = tl.full([], stretch, tl.float64).to(radius.dtype) / radius
    origin = load_point(points, tl.load(members, length > 0, 0))

    own, sums = (), ()
    for pair in tl.static_range(_PAIRS):
        own += (_member(points, members, first + pair, length, origin, scale),)
        sums += (tl.zeros_like(scale),)
    for step in range(0, tl.max(length), _UNROLL):
        for part in tl.static_range(_UNROLL):
            member = _member(points, members + step, part, length - step, origin, scale)
            sums = _add_terms(sums, own, member)

    for pair in tl.static_range(_PAIRS):
        total = sums[pair] * tl.full([], peak, tl.float64).to(scale.dtype)
        value = 1 / tl.where(length > 0, total, 1) if AS_WEIGHTS else total / tl.maximum(length, 1)
        tl.store(out + start + first + pair, value, first + pair < length)


@helper
def _starts_by(visited_splits: tl.tensor, visit: tl.tensor, lane: tl.tensor) -> tl.tensor:
    return tl.load(visited_splits + visit) < (lane + 1 - visit) * _PAIRS


@helper
def _visit_of(
    lane: tl.tensor, visited_splits: tl.tensor, count: tl.tensor, levels: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """The warp finds its first visit by a 32-way search. Its lanes' are among the next 32."""
    first_lane, base = tl.program_id(0).to(tl.int64) * _LANES, 0
    for level in range(levels):
        trial = base + (tl.arange(0, _LANES).to(tl.int64) << 5 * (levels - 1 - level))
        probe = tl.minimum(trial, count - 1).to(tl.int32)
        base = tl.max(tl.where(_starts_by(visited_splits, probe, first_lane), probe, 0))
    visit = base + tl.zeros([_LANES], tl.int32)
    for step in tl.static_range(5):
        further = tl.minimum(visit + (16 >> step), count - 1)
        visit = tl.where(_starts_by(visited_splits, further, lane), further, visit)
    return visit


@helper
def _member(
    points: tl.tensor, members: tl.tensor, place: tl.tensor, length: tl.tensor, origin: tl.tuple,
    scale: tl.tensor,
) -> tl.tuple:  # fmt: skip
    point = load_point(points, tl.load(members + place, place < length, 0))
    x, y, z = scaled_offset(point, origin, scale)
    return tl.where(place < length, x, _FAR), y, z


@helper
def _add_terms(sums: tl.tuple, own: tl.tuple, member: tl.tuple) -> tl.tuple:
    added = ()
    for pair in tl.static_range(_PAIRS):
        x, y, z = own[pair][0] - member[0], own[pair][1] - member[1], own[pair][2] - member[2]
        added += (sums[pair] + tl.exp2((x * x + y * y + z * z) * -1.0),)
    return added
