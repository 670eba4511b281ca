"""Monte Carlo convolution: each block of eight kernels is a private MLP, 3 -> 8 -> 8 -> 8.

The kernels compute the single-feature form, one kernel per channel. The multi-feature form repeats
the input once per output channel, a few outputs at a time, and adds up the groups of results.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pointcarlo.ops._convolution import (
    PairWeights,
    convolution_kernels,
    over_short_rows,
    packed,
    padded,
)
from pointcarlo.ops._rows import Rows, rows_of
from pointcarlo.ops.ragged.api import summing_type
from pointcarlo.structures import Neighbors

BLOCK = 8
PARAMETER_SHAPES = {
    "w1": (BLOCK, 3),
    "b1": (BLOCK,),
    "w2": (BLOCK, BLOCK),
    "b2": (BLOCK,),
    "w3": (BLOCK, BLOCK),
    "b3": (BLOCK,),
}
_MOST_REPEATED = 2**26  # values of the repeated input that exist at one time


def count_blocks(in_channels: int, out_channels: int | None) -> int:
    return math.ceil(in_channels * (out_channels or 1) / BLOCK)


def mc_convolve(
    features: Tensor,
    neighbors: Neighbors,
    weights: PairWeights,
    parameters: Sequence[Tensor],
    out_channels: int | None,
) -> Tensor:
    """Unchecked. `parameters` are those of `PARAMETER_SHAPES`, each with a leading block axis."""
    return _MCConv.apply(features, neighbors, weights, out_channels, *parameters)


class _MCConv(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        neighbors: Neighbors,
        weights: PairWeights,
        out_channels: int | None,
        *parameters: Tensor,
    ) -> Tensor:
        ctx.save_for_backward(features, *parameters)
        ctx.pairs, ctx.multi_feature = (neighbors, weights), out_channels is not None
        pairs, dtype = (rows_of(neighbors), weights.values), features.dtype
        if out_channels is None:
            return _forward(*pairs, features, parameters, dtype)
        parts, channels = [], features.shape[1]
        for outputs, mlp in _output_groups(features, neighbors, out_channels, parameters):
            terms = _forward(*pairs, _repeated(features, len(outputs)), mlp, summing_type(dtype))
            parts.append(terms.unflatten(1, (-1, channels)).sum(2) if channels > 1 else terms)
        return (torch.cat(parts, 1) if len(parts) > 1 else parts[0]).to(dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        features, *parameters = ctx.saved_tensors
        neighbors, weights = ctx.pairs
        wanted, dtype, channels = ctx.needs_input_grad[0], features.dtype, features.shape[1]

        def gradients(
            features: Tensor, grad_out: Tensor, mlp: Sequence[Tensor], dtype: torch.dtype
        ) -> list[Tensor]:
            if wanted:
                rows, values = weights.transposed(neighbors)
                return _backward(rows, values, features, grad_out, mlp, dtype)
            # The parameters' gradients are symmetric in the two, and so need no transposed list.
            return _backward(rows_of(neighbors), weights.values, grad_out, features, mlp, dtype)

        if not ctx.multi_feature:
            grad_features, *grads = gradients(features, grad_out, parameters, dtype)
            return grad_features if wanted else None, None, None, None, *grads
        total, parts = None, []
        for outputs, mlp in _output_groups(features, neighbors, grad_out.shape[1], parameters):
            grad_terms = grad_out[:, outputs.start : outputs.stop, None].expand(-1, -1, channels)
            grad_repeated, *grads = gradients(
                _repeated(features, len(outputs)), grad_terms.flatten(1), mlp, summing_type(dtype)
            )
            parts.append(grads)
            if wanted:
                share = grad_repeated.unflatten(1, (-1, channels)).sum(1)
                total = share if total is None else total + share
        if len(parts) > 1:
            grads = [torch.cat(part) for part in zip(*parts, strict=True)]
        return total, None, None, None, *grads


def _repeated(features: Tensor, times: int) -> Tensor:
    return features[:, None].expand(-1, times, -1).flatten(1)


def _output_groups(
    features: Tensor, neighbors: Neighbors, out_channels: int, parameters: Sequence[Tensor]
) -> Iterator[tuple[range, Sequence[Tensor]]]:
    """Ranges of output channels that start on a block's edge, and their blocks' parameters."""
    sources, channels = features.shape
    aligned = BLOCK // math.gcd(BLOCK, channels)
    values_per_output = max(sources, len(neighbors.query), 1) * channels
    step = max(_MOST_REPEATED // values_per_output // aligned, 1) * aligned
    for first in range(0, out_channels, step):
        stop = min(first + step, out_channels)
        blocks = slice(first * channels // BLOCK, count_blocks(channels, stop))
        yield (
            range(first, stop),
            parameters if step >= out_channels else [p[blocks] for p in parameters],
        )


def _forward(
    rows: Rows, weights: Tensor, features: Tensor, parameters: Sequence[Tensor], dtype: torch.dtype
) -> Tensor:
    backend, kernel_type = convolution_kernels("mcconv", features)
    wide = padded(features, kernel_type, backend.CHANNEL_MULTIPLE)
    mlp = [packed(parameter, weights.dtype) for parameter in parameters]
    out = over_short_rows(
        rows, dtype, lambda short, _, dtype: backend.forward(short, weights, wide, mlp, dtype)
    )
    return _unpadded(out, features)


def _backward(
    rows: Rows,
    weights: Tensor,
    features: Tensor,
    grad_out: Tensor,
    parameters: Sequence[Tensor],
    dtype: torch.dtype,
) -> list[Tensor]:
    """One pass over the transposed rows gives the gradients of the features and the parameters."""
    backend, kernel_type = convolution_kernels("mcconv", features)
    wide = padded(features, kernel_type, backend.CHANNEL_MULTIPLE)
    wide_grad = padded(grad_out, kernel_type, backend.CHANNEL_MULTIPLE)
    mlp = [packed(parameter, weights.dtype) for parameter in parameters]
    grads: list[Tensor] = []

    def compute(short: Rows, owners: Tensor | None, dtype: torch.dtype) -> Tensor:
        own = wide if owners is None else wide[owners]
        grad, *grads[:] = backend.backward(short, weights, own, wide_grad, mlp, dtype)
        return grad

    return [_unpadded(over_short_rows(rows, dtype, compute), features), *grads]


def _unpadded(wide: Tensor, like: Tensor) -> Tensor:
    return wide if wide.shape[1] == like.shape[1] else wide[:, : like.shape[1]].contiguous()
