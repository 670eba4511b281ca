import torch
from torch import Tensor

from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.ragged import reference as ragged
from pointcarlo.ops.ragged.api import summing_type
from pointcarlo.ops.runtime.splits import row_of_each


def gather_sum(
    rows: Rows, pairs: Tensor | None, features: Tensor, weights: Tensor | None,
    winners: Tensor | None, dtype: torch.dtype,
) -> Tensor:  # fmt: skip
    """[rows, C]: the sum of each row's weighted features, in the channels that a pair has won.

    `pairs` is given for a transposed list. `weights` and `winners` belong to the original one,
    and `winners` needs `pairs`.
    """
    terms = _terms(rows, features, weights if pairs is None or weights is None else weights[pairs])
    if winners is not None and pairs is not None:
        terms = terms.where(winners[rows.indices] == _low(pairs), 0)
    return ragged.sum_rows(terms, rows.splits, dtype)


def gather_extreme(
    rows: Rows, features: Tensor, weights: Tensor | None, largest: bool, with_winners: bool,
    dtype: torch.dtype,
) -> list[Tensor]:  # fmt: skip
    """[rows, C]: the extremes and, if asked for, the low 32 bits of the pairs that hold them."""
    out, winners = ragged.extreme_rows(_terms(rows, features, weights), rows.splits, largest)
    return [out.to(dtype), winners.int()] if with_winners else [out.to(dtype)]


def pair_products(
    rows: Rows, by_row: Tensor, features: Tensor, winners: Tensor | None, groups: int,
    dtype: torch.dtype,
) -> Tensor:  # fmt: skip
    """[E, groups]: each pair's dot product in each group, over the channels that it has won."""
    terms = _terms(rows, features, by_row[row_of_each(rows.splits)])
    if winners is not None:
        numbers = torch.arange(len(rows.indices), device=winners.device)
        terms = terms.where(winners[row_of_each(rows.splits)] == _low(numbers), 0)
    return terms.unflatten(1, (groups, -1)).sum(2).to(dtype)


def _terms(rows: Rows, features: Tensor, weights: Tensor | None) -> Tensor:
    terms = features[rows.indices].to(summing_type(features.dtype))
    if weights is None:
        return terms
    return terms * weights.repeat_interleave(features.shape[1] // weights.shape[1], dim=1)


def _low(pairs: Tensor) -> Tensor:
    return pairs.int()[:, None]
