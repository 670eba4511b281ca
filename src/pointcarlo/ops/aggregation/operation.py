"""The passes of `aggregate`, unchecked. The inputs are the features and, if any, the weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pointcarlo.ops.conv.checks import over_short_rows, short_rows
from pointcarlo.ops.conv.rows import Rows, rows_of
from pointcarlo.ops.ragged.api import extreme_rows, row_means, summing_type
from pointcarlo.ops.runtime.autograd import Operation
from pointcarlo.ops.runtime.dispatch import kernels
from pointcarlo.ops.runtime.slabs import Per, Slab
from pointcarlo.ops.runtime.splits import PIECE
from pointcarlo.ops.transpose.api import transposed_rows
from pointcarlo.structures import Neighbors


@dataclass(frozen=True)
class Aggregation(Operation):
    """With `with_winners`, an extreme keeps the low 32 bits of the pair that holds it."""

    reduce: str
    with_winners: bool

    def forward(self, neighbors: Neighbors, inputs: Sequence[Tensor]) -> list[Tensor]:
        rows, (features, weights) = rows_of(neighbors), contiguous(inputs, 2)
        if _is_empty(rows, features):
            out = features.new_zeros(rows.count, features.shape[1])
            return [out, out.int()] if self.with_winners else [out]
        if self.reduce == "sum":
            return [_sum(rows, None, features, weights, None, features.dtype)]
        if self.reduce == "mean":
            sums = _sum(rows, None, features, weights, None, summing_type(features.dtype))
            return [row_means(sums, rows.splits, features.dtype)]
        pieces, owners = short_rows(rows)
        dtype = features.dtype if owners is None else summing_type(features.dtype)
        settings = self.reduce == "max", self.with_winners, dtype
        out, *winners = kernels("aggregation", features).gather_extreme(
            pieces, features, weights, *settings
        )
        if owners is None:
            return [out, *winners]
        out, best = extreme_rows(out, rows.pieces[2], rows.longest // PIECE + 1, settings[0])
        return [out.to(features.dtype), *(of_pieces.gather(0, best) for of_pieces in winners)]

    def backward(
        self, neighbors: Neighbors, inputs: Sequence[Tensor], kept: Sequence[Tensor],
        grad_out: Tensor, wanted: Sequence[bool],
    ) -> list[Tensor | None]:  # fmt: skip
        rows, (features, weights) = rows_of(neighbors), contiguous(inputs, 2)
        if _is_empty(rows, features):
            return [torch.zeros_like(tensor) for tensor in inputs]
        if self.reduce == "mean":
            wide = summing_type(grad_out.dtype)
            grad_out = row_means(grad_out.to(wide), rows.splits, wide)
        grad_out, winners = contiguous([grad_out, *kept], 2)
        grads: list[Tensor | None] = [None] * len(inputs)
        if wanted[0]:
            grads[0] = _sum(*transposed_rows(neighbors), grad_out, weights, winners, features.dtype)
        if any(wanted[1:]):
            pieces, owners = short_rows(rows)
            grads[1] = kernels("aggregation", features).pair_products(
                pieces, of_owners(grad_out, owners), features, of_owners(winners, owners),
                weights.shape[1], weights.dtype,
            )  # fmt: skip
        return grads

    def layout(self, inputs: Sequence[Tensor]) -> tuple[Sequence[Per], int]:
        return [Per.SOURCE, Per.PAIR][: len(inputs)], inputs[0].shape[1]

    def formula(self, neighbors: Neighbors, slab: Slab, inputs: Sequence[Tensor]) -> Tensor:
        terms = inputs[0]
        for weights in inputs[1:]:
            groups = weights.shape[1], terms.shape[1] // weights.shape[1]
            terms = (terms.unflatten(1, groups) * weights[..., None]).flatten(1)
        if self.reduce in ("max", "min"):
            winners = extreme_rows(terms.detach(), slab.splits, len(terms), self.reduce == "max")[1]
            numbers = torch.arange(len(terms), device=terms.device)
            terms = terms.where(winners[slab.row] == numbers[:, None], 0)
        sums = slab.sum(terms)
        return row_means(sums, slab.splits, sums.dtype) if self.reduce == "mean" else sums


def contiguous(tensors: Sequence[Tensor], count: int) -> list:
    """Filled up with None to `count`."""
    return [tensor.contiguous() for tensor in tensors] + [None] * (count - len(tensors))


def of_owners(matrix: Tensor | None, owners: Tensor | None) -> Tensor | None:
    """A row for each piece, where long rows were cut."""
    return matrix if matrix is None or owners is None else matrix[owners]


def _sum(
    rows: Rows, pairs: Tensor | None, features: Tensor, weights: Tensor | None,
    winners: Tensor | None, dtype: torch.dtype,
) -> Tensor:  # fmt: skip
    gather_sum = kernels("aggregation", features).gather_sum
    return over_short_rows(
        rows,
        dtype,
        lambda short, _, kind: gather_sum(short, pairs, features, weights, winners, kind),
    )


def _is_empty(rows: Rows, features: Tensor) -> bool:
    return rows.indices.shape[0] == 0 or features.shape[1] == 0
