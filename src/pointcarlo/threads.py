"""Doing the next items' work on other threads while the caller uses the present one."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread holds a chunk of a file in memory. This many keep up with the decoder on 16 cores.
_MOST_THREADS = 6


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ahead(items: Iterable[Item], count: int) -> Iterator[Item]:
    """Yields each item once `count` further ones have been drawn."""
    waiting: deque[Item] = deque()
    for item in items:
        waiting.append(item)
        if len(waiting) > count:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> Iterator[Result]:
    """Yields results in order. Unlike `Executor.map`, it is at most `threads` items ahead.

    With 0, the caller's thread does the work, which suits items that take a millisecond.
    """
    if threads == 0:
        yield from map(function, items)
        return
    threads = threads or min(_MOST_THREADS, usable_cores())
    pool = ThreadPoolExecutor(threads)
    try:
        yield from map(Future.result, ahead((pool.submit(function, i) for i in items), threads))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class Frontier:
    """How far one thread has come, for another that follows it."""

    def __init__(self) -> None:
        self._reached: float = 0
        self._has_ended, self._moved = False, threading.Condition()

    def advance(self, to: float) -> None:
        with self._moved:
            self._reached = to
            self._moved.notify_all()

    def end(self) -> None:
        self._has_ended = True
        self.advance(self._reached)

    def wait_for(self, place: float) -> None:
        """Raises CancelledError if the other thread ends before it gets there."""
        with self._moved:
            self._moved.wait_for(lambda: self._reached >= place or self._has_ended)
        if self._reached < place:
            raise CancelledError
