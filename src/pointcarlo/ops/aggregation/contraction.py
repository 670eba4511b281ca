"""Neighbour sums, and all their derivatives, as the three gradients of one form.

With a [queries, C], w [pairs, groups] and f [sources, C], the form is

    sum over pairs e and channels c of  a[query of e, c] * w[e, group of c] * f[source of e, c]

Its gradient by a is the weighted sum of each query's neighbours. That by f is such a sum over the
transposed list, and that by w is a dot product for each pair. The form is linear in each operand,
so every derivative of these three is one of them again. A maximum is the same form, with only
those terms that won.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pointcarlo.ops.conv.checks import over_short_rows, short_rows
from pointcarlo.ops.conv.rows import PIECE, Rows, rows_of
from pointcarlo.ops.ragged.api import extreme_rows, summing_type
from pointcarlo.ops.runtime.dispatch import kernels
from pointcarlo.ops.transpose.api import transposed_rows
from pointcarlo.structures import Neighbors

BY_QUERY, BY_PAIR, BY_SOURCE = range(3)

Operands = Sequence[Any]  # a, w and f. None stands for the one that is sought, or for weights of 1


class Result(NamedTuple):
    side: int
    columns: int
    dtype: torch.dtype


def contract(
    neighbors: Neighbors, result: Result, winners: Tensor | None, *operands: Any
) -> Tensor:
    """Unchecked, and with no gradient. `winners` is as `extremes` returns it."""
    by_query, weights, by_source = (x if x is None else x.contiguous() for x in operands)
    gathered = by_query if result.side == BY_SOURCE else by_source
    backend, rows, pairs = kernels("aggregation", gathered), rows_of(neighbors), None
    if _is_empty(neighbors, gathered):
        count = (rows.count, len(rows.indices), len(neighbors.source))[result.side]
        return gathered.new_zeros(count, result.columns, dtype=result.dtype)
    if result.side == BY_PAIR:
        rows, owners = short_rows(rows)
        own, won = of_owners(by_query, owners), of_owners(winners, owners)
        return backend.pair_products(rows, own, by_source, won, result.columns, result.dtype)
    if result.side == BY_SOURCE:
        rows, pairs = transposed_rows(neighbors)

    def compute(rows: Rows, owners: Tensor | None, dtype: torch.dtype) -> Tensor:
        won = of_owners(winners, owners) if pairs is None else winners
        return backend.gather_sum(rows, pairs, gathered, weights, won, dtype)

    return over_short_rows(rows, result.dtype, compute)


def extremes(
    neighbors: Neighbors, largest: bool, with_winners: bool, weights: Tensor | None,
    features: Tensor,
) -> tuple[Tensor, Tensor | None]:  # fmt: skip
    """[queries, C] twice: the extremes and, as int32, the low bits of the pairs that hold them."""
    rows, backend = rows_of(neighbors), kernels("aggregation", features)
    if _is_empty(neighbors, features):
        out = features.new_zeros(rows.count, features.shape[1])
        return out, out.int() if with_winners else None
    pieces, owners = short_rows(rows)
    operands = features.contiguous(), weights if weights is None else weights.contiguous()
    dtype = features.dtype if owners is None else summing_type(features.dtype)
    out, winners = backend.gather_extreme(pieces, *operands, largest, with_winners, dtype)
    if owners is None:
        return out, winners
    out, best = extreme_rows(out, rows.pieces[2], rows.longest // PIECE + 1, largest)
    return out.to(features.dtype), winners.gather(0, best) if with_winners else None


def gradients(
    call: Callable[..., Tensor], neighbors: Neighbors, side: int, winners: Tensor | None,
    operands: Operands, grad: Tensor, wanted: Sequence[bool],
) -> list[Tensor | None]:  # fmt: skip
    """Of the operands, given that of the result at `side`. `call` is `contract` or its Function."""
    grads: list[Tensor | None] = [None] * 3
    for place, operand in enumerate(operands):
        if wanted[place]:
            others = list(operands)
            others[side], others[place] = grad, None
            result = Result(place, operand.shape[1], operand.dtype)
            grads[place] = call(neighbors, result, winners, *others)
    return grads


def of_owners(matrix: Any, owners: Tensor | None) -> Any:
    """A row for each piece, where long rows were cut."""
    return matrix if matrix is None or owners is None else matrix[owners]


def _is_empty(neighbors: Neighbors, matrix: Tensor) -> bool:
    return neighbors.indices.shape[0] == 0 or matrix.shape[1] == 0


class Contract(torch.autograd.Function):
    forward = staticmethod(contract)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        ctx.neighbors, result, *tensors = inputs
        ctx.side = result[0]
        ctx.save_for_backward(*tensors)

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Any) -> tuple:
        winners, *operands = ctx.saved_tensors[:4]
        job = ctx.neighbors, ctx.side, winners, operands
        return None, None, None, *gradients(Contract.apply, *job, grad, ctx.needs_input_grad[3:])


class Extremes(torch.autograd.Function):
    forward = staticmethod(extremes)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: tuple) -> None:
        ctx.neighbors = inputs[0]
        ctx.save_for_backward(output[1], None, *inputs[3:])
        ctx.set_materialize_grads(False)  # or else zeros would be written for the winners

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, _: None) -> tuple:
        winners, *operands = ctx.saved_tensors[:4]
        wanted = [False, *(grad is not None and needed for needed in ctx.needs_input_grad[3:])]
        job = ctx.neighbors, BY_QUERY, winners, operands
        return None, None, *gradients(Contract.apply, *job, grad, wanted)
