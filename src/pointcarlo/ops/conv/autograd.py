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
from pointcarlo.ops.runtime.registration import register
from pointcarlo.ops.runtime.slabs import Per, Slab
from pointcarlo.ops.transpose.api import transposed_rows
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
        return _in_graph(neighbors, [*inputs, weights.plain], kind, out_channels, weights.fade)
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


class _InGraph(_Convolution):
    """For `torch.compile`, where the pair weights are a last input."""

    def __init__(self, kind: str, out_channels: int | None, fade: bool) -> None:
        self.kind, self.out_channels, self.fade = _KINDS[kind], out_channels, fade

    def forward(self, neighbors: Neighbors, inputs: Sequence[Tensor]) -> list[Tensor]:
        self.weights = PairWeights(inputs[-1], self.fade)
        return [super().forward(neighbors, inputs[:-1])[0].contiguous()]

    def backward(
        self, neighbors: Neighbors, inputs: Sequence[Tensor], kept: Sequence[Tensor],
        grad_out: Tensor, wanted: Sequence[bool],
    ) -> list[Tensor | None]:  # fmt: skip
        self.weights = PairWeights(inputs[-1], self.fade)
        grads = super().backward(neighbors, inputs[:-1], kept, grad_out, wanted[:-1])
        # Copies, because an operator's results may not share memory.
        return [
            like.new_empty(like.shape).copy_(grad) if is_wanted and grad is not None else None
            for grad, like, is_wanted in zip([*grads, None], inputs, wanted, strict=True)
        ]


def _fake(
    queries: int, inputs: list[Tensor], _: str, out_channels: int | None, fade: bool
) -> list[Tensor]:
    return [inputs[0].new_empty(queries, out_channels or inputs[0].shape[1])]


_in_graph = register("convolve", _InGraph, _fake)
