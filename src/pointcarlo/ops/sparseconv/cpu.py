"""Works on the true pairs alone, in float32.

Both kernels take a block of outputs that lie close together, and go through it tap by tap. So one
tap's weights, the block's sums and the rows that it reads all stay in the caches.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pointcarlo.ops.basisconv.cpu_mixing import ROWS, STEP
from pointcarlo.ops.conv.checks import packed, padded
from pointcarlo.ops.runtime.cpu import (
    Array,
    aligned_zeros,
    as_array,
    borrowing,
    empty,
    even_chunks,
    helper,
    kernel,
    run,
)
from pointcarlo.ops.runtime.gathers import add_row_multiples, load_rows, row_offsets, store_rows
from pointcarlo.ops.runtime.simd import (
    WIDE,
    add_multiples,
    load_wide,
    prefetch,
    repeated,
    store,
)
from pointcarlo.ops.sparseconv.reference import list_tiles
from pointcarlo.ops.sparseconv.table import TapTable

__all__ = ["convolve", "list_tiles", "parameter_gradients"]

_BLOCK = 512  # outputs
_RUN = 64  # pairs that the weights' gradient multiplies at once
_GRAIN = 2**24  # multiply-adds, if every tap had a pair
_COPY_GRAIN = 2**16  # weights, or entries of a table
_PARTIAL_VALUES = 2**23  # in the partial sums of the weights' gradient
_ZEROS = np.zeros(WIDE, np.float32)

Lists = tuple[Array, Array, Array]


def convolve(table: TapTable, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    weight = weight.flatten(1, -2)
    (outputs, taps, inputs), count = weight.shape, len(table.order)
    width = outputs + -outputs % WIDE
    panels = empty((taps, width // WIDE, inputs, WIDE), torch.float32)
    run(_fill_panels, _chunks_of_taps(weight), weight.float(), table.is_mirrored, panels)
    bias = panels.new_zeros(outputs) if bias is None else bias
    out = empty((count, width), torch.float32)
    lists = _lists(table)
    run(
        _convolve, even_chunks(len(lists[0]), max(_GRAIN // panels.numel() // _BLOCK, 1)), lists,
        table.order, packed(features, torch.float32), panels,
        padded(bias[None], torch.float32, WIDE)[0], out,
    )  # fmt: skip
    return _cut(out, outputs, features.dtype)


def _chunks_of_taps(weight: Tensor) -> Sequence[int]:
    taps = weight.shape[1]
    return even_chunks(taps, max(_COPY_GRAIN * taps // weight.numel(), 1))


@kernel
def _fill_panels(weight: Array, is_mirrored: bool, panels: Array, first: int, stop: int) -> None:
    """Copies [out, K, in] to [K, out / 16, in, 16]. torch's own copy is several times slower."""
    outputs, taps, inputs = weight.shape
    for tap in range(first, stop):
        of_tap = weight[:, taps - 1 - tap if is_mirrored else tap]
        for panel in range(panels.shape[1]):
            source, target = of_tap[panel * WIDE :], panels[tap, panel]
            lanes = min(WIDE, outputs - panel * WIDE)
            target[:, lanes:] = 0
            for channel in range(inputs):
                for lane in range(lanes):
                    target[channel, lane] = source[lane, channel]


def _cut(matrix: Tensor, columns: int, dtype: torch.dtype) -> Tensor:
    if matrix.shape[1] == columns:
        return matrix.to(dtype)
    return matrix[:, :columns].to(dtype, copy=True, memory_format=torch.contiguous_format)


def _lists(table: TapTable) -> tuple[Tensor, ...]:
    """The pairs, block by block and then tap by tap. All layers on a map share them.

    Returns:
        `splits` [blocks, K + 1], and for each pair its column within the block and its source.
    """
    if not table.pairs:
        taps, count = table.sources.shape
        splits = empty((-(-count // _BLOCK), taps + 1), torch.int64)
        chunks = even_chunks(len(splits), max(_COPY_GRAIN // taps // _BLOCK, 1))
        run(_count_pairs, chunks, table.sources, splits)
        ends = as_array(splits).reshape(-1)
        total = int(ends.cumsum(out=ends)[-1])
        # What is fetched ahead may lie past the last pair.
        columns, rows = (empty(total + _RUN + 2 * ROWS, torch.int32) for _ in range(2))
        as_array(columns)[total:] = as_array(rows)[total:] = 0
        run(_list_pairs, chunks, table.sources, splits, columns, rows)
        table.pairs[:] = splits, columns, rows
    return tuple(table.pairs)


@kernel
def _count_pairs(sources: Array, counts: Array, first: int, stop: int) -> None:
    """Every block but the first starts with a spare place, which the block before it may write."""
    for block in range(first, stop):
        top, bottom = _part(0, sources.shape[1], len(counts), block)
        counts[block, 0] = min(block, 1)
        for tap in range(len(sources)):
            of_tap, count = sources[tap, top:bottom], 0
            for column in range(len(of_tap)):
                count += of_tap[column] >= 0
            counts[block, tap + 1] = count


@kernel
def _list_pairs(
    sources: Array, splits: Array, columns: Array, rows: Array, first: int, stop: int
) -> None:
    for block in range(first, stop):
        top, bottom = _part(0, sources.shape[1], len(splits), block)
        place = np.uint64(splits[block, 0])
        for tap in range(len(sources)):
            for column in range(top, bottom):  # writes every entry, so that it needs no branch
                source = sources[np.uint64(tap), np.uint64(column)]
                columns[place], rows[place] = column - top, source
                place += np.uint64(source >= 0)
        columns[place] = rows[place] = 0


@helper
def _part(first: int, stop: int, parts: int, number: int) -> tuple[int, int]:
    """One of so many even parts of a range."""
    return first + (stop - first) * number // parts, first + (stop - first) * (number + 1) // parts


@kernel
def _convolve(
    lists: Lists, order: Array, features: Array, panels: Array, bias: Array, out: Array,
    first: int, stop: int,
) -> None:  # fmt: skip
    """Multiplies ROWS pairs by 16 output channels at a time, with the sums in registers."""
    width, splits = out.shape[1], lists[0]
    sums = aligned_zeros((_BLOCK + 1) * width).reshape(-1, width)  # the last row takes the spare
    for block in range(first, stop):
        top, bottom = _part(0, len(order), len(splits), block)
        for tap in range(len(panels)):
            start, end = splits[block, tap], splits[block, tap + 1]
            _add_tap(features, panels[tap], lists[2], lists[1], start, end, sums)
        for column in range(bottom - top):
            row = order[top + column]
            _prefetch_row(out, order[min(top + column + 8, bottom - 1)])
            for channel in range(0, width, WIDE):
                total = load_wide(sums, (column, channel)) + load_wide(bias, channel)
                store(out, (row, channel), total)
                store(sums, (column, channel), load_wide(_ZEROS, 0))


@borrowing
def _add_tap(
    features: Array, panels: Array, rows: Array, columns: Array, start: int, end: int, sums: Array
) -> None:
    for pair in range(start, end, ROWS):
        used = min(ROWS, end - pair)
        inputs = row_offsets(features, rows, pair, used, rows[pair], ROWS)
        outputs = row_offsets(sums, columns, pair, used, _BLOCK, ROWS)
        for panel in range(len(panels)):
            for later in range(pair + used + panel, pair + used + ROWS, len(panels)):
                _prefetch_row(features, rows[np.uint64(later)])
            totals = load_rows(sums, outputs, panel * WIDE)
            for channel in range(panels.shape[1]):
                factors = load_wide(panels, (panel, channel, 0))
                totals = add_row_multiples(features, inputs, channel, factors, totals)
            store_rows(sums, outputs, panel * WIDE, totals)


def parameter_gradients(
    table: TapTable, features: Tensor, grad_out: Tensor, dtype: torch.dtype, with_bias: bool
) -> list[Tensor]:
    """Each span of outputs has sums of its own. The spans depend on the sizes alone."""
    (taps, count), inputs, outputs = table.sources.shape, features.shape[1], grad_out.shape[1]
    features, grad_out = (padded(t, torch.float32, WIDE) for t in (features, grad_out))
    shape = -(-inputs // ROWS), grad_out.shape[1] // WIDE, STEP
    size = taps * shape[0] * shape[1] * STEP
    spans = max(min(count // (8 * _BLOCK), _PARTIAL_VALUES // size), 1)
    partial = empty((spans, taps, *shape), torch.float32)
    # Where there are too few spans for the threads, they share out the taps too.
    shares = min(
        -(-4 * torch.get_num_threads() // spans), size * count // spans // _GRAIN + 1, taps
    )
    arguments = _lists(table), table.order, features, grad_out, partial, shares
    run(_add_products, range(spans * shares + 1), *arguments)
    grad = empty((outputs, taps, inputs), torch.float32)
    run(_add_spans, _chunks_of_taps(grad), partial, table.is_mirrored, grad)
    grads = [grad, grad_out[:, :outputs].sum(0)] if with_bias else [grad]
    return [each.to(dtype) for each in grads]


@kernel
def _add_spans(partial: Array, is_mirrored: bool, grad: Array, first: int, stop: int) -> None:
    """Adds the sums of all spans to the first one's, and copies those to [out, K, in]."""
    outputs, taps, inputs = grad.shape
    for tap in range(first, stop):
        total = partial[0, tap].ravel()
        for span in range(1, len(partial)):
            part = partial[span, tap].ravel()
            for place in range(len(total)):
                total[place] += part[place]
        for output in range(outputs):
            target = grad[output, taps - 1 - tap if is_mirrored else tap]
            blocks = partial[0, tap, :, output // WIDE, output % WIDE :]
            for channel in range(inputs):
                target[channel] = blocks[channel // ROWS, channel % ROWS * WIDE]


@kernel
def _add_products(
    lists: Lists, order: Array, features: Array, grad_out: Array, partial: Array, shares: int,
    task: int, _: int,
) -> None:  # fmt: skip
    """Fills a share of the taps of one span in `partial` [spans, K, in / ROWS, out / 16, STEP]."""
    all_splits, columns, rows = lists
    first, stop = _part(0, len(all_splits), len(partial), task // shares)
    first_tap, stop_tap = _part(0, partial.shape[1], shares, task % shares)
    sums = partial[task // shares, first_tap:stop_tap]
    sums[:] = 0
    depth, width = features.shape[1], grad_out.shape[1]
    # [pairs, in] and [out / 16, pairs, 16]. The last group of inputs may read past the row.
    inputs, grads = aligned_zeros(_RUN * depth + ROWS), aligned_zeros(_RUN * width)
    for block in range(first, stop):
        top, bottom = _part(0, len(order), len(all_splits), block)
        splits = all_splits[block, first_tap:]
        for tap in range(len(sums)):
            of_tap, runs = sums[tap], -(-(splits[tap + 1] - splits[tap]) // _RUN)
            for number in range(runs):
                start, end = _part(splits[tap], splits[tap + 1], runs, number)
                for slot in range(end - start):
                    row, output = rows[start + slot], order[top + columns[start + slot]]
                    for channel in range(0, depth, WIDE):
                        store(inputs, slot * depth + channel, load_wide(features, (row, channel)))
                    for channel in range(0, width, WIDE):
                        values = load_wide(grad_out, (output, channel))
                        store(grads, channel * _RUN + slot * WIDE, values)
                for group in range(len(of_tap)):
                    # The next run's rows are fetched a few at a time, between the products.
                    for later in range(end + group, 2 * end - start, len(of_tap)):
                        _prefetch_row(features, rows[later])
                        _prefetch_row(grad_out, order[min(top + columns[later], bottom - 1)])
                    _add_group(inputs, depth, grads, end - start, group, of_tap)


@borrowing
def _add_group(
    inputs: Array, depth: int, grads: Array, pairs: int, group: int, sums: Array
) -> None:
    """Adds the products of ROWS inputs with all outputs, over one run of pairs."""
    for panel in range(sums.shape[1]):
        block = repeated(load_wide(_ZEROS, 0), ROWS)
        for slot in range(pairs):
            factors = (load_wide(grads, (panel * _RUN + slot) * WIDE),)
            block = add_multiples(inputs, slot * depth + group * ROWS, 1, factors, block)
        for row in range(ROWS):
            place = group, panel, row * WIDE
            store(sums, place, load_wide(sums, place) + block[row])


@borrowing
def _prefetch_row(matrix: Array, row: int) -> None:
    for channel in range(0, matrix.shape[1], WIDE):
        prefetch(matrix, (row, channel))
