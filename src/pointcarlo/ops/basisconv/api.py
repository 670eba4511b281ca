"""The factorised convolution: project each neighbourhood onto a few bases, then mix by one matrix.

The projections, [rows, bases * channels], are the memory cost. They exist for one slab of rows at
a time, and are never kept: the backward pass projects `grad_out` over the transposed rows instead,
and gets the gradients of both the features and the matrix from that.
"""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pointcarlo.ops._convolution import (
    PairWeights,
    convolution_kernels,
    over_short_rows,
    packed,
    padded,
)
from pointcarlo.ops._rows import Rows, rows_of
from pointcarlo.structures import Neighbors

BASES = (16, 32)


def basis_convolve(
    features: Tensor, neighbors: Neighbors, weights: PairWeights, basis: Tensor, mixing: Tensor
) -> Tensor:
    """Unchecked. `basis` and `mixing` are the `basis` and `weight` of `nn.BasisConv`."""
    return _BasisConv.apply(features, neighbors, weights, basis, mixing)


class _BasisConv(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        neighbors: Neighbors,
        weights: PairWeights,
        basis: Tensor,
        mixing: Tensor,
    ) -> Tensor:
        ctx.save_for_backward(features, basis, mixing)
        ctx.pairs = neighbors, weights
        backend, kernel_type = convolution_kernels("basisconv", features)
        wide = padded(features, kernel_type, backend.CHANNEL_MULTIPLE)
        matrix = _as_matrix(backend, mixing, wide)
        basis = packed(basis, weights.values.dtype)

        def compute(rows: Rows, _: Tensor | None, dtype: torch.dtype) -> Tensor:
            out = wide.new_empty(rows.count, len(matrix), dtype=dtype)
            for visits, slab in _slabs(backend, rows, matrix):
                backend.project(rows, weights.values, wide, basis, visits, slab)
                _write_product(backend, out, rows, visits, slab, matrix)
            return out

        return over_short_rows(rows_of(neighbors), features.dtype, compute)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        features, basis, mixing = ctx.saved_tensors
        neighbors, weights = ctx.pairs
        transposed, values = weights.transposed(neighbors)
        backend, kernel_type = convolution_kernels("basisconv", features)
        wide_grad = padded(grad_out, kernel_type, backend.CHANNEL_MULTIPLE)
        matrix = _as_matrix(backend, mixing.permute(2, 1, 0), wide_grad)
        basis = packed(basis, values.dtype)
        grad_basis, grad_matrix = torch.zeros_like(basis), basis.new_zeros(matrix.shape)

        def compute(rows: Rows, owners: Tensor | None, dtype: torch.dtype) -> Tensor:
            sources = packed(features if owners is None else features[owners], kernel_type)
            grad_features = sources.new_empty(sources.shape, dtype=dtype)
            for visits, slab in _slabs(backend, rows, matrix):
                visited = (
                    sources if visits is None else backend.take_rows(sources, rows.order[visits])
                )
                torch.mm(visited, matrix, out=slab)
                grad_basis.add_(backend.project_back(rows, values, wide_grad, basis, visits, slab))
                grad_matrix.add_(torch.mm(visited.T, slab, out=torch.empty_like(matrix)))
                _write_product(backend, grad_features, rows, visits, slab, matrix)
            return grad_features

        grad_features = over_short_rows(transposed, features.dtype, compute)
        bases = mixing.shape[1]
        if backend.BASES_LAST:
            grad_mixing = grad_matrix.unflatten(1, (-1, bases)).permute(1, 2, 0)
        else:
            grad_mixing = grad_matrix.unflatten(1, (bases, -1)).permute(2, 1, 0)
        return grad_features, None, None, grad_basis, grad_mixing[: len(mixing)]


def _as_matrix(backend: ModuleType, mixing: Tensor, wide: Tensor) -> Tensor:
    """[rows, bases, channels] with its rows laid out as a slab's, to match `wide`."""
    if missing := wide.shape[1] - mixing.shape[2]:
        mixing = torch.nn.functional.pad(mixing, (0, missing))
    if backend.BASES_LAST:
        mixing = mixing.transpose(1, 2)
    return mixing.to(wide.dtype, memory_format=torch.contiguous_format).flatten(1)


def _slabs(
    backend: ModuleType, rows: Rows, matrix: Tensor
) -> Iterator[tuple[slice | None, Tensor]]:
    """Ranges of the visiting order, each with room for its projections.

    Where one slab holds them all, the range is None, and the slab is in the rows' own order.
    """
    most = max(backend.SLAB_BYTES // (matrix.shape[1] * matrix.element_size()), 1)
    most += -most % 4  # keeps each range of the order aligned for the kernels
    slab = matrix.new_empty(min(most, rows.count), matrix.shape[1])
    if rows.count <= most:
        yield None, slab
        return
    for first in range(0, rows.count, most):
        stop = min(first + most, rows.count)
        yield slice(first, stop), slab[: stop - first]


def _write_product(
    backend: ModuleType, out: Tensor, rows: Rows, visits: slice | None, slab: Tensor, matrix: Tensor
) -> None:
    # Every product here names its `out`, which keeps autocast away from it.
    if visits is None and out.dtype == slab.dtype:
        torch.mm(slab, matrix.T, out=out)
        return
    product = torch.mm(slab, matrix.T, out=slab.new_empty(len(slab), len(matrix)))
    if visits is None:
        out.copy_(product)
    else:
        backend.put_rows(out, rows.order[visits], product)
