"""Statistics of groups that take more than one reduction."""

import torch
from torch import Tensor

from pointcarlo import checks as check

from .scatter import group_sizes, scatter, scatter_mean, scatter_sum, widened
from .utils import broadcast


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    shifted, peaks = _below_peaks(src, index, dim, dim_size)
    powers = shifted.exp()
    totals = scatter_sum(powers, index, dim, None, peaks.size(dim))
    return (powers / totals.gather(dim, broadcast(index, src, dim))).to(src.dtype)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    shifted, peaks = _below_peaks(src, index, dim, dim_size)
    logs = (scatter_sum(shifted.exp(), index, dim, None, peaks.size(dim)) + eps).log()
    return (shifted - logs.gather(dim, broadcast(index, src, dim))).to(src.dtype)


def scatter_logsumexp(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None,
    dim_size: int | None = None, eps: float = 1e-12,
) -> Tensor:  # fmt: skip
    """A group that is empty, or all -inf, gives 0 or leaves `out` as it is."""
    shifted, peaks = _below_peaks(src, index, dim, dim_size if out is None else out.size(dim))
    totals = scatter_sum(shifted.exp(), index, dim, None, peaks.size(dim))
    logs = (totals + eps).log() + peaks
    if out is None:
        return logs.where(totals != 0, 0).to(src.dtype)
    before = out.clone()
    return out.copy_(torch.logaddexp(before, logs).where(totals != 0, before))


def scatter_std(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None,
    dim_size: int | None = None, unbiased: bool = True,
) -> Tensor:  # fmt: skip
    """As in the original, `out` receives the sums of squares, and the divisor has 1e-6 added."""
    values = widened(src) if src.is_floating_point() else src.float()
    means = scatter_mean(values, index, dim, None, dim_size if out is None else out.size(dim))
    deviations = values - means.gather(dim, broadcast(index, src, dim))
    squares = scatter_sum(deviations.square(), index, dim, out, means.size(dim))
    counts = (group_sizes(index, means, dim) - int(unbiased)).clamp(min=1).to(means.dtype)
    std = (squares / (counts + 1e-6)).sqrt()
    return std.to(src.dtype) if src.is_floating_point() else std


def _below_peaks(
    src: Tensor, index: Tensor, dim: int, dim_size: int | None
) -> tuple[Tensor, Tensor]:
    """Each value minus its group's largest, and those largest, which are never -inf."""
    check.tensor("src", src, check.FLOATS)
    values = widened(src)
    peaks = scatter(values.detach(), index, dim, None, dim_size, "max")
    peaks = peaks.clamp(min=torch.finfo(peaks.dtype).min)
    return values - peaks.gather(dim, broadcast(index, src, dim)), peaks
