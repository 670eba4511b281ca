"""A tile is some rows by 32 channels. A fixed number of programs each add up their share of the
tiles, and their sums are then added in order, so the result repeats to the bit.
"""

import torch
import triton.language as tl
from torch import Tensor

from pointcarlo.ops.runtime.gpu import ceil_div, helper, kernel

_ROWS, _COLUMNS, _MOST_PARTS = tl.constexpr(128), tl.constexpr(32), tl.constexpr(256)


def moments(
    values: Tensor, count: Tensor, running_mean: Tensor | None, running_var: Tensor | None,
    momentum: float, eps: float,
) -> Tensor:  # fmt: skip
    parts, channels = _sums(values, count, None, None, None, None, False), values.shape[1]
    out = parts.new_empty(2, channels)
    _moments.launch(
        ceil_div(channels, _COLUMNS.value), values, count, parts, out, running_mean, running_var,
        len(parts), channels, momentum, eps,
    )  # fmt: skip
    return out


def normalize(
    values: Tensor, count: Tensor, moments: Tensor, weight: Tensor, bias: Tensor, relu: bool
) -> Tensor:
    return _mapped(values, count, moments, weight, bias, None, None, relu)


def gradients(
    grad_out: Tensor, values: Tensor, count: Tensor, moments: Tensor, weight: Tensor, bias: Tensor,
    relu: bool,
) -> tuple[Tensor, Tensor, Tensor]:  # fmt: skip
    given = values, count, moments, weight, bias, grad_out
    totals = _sums(*given, relu).sum(0)
    return _mapped(*given, totals, relu), totals[1], totals[0]


def _sums(
    values: Tensor, count: Tensor, moments: Tensor | None, weight: Tensor | None,
    bias: Tensor | None, grad_out: Tensor | None, relu: bool,
) -> Tensor:  # fmt: skip
    tiles, across, width, multiple = _tiling(values)
    parts = min(tiles, _MOST_PARTS.value)
    out = values.new_empty(parts, 2, values.shape[1], dtype=torch.float32)
    _add_up.launch(
        parts * across, values, count, moments, weight, bias, grad_out, out, parts, int(relu),
        width, multiple,
    )  # fmt: skip
    return out


def _mapped(
    values: Tensor, count: Tensor, moments: Tensor, weight: Tensor, bias: Tensor,
    grad_out: Tensor | None, totals: Tensor | None, relu: bool,
) -> Tensor:  # fmt: skip
    tiles, across, width, multiple = _tiling(values)
    out = torch.empty_like(values)
    _map.launch(
        tiles * across, values, count, moments, weight, bias, grad_out, totals, out, len(values),
        int(relu), width, multiple,
    )  # fmt: skip
    return out


def _tiling(values: Tensor) -> tuple[int, int, int, int]:
    """The channels come as a width times a constant, which tells the compiler their alignment."""
    rows, channels = values.shape
    multiple = 1 if channels % 8 else 8
    tiles, across = ceil_div(rows, _ROWS.value), ceil_div(channels, _COLUMNS.value)
    return tiles, across, channels // multiple, multiple


@kernel
def _add_up(
    values: tl.tensor, count: tl.tensor, moments: tl.tensor, weight: tl.tensor, bias: tl.tensor,
    grad_out: tl.tensor, out: tl.tensor, parts: tl.int32, relu: tl.int32, width: tl.int32,
    MULTIPLE: tl.constexpr,
) -> None:  # fmt: skip
    """Of the values and their squares, or of the gradient and its product with the values."""
    channels, rows = width * MULTIPLE, tl.load(count).to(tl.int32)
    part, column, inside = _place(channels)
    if grad_out is None:
        # Sums about the first row do not cancel where the mean is far from zero.
        origin = tl.load(values + column, inside, 0.0).to(tl.float32)
    else:
        norm = _load_norm(moments, weight, bias, column, channels)
    firsts = tl.zeros([_ROWS, _COLUMNS], tl.float32)
    seconds = tl.zeros([_ROWS, _COLUMNS], tl.float32)
    for start in range(part * _ROWS, rows, parts * _ROWS):
        row = start + tl.arange(0, _ROWS)[:, None]
        place, live = row.to(tl.int64) * channels + column, inside & (row < rows)
        value = tl.load(values + place, live, 0.0).to(tl.float32)
        if grad_out is None:
            term = tl.where(live, value - origin, 0.0)
            factor = term
        else:
            factor = (value - norm[0]) * norm[1]
            term = _activated(tl.load(grad_out + place, live, 0.0), factor, norm, relu)
        firsts, seconds = firsts + term, seconds + term * factor
    target = out + part * 2 * channels + column
    tl.store(target, tl.sum(firsts, 0, keep_dims=True), inside)
    tl.store(target + channels, tl.sum(seconds, 0, keep_dims=True), inside)


@kernel
def _moments(
    values: tl.tensor, count: tl.tensor, sums: tl.tensor, out: tl.tensor, running_mean: tl.tensor,
    running_var: tl.tensor, parts: tl.int32, channels: tl.int32, momentum: tl.float32,
    eps: tl.float32,
) -> None:  # fmt: skip
    _, column, inside = _place(channels)
    part, rows = tl.arange(0, _MOST_PARTS)[:, None], tl.load(count).to(tl.float32)
    source, live = sums + part * 2 * channels + column, inside & (part < parts)
    shift = tl.sum(tl.load(source, live, 0.0), 0, keep_dims=True) / rows
    squares = tl.sum(tl.load(source + channels, live, 0.0), 0, keep_dims=True) / rows
    mean = tl.load(values + column, inside, 0.0).to(tl.float32) + shift
    variance = tl.maximum(squares - shift * shift, 0.0, tl.PropagateNan.ALL)
    tl.store(out + column, mean, inside)
    tl.store(out + channels + column, 1 / tl.sqrt(variance + eps), inside)
    if running_mean is not None:
        _move(running_mean + column, mean, momentum, inside)
        _move(running_var + column, variance * rows / (rows - 1), momentum, inside)


@kernel
def _map(
    values: tl.tensor, count: tl.tensor, moments: tl.tensor, weight: tl.tensor, bias: tl.tensor,
    grad_out: tl.tensor, totals: tl.tensor, out: tl.tensor, capacity: tl.int32, relu: tl.int32,
    width: tl.int32, MULTIPLE: tl.constexpr,
) -> None:  # fmt: skip
    """The result or, given its gradient, that of the values. Both are zero on the padding."""
    channels, rows = width * MULTIPLE, tl.load(count).to(tl.int32)
    tile, column, inside = _place(channels)
    norm = _load_norm(moments, weight, bias, column, channels)
    row = tile * _ROWS + tl.arange(0, _ROWS)[:, None]
    place, live = row.to(tl.int64) * channels + column, inside & (row < rows)
    standard = (tl.load(values + place, live, 0.0).to(tl.float32) - norm[0]) * norm[1]
    if grad_out is None:
        result = _activated(standard * norm[2] + norm[3], standard, norm, relu)
    else:
        grad = _activated(tl.load(grad_out + place, live, 0.0), standard, norm, relu)
        mean = tl.load(totals + column, inside, 0.0) / rows
        trend = tl.load(totals + channels + column, inside, 0.0) / rows
        result = (grad - mean - standard * trend) * (norm[1] * norm[2])
    tl.store(out + place, tl.where(live, result, 0.0), inside & (row < capacity))


@helper
def _place(channels: tl.tensor) -> tl.tuple:
    across = tl.cdiv(channels, _COLUMNS)
    column = tl.program_id(0) % across * _COLUMNS + tl.arange(0, _COLUMNS)[None, :]
    return tl.program_id(0) // across, column, column < channels


@helper
def _load_norm(
    moments: tl.tensor, weight: tl.tensor, bias: tl.tensor, column: tl.tensor, channels: tl.tensor
) -> tl.tuple:
    """Each channel's mean, inverse deviation, weight and bias."""
    inside = column < channels
    mean = tl.load(moments + column, inside, 0.0)
    inverse = tl.load(moments + channels + column, inside, 0.0)
    scale = tl.load(weight + column, inside, 0.0).to(tl.float32)
    return mean, inverse, scale, tl.load(bias + column, inside, 0.0).to(tl.float32)


@helper
def _activated(value: tl.tensor, standard: tl.tensor, norm: tl.tuple, relu: tl.tensor) -> tl.tensor:
    """Zero where the ReLU is shut. NaN passes."""
    return tl.where((standard * norm[2] + norm[3] <= 0) & (relu != 0), 0.0, value.to(tl.float32))


@helper
def _move(running: tl.tensor, target: tl.tensor, momentum: tl.tensor, inside: tl.tensor) -> None:
    old = tl.load(running, inside).to(tl.float32)
    tl.store(running, old + momentum * (target - old), inside)
