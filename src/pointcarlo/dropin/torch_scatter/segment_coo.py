"""Reductions by a sorted index, along the index's last dimension."""

from functools import partial

from torch import Tensor

from .scatter import scatter, scatter_max, scatter_min


def segment_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:  # fmt: skip
    return scatter(src, index, index.dim() - 1, out, dim_size, reduce)


segment_sum_coo = segment_add_coo = partial(segment_coo, reduce="sum")
segment_mean_coo = partial(segment_coo, reduce="mean")


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    return scatter_min(src, index, index.dim() - 1, out, dim_size)


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    return scatter_max(src, index, index.dim() - 1, out, dim_size)


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    dim = index.dim() - 1
    places = index.reshape(index.shape + (1,) * (src.dim() - index.dim()))
    values = src.gather(dim, places.expand(*src.shape[:dim], -1, *src.shape[dim + 1 :]))
    return values if out is None else out.copy_(values)
