"""Autograd for the convolutions, eager and under `torch.compile`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pointcarlo.ops.basisconv import api as basisconv
from pointcarlo.ops.conv.rows import Rows, rows_of
from pointcarlo.ops.conv.weights import PairWeights
from pointcarlo.ops.mcconv import api as mcconv
from pointcarlo.ops.ragged.api import sum_rows
from pointcarlo.ops.runtime import transforms
from pointcarlo.ops.runtime.autograd import Operation, differentiate
from pointcarlo.ops.runtime.library import flat_neighbors, operator, whole_neighbors
from pointcarlo.ops.runtime.slabs import Per, Slab
from pointcarlo.ops.transpose.api import keep_transposed, registered_transpose, transposed_rows
from pointcarlo.structures import Neighbors

# Each has `forward`, `backward`, `pair_gradients`, `formula` and `values_per_pair`.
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
    if transforms.active():
        weights = PairWeights(transforms.unwrapped(weights.plain), weights.fade)
    return differentiate(_Convolution(kind, weights, out_channels), neighbors, *inputs)


class _Convolution(Operation):
    def __init__(self, kind: str, weights: PairWeights, out_channels: int | None) -> None:
        self.kind, self.weights, self.out_channels = _KINDS[kind], weights, out_channels

    def forward(self, neighbors: Neighbors, inputs: Sequence[Tensor]) -> list[Tensor]:
        return [
            self.kind.forward(inputs[0], neighbors, self.weights, inputs[3:], self.out_channels)
        ]

    def backward(
        self, neighbors: Neighbors, inputs: Sequence[Tensor], kept: Sequence[Tensor],
        grad_out: Tensor, wanted: Sequence[bool],
    ) -> list[Tensor | None]:  # fmt: skip
        given, settings = (grad_out, inputs[0], neighbors), (inputs[3:], self.out_channels)
        grads: list[Tensor | None] = [None] * len(wanted)
        if wanted[0] or any(wanted[3:]):
            grads[0], *grads[3:] = self.kind.backward(*given, self.weights, *settings, wanted[0])
        if wanted[1] or wanted[2]:
            pair_grads = self.kind.pair_gradients(*given, *settings)
            by_offset = self.weights.offset_gradients(neighbors, pair_grads)
            if wanted[1]:
                transposed, pairs = transposed_rows(neighbors)
                grads[1] = _centre_gradients(transposed, by_offset.index_select(0, pairs))
            if wanted[2]:
                grads[2] = _centre_gradients(rows_of(neighbors), by_offset)
        return grads

    def layout(self, inputs: Sequence[Tensor]) -> tuple[list[Per], int]:
        layout = [Per.SOURCE, Per.SOURCE, Per.QUERY, *[Per.ALL] * len(inputs[3:])]
        return layout, self.kind.values_per_pair(inputs[3:])

    def formula(self, neighbors: Neighbors, slab: Slab, inputs: Sequence[Tensor]) -> Tensor:
        features, points, centres, *parameters = inputs
        rows = rows_of(neighbors)
        which = slab.indices if rows.batch is None else slab.spread(rows.batch[slab.rows])
        scales = rows.radii[which, None].reciprocal().to(features.dtype)
        offsets = (points - slab.spread(centres)).to(features.dtype) * scales
        weighted = features * self.weights.of_slab(slab.pairs, offsets)[:, None]
        return self.kind.formula(weighted, offsets, slab.sum, parameters, self.out_channels)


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
    convolution = _Convolution(kind, PairWeights(weights, fade), out_channels)
    grads = convolution.backward(neighbors, inputs, [], grad_out, wanted)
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
