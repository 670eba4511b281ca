"""Each lane keeps a few consecutive pairs of one row in registers, and steps through the row.

So a member is fetched once for several terms, and a long row is spread over as many lanes as it
needs. Lanes are dealt to the rows in visiting order: visit v starts at lane
`(visited_splits[v] + (PAIRS - 1) * v) // PAIRS`, which leaves every row enough.
"""

import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops._rows import Rows
from pointcarlo.ops._triton import WARP, ceil_div, helper, kernel, launch, load_point, scaled_offset
from pointcarlo.ops.density.gaussian import peak, stretch

_TILE = {"PAIRS": 4, "UNROLL": 4}
_FAR = tl.constexpr(1e18)  # a member placed here adds exactly zero


def density(rows: Rows, window: float, dtype: torch.dtype, as_weights: bool) -> Tensor:
    total, pairs = rows.indices.shape[0], _TILE["PAIRS"]
    out = rows.points.new_empty(total, dtype=dtype)
    lanes = ceil_div(total + (pairs - 1) * rows.count, pairs) if total else 0
    launch(
        _density, ceil_div(lanes, WARP), rows.splits, rows.indices, rows.order, rows.visited_splits,
        rows.points, rows.batch, rows.radii, out, rows.count, rows.count.bit_length(),
        stretch(window), peak(window), as_weights, WARP, **_TILE, num_warps=1,
    )  # fmt: skip
    return out


@kernel
def _density(
    splits: tl.tensor, indices: tl.tensor, order: tl.tensor, visited_splits: tl.tensor,
    points: tl.tensor, batch: tl.tensor, radii: tl.tensor, out: tl.tensor, count: tl.int32,
    steps: tl.int32, stretch: tl.float64, peak: tl.float64, AS_WEIGHTS: tl.constexpr,
    LANES: tl.constexpr, PAIRS: tl.constexpr, UNROLL: tl.constexpr,
) -> None:  # fmt: skip
    lane = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    visit = tl.zeros([LANES], tl.int32)
    for step in range(steps):
        trial = tl.minimum(visit + (1 << steps - 1 - step), count - 1)
        visit = tl.where(_first_lane(visited_splits, trial, PAIRS) <= lane, trial, visit)
    first = (lane - _first_lane(visited_splits, visit, PAIRS)).to(tl.int32) * PAIRS
    row = tl.load(order + visit)
    start = tl.load(splits + row)
    length = (tl.load(splits + row + 1) - start).to(tl.int32)
    # A spare lane reads the first pair of all, so that no load in the loop needs a mask.
    start, length = tl.where(first < length, start, 0), tl.where(first < length, length, 0)
    members, last = indices + start, tl.maximum(length - 1, 0)
    scale = (stretch / tl.load(radii + tl.load(batch + row))).to(out.dtype.element_ty)
    origin = load_point(points, tl.load(members))

    own, sums = (), ()
    for pair in tl.static_range(PAIRS):
        own += (_member(points, members, first + pair, last, origin, scale),)
        sums += (tl.zeros_like(scale),)
    for step in range(0, tl.max(length), UNROLL):
        for part in tl.static_range(UNROLL):
            x, y, z = _member(points, members, step + part, last, origin, scale)
            sums = _add_terms(sums, own, (tl.where(step + part < length, x, _FAR), y, z), PAIRS)

    for pair in tl.static_range(PAIRS):
        total = sums[pair] * tl.full([], peak, tl.float64).to(scale.dtype)
        value = 1 / tl.where(length > 0, total, 1) if AS_WEIGHTS else total / tl.maximum(length, 1)
        tl.store(out + start + first + pair, value, first + pair < length)


@helper
def _first_lane(visited_splits: tl.tensor, visit: tl.tensor, PAIRS: tl.constexpr) -> tl.tensor:
    padded = tl.load(visited_splits + visit) + (PAIRS - 1) * visit.to(tl.int64)
    return (padded.to(tl.uint64) // PAIRS).to(tl.int64)


@helper
def _member(
    points: tl.tensor, members: tl.tensor, place: tl.tensor, last: tl.tensor, origin: tl.tuple,
    scale: tl.tensor,
) -> tl.tuple:  # fmt: skip
    point = load_point(points, tl.load(members + tl.minimum(place, last)))
    return scaled_offset(point, origin, scale)


@helper
def _add_terms(sums: tl.tuple, own: tl.tuple, member: tl.tuple, PAIRS: tl.constexpr) -> tl.tuple:
    added = ()
    for pair in tl.static_range(PAIRS):
        x, y, z = own[pair][0] - member[0], own[pair][1] - member[1], own[pair][2] - member[2]
        added += (sums[pair] + tl.exp2((x * x + y * y + z * z) * -1.0),)
    return added
