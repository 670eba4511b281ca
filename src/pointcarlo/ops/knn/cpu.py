"""A vector's lanes take eight queries of one cloud, and keep their best candidates sorted.

A candidate that any of them needs is offered to all, without a branch for each. In three columns,
the eight are neighbours on the curve, and walk a tree of boxes together. In more, they meet every
point of their cloud.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from torch import Tensor

from pointcarlo.ops.curve.api import gather_columns
from pointcarlo.ops.curve.cpu import NO_ROW, box_gap, build_tree
from pointcarlo.ops.knn.problem import Nearest, Problem
from pointcarlo.ops.runtime.cpu import Array, as_array, empty, even_chunks, helper, kernel, run
from pointcarlo.ops.runtime.masks import where
from pointcarlo.ops.runtime.simd import (
    LANES,
    Vector,
    VectorType,
    count_bits,
    fma,
    less_bits,
    load,
    prefetch,
    splat,
    store,
    where_less,
    zeros,
)

_LEAF = 16
_TILE = 8  # candidates whose sums stay in registers
_SHORT_LIST = 33  # up to here, visiting every slot is faster than mispredicting where to stop
_ALL_LANES = 2**LANES - 1
_TREE_GRAIN = 2**14  # neighbours
_TILE_GRAIN = 2**23  # terms of distances


def search_tree(problem: Problem, homes: Tensor, k: int) -> Nearest:
    sources = gather_columns(problem.points, problem.order)
    same = problem.query_order is problem.order
    queries = sources if same else gather_columns(problem.centres, problem.query_order)
    tree = build_tree(*as_array(sources), 0, len(problem.order), _LEAF)
    return _run(
        _search_tree, max(_TREE_GRAIN // k, LANES), problem, k, sources, queries, tree, homes
    )


def search_tiles(problem: Problem, k: int) -> Nearest:
    rows = torch.cat([problem.order, problem.order[-1:].expand(_TILE)])
    sources = problem.points.index_select(0, rows), rows
    queries = gather_columns(problem.centres, problem.query_order)
    terms = problem.points.numel() // (len(problem.splits) - 1) + 1
    return _run(_search_tiles, max(_TILE_GRAIN // terms, LANES), problem, k, sources, queries)


def _run(
    search: Callable[..., None], grain: int, problem: Problem, k: int, sources: tuple,
    queries: tuple, *more: object,
) -> Nearest:  # fmt: skip
    count, clouds = len(problem.centres), problem.query_batch.index_select(0, queries[1])
    found = (
        empty((count, k), torch.int32),
        empty(count, torch.int64),
        empty(count, sources[0].dtype),
    )
    floor = problem.limit if problem.by_index else torch.zeros_like(problem.limit)
    sides = (*sources, problem.splits), (*queries, clouds, problem.limit, floor)
    run(search, even_chunks(count, grain), *sides, *more, found)
    return Nearest(*found)


@kernel
def _search_tree(
    sources: tuple, queries: tuple, tree: tuple, homes: Array, found: tuple, first: int, stop: int
) -> None:
    coordinates, rows, splits = sources
    centres, query_rows, clouds, limit, floor = queries
    lower, upper, least = tree
    k, leaves = found[0].shape[1], len(least) // 2
    best, best_rows = np.empty((k + 1, LANES), limit.dtype), np.empty((k + 1, LANES), np.int32)
    distances, depth = np.empty((_LEAF, LANES), limit.dtype), count_bits(leaves - 1)
    nodes, heights = np.empty(2 * depth + 2, np.int64), np.empty(2 * depth + 2, np.int64)
    while first < stop:
        count, start, end = _same_cloud(clouds, first, min(first + LANES, stop), splits)
        centre = load(centres, (0, first)), load(centres, (1, first)), load(centres, (2, first))
        first_leaf, last_leaf = leaves + start // _LEAF, leaves + (end - 1) // _LEAF
        home = max(min(leaves + homes[first + count // 2] // _LEAF, last_leaf), first_leaf)
        _clear_lists(best, best_rows, limit[0], count)
        _prefetch_rows(found, query_rows, first)
        # The walk starts at the queries' own leaf, and goes on to the siblings of its ancestors.
        for height in range(depth):
            nodes[depth - 1 - height], heights[depth - 1 - height] = home >> height ^ 1, height
        nodes[depth], heights[depth], top, filled = home, 0, depth + 1, 0
        while top > 0 and start < end:
            top -= 1
            node, height = nodes[top], heights[top]
            worst, worst_rows = load(best, (k, 0)), load(best_rows, (k, 0))
            gaps = _at_least(floor, _box_distances(lower, upper, node, centre))
            needed = _lanes_of(_precedes(gaps, splat(least, node), worst, worst_rows))
            if (needed == 0) | (node < first_leaf >> height) | (node > last_leaf >> height):
                continue
            if height > 0:
                left = _box_distances(lower, upper, 2 * node, centre)
                right = _box_distances(lower, upper, 2 * node + 1, centre)
                votes = count_bits(less_bits(right, left) & needed)
                nearer = 2 * node + (votes > count_bits(less_bits(left, right) & needed))
                nodes[top], nodes[top + 1] = nearer ^ 1, nearer
                heights[top] = heights[top + 1] = height - 1
                top += 2
                continue
            at, near = (node - leaves) * _LEAF, 0
            for step in range(_LEAF):
                # No fused multiply-adds: every device then finds the same neighbours.
                x = splat(coordinates, (0, at + step)) - centre[0]
                y = splat(coordinates, (1, at + step)) - centre[1]
                z = splat(coordinates, (2, at + step)) - centre[2]
                near |= _note(distances, step, x * x + y * y + z * z, worst)
            near &= _bits_between(start - at, end - at)
            filled = _insert(best, best_rows, filled, near, distances, rows, at, floor)
        _write_rows(found, query_rows, first, count, best, best_rows)
        first += count


@helper
def _box_distances(lower: Array, upper: Array, node: int, centre: tuple) -> Vector:
    x = box_gap(splat(lower, (0, node)), splat(upper, (0, node)), centre[0])
    y = box_gap(splat(lower, (1, node)), splat(upper, (1, node)), centre[1])
    z = box_gap(splat(lower, (2, node)), splat(upper, (2, node)), centre[2])
    return x * x + y * y + z * z


@kernel
def _search_tiles(sources: tuple, queries: tuple, found: tuple, first: int, stop: int) -> None:
    points, rows, splits = sources
    centres, query_rows, clouds, limit, floor = queries
    k = found[0].shape[1]
    best, best_rows = np.empty((k + 1, LANES), limit.dtype), np.empty((k + 1, LANES), np.int32)
    distances, own = (
        np.empty((_TILE, LANES), limit.dtype),
        np.empty((len(centres), LANES), limit.dtype),
    )
    while first < stop:
        count, start, end = _same_cloud(clouds, first, min(first + LANES, stop), splits)
        _clear_lists(best, best_rows, limit[0], count)
        for column in range(len(centres)):
            store(own, (column, 0), load(centres, (column, first)))
        filled = 0
        for at in range(start, end, _TILE):
            a = b = c = d = zeros(own), zeros(own)
            for column in range(len(own)):
                centre = load(own, (column, 0))
                a = _add_squares(a, points, at, column, centre)
                b = _add_squares(b, points, at + 2, column, centre)
                c = _add_squares(c, points, at + 4, column, centre)
                d = _add_squares(d, points, at + 6, column, centre)
            sums, worst, near = a + b + c + d, load(best, (k, 0)), 0
            for step in range(_TILE):
                near |= _note(distances, step, sums[step], worst)
            near &= _bits_between(0, end - at)
            filled = _insert(best, best_rows, filled, near, distances, rows, at, floor)
        _write_rows(found, query_rows, first, count, best, best_rows)
        first += count


@helper
def _add_squares(sums: tuple, points: Array, at: int, column: int, centre: Vector) -> tuple:
    """Differences come first: expanding the square would cancel close points away."""
    one, other = splat(points, (at, column)) - centre, splat(points, (at + 1, column)) - centre
    return fma(one, one, sums[0]), fma(other, other, sums[1])


@helper
def _same_cloud(clouds: Array, first: int, stop: int, splits: Array) -> tuple[int, int, int]:
    """How many of these queries are in the first one's cloud, and the range of its sources."""
    count = 0
    for query in range(first, stop):
        count += clouds[query] == clouds[first]
    return count, splits[clouds[first]], splits[clouds[first] + 1]


@helper
def _clear_lists(best: Array, best_rows: Array, limit: float, count: int) -> None:
    """Nothing precedes slot 0, or any slot of a lane without a query."""
    for lane in range(LANES):
        best[0, lane], best[1, lane] = -1, limit if lane < count else -1
        best_rows[0, lane] = NO_ROW
    for slot in range(1, len(best)):
        store(best, (slot, 0), load(best, (1, 0)))
        store(best_rows, (slot, 0), load(best_rows, (0, 0)))


@helper
def _note(distances: Array, step: int, values: Vector, worst: Vector) -> int:
    """Keeps a candidate's distances, and returns its bit if any query may need it."""
    store(distances, (step, 0), values)
    return (less_bits(worst, values) != _ALL_LANES) << step


@helper
def _at_least(floor: Array, distances: Vector) -> Vector:
    least = splat(floor, 0)
    return where_less(distances, least, least, distances)


@helper
def _bits_between(first: int, stop: int) -> int:
    return (1 << max(min(stop, _LEAF), 0)) - 1 & -1 << max(min(first, _LEAF), 0)


@helper
def _insert(
    best: Array, best_rows: Array, filled: int, near: int, distances: Array, rows: Array, at: int,
    floor: Array,
) -> int:  # fmt: skip
    """Offers the candidates whose bits are set. `filled` bounds the slots that are in use."""
    while near:
        step, near = count_bits(~near & near - 1), near & near - 1
        distance, row = _at_least(floor, load(distances, (step, 0))), splat(rows, at + step)
        slot = filled = min(filled + 1, len(best) - 1)
        here, here_rows = load(best, (slot, 0)), load(best_rows, (slot, 0))
        moves = _precedes(distance, row, here, here_rows)
        if floor[0] > 0 and _lanes_of(moves) == 0:  # in a search by index, most come too late
            continue
        while slot > 0 and (len(best) <= _SHORT_LIST or _lanes_of(moves) != 0):
            above, above_rows = load(best, (slot - 1, 0)), load(best_rows, (slot - 1, 0))
            passes = _precedes(distance, row, above, above_rows)
            store(best, (slot, 0), where(passes, above, where(moves, distance, here)))
            store(best_rows, (slot, 0), where(passes, above_rows, where(moves, row, here_rows)))
            slot, here, here_rows, moves = slot - 1, above, above_rows, passes
    return filled


@helper
def _prefetch_rows(found: tuple, query_rows: Array, first: int) -> None:
    table, lengths, farthest = found
    for query in range(first, first + LANES):
        prefetch(table, (query_rows[query], 0))
        prefetch(table, (query_rows[query], table.shape[1] - 1))
        prefetch(lengths, query_rows[query])
        prefetch(farthest, query_rows[query])


@helper
def _write_rows(
    found: tuple, query_rows: Array, first: int, count: int, best: Array, best_rows: Array
) -> None:
    table, lengths, farthest = found
    for lane in range(count):
        row, length = query_rows[first + lane], 0
        for slot in range(table.shape[1]):
            name = best_rows[slot + 1, lane]
            table[row, slot] = name if name != NO_ROW else -1
            length += name != NO_ROW
        lengths[row], farthest[row] = length, max(best[length, lane], 0)


@intrinsic
def _precedes(_: Any, distance: Any, row: Any, other_distance: Any, other_row: Any) -> Any:
    """A mask of the lanes in which the first is nearer, or as near and of a lower row."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        distances, rows = values[::2], values[1::2]
        tie = builder.and_(builder.fcmp_ordered("==", *distances), builder.icmp_signed("<", *rows))
        return builder.or_(builder.fcmp_ordered("<", *distances), tie)

    return VectorType(types.boolean)(distance, row, other_distance, other_row), generate


@intrinsic
def _lanes_of(_: Any, mask: Any) -> Any:
    """A mask as the bits of an integer."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(mask), generate
