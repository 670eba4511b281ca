"""The features of `local_shape.py`, in one pass over the pairs."""

import numpy as np
import torch
from torch import Tensor

from pointcarlo.models.local_shape import (
    LEAST_RISE,
    LEAST_SPREAD,
    MOST_COUNTED,
    RISE_CHANNELS,
    SHAPE_CHANNELS,
)
from pointcarlo.ops.runtime.cpu import Array, borrowing, empty, even_chunks, helper, kernel, run
from pointcarlo.ops.runtime.simd import prefetch
from pointcarlo.structures import Neighbors

_GRAIN = 2**13  # rows


def describe(search: Neighbors, radius: float, *, with_shape: bool) -> Tensor:
    """`shapes` of one search, or its `rises` alone. Every query must have a neighbour."""
    count = len(search.query)
    out = empty((count, SHAPE_CHANNELS if with_shape else RISE_CHANNELS), torch.float32)
    lists = search.row_splits, search.indices, search.source.points, search.query.points
    run(_describe_chunk, even_chunks(count, _GRAIN), lists, float(radius), out)
    return out


def _describe_chunk(lists: tuple, radius: float, out: Array, first: int, stop: int) -> None:
    columns = np.empty((out.shape[1], stop - first), np.float32)
    _measure(lists, radius, columns, first, stop)
    # NumPy's logarithms are vectorised, and Numba's are not.
    spreads, heights, counts = columns[:-4], columns[-3:-1], columns[-1]
    np.log(spreads, out=spreads)
    spreads += 5
    spreads /= 2
    heights[:] = np.copysign(np.log(np.abs(heights) + np.sqrt(heights * heights + 1)), heights)
    np.log(counts, out=counts)
    for column, values in enumerate(columns):
        out[first:stop, column] = values


@kernel
def _measure(lists: tuple, radius: float, columns: Array, first: int, stop: int) -> None:
    splits, indices, points, centres = lists
    rises = len(columns) - RISE_CHANNELS
    for row in range(first, stop):
        start, end, place = np.uint64(splits[row]), np.uint64(splits[row + 1]), row - first
        count, lowest, total = max(splits[row + 1] - splits[row], 1), np.inf, 0.0
        for pair in range(start, end):
            prefetch(points, (indices[min(pair + np.uint64(32), np.uint64(len(indices) - 1))], 0))
            z = np.float64(points[np.uint32(indices[pair]), 2]) - centres[row, 2]
            lowest, total = z if z < lowest else lowest, total + z
        columns[rises, place] = -lowest / (LEAST_RISE * radius) if end > start else 0
        columns[rises + 1, place] = -total / (count * LEAST_RISE * radius)
        columns[rises + 2, place] = min(count, MOST_COUNTED)
        if rises:
            shape = _shape(_covariance(lists, row, count, radius))
            for column in range(len(shape)):
                columns[column, place] = shape[column]


@borrowing
def _covariance(lists: tuple, row: int, count: int, radius: float) -> tuple[float, ...]:
    """xx, yy, zz, xy, yz and zx, in squared radii."""
    splits, indices, points, centres = lists
    x = y = z = xx = yy = zz = xy = yz = zx = 0.0
    for pair in range(np.uint64(splits[row]), np.uint64(splits[row + 1])):
        point = np.uint32(indices[pair])
        a = np.float64(points[point, 0]) - centres[row, 0]
        b = np.float64(points[point, 1]) - centres[row, 1]
        c = np.float64(points[point, 2]) - centres[row, 2]
        x, y, z = x + a, y + b, z + c
        xx, yy, zz = xx + a * a, yy + b * b, zz + c * c
        xy, yz, zx = xy + a * b, yz + b * c, zx + c * a
    share = 1 / count
    scale = share / radius**2
    return (
        (xx - x * x * share) * scale,
        (yy - y * y * share) * scale,
        (zz - z * z * share) * scale,
        (xy - x * y * share) * scale,
        (yz - y * z * share) * scale,
        (zx - z * x * share) * scale,
    )


@helper
def _shape(covariance: tuple[float, ...]) -> tuple[float, ...]:
    xx, yy, zz, xy, yz, zx = covariance
    least = LEAST_SPREAD**2
    xx, yy, zz = xx + least, yy + least, zz + least
    in_plan, across_x = xx * yy - xy * xy, yy * zz - yz * yz
    trace, minors = xx + yy + zz, in_plan + across_x + xx * zz - zx * zx
    determinant = xx * across_x + xy * (2 * yz * zx - xy * zz) - yy * zx * zx
    second, third = max(minors / trace, least / 4), max(determinant / minors, least / 4)
    return trace, second, third, zz, 2 * min(max(in_plan / minors, 0.0), 1.0) - 1
