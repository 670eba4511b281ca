"""What the two convolutions share: checks, precision and long rows."""

from collections.abc import Callable
from types import ModuleType

import torch
from torch import Tensor

from pointcarlo import checks as check
from pointcarlo.ops.conv.rows import Rows
from pointcarlo.ops.ragged.api import sum_rows, summing_type
from pointcarlo.ops.runtime import dispatch
from pointcarlo.ops.runtime.splits import LONGEST_ROW, PIECE
from pointcarlo.structures import Neighbors


def checked_features(
    features: Tensor, neighbors: Neighbors, channels: int, parameter: Tensor
) -> Tensor:
    """The features, in autocast's type where that is on."""
    check.instance("neighbors", neighbors, Neighbors)
    check.tensor("features", features, check.FLOATS)
    check.shape("features", features, len(neighbors.source), channels)
    check.same_device("features", features, "neighbors", neighbors.indices)
    check.same_device("features", features, "the layer", parameter)
    if summing_type(features.dtype) != summing_type(parameter.dtype):
        raise TypeError(f"features is {features.dtype}, but the layer is {parameter.dtype}")
    device = "cuda" if features.is_cuda else "cpu"
    if torch.is_autocast_enabled(device) and features.dtype != torch.float64:
        return features.to(torch.get_autocast_dtype(device))
    return features


def convolution_kernels(operator: str, features: Tensor) -> tuple[ModuleType, torch.dtype]:
    """The kernels, and the type in which they take these features."""
    backend = dispatch.name_for(features)
    if backend != "gpu":
        return dispatch.load(operator, backend), summing_type(features.dtype)
    if features.dtype == torch.float64:  # for gradcheck: no tensor cores, and too many registers
        backend = "reference"
    return dispatch.load(operator, backend), features.dtype


def packed(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    # The test is quicker than a conversion that does nothing, and small batches feel it.
    if tensor.dtype is dtype:
        return tensor.contiguous()
    return tensor.to(dtype, memory_format=torch.contiguous_format)  # one copy does both


def padded(matrix: Tensor, dtype: torch.dtype, multiple: int) -> Tensor:
    """Contiguous, with zero columns up to a multiple, and aligned for 16-byte loads."""
    if missing := -matrix.shape[-1] % multiple:
        matrix = torch.nn.functional.pad(matrix, (0, missing))
    matrix = packed(matrix, dtype)
    return matrix.clone() if matrix.data_ptr() % 16 else matrix


def over_short_rows(
    rows: Rows, dtype: torch.dtype, compute: Callable[[Rows, Tensor | None, torch.dtype], Tensor]
) -> Tensor:
    """One result per row, from `compute(short rows, each one's row or None, result type)`."""
    if rows.longest <= LONGEST_ROW:
        return compute(rows, None, dtype)
    pieces, owners, ranges = rows.pieces
    parts = compute(pieces, owners, summing_type(dtype))
    return sum_rows(parts, ranges, rows.longest // PIECE + 1).to(dtype)


def short_rows(rows: Rows) -> tuple[Rows, Tensor | None]:
    """For results per pair, which need no adding up: the short rows, and each one's row or None."""
    return (rows, None) if rows.longest <= LONGEST_ROW else rows.pieces[:2]
