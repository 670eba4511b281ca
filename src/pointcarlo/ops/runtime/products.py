"""Keeps the number of shapes small among matrix products that have one row for each point.

In half precision, cuBLAS spends up to a millisecond on the host to choose a kernel for a shape
that it has not seen, and point counts change at every step. A known shape takes 20 µs.
"""

import torch
from torch import Tensor

from pointcarlo.ops.runtime import padding

_SIZES_PER_DOUBLING = 8


def rounds_rows(matrix: Tensor, dtype: torch.dtype) -> bool:
    return matrix.is_cuda and dtype.itemsize == 2


def product_rows(count: int, matrix: Tensor, dtype: torch.dtype) -> int:
    """How many rows to give a product of `count` with `matrix`, which runs in `dtype`."""
    if not rounds_rows(matrix, dtype) or padding.active():
        return count
    return count + -count % (1 << (count // (2 * _SIZES_PER_DOUBLING)).bit_length())


def with_rows(matrix: Tensor, count: int) -> Tensor:
    """Filled up with zeros."""
    missing = count - matrix.shape[0]
    return torch.nn.functional.pad(matrix, (0, 0, 0, missing)) if missing else matrix
