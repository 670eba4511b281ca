"""The factorised convolution: project each neighbourhood onto a few bases, then mix by one matrix.

The projections, [rows, channels * bases], are the memory cost. They exist for one slab of rows at
a time, and are never kept: the backward pass projects `grad_out` over the transposed rows instead,
and gets the gradients of both the features and the matrix from that.
"""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pointcarlo.ops._convolution import PairWeights, convolution_kernels, over_short_rows, padded
from pointcarlo.ops._rows import Rows, rows_of
from pointcarlo.structures import Neighbors

BASES = (16, 32)


def basis_convolve(
    features: Tensor, neighbors: Neighbors, weights: PairWeights, basis: Tensor, mixing: Tensor
) -> Tensor:
    """Unchecked. `basis` is [4, bases]: weights for x, y, z and a bias. `mixing`: [out, bases, in]."""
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
        wide = padded(features.to(kernel_type), backend.CHANNEL_MULTIPLE)
        matrix = _as_matrix(mixing.transpose(1, 2), wide)
        basis = basis.to(weights.values.dtype).contiguous()

        def compute(rows: Rows, _: Tensor | slice, dtype: torch.dtype) -> Tensor:
            out = wide.new_empty(rows.count, len(matrix), dtype=dtype)
            for visits, slab in _slabs(backend, rows, matrix):
                backend.project(rows, weights.values, wide, basis, visits, slab)
                _write_product(out, rows, visits, slab, matrix)
            return out

        return over_short_rows(rows_of(neighbors), features.dtype, compute)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
        features, basis, mixing = ctx.saved_tensors
        neighbors, weights = ctx.pairs
        transposed, values = weights.transposed(neighbors)
        backend, kernel_type = convolution_kernels("basisconv", features)
        wide_grad = padded(grad_out.to(kernel_type), backend.CHANNEL_MULTIPLE)
        matrix = _as_matrix(mixing.permute(2, 0, 1), wide_grad)
        basis = basis.to(values.dtype).contiguous()
        grad_basis, grad_matrix = torch.zeros_like(basis), basis.new_zeros(matrix.shape)

        def compute(rows: Rows, owners: Tensor | slice, dtype: torch.dtype) -> Tensor:
            sources = features[owners].to(kernel_type)
            grad_features = sources.new_empty(sources.shape, dtype=dtype)
            for visits, slab in _slabs(backend, rows, matrix):
                visited = sources if visits is None else sources.index_select(0, rows.order[visits])
                torch.mm(visited, matrix, out=slab)
                grad_basis.add_(backend.project_back(rows, values, wide_grad, basis, visits, slab))
                grad_matrix.add_(torch.mm(visited.T, slab, out=torch.empty_like(matrix)))
                _write_product(grad_features, rows, visits, slab, matrix)
            return grad_features

        grad_features = over_short_rows(transposed, features.dtype, compute)
        grad_mixing = grad_matrix.unflatten(1, (-1, mixing.shape[1]))[:, : len(mixing)]
        return grad_features, None, None, grad_basis, grad_mixing.permute(1, 2, 0)


def _as_matrix(mixing: Tensor, wide: Tensor) -> Tensor:
    """[rows, channels, bases] as a matrix, in the type and with the padded channels of `wide`."""
    if missing := wide.shape[1] - mixing.shape[1]:
        mixing = torch.nn.functional.pad(mixing, (0, 0, 0, missing))
    return mixing.to(wide.dtype, memory_format=torch.contiguous_format).flatten(1)


def _slabs(
    backend: ModuleType, rows: Rows, matrix: Tensor
) -> Iterator[tuple[slice | None, Tensor]]:
    """Ranges of the visiting order, each with room for its projections.

    Where one slab holds them all, the range is None, and the slab is in the rows' own order.
    """
    most = max(backend.SLAB_BYTES // (matrix.shape[1] * matrix.element_size()), 1)
    slab = matrix.new_empty(min(most, rows.count), matrix.shape[1])
    if rows.count <= most:
        yield None, slab
        return
    for first in range(0, rows.count, most):
        stop = min(first + most, rows.count)
        yield slice(first, stop), slab[: stop - first]


def _write_product(
    out: Tensor, rows: Rows, visits: slice | None, slab: Tensor, matrix: Tensor
) -> None:
    # Every product here names its `out`, which keeps autocast away from it.
    if visits is None and out.dtype == slab.dtype:
        torch.mm(slab, matrix.T, out=out)
        return
    product = torch.mm(slab, matrix.T, out=slab.new_empty(len(slab), len(matrix))).to(out.dtype)
    out[slice(None) if visits is None else rows.order[visits]] = product
