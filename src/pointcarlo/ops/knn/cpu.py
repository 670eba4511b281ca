"""Each query keeps its k best in a sorted list, and tests candidates eight at a time.

In three columns it walks a tree of boxes, nearest first, three levels at a step, so that one
vector holds a step's boxes. In more, a block of queries meets every tile of its clouds.
"""

import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops.curve.api import gather_columns
from pointcarlo.ops.curve.cpu import NO_ROW, build_tree
from pointcarlo.ops.knn.problem import Nearest, Problem
from pointcarlo.ops.runtime.cpu import Array, as_array, empty, even_chunks, helper, kernel, run
from pointcarlo.ops.runtime.simd import (
    LANES,
    Vector,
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

_LEAF = 32
_STACK = 128  # up to 8 nodes at each of 10 steps
_QUERIES, _GROUP, _TILE = 64, 4, 2 * LANES
_TREE_GRAIN = 2**14  # neighbours
_TILE_GRAIN = 2**23  # terms of distances


def search_tree(problem: Problem, homes: Tensor, k: int) -> Nearest:
    sources, queries, found = _prepare(problem, k)
    tree = build_tree(*as_array(sources[:2]), 0, len(problem.order), _LEAF)
    chunks = even_chunks(len(homes), max(_TREE_GRAIN // k, 1))
    run(_search_tree, chunks, sources, queries, tree, homes, tuple(found))
    return found


def search_tiles(problem: Problem, k: int) -> Nearest:
    sources, queries, found = _prepare(problem, k)
    terms = problem.points.numel() // (len(problem.splits) - 1) + 1
    chunks = even_chunks(len(found.lengths), max(_TILE_GRAIN // terms, _QUERIES))
    run(_search_tiles, chunks, sources, queries, tuple(found))
    return found


def _prepare(problem: Problem, k: int) -> tuple[tuple, tuple, Nearest]:
    sources = gather_columns(problem.points, problem.order)
    if problem.query_order is problem.order:
        queries = sources
    else:
        queries = gather_columns(problem.centres, problem.query_order)
    count, clouds = len(problem.centres), problem.query_batch.index_select(0, queries[1])
    table, lengths = empty((count, k), torch.int32), empty(count, torch.int64)
    found = Nearest(table, lengths, empty(count, problem.points.dtype))
    return (*sources, problem.splits), (*queries, clouds, problem.limit), found


@kernel
def _search_tree(
    sources: tuple, queries: tuple, tree: tuple, homes: Array, found: tuple, first: int, stop: int
) -> None:
    coordinates, rows, splits = sources
    centres, query_rows, clouds, limit = queries
    lower, upper, least = tree
    k, leaves = found[0].shape[1], len(least) // 2
    best, best_rows = np.empty((1, k), limit.dtype), np.empty((1, k), np.int32)
    lanes, gaps = np.empty(_LEAF, limit.dtype), np.empty(_STACK, limit.dtype)
    nodes, heights = np.empty(_STACK, np.int64), np.empty(_STACK, np.int64)
    depth = count_bits(leaves - 1)
    for query in range(first, stop):
        _prefetch_row(found, query_rows[query + 8])
        centre = splat(centres, (0, query)), splat(centres, (1, query)), splat(centres, (2, query))
        start, end = splits[clouds[query]], splits[clouds[query] + 1]
        bound = limit[0]
        if end - start >= k:
            bound = min(
                bound, _guess_bound(coordinates, centre, homes[query], start, end, k, lanes)
            )
        for slot in range(k):
            best[0, slot], best_rows[0, slot] = bound, NO_ROW
        first_leaf, last_leaf = leaves + start // _LEAF, leaves + (end - 1) // _LEAF
        top, length, height = 0, 0, depth - depth % 3
        for node in range(first_leaf >> height, (last_leaf >> height) + 1):
            nodes[top], heights[top], gaps[top] = node, height, 0
            top += 1
        while top > 0:
            top -= 1
            node, height, worst = nodes[top], heights[top] - 3, best[0, k - 1]
            if gaps[top] > worst or (gaps[top] == worst and least[node] > best_rows[0, k - 1]):
                continue
            if height < 0:
                at, near = (node - leaves) * _LEAF, 0
                for step in range(0, _LEAF, LANES):
                    distances = _distances(coordinates, at + step, centre)
                    store(lanes, step, distances)
                    near |= _within(distances, worst) << step
                near &= _bits_between(start - at, end - at)
                length = _insert(near, lanes, rows, at, best, best_rows, 0, length)
                continue
            distances, bottom = _box_distances(lower, upper, 8 * node, centre), top
            store(lanes, 0, distances)
            near = _within(distances, worst)
            near &= _bits_between(
                (first_leaf >> height) - 8 * node, (last_leaf >> height) + 1 - 8 * node
            )
            while near:
                lane, slot = _lowest_bit(near), top
                while slot > bottom and gaps[slot - 1] <= lanes[lane]:  # the nearest ends on top
                    nodes[slot], gaps[slot] = nodes[slot - 1], gaps[slot - 1]
                    slot -= 1
                nodes[slot], gaps[slot], heights[top] = 8 * node + lane, lanes[lane], height
                near, top = near & near - 1, top + 1
        _write_row(found, query_rows[query], best, best_rows, 0, length)


@helper
def _guess_bound(
    coordinates: Array, centre: tuple, home: int, start: int, end: int, k: int, lanes: Array
) -> float:
    """The farthest of the k points round `home`. The k nearest are no farther."""
    first = max(min(home - k // 2, end - k), start)
    farthest = zeros(coordinates)
    for at in range(first, first + k, LANES):
        distances = _distances(coordinates, at, centre)
        farthest = where_less(farthest, distances, distances, farthest)
    store(lanes, 0, farthest)
    bound = lanes[0]
    for lane in range(1, LANES):
        bound = max(bound, lanes[lane])
    return bound


@helper
def _distances(coordinates: Array, at: int, centre: tuple) -> Vector:
    # No fused multiply-adds: every device then finds the same neighbours.
    x = load(coordinates, (0, at)) - centre[0]
    y = load(coordinates, (1, at)) - centre[1]
    z = load(coordinates, (2, at)) - centre[2]
    return x * x + y * y + z * z


@helper
def _box_distances(lower: Array, upper: Array, node: int, centre: tuple) -> Vector:
    x = _gap(load(lower, (0, node)), load(upper, (0, node)), centre[0])
    y = _gap(load(lower, (1, node)), load(upper, (1, node)), centre[1])
    z = _gap(load(lower, (2, node)), load(upper, (2, node)), centre[2])
    return x * x + y * y + z * z


@helper
def _gap(lower: Vector, upper: Vector, centre: Vector) -> Vector:
    inside = where_less(centre, lower, lower, centre)
    return where_less(upper, inside, upper, inside) - centre


@kernel
def _search_tiles(sources: tuple, queries: tuple, found: tuple, first: int, stop: int) -> None:
    coordinates, rows, splits = sources
    centres, query_rows, clouds, limit = queries
    k = found[0].shape[1]
    best, best_rows = np.empty((_QUERIES, k), limit.dtype), np.empty((_QUERIES, k), np.int32)
    lengths, lanes = np.empty(_QUERIES, np.int64), np.empty(_TILE, limit.dtype)
    while first < stop:
        cloud, count = clouds[first], 0
        while count < min(_QUERIES, stop - first) and clouds[first + count] == cloud:
            best[count, k - 1], best_rows[count, k - 1], lengths[count] = limit[0], NO_ROW, 0
            count += 1
        for at in range(splits[cloud], splits[cloud + 1], _TILE):
            in_cloud = _bits_between(0, splits[cloud + 1] - at)
            for group in range(0, count, _GROUP):
                tile = _tile_distances(coordinates, at, centres, first + group)
                for own in range(group, min(group + _GROUP, count)):
                    left, right = tile[own - group]
                    worst = best[own, k - 1]
                    near = (_within(left, worst) | _within(right, worst) << LANES) & in_cloud
                    if near != 0:
                        store(lanes, 0, left)
                        store(lanes, LANES, right)
                        lengths[own] = _insert(
                            near, lanes, rows, at, best, best_rows, own, lengths[own]
                        )
        for own in range(count):
            _write_row(found, query_rows[first + own], best, best_rows, own, lengths[own])
        first += count


@helper
def _tile_distances(coordinates: Array, at: int, centres: Array, query: int) -> tuple:
    """Two vectors for each of four queries. Differences come first, so that nothing cancels."""
    a = b = c = d = zeros(coordinates), zeros(coordinates)
    for column in range(len(coordinates)):
        values = load(coordinates, (column, at)), load(coordinates, (column, at + LANES))
        a = _add_squares(a, values, splat(centres, (column, query)))
        b = _add_squares(b, values, splat(centres, (column, query + 1)))
        c = _add_squares(c, values, splat(centres, (column, query + 2)))
        d = _add_squares(d, values, splat(centres, (column, query + 3)))
    return a, b, c, d


@helper
def _add_squares(sums: tuple, values: tuple, centre: Vector) -> tuple:
    left, right = values[0] - centre, values[1] - centre
    return fma(left, left, sums[0]), fma(right, right, sums[1])


@helper
def _within(distances: Vector, worst: float) -> int:
    return less_bits(worst, distances) ^ (1 << LANES) - 1


@helper
def _bits_between(first: int, stop: int) -> int:
    return (1 << max(min(stop, _LEAF), 0)) - 1 & -1 << max(min(first, _LEAF), 0)


@helper
def _lowest_bit(bits: int) -> int:
    return count_bits(~bits & bits - 1)


@helper
def _insert(
    near: int, lanes: Array, rows: Array, at: int, best: Array, best_rows: Array, own: int,
    length: int,
) -> int:  # fmt: skip
    """Offers the candidates whose bits are set. The list's last slot is what they must beat."""
    last = best.shape[1] - 1
    while near:
        lane = _lowest_bit(near)
        distance, row, near = lanes[lane], rows[at + lane], near & near - 1
        if distance > best[own, last] or (
            distance == best[own, last] and row > best_rows[own, last]
        ):
            continue
        slot, length = min(length, last), min(length, last) + 1
        while slot > 0 and best[own, slot - 1] >= distance:
            if best[own, slot - 1] == distance and best_rows[own, slot - 1] < row:
                break
            best[own, slot], best_rows[own, slot] = best[own, slot - 1], best_rows[own, slot - 1]
            slot -= 1
        best[own, slot], best_rows[own, slot] = distance, row
    return length


@helper
def _prefetch_row(found: tuple, row: int) -> None:
    table, lengths, farthest = found
    prefetch(table, (row, 0))
    prefetch(table, (row, table.shape[1] - 1))
    prefetch(lengths, row)
    prefetch(farthest, row)


@helper
def _write_row(
    found: tuple, row: int, best: Array, best_rows: Array, own: int, length: int
) -> None:
    table, lengths, farthest = found
    for slot in range(table.shape[1]):
        table[row, slot] = best_rows[own, slot] if slot < length else -1
    lengths[row], farthest[row] = length, best[own, length - 1] if length else 0
