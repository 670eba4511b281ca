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

from pointcarlo.ops._convolution import PairWeights, convolution_kernels, over_short_rows, padded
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
        parts = []
        for outputs, blocks in _output_groups(features, neighbors, out_channels):
            repeated = features.repeat(1, len(outputs))
            terms = _forward(*pairs, repeated, [p[blocks] for p in parameters], summing_type(dtype))
            parts.append(terms.unflatten(1, (len(outputs), -1)).sum(2))
        return (torch.cat(parts, 1) if len(parts) > 1 else parts[0]).to(dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        features, *parameters = ctx.saved_tensors
        neighbors, weights = ctx.pairs
        pairs, dtype = weights.transposed(neighbors), features.dtype
        if not ctx.multi_feature:
            grad_features, *grads = _backward(*pairs, features, grad_out, parameters, dtype)
            return grad_features, None, None, None, *grads
        channels = features.shape[1]
        grad_features = torch.zeros_like(features, dtype=summing_type(dtype))
        parts = []
        for outputs, blocks in _output_groups(features, neighbors, grad_out.shape[1]):
            repeated = features.repeat(1, len(outputs))
            grad_terms = grad_out[:, outputs.start : outputs.stop].repeat_interleave(channels, 1)
            grad_repeated, *grads = _backward(
                *pairs, repeated, grad_terms, [p[blocks] for p in parameters], grad_features.dtype
            )
            grad_features += grad_repeated.unflatten(1, (len(outputs), -1)).sum(1)
            parts.append(grads)
        if len(parts) > 1:
            grads = [torch.cat(part) for part in zip(*parts, strict=True)]
        return grad_features, None, None, None, *grads


def _output_groups(
    features: Tensor, neighbors: Neighbors, out_channels: int
) -> Iterator[tuple[range, slice]]:
    """Ranges of output channels that start on a block's edge, and their blocks."""
    channels = features.shape[1]
    aligned = BLOCK // math.gcd(BLOCK, channels)
    values_per_output = max(len(features), len(neighbors.query), 1) * channels
    step = max(_MOST_REPEATED // values_per_output // aligned, 1) * aligned
    for first in range(0, out_channels, step):
        stop = min(first + step, out_channels)
        yield range(first, stop), slice(first * channels // BLOCK, count_blocks(channels, stop))


def _forward(
    rows: Rows, weights: Tensor, features: Tensor, parameters: Sequence[Tensor], dtype: torch.dtype
) -> Tensor:
    backend, kernel_type = convolution_kernels("mcconv", features)
    wide = padded(features.to(kernel_type), BLOCK)
    mlp = [parameter.to(weights.dtype).contiguous() for parameter in parameters]
    out = over_short_rows(
        rows, dtype, lambda short, _, dtype: backend.forward(short, weights, wide, mlp, dtype)
    )
    return out[:, : features.shape[1]].contiguous() if out.shape[1] > features.shape[1] else out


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
    wide, wide_grad = (padded(matrix.to(kernel_type), BLOCK) for matrix in (features, grad_out))
    mlp = [parameter.to(weights.dtype).contiguous() for parameter in parameters]
    grads: list[Tensor] = []

    def compute(short: Rows, owners: Tensor | slice, dtype: torch.dtype) -> Tensor:
        grad, *grads[:] = backend.backward(short, weights, wide[owners], wide_grad, mlp, dtype)
        return grad

    return [over_short_rows(rows, dtype, compute)[:, : features.shape[1]], *grads]
