"""Works on the true pairs alone, in float32.

Both kernels take a block of outputs that lie close together, and go through it tap by tap. So one
tap's weights, the block's sums and the rows that it reads all stay in the caches.
"""

import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops.basisconv.cpu_mixing import ROWS, STEP, mix
from pointcarlo.ops.conv.checks import padded
from pointcarlo.ops.runtime.cpu import (
    Array,
    aligned_zeros,
    borrowing,
    empty,
    even_chunks,
    kernel,
    run,
)
from pointcarlo.ops.runtime.simd import (
    WIDE,
    add_multiples,
    load_wide,
    prefetch,
    repeated,
    store,
    store_all,
)
from pointcarlo.ops.sparseconv.reference import list_tiles
from pointcarlo.ops.sparseconv.table import Table

__all__ = ["convolve", "list_tiles", "parameter_gradients"]

_BLOCK = 512  # outputs
_RUN = 64  # pairs that the weights' gradient multiplies at once
_GRAIN = 2**24  # multiply-adds, if every tap had a pair
_PARTIAL_VALUES = 2**23  # in the partial sums of the weights' gradient


def convolve(table: Table, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    (outputs, taps, inputs), count = weight.shape, len(table.order)
    missing = -outputs % WIDE
    weight = torch.nn.functional.pad(weight.float(), (0, 0, 0, 0, 0, missing))
    panels = empty((taps, len(weight) // WIDE, inputs, WIDE), torch.float32)
    panels.copy_(weight.unflatten(0, (-1, WIDE)).permute(2, 0, 3, 1))
    bias = panels.new_zeros(outputs) if bias is None else bias
    out = empty((count, len(weight)), torch.float32)
    run(
        _convolve, even_chunks(count, max(_GRAIN // weight.numel(), _BLOCK // 2)), table.sources,
        table.order, table.is_mirrored, padded(features, torch.float32, WIDE), panels,
        padded(bias[None], torch.float32, WIDE)[0], out,
    )  # fmt: skip
    return _cut(out, outputs, features.dtype)


def _cut(matrix: Tensor, columns: int, dtype: torch.dtype) -> Tensor:
    if matrix.shape[1] == columns:
        return matrix.to(dtype)
    return matrix[:, :columns].to(dtype, copy=True, memory_format=torch.contiguous_format)


@borrowing
def _list_pairs(sources: Array, first: int, stop: int, columns: Array, rows: Array) -> int:
    """Lists the columns of one tap that have a source, and those sources. Returns how many."""
    count = np.uint64(0)
    for column in range(first, stop):
        source = sources[np.uint64(column)]
        columns[count], rows[count] = column, source
        count += np.uint64(source >= 0)
    return np.int64(count)


@kernel
def _convolve(
    sources: Array, order: Array, is_mirrored: bool, features: Array, panels: Array, bias: Array,
    out: Array, first: int, stop: int,
) -> None:  # fmt: skip
    taps, depth, width = len(sources), features.shape[1], out.shape[1]
    inputs, products = aligned_zeros(depth * ROWS), aligned_zeros(width * ROWS)
    sums, zero = aligned_zeros(_BLOCK * width), load_wide(products, 0)
    columns, rows = np.zeros(_BLOCK + 2 * ROWS, np.int64), np.zeros(_BLOCK + 2 * ROWS, np.int64)
    blocks = -(-(stop - first) // _BLOCK)
    for block in range(blocks):
        top = first + (stop - first) * block // blocks
        bottom = first + (stop - first) * (block + 1) // blocks
        for tap in range(taps):
            count = _list_pairs(sources[tap], top, bottom, columns, rows)
            matrix = panels[taps - 1 - tap if is_mirrored else tap]
            for pair in range(0, count, ROWS):
                used = min(ROWS, count - pair)
                for slot in range(used):
                    row, later = rows[pair + slot], rows[pair + slot + ROWS]
                    for channel in range(0, depth, WIDE):
                        values = load_wide(features, (row, channel))
                        store(inputs, channel * ROWS + slot * WIDE, values)
                        prefetch(features, (later, channel))
                mix(inputs, matrix, zero, products)
                for slot in range(used):
                    start = (columns[pair + slot] - top) * width
                    for channel in range(0, width, WIDE):
                        product = load_wide(products, channel * ROWS + slot * WIDE)
                        store(sums, start + channel, load_wide(sums, start + channel) + product)
        for column in range(top, bottom):
            start, later = (column - top) * width, order[min(column + 8, bottom - 1)]
            for channel in range(0, width, WIDE):
                total = load_wide(sums, start + channel) + load_wide(bias, channel)
                store(out, (order[column], channel), total)
                store(sums, start + channel, zero)
                prefetch(out, (later, channel))


def parameter_gradients(
    table: Table, features: Tensor, grad_out: Tensor, dtype: torch.dtype, with_bias: bool
) -> list[Tensor]:
    """A task adds up one tap over one span of outputs. The spans depend on the sizes alone."""
    (taps, count), inputs, outputs = table.sources.shape, features.shape[1], grad_out.shape[1]
    features, grad_out = (padded(t, torch.float32, WIDE) for t in (features, grad_out))
    shape = -(-inputs // ROWS), grad_out.shape[1] // WIDE, STEP
    size = taps * shape[0] * shape[1] * STEP
    spans = max(min(count // (8 * _BLOCK), _PARTIAL_VALUES // size), 1)
    partial = empty((spans, taps, *shape), torch.float32)
    chunks = even_chunks(spans * taps, max(_GRAIN * taps * spans // (size * count), 1))
    run(_add_products, chunks, table.sources, table.order, features, grad_out, partial)
    total = partial[0]
    for part in partial[1:]:
        total += part
    grad = total.unflatten(3, (ROWS, WIDE)).permute(2, 4, 0, 1, 3).flatten(0, 1).flatten(2)
    grad = grad[:outputs, :, :inputs].flip(1) if table.is_mirrored else grad[:outputs, :, :inputs]
    grads = [grad, grad_out.sum(0)[:outputs]] if with_bias else [grad]
    return [each.to(dtype, copy=True, memory_format=torch.contiguous_format) for each in grads]


@kernel
def _add_products(
    sources: Array, order: Array, features: Array, grad_out: Array, partial: Array, first: int,
    stop: int,
) -> None:  # fmt: skip
    """Fills `partial` [spans, K, in / ROWS, out / 16, ROWS × 16]."""
    (taps, count), spans = sources.shape, len(partial)
    depth, width = features.shape[1], grad_out.shape[1]
    # [pairs, in] and [out / 16, pairs, 16]. The last rows of sums may read past the inputs.
    inputs, grads = aligned_zeros(_RUN * depth + ROWS), aligned_zeros(_RUN * width)
    products = aligned_zeros(STEP)
    zero, longest = load_wide(products, 0), count // spans + 2 + _RUN
    columns, rows = np.zeros(longest, np.int64), np.zeros(longest, np.int64)
    for task in range(first, stop):
        span, tap = divmod(task, taps)
        top, bottom = count * span // spans, count * (span + 1) // spans
        pairs, sums = _list_pairs(sources[tap], top, bottom, columns, rows), partial[span, tap]
        sums[:] = 0
        for start in range(0, pairs, _RUN):
            used = min(_RUN, pairs - start)
            for slot in range(used):
                row, output = rows[start + slot], order[columns[start + slot]]
                for channel in range(0, depth, WIDE):
                    store(inputs, slot * depth + channel, load_wide(features, (row, channel)))
                for channel in range(0, width, WIDE):
                    values = load_wide(grad_out, (output, channel))
                    store(grads, channel * _RUN + slot * WIDE, values)
            # The next run's rows are fetched a few at a time, between the products.
            ahead, share = start + _RUN, -(-_RUN // (sums.shape[0] * sums.shape[1]))
            last = min(start + 2 * _RUN, pairs)
            for group in range(sums.shape[0]):
                for panel in range(sums.shape[1]):
                    for later in range(ahead, min(ahead + share, last)):
                        _prefetch_row(features, rows[later])
                        _prefetch_row(grad_out, order[columns[later]])
                    ahead += share
                    block = repeated(zero, ROWS)
                    for slot in range(used):
                        factors = (load_wide(grads, (panel * _RUN + slot) * WIDE),)
                        block = add_multiples(
                            inputs, slot * depth + group * ROWS, 1, factors, block
                        )
                    store_all(products, 0, WIDE, block)
                    for place in range(0, STEP, WIDE):
                        total = load_wide(sums, (group, panel, place)) + load_wide(products, place)
                        store(sums, (group, panel, place), total)


@borrowing
def _prefetch_row(matrix: Array, row: int) -> None:
    for channel in range(0, matrix.shape[1], WIDE):
        prefetch(matrix, (row, channel))
