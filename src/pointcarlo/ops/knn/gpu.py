"""A lane takes one query, and keeps its best candidates sorted in registers.

It tests 32 candidates at a time, notes those that pass in a bit mask, and then inserts them one
by one, so that lanes insert side by side however their candidates differ. A k past the registers
takes several passes, each of which goes on from the last neighbour of the one before.

In three columns, a warp of queries that are neighbours on the curve walks a binary heap of boxes
together. In more, a program computes tiles of distances, and hands them to its lanes through the
cache.
"""

import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.curve.api import gather_columns
from pointcarlo.ops.curve.gpu import NO_ROW, box_distance
from pointcarlo.ops.grid.gpu import load_sorted, squared_distance
from pointcarlo.ops.knn.problem import Nearest, Problem
from pointcarlo.ops.runtime.gpu import WARP, ceil_div, helper, kernel, load_point

_MOST_SLOTS = 40
_LEAF = tl.constexpr(32)  # the bits of a mask
_BOX = tl.constexpr(8)  # the minima of x, y, z and of their negatives, and room for alignment
_MERGED_LEVELS = 8
_TILE = {"QUERIES": 64, "WIDTH": 64, "UNROLL": 4, "num_warps": 2}


def search_tree(problem: Problem, homes: Tensor, k: int) -> Nearest:
    coordinates, rows = gather_columns(problem.points, problem.order)
    boxes, least = _build_tree(coordinates, rows, problem.order.shape[0])
    found, count = _empty_result(problem, k), homes.shape[0]
    _search_tree.launch(
        ceil_div(count, WARP), coordinates, rows, problem.splits, boxes, least, problem.centres,
        problem.query_order, problem.query_batch, homes, problem.limit, *found, rows.shape[0],
        least.shape[0].bit_length() - 2, count, k, _slots(k), problem.by_index, WARP,
        num_warps=1, enable_fp_fusion=False,
    )  # fmt: skip
    return found


def search_tiles(problem: Problem, k: int) -> Nearest:
    coordinates, rows = gather_columns(problem.points, problem.order)
    if problem.query_order is problem.order:
        centres, query_rows = coordinates, rows
    else:
        centres, query_rows = gather_columns(problem.centres, problem.query_order)
    found, count = _empty_result(problem, k), problem.centres.shape[0]
    programs = ceil_div(count, _TILE["QUERIES"])
    tiles = centres.new_empty(programs, _TILE["WIDTH"], _TILE["QUERIES"])
    _search_tiles.launch(
        programs, coordinates, rows, problem.splits, centres, query_rows, problem.query_batch,
        problem.limit, tiles, *found, rows.shape[0] // 64, query_rows.shape[0] // 64,
        centres.shape[0], count, k, _slots(k), problem.by_index, **_TILE,
    )  # fmt: skip
    return found


def _slots(k: int) -> int:
    """Rounded up, so that few versions are compiled."""
    each_pass = ceil_div(k, ceil_div(k, _MOST_SLOTS))
    return ceil_div(each_pass, 4) * 4


def _empty_result(problem: Problem, k: int) -> Nearest:
    table = problem.order.new_empty(problem.centres.shape[0], k)
    lengths = torch.empty_like(problem.query_batch)
    return Nearest(table, lengths, problem.centres.new_empty(lengths.shape))


def _build_tree(coordinates: Tensor, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each node's box and least row. Node i has the children 2i and 2i + 1; half are leaves."""
    depth = (ceil_div(count, _LEAF.value) - 1).bit_length()
    boxes, least = coordinates.new_empty(2 << depth, _BOX.value), rows.new_empty(2 << depth)
    _bound_leaves.launch(
        ceil_div(1 << depth, 16), coordinates, rows, boxes, least, rows.shape[0], depth, 16
    )
    for level in range(depth, 0, -_MERGED_LEVELS):
        levels = min(level, _MERGED_LEVELS)
        subtrees, block = 1 << level - levels, 2**_MERGED_LEVELS // 2
        _merge_boxes.launch(subtrees, boxes, least, level, levels, block)
    return boxes, least


@kernel
def _bound_leaves(
    coordinates: tl.tensor, rows: tl.tensor, boxes: tl.tensor, least: tl.tensor, stride: tl.int32,
    depth: tl.int32, LEAVES: tl.constexpr,
) -> None:  # fmt: skip
    leaf = tl.minimum(tl.program_id(0) * LEAVES + tl.arange(0, LEAVES), (1 << depth) - 1)
    place = tl.minimum(leaf[:, None] * _LEAF + tl.arange(0, _LEAF)[None, :], stride - 1)
    position, node = load_sorted(coordinates, stride, place), leaf + (1 << depth)
    for axis in tl.static_range(3):
        tl.store(boxes + node * _BOX + axis, tl.min(position[axis], 1))
        tl.store(boxes + node * _BOX + 3 + axis, -tl.max(position[axis], 1))
    tl.store(least + node, tl.min(tl.load(rows + place), 1))


@kernel
def _merge_boxes(
    boxes: tl.tensor, least: tl.tensor, level: tl.int32, levels: tl.int32, BLOCK: tl.constexpr
) -> None:
    """A program fills in one subtree, from the nodes at `level` up through `levels` more."""
    root, lane = (1 << level - levels) + tl.program_id(0), tl.arange(0, BLOCK)
    side = tl.arange(0, _BOX)[None, :]
    for step in range(levels):
        below = levels - 1 - step
        node, exists = (root << below) + lane, lane < (1 << below)
        used, child = exists[:, None] & (side < 6), boxes + node[:, None] * (2 * _BOX) + side
        box = tl.minimum(tl.load(child, used), tl.load(child + _BOX, used))
        tl.store(boxes + node[:, None] * _BOX + side, box, used)
        row = tl.minimum(tl.load(least + 2 * node, exists), tl.load(least + 2 * node + 1, exists))
        tl.store(least + node, row, exists)
        tl.debug_barrier()


@kernel
def _search_tree(
    coordinates: tl.tensor, rows: tl.tensor, splits: tl.tensor, boxes: tl.tensor, least: tl.tensor,
    centres: tl.tensor, query_rows: tl.tensor, batch: tl.tensor, homes: tl.tensor, limit: tl.tensor,
    table: tl.tensor, lengths: tl.tensor, farthest: tl.tensor, stride: tl.int32, depth: tl.int32,
    count: tl.int32, k: tl.int32, SLOTS: tl.constexpr, BY_INDEX: tl.constexpr,
    QUERIES: tl.constexpr,
) -> None:  # fmt: skip
    query = tl.minimum(tl.program_id(0) * QUERIES + tl.arange(0, QUERIES), count - 1)
    row, home = tl.load(query_rows + query).to(tl.int64), tl.load(homes + query)
    centre = load_point(centres, row)
    start, end = _cloud_of(splits, batch, row)
    last, length = (tl.zeros_like(centre[0]), tl.zeros_like(start) - 1), tl.zeros_like(start)
    for done in range(0, k, SLOTS):
        if BY_INDEX:
            bound = tl.zeros_like(centre[0]) + tl.load(limit)
        else:
            rank = tl.minimum(done + SLOTS, k)
            bound = _guess_bound(coordinates, stride, centre, home, start, end, rank)
            bound = tl.minimum(bound, tl.load(limit))
        distances, names = _empty_list(bound, k - done, SLOTS)
        # A bit of `trail` is set where the node at that height has a sibling still to visit.
        node, height, trail = tl.full([], 1, tl.int32), depth, tl.full([], 0, tl.int32)
        while node > 0:
            seeker = centre, start, end, distances[SLOTS - 1], names[SLOTS - 1]
            votes = 0
            if height > 0:
                votes = _vote(boxes, least, 2 * node, height - 1, depth, seeker, BY_INDEX)
            elif _any(_test_node(boxes, least, node, height, depth, seeker, BY_INDEX)[0]):
                at = (node - (1 << depth)) * _LEAF
                near = _test_leaf(coordinates + at, rows + at, stride, seeker, last, BY_INDEX)
                near &= _bits_between(start - at, end - at)
                while _any(near != 0):
                    place = at + _lowest_bit(near)
                    distance = squared_distance(load_sorted(coordinates, stride, place), centre)
                    offer = bound if BY_INDEX else distance, tl.load(rows + place), near != 0
                    distances, names = _insert(distances, names, offer, last, SLOTS)
                    near &= near - 1
            node, height, trail = _move(node, height, trail, votes)
        last, length = _write_list(table + row * k, distances, names, done, k, last, length, SLOTS)
    tl.store(lengths + row, length)
    tl.store(farthest + row, last[0])


@helper
def _any(lanes: tl.tensor) -> tl.tensor:
    return tl.max(lanes.to(tl.int32)) > 0


@helper
def _cloud_of(splits: tl.tensor, batch: tl.tensor, row: tl.tensor) -> tl.tuple:
    cloud = splits + tl.load(batch + row)
    return tl.load(cloud).to(tl.int32), tl.load(cloud + 1).to(tl.int32)


@helper
def _guess_bound(
    coordinates: tl.tensor, stride: tl.tensor, centre: tl.tuple, home: tl.tensor, start: tl.tensor,
    end: tl.tensor, k: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """The k nearest are no farther than the farthest of any k: those before, round or after."""
    bound, enough = tl.zeros_like(centre[0]) + float("inf"), end - start >= k
    for window in range(3):
        first = tl.maximum(tl.minimum(home - window * (k - 1) // 2, end - k), 0)
        first, farthest = tl.where(enough, tl.maximum(first, start), 0), tl.zeros_like(bound)
        for step in range(k):
            point = load_sorted(coordinates, stride, first + step)
            farthest = tl.maximum(farthest, squared_distance(point, centre))
        bound = tl.where(enough, tl.minimum(bound, farthest), bound)
    return bound


@helper
def _test_node(
    boxes: tl.tensor, least: tl.tensor, node: tl.tensor, height: tl.tensor, depth: tl.tensor,
    seeker: tl.tuple, BY_INDEX: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Which queries may find a better neighbour in this node, and how far its box is from each."""
    centre, start, end, worst, worst_name = seeker
    box, first = boxes + node * _BOX, ((node << height) - (1 << depth)) * _LEAF
    lower = tl.load(box), tl.load(box + 1), tl.load(box + 2)
    upper = -tl.load(box + 3), -tl.load(box + 4), -tl.load(box + 5)
    gap = box_distance(centre, lower, upper)
    overlaps = (first < end) & (start - first < (_LEAF << height))
    counted = tl.maximum(gap, worst) if BY_INDEX else gap  # by index, the worst is the limit
    return overlaps & _precedes(counted, tl.load(least + node), worst, worst_name), gap


@helper
def _vote(
    boxes: tl.tensor, least: tl.tensor, left: tl.tensor, height: tl.tensor, depth: tl.tensor,
    seeker: tl.tuple, BY_INDEX: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Four counts, a byte each: queries that need the left, the right, and that prefer each."""
    needs_left, left_gap = _test_node(boxes, least, left, height, depth, seeker, BY_INDEX)
    needs_right, right_gap = _test_node(boxes, least, left + 1, height, depth, seeker, BY_INDEX)
    votes = tl.where(needs_left, tl.where(left_gap < right_gap, 0x010001, 0x01), 0)
    votes += tl.where(needs_right, tl.where(right_gap < left_gap, 0x01000100, 0x0100), 0)
    return tl.sum(votes)


@helper
def _move(node: tl.tensor, height: tl.tensor, trail: tl.tensor, votes: tl.tensor) -> tl.tuple:
    """Down to the child that most prefer or, without votes, up to the next sibling; or to 0."""
    left, right = votes & 0xFF, votes >> 8 & 0xFF
    if votes > 0:
        turn = (left == 0) | (votes >> 24 > (votes >> 16 & 0xFF))
        both = (left > 0) & (right > 0)
        node, trail = 2 * node + turn.to(tl.int32), 2 * trail + both.to(tl.int32)
        height -= 1
    else:
        up = _lowest_bit(trail)
        node, height, trail = tl.where(trail > 0, node >> up ^ 1, 0), height + up, trail >> up ^ 1
    return node, height, trail


@helper
def _test_leaf(
    leaf: tl.tensor, rows: tl.tensor, stride: tl.tensor, seeker: tl.tuple, last: tl.tuple,
    BY_INDEX: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    centre, worst = seeker[0], (seeker[3], seeker[4])
    near = tl.zeros(last[0].shape, tl.int32)
    for lane in tl.static_range(_LEAF - 1, -1, -1):
        distance = squared_distance(load_sorted(leaf, stride, lane), centre)
        near = 2 * near + _may_enter(distance, rows + lane, last, worst, BY_INDEX)
    return near


@helper
def _may_enter(
    distance: tl.tensor, row: tl.tensor, last: tl.tuple, worst: tl.tuple, BY_INDEX: tl.constexpr
) -> tl.tensor:
    """1 for a candidate between the last neighbour that was written and the list's worst."""
    if BY_INDEX:
        name = tl.load(row)
        between = (name > last[1]) & (name < worst[1])
    else:
        between = distance >= last[0]
    return ((distance <= worst[0]) & between).to(tl.int32)


@kernel
def _search_tiles(
    coordinates: tl.tensor, rows: tl.tensor, splits: tl.tensor, centres: tl.tensor,
    query_rows: tl.tensor, batch: tl.tensor, limit: tl.tensor, tiles: tl.tensor, table: tl.tensor,
    lengths: tl.tensor, farthest: tl.tensor, blocks: tl.int32, query_blocks: tl.int32,
    columns: tl.int32, count: tl.int32, k: tl.int32, SLOTS: tl.constexpr, BY_INDEX: tl.constexpr,
    QUERIES: tl.constexpr, WIDTH: tl.constexpr, UNROLL: tl.constexpr,
) -> None:  # fmt: skip
    """The strides come in blocks of 64, so that the compiler knows their alignment."""
    lane, candidate = tl.arange(0, QUERIES), tl.arange(0, WIDTH)[:, None]
    query, spread = tl.program_id(0) * QUERIES + lane, lane[None, :] + 0 * candidate
    tile = tiles + tl.program_id(0).to(tl.int64) * (WIDTH * QUERIES)
    row = tl.load(query_rows + tl.minimum(query, count - 1)).to(tl.int64)
    start, end = _cloud_of(splits, batch, row)
    zero = tl.zeros([QUERIES], coordinates.dtype.element_ty)
    last, length = (zero, tl.zeros_like(start) - 1), tl.zeros_like(start)
    for done in range(0, k, SLOTS):
        distances, names = _empty_list(zero + tl.load(limit), k - done, SLOTS)
        for number in range(tl.min(start) // WIDTH, tl.cdiv(tl.max(end), WIDTH)):
            sums = tl.zeros([WIDTH, QUERIES], zero.dtype)
            values, own = coordinates + number * WIDTH, centres + tl.program_id(0) * QUERIES
            for _ in tl.range(columns, loop_unroll_factor=UNROLL):
                # Differences come first: expanding the square would cancel close points away.
                difference = tl.load(values + candidate) - tl.load(own + spread)
                sums = tl.fma(difference, difference, sums)
                values, own = values + blocks * 64, own + query_blocks * 64
            tl.debug_barrier()
            tl.store(tile + candidate * QUERIES + lane[None, :], sums)
            tl.debug_barrier()
            for part in range(0, WIDTH, _LEAF):
                at, own_sums = number * WIDTH + part, tile + part * QUERIES + lane
                near, worst = tl.zeros_like(start), (distances[SLOTS - 1], names[SLOTS - 1])
                for step in tl.static_range(_LEAF - 1, -1, -1):
                    distance = tl.load(own_sums + step * QUERIES)
                    near = 2 * near + _may_enter(distance, rows + at + step, last, worst, BY_INDEX)
                near &= _bits_between(start - at, end - at)
                for _ in range(tl.max(_count_bits(near))):
                    place = _lowest_bit(near)
                    distance = worst[0] if BY_INDEX else tl.load(own_sums + place * QUERIES)
                    offer = distance, tl.load(rows + at + place), near != 0
                    distances, names = _insert(distances, names, offer, last, SLOTS)
                    near &= near - 1
        last, length = _write_list(table + row * k, distances, names, done, k, last, length, SLOTS)
    tl.store(lengths + row, length)
    tl.store(farthest + row, last[0])


@helper
def _precedes(
    distance: tl.tensor, name: tl.tensor, other_distance: tl.tensor, other_name: tl.tensor
) -> tl.tensor:
    return (distance < other_distance) | ((distance == other_distance) & (name < other_name))


@helper
def _empty_list(bound: tl.tensor, wanted: tl.tensor, SLOTS: tl.constexpr) -> tl.tuple:
    """Spare slots come first, and nothing displaces them. So the last slot is the one to beat."""
    distances, names = (), ()
    for slot in tl.static_range(SLOTS):
        distances += (tl.where(slot < SLOTS - wanted, -1, bound),)
        names += (tl.full(bound.shape, NO_ROW, tl.int32),)
    return distances, names


@helper
def _insert(
    distances: tl.tuple, names: tl.tuple, offer: tl.tuple, last: tl.tuple, SLOTS: tl.constexpr
) -> tl.tuple:
    distance, name, valid = offer
    valid &= _precedes(last[0], last[1], distance, name)
    distance = tl.where(valid, distance, float("nan"))  # which precedes nothing
    new_distances, new_names, held = (), (), (distance, name)
    for slot in tl.static_range(SLOTS):
        moves = _precedes(distance, name, distances[slot], names[slot])
        new_distances += (tl.where(moves, held[0], distances[slot]),)
        new_names += (tl.where(moves, held[1], names[slot]),)
        held = tl.where(moves, distances[slot], distance), tl.where(moves, names[slot], name)
    return new_distances, new_names


@helper
def _write_list(
    row: tl.tensor, distances: tl.tuple, names: tl.tuple, done: tl.tensor, k: tl.tensor,
    last: tl.tuple, length: tl.tensor, SLOTS: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Returns the row's last neighbour so far, and its length."""
    spare = tl.maximum(SLOTS - (k - done), tl.zeros_like(length))
    for slot in tl.static_range(SLOTS):
        found = names[slot] != NO_ROW
        tl.store(row + (done + slot - spare), tl.where(found, names[slot], -1), slot >= spare)
        last = tl.where(found, distances[slot], last[0]), tl.where(found, names[slot], last[1])
        length += found.to(tl.int32)
    return last, length


@helper
def _bits_between(first: tl.tensor, stop: tl.tensor) -> tl.tensor:
    one = tl.full([], 1, tl.int64)
    first, stop = tl.minimum(tl.maximum(first, 0), _LEAF), tl.minimum(tl.maximum(stop, 0), _LEAF)
    return ((one << stop) - (one << first)).to(tl.int32)


@helper
def _lowest_bit(bits: tl.tensor) -> tl.tensor:
    """Read from a float's exponent. Without bits, it is 1."""
    exponent = (bits & -bits).to(tl.float32).to(tl.int32, bitcast=True) >> 23
    return exponent + 1 & 31


@helper
def _count_bits(bits: tl.tensor) -> tl.tensor:
    bits = (bits & 0x55555555) + (bits >> 1 & 0x55555555)
    bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333)
    return (bits + (bits >> 4) & 0x0F0F0F0F) * 0x01010101 >> 24
