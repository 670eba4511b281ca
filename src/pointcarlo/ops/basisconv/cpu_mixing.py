"""The matrix product that ends a layer, in float32, for a few rows at a time.

A wide vector holds 16 outputs, and the sums of all the rows stay in registers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from llvmlite import binding
from numba import config
from torch import Tensor

from pointcarlo.ops.runtime.cpu import (
    Array,
    aligned_zeros,
    borrowing,
    empty,
    even_chunks,
    helper,
    kernel,
    run,
)
from pointcarlo.ops.runtime.simd import (
    WIDE,
    Vector,
    add_multiples,
    load_wide,
    repeated,
    store,
    store_all,
    where_less,
)


def _has_wide_registers() -> bool:
    if config.CPU_FEATURES is None:
        return bool(binding.get_host_cpu_features().get("avx512f"))
    return "+avx512f" in config.CPU_FEATURES


# As many sums as fit in the registers. Each result adds up in the same order either way.
WIDE_REGISTERS = _has_wide_registers()
ROWS = 12 if WIDE_REGISTERS else 6
STEP, _TWO_ROWS = ROWS * WIDE, 2 * ROWS
_GRAIN = 2**23  # multiply-adds


class Mixing(NamedTuple):
    """A matrix [outputs, depth] as the kernels take it, and what follows the product."""

    panels: Tensor  # [panels, depth, 16]
    bias: Tensor
    floor: float  # 0 for a ReLU
    outputs: int

    @classmethod
    def of(cls, matrix: Tensor, bias: Tensor | None = None, floor: float = -np.inf) -> "Mixing":
        outputs, depth = matrix.shape
        bias, missing = matrix.new_zeros(outputs) if bias is None else bias, -outputs % WIDE
        panels = torch.nn.functional.pad(matrix, (0, 0, 0, missing)).view(-1, WIDE, depth)
        return cls(
            panels.mT.contiguous(), torch.nn.functional.pad(bias, (0, missing)), floor, outputs
        )

    def empty(self, count: int) -> Tensor:
        return empty((count, len(self.bias)), torch.float32)

    def cut(self, out: Tensor) -> Tensor:
        if out.shape[1] == self.outputs:
            return out
        return out[:, : self.outputs].clone(memory_format=torch.contiguous_format)


def linear(parts: Sequence[Tensor], mixing: Mixing) -> Tensor:
    """Of the features [N, C], or of two side by side."""
    first, second = parts[0], parts[1] if len(parts) > 1 else parts[0][:0, :0].contiguous()
    out = mixing.empty(len(first))
    chunks = even_chunks(len(first), _GRAIN // mixing.panels.numel() + ROWS)
    run(_linear, chunks, first, second, mixing[:3], out)
    return mixing.cut(out)


@borrowing
def mix(inputs: Array, panels: Array, zero: Vector, products: Array) -> None:
    """From [depth / 16, rows, 16] to [panels, rows, 16]."""
    panel, depth = 0, panels.shape[1]
    while WIDE_REGISTERS and panel + 1 < len(panels):  # each input is then loaded once for both
        two = repeated(zero, _TWO_ROWS)
        for top in range(0, depth, WIDE):
            for inner in range(top, min(top + WIDE, depth)):
                pair = (
                    load_wide(panels, (panel, inner, 0)),
                    load_wide(panels, (panel + 1, inner, 0)),
                )
                two = add_multiples(inputs, top * (ROWS - 1) + inner, WIDE, pair, two)
        store_all(products, panel * STEP, WIDE, two)
        panel += 2
    for single in range(panel, len(panels)):
        one = repeated(zero, ROWS)
        for top in range(0, depth, WIDE):
            for inner in range(top, min(top + WIDE, depth)):
                factors = load_wide(panels, (single, inner, 0))
                one = add_multiples(inputs, top * (ROWS - 1) + inner, WIDE, (factors,), one)
        store_all(products, single * STEP, WIDE, one)


@kernel
def _linear(left: Array, right: Array, last: tuple, out: Array, first: int, stop: int) -> None:
    panels, bias, floor = last
    depth = panels.shape[1]
    # [depth / 16, rows, 16], as in the convolution.
    inputs, products = (
        aligned_zeros((depth // WIDE + 1) * STEP),
        aligned_zeros(len(panels) * STEP),
    )
    zero = load_wide(products, 0)
    for top in range(first, stop, ROWS):
        used = min(ROWS, stop - top)
        _lay_out(left, top, used, inputs, 0)
        _lay_out(right, top, used, inputs, left.shape[1])
        mix(inputs, panels, zero, products)
        for slot in range(used):
            for panel in range(len(panels)):
                value = load_wide(products, panel * STEP + slot * WIDE)
                value = value + load_wide(bias, panel * WIDE)
                store(out, (top + slot, panel * WIDE), where_less(value, floor, floor, value))


@helper
def _place_of(column: int) -> np.uint64:
    return np.uint64((column >> 4) * STEP + (column & 15))


@borrowing
def _lay_out(features: Array, top: int, used: int, inputs: Array, start: int) -> None:
    whole = 0 if start % WIDE else features.shape[1] // WIDE * WIDE
    for column in range(0, whole, WIDE):
        for slot in range(used):
            place = _place_of(start + column) + np.uint64(slot * WIDE)
            store(inputs, place, load_wide(features, (top + slot, column)))
    for column in range(whole, features.shape[1]):
        for slot in range(used):
            place = _place_of(start + column) + np.uint64(slot * WIDE)
            inputs[place] = features[np.uint64(top + slot), np.uint64(column)]
