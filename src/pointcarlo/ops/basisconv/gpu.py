"""A warp takes a few rows and a tile of channels. Every 16 pairs of a row are one product on the
tensor cores: [bases, pairs] @ [pairs, channels].

The steps of all its rows are numbered through, so that it can fetch indices two steps ahead, and
points one. What a step needs to know of its row waits in one lane's registers.
"""

import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.basisconv import gpu_positions, gpu_products, gpu_rows
from pointcarlo.ops.basisconv.gpu_basis import evaluate, load_basis
from pointcarlo.ops.basisconv.kernel_points import are_kernel_points
from pointcarlo.ops.conv.fragments import (
    LANES,
    add_product,
    along,
    from_product,
    from_runs,
    line,
    load_coordinate,
    load_runs,
    shuffle,
    store_runs,
)
from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.runtime.gpu import (
    ceil_div,
    helper,
    kernel,
    load_point,
    may_round,
    pair_scale,
    prefetch,
    processors,
    row_scale,
)

CHANNEL_MULTIPLE = 16
BASES_LAST = False
SLAB_BYTES = 2**30
FUSED_BYTES = 0
_WIDEST_TILE = 64
_PROGRAMS_PER_PROCESSOR = 96  # enough to even out dense places, and no more: each fills a pipeline

_PAIRS, _MULTIPLE = tl.constexpr(16), tl.constexpr(CHANNEL_MULTIPLE)

take_rows, add_gradients = gpu_rows.take_rows, gpu_positions.add_gradients
mix, unmix, mixing_gradient = gpu_products.mix, gpu_products.unmix, gpu_products.mixing_gradient


def project(
    rows: Rows, weights: Tensor, features: Tensor, basis: Tensor, visits: slice | None, slab: Tensor
) -> None:
    _launch(rows, weights, features, basis, visits, slab, True, False)


def project_back(
    rows: Rows, weights: Tensor, grad_out: Tensor, basis: Tensor, visits: slice | None, slab: Tensor
) -> Tensor:
    at_once = may_round(slab.dtype)  # split operands leave no registers for both jobs
    shares = _launch(rows, weights, grad_out, basis, visits, slab, at_once, True)
    if not at_once:
        project(rows, weights, grad_out, basis, visits, slab)
    return shares.sum(0)


def _launch(
    rows: Rows, weights: Tensor, features: Tensor, basis: Tensor, visits: slice | None,
    slab: Tensor, projects: bool, differentiates: bool,
) -> Tensor:  # fmt: skip
    """Returns each program's share of the basis's gradient, where there is one."""
    if rows.indices.shape[0] == 0:
        slab.zero_()
        return torch.zeros_like(basis)[None]
    count, channels, size = slab.shape[0], features.shape[1], features.element_size()
    tile = min(1 << (channels - 1).bit_length(), _WIDEST_TILE)
    across = ceil_div(channels, tile)
    # With few turns, near rows run together, and meet in the cache before the slab fills it.
    most = 16 if differentiates or tile * size < 128 else 8
    turns = ceil_div(count * across, processors(slab.device) * _PROGRAMS_PER_PROCESSOR)
    turns = min(max(turns, 2), most)
    programs = ceil_div(count, turns) * across
    partial = basis.new_empty(programs, *basis.shape) if differentiates else basis
    # For 16, 12 or 8 warps on a processor. Left to itself, the assembler saves registers by
    # delaying the loads.
    need = (size // 2 if differentiates else tile * size // 256) + 2 * (basis.shape[1] > 16)
    registers = (128, 168, 255)[min(need, 2)]
    in_row_order = visits is None
    _project.launch(
        programs, rows.order if visits is None else rows.order[visits], *rows.gpu_geometry, weights,
        features, basis, slab, partial, count, turns, channels // CHANNEL_MULTIPLE,
        int(in_row_order), int(in_row_order and gpu_products.has_kernels(slab)), projects,
        differentiates, not may_round(slab.dtype), basis.shape[1], are_kernel_points(basis), tile,
        registers == 168 and tile == _WIDEST_TILE, num_warps=1, num_stages=1, maxnreg=registers,
    )  # fmt: skip
    return partial


@kernel
def _project(
    order: tl.tensor, splits: tl.tensor, indices: tl.tensor, points: tl.tensor, centres: tl.tensor,
    batch: tl.tensor, radii: tl.tensor, sign: tl.float32, weights: tl.tensor, features: tl.tensor,
    basis: tl.tensor, slab: tl.tensor, partial: tl.tensor, count: tl.int32, turns: tl.int32,
    width: tl.int32, in_row_order: tl.int32, skips_tail: tl.int32, PROJECTS: tl.constexpr,
    DIFFERENTIATES: tl.constexpr, EXACT: tl.constexpr, BASES: tl.constexpr,
    KERNEL_POINTS: tl.constexpr, TILE: tl.constexpr, LOADS_FIRST: tl.constexpr,
) -> None:  # fmt: skip
    """`width` counts groups of 16 channels, which tells the compiler that rows are aligned.

    With `skips_tail`, the slab's rows after the last one that has pairs may stay unwritten.
    """
    DTYPE: tl.constexpr = features.dtype.element_ty
    RUN: tl.constexpr = min(TILE // 4, 128 // DTYPE.primitive_bitwidth)  # channels in one access
    across, runs = tl.cdiv(width * _MULTIPLE, TILE), width * (_MULTIPLE // RUN)
    lane, team, member = tl.arange(0, LANES), along(LANES, 2) // 4, along(LANES, 2) % 4
    tile = tl.program_id(0) % across
    run = tile * (TILE // RUN) + along(TILE // 4 // RUN, 1) * 4 + member
    inside = run < runs
    run = tl.where(inside, run, 0)
    base, team_pair = along(BASES // 8, 0) * 8 + team, along(2, 0) * 8 + team
    functions = load_basis(basis + base.reshape(base.numel), BASES, KERNEL_POINTS)
    functions = [each.reshape(base.shape) for each in functions]

    first = tl.program_id(0) // across * turns
    own = lane < tl.minimum(turns, count - first)
    rows = tl.load(order + first + lane, own, 0)
    starts = tl.load(splits + rows)
    lengths = tl.where(own, tl.load(splits + rows + 1) - starts, 0).to(tl.int32)
    wanted = own & (starts < tl.where(skips_tail != 0, tl.load(splits + count), 2**62))
    scales, located = row_scale(batch, radii, sign, rows), load_point(centres, rows)
    slab_rows = tl.where(in_row_order != 0, rows, tl.minimum(first + lane, count - 1))
    steps = tl.cdiv(lengths, _PAIRS)
    ends = tl.cumsum(steps)
    before = (ends - steps) * _PAIRS
    walk, all_steps = (ends, starts - before, lengths + before, indices, weights), tl.max(ends)

    _prefetch_lists(indices, weights, starts, lengths, turns)
    step = 0
    index, weight = _fetch_pairs(walk, 0)
    next_index, next_weight = _fetch_pairs(walk, 1)
    point = load_coordinate(points, shuffle(index, team_pair))
    nothing = tl.zeros([BASES // 8, LANES], tl.float32)
    grads = nothing, nothing, nothing, nothing
    for turn in range(tl.max(tl.where(wanted, lane + 1, 0))):
        row = tl.zeros([1, 1, LANES], tl.int32) + turn
        centre = tl.where(member == 1, shuffle(located[1], row), shuffle(located[0], row))
        centre = tl.where(member == 2, shuffle(located[2], row), centre)
        scale = shuffle(scales, row)
        target = slab + line(_pick(slab_rows, turn), width * BASES) * _MULTIPLE
        if DIFFERENTIATES:
            grad_sums = from_runs(load_runs(target, base * runs + run, RUN, inside), BASES // 8)
            following = line(_pick(slab_rows, turn + 1), width * BASES) + lane // 2 * width
            column = tl.minimum(tile * TILE + lane % 2 * (TILE // 2), width * _MULTIPLE - 1)
            prefetch(slab + following * _MULTIPLE + column)
        sums = tl.zeros([BASES, TILE], tl.float32)
        for _ in range(_pick(steps, turn)):
            sources = shuffle(index, team_pair)
            if PROJECTS:
                loaded = _load_channels(features, index, width, tile, TILE, RUN)
            if DIFFERENTIATES:
                by_pair = load_runs(features, line(sources, runs) + run, RUN)
            offsets = (point.reshape(2, 1, LANES) - centre).to(tl.float32)
            offsets *= pair_scale(batch, radii, scale, sources)
            x, y, z = _by_member(offsets, 0), _by_member(offsets, 1), _by_member(offsets, 2)
            factor = shuffle(weight, _member_pair(member, along(4, 1)))
            index, weight = next_index, next_weight
            point = load_coordinate(points, shuffle(index, team_pair))
            next_index, next_weight = _fetch_pairs(walk, step + 2)

            # Always true. No load can be moved into a branch, so all are under way during it.
            if not LOADS_FIRST or step < all_steps:
                activated, derivative, _direction = evaluate(functions, x, y, z, EXACT)
                if PROJECTS:
                    by_channel = _by_channel(loaded)
                    sums = add_product(sums, (factor * activated).to(DTYPE), by_channel, EXACT)
                if DIFFERENTIATES:
                    grad = tl.zeros([BASES, _PAIRS], tl.float32)
                    grad = add_product(grad, grad_sums, from_runs(by_pair, 2), EXACT)
                    grad = from_product(grad) * (factor * derivative)
                    grads = (
                        grads[0] + tl.sum(x * grad, 1), grads[1] + tl.sum(y * grad, 1),
                        grads[2] + tl.sum(z * grad, 1), grads[3] + tl.sum(grad, 1),
                    )  # fmt: skip
            step += 1
        if PROJECTS:
            store_runs(target, base * runs + run, from_product(sums), inside)

    if DIFFERENTIATES:
        for part in tl.static_range(4):
            share = partial + (tl.program_id(0) * 4 + part) * BASES + tl.arange(0, BASES)
            tl.store(share, tl.sum(grads[part].reshape(BASES, 4), 1))


@helper
def _fetch_pairs(walk: tl.tuple, step: tl.tensor) -> tl.tuple:
    """A step's indices and weights, one to a lane.

    Past its end a row repeats its last pair with weight 0. Past the last row the index is 0.
    """
    ends, origins, stops, indices, weights = walk
    turn = tl.zeros([LANES], tl.int32) + tl.sum((ends <= step).to(tl.int32))
    row = turn % LANES
    pair, stop = step * _PAIRS + tl.arange(0, LANES) % _PAIRS, shuffle(stops, row)
    place = shuffle(origins, row) + tl.minimum(pair, stop - 1)
    index = tl.load(indices + place, turn < LANES, 0)
    return index, tl.load(weights + place, (turn < LANES) & (pair < stop), 0.0)


@helper
def _prefetch_lists(
    indices: tl.tensor, weights: tl.tensor, starts: tl.tensor, lengths: tl.tensor, turns: tl.tensor
) -> None:
    """They come from memory, which takes longer than the two steps that their loads are ahead."""
    lane = tl.arange(0, LANES)
    start, length = shuffle(starts, lane % turns), shuffle(lengths, lane % turns)
    place = tl.maximum(start + tl.minimum(lane // turns * _PAIRS, length - 1), 0)
    prefetch(indices + place)
    prefetch(weights + place)


@helper
def _member_pair(member: tl.tensor, place: tl.tensor) -> tl.tensor:
    """The pair at a member's place, in the order in which a product leaves its columns."""
    return 2 * member + place // 2 + place % 2 * 8


@helper
def _by_member(offsets: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """One coordinate of each member's four pairs, from the teams that worked them out."""
    place = tl.arange(0, 2 * LANES)[None, :].broadcast_to(2, 2 * LANES)
    spread = tl.gather(offsets.reshape(2, LANES), (place % 4 * 2 + place // LANES) * 4 + AXIS, 1)
    return spread.reshape(2, 2, LANES).permute(1, 0, 2).reshape(1, 4, LANES)


@helper
def _load_channels(
    features: tl.tensor, index: tl.tensor, width: tl.tensor, tile: tl.tensor, TILE: tl.constexpr,
    RUN: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The runs for `_by_channel`.

    A product gives member t the sums of the rows of teams 2t and 2t + 1. So each of these loads
    half of the channels that the member is to store.
    """
    SHORT: tl.constexpr = min(TILE // 8, RUN)
    lane, runs = along(LANES, 2), width * (_MULTIPLE // SHORT)
    if SHORT * features.dtype.element_ty.primitive_bitwidth == 128:
        # The cache serves eight such lanes at a time, four times as fast if they share a row.
        team, member = lane % 8, lane // 8
    else:
        team, member = lane // 4, lane % 4
    place = team % 2 * (TILE // 8) + along(TILE // 8 // SHORT, 1) * SHORT
    run = (tile * TILE + (place // RUN * 4 + team // 2) * RUN + place % RUN) // SHORT
    sources = shuffle(index, _member_pair(member, along(4, 0)))
    return load_runs(features, line(sources, runs) + tl.where(run < runs, run, 0), SHORT)


@helper
def _by_channel(loaded: tl.tensor) -> tl.tensor:
    """The fragment of [channels, pairs]."""
    values = from_runs(loaded, 4).permute(1, 0, 2)
    if loaded.shape[1] * loaded.dtype.primitive_bitwidth == 128:
        values = values.reshape(values.shape[0], 4, 4, 8).permute(0, 1, 3, 2).reshape(values.shape)
    return values


@helper
def _pick(lanes: tl.tensor, lane: tl.tensor) -> tl.tensor:
    """One lane's value, by a shuffle."""
    return tl.sum(tl.gather(lanes, tl.zeros([1], tl.int32) + lane, 0))
