"""The shapes of the kernels' tiles: the fastest on an H100 and an H200. Nothing is timed here.

Triton shares a kernel's stages between the loads of row numbers and those of the rows. So five
stages keep two steps' rows on their way, in three buffers.
"""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor

from pointcarlo.ops.runtime.gpu import dot_precision, shared_memory

_PARTIAL_VALUES = 2**26  # in the sums of all runs of the weights' gradient


def of_convolution(inputs: int, outputs: int, features: Tensor) -> dict[str, Any]:
    return _of_convolution(inputs, outputs, features.element_size(), dot_precision(features.dtype))


@cache
def _of_convolution(inputs: int, outputs: int, itemsize: int, precision: str) -> dict[str, Any]:
    depth = _covering(inputs, 128 // itemsize)  # a cache line of each row
    if depth == 64 and 0 < inputs % 64 <= 32:
        depth = 32
    width = _covering(outputs, 64 if precision == "tf32x3" else 128)
    is_narrow = itemsize == 2 and max(depth, width) <= 32
    stages = 9 if depth * itemsize == 32 else 7 if (depth, width, itemsize) == (32, 128, 2) else 5
    shape = {"DEPTH": depth, "WIDTH": width, "PRECISION": precision}
    return shape | {"num_warps": 2 if is_narrow else 4, "num_stages": stages}


def of_gradient(inputs: int, outputs: int, features: Tensor) -> dict[str, Any]:
    settings = features.element_size(), dot_precision(features.dtype), features.device
    return _of_gradient(inputs, outputs, *settings)


@cache
def _of_gradient(
    inputs: int, outputs: int, itemsize: int, precision: str, device: torch.device
) -> dict[str, Any]:
    if itemsize == 4:
        pairs, height, width, warps = 64, _covering(outputs, 32), _covering(inputs, 64), 2
    else:  # Hopper's fast products have at least 64 rows, and pay even if half of them are empty
        pairs, height, width, warps = 128, 64 if outputs <= 64 else 128, _covering(inputs, 128), 4
    while 3 * pairs * ((height + width) * itemsize + 8) > shared_memory(device):
        pairs //= 2
    shape = {"PAIRS": pairs, "HEIGHT": height, "WIDTH": width, "PRECISION": precision}
    return shape | {"num_warps": warps, "num_stages": 5}


def gradient_runs(inputs: int, outputs: int, taps: int, count: int, itemsize: int) -> int:
    """More runs share the work out more evenly, and leave more sums to store and to add."""
    runs = round(math.sqrt(count) / (6 + math.sqrt(inputs * outputs) / 12))
    if itemsize == 4:  # those programs have fewer warps, so more of them fill the GPU
        runs *= 2
    return max(min(runs, count // 1024, _PARTIAL_VALUES // (inputs * outputs * taps)), 1)


def _covering(channels: int, most: int) -> int:
    """The power of two for a block of these channels. A product needs at least 16."""
    return min(max(1 << (channels - 1).bit_length(), 16), most)
