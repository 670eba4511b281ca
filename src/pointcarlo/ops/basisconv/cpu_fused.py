"""The forward pass of a narrow layer in one kernel, so that projections never leave the cache.

It takes six rows at a time. Their pairs' bases are evaluated in one loop, since rows are too short
to fill the pipeline. Then six rows by 16 outputs of the product stay in twelve registers.
"""

import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops.basisconv.cpu_basis import gelu, influence, towards
from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.conv.tiles import (
    Eight,
    eight_zeros,
    embed,
    fetch_lists,
    fetch_row,
    fill_offsets,
    four_rows,
    four_zeros,
    row_chunks,
)
from pointcarlo.ops.runtime.cpu import Array, empty, helper, kernel, run
from pointcarlo.ops.runtime.simd import LANES, Vector, fma, load, splat, store

_ROWS, _WIDTH = 6, 2 * LANES
_GRAIN = 2**24  # multiply-adds


def project_and_mix(
    rows: Rows, weights: Tensor, features: Tensor, basis: Tensor, matrix: Tensor
) -> Tensor:
    outputs, depth = matrix.shape
    panels = torch.nn.functional.pad(matrix, (0, 0, 0, -outputs % _WIDTH)).view(-1, _WIDTH, depth)
    out = empty((rows.count, len(panels) * _WIDTH), features.dtype)
    mixing_per_pair = matrix.numel() * rows.count // max(len(rows.indices), 1)
    chunks = row_chunks(rows, 0, rows.count, _GRAIN // (depth + 256 + mixing_per_pair) + 1)
    pairs = rows.geometry, rows.order, rows.longest, weights
    run(_project_and_mix, chunks, *pairs, features, basis, panels.mT.contiguous(), out)
    return (
        out
        if out.shape[1] == outputs
        else out[:, :outputs].clone(memory_format=torch.contiguous_format)
    )


@kernel
def _project_and_mix(
    geometry: tuple, order: Array, longest: int, weights: Array, features: Array, basis: Array,
    panels: Array, out: Array, first: int, stop: int,
) -> None:  # fmt: skip
    room, dtype, count = _ROWS * longest, out.dtype, basis.shape[1]
    offsets, sources = np.empty((room, 4), dtype), np.empty(room, np.int32)
    bases, sums = (
        np.empty((count // LANES, room, LANES), dtype),
        np.zeros((_ROWS, panels.shape[1]), dtype),
    )
    ends = np.zeros(_ROWS + 1, np.int64)
    for top in range(first, stop, _ROWS):
        used = min(_ROWS, stop - top)
        for slot in range(used):
            fetch_lists(geometry, order, top + slot, weights)
            fetch_row(out, order[top + slot])
            ends[slot + 1] = _gather(
                geometry, order[top + slot], weights, features, offsets, sources, ends[slot]
            )
        for group in range(len(bases)):
            _evaluate(offsets, ends[used], basis, group * LANES, bases[group])
        for slot in range(used):
            for group in range(0, len(bases), 2):
                for channel in range(0, features.shape[1], 4):
                    block = _project(
                        bases, group, features, channel, sources, ends[slot], ends[slot + 1]
                    )
                    for step in range(8):
                        place = (channel + step // 2) * count + (group + step % 2) * LANES
                        store(sums, (slot, place), block[step])
        for panel in range(len(panels)):
            products = _mix(sums, panels, panel)
            for step in range(2 * used):
                store(
                    out, (order[top + step // 2], panel * _WIDTH + step % 2 * LANES), products[step]
                )


@helper
def _gather(
    geometry: tuple,
    row: int,
    weights: Array,
    features: Array,
    offsets: Array,
    sources: Array,
    at: int,
) -> int:
    """Appends the row's offsets, each followed by its weight, and its sources. Returns the end."""
    start, length = fill_offsets(geometry, row, offsets, at)
    for pair in range(np.uint64(length)):
        place, point = np.uint64(at) + pair, geometry[1][np.uint64(start) + pair]
        sources[place], offsets[place, 3] = point, weights[np.uint64(start) + pair]
        fetch_row(features, point)
    return at + length


@helper
def _evaluate(offsets: Array, pairs: int, basis: Array, column: int, bases: Array) -> None:
    if len(basis) == 3:
        for pair in range(pairs):
            value = influence(towards(offsets, pair, basis, column))[0]
            store(bases, (pair, 0), value * splat(offsets, (pair, 3)))
    else:
        layer = four_rows(basis, 0, column)
        for pair in range(pairs):
            store(bases, (pair, 0), embed(offsets, pair, layer))
        for pair in range(pairs):
            store(bases, (pair, 0), gelu(bases, pair)[0] * splat(offsets, (pair, 3)))


@helper
def _project(
    bases: Array, group: int, features: Array, channel: int, sources: Array, start: int, stop: int
) -> Eight:
    """Four channels by 16 bases of one row."""
    sums = eight_zeros(bases)
    for pair in range(start, stop):
        both = load(bases, (group, pair, 0)), load(bases, (group + 1, pair, 0))
        point = sources[np.uint64(pair)]
        sums = (
            _add(sums[0:2], splat(features, (point, channel)), both)
            + _add(sums[2:4], splat(features, (point, channel + 1)), both)
            + _add(sums[4:6], splat(features, (point, channel + 2)), both)
            + _add(sums[6:8], splat(features, (point, channel + 3)), both)
        )
    return sums


@helper
def _mix(sums: Array, panels: Array, panel: int) -> tuple:
    """Six rows by 16 outputs."""
    out = eight_zeros(sums) + four_zeros(sums)
    for inner in range(sums.shape[1]):
        both = load(panels, (panel, inner, 0)), load(panels, (panel, inner, LANES))
        out = (
            _add(out[0:2], splat(sums, (0, inner)), both)
            + _add(out[2:4], splat(sums, (1, inner)), both)
            + _add(out[4:6], splat(sums, (2, inner)), both)
            + _add(out[6:8], splat(sums, (3, inner)), both)
            + _add(out[8:10], splat(sums, (4, inner)), both)
            + _add(out[10:12], splat(sums, (5, inner)), both)
        )
    return out


@helper
def _add(sums: tuple, factor: Vector, both: tuple) -> tuple:
    return fma(factor, both[0], sums[0]), fma(factor, both[1], sums[1])
