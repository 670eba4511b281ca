"""Compiles the CPU kernels, and spreads them over threads.

Numba's own `parallel=True` kills forked DataLoader workers or aborts under two Python threads,
depending on its threading layer. So kernels release the GIL, take a range `first, stop` as their
last two arguments, and run on one ordinary pool that follows `torch.get_num_threads()`.
"""

import sys
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numba
import numpy as np
from numba.core import event
from numba.extending import is_jitted

from pointcarlo.kernels import compiling
from pointcarlo.kernels.caching import cache_on_disk
from pointcarlo.threads import share_of_cores, submit, usable_cores

Array = np.ndarray

# Outside a crew, chunks depend on the data alone, so partial sums add up to the same bits on any
# number of threads. This many keep dozens of threads evenly busy.
MAX_CHUNKS = 256

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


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


def even_chunks(count: int, grain: int) -> Sequence[int]:
    """Bounds that cut `count` equal items into chunks of at least `grain`."""
    chunks = min(max(count // grain, 1), MAX_CHUNKS)
    # Each chunk takes the GIL, for which a whole crew competes. A crew runs only kernels whose
    # results do not depend on the chunks: those of a forward pass, and the terrain's.
    if cores := share_of_cores():
        chunks = min(chunks, 6 * (cores - 1) or 1)
    return [count * chunk // chunks for chunk in range(chunks + 1)]


def run(function: Callable[..., Any], bounds: Sequence[int], *arguments: Any) -> list[Any]:
    """Calls `function(*arguments, first, stop)` for each chunk, and lists the results."""
    results: list[Any] = [None] * (len(bounds) - 1)
    waiting = list(enumerate(pairwise(bounds)))[::-1]

    def drain() -> None:
        while True:
            try:
                chunk, (first, stop) = waiting.pop()
            except IndexError:
                return
            results[chunk] = function(*arguments, first, stop)

    others = []
    try:
        for _ in range(min(_threads(), len(results)) - 1):
            others.append(submit(drain))
        drain()
    finally:
        waiting.clear()  # after Ctrl-C the other threads stop at the end of their chunk
        for other in others:
            other.cancel() or other.result()
    return results


def _threads() -> int:
    """A program that has not imported torch, or not yet finished that, gets every core."""
    return share_of_cores() or getattr(sys.modules.get("torch"), "get_num_threads", usable_cores)()


class _Announcer(event.Listener):
    def on_start(self, _: event.Event) -> None:
        compiling.announce()

    def on_end(self, _: event.Event) -> None:
        """Numba requires the method; the end of a compilation is no news."""


event.register("numba:compile", _Announcer())
