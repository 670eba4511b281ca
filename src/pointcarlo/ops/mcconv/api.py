"""Monte Carlo convolution: each block of eight kernels is a private MLP, 3 -> 8 -> 8 -> 8.

The kernels compute the single-feature form, one kernel per channel. The multi-feature form repeats
the input once per output channel, a few outputs at a time, and adds up the groups of results.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce

import torch
from torch import Tensor

from pointcarlo.ops.conv.checks import (
    convolution_kernels,
    over_short_rows,
    packed,
    padded,
    short_rows,
)
from pointcarlo.ops.conv.rows import Rows, rows_of
from pointcarlo.ops.conv.weights import PairWeights
from pointcarlo.ops.mcconv import reference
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


def forward(
    features: Tensor,
    neighbors: Neighbors,
    weights: PairWeights,
    parameters: Sequence[Tensor],
    out_channels: int | None,
) -> Tensor:
    """`parameters` are those of `PARAMETER_SHAPES`, each with a leading block axis."""
    pairs, dtype = weights.by_query(neighbors), features.dtype
    if out_channels is None:
        return _forward(*pairs, features, parameters, dtype)
    parts, channels = [], features.shape[1]
    for outputs, mlp in _output_groups(features, neighbors, out_channels, parameters):
        terms = _forward(*pairs, _repeated(features, len(outputs)), mlp, summing_type(dtype))
        parts.append(terms.unflatten(1, (-1, channels)).sum(2) if channels > 1 else terms)
    return (torch.cat(parts, 1) if len(parts) > 1 else parts[0]).to(dtype)


def backward(
    grad_out: Tensor,
    features: Tensor,
    neighbors: Neighbors,
    weights: PairWeights,
    parameters: Sequence[Tensor],
    out_channels: int | None,
    of_features: bool,
) -> list[Tensor | None]:
    """The gradients of the features, if asked for, and of the parameters."""

    def gradients(
        features: Tensor, grad_out: Tensor, mlp: Sequence[Tensor], dtype: torch.dtype
    ) -> list[Tensor]:
        if of_features:
            return _backward(*weights.by_source(neighbors), features, grad_out, mlp, dtype)
        # The parameters' gradients are symmetric in the two, and so need no transposed list.
        return _backward(*weights.by_query(neighbors), grad_out, features, mlp, dtype)

    if out_channels is None:
        grad_features, *grads = gradients(features, grad_out, parameters, features.dtype)
        return [grad_features if of_features else None, *grads]
    total, parts = None, []
    for outputs, mlp in _output_groups(features, neighbors, out_channels, parameters):
        terms = _as_terms(features, grad_out, outputs)
        grad_repeated, *grads = gradients(*terms, mlp, summing_type(features.dtype))
        parts.append(grads)
        if of_features:
            share = grad_repeated.unflatten(1, (-1, features.shape[1])).sum(1)
            total = share if total is None else total + share
    if len(parts) > 1:
        grads = [torch.cat(part) for part in zip(*parts, strict=True)]
    return [total, *grads]


def pair_gradients(
    grad_out: Tensor,
    features: Tensor,
    neighbors: Neighbors,
    parameters: Sequence[Tensor],
    out_channels: int | None,
) -> Tensor:
    """[E, 4]: each pair's unweighted term of the loss, after its gradient by the offset."""
    rows, owners = short_rows(rows_of(neighbors))
    backend, kernel_type = convolution_kernels("mcconv", features)
    grad_out = grad_out if owners is None else grad_out[owners]

    def pair_grads(terms: Sequence[Tensor], mlp: Sequence[Tensor]) -> Tensor:
        wide = (padded(matrix, kernel_type, backend.CHANNEL_MULTIPLE) for matrix in terms)
        return backend.pair_gradients(
            rows, *wide, [packed(p, summing_type(kernel_type)) for p in mlp]
        )

    if out_channels is None:
        return pair_grads((features, grad_out), parameters)
    groups = _output_groups(features, neighbors, out_channels, parameters)
    return reduce(
        Tensor.add_, (pair_grads(_as_terms(features, grad_out, o), mlp) for o, mlp in groups)
    )


def formula(
    weighted: Tensor,
    offsets: Tensor,
    sum_rows: Callable[[Tensor], Tensor],
    parameters: Sequence[Tensor],
    out_channels: int | None,
) -> Tensor:
    """`forward` in plain torch, from each pair's weighted features and offset."""
    channels = weighted.shape[1]
    kernels = reference.kernels(offsets, parameters)[:, : channels * (out_channels or 1)]
    if out_channels is None:
        return sum_rows(kernels * weighted)
    return sum_rows((kernels.unflatten(1, (-1, channels)) * weighted[:, None]).sum(2))


def values_per_pair(parameters: Sequence[Tensor]) -> int:
    return 3 * BLOCK * len(parameters[0])


def _as_terms(features: Tensor, grad_out: Tensor, outputs: range) -> tuple[Tensor, Tensor]:
    """Both with one column per kernel of these outputs."""
    spread = grad_out[:, outputs.start : outputs.stop, None].expand(-1, -1, features.shape[1])
    return _repeated(features, len(outputs)), spread.flatten(1)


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
