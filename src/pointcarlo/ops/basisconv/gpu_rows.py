"""Moves short rows in and out of a slab. torch's indexing takes three to six times as long."""

import math

import triton.language as tl
from torch import Tensor

from pointcarlo.ops.runtime.gpu import ceil_div, kernel

_BLOCK = 256


def take_rows(matrix: Tensor, rows: Tensor) -> Tensor:
    taken = matrix.new_empty(rows.shape[0], matrix.shape[1])
    _move(matrix.contiguous(), taken, rows, False)
    return taken


def put_rows(matrix: Tensor, rows: Tensor, values: Tensor) -> None:
    _move(values, matrix, rows, True)


def _move(source: Tensor, target: Tensor, rows: Tensor, put: bool) -> None:
    count, width = rows.shape[0], source.shape[1]
    vector = math.gcd(width, 8)
    programs = ceil_div(count * width, _BLOCK * vector)
    _move_rows.launch(programs, source, target, rows, count, width // vector, put, vector, _BLOCK)


@kernel
def _move_rows(
    source: tl.tensor, target: tl.tensor, rows: tl.tensor, count: tl.int32, vectors: tl.int32,
    PUT: tl.constexpr, VECTOR: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    compact = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    inside = compact // vectors < count
    spread = (
        tl.load(rows + compact // vectors, inside, 0).to(tl.int64) * vectors + compact % vectors
    )
    element = tl.arange(0, VECTOR)[None, :]
    if PUT:
        origin, destination = compact.to(tl.int64), spread
    else:
        origin, destination = spread, compact.to(tl.int64)
    values = tl.load(source + origin * VECTOR + element, inside)
    tl.store(target + destination * VECTOR + element, values, inside)
