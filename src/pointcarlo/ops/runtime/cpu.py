"""What the operators' CPU kernels need beyond `pointcarlo.kernels.cpu`, mostly for tensors."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pointcarlo.kernels import cpu
from pointcarlo.kernels.cpu import MAX_CHUNKS as MAX_CHUNKS
from pointcarlo.kernels.cpu import Array as Array
from pointcarlo.kernels.cpu import borrowing as borrowing
from pointcarlo.kernels.cpu import even_chunks as even_chunks
from pointcarlo.kernels.cpu import helper as helper
from pointcarlo.kernels.cpu import kernel as kernel
from pointcarlo.ops.runtime import transforms

_LINE = 64  # bytes
_ENOUGH_CHUNKS = 32
_NUMPY_TYPES = {
    torch.int32: np.int32,
    torch.int64: np.int64,
    torch.float32: np.float32,
    torch.float64: np.float64,
}


def empty(shape: int | tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """NumPy asks for huge pages, which makes first writes several times faster than torch's."""
    if not (count := math.prod(shape) if isinstance(shape, tuple) else shape):
        return torch.empty(shape, dtype=dtype)
    array = np.empty(count + _LINE // dtype.itemsize, _NUMPY_TYPES[dtype])
    first = -array.__array_interface__["data"][0] % _LINE // dtype.itemsize
    return torch.from_numpy(array[first : first + count].reshape(shape))


@helper
def aligned_zeros(count: int) -> Array:
    """float32, from the start of a cache line: a wide vector across two costs double."""
    array = np.zeros(count + _LINE // 4, np.float32)
    first = (_LINE - np.int64(array.ctypes.data) % _LINE) % _LINE // 4
    return array[first : first + count]


def fine_chunks(count: int, grain: int) -> Sequence[int]:
    """As `even_chunks`, but chunks shrink to a quarter of `grain` where there would be too few.

    A training batch is so small that most of its kernels would otherwise run on one core.
    """
    return even_chunks(count, min(grain, max(grain // 4, count // _ENOUGH_CHUNKS, 1)))


def balanced_chunks(work_splits: Array, grain: int, item_splits: Array | None = None) -> list[int]:
    """Bounds of chunks of equal work, given the running total of the work from 0.

    With `item_splits`, entry i of the total stands at item `item_splits[i]`, and the work is
    spread evenly over the items between two entries.
    """
    targets = fine_chunks(int(work_splits[-1]), grain)[1:-1]
    if item_splits is None:
        return [0, *np.searchsorted(work_splits, targets).tolist(), len(work_splits) - 1]
    inner = np.interp(targets, work_splits, item_splits).astype(np.int64)
    return [0, *inner.tolist(), int(item_splits[-1])]


def run(function: Callable[..., Any], bounds: Sequence[int], *arguments: Any) -> list[Any]:
    """Calls `function(*arguments, first, stop)` for each chunk, with tensors as arrays."""
    return cpu.run(function, bounds, *map(as_array, arguments))


def as_array(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        try:
            return (argument.detach() if argument.requires_grad else argument).numpy()
        except RuntimeError:  # a wrapper of torch.func's
            with transforms.suspended():
                return transforms.unwrapped(argument).detach().numpy()
    if isinstance(argument, tuple):
        return tuple(map(as_array, argument))
    return argument
