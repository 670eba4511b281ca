"""Autograd for both convolutions, eager and under `torch.compile`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pointcarlo.ops.basisconv import api as basisconv
from pointcarlo.ops.conv.rows import Rows, rows_of
from pointcarlo.ops.conv.weights import PairWeights
from pointcarlo.ops.mcconv import api as mcconv
from pointcarlo.ops.ragged.api import sum_rows
from pointcarlo.ops.runtime.library import flat_neighbors, operator, whole_neighbors
from pointcarlo.ops.transpose.api import keep_transposed, registered_transpose, transposed_rows
from pointcarlo.structures import Neighbors

# Each has `forward`, `backward` and `pair_gradients`.
_KINDS: dict[str, Any] = {"mc": mcconv, "basis": basisconv}


def convolve(
    kind: str,
    features: Tensor,
    neighbors: Neighbors,
    weights: PairWeights,
    parameters: Sequence[Tensor],
    out_channels: int | None,
) -> Tensor:
    """Unchecked. The inputs that may get a gradient are always in the order given here."""
    inputs = [features, neighbors.source.points, neighbors.query.points, *parameters]
    if torch.compiler.is_compiling():
        settings = kind, out_channels, weights.fade
        return _registered(inputs, weights.plain, *flat_neighbors(neighbors), *settings)
    return _Convolve.apply((kind, neighbors, weights, out_channels), *inputs)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, job: tuple, features: Tensor, *others: Tensor) -> Tensor:
        kind, neighbors, weights, out_channels = ctx.job = job
        ctx.save_for_backward(features, *others[2:])
        return _KINDS[kind].forward(features, neighbors, weights, others[2:], out_channels)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        features, *parameters = ctx.saved_tensors
        return None, *_gradients(ctx.job, grad_out, features, parameters, ctx.needs_input_grad[1:])


def _gradients(
    job: tuple, grad_out: Tensor, features: Tensor, parameters: list[Tensor], wanted: Sequence[bool]
) -> list[Tensor | None]:
    kind, neighbors, weights, out_channels = job
    grads: list[Tensor | None] = [None] * len(wanted)
    if wanted[0] or any(wanted[3:]):
        grads[0], *grads[3:] = _KINDS[kind].backward(
            grad_out, features, neighbors, weights, parameters, out_channels, wanted[0]
        )
    if wanted[1] or wanted[2]:
        pair_grads = _KINDS[kind].pair_gradients(
            grad_out, features, neighbors, parameters, out_channels
        )
        by_offset = weights.offset_gradients(neighbors, pair_grads)
        if wanted[1]:
            transposed, pairs = transposed_rows(neighbors)
            grads[1] = _centre_gradients(transposed, by_offset.index_select(0, pairs))
        if wanted[2]:
            grads[2] = _centre_gradients(rows_of(neighbors), by_offset)
    return grads


def _centre_gradients(rows: Rows, by_offset: Tensor) -> Tensor:
    scales = (-rows.sign / rows.radii).to(rows.centres.dtype)[:, None]
    if rows.batch is None:
        return sum_rows(by_offset * scales.index_select(0, rows.indices), rows.splits, rows.longest)
    return sum_rows(by_offset, rows.splits, rows.longest) * scales[rows.batch]


def _fake(inputs: list[Tensor], weights: Tensor, lists: list[Tensor], *settings: Any) -> Tensor:
    features, _, queries = inputs[:3]
    return features.new_empty(queries.shape[0], settings[-2] or features.shape[1])


@operator("convolve", _fake)
def _registered(
    inputs: list[Tensor], weights: Tensor, lists: list[Tensor], longest: int,
    longest_transposed: int, kind: str, out_channels: int | None, fade: bool,
) -> Tensor:  # fmt: skip
    pairs = whole_neighbors(lists, longest, longest_transposed), PairWeights(weights, fade)
    return _KINDS[kind].forward(inputs[0], *pairs, inputs[3:], out_channels).contiguous()


def _fake_backward(
    grad_out: Tensor, wanted: list[bool], transposed: list[Tensor], inputs: list[Tensor], *rest: Any
) -> list[Tensor]:
    return [x.new_empty(x.shape) for x, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]


@operator("convolve_backward", _fake_backward)
def _registered_backward(
    grad_out: Tensor, wanted: list[bool], transposed: list[Tensor], inputs: list[Tensor],
    weights: Tensor, lists: list[Tensor], longest: int, longest_transposed: int, kind: str,
    out_channels: int | None, fade: bool,
) -> list[Tensor]:  # fmt: skip
    """The gradients of the wanted inputs alone."""
    neighbors = whole_neighbors(lists, longest, longest_transposed)
    if transposed:
        keep_transposed(neighbors, *transposed)
    job = kind, neighbors, PairWeights(weights, fade), out_channels
    grads = _gradients(job, grad_out, inputs[0], inputs[3:], wanted)
    # Copies, because an operator's results may not share memory.
    return [
        like.new_empty(like.shape).copy_(grad)
        for grad, like, is_wanted in zip(grads, inputs, wanted, strict=True)
        if is_wanted and grad is not None
    ]


def _keep_inputs(ctx: Any, inputs: tuple, output: Tensor) -> None:
    differentiable, weights, lists, *ctx.settings = inputs
    ctx.save_for_backward(*differentiable, weights, *lists)


def _backward(ctx: Any, grad_out: Tensor) -> tuple:
    wanted, saved = list(ctx.needs_input_grad[0]), list(ctx.saved_tensors)
    inputs, (weights, *lists) = saved[: len(wanted)], saved[len(wanted) :]
    # An operator of its own, so that the compiler can share it between layers.
    transposed = registered_transpose(lists, *ctx.settings[:2]) if any(wanted[:2]) else []
    results = iter(
        _registered_backward(grad_out, wanted, transposed, inputs, weights, lists, *ctx.settings)
    )
    grads = [next(results) if is_wanted else None for is_wanted in wanted]
    return grads, None, [None] * len(lists), *[None] * len(ctx.settings)


_registered.register_autograd(_backward, setup_context=_keep_inputs)
