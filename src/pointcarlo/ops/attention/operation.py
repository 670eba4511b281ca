"""The passes of `attend`, unchecked.

The inputs are the queries, keys and values as [points, heads * channels] and, if any, the bias.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pointcarlo.ops.aggregation.operation import contiguous, of_owners
from pointcarlo.ops.conv.checks import short_rows
from pointcarlo.ops.conv.rows import Rows, rows_of
from pointcarlo.ops.ragged.api import extreme_rows, join_softmax, sum_rows, summing_type
from pointcarlo.ops.runtime.autograd import Operation
from pointcarlo.ops.runtime.dispatch import kernels
from pointcarlo.ops.runtime.slabs import Per, Slab
from pointcarlo.ops.runtime.splits import PIECE
from pointcarlo.ops.transpose.api import transposed_rows
from pointcarlo.structures import Neighbors


@dataclass(frozen=True)
class Attention(Operation):
    """Keeps each softmax's peak and total, from which the backward pass recomputes the shares.

    As one logarithm they would lose the total beside a large peak, such as that of a mask.
    """

    heads: int
    scale: float

    keeps_result = True

    def forward(self, neighbors: Neighbors, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        rows, (queries, *others) = rows_of(neighbors), contiguous(inputs, 4)
        wide = summing_type(queries.dtype)
        if rows.indices.shape[0] == 0:
            peaks = queries.new_zeros(rows.count, self.heads, dtype=wide)
            return torch.zeros_like(queries), peaks, peaks.clone()
        forward, (pieces, owners) = kernels("attention", queries).forward, short_rows(rows)
        if owners is None:
            return forward(rows, queries, *others, self.heads, self.scale, queries.dtype)
        parts, peaks, totals = forward(
            pieces, queries[owners], *others, self.heads, self.scale, wide
        )
        shares, peaks, totals = join_softmax(peaks, totals, owners, rows.pieces[2], rows.longest)
        parts.unflatten(1, (self.heads, -1)).mul_(shares[..., None])
        return _joined(parts, rows, queries.dtype), peaks, totals

    def backward(
        self, neighbors: Neighbors, inputs: Sequence[Tensor], kept: Sequence[Tensor],
        grad_out: Tensor, wanted: Sequence[bool],
    ) -> list[Tensor | None]:  # fmt: skip
        """One walk over the list by query, and one over that by source."""
        if neighbors.indices.shape[0] == 0:
            return [tensor.new_zeros(tensor.shape) for tensor in inputs]
        grad_out, queries, keys, values, bias = contiguous([grad_out, *inputs], 5)
        out, peaks, totals = kept
        means = (grad_out.to(peaks.dtype) * out).unflatten(1, (self.heads, -1)).sum(2)
        summaries = torch.stack([peaks, totals.clamp(min=1).reciprocal_(), means], dim=2)
        backward, of_bias = kernels("attention", queries).backward, any(wanted[3:])

        def walk(rows: Rows, pairs: Tensor | None, own: tuple, others: tuple) -> list:
            pieces, owners = short_rows(rows)
            first, second = backward(
                pieces, pairs, tuple(of_owners(matrix, owners) for matrix in own), others, bias,
                of_owners(summaries, owners) if pairs is None else summaries, self.scale, of_bias,
                queries.dtype if owners is None else peaks.dtype,
            )  # fmt: skip
            if owners is not None:
                first = _joined(first, rows, queries.dtype)
                second = second if pairs is None else _joined(second, rows, queries.dtype)
            return [first, second]

        grads: list[Tensor | None] = [None] * 4
        if wanted[0] or of_bias:
            grads[0], grads[3] = walk(rows_of(neighbors), None, (queries, grad_out), (keys, values))
        if wanted[1] or wanted[2]:
            grads[1:3] = walk(*transposed_rows(neighbors), (keys, values), (queries, grad_out))
        return grads[: len(inputs)]

    def layout(self, inputs: Sequence[Tensor]) -> tuple[Sequence[Per], int]:
        return [Per.QUERY, Per.SOURCE, Per.SOURCE, Per.PAIR][: len(inputs)], inputs[0].shape[1]

    def formula(self, neighbors: Neighbors, slab: Slab, inputs: Sequence[Tensor]) -> Tensor:
        queries, keys, values = (x.unflatten(1, (self.heads, -1)) for x in inputs[:3])
        scores = sum(inputs[3:], (slab.spread(queries) * keys).sum(2) * self.scale)
        peaks = extreme_rows(scores.detach(), slab.splits, len(scores), True)[0]
        powers = (scores - peaks.clamp_(min=torch.finfo(peaks.dtype).min)[slab.row]).exp()
        totals = slab.sum(powers)
        sums = slab.sum(powers[..., None] * values)
        return (sums / totals.where(totals != 0, 1)[..., None]).flatten(1)


def _joined(parts: Tensor, rows: Rows, dtype: torch.dtype) -> Tensor:
    return sum_rows(parts, rows.pieces[2], rows.longest // PIECE + 1).to(dtype)
