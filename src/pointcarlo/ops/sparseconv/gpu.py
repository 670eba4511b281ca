"""Matrix products whose rows are gathered as they are loaded, so no gathered copy is stored."""

import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.conv.checks import padded
from pointcarlo.ops.runtime.gpu import ceil_div, helper, kernel
from pointcarlo.ops.sparseconv import gpu_shapes
from pointcarlo.ops.sparseconv.gpu_lists import list_pairs, list_tiles, lists_of_tile
from pointcarlo.ops.sparseconv.table import SPAN, TILE, TapTable, listed_taps

__all__ = ["convolve", "list_pairs", "list_tiles", "parameter_gradients"]

_BLOCK = 512


def convolve(table: TapTable, features: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    (taps, count), outputs, dtype = table.sources.shape, weight.shape[0], features.dtype
    features, weight = _aligned(features, dtype), _aligned(weight, dtype)
    inputs, out = features.shape[1], features.new_empty(count, outputs)
    shape = gpu_shapes.of_convolution(inputs, outputs, features)
    first_tap, direction = (taps - 1, -1) if table.is_mirrored else (0, 1)
    _convolve.launch(
        ceil_div(count, TILE) * ceil_div(outputs, shape["WIDTH"]), features, weight,
        None if bias is None else bias.contiguous(), *table.tiles, out, taps, first_tap, direction,
        inputs, outputs, TILE, **shape,
    )  # fmt: skip
    return out


def _aligned(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """With zero channels added until every row starts at a multiple of 16 bytes."""
    return padded(tensor, dtype, 16 // dtype.itemsize)


@kernel
def _convolve(
    features: tl.tensor, weight: tl.tensor, bias: tl.tensor, lists: tl.tensor, out: tl.tensor,
    taps: tl.int32, first_tap: tl.int32, direction: tl.int32,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, TILE: tl.constexpr, DEPTH: tl.constexpr,
    WIDTH: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """A program takes one tile and WIDTH output channels, and DEPTH input channels at a step.

    One flat loop goes over the taps and the steps of each, so that the loads run ahead across taps.
    """
    BLOCKS: tl.constexpr = (OUTPUTS + WIDTH - 1) // WIDTH
    STEPS: tl.constexpr = (INPUTS + DEPTH - 1) // DEPTH
    tile = (tl.program_id(0) // BLOCKS).to(tl.int64)
    output = tl.program_id(0) % BLOCKS * WIDTH + tl.arange(0, WIDTH)
    is_output = _is_within(output, OUTPUTS, WIDTH)
    tile_rows, tile_taps = lists_of_tile(lists, tile, tl.num_programs(0) // BLOCKS, taps, TILE)
    tile_rows += tl.arange(0, TILE)
    weight += (output.to(tl.int64) * taps * INPUTS)[None, :]
    sums = tl.zeros([TILE, WIDTH], tl.float32)
    for step in range(tl.load(tile_taps) * STEPS):
        slot, channel = 1 + step // STEPS, step % STEPS * DEPTH + tl.arange(0, DEPTH)
        is_channel = _is_within(channel, INPUTS, DEPTH)
        row = tl.load(tile_rows + slot * TILE)
        tap = first_tap + direction * tl.load(tile_taps + slot)
        values = _gather(features, row, row >= 0, channel, is_channel, INPUTS)
        is_factor = is_channel[:, None] & is_output[None, :]
        factors = tl.load(weight + (tap * INPUTS + channel)[:, None], is_factor, 0.0)
        sums = tl.dot(values, factors, sums, PRECISION)
    if bias is not None:
        sums += tl.load(bias + output, is_output).to(tl.float32)[None, :]
    row = tl.load(tile_rows)
    address = out + row.to(tl.int64)[:, None] * OUTPUTS + output[None, :]
    tl.store(address, sums.to(out.dtype.element_ty), (row >= 0)[:, None] & is_output[None, :])


@helper
def _is_within(index: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    """A constant where the blocks fill the size, so that the compiler drops the test."""
    return tl.full([BLOCK], True, tl.int1) if SIZE % BLOCK == 0 else index < SIZE


@helper
def _gather(
    matrix: tl.tensor, row: tl.tensor, is_row: tl.tensor, channel: tl.tensor,
    is_channel: tl.tensor, CHANNELS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    address = matrix + row.to(tl.int64)[:, None] * CHANNELS + channel[None, :]
    return tl.load(address, is_row[:, None] & is_channel[None, :], 0.0)


def parameter_gradients(
    table: TapTable, features: Tensor, grad_out: Tensor, dtype: torch.dtype, with_bias: bool
) -> list[Tensor]:
    """Cuts the outputs into runs, takes the sums of each apart, and adds those up in order."""
    if not table.pairs:
        table.pairs[:] = list_pairs(table)
    taps, count = table.sources.shape
    listed, spans = listed_taps(taps, table.is_symmetric), ceil_div(count, SPAN)
    inputs, outputs = features.shape[1], grad_out.shape[1]
    features, grad_out = _aligned(features, features.dtype), _aligned(grad_out, features.dtype)
    shape = gpu_shapes.of_gradient(inputs, outputs, features)
    runs = gpu_shapes.gradient_runs(inputs, outputs, taps, count, features.element_size())
    blocks = ceil_div(outputs, shape["HEIGHT"]) * ceil_div(inputs, shape["WIDTH"])
    # For each run and output channel: the sums of all taps, and then that of the bias.
    partial = features.new_empty(runs, outputs, taps + 1, inputs, dtype=torch.float32)
    _add_products.launch(
        runs * (taps + with_bias) * blocks, features, grad_out, *table.pairs, partial, count, taps,
        taps + with_bias, listed, spans, runs, inputs, outputs, features.shape[1],
        grad_out.shape[1], SPAN, **shape,
    )  # fmt: skip
    grads = [partial.new_empty(outputs, taps, inputs, dtype=dtype)]
    if with_bias:
        grads.append(partial.new_empty(outputs, dtype=dtype))
    _add_runs.launch(
        outputs * ceil_div(taps * inputs + 1, _BLOCK), partial, grads[0], grads[-1], runs, outputs,
        taps, int(table.is_mirrored), int(with_bias), inputs, _BLOCK,
    )  # fmt: skip
    return grads


@kernel
def _add_products(
    features: tl.tensor, grad_out: tl.tensor, pairs: tl.tensor, partial: tl.tensor,
    count: tl.int64, taps: tl.int32, jobs: tl.int32, listed: tl.int32,
    spans: tl.int32, runs: tl.int32, INPUTS: tl.constexpr, OUTPUTS: tl.constexpr,
    INPUT_STRIDE: tl.constexpr, OUTPUT_STRIDE: tl.constexpr, SPAN: tl.constexpr,
    PAIRS: tl.constexpr, HEIGHT: tl.constexpr, WIDTH: tl.constexpr, PRECISION: tl.constexpr,
) -> None:  # fmt: skip
    """A program takes one run, one tap or the bias, and HEIGHT outputs by WIDTH inputs.

    The programs of one run start together and read the same part of space, so they find most rows
    in the L2 cache. Runs get shorter towards the end, so that no long one is left to finish alone.
    """
    ACROSS: tl.constexpr = (INPUTS + WIDTH - 1) // WIDTH
    BLOCKS: tl.constexpr = (OUTPUTS + HEIGHT - 1) // HEIGHT * ACROSS
    task, block = tl.program_id(0) // BLOCKS, tl.program_id(0) % BLOCKS
    run, tap = (task // jobs).to(tl.int64), (task + taps) % jobs  # the bias first, if it is wanted
    first, last = _spans_before(run, runs, spans), _spans_before(run + 1, runs, spans)
    output = block // ACROSS * HEIGHT + tl.arange(0, HEIGHT)
    is_output = _is_within(output, OUTPUT_STRIDE, HEIGHT)
    partial += (run * OUTPUTS * (taps + 1) + tap) * INPUTS
    if tap < taps:
        is_swapped = tap >= listed  # then its pairs are those of its mirror image, the other way
        own = tl.where(is_swapped, taps - 1 - tap, tap)
        output_rows = pairs + (own + tl.where(is_swapped, listed, 0)) * count
        input_rows = pairs + (own + tl.where(is_swapped, 0, listed)) * count
        ends = pairs + 2 * listed * count + own * spans
        start = tl.load(ends + first - 1, first > 0, 0)
        stop = tl.load(ends + last - 1, last > 0, 0)
        channel = block % ACROSS * WIDTH + tl.arange(0, WIDTH)
        is_channel = _is_within(channel, INPUT_STRIDE, WIDTH)
        sums = tl.zeros([HEIGHT, WIDTH], tl.float32)
        for top in range(start, stop, PAIRS):
            pair = top + tl.arange(0, PAIRS)
            is_pair = pair < stop
            output_row = tl.load(output_rows + pair, is_pair)
            input_row = tl.load(input_rows + pair, is_pair)
            grads = _gather(grad_out, output_row, is_pair, output, is_output, OUTPUT_STRIDE)
            values = _gather(features, input_row, is_pair, channel, is_channel, INPUT_STRIDE)
            sums = tl.dot(grads.T, values, sums, PRECISION)
        address = partial + output.to(tl.int64)[:, None] * (taps + 1) * INPUTS + channel[None, :]
        tl.store(address, sums, (output < OUTPUTS)[:, None] & (channel < INPUTS)[None, :])
    elif block % ACROSS == 0:
        rows = first * SPAN, tl.minimum(last * SPAN, count)
        totals = _column_sums(grad_out, rows, output, is_output, OUTPUT_STRIDE, HEIGHT)
        tl.store(partial + output.to(tl.int64) * (taps + 1) * INPUTS, totals, output < OUTPUTS)


@helper
def _spans_before(run: tl.tensor, runs: tl.tensor, spans: tl.tensor) -> tl.tensor:
    return spans - (runs - run) * (runs - run) * spans // runs // runs


@helper
def _column_sums(
    matrix: tl.tensor, rows: tl.tuple, column: tl.tensor, is_column: tl.tensor,
    COLUMNS: tl.constexpr, WIDTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    ROWS: tl.constexpr = 64
    sums = tl.zeros([ROWS, WIDTH], tl.float32)
    for top in tl.range(rows[0], rows[1], ROWS, num_stages=4):
        row = top + tl.arange(0, ROWS)
        sums += _gather(matrix, row, row < rows[1], column, is_column, COLUMNS).to(tl.float32)
    return tl.sum(sums, 0)


@kernel
def _add_runs(
    partial: tl.tensor, grad_weight: tl.tensor, grad_bias: tl.tensor, runs: tl.int32,
    outputs: tl.int64, taps: tl.int32, is_mirrored: tl.int32, with_bias: tl.int32,
    INPUTS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """A program takes a block of one output channel's sums."""
    output, block = tl.program_id(0) % outputs, tl.program_id(0) // outputs
    place = block.to(tl.int32) * BLOCK + tl.arange(0, BLOCK)
    is_weight, is_sum = place < taps * INPUTS, place < taps * INPUTS + with_bias
    total = tl.zeros([BLOCK], tl.float32)
    for run in tl.range(runs, loop_unroll_factor=4):
        address = partial + (run * outputs + output) * (taps + 1) * INPUTS + place
        total += tl.load(address, is_sum, 0.0)
    total = total.to(grad_weight.dtype.element_ty)
    tap = tl.where(is_mirrored != 0, taps - 1 - place // INPUTS, place // INPUTS)
    tl.store(grad_weight + (output * taps + tap) * INPUTS + place % INPUTS, total, is_weight)
    tl.store(grad_bias + output + tl.zeros_like(place), total, is_sum & ~is_weight)
