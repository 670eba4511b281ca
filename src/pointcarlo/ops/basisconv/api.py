"""The factorised convolution: project each neighbourhood onto a few bases, then mix by one matrix.

The projections, [rows, bases * channels], are the memory cost. They exist for one slab of rows at
a time, and are never kept: the backward pass projects `grad_out` over the transposed rows instead,
and gets the gradients of both the features and the matrix from that.
"""

from collections.abc import Callable, Iterator, Sequence
from types import ModuleType

import torch
from torch import Tensor

from pointcarlo.ops.basisconv import reference
from pointcarlo.ops.basisconv.kernel_points import are_kernel_points
from pointcarlo.ops.conv.checks import (
    convolution_kernels,
    over_short_rows,
    packed,
    padded,
    short_rows,
)
from pointcarlo.ops.conv.rows import Rows, rows_of
from pointcarlo.ops.conv.weights import PairWeights
from pointcarlo.ops.ragged.api import summing_type
from pointcarlo.structures import Neighbors

BASES = (16, 32)


def forward(
    features: Tensor,
    neighbors: Neighbors,
    weights: PairWeights,
    parameters: Sequence[Tensor],
    out_channels: int,
) -> Tensor:
    """`parameters` are a basis, learnt or of kernel points, and [out, bases, in] weights."""
    all_rows, values = weights.by_query(neighbors)
    backend, kernel_type = convolution_kernels("basisconv", features)
    wide = padded(features, kernel_type, backend.CHANNEL_MULTIPLE)
    basis, matrix = packed(parameters[0], values.dtype), _as_matrix(backend, parameters[1], wide)

    def compute(rows: Rows, _: Tensor | None, dtype: torch.dtype) -> Tensor:
        if matrix.nbytes <= backend.FUSED_BYTES and kernel_type == torch.float32:
            return backend.project_and_mix(rows, values, wide, basis, matrix).to(dtype)
        out = wide.new_empty(rows.count, out_channels, dtype=dtype)
        for visits, slab in _slabs(backend, rows, matrix):
            backend.project(rows, values, wide, basis, visits, slab)
            backend.mix(rows, visits, slab, matrix, out)
        return out

    return over_short_rows(all_rows, features.dtype, compute)


def backward(
    grad_out: Tensor,
    features: Tensor,
    neighbors: Neighbors,
    weights: PairWeights,
    parameters: Sequence[Tensor],
    out_channels: int,
    of_features: bool,
) -> list[Tensor | None]:
    """The gradients of the features, if asked for, and of the parameters."""
    transposed, values = weights.by_source(neighbors)
    backend, kernel_type = convolution_kernels("basisconv", features)
    wide_grad = padded(grad_out, kernel_type, backend.CHANNEL_MULTIPLE)
    basis = packed(parameters[0], values.dtype)
    matrix = _as_matrix(backend, parameters[1].permute(2, 1, 0), wide_grad)
    totals: dict[str, Tensor] = {}

    def add(name: str, share: Tensor) -> None:
        totals[name] = totals[name].add_(share) if name in totals else share

    def compute(rows: Rows, owners: Tensor | None, dtype: torch.dtype) -> Tensor:
        sources = packed(features if owners is None else features[owners], kernel_type)
        grad_features = sources.new_empty(sources.shape, dtype=dtype)
        for visits, slab in _slabs(backend, rows, matrix):
            visited = _visited(backend, sources, rows, visits)
            if are_kernel_points(basis):  # they are constants
                backend.project(rows, values, wide_grad, basis, visits, slab)
            else:
                backend.unmix(rows, visits, visited, matrix, slab)
                add("basis", backend.project_back(rows, values, wide_grad, basis, visits, slab))
            add("matrix", backend.mixing_gradient(rows, visits, visited, slab))
            if of_features:
                backend.mix(rows, visits, slab, matrix, grad_features)
        return grad_features

    grad_features = over_short_rows(transposed, features.dtype, compute)
    grad_basis = torch.zeros_like(basis) if are_kernel_points(basis) else totals["basis"]
    grad_matrix = totals["matrix"]
    if backend.BASES_LAST:
        grad_mixing = grad_matrix.unflatten(1, (-1, basis.shape[1])).permute(1, 2, 0)
    else:
        grad_mixing = grad_matrix.unflatten(1, (basis.shape[1], -1)).permute(2, 1, 0)
    return [grad_features if of_features else None, grad_basis, grad_mixing[:out_channels]]


def pair_gradients(
    grad_out: Tensor,
    features: Tensor,
    neighbors: Neighbors,
    parameters: Sequence[Tensor],
    out_channels: int,
) -> Tensor:
    """As MCConv's. A slab holds the gradient of the projections."""
    rows, owners = short_rows(rows_of(neighbors))
    backend, kernel_type = convolution_kernels("basisconv", features)
    wide = padded(features, kernel_type, backend.CHANNEL_MULTIPLE)
    basis = packed(parameters[0], summing_type(kernel_type))
    matrix = _as_matrix(backend, parameters[1], wide)
    grad_out = packed(grad_out if owners is None else grad_out[owners], kernel_type)
    pair_grads = basis.new_zeros(len(rows.indices), 4)
    for visits, slab in _slabs(backend, rows, matrix):
        backend.unmix(rows, visits, _visited(backend, grad_out, rows, visits), matrix, slab)
        backend.add_gradients(rows, wide, basis, visits, slab, pair_grads)
    return pair_grads


def formula(
    weighted: Tensor,
    offsets: Tensor,
    sum_rows: Callable[[Tensor], Tensor],
    parameters: Sequence[Tensor],
    out_channels: int,
) -> Tensor:
    """As MCConv's."""
    basis, mixing = parameters
    projections = sum_rows(reference.evaluate(offsets, basis)[:, :, None] * weighted[:, None])
    return projections.flatten(1) @ mixing.flatten(1).T


def values_per_pair(parameters: Sequence[Tensor]) -> int:
    return parameters[1][0].numel()


def _visited(backend: ModuleType, matrix: Tensor, rows: Rows, visits: slice | None) -> Tensor:
    return matrix if visits is None else backend.take_rows(matrix, rows.order[visits])


def _as_matrix(backend: ModuleType, mixing: Tensor, wide: Tensor) -> Tensor:
    """[rows, bases, channels] with its rows laid out as a slab's, to match `wide`."""
    if missing := wide.shape[1] - mixing.shape[2]:
        mixing = torch.nn.functional.pad(mixing, (0, missing))
    if backend.BASES_LAST:
        mixing = mixing.transpose(1, 2)
    return packed(mixing.to(wide.dtype, memory_format=torch.contiguous_format), wide.dtype).flatten(
        1
    )


def _slabs(
    backend: ModuleType, rows: Rows, matrix: Tensor
) -> Iterator[tuple[slice | None, Tensor]]:
    """Ranges of the visiting order, each with room for its projections.

    Where one slab holds them all, the range is None, and the slab is in the rows' own order.
    """
    most = max(backend.SLAB_BYTES // (matrix.shape[1] * matrix.element_size()), 1)
    most += -most % 4  # keeps each range of the order aligned for the kernels
    if rows.count <= most:
        yield None, matrix.new_empty(rows.count, matrix.shape[1])
        return
    slab = matrix.new_empty(most, matrix.shape[1])
    for first in range(0, rows.count, most):
        stop = min(first + most, rows.count)
        yield slice(first, stop), slab[: stop - first]
