"""Gathers short rows. torch's indexing takes three to six times as long."""

import math

import triton.language as tl
from torch import Tensor

from pointcarlo.ops.runtime.gpu import ceil_div, kernel

_BLOCK = 256


def take_rows(matrix: Tensor, rows: Tensor) -> Tensor:
    count, width = rows.shape[0], matrix.shape[1]
    taken, vector = matrix.new_empty(count, width), math.gcd(width, 8)
    _take_rows.launch(
        ceil_div(count * width, _BLOCK * vector), matrix.contiguous(), taken, rows, count,
        width // vector, vector, _BLOCK,
    )  # fmt: skip
    return taken


@kernel
def _take_rows(
    source: tl.tensor, target: tl.tensor, rows: tl.tensor, count: tl.int32, vectors: tl.int32,
    VECTOR: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    compact = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    inside = compact // vectors < count
    spread = (
        tl.load(rows + compact // vectors, inside, 0).to(tl.int64) * vectors + compact % vectors
    )
    element = tl.arange(0, VECTOR)[None, :]
    values = tl.load(source + spread * VECTOR + element, inside)
    tl.store(target + compact.to(tl.int64) * VECTOR + element, values, inside)
