"""Reductions into the places that an index names. What `out` holds takes part in them.

PyG calls these from layers that users script, so they keep to what TorchScript can compile.
"""

import torch
from torch import Tensor

from .utils import broadcast


def scatter(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None,
    dim_size: int | None = None, reduce: str = "sum",
) -> Tensor:  # fmt: skip
    if reduce == "sum" or reduce == "add":
        return scatter_sum(src, index, dim, out, dim_size)
    if reduce == "mean":
        return scatter_mean(src, index, dim, out, dim_size)
    if reduce == "mul":
        return scatter_mul(src, index, dim, out, dim_size)
    if reduce == "min" or reduce == "max":
        if torch.is_grad_enabled() and src.requires_grad:
            return _extreme(src, index, dim, out, dim_size, "a" + reduce)[0]
        return _reduced(src, index, dim, out, dim_size, "a" + reduce)
    raise ValueError(f"reduce must be sum, add, mean, mul, min or max, not {reduce}")


def scatter_sum(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:  # fmt: skip
    return _result(_sums(src, index, dim, out, dim_size), src, out)


scatter_add = scatter_sum


def scatter_mean(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:  # fmt: skip
    """The mean of integers is rounded down."""
    sums = _sums(src, index, dim, out, dim_size)
    counts = group_sizes(index, sums, dim).clamp(min=1)
    return _result(sums / counts if sums.is_floating_point() else sums // counts, src, out)


def scatter_mul(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:  # fmt: skip
    """An empty group gives 1."""
    start = src.new_ones(_shape(src, index, dim, dim_size)) if out is None else out
    return start.scatter_reduce_(dim, broadcast(index, src, dim), src, "prod")


def scatter_min(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The minima, and the first place of each, which alone gets its gradient."""
    return _extreme(src, index, dim, out, dim_size, "amin")


def scatter_max(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The maxima, and the first place of each, which alone gets its gradient."""
    return _extreme(src, index, dim, out, dim_size, "amax")


def group_sizes(index: Tensor, result: Tensor, dim: int) -> Tensor:
    """How many items went into each place of a result, in the result's shape."""
    along = min(dim % result.dim(), index.dim() - 1)
    sizes = _sums(torch.ones_like(index), index, along, None, result.size(dim))
    return broadcast(sizes, result, dim)


def widened(values: Tensor) -> Tensor:
    """Halves are summed in float32."""
    is_half = values.dtype == torch.float16 or values.dtype == torch.bfloat16
    return values.float() if is_half else values


def _shape(src: Tensor, index: Tensor, dim: int, dim_size: int | None) -> list[int]:
    shape = list(src.shape)
    if dim_size is None:
        dim_size = int(index.max()) + 1 if index.numel() > 0 else 0
    shape[dim] = dim_size
    return shape


def _result(values: Tensor, src: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return values.to(src.dtype)
    return out if values is out else out.copy_(values)


def _sums(src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None) -> Tensor:
    src = widened(src)
    start = src.new_zeros(_shape(src, index, dim, dim_size)) if out is None else widened(out)
    return start.scatter_add_(dim, broadcast(index, src, dim), src)


def _reduced(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, how: str
) -> Tensor:
    start = src.new_zeros(_shape(src, index, dim, dim_size)) if out is None else out
    places = broadcast(index, src, dim)
    return start.scatter_reduce_(dim, places, src, how, include_self=out is not None)


def _extreme(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, how: str
) -> tuple[Tensor, Tensor]:
    values, places, length = src.detach(), broadcast(index, src, dim), src.size(dim)
    best = _reduced(
        values, index, dim, None if out is None else out.detach().clone(), dim_size, how
    )
    holds = (values == best.gather(dim, places)) | values.isnan()
    items = broadcast(torch.arange(length, device=src.device), src, dim).where(holds, length)
    arg = items.new_full(best.shape, length).scatter_reduce_(dim, places, items, "amin")
    if length == 0:
        best = best + src.sum(dim, keepdim=True)  # adds nothing, but joins the result to the graph
    elif src.requires_grad:
        best = src.gather(dim, arg.clamp(max=length - 1)).where(arg < length, best)
    return _result(best, src, out), arg
