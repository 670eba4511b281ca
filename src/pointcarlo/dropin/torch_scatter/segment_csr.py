"""Reductions between the bounds in `indptr`, along its last dimension. `out` is overwritten."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from pointcarlo import checks as check
from pointcarlo.ops.ragged.api import extremes_of_subarrays, reduce_subarrays

from .scatter import scatter
from .segment_coo import gather_coo


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    # PyG's layers call this where they find it, and TorchScript cannot compile our operators.
    if torch.jit.is_scripting():
        values = _by_scatter(src, indptr, reduce)
    else:
        values = _by_rows(src, indptr, reduce)
    return values if out is None else out.copy_(values)


segment_sum_csr = segment_add_csr = partial(segment_csr, reduce="sum")
segment_mean_csr = partial(segment_csr, reduce="mean")


def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    return _extreme(src, indptr, out, "min")


def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    return _extreme(src, indptr, out, "max")


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeats each segment's value for its items. Those outside all segments keep `out`, or 0."""
    dim = indptr.dim() - 1
    if indptr.numel() and indptr.shape[dim] != src.shape[dim] + 1:
        raise ValueError(f"indptr must have {src.shape[dim] + 1} bounds, not {indptr.shape[dim]}")
    length = out.shape[dim] if out is not None else int(indptr.max()) if indptr.numel() else 0
    index = _bounds_passed(indptr, length) - 1
    inside = (index >= 0) & (index < src.shape[dim])
    values = gather_coo(src, index * inside)
    inside = inside.reshape(inside.shape + (1,) * (src.dim() - indptr.dim()))
    if out is None:
        return values.masked_fill(~inside, 0)
    return out.copy_(values.where(inside, out))


def _by_scatter(src: Tensor, indptr: Tensor, reduce: str) -> Tensor:
    dim, bounds = indptr.dim() - 1, indptr.size(-1)
    index = _bounds_passed(indptr, src.size(dim))
    return scatter(src, index, dim, None, bounds + 1, reduce).narrow(dim, 1, bounds - 1)


def _by_rows(src: Tensor, indptr: Tensor, reduce: str) -> Tensor:
    rows, splits = _as_rows(src, indptr)
    if reduce == "mean" and not rows.is_floating_point():
        counts = splits.diff().clamp(min=1)[:, None]
        values = _reduce(rows, splits, "sum")[0].div(counts, rounding_mode="trunc")
    else:
        values = _reduce(rows, splits, "sum" if reduce == "add" else reduce)[0]
    return _as_segments(values, src, indptr).to(src.dtype)


def _bounds_passed(indptr: Tensor, length: int) -> Tensor:
    """For each of `length` items, the number of its segment plus one."""
    shape = list(indptr.shape)
    shape[-1] = length
    items = torch.arange(length, device=indptr.device).expand(shape)
    return torch.searchsorted(indptr.contiguous(), items.contiguous(), right=True)


def _extreme(src: Tensor, indptr: Tensor, out: Tensor | None, reduce: str) -> tuple[Tensor, Tensor]:
    rows, splits = _as_rows(src, indptr)
    values, items = (_as_segments(x, src, indptr) for x in _reduce(rows, splits, reduce))
    length = src.shape[indptr.dim() - 1]
    arg = (items % max(length, 1)).where(items < len(rows), length)
    return values.to(src.dtype) if out is None else out.copy_(values), arg


def _reduce(rows: Tensor, splits: Tensor, reduce: str) -> tuple[Tensor, ...]:
    """The values, followed for a minimum or a maximum by their rows."""
    try:
        if reduce in ("min", "max"):
            return extremes_of_subarrays(rows, splits, reduce == "max")
        return (reduce_subarrays(rows, splits, reduce),)
    except ValueError as error:
        if "row_splits" not in str(error):
            raise
        raise ValueError("indptr must never decrease, and must lie within src") from None


def _as_rows(src: Tensor, indptr: Tensor) -> tuple[Tensor, Tensor]:
    """[E, C] and its splits. What lies before, between and after the segments gets spare rows."""
    check.tensor("indptr", indptr, check.INDICES)
    check.same_device("indptr", indptr, "src", src)
    if not 0 < indptr.dim() <= src.dim():
        raise ValueError(f"indptr must have 1 to {src.dim()} dimensions, not {indptr.dim()}")
    dim, bounds = indptr.dim() - 1, indptr.long()
    rows = src.reshape(math.prod(src.shape[: dim + 1]), math.prod(src.shape[dim + 1 :]))
    if not rows.is_floating_point() and rows.dtype not in check.INDICES:
        rows = rows.long()
    if bounds.shape[dim] == 0:
        bounds = pad(bounds, (1, 0))
    if dim:
        starts = torch.arange(math.prod(src.shape[:dim]), device=src.device) * src.shape[dim]
        bounds = bounds + starts.view(*src.shape[:dim], 1)
    return rows, pad(pad(bounds.flatten(), (1, 0)), (0, 1), value=rows.shape[0])


def _as_segments(rows: Tensor, src: Tensor, indptr: Tensor) -> Tensor:
    """Drops the spare rows, and restores the shape."""
    dim = indptr.dim() - 1
    bounds = max(indptr.shape[dim], 1)
    with_spares = rows[1:].view(*src.shape[:dim], bounds, *src.shape[dim + 1 :])
    return with_spares.narrow(dim, 0, bounds - 1).contiguous()
