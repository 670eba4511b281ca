import torch
from torch import Tensor

from pointcarlo import checks
from pointcarlo.ops.ragged.api import summing_type
from pointcarlo.ops.runtime.splits import row_of_each

summarise_splits = checks.summarise_splits


def sum_rows(values: Tensor, splits: Tensor, dtype: torch.dtype) -> Tensor:
    wide = values.double() if values.is_floating_point() else values
    sums = wide.new_zeros(len(splits) - 1, values.shape[1])
    return sums.index_add(0, row_of_each(splits), wide).to(dtype)


def repeat_rows(values: Tensor, splits: Tensor, total: int) -> Tensor:
    return values[row_of_each(splits, total)]


def extreme_rows(values: Tensor, splits: Tensor, largest: bool) -> tuple[Tensor, Tensor]:
    """Each row's extremes, and the first item that holds each. An empty row gives 0 and E."""
    total, shape = len(values), (len(splits) - 1, values.shape[1])
    row = row_of_each(splits)[:, None].expand_as(values)
    how = "amax" if largest else "amin"
    best = values.new_zeros(shape).scatter_reduce(0, row, values, how, include_self=False)
    items = torch.arange(total, device=values.device)[:, None]
    holders = items.where((values == best.gather(0, row)) | values.isnan(), total)
    return best, splits.new_full(shape, total).scatter_reduce(0, row, holders, "amin")


def softmax_rows(
    values: Tensor, splits: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """The softmax; each row's peak, which is never -inf; and its total of exp(value - peak)."""
    values, row = values.to(summing_type(values.dtype)), row_of_each(splits)
    peaks = values.new_full((len(splits) - 1, values.shape[1]), torch.finfo(values.dtype).min)
    peaks = peaks.scatter_reduce(0, row[:, None].expand_as(values), values, "amax")
    powers = (values - peaks[row]).exp()
    totals = sum_rows(powers, splits, values.dtype)
    return (powers / totals.where(totals != 0, 1)[row]).to(dtype), peaks, totals
