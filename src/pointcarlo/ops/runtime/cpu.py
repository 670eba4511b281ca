"""Compiles the CPU kernels, and spreads them over threads.

Numba's own `parallel=True` kills forked DataLoader workers or aborts under two Python threads,
depending on its threading layer. So kernels release the GIL, take a range `first, stop` as their
last two arguments, and run on one ordinary pool that follows `torch.get_num_threads()`.
"""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numba
import numpy as np
import torch
from numba.core import event
from numba.extending import is_jitted
from torch import Tensor

from pointcarlo.ops.runtime import compiling, transforms
from pointcarlo.ops.runtime.caching import cache_on_disk

Array = np.ndarray

# Chunks depend on the data alone, never on the thread count, so partial sums add up to the same
# bits. This many keep dozens of threads evenly busy.
MAX_CHUNKS = 256

_LINE = 64  # bytes
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_NUMPY_TYPES = {
    torch.int32: np.int32,
    torch.int64: np.int64,
    torch.float32: np.float32,
    torch.float64: np.float64,
}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function called from Python."""
    dispatcher = numba.njit(function, nogil=True, **_OPTIONS)
    if is_jitted(dispatcher):  # unless NUMBA_DISABLE_JIT is set
        cache_on_disk(dispatcher)
    return dispatcher


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function inlined into kernels."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


def borrowing(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper that neither makes nor returns an array.

    Where one has branches, Numba would count references to its arrays, atomically, at every call.
    """
    dispatcher = helper(function)
    getattr(dispatcher, "targetoptions", {})["_nrt"] = False  # none with NUMBA_DISABLE_JIT
    return dispatcher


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


def even_chunks(count: int, grain: int) -> Sequence[int]:
    """Bounds that cut `count` equal items into chunks of at least `grain`."""
    chunks = min(max(count // grain, 1), MAX_CHUNKS)
    return [count * chunk // chunks for chunk in range(chunks + 1)]


def balanced_chunks(work_splits: Array, grain: int, item_splits: Array | None = None) -> list[int]:
    """Bounds of chunks of equal work, given the running total of the work from 0.

    With `item_splits`, entry i of the total stands at item `item_splits[i]`, and the work is
    spread evenly over the items between two entries.
    """
    targets = even_chunks(int(work_splits[-1]), grain)[1:-1]
    if item_splits is None:
        return [0, *np.searchsorted(work_splits, targets).tolist(), len(work_splits) - 1]
    inner = np.interp(targets, work_splits, item_splits).astype(np.int64)
    return [0, *inner.tolist(), int(item_splits[-1])]


def run(function: Callable[..., Any], bounds: Sequence[int], *arguments: Any) -> list[Any]:
    """Calls `function(*arguments, first, stop)` for each chunk, and lists the results."""
    arrays = [as_array(argument) for argument in arguments]
    results: list[Any] = [None] * (len(bounds) - 1)
    waiting = list(enumerate(pairwise(bounds)))[::-1]

    def drain() -> None:
        while True:
            try:
                chunk, (first, stop) = waiting.pop()
            except IndexError:
                return
            results[chunk] = function(*arrays, first, stop)

    others = [_pool.submit(drain) for _ in range(min(torch.get_num_threads(), len(results)) - 1)]
    try:
        drain()
    finally:
        waiting.clear()  # after Ctrl-C the other threads stop at the end of their chunk
        for other in others:
            other.cancel() or other.result()
    return results


def as_array(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        try:
            return argument.detach().numpy()
        except RuntimeError:  # a wrapper of torch.func's
            with transforms.suspended():
                return transforms.unwrapped(argument).detach().numpy()
    if isinstance(argument, tuple):
        return tuple(map(as_array, argument))
    return argument


def _start_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(MAX_CHUNKS, thread_name_prefix="pointcarlo")


class _Announcer(event.Listener):
    def on_start(self, _: event.Event) -> None:
        compiling.announce()

    def on_end(self, _: event.Event) -> None:
        """Numba requires the method; the end of a compilation is no news."""


_pool: ThreadPoolExecutor
_start_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_pool)  # threads do not survive a fork
event.register("numba:compile", _Announcer())
