"""Doing the next items' work on other threads while the caller uses the present one."""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

from pointcarlo.control_groups import core_limit

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each thread holds a chunk of a file in memory. This many keep up with the decoder on 16 cores.
_MOST_THREADS = 12
_KEPT_THREADS = 256

_core_limit = cache(core_limit)
_this_thread = threading.local()


def usable_cores() -> int:
    """Returns how many cores the process may use, within a container's CPU limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, _core_limit()))


def allowed_cores() -> int:
    """Returns how many of those cores a crew may keep busy. OMP_NUM_THREADS can lower that."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(usable_cores(), int(asked) if asked.isdecimal() and int(asked) else usable_cores())


def submit(function: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """Starts the call at once, on an idle thread or else a new one.

    The threads are kept, since none can be started once memory is short.
    """
    is_wanted = True

    def call() -> Any:
        return function(*arguments) if is_wanted else None

    try:
        return _pool.submit(call)
    except RuntimeError:  # no thread could be started, but the call is in the queue
        is_wanted = False
        raise


def _start_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(_KEPT_THREADS, thread_name_prefix="pointcarlo")


_pool: ThreadPoolExecutor
_start_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_pool)  # threads do not survive a fork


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
    tasks: deque[Future[Result]] = deque()
    try:
        for item in items:
            # One result leaves for each item that comes, or a slow caller would empty the queue.
            is_due = tasks and (len(tasks) == threads or tasks[0].done())
            due = [tasks.popleft().result()] if is_due else []
            tasks.append(submit(function, item))
            yield from due
        while tasks:
            yield tasks.popleft().result()
    finally:
        for task in tasks:
            task.cancel()


def for_each(function: Callable[[Item], object], items: Iterable[Item]) -> None:
    """Calls the function for one item at a time, on another thread, while the next is drawn.

    However it ends, no call is under way afterwards.
    """
    task = None
    try:
        for item in items:
            if task:
                task.result()
            task = submit(function, item)
    finally:
        if task:
            wait([task])
    if task:
        task.result()


class Crew:
    """Threads that each work on a large item of their own, and share the cores for its kernels.

    With as many items under way as there are cores, a kernel runs on its caller's thread alone.
    With fewer, as at the end, it is spread over the idle cores.

    Once `stopped` is set, its work ends with CancelledError at the next item or kernel. So does
    that of any crew which one of its members has made.
    """

    def __init__(self, cores: int, stopped: threading.Event | None = None) -> None:
        self._cores, self._busy, self._has_stopped = cores, set[int](), False
        outer: Crew | None = getattr(_this_thread, "crew", None)
        self._stopped: threading.Event | None = stopped or (outer._stopped if outer else None)

    def member(self, function: Callable[..., Result]) -> Callable[..., Result]:
        """Wraps a function, so that any thread belongs to the crew while it runs it."""

        def work(*arguments: Any) -> Result:
            self._check_stop()
            before, _this_thread.crew = getattr(_this_thread, "crew", None), self
            self._busy.add(threading.get_ident())
            try:
                return function(*arguments)
            finally:
                self._busy.discard(threading.get_ident())
                _this_thread.crew = before

        return work

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item], threads: int
    ) -> Iterator[Result]:
        """Yields results in order. If it ends early, the threads stop at their next kernel."""
        pool, work = ThreadPoolExecutor(threads), self.member(function)
        try:
            # With spare items, no thread is idle while we wait for a slower one.
            tasks = ahead((pool.submit(work, item) for item in items), 2 * threads)
            yield from map(Future.result, tasks)
        finally:
            self._has_stopped = True
            pool.shutdown(cancel_futures=True)

    def share(self) -> int:
        self._check_stop()
        return math.ceil(self._cores / len(self._busy))

    def _check_stop(self) -> None:
        if self._has_stopped or (self._stopped and self._stopped.is_set()):
            raise CancelledError


def share_of_cores() -> int | None:
    """Returns how many cores this thread may use now, if it belongs to a crew."""
    return crew.share() if (crew := getattr(_this_thread, "crew", None)) else None


class Frontier:
    """How far one thread has come, for another that follows it."""

    def __init__(self) -> None:
        self._reached: float = 0
        self._has_ended, self._moved = False, threading.Condition()

    def advance(self, to: float) -> None:
        with self._moved:
            self._reached = max(self._reached, to)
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
